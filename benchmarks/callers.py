"""Workloads whose cost is the caller's CPU time, which is this process's."""

from __future__ import annotations

import asyncio
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace

from a2a_aio import A2AClient
from a2a_aio.bench import WrongAnswer
from a2a_aio.delegation import Team, Teams

from .servers import Running
from .workloads import AT_A_TIME, Workload

Ask = Callable[[str], Awaitable[str]]


@dataclass(frozen=True)
class Calls(Workload):
    """Blocking echoes, 32 at a time."""

    unit = "µs a call"
    calls: int

    @abstractmethod
    def connect(self, base_url: str) -> AbstractAsyncContextManager[Ask]: ...

    async def measure(self, server: Running) -> float:
        texts = (f"Hello, number {index}" for index in range(self.calls))

        async def work(ask: Ask) -> None:
            for text in texts:
                if (answer := await ask(text)) != text:
                    raise WrongAnswer(f"{text!r} came back as {answer!r}")

        async with self.connect(str(server.target.url.origin())) as ask:
            await ask("Hello")
            before = time.process_time()
            await asyncio.gather(*(work(ask) for _ in range(AT_A_TIME)))
            return (time.process_time() - before) * 1e6 / self.calls

    def warm_up(self) -> list[Workload]:
        return [replace(self, calls=1_000)]


class ClientCalls(Calls):
    @asynccontextmanager
    async def connect(self, base_url: str) -> AsyncIterator[Ask]:
        async with A2AClient(base_url) as client:

            async def ask(text: str) -> str:
                return (await client.send(text)).text

            yield ask


class Delegations(Calls):
    @asynccontextmanager
    async def connect(self, base_url: str) -> AsyncIterator[Ask]:
        async with Teams([Team(name="probe", url=base_url)]) as teams:

            async def ask(text: str) -> str:
                return (await teams.delegate_to_team("probe", text)).text

            yield ask
