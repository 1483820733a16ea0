// Says which panes show. A narrow window has one; a wide one has the card, the chat and one more.

import { byId } from "./dom.js";

const WIDE = matchMedia("(min-width: 1000px)");
const SIDES = ["events", "tasks"];
const NEAR_END_PIXELS = 60;
const state = document.body.dataset;
const tabs = document.querySelectorAll("nav button");

export const isShown = (view) => view === (WIDE.matches ? state.side : state.view);

function markTabs() {
  for (const tab of tabs) tab.ariaPressed = String(isShown(tab.dataset.view));
}

export function show(view) {
  state.view = view;
  if (SIDES.includes(view)) state.side = view;
  markTabs();
}

// Keeps a pane at its end as it grows, unless the reader has scrolled up. Gives a way back there.
function keepAtEnd(pane, content) {
  let [isAtEnd, top] = [true, 0];
  pane.addEventListener("scroll", () => {
    const isNear = pane.scrollHeight - pane.scrollTop - pane.clientHeight < NEAR_END_PIXELS;
    isAtEnd = isNear || (isAtEnd && pane.scrollTop >= top);
    top = pane.scrollTop;
  });
  // Whoever opens an event wants to read it from its start.
  pane.addEventListener("click", ({ target }) => (isAtEnd &&= !target.closest("summary")));
  const observer = new ResizeObserver(() => isAtEnd && (pane.scrollTop = pane.scrollHeight));
  observer.observe(content);
  observer.observe(pane);
  return () => (isAtEnd = true);
}

const resumers = [
  keepAtEnd(byId("scroller"), byId("turns")),
  keepAtEnd(byId("events"), byId("event-list")),
];

export const scrollWithAnswer = () => resumers.forEach((resume) => resume());

export function watchViews(onChange) {
  for (const tab of tabs) {
    tab.onclick = () => {
      show(tab.dataset.view);
      onChange();
    };
  }
  WIDE.onchange = () => {
    markTabs();
    onChange();
  };
  markTabs();
}
