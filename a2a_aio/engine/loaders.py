"""Runs a server's context loaders before its handler."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from .._util.arguments import settled
from ..protocol.errors import UsageError
from .context import Context, Handler, check_handler

Loader = Callable[[Context], Coroutine[Any, Any, Any]]


def with_loaders(handler: Handler, loaders: Mapping[str, Loader]) -> Handler:
    if not isinstance(loaders, Mapping):
        raise UsageError("`context_loaders` must be a dict from names to async functions")
    for loader in loaders.values():
        check_handler(loader, "context loader")

    async def load_then_handle(ctx: Context) -> Any:
        if not ctx.lightweight_context:
            async with asyncio.TaskGroup() as group:
                loading = {name: group.create_task(load(ctx)) for name, load in loaders.items()}
            ctx.loaded.update({name: task.result() for name, task in loading.items()})
        return await settled(handler(ctx))

    if hook := getattr(handler, "on_paused_cancel", None):
        load_then_handle.on_paused_cancel = hook  # type: ignore[attr-defined]
    return load_then_handle
