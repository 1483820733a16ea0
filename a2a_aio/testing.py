"""For your own tests: a real client on a real server, tokens, and a scripted agent."""

import asyncio
import secrets
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, Unpack

from aiohttp import web

from ._util.arguments import listed
from ._util.clock import Clock
from .auth import JWTValidator, TokenSigner
from .client import A2AClient
from .engine.context import Context, Handler
from .engine.durable import Rehearsal, is_durable
from .engine.endings import TaskFailed
from .engine.limits import Limits
from .protocol.errors import UsageError
from .protocol.model import Message
from .server import create_app
from .server.http.app import agents_of
from .server.options import Options

__all__ = ["Clock", "FakeAgent", "Pause", "Progress", "Tokens", "connect", "serve"]


@asynccontextmanager
async def serve(
    handler: Handler,
    *,
    crash_after: Iterable[str] | bool = False,
    skip_sleeps: bool = False,
    signals: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> AsyncIterator[str]:
    """Serves a handler on a free loopback port, on a memory store, and gives its URL.

    A durable handler is stopped and run again after each step named in `crash_after`, or after
    every step if that is True. With `skip_sleeps`, each `ctx.sleep` is over at once. Every task
    gets the `signals`, by name.
    """
    if (crash_after or skip_sleeps or signals) and not is_durable(handler):
        raise UsageError("`crash_after`, `skip_sleeps` and `signals` are for a @durable handler")
    options.setdefault("store", "memory://")
    options.setdefault("limits", Limits(shutdown_grace_seconds=0))
    runner = web.AppRunner(app := create_app(handler, **options), access_log=None)
    await runner.setup()
    names = [] if isinstance(crash_after, bool) else listed(crash_after)
    reached = set()

    def crashes_after(step: str) -> bool:
        # A flow's steps are named for a node and its input.
        reached.update(found := [it for it in names if step == it or step.startswith(f"{it} on ")])
        return crash_after is True or bool(found)

    rehearsal = Rehearsal(crashes_after, skip_sleeps, signals or {})
    agents_of(app)[0]._agent.handler.check_running().rehearse(rehearsal)
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
    if missed := [name for name in names if name not in reached]:
        raise UsageError(f"`crash_after` names the step {missed[0]!r}, which never ended")


@asynccontextmanager
async def connect(
    handler: Handler,
    *,
    auth_token: str | None = None,
    crash_after: Iterable[str] | bool = False,
    skip_sleeps: bool = False,
    signals: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> AsyncIterator[A2AClient]:
    """As `serve`, but gives a client. It does not retry, so a refusal shows at once."""
    async with (
        serve(
            handler, crash_after=crash_after, skip_sleeps=skip_sleeps, signals=signals, **options
        ) as url,
        A2AClient(url, auth_token=auth_token, retries=0) as client,
    ):
        yield client


class Tokens:
    """Mints tokens that its own `validator` accepts. Negative `seconds` make an expired one."""

    def __init__(self, *, required_scopes: Iterable[str] = ()) -> None:
        secret = secrets.token_urlsafe(32)
        self.validator = JWTValidator(
            secret=secret, audience="test", required_scopes=required_scopes, leeway=0
        )
        self._signer = TokenSigner(secret=secret)

    def mint(
        self,
        subject: str = "tester",
        *,
        scopes: Iterable[str] | None = None,
        tenant: str | None = None,
        seconds: int = 3600,
    ) -> str:
        """With the required scopes, unless others are given."""
        granted = self.validator.required_scopes if scopes is None else scopes
        return self._signer.mint(subject, "test", scopes=granted, tenant=tenant, seconds=seconds)


class Progress(NamedTuple):
    text: str


class Pause(NamedTuple):
    seconds: float


class FakeAgent:
    """A handler that plays the next turn of its script for each message that it gets.

    A turn is a step or a list of steps. A step is any output, an exception to raise (such as
    `InputRequired`), a `Progress` or a `Pause`. `received` holds the messages, and `canceled`
    the ids of the tasks that were stopped.
    """

    def __init__(self, *turns: Any) -> None:
        self.received: list[Message] = []
        self.canceled: list[str] = []
        self._turns = deque(turns)
        self.__doc__ = "A scripted agent for tests."

    async def __call__(self, ctx: Context) -> AsyncIterator[Any]:
        self.received.append(ctx.message)
        if not self._turns:
            raise TaskFailed(f"The fake agent's script has no turn {len(self.received)}.")
        turn = self._turns.popleft()
        for step in turn if isinstance(turn, list) else [turn]:
            if isinstance(step, Exception):
                raise step
            if isinstance(step, Progress):
                ctx.progress(step.text)
            elif isinstance(step, Pause):
                await self._pause(step.seconds, ctx.task_id)
            else:
                yield step

    async def _pause(self, seconds: float, task_id: str) -> None:
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            self.canceled.append(task_id)
            raise
