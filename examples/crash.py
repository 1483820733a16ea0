"""Kills its own server in mid-answer. The next one finishes the task, and repeats no paid step."""

import asyncio
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from a2a_aio import A2AClient, Context, durable


async def research(dish: str) -> list[str]:
    """Stands for a call that costs money."""
    print("[server] Paying for research.", flush=True)
    return [dish, "leeks", "potatoes"]


async def write(ingredients: list[str]) -> AsyncIterator[str]:
    """Stands for an LLM that streams."""
    for word in f"For {ingredients[0]}, simmer {' and '.join(ingredients[1:])} until soft.".split():
        await asyncio.sleep(0.2)
        yield f"{word} "


@durable
async def cook(ctx: Context) -> AsyncIterator[str]:
    """Researches a dish, and writes its recipe."""
    ingredients = await ctx.step("research", research, ctx.text)
    async for word in ctx.step("write", write, ingredients):
        yield word


async def start_server(port: int, folder: str) -> asyncio.subprocess.Process:
    server = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "a2a_aio", "serve", f"{Path(__file__).resolve()}:cook"),
        *("--port", str(port), "--store", f"sqlite:///{folder}/tasks.db"),
        stderr=subprocess.PIPE,
    )
    assert server.stderr is not None
    # Its first line says that it is listening.
    await server.stderr.readline()
    return server


async def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        server = await start_server(port, folder)
        try:
            async with A2AClient(f"http://127.0.0.1:{port}") as client:
                stream = client.stream("soup")
                async for event in stream:
                    print(event.text, end="", flush=True)
                    if event.text == "simmer ":
                        print("\n[Killed the server. The next waits 10 s to be sure of that.]")
                        server.kill()
                        await server.wait()
                        server = await start_server(port, folder)
            print(f"\nThe whole answer: {stream.text}")
        finally:
            server.terminate()
            await server.wait()


if __name__ == "__main__":
    asyncio.run(main())
