"""A caller starts a task, hangs up, and hears how it went at a webhook of its own."""

import asyncio
import secrets

from aiohttp import web

from a2a_aio import (
    Context,
    Event,
    Message,
    PushNotifications,
    PushReceiver,
    TaskArtifactUpdateEvent,
)
from a2a_aio.testing import connect


async def courier(ctx: Context) -> str:
    """Delivers an order."""
    await asyncio.sleep(0.3)  # Stands for the ride.
    return f"Delivered the {ctx.text}."


async def main() -> None:
    finished = asyncio.Event()

    async def on_event(event: Event) -> None:
        if isinstance(event, TaskArtifactUpdateEvent | Message):
            return
        print(f"The webhook heard: {event.status.state.label}")
        if event.status.state.is_final:
            finished.set()

    receiver = PushReceiver(on_event, token=secrets.token_urlsafe(32))
    app = web.Application()
    app.router.add_post("/hook", receiver.handle)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        hook = receiver.config(f"http://127.0.0.1:{runner.addresses[0][1]}/hook")
        # An agent calls only public addresses, unless it is told of others.
        async with connect(courier, push=PushNotifications(allow_hosts=["127.0.0.1"])) as client:
            task = await client.send("soup", blocking=False, push=hook)
            assert not isinstance(task, Message)
            await finished.wait()
            print((await client.get_task(task.id)).text)
    finally:
        await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
