"""Other durable engines. One request runs a whole load, so that they pay nothing for HTTP."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web

from ..hosting import RPC_PATH


def load_app(run_task: Callable[[int], Awaitable[int]]) -> web.Application:
    """`run_task` adds one to 0 as often as it is told, each time in a step."""

    async def load(request: web.Request) -> web.Response:
        order = await request.json()
        tasks = iter(range(order["tasks"]))

        async def caller() -> list[int]:
            return [await run_task(order["steps"]) for _ in tasks]

        results = await asyncio.gather(*(caller() for _ in range(order["at_a_time"])))
        return web.json_response([result for own in results for result in own])

    app = web.Application()
    app.router.add_post(RPC_PATH, load)
    return app
