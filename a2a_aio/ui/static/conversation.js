// Owns the turns on the page, and the one call that is adding to them.

import { allOf, call, cutError } from "./backend.js";
import { byId, make } from "./dom.js";
import { logEvent } from "./events.js";
import { save, saved } from "./saved.js";
import { Turn } from "./turn.js";

const RECONNECT_SECONDS = [0.2, 1, 2, 4, 8];
const MAX_SAVED_REPLY = 20_000;

const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

export class Conversation {
  // The latest task, until it ends. While the page is not busy, it waits for an answer.
  taskId = null;
  isBusy = false;
  #onChange;
  #hangUp = new AbortController();
  // The turns of the latest task share an element, so that they can be drawn again together.
  #group = null;
  #turn = null;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  // Gives up on what is being drawn. Its task goes on at the agent.
  #clear() {
    this.#hangUp.abort();
    this.#hangUp = new AbortController();
    this.taskId = this.#group = this.#turn = null;
    this.isBusy = false;
    byId("turns").replaceChildren();
    this.#onChange();
  }

  startNew() {
    save({ contextId: null, entries: [] });
    this.#clear();
  }

  open({ taskId, contextId }) {
    if (contextId !== saved.contextId || !saved.entries.some((it) => it.taskId === taskId)) {
      save({ contextId, entries: [{ taskId }] });
    } else if (saved.entries.at(-1).taskId !== taskId) {
      // The next message goes to the last task, so the one that was chosen moves there.
      save({ entries: [...saved.entries.filter((it) => it.taskId !== taskId), { taskId }] });
    }
    return this.restore();
  }

  restore() {
    this.#clear();
    return this.#whileBusy(async (signal) => {
      const entries = saved.entries;
      for (const entry of entries) {
        this.#addGroup();
        if (entry.taskId) await this.#follow(entry.taskId, signal, entry === entries.at(-1));
        else this.#addTurn(entry.sent).apply(entry);
      }
    });
  }

  // An error that it throws has `wasRefused` if the agent never took the message.
  send(message) {
    return this.#whileBusy(async (signal) => {
      const before = { group: this.#group, turn: this.#turn };
      const body = { ...message, taskId: this.taskId, contextId: saved.contextId };
      const parts = [...(message.data ? [{ json: message.data }] : []), ...message.files];
      const sent = { text: message.text, parts };
      if (!this.taskId) this.#addGroup();
      const turn = this.#addTurn(sent);
      let last = null;
      try {
        for await (last of call("send", body, signal)) {
          if (body.taskId) before.turn?.markAnswered();
          this.#apply(last);
        }
        if (!last?.isOver) throw cutError();
      } catch (error) {
        if (signal.aborted) throw error;
        if (last && this.taskId && error.isCut) return this.#follow(this.taskId, signal, true);
        if (!last) {
          (body.taskId ? turn.element : this.#group).remove();
          [this.#group, this.#turn, error.wasRefused] = [before.group, before.turn, true];
        }
        if (last || error.isTaskGone) this.taskId = null;
        throw error;
      }
      if (!last.taskId) {
        const text = (last.text ?? "").slice(0, MAX_SAVED_REPLY);
        const said = { text: sent.text.slice(0, MAX_SAVED_REPLY), parts: [] };
        save({ entries: [...saved.entries, { sent: said, text }] });
      }
    });
  }

  async cancel() {
    const [turn, taskId] = [this.#turn, this.taskId];
    const [update] = await allOf("cancel", { taskId });
    logEvent(update.event);
    // A turn that is running hears of it from its own stream.
    if (this.isBusy || this.taskId !== taskId) return;
    turn.apply(update);
    this.taskId = null;
    this.#onChange();
  }

  // Only the last task of a conversation is followed to its end. Others are drawn as they stand.
  async #follow(taskId, signal, isLast) {
    for (let tries = 0; ; tries++) {
      let last = null;
      try {
        for await (const update of call("follow", { taskId, waits: isLast }, signal)) {
          if (!last) this.#group.replaceChildren();
          if (update.sent || !last) this.#addTurn(update.sent);
          this.#apply((last = update));
        }
        if (last?.isOver) return;
        throw cutError();
      } catch (error) {
        if (signal.aborted) throw error;
        if (last) tries = 0;
        if (!error.isCut || tries === RECONNECT_SECONDS.length) {
          this.taskId = null;
          if (!error.isTaskGone) throw error;
          return this.#addTurn(null).showError(error);
        }
      }
      await sleep(RECONNECT_SECONDS[tries]);
    }
  }

  async #whileBusy(work) {
    const { signal } = this.#hangUp;
    this.isBusy = true;
    this.#onChange();
    try {
      await work(signal);
      byId("spoken").textContent = this.#turn?.spoken ?? "";
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      if (!signal.aborted) {
        if (this.#turn) this.#turn.isRunning = false;
        this.isBusy = false;
        this.#onChange();
      }
    }
  }

  #addGroup() {
    this.taskId = null;
    this.#group = byId("turns").appendChild(make("div"));
  }

  #addTurn(sent) {
    if (this.#turn) this.#turn.isRunning = false;
    this.#turn = new Turn(sent);
    this.#turn.isRunning = true;
    this.#group.append(this.#turn.element);
    return this.#turn;
  }

  #apply(update) {
    this.#turn.apply(update);
    if (update.event) logEvent(update.event);
    const { taskId, contextId } = update;
    if (contextId && contextId !== saved.contextId) save({ contextId });
    if (taskId && taskId !== this.taskId) {
      this.taskId = taskId;
      if (!saved.entries.some((it) => it.taskId === taskId)) {
        save({ entries: [...saved.entries, { taskId }] });
      }
      this.#onChange();
    }
    if (update.isOver && !update.question) this.taskId = null;
  }
}
