"""The server's cost for a get and a listing, on a store that holds many tasks."""

import asyncio
import random
from dataclasses import dataclass

import psutil

from a2a_aio import A2AClient, Artifact, Caller, Message, Part, Task, TaskState, TaskStatus
from a2a_aio.bench import WrongAnswer, call_many, expect_completed
from a2a_aio.protocol.stamps import format_timestamp
from a2a_aio.stores import store_for
from a2a_aio.stores.layout import StoredTask
from a2a_aio.stores.records import Save
from a2a_aio.stores.task_log import one_row

from .servers import SUBJECT, Running, credentials
from .workloads import AT_A_TIME, Workload, cpu_microseconds

_BATCH = 5_000
_FIRST_MOMENT = 1_700_000_000_000_000
_PAGE_SIZE = 50
_OWNER = Caller(SUBJECT).key


def _id(number: int) -> str:
    return f"00000000-0000-7000-8000-{number:012}"


def _save(number: int) -> Save:
    name, moment = _id(number), _FIRST_MOMENT + number * 1000
    task = Task(
        id=name,
        context_id=name,
        status=TaskStatus(TaskState.COMPLETED, None, format_timestamp(moment // 1000)),
        artifacts=[Artifact(artifact_id="turn-1", parts=[Part(text=name)])],
        history=[Message.user(name, task_id=name, context_id=name)],
    )
    return one_row(StoredTask.new(name, _OWNER, name, moment).head, task, moment)


@dataclass(frozen=True)
class Fill(Workload):
    """Writes to the server's file as a second process would, which is quicker than sending."""

    unit = "tasks"
    tasks: int

    async def measure(self, server: Running) -> float:
        store = store_for(f"sqlite:///{psutil.Process(server.pid).cwd()}/a2a-tasks.db", "Probe")
        await store.open()
        try:
            for start in range(0, self.tasks, _BATCH):
                *others, last = map(_save, range(start, min(start + _BATCH, self.tasks)))
                for write in others:
                    store.submit(write, lambda _: None)
                await store.write(last)
        finally:
            await store.close()
        return self.tasks

    def warm_up(self) -> list[Workload]:
        return []


@dataclass(frozen=True)
class GetAmong(Workload):
    """Gets that go round `distinct` tasks, picked at random from the whole store."""

    unit = "µs a call"
    tasks: int
    calls: int = 10_000
    distinct: int = 10_000

    async def measure(self, server: Running) -> float:
        picked = [_id(random.randrange(self.tasks)) for _ in range(self.distinct)]
        ids = [picked[number % self.distinct] for number in range(self.calls)]
        load = call_many(
            server.target,
            [server.target.get(task_id) for task_id in ids],
            lambda index, answer: expect_completed(answer, ids[index]),
            concurrency=AT_A_TIME,
        )
        return await cpu_microseconds(server, load, self.calls)

    def warm_up(self) -> list[Workload]:
        return [Fill(self.tasks), self]


@dataclass(frozen=True)
class ListPages(Workload):
    """The newest thousand tasks, over and over. Each page comes with the store's total."""

    unit = "µs a page"
    tasks: int
    pages: int = 400

    async def measure(self, server: Running) -> float:
        newest = [_id(self.tasks - 1 - place) for place in range(1_000)]

        async def walk(client: A2AClient) -> None:
            listing = aiter(client.list_tasks(page_size=_PAGE_SIZE))
            if [(await anext(listing)).id for _ in newest] != newest:
                raise WrongAnswer("the listing is not the newest tasks in order")

        async def load() -> None:
            url = str(server.target.url.origin())
            async with A2AClient(url, auth_token=credentials()[1]) as client:
                walks = self.pages * _PAGE_SIZE // len(newest)
                await asyncio.gather(*(walk(client) for _ in range(walks)))

        return await cpu_microseconds(server, load(), self.pages)

    def warm_up(self) -> list[Workload]:
        return [Fill(self.tasks), self]
