"""The ways to say who may call an agent."""

from collections.abc import Awaitable, Callable

lazy from aiohttp import web

from .caller import Caller

type Authenticator = Callable[[web.Request], Awaitable[Caller | None]]


class Public:
    """As `auth=`, lets anyone call. A task's or a context's id is then its only secret."""
