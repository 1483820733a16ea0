// The probe on the official @a2a-js/sdk: in memory, on Express. ../script.py says what it does.

import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

import { AgentCard, TaskState } from "@a2a-js/sdk";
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
  async execute({ taskId, contextId, userMessage }, bus) {
    const artifactId = randomUUID();
    const move = (state) =>
      bus.publish(AgentEvent.statusUpdate({ taskId, contextId, status: status(state) }));
    const output = (value, append) => {
      const artifact = { artifactId, parts: [{ content: { $case: "text", value } }] };
      bus.publish(AgentEvent.artifactUpdate({ taskId, contextId, artifact, append }));
    };

    bus.publish(
      AgentEvent.task({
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
        output(`${String(index).padStart(6, "0")} `, index > 0);
      }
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
app.use("/a2a", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
createServer(app).listen({ fd: Number(process.argv.at(-1)) }, 4096);

// The benchmark holds our standard input open for as long as it lives.
process.stdin.on("end", () => process.exit()).resume();
