"""The ways to say who may call an agent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from aiohttp import web

from ..protocol.caller import Caller

Authenticator = Callable[[web.Request], Awaitable[Caller | None]]


class Public:
    """As `auth=`, lets anyone call. A task's or a context's id is then its only secret."""
