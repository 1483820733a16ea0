"""Workloads whose cost is the caller's CPU time, which is this process's."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.helpers import get_stream_response_text, new_text_message
from a2a.types import Role, SendMessageRequest

from a2a_aio import A2AClient
from a2a_aio.bench import WrongAnswer
from a2a_aio.delegation import Team, Teams

from .probes.script import chunk
from .servers import Running
from .workloads import AT_A_TIME, Workload

# Gives the whole text of the answer to a message.
Ask = Callable[[str], Awaitable[str]]
# Takes the agent's base URL, and whether to stream.
Connect = Callable[[str, bool], AbstractAsyncContextManager[Ask]]


@asynccontextmanager
async def our_client(url: str, streams: bool) -> AsyncIterator[Ask]:
    async with A2AClient(url) as client:

        async def send(text: str) -> str:
            return (await client.send(text)).text

        async def stream(text: str) -> str:
            return "".join([event.text async for event in client.stream(text)])

        yield stream if streams else send


@asynccontextmanager
async def our_teams(url: str, streams: bool) -> AsyncIterator[Ask]:
    async with Teams([Team(name="probe", url=url, stream=streams)]) as teams:

        async def ask(text: str) -> str:
            return (await teams.delegate_to_team("probe", text)).text

        yield ask


@asynccontextmanager
async def official_client(url: str, streams: bool) -> AsyncIterator[Ask]:
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
    async with httpx.AsyncClient(trust_env=False, limits=limits, timeout=None) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        client = ClientFactory(ClientConfig(httpx_client=http, streaming=streams)).create(card)

        async def ask(text: str) -> str:
            request = SendMessageRequest(message=new_text_message(text, role=Role.ROLE_USER))
            events = client.send_message(request)
            return "".join([get_stream_response_text(event) async for event in events])

        yield ask


@dataclass(frozen=True)
class Calls(Workload):
    """Blocking echoes or, given `chunks`, streams. The cost is for each call or each chunk."""

    connect: Connect
    calls: int
    at_a_time: int = AT_A_TIME
    chunks: int = 0
    pause_ms: int = 0

    @property
    def unit(self) -> str:
        return "µs a chunk" if self.chunks else "µs a call"

    async def measure(self, server: Running) -> float:
        numbers, streamed = iter(range(self.calls)), "".join(map(chunk, range(self.chunks)))

        async def work(ask: Ask) -> None:
            for number in numbers:
                text = f"chunks {self.chunks} {self.pause_ms}" if streamed else f"Hello, {number}"
                if (answer := await ask(text)) != (streamed or text):
                    raise WrongAnswer(f"{text!r} came back as {answer[:80]!r}")

        async with self.connect(str(server.target.url.origin()), bool(self.chunks)) as ask:
            await ask("Hello")
            before = time.process_time()
            await asyncio.gather(*(work(ask) for _ in range(self.at_a_time)))
            return (time.process_time() - before) * 1e6 / self.calls / (self.chunks or 1)

    def warm_up(self) -> list[Workload]:
        return [replace(self, calls=max(self.calls // 5, 1))]
