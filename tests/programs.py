"""Real programs for tests, each on loopback and ended by the test that started it."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# Each of pytest's workers has its own, below those that the system hands out.
_FIRST_PORT = 12_000 + 1_000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
_PORTS = (_FIRST_PORT + at % 1_000 for at in count(os.getpid()))

# A shell starts a background job with SIGINT ignored, and every program that the tests start would
# inherit that. A handler is not inherited, so this one lets them take Ctrl-C as usual.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, lambda *_: None)


def find_program(name, *folders):
    """Skips the test if the program is not installed, or fails it under `REQUIRE_SERVERS`."""
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, folders)])
    if found := shutil.which(name, path=path):
        return found
    give_up = pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip
    return give_up(f"{name} is not installed")


def free_port():
    """One that no other test, and no outgoing connection, will take before it is used."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_PORTS))):
            return port


async def wait_for_port(port, process):
    async with asyncio.timeout(30):
        while True:
            assert process.poll() is None, f"{process.args} exited with {process.returncode}"
            try:
                return socket.create_connection(("127.0.0.1", port)).close()
            except ConnectionError:
                await asyncio.sleep(0.02)


@asynccontextmanager
async def listening(port, *command, env=None, **options):
    """Runs a command until the block ends, and enters it once the port answers."""
    env = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    process = subprocess.Popen([*map(str, command)], env=env, **options)
    try:
        await wait_for_port(port, process)
        yield process
    finally:
        process.terminate()
        try:
            await asyncio.to_thread(process.wait, 15)
        finally:
            process.kill()


def serving(port, *arguments, env=None):
    """`a2a-aio serve`, which can import from the repository."""
    command = (sys.executable, "-m", "a2a_aio", "serve", "--port", port, *arguments)
    return listening(port, *command, env=env)


@asynccontextmanager
async def nginx(folder, location, upstreams=""):
    """A proxy with these directives in its one location. Gives its URL."""
    port, program = free_port(), find_program("nginx")
    temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{ worker_connections 4096; }}
        http {{
            access_log off;
            {" ".join(f"{name}_temp_path {name};" for name in temporary)}
            {upstreams}
            server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }}
        }}
    """)
    async with listening(port, program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"):
        yield f"http://127.0.0.1:{port}"


async def run_send(url, *options, text="hello"):
    """The exit status and the output of `a2a-aio send`."""
    command = (sys.executable, "-m", "a2a_aio", "send", url, text, *options)
    env, pipe = os.environ | {"PYTHONPATH": str(ROOT)}, subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=pipe, stderr=pipe)
    out, _ = await process.communicate()
    return process.returncode, out.decode()
