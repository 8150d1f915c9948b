// The dialog with all that is known of one host.

import { clock, el, prose } from "./dom.js";

const section = (title, ...children) => el("section", "", el("h3", "", title), ...children);

export function detail(host, known) {
  if (!host) return [el("p", "quiet", "This host has been removed. ", ...prose("`kpssh history` still has its past."))];
  const facts = [["State", host.phase], ["Address", host.address], ["Class", host.class], ...known?.details ?? []];
  const none = (text) => el("p", "quiet", known ? text : "Loading");
  return [
    host.fault && el("section", "fault Faulty",
      el("h3", "", host.fault.reason), el("p", "cause", host.fault.cause), el("p", "", "Fix: ", ...prose(host.fault.fix))),
    el("dl", "", ...facts.flatMap(([topic, text]) => [el("dt", "quiet", topic), el("dd", "", ...prose(text))])),
    section("Pods", known?.pods.length ? el("ul", "pods", ...known.pods.map((pod) => el("li", "", pod))) : none("None.")),
    section("History", known?.history.length ? el("ol", "entries", ...known.history.map((entry) =>
      el("li", entry.state, el("span", "quiet", clock(entry.time, { seconds: true, day: true })),
        el("span", "state", entry.state), el("span", "cause", ...prose(entry.cause))))) : none("Nothing is recorded.")),
  ].filter(Boolean);
}
