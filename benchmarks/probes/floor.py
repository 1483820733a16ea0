"""The probe on bare aiohttp and msgspec: the same answers, with no validation, engine or disk."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from aiohttp import web

from a2a_aio.protocol.stamps import format_timestamp, new_id, now_ms

from . import script
from .hosting import RPC_PATH, serve_aiohttp

Json = dict[str, Any]
Write = Callable[[bytes], Awaitable[None]]

SSE_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode

tasks: dict[str, Json] = {}
# The runs that have no stream of their own, each with its subscribers.
background: dict[str, tuple[asyncio.Task[None], list[Write]]] = {}


def status(state: str) -> Json:
    return {"state": state, "timestamp": format_timestamp(now_ms())}


def new_task(message: Json, state: str) -> Json:
    task_id, context_id = new_id(), new_id()
    message["contextId"], message["taskId"] = context_id, task_id
    task = {"id": task_id, "contextId": context_id, "status": status(state), "history": [message]}
    tasks[task_id] = task
    return task


def response(request_id: Any, result: Json) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request_id, "result": result})


def frame(request_id: Any, result: Json) -> bytes:
    return b"data: %b\n\n" % response(request_id, result)


async def stream_chunks(request_id: Any, task: Json, text: str, readers: list[Write]) -> None:
    """Frames are shared, which is right only while all readers use one request id."""
    ids = {"taskId": task["id"], "contextId": task["contextId"]}

    async def move(state: str) -> None:
        task["status"] = status(state)
        data = frame(request_id, {"statusUpdate": {**ids, "status": task["status"]}})
        for write in readers:
            await write(data)

    await move("TASK_STATE_WORKING")
    part = {"text": ""}
    update = {**ids, "artifact": {"artifactId": new_id(), "parts": [part]}}
    async for part["text"] in script.chunks(text):
        data = frame(request_id, {"artifactUpdate": update})
        for write in readers:
            await write(data)
        update["append"] = True
    await move("TASK_STATE_COMPLETED")


def send(request_id: Any, message: Json) -> Json:
    text = message["parts"][0]["text"]
    if script.asks_for_chunks(text):
        task, readers = new_task(message, "TASK_STATE_SUBMITTED"), []
        run = asyncio.create_task(stream_chunks(request_id, task, text, readers))
        background[task["id"]] = run, readers
    else:
        task = new_task(message, "TASK_STATE_COMPLETED")
        task["artifacts"] = [{"artifactId": new_id(), "parts": [{"text": script.echo(text)}]}]
    return {"task": task}


async def rpc(request: web.Request) -> web.StreamResponse:
    call = decode(await request.read())
    request_id, method, params = call["id"], call["method"], call["params"]
    if method in ("SendMessage", "GetTask"):
        result = tasks[params["id"]] if method == "GetTask" else send(request_id, params["message"])
        return web.Response(body=response(request_id, result), content_type="application/json")
    stream = web.StreamResponse(headers=SSE_HEADERS)
    await stream.prepare(request)
    if method == "SubscribeToTask":
        await stream.write(frame(request_id, {"task": tasks[params["id"]]}))
        run, readers = background[params["id"]]
        readers.append(stream.write)
        await run
    else:
        message = params["message"]
        task = new_task(message, "TASK_STATE_SUBMITTED")
        await stream.write(frame(request_id, {"task": task}))
        await stream_chunks(request_id, task, message["parts"][0]["text"], [stream.write])
    return stream


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post(RPC_PATH, rpc)
    serve_aiohttp(app)
