"""A TCP proxy whose connections a test can cut."""

import asyncio
from contextlib import asynccontextmanager, suppress

from yarl import URL


@asynccontextmanager
async def cutting_proxy(target):
    """Gives the proxy's URL, and a function that drops every connection that is open."""
    target, writers = URL(target), []

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(target.host, target.port)
        writers.extend((writer, far_writer))
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    def cut():
        while writers:
            writers.pop().transport.abort()

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        try:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", cut
        finally:
            cut()
