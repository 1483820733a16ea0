"""An agent joins a shop's aiohttp service, and shares its data and its middleware."""

import asyncio

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from a2a_aio import A2AClient, A2AServer, Context, TaskRejected

stock = {"leeks": 3, "potatoes": 12}


@web.middleware
async def log_requests(request: web.Request, handler: Handler) -> web.StreamResponse:
    print(request.method, request.path)
    return await handler(request)


async def show_stock(request: web.Request) -> web.Response:
    return web.json_response(stock)


async def clerk(ctx: Context) -> str:
    """Sets one of an item aside."""
    if not stock.get(ctx.text):
        raise TaskRejected(f"We have no {ctx.text}.")
    stock[ctx.text] -= 1
    return f"Set aside; {stock[ctx.text]} {ctx.text} are left."


app = web.Application(middlewares=[log_requests])
app.router.add_get("/stock", show_stock)
# The only line that the service gains. Without `store=`, tasks go to a SQLite file.
A2AServer(clerk, store="memory://").setup(app, prefix="/clerk")


async def main() -> None:
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        async with A2AClient(f"{url}/clerk") as client:
            print((await client.send("leeks")).text)
        async with aiohttp.request("GET", f"{url}/stock") as response:
            print(await response.text())
    finally:
        await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
