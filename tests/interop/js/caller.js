// Calls an agent with the official @a2a-js/sdk, and prints what it got as JSON.
// Arguments: base URL, binding, version.

import { randomUUID } from "node:crypto";

import * as a2a from "@a2a-js/sdk";
import {
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
  RestTransportFactory,
} from "@a2a-js/sdk/client";

const [url, binding, version] = process.argv.slice(2);
const used = new Set();
const fetchImpl = (address, options) => {
  const spoken = new Headers(options.headers).get("A2A-Version") ?? "0.3";
  used.add(`${new URL(address).pathname === "/a2a" ? "JSONRPC" : "HTTP+JSON"} ${spoken}`);
  return fetch(address, options);
};
const options = { fetchImpl, legacyCompat: { enabled: version === "0.3" } };
const transports = [new JsonRpcTransportFactory(options), new RestTransportFactory(options)];

const card = await new DefaultAgentCardResolver().resolve(url);
card.supportedInterfaces = card.supportedInterfaces.filter(
  (item) => item.protocolBinding === binding && item.protocolVersion === version,
);
const client = await new ClientFactory({ transports }).createFromAgentCard(card);

const request = (text, ids, configuration) =>
  a2a.SendMessageRequest.fromJSON({
    message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], ...ids },
    configuration,
  });
const send = (...what) => client.sendMessage(request(...what));
const refusal = (call) => call.then(() => null, (error) => error.name);

async function drain(stream) {
  const events = [];
  for await (const event of stream) events.push(a2a.StreamResponse.toJSON(event));
  return events;
}

const sent = await send("soup");
const asked = await send("ask");
const ids = { taskId: asked.id, id: "mine" };
const hook = a2a.TaskPushNotificationConfig.fromJSON({ ...ids, url: `${url}/no-hook` });
const configIds = async () =>
  (await client.listTaskPushNotificationConfig({ taskId: asked.id })).configs.map(({ id }) => id);
await client.createTaskPushNotificationConfig(hook);
const push = [(await client.getTaskPushNotificationConfig(ids)).url, await configIds()];
await client.deleteTaskPushNotificationConfig(ids);
push.push(await configIds());

const running = await send("wait", {}, { returnImmediately: true });
const subscription = client.resubscribeTask({ id: running.id });
await subscription.next();
await client.cancelTask({ id: running.id });
const listing = a2a.ListTasksRequest.fromJSON({ contextId: sent.contextId });

console.log(
  JSON.stringify({
    direct: a2a.Message.toJSON(await send("hello")),
    sent: a2a.Task.toJSON(sent),
    got: a2a.Task.toJSON(await client.getTask({ id: sent.id })),
    streamed: await drain(client.sendMessageStream(request("soup"))),
    asked: a2a.Task.toJSON(asked),
    answered: a2a.Task.toJSON(await send("four", { taskId: asked.id })),
    subscribed: await drain(subscription),
    listed: version === "1.0" ? (await client.listTasks(listing)).tasks.map(({ id }) => id) : null,
    push,
    refusals: [
      await refusal(client.getTask({ id: "absent" })),
      await refusal(client.cancelTask({ id: sent.id })),
    ],
    used: [...used],
  }),
);
