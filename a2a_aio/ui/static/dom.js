// Makes elements. Strings only ever become text nodes, so nothing from an agent is read as HTML.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export const button = (className, onclick, ...children) =>
  make("button", { type: "button", className, onclick }, ...children);

// It can take the focus, so that the keyboard can scroll it.
export const code = (text) => make("pre", { tabIndex: 0 }, text);

export function stateBadge(state) {
  const badge = make("span", { className: "state" }, state);
  badge.dataset.state = state;
  return badge;
}

export const sentence = (text) =>
  text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
