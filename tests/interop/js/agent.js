// An agent on the official @a2a-js/sdk. It does what the one in ../sdk_agent.py does.
// Arguments: port, binding, version.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { AgentCard, Artifact, Message, TaskStatus } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import {
  agentCardHandler,
  jsonRpcHandler,
  restHandler,
  UserBuilder,
} from "@a2a-js/sdk/server/express";
import express from "express";

const [port, protocolBinding, protocolVersion] = process.argv.slice(2);
const WORDS = Array.from({ length: 20 }, (_, number) => `word${number} `);
const waiting = new Map();

const saying = (text) => ({ messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] });
const status = (state, text) =>
  TaskStatus.fromJSON({
    state: `TASK_STATE_${state}`,
    message: text && saying(text),
    timestamp: new Date().toISOString(),
  });

const executor = {
  async execute({ taskId, contextId, userMessage, task }, bus) {
    const text = userMessage.parts[0].content.value;
    const move = (...to) =>
      bus.publish(AgentEvent.statusUpdate({ taskId, contextId, status: status(...to) }));
    const output = (artifactId, text, append) => {
      const artifact = Artifact.fromJSON({ artifactId, parts: [{ text }] });
      bus.publish(AgentEvent.artifactUpdate({ taskId, contextId, artifact, append }));
    };
    if (text === "hello") {
      bus.publish(AgentEvent.message(Message.fromJSON({ ...saying("hi"), contextId })));
      return bus.finished();
    }
    const opening = task ?? { id: taskId, contextId, artifacts: [], history: [userMessage] };
    bus.publish(AgentEvent.task({ ...opening, status: status(task ? "WORKING" : "SUBMITTED") }));
    move("WORKING", "Chopping");
    if (text === "fail") {
      move("FAILED", "no gas");
    } else if (text === "wait") {
      await new Promise((stop) => waiting.set(taskId, () => stop(move("CANCELED"))));
    } else if (text === "ask") {
      output("note", "Noted.", false);
      move("INPUT_REQUIRED", "For how many?");
    } else if (text === "ask again") {
      move("INPUT_REQUIRED", "Salt?");
    } else {
      for (const [position, word] of (text === "count" ? WORDS : ["Echo: ", text]).entries()) {
        output("answer", word, position > 0);
        await sleep(10);
      }
      move("COMPLETED");
    }
    bus.finished();
  },

  async cancelTask(taskId) {
    waiting.get(taskId)();
  },
};

const fields = {
  description: "An agent on the official SDK",
  version: "1",
  capabilities: { streaming: true, pushNotifications: true, extendedAgentCard: true },
  supportedInterfaces: [{ url: `http://127.0.0.1:${port}/rpc`, protocolBinding, protocolVersion }],
};
const requestHandler = new DefaultRequestHandler(
  AgentCard.fromJSON({ name: "Official", ...fields }),
  new InMemoryTaskStore(),
  executor,
  undefined,
  undefined,
  undefined,
  async () => AgentCard.fromJSON({ name: "Official, extended", ...fields }),
);
const legacyCompat = { enabled: protocolVersion === "0.3" };
const handler = protocolBinding === "JSONRPC" ? jsonRpcHandler : restHandler;
express()
  .use(
    "/.well-known/agent-card.json",
    agentCardHandler({ agentCardProvider: requestHandler, legacyCompat }),
  )
  .use("/rpc", handler({ requestHandler, userBuilder: UserBuilder.noAuthentication, legacyCompat }))
  .listen(Number(port), "127.0.0.1");
