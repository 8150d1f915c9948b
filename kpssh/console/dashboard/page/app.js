// Draws fleet.json, and asks for it again every second.

import { changesOf, savings, timeline } from "./charts.js";
import { detail } from "./detail.js";
import { $, amount, clock, counted, el, fill, focusOn, hostButton, more, number, percent, prose, styled } from "./dom.js";

const MOST_TILES = 240, MOST_GROUPS = 50;
let fleet, opened, timer, asked = 0;

const gibi = (bytes) => number(bytes / 2 ** 30);

function age(since) {
  const seconds = Math.max(0, fleet.now - since);
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [];
  return size ? `${Math.floor(seconds / size)} ${unit}` : "<1 min";
}

function figure(title, value, unit, note, parts) {
  return el("div", "panel figure", el("h3", "", title), el("p", "value", value, el("small", "", unit)),
    el("div", "meter", ...parts.map(([phase, part, whole]) => styled(el("i", phase), { width: percent(part, whole) }))),
    el("p", "quiet", note));
}

function pendingNote(waiting, stuck, others) {
  if (!waiting && !others) return "Nothing is waiting";
  const own = stuck ? `${number(stuck)} that no host can take` : waiting ? "All have a host on the way" : "";
  return [own, others && `${number(others)} ${own && "more "}not kpssh's to answer`].filter(Boolean).join("; ");
}

function drawNote({ hostsAsleep, hostsOfUnknownDraw, watts, meteredWatts }) {
  const source = !watts ? "" : meteredWatts === watts ? "metered" : meteredWatts ? `${number(meteredWatts)} W of it metered` : "estimated";
  const unknown = hostsOfUnknownDraw && `${number(hostsOfUnknownDraw)} with no meter and no idleWatts`;
  return [`${counted(hostsAsleep, "host")} asleep`, source, unknown].filter(Boolean).join("; ");
}

function figures() {
  const { hosts, phases, savings: saved, pendingPods, otherPendingPods } = fleet;
  const joined = hosts.filter((host) => host.node);
  const [requested, room] = ["requested", "available"].map((key) => joined.reduce((sum, host) => sum + host.cpu[key], 0));
  const stuck = pendingPods.filter((pod) => !pod.host).length, waiting = pendingPods.length;
  const unjoined = `${number(saved.cpus)} of ${number(saved.totalCPUs)} CPUs not joined`;
  const isUnknown = saved.hostsAsleep > 0 && saved.hostsOfUnknownDraw === saved.hostsAsleep;
  return [
    figure("Joined", phases.Joined ?? 0, `of ${counted(hosts.length, "host")}`,
      joined.length ? `${number(requested)} of ${number(room)} CPUs requested` : "No host is in the cluster",
      Object.entries(phases).map(([phase, count]) => [phase, count, hosts.length])),
    figure("Pending", waiting, waiting === 1 ? "pod" : "pods", pendingNote(waiting, stuck, otherPendingPods.length),
      [["Joining", waiting - stuck, waiting], ["Faulty", stuck, waiting]]),
    figure("Saving now", ...(saved.moneyPerHour === null ? ["No price", "is set"] : [amount(saved.moneyPerHour), `${saved.currency} an hour`]),
      unjoined, [["Idle", saved.cpus, saved.totalCPUs]]),
    figure("Power saved", ...(isUnknown ? ["Unknown", ""] : [number(saved.watts), "W"]), drawNote(saved),
      [["Asleep", saved.hostsAsleep, hosts.length]]),
  ];
}

function use(label, { requested, available }, format) {
  return el("div", "use", el("span", "", label),
    el("div", "meter", styled(el("i", ""), { width: percent(requested, available) })),
    el("span", "", `${format(requested)}/${format(available)}`));
}

function tile(host) {
  const size = host.cpu.available ? `${number(host.cpu.available)} CPU · ${gibi(host.memory.available)} GiB` : "";
  const facts = [host.class !== "default" && host.class, host.node && counted(host.pods, "pod")];
  const message = host.fault?.cause ?? host.message;
  return el("li", `tile ${host.phase}`,
    el("div", "top", el("h3", "", hostButton(host.name)), el("span", "state", host.phase)),
    el("div", "top quiet", el("span", "", facts.filter(Boolean).join(" · ") || host.arch),
      el("span", "age", age(changesOf(fleet, host).at(-1)[0]))),
    host.node ? use("CPU", host.cpu, number) : el("p", "quiet", size), host.node && use("GiB", host.memory, gibi),
    message && el("p", "message", ...prose(message)));
}

