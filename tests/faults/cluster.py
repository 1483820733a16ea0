"""Server processes that can be killed and frozen, their store, and a webhook for them to call."""

import asyncio
import os
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack, asynccontextmanager, contextmanager

from aiohttp import web

from a2a_aio import PushReceiver, Task, TaskStatusUpdateEvent
from tests.databases import Postgres, Redis
from tests.programs import ROOT, free_port

DATABASES = {"sqlite": None, "redis": Redis, "postgresql": Postgres}
SERVE = ("a2a_aio", "serve", "tests.faults.agent:app")


class Node:
    """The agent as one process. It keeps its port from one life to the next."""

    def __init__(self, folder, env, embedded):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = folder / f"node-{self.port}.log"
        self.process = None
        self.is_up = False
        self._env = os.environ | {"PYTHONPATH": str(ROOT), "PORT": str(self.port)} | env
        self._module = ["tests.faults.agent"] if embedded else [*SERVE, "--port", str(self.port)]

    async def start(self):
        """Like a service manager, it tries again if the process exits, as it does with no store."""
        async with asyncio.timeout(90):
            while not self.is_up:
                if self.process is None or self.process.poll() is not None:
                    self._spawn()
                await asyncio.sleep(0.03)
                try:
                    _, writer = await asyncio.open_connection("127.0.0.1", self.port)
                except ConnectionError:
                    continue
                writer.close()
                self.is_up = True

    def _spawn(self):
        with self.log.open("ab") as log:
            command = [sys.executable, "-m", *self._module]
            self.process = subprocess.Popen(command, cwd=self.log.parent, env=self._env, stderr=log)

    def kill(self):
        self.is_up = False
        if self.process:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        self.is_up = False
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)
        self.is_up = True

    async def stop(self):
        """SIGTERM. Gives the exit status."""
        self.is_up = False
        self.process.terminate()
        return await asyncio.to_thread(self.process.wait, 30)


@contextmanager
def durable_store(kind, folder):
    """Gives a store's URL, and its server if it has one."""
    if DATABASES[kind] is None:
        yield f"sqlite:///{folder / 'tasks.db'}", None
        return
    with DATABASES[kind]() as server:
        yield server.fresh(), server


@asynccontextmanager
async def cluster(folder, size, store="sqlite:///tasks.db", *, embedded=False, **settings):
    """`settings` are the test agent's, such as `lease_seconds`, `durable` or `concurrency`."""
    env = {name.upper(): str(value) for name, value in settings.items() if value is not None}
    nodes = [Node(folder, env | {"A2A_STORE": store}, embedded) for _ in range(size)]
    with ExitStack() as stack:
        for node in nodes:
            stack.callback(node.kill)
        await asyncio.gather(*(node.start() for node in nodes))
        yield nodes


@asynccontextmanager
async def webhook():
    """Gives a push config, and the states that it has heard of for each task."""
    heard = defaultdict(list)

    async def on_event(event):
        if isinstance(event, Task):
            heard[event.id].append(event.state)
        elif isinstance(event, TaskStatusUpdateEvent):
            heard[event.task_id].append(event.status.state)

    receiver, app = PushReceiver(on_event, token="faults"), web.Application()
    app.router.add_post("/", receiver.handle)
    runner = web.AppRunner(app, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield receiver.config(f"http://127.0.0.1:{runner.addresses[0][1]}/"), heard
    finally:
        await runner.cleanup()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)
