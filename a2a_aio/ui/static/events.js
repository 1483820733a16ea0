// The log of raw events.

import { byId, code, make } from "./dom.js";

const MAX_EVENTS = 500;
const CLOCK = new Intl.DateTimeFormat("en-GB", {
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  fractionalSecondDigits: 3,
});

let count = 0;

export function logEvent({ kind, summary, json }) {
  const list = byId("event-list");
  const time = make("time", {}, CLOCK.format(new Date()));
  const title = make("summary", {}, make("b", {}, kind), make("span", {}, summary), time);
  list.append(make("li", {}, make("details", {}, title, code(json))));
  if (list.children.length > MAX_EVENTS) list.firstChild.remove();
  byId("event-count").textContent = ++count;
}

export function clearEvents() {
  count = 0;
  byId("event-list").replaceChildren();
  byId("event-count").textContent = "";
}
