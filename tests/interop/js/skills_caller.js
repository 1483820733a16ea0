// Sends each list of parts to an agent with the official @a2a-js/sdk, and prints the answers as JSON.
// Arguments: base URL, bearer token, the lists as JSON.

import { randomUUID } from "node:crypto";

import * as a2a from "@a2a-js/sdk";
import { ClientFactory, JsonRpcTransportFactory } from "@a2a-js/sdk/client";

const [url, token, messages] = process.argv.slice(2);
const fetchImpl = (address, options) => {
  const headers = new Headers(options.headers);
  headers.set("Authorization", `Bearer ${token}`);
  return fetch(address, { ...options, headers });
};
const transports = [new JsonRpcTransportFactory({ fetchImpl })];
const client = await new ClientFactory({ transports }).createFromUrl(url);

const answers = [];
for (const parts of JSON.parse(messages)) {
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts };
  const task = await client.sendMessage(a2a.SendMessageRequest.fromJSON({ message }));
  answers.push(a2a.Task.toJSON(task).artifacts[0].parts[0].data);
}
console.log(JSON.stringify(answers));
