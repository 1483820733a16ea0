"""Mixed load from our own client, which keeps a record of all that it was told."""

import asyncio
import itertools
from collections import Counter
from dataclasses import dataclass, field
from random import Random

from a2a_aio import A2AError, Message, RemoteTaskError, Task, TaskNotCancelableError, TaskState
from tests.faults.agent import CONTEXT, order

CALL_SECONDS = 60
MAX_AT_ONCE = 500


@dataclass
class Sent:
    """One message under one idempotency key, however many times it was sent."""

    message: Message
    has_webhook: bool
    # Each task or direct reply that a server answered with.
    told: list = field(default_factory=list)
    # For each stream of it: the text that came, and whether it ended in an error.
    streams: list = field(default_factory=list)

    @property
    def name(self):
        return self.message.text.split()[0]


class Callers:
    def __init__(self, client, push, seed, attempts):
        """A call that fails is made again under the same key, up to `attempts` in all."""
        self.sent = []
        self.done = Counter()
        self.errors = []
        # The tasks that a cancel was sent for, whether or not it was answered.
        self.canceling = set()
        self._client = client
        self._push = push
        self._seed = seed
        self._attempts = attempts

    async def run(self, per_second, stopping):
        """Callers arrive at a steady rate, so that those who are stuck do not thin the load."""
        kinds = (
            self.block,
            self.reply,
            self.repeat,
            self.stream,
            self.watch,
            self.ask,
            self.cancel,
        )
        room = asyncio.Semaphore(MAX_AT_ONCE)
        async with asyncio.TaskGroup() as group:
            for number in itertools.count():
                await room.acquire()
                if stopping.is_set():
                    return
                visit = kinds[number % len(kinds)](f"m{number}", Random(f"{self._seed} {number}"))
                group.create_task(visit).add_done_callback(lambda _: room.release())
                await asyncio.sleep(1 / per_second)

    async def block(self, name, random):
        await self._send(self._new(random, order(name, chunks=random.randint(1, 8))))

    async def reply(self, name, random):
        await self._send(self._new(random, order(name, "reply")))

    async def repeat(self, name, random):
        """Twice at once, and again after the node may have been replaced."""
        sent = self._new(random, order(name, chunks=random.randint(1, 8)))
        await asyncio.gather(self._send(sent), self._send(sent))
        await asyncio.sleep(random.uniform(0, 2))
        if await self._send(sent):
            self.done["repeated sends"] += 1

    async def stream(self, name, random):
        await self._stream(self._new(random, order(name, chunks=random.randint(1, 30))))

    async def watch(self, name, random):
        sent = self._new(random, order(name, chunks=random.randint(5, 30)))
        if task := await self._send(sent, blocking=False):
            await self._try(lambda: self._read(sent, self._subscribe(task), "subscriptions"))

    async def ask(self, name, random):
        question = self._new(random, order(name, "ask", random.randint(1, 4)))
        task = await random.choice([self._send, self._stream])(question)
        if not task or task.state is not TaskState.INPUT_REQUIRED:
            return
        self.done["questions"] += 1
        await asyncio.sleep(random.uniform(0, 1))
        if (choice := random.random()) < 0.15:
            await self._cancel(question, task)
        elif choice < 0.85:
            answer = self._new(random, order(f"{name}a", chunks=random.randint(1, 8)), task.id)
            if await random.choice([self._send, self._stream])(answer):
                self.done["answers"] += 1

    async def cancel(self, name, random):
        sent = self._new(random, order(name, chunks=30))
        if task := await self._send(sent, blocking=False):
            await asyncio.sleep(random.uniform(0, 0.5))
            await self._cancel(sent, task)

    def _new(self, random, text, task_id=None):
        message = Message.user(text, task_id=task_id, context_id=CONTEXT)
        self.sent.append(Sent(message, has_webhook=random.random() < 0.4))
        return self.sent[-1]

    def _options(self, sent):
        return {
            "headers": {"Idempotency-Key": f"the-key-of-message-{sent.name}"},
            "push": self._push if sent.has_webhook else None,
            "timeout": CALL_SECONDS,
        }

    def _subscribe(self, task):
        return self._client.subscribe(task.id, timeout=CALL_SECONDS)

    async def _try(self, call):
        for _ in range(self._attempts):
            try:
                return await call()
            except A2AError as error:
                self.errors.append(error)
                await asyncio.sleep(0.5)
        return None

    async def _send(self, sent, blocking=True):
        async def call():
            try:
                told = await self._client.send(
                    sent.message, blocking=blocking, **self._options(sent)
                )
            except RemoteTaskError as error:
                told = error.task
            sent.told.append(told)
            kind = "blocking sends" if blocking else "non-blocking sends"
            self.done[kind if isinstance(told, Task) else "direct replies"] += 1
            return told

        return await self._try(call)

    async def _stream(self, sent):
        def call():
            stream = self._client.stream(sent.message, **self._options(sent))
            return self._read(sent, stream, "streams")

        return await self._try(call)

    async def _read(self, sent, stream, kind):
        text, has_failed = "", True
        try:
            async for event in stream:
                text = stream.text if event.rewrites else text + event.text
                self.done["rewrites"] += event.rewrites
            has_failed = False
            self.done[f"exact {kind}"] += 1
        except RemoteTaskError:
            pass
        finally:
            sent.streams.append((text, has_failed))
            if stream.task:
                sent.told.append(stream.task)
        return stream.task

    async def _cancel(self, sent, task):
        async def call():
            try:
                sent.told.append(await self._client.cancel_task(task.id, timeout=CALL_SECONDS))
                self.done["cancels"] += 1
            except TaskNotCancelableError:
                sent.told.append(await self._client.get_task(task.id, timeout=CALL_SECONDS))

        self.canceling.add(task.id)
        await self._try(call)
