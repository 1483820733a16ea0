"""A job outlives its caller's connection, and heartbeats keep a quiet connection open."""

import asyncio
import time

import aiohttp

from a2a_aio import A2AClient, Context, Task
from a2a_aio.testing import serve


async def bake(ctx: Context) -> str:
    """Bakes, with long silences."""
    for stage, seconds in (("Kneading", 0.5), ("Baking", 2)):
        ctx.progress(stage)
        await asyncio.to_thread(time.sleep, seconds)  # Stands for any blocking work.
    return f"The {ctx.text} is ready."


async def follow(url: str, task_id: str) -> None:
    async with A2AClient(url) as client:
        async for event in client.subscribe(task_id):
            if event.progress or event.text:
                print(event.progress or event.text)


async def count_heartbeats(url: str, task_id: str) -> int:
    """Reads the raw stream as a proxy would, and gives up after a second of silence."""
    impatient = aiohttp.ClientTimeout(sock_read=1)
    address = f"{url}/a2a/tasks/{task_id}:subscribe"
    async with aiohttp.request("POST", address, timeout=impatient) as response:
        return sum([b'"heartbeat"' in line async for line in response.content])


async def main() -> None:
    async with serve(bake, heartbeat_interval=0.2) as url:
        async with A2AClient(url) as client:
            task = await client.send("bread", blocking=False)
        assert isinstance(task, Task)
        print(f"Hung up on a task that is {task.state.label}.")
        _, beats = await asyncio.gather(follow(url, task.id), count_heartbeats(url, task.id))
        print(f"{beats} heartbeats kept an impatient reader connected.")


if __name__ == "__main__":
    asyncio.run(main())
