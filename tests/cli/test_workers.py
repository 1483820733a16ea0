import asyncio
import os
import signal
import socket
import subprocess
import sys
from asyncio.subprocess import PIPE
from contextlib import AsyncExitStack, suppress

import aiohttp
import psutil
import pytest

from a2a_aio import A2AClient, RemoteTaskError, TaskNotFoundError, TaskState
from tests.faults.agent import noted, order, text_of
from tests.programs import ROOT, free_port, listening, serving

pytestmark = pytest.mark.skipif(os.name != "posix", reason="workers need POSIX")

AGENT = "tests.faults.agent:app"
MINE = """
import os
from aiohttp import web
from a2a_aio import create_app

with open("imports", "a") as imports:
    imports.write(".")

async def handler(ctx):
    return "hi"

async def refuse(app):
    raise RuntimeError("no model\\nis loaded")

async def crash(app):
    os._exit(3)

nested, refusing, crashing = web.Application(), create_app(handler), create_app(handler)
nested.add_subapp("/inner", create_app(handler, store="memory://"))
refusing.on_startup.append(refuse)
crashing.on_startup.append(crash)
"""


class Command:
    def __init__(self, process):
        self.process = process
        self.seen = set()

    async def line(self):
        return (await asyncio.wait_for(self.process.stderr.readline(), 30)).decode()

    async def url(self):
        line = await self.line()
        assert line.startswith("Listening on http://127.0.0.1:"), line
        self.workers()
        return line.split()[-1]

    def workers(self):
        workers = psutil.Process(self.process.pid).children()
        self.seen.update(workers)
        return workers

    async def end(self):
        """Workers share the parent's stderr, so it closes only once they have all gone."""
        _, errors = await asyncio.wait_for(self.process.communicate(), 30)
        return self.process.returncode, errors.decode()


@pytest.fixture
async def start(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    commands = []

    async def start(*arguments):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "a2a_aio", "serve", "--port", "0", "--workers", "2"),
            *arguments,
            env=os.environ | {"PYTHONPATH": str(ROOT), "GRACE_SECONDS": "2"},
            stderr=PIPE,
            start_new_session=True,
        )
        commands.append(Command(process))
        return commands[-1]

    yield start
    for command in commands:
        for process in (command.process, *command.seen):
            with suppress(ProcessLookupError, psutil.NoSuchProcess):
                process.kill()
        await command.end()


@pytest.fixture
async def one_client_each():
    """Gives clients by process id. Each has one connection, and so stays with its worker."""
    async with AsyncExitStack() as stack:

        async def connect(url):
            clients = {}
            async with asyncio.timeout(30):
                while len(clients) < 2:
                    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1))
                    async with session.get(f"{url}/pid") as response:
                        pid = await response.json()
                    if pid in clients:
                        await session.close()
                    else:
                        await stack.enter_async_context(session)
                        clients[pid] = A2AClient(url, session=session), session
            return clients

        yield connect


def gunicorn(port, *arguments):
    return listening(
        port,
        *(sys.executable, "-m", "gunicorn", AGENT, "--bind", f"127.0.0.1:{port}", "--workers", 2),
        *("--worker-class", "aiohttp.GunicornUVLoopWebWorker", "--keep-alive", 75),
        *("--no-control-socket", *arguments),
    )


@pytest.mark.parametrize(
    "server",
    [
        pytest.param(lambda port: serving(port, AGENT, "--workers", 2), id="serve"),
        pytest.param(gunicorn, id="gunicorn"),
        pytest.param(lambda port: gunicorn(port, "--preload"), id="gunicorn-preload"),
    ],
)
async def test_any_worker_serves_any_task(server, one_client_each, tmp_path):
    url = f"http://127.0.0.1:{(port := free_port())}"
    async with server(port):
        clients = await one_client_each(url)
        for here, there in (list(clients), list(clients)[::-1]):
            (near, _), (far, session) = clients[here], clients[there]
            task = await near.send(order("a", "ask", 1))
            assert (await far.get_task(task.id)).question == task.question
            answer = order("b", chunks=2)
            assert (await far.send(answer, task_id=task.id)).text == text_of(answer)
            assert [pid for _, of, pid in noted(tmp_path) if of == task.id] == [here, there]

            task = await near.send(story := order("c", chunks=10), blocking=False)
            assert "".join([event.text async for event in far.subscribe(task.id)]) == text_of(story)

            task = await near.send(order("d", chunks=1000), blocking=False)
            assert (await far.cancel_task(task.id)).state is TaskState.CANCELED
            assert (await near.get_task(task.id)).state is TaskState.CANCELED
            assert ("d", task.id, here) in noted(tmp_path, "stopped")
            async with session.get(f"{url}/pid") as response:
                assert await response.json() == there