function podRows(pods, toneOf) {
  const groups = new Map();
  for (const pod of pods) {
    const key = `${pod.workload}\n${pod.reason}`;
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(pod);
  }
  const stuckFirst = [...groups.values()].sort((one, other) => Boolean(one[0].host) - Boolean(other[0].host));
  const rows = stuckFirst.slice(0, MOST_GROUPS).map(([pod, ...others]) =>
    el("li", toneOf(pod),
      el("div", "top", el("h3", "", pod.pod, others.length > 0 && el("small", "", `and ${others.length} more of its kind`)),
        el("span", "age quiet", pod.since && age(Date.parse(pod.since) / 1000))),
      el("p", "", ...prose(pod.reason))));
  return [...rows, ...more("li", groups.size, MOST_GROUPS)];
}

function pending() {
  const own = podRows(fleet.pendingPods, (pod) => (pod.host ? "Joining" : "Faulty"));
  const others = podRows(fleet.otherPendingPods, () => "Pending");
  return [...(own.length ? own : [el("li", "quiet", "No pod is waiting for a host.")]),
    ...(others.length ? [el("li", "quiet", "Pending, and not kpssh's to answer:"), ...others] : [])];
}

function draw() {
  if (!fleet) return;
  const words = $("filter").value.toLowerCase().split(/\s+/);
  const hosts = fleet.hosts.filter((host) => words.every((word) =>
    [host.name, host.class, host.phase, host.segment, host.nodePool, host.node, host.address, host.outlet]
      .join(" ").toLowerCase().includes(word)))
    .sort((one, other) => !one.fault - !other.fault);
  const none = fleet.hosts.length ? "No host matches." : "There are no hosts yet. `kpssh host add` registers one.";
  const faults = fleet.phases.Faulty;
  document.title = faults ? `kpssh: ${counted(faults, "fault")}` : "kpssh";
  $("where").textContent = `${fleet.namespace} at ${fleet.server.replace("https://", "")}`;
  fill("warnings", fleet.warnings.slice(fleet.stale ? 1 : 0).map((text) => el("li", "", ...prose(text))));
  fill("figures", figures());
  fill("legend", Object.entries(fleet.phases).sort(([one], [other]) => (other === "Faulty") - (one === "Faulty"))
    .map(([phase, count]) => el("li", phase, `${count} ${phase.toLowerCase()}`)));
  fill("hosts", hosts.length
    ? [...hosts.slice(0, MOST_TILES).map(tile), ...more("li", hosts.length, MOST_TILES)]
    : [el("li", "quiet none", ...prose(none))]);
  fill("timeline", timeline(fleet, hosts));
  fill("pending", pending());
  fill("savings", savings(fleet));
  if (opened) {
    $("host").textContent = opened;
    fill("facts", detail(fleet.hosts.find((host) => host.name === opened), fleet.detail?.name === opened ? fleet.detail : null));
  }
}

function showLink(isConnected) {
  const since = fleet && clock(fleet.stale ? Date.parse(fleet.stale.since) / 1000 : fleet.now, { seconds: true });
  const why = isConnected ? fleet.stale?.reason : "`kpssh dashboard` does not answer";
  const text = !isConnected ? "Disconnected" : why ? `Stale since ${since}` : "Live";
  if ($("link").textContent !== text) $("link").textContent = text;
  fill("stale", why ? [el("p", "", since && `This page is as of ${since}: `, ...prose(why), ". It keeps trying.")] : []);
  document.body.className = why ? "lost" : "live";
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++asked, query = opened ? `?host=${encodeURIComponent(opened)}` : "";
  const reply = await fetch(`fleet.json${query}`, { signal: AbortSignal.timeout(20000) })
    .then((response) => response.json()).catch(() => null);
  if (mine !== asked) return;
  timer = setTimeout(refresh, document.hidden ? 10000 : 1000);
  fleet = reply ?? fleet; // the last view stays, dimmed
  showLink(Boolean(reply));
  draw();
}

$("hosts").addEventListener("click", (event) => {
  opened = event.target.closest(".tile")?.querySelector("[data-host]").dataset.host;
  if (!opened) return;
  draw();
  $("detail").showModal();
  refresh();
});
$("close").addEventListener("click", () => $("detail").close());
$("detail").addEventListener("close", () => {
  focusOn($("hosts"), opened);
  opened = undefined;
});
$("filter").addEventListener("input", draw);
$("range").addEventListener("input", draw);
document.addEventListener("visibilitychange", refresh);
refresh();
