"""A TCP proxy whose connections a test can cut."""

import asyncio
from contextlib import asynccontextmanager, suppress

from yarl import URL


@asynccontextmanager
async def cutting_proxy(target):
    """Gives the proxy's URL, and a function that drops every connection that is open.

    `target` is a URL, or a function that gives one for each connection, or None to drop it.
    After `cut(silently=True)` the connections stay open, and nothing more passes through them.
    """
    writers, silenced = [], set()

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                if writer not in silenced:
                    writer.write(data)
                    await writer.drain()
        writer.close()

    async def relay(reader, writer):
        if not (url := target() if callable(target) else target):
            writer.transport.abort()
            return
        far_reader, far_writer = await asyncio.open_connection(URL(url).host, URL(url).port)
        writers.extend((writer, far_writer))
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    def cut(silently=False):
        silenced.update(writers)
        while writers and not silently:
            writers.pop().transport.abort()

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        try:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", cut
        finally:
            cut()
