// Builds the page's nodes. Text enters only as text nodes, and the page's policy forbids any other way.

export const $ = (id) => document.getElementById(id);

export function el(tag, classes, ...children) {
  const node = document.createElement(tag);
  node.className = classes;
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export function styled(node, style, title) {
  Object.assign(node.style, style);
  if (title) node.title = title;
  return node;
}

// Keeps the nodes that have not changed, so that a selection outlives a refresh. The focus stays with its host.
export function fill(id, nodes) {
  const parent = $(id), old = [...parent.children];
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.host;
  nodes.forEach((node, at) => {
    if (!old[at]) parent.append(node);
    else if (!old[at].isEqualNode(node)) old[at].replaceWith(node);
  });
  old.slice(nodes.length).forEach((node) => node.remove());
  if (focused) focusOn(parent, focused);
}

export function focusOn(parent, host) {
  [...parent.querySelectorAll("[data-host]")].find((each) => each.dataset.host === host)?.focus({ preventScroll: true });
}

export function hostButton(name) {
  const button = el("button", "host", name);
  button.dataset.host = name;
  button.setAttribute("aria-haspopup", "dialog");
  return button;
}

export const number = (value, digits = 1) => value.toLocaleString("en", { maximumFractionDigits: digits });
export const amount = (value) => (value >= 100 ? number(value, 0) : value.toLocaleString("en", { maximumSignificantDigits: 3 }));
export const percent = (part, whole) => `${whole ? Math.min(100, (100 * part) / whole) : 0}%`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const more = (tag, all, shown) => (all > shown ? [el(tag, "quiet", `and ${number(all - shown)} more`)] : []);
export const prose = (text) => text.split("`").map((part, at) => (at % 2 ? el("code", "", part) : part));

export function clock(time, { seconds, day } = {}) {
  return new Date(time * 1000).toLocaleString([], {
    hourCycle: "h23", hour: "2-digit", minute: "2-digit",
    ...(seconds && { second: "2-digit" }), ...(day && { month: "short", day: "numeric" }),
  });
}
