"""A peer that says exactly what a test tells it to, and builders for what it says."""

import asyncio
import json
from collections import defaultdict

from aiohttp import web

CARD = "/.well-known/agent-card.json"
CUT = object()
HANG = object()


def card(url="/rpc", version="0.3", streaming=True):
    return {
        "name": "Scripted",
        "url": url,
        "protocolVersion": version,
        "capabilities": {"streaming": streaming},
    }


def parts(text):
    return [{"kind": "text", "text": text}]


def message(text, role="agent", **fields):
    return {"kind": "message", "messageId": text, "role": role, "parts": parts(text), **fields}


def _status(state, say):
    return {"state": state, **({"message": message(say)} if say else {})}


def task(state, say=None, /, **artifacts):
    return {
        "kind": "task",
        "id": "t1",
        "contextId": "c1",
        "status": _status(state, say),
        "artifacts": [{"artifactId": key, "parts": parts(text)} for key, text in artifacts.items()],
    }


def status(state, say=None, **fields):
    return {"kind": "status-update", "taskId": "t1", "status": _status(state, say), **fields}


def chunk(text, name="a", append=True, last=False):
    artifact = {"artifactId": name, "parts": parts(text)}
    return {
        "kind": "artifact-update",
        "taskId": "t1",
        "artifact": artifact,
        "append": append,
        "lastChunk": last,
    }


def envelope(result):
    member = {"error": result} if "code" in result else {"result": result}
    return json.dumps({"jsonrpc": "2.0", "id": 1, **member}, ensure_ascii=False).encode()


def frame(result):
    return b"data: " + envelope(result) + b"\n\n"


class Scripted:
    """Answers each method with its replies in turn; the last one repeats.

    A dict is a JSON reply, a list a stream (of results, raw bytes, CUT and HANG), and a function
    makes its own response.
    """

    def __init__(self):
        self.url = None
        self.pages = {CARD: card()}
        self.replies = defaultdict(list)
        self.calls = []
        self.requests = []
        self.hung_up = asyncio.Event()
        self.app = web.Application()
        self.app.router.add_get("/{path:.*}", self._get)
        self.app.router.add_post("/{path:.*}", self._post)

    def on(self, method, *replies):
        self.replies[method] = list(replies)

    @property
    def methods(self):
        return [call["method"] for call in self.calls]

    @property
    def posts(self):
        return [request for request in self.requests if request.method == "POST"]

    async def _get(self, request):
        self.requests.append(request)
        page = self.pages.get(request.path)
        if page is None:
            raise web.HTTPNotFound
        return page() if callable(page) else web.json_response(page)

    async def _post(self, request):
        self.requests.append(request)
        self.calls.append(call := await request.json())
        replies = self.replies[call["method"]] or [{"code": -32601, "message": "no such method"}]
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        if callable(reply):
            return reply()
        if isinstance(reply, dict):
            return web.Response(body=envelope(reply), content_type="application/json")
        return await self._stream(request, reply)

    async def _stream(self, request, items):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for item in items:
            if item is CUT:
                await asyncio.sleep(0.02)
                request.transport.close()
            elif item is HANG:
                while request.transport and not request.transport.is_closing():
                    await asyncio.sleep(0.005)
                self.hung_up.set()
            else:
                await response.write(item if isinstance(item, bytes) else frame(item))
                await asyncio.sleep(0.001)
        return response
