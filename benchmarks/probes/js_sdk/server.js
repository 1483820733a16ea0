// The probe on the official @a2a-js/sdk: in memory, on Express. ../script.py says what it does.

import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { createServer } from "node:http";
import { setImmediate as turn, setTimeout as sleep } from "node:timers/promises";

import { AgentCard, Role, TaskState } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { jsonRpcHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import express from "express";

const gates = new Map();

function gate(name) {
  if (!gates.has(name)) {
    const created = {};
    created.opened = new Promise((resolve) => (created.open = resolve));
    gates.set(name, created);
  }
  return gates.get(name);
}

const status = (state) => ({ state, timestamp: new Date().toISOString() });

const probe = {
  async execute({ taskId, contextId, userMessage, task }, bus) {
    const artifactId = randomUUID();
    const move = (state) =>
      bus.publish(AgentEvent.statusUpdate({ taskId, contextId, status: status(state) }));
    const publish = (part, append) => {
      const artifact = { artifactId, parts: [part] };
      bus.publish(AgentEvent.artifactUpdate({ taskId, contextId, artifact, append }));
    };
    const output = (value, append) => publish({ content: { $case: "text", value } }, append);

    bus.publish(
      AgentEvent.task(task ?? {
        id: taskId,
        contextId,
        status: status(TaskState.TASK_STATE_SUBMITTED),
        artifacts: [],
        history: [userMessage],
      }),
    );
    const text = userMessage.parts[0].content.value;
    if (text.startsWith("chunks ")) {
      const words = text.split(" ");
      const [count, pauseMs, gateName] = [Number(words[1]), Number(words[2]), words[3]];
      move(TaskState.TASK_STATE_WORKING);
      if (gateName) await gate(gateName).opened;
      for (let index = 0; index < count; index++) {
        if (pauseMs) await sleep(pauseMs);
        else if (pauseMs === 0) await turn();
        output(`${String(index).padStart(6, "0")} `, index > 0);
      }
    } else if (text.startsWith("rows ")) {
      move(TaskState.TASK_STATE_WORKING);
      for (let row = 0; row < Number(text.split(" ")[1]); row++) {
        await turn();
        const value = { row, name: `Item ${row}`, price: row + 0.5, tags: ["new", "sale"] };
        publish({ content: { $case: "data", value } }, row > 0);
      }
    } else if (text.startsWith("ask ")) {
      const message = { ...userMessage, messageId: randomUUID(), role: Role.ROLE_AGENT };
      const asking = { ...status(TaskState.TASK_STATE_INPUT_REQUIRED), message };
      bus.publish(AgentEvent.statusUpdate({ taskId, contextId, status: asking }));
      bus.finished();
      return;
    } else if (text === "file") {
      publish(userMessage.parts[1], false);
    } else {
      // No `working` update: a blocking caller would never see it, and each event costs.
      if (text.startsWith("open ")) gate(text.slice("open ".length)).open();
      output(text, false);
    }
    move(TaskState.TASK_STATE_COMPLETED);
    bus.finished();
  },

  async cancelTask() {
    throw new Error("the probe is never canceled");
  },
};

// Each subscriber is a listener, and Node warns past ten.
setMaxListeners(0);

const card = AgentCard.fromJSON({
  name: "Probe",
  capabilities: { streaming: true },
  supportedInterfaces: [{ url: "/a2a", protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
});
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), probe);
const app = express().disable("etag").disable("x-powered-by");
// The handler's own parser refuses bodies over 100 kB.
app.use("/a2a", express.json({ limit: "32mb" }), jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
createServer(app).listen({ fd: Number(process.argv.at(-1)) }, 4096);

// The benchmark holds our standard input open for as long as it lives.
process.stdin.on("end", () => process.exit()).resume();
