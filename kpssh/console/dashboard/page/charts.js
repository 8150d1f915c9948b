// The timeline of states, and the savings by day.

import { $, amount, clock, counted, el, more, percent, prose, styled } from "./dom.js";

const MOST_LANES = 60, DAY = 86400, DAYS = 30;

// The record lags a moment behind the host, and stops while no provider runs.
export function changesOf(fleet, host) {
  const recorded = fleet.timelines[host.name] ?? [], last = recorded.at(-1);
  if (last?.[1] === host.phase) return recorded;
  const began = host.since ? Date.parse(host.since) / 1000 : 0;
  return [...recorded, [began > (last?.[0] ?? 0) ? began : fleet.now, host.phase]];
}

export function timeline(fleet, hosts) {
  const shown = hosts.slice(0, MOST_LANES).map((host) => [host.name, changesOf(fleet, host)]);
  if (!shown.length) return [];
  const first = Math.min(fleet.now, ...shown.map(([, changes]) => changes[1]?.[0] ?? fleet.now));
  const span = Number($("range").value) || Math.min(DAY, Math.max(60, (fleet.now - first) * 1.08));
  const start = fleet.now - span, format = { seconds: span < 1800, day: span > DAY };
  const lanes = shown.map(([name, changes]) => el("div", "lane", el("span", "name", name), el("div", "track",
    ...changes.map(([at, phase], index) => {
      const from = Math.max(at, start), to = changes[index + 1]?.[0] ?? fleet.now;
      const place = { left: percent(from - start, span), width: percent(to - from, span) };
      return to > start && styled(el("i", phase), place, `${phase} from ${clock(at, { seconds: true, day: true })}`);
    }))));
  const ticks = [0, 0.5].map((share) => el("span", "", clock(start + share * span, format)));
  return [...lanes, el("div", "lane", el("span", ""), el("div", "axis quiet", ...ticks, el("span", "", "now"))),
    ...more("p", hosts.length, MOST_LANES)];
}

export function savings({ totals, now }) {
  const notes = totals.warnings.map((text) => el("p", "quiet", ...prose(text)));
  if (!totals.days.length) return [el("p", "quiet", "No saving is recorded yet."), ...notes];
  const byDate = new Map(totals.days.map((day) => [day.date, day]));
  const dates = Array.from({ length: DAYS }, (_, at) => new Date((now - (DAYS - 1 - at) * DAY) * 1000).toISOString().slice(0, 10));
  const [key, unit, parts] = totals.kWh
    ? ["kWh", "kWh", [["estimatedKWh", "estimated"], ["meteredKWh", "metered"]]]
    : ["vCPUHours", "vCPU-hours", [["vCPUHours", "metered"]]];
  const highest = Math.max(...totals.days.map((day) => day[key]));
  const price = (each) => (each.money ? `, ${amount(each.money)} ${totals.currency}` : "");
  const describe = (day) => `${amount(day.kWh)} kWh, ${amount(day.vCPUHours)} vCPU-hours${price(day)}`;
  const bars = el("ol", "bars", ...dates.map((date) => {
    const day = byDate.get(date), text = `${date}: ${day ? describe(day) : "nothing"}`;
    const bar = el("li", "", ...parts.map(([part, kind]) => day?.[part] > 0 && styled(el("i", kind), { height: percent(day[part], highest) })));
    bar.setAttribute("aria-label", text);
    return styled(bar, {}, text);
  }));
  const legend = el("ul", "legend", ...parts.filter(([part]) => totals.kWh && totals[part])
    .map(([part, kind]) => el("li", kind, `${amount(totals[part])} kWh ${kind}`)));
  return [
    el("p", "", `${describe(totals)} in ${DAYS} days, with ${counted(totals.powerCycles, "power cycle")}`),
    el("p", "quiet", `Highest day: ${amount(highest)} ${unit}`), bars,
    el("div", "axis quiet", el("span", "", dates[0]), el("span", "", "today (UTC)")), legend, ...notes,
  ];
}
