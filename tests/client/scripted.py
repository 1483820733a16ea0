"""A peer that says exactly what a test tells it to, and builders for what it says."""

import asyncio
import json
from collections import defaultdict
from functools import partial

import pytest
from aiohttp import web

from a2a_aio.protocol import rest
from a2a_aio.protocol.errors import error_for

CARD = "/.well-known/agent-card.json"
CUT = object()
HANG = object()
HALF = object()


def card(url="/rpc", version="0.3", streaming=True):
    return {
        "name": "Scripted",
        "url": url,
        "protocolVersion": version,
        "capabilities": {"streaming": streaming},
    }


def interface(url, version="1.0", binding="JSONRPC", **fields):
    return {"url": url, "protocolBinding": binding, "protocolVersion": version, **fields}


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


class Scripted:
    """Answers each method with its replies in turn; the last one repeats.

    A dict is a JSON reply, a list a stream (of results, raw bytes, seconds to wait, CUT, HALF
    and HANG), and a function makes its own response.
    """

    def __init__(self):
        self.url = None
        self.pages = {CARD: self.card()}
        self.replies = defaultdict(list)
        self.calls = []
        self.requests = []
        self.hung_up = asyncio.Event()
        self.app = web.Application()
        self._add_routes(self.app.router)
        self.app.router.add_get("/{path:.*}", self._get)

    card = staticmethod(card)
    body = staticmethod(envelope)

    def frame(self, result):
        return b"data: " + self.body(result) + b"\n\n"

    def _add_routes(self, router):
        router.add_post("/{path:.*}", self._post)

    def _status_for(self, reply):
        return 200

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
        return await self._answer(request, await request.json())

    async def _answer(self, request, call):
        self.requests.append(request)
        self.calls.append(call)
        replies = self.replies[call["method"]] or [{"code": -32601, "message": "no such method"}]
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        if callable(reply):
            return reply()
        if isinstance(reply, dict):
            return web.json_response(body=self.body(reply), status=self._status_for(reply))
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
            elif isinstance(item, float):
                await asyncio.sleep(item)
            elif item is HALF:
                await response.write(self.frame(chunk("cd"))[:40])
            else:
                await response.write(item if isinstance(item, bytes) else self.frame(item))
                await asyncio.sleep(0.001)
        return response


class ScriptedRest(Scripted):
    """The same over HTTP+JSON. Each route goes by its operation's name in 0.3."""

    def card(self, streaming=True):
        offer = interface("/rest", binding="HTTP+JSON")
        return {"supportedInterfaces": [offer], "capabilities": {"streaming": streaming}}

    def body(self, result):
        if "code" in result:
            return rest.write_error(error_for(result["code"], result["message"]))
        return json.dumps(result, ensure_ascii=False).encode()

    def _status_for(self, reply):
        return error_for(reply["code"], "").http_status if "code" in reply else 200

    def _add_routes(self, router):
        for operation, (method, path) in rest.ROUTES.items():
            for prefix in ("/rest", "/rest/{tenant}"):
                router.add_route(method, prefix + path, partial(self._route, operation.name_03))

    async def _route(self, name, request):
        params = await request.json() if request.body_exists else dict(request.query)
        return await self._answer(request, {"method": name, "params": params | request.match_info})


# For tests of an HTTP response's bytes, status or headers, or of JSON that protobuf cannot hold.
http_only = pytest.mark.parametrize(
    "peer", [Scripted, ScriptedRest], ids=["jsonrpc", "rest"], indirect=True
)
