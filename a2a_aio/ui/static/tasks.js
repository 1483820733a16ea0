// The list of the caller's tasks.

import { allOf } from "./backend.js";
import { button, byId, make, sentence, stateBadge } from "./dom.js";
import { saved } from "./saved.js";

const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

let latestRequest = 0;

function drawRow(task, onOpen) {
  const date = new Date(task.timestamp ?? NaN);
  const time = !Number.isNaN(date.getTime()) && make("time", {}, WHEN.format(date));
  const summary = make("span", { className: "summary" }, task.summary);
  const row = button("", () => onOpen(task), summary, stateBadge(task.state), time);
  row.title = task.taskId;
  return make("li", {}, row);
}

export async function showTasks(onOpen) {
  const request = ++latestRequest;
  let tasks = [];
  let note = "No tasks yet.";
  try {
    tasks = await allOf("tasks", { contextIds: saved.contextIds });
  } catch (error) {
    note = sentence(error.message);
  }
  if (request !== latestRequest) return;
  const list = byId("task-list");
  const focused = list.contains(document.activeElement) && document.activeElement.title;
  list.replaceChildren(...tasks.map((task) => drawRow(task, onOpen)));
  [...list.querySelectorAll("button")].find((row) => row.title === focused)?.focus();
  byId("task-note").textContent = note;
}