@pytest.mark.parametrize("how", ["SIGTERM", "Ctrl-C", "SIGKILL"])
async def test_workers_finish_their_tasks_and_end_with_the_parent(start, one_client_each, how):
    command = await start(AGENT)
    url = await command.url()
    (short, _), (long, _) = (await one_client_each(url)).values()
    story = order("a", chunks=10)
    finishing, endless = short.stream(story), long.stream(order("b", chunks=1000))
    await asyncio.gather(anext(finishing), anext(endless))
    if how == "Ctrl-C":
        os.killpg(command.process.pid, signal.SIGINT)
    else:
        command.process.send_signal(signal.Signals[how])
    assert "".join([event.text async for event in finishing]) == text_of(story)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
    with pytest.raises(RemoteTaskError, match="shut down") as stopped:
        async for _ in endless:
            pass
    status, log = await command.end()
    assert status == (-signal.SIGKILL if how == "SIGKILL" else 0)
    [line] = [line for line in log.splitlines() if " INFO " not in line]
    assert f"Task {stopped.value.task.id} has failed: The server shut down" in line


async def test_a_worker_that_dies_is_replaced(start, one_client_each):
    command = await start(AGENT)
    url = await command.url()
    dead, other = command.workers()
    dead.kill()
    assert await command.line() == f"Worker {dead.pid} was ended by signal 9; starting another\n"
    clients = await one_client_each(url)
    assert other.pid in clients
    assert {worker.pid for worker in command.workers()} == clients.keys()
    for client, _ in clients.values():
        assert (await client.send(order("a", "reply"))).text == "a"


async def test_a_replacement_that_cannot_start_stops_the_server(start, tmp_path):
    command = await start("mine:handler")
    await command.url()
    (tmp_path / "mine.py").write_text("1 / 0")
    command.workers()[0].kill()
    status, errors = await command.end()
    _, error = errors.splitlines()
    assert status == 1 and "cannot import mine: ZeroDivisionError" in error


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("mine:handler --store memory://", "with memory://, each worker"),
        ("mine:nested", "with memory://, each worker"),
        ("mine:missing", "has no attribute 'missing'"),
        ("mine:handler --store sqlite:///mine.py/tasks.db", "cannot open the task store"),
        ("mine:refusing", "RuntimeError: no model is loaded"),
        ("mine:crashing", "it exited with status 3"),
    ],
)
async def test_a_worker_that_cannot_start_is_one_line(start, tmp_path, arguments, reason):
    status, errors = await (await start(*arguments.split())).end()
    (error,) = errors.splitlines()
    assert status == 1 and error.startswith("a2a-aio: a worker cannot start: ") and reason in error
    assert len((tmp_path / "imports").read_text()) <= 2


async def test_a_port_in_use_is_not_shared(start):
    port = (await (await start()).url()).rpartition(":")[2]
    status, errors = await (await start("--port", port)).end()
    assert status == 1 and errors.startswith(f"a2a-aio: cannot listen on 127.0.0.1:{port}")


@pytest.mark.parametrize("count", ["0", "-1", "two", "100000"])
async def test_a_wrong_count_is_refused(start, count):
    status, errors = await (await start("--workers", count)).end()
    assert status == 2 and "a number from 1 to" in errors


async def test_retention_deletes_finished_tasks(start):
    command = await start("mine:handler", "--retention", "1s")
    async with A2AClient(await command.url()) as client, asyncio.timeout(20):
        task = await client.send("hello")
        assert await client.get_task(task.id) == task
        with pytest.raises(TaskNotFoundError):
            while await client.get_task(task.id):
                await asyncio.sleep(0.1)


@pytest.mark.parametrize("age", ["30", "0d", "1.5h", "week"])
async def test_retention_needs_a_number_and_a_unit(start, age):
    status, errors = await (await start("--retention", age)).end()
    assert status == 2 and "such as 30d" in errors


ON_GUNICORN = """
import resource
from a2a_aio import create_app

async def handler(ctx):
    return str(resource.getrlimit(resource.RLIMIT_NOFILE)[0])

app = create_app(handler, store="memory://")
"""


def gunicorn_in_memory(folder, port, *flags):
    (folder / "chef.py").write_text(ON_GUNICORN)
    return [
        *("sh", "-c", 'ulimit -Sn 64 && ulimit -Hn 512 && exec "$@"', "sh"),
        *(sys.executable, "-m", "gunicorn", "chef:app", "--bind", f"127.0.0.1:{port}"),
        *("--worker-class", "aiohttp.GunicornUVLoopWebWorker", "--no-control-socket", *flags),
    ]


@pytest.mark.parametrize("flags", [(), ("--preload",)])
def test_gunicorn_refuses_several_workers_in_memory(tmp_path, flags):
    command = gunicorn_in_memory(tmp_path, free_port(), "--workers", "2", *flags)
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=20)
    assert done.returncode and "with memory://, each worker" in done.stderr


async def test_one_gunicorn_worker_serves_from_memory_with_its_open_files_raised(tmp_path):
    port = free_port()
    async with (
        listening(port, *gunicorn_in_memory(tmp_path, port)),
        A2AClient(f"http://127.0.0.1:{port}") as client,
    ):
        assert (await client.send("hi")).text == "512"
