// Calls the backend, which answers in lines of JSON. The token is read from its field each time.

import { byId } from "./dom.js";

export class CallError extends Error {
  constructor({ message, ...facts }) {
    super(message);
    Object.assign(this, facts);
  }
}

export const cutError = () =>
  new CallError({ message: "the page has lost the connection to its server", isCut: true });

function headers() {
  const token = byId("token").value.trim().replace(/^bearer\s+/i, "");
  if (/[^!-~]/.test(token)) {
    const message = "a token has only ASCII characters, and no spaces";
    throw new CallError({ message, needsToken: true });
  }
  return {
    "Content-Type": "application/json",
    "X-Page-Secret": location.hash.slice(1),
    ...(token && { Authorization: `Bearer ${token}` }),
  };
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    yield* lines.filter(Boolean);
  }
}

export async function* call(name, body = {}, signal = undefined) {
  const request = { method: "POST", headers: headers(), body: JSON.stringify(body), signal };
  try {
    const response = await fetch(`api/${name}`, request);
    if (response.headers.get("Content-Type") !== "application/x-ndjson") {
      const { status } = response;
      const message = `the page's server answered with HTTP ${status}`;
      throw new CallError({ message, needsToken: status === 401, isCut: status > 501 });
    }
    for await (const text of linesOf(response)) {
      signal?.throwIfAborted();
      const line = JSON.parse(text);
      if (line.error) throw new CallError(line.error);
      yield line;
    }
  } catch (error) {
    // This is how `fetch` reports any failure of the network.
    throw error instanceof TypeError ? cutError() : error;
  }
}

export async function allOf(name, body) {
  const lines = [];
  for await (const line of call(name, body)) lines.push(line);
  return lines;
}
