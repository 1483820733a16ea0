"""`serve --reload`: starts the workers afresh whenever a Python file changes."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.util import cache_from_source

from .._util.extras import extra
from .terminal import note
from .workers import StartError

with extra("reload"):
    from watchfiles import PythonFilter, awatch


async def keep_fresh(
    serve: Callable[[asyncio.Event], Awaitable[None]], stopping: asyncio.Event
) -> None:
    """Runs `serve`, which lasts until the event that it is given is set, once for each change."""
    changed: set[str] = set()
    outdated = asyncio.Event()

    async def watch() -> None:
        try:
            async for changes in awatch(
                os.getcwd(),
                watch_filter=PythonFilter(),
                # A busy store keeps the folder from ever falling quiet.
                debounce=300,
                stop_event=stopping,
                ignore_permission_denied=True,
            ):
                changed.update(path for _, path in changes)
                outdated.set()
        finally:
            stopping.set()
            outdated.set()

    watching = asyncio.create_task(watch())
    try:
        while not stopping.is_set():
            try:
                await serve(outdated)
            except StartError as error:
                note(f"Waiting for a change, since {error}")
                if not changed and not stopping.is_set():
                    outdated.clear()
                    await outdated.wait()
            if changed and not stopping.is_set():
                note(f"Reloading, since {os.path.relpath(min(changed))} changed")
            while changed:
                # Python would trust its bytecode after an edit of equal length in the same second.
                with suppress(OSError):
                    os.unlink(cache_from_source(changed.pop()))
            outdated.clear()
    finally:
        stopping.set()
        await watching
