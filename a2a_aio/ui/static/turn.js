// Draws one turn: what was sent, and the agent's answer as the backend's updates change it.

import { make, sentence, stateBadge } from "./dom.js";
import { drawPart } from "./parts.js";

const MAX_PROGRESS_LINES = 50;

export class Turn {
  #progress = make("ol", { className: "progress" });
  #text = make("p", { className: "text" });
  #parts = make("div", { className: "parts" });
  #question = make("p", { className: "question" });
  #note = make("p", { className: "note" });
  #footer = make("footer");
  #answer = make("div", { className: "answer" });

  constructor(sent) {
    this.#answer.append(this.#progress, this.#text, this.#parts, this.#question, this.#note, this.#footer);
    this.element = make("article", { className: "turn" }, sent && drawSent(sent), this.#answer);
  }

  set isRunning(isRunning) {
    this.#answer.ariaBusy = String(isRunning);
  }

  get spoken() {
    return [this.#text, this.#question, this.#note, this.#footer].map((it) => it.textContent).join(" ");
  }

  apply(update) {
    if (update.rewrites) this.#text.textContent = update.text ?? "";
    else if (update.text) this.#text.append(update.text);
    if (update.progress) {
      this.#progress.append(make("li", {}, update.progress));
      if (this.#progress.children.length > MAX_PROGRESS_LINES) this.#progress.firstChild.remove();
    }
    while (this.#parts.children.length > (update.keptParts ?? Infinity)) this.#parts.lastChild.remove();
    for (const part of update.parts ?? []) this.#parts.append(drawPart(part));
    if (update.question) this.#question.textContent = update.question;
    if (update.note) this.#note.textContent = update.note;
    if (update.state && update.state !== this.#answer.dataset.state) {
      this.#answer.dataset.state = update.state;
      this.#footer.replaceChildren(stateBadge(update.state));
    }
  }

  // Once a question has its answer, the state that went with it is no longer the task's.
  markAnswered() {
    this.#footer.replaceChildren();
  }

  showError(error) {
    this.#answer.append(make("p", { className: "error" }, sentence(error.message)));
  }
}

function drawSent({ text, parts }) {
  const words = text && make("p", { className: "text" }, text);
  return make("div", { className: "sent" }, words, ...parts.map(drawPart));
}
