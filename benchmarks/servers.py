"""The servers under test, and their processes."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import psutil
import pytest

from a2a_aio.auth import TokenSigner, generate_key_pair
from a2a_aio.bench import Target
from a2a_aio.bench.usage import cpu_seconds
from a2a_aio.protocol.card import GRPC
from tests.databases import Database, Postgres, Redis

from .probes.hosting import BACKLOG, RPC_PATH

ROOT = Path(__file__).resolve().parent.parent
JS_PROBE = ROOT / "benchmarks" / "probes" / "js_sdk"
ENGINE_PROBES = ROOT / "benchmarks" / "probes" / "engines"
ENGINE_PACKAGES = ROOT / "build" / "engines"
# /tmp is often in memory, where a sync costs nothing.
ON_DISK = "/var/tmp"

SUBJECT = "load"

QUIET_SECONDS = 0.05
QUIET_CPU_SHARE = 0.02


class BenchmarkError(Exception):
    """A figure could not be measured."""


@dataclass(frozen=True, eq=False)
class Server:
    """A probe and the way to call it. Make a variant with `dataclasses.replace`."""

    name: str
    # The listening socket's file descriptor is added as the last argument.
    command: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    target: Callable[[str], Target] = Target
    install: Callable[[], None] | None = None
    # Runs a store for as long as the server, and gives its URL.
    store: Callable[[], AbstractContextManager[str | None]] = nullcontext


def _python_probe(module: str) -> tuple[str, ...]:
    return sys.executable, "-m", f"benchmarks.probes.{module}"


def _install_js_sdk() -> None:
    def installed_version(package: str) -> str | None:
        manifest = JS_PROBE / "node_modules" / package / "package.json"
        return json.loads(manifest.read_bytes())["version"] if manifest.exists() else None

    if not (shutil.which("node") and shutil.which("npm")):
        raise BenchmarkError("js-sdk needs Node.js 26 or later and npm; or choose with --servers")
    pinned = json.loads((JS_PROBE / "package.json").read_bytes())["dependencies"]
    if any(installed_version(package) != version for package, version in pinned.items()):
        command = ["npm", "install", "--no-package-lock", "--ignore-scripts", "--no-audit"]
        if subprocess.run(command, cwd=JS_PROBE, stdout=sys.stderr).returncode:
            raise BenchmarkError(f"npm could not install the JS SDK in {JS_PROBE}")


def _install_engines() -> None:
    """In a folder of their own, since nothing else needs them or what they bring."""
    wanted, installed = ENGINE_PROBES / "requirements.txt", ENGINE_PACKAGES / "requirements.txt"
    if not (installed.exists() and installed.read_bytes() == wanted.read_bytes()):
        shutil.rmtree(ENGINE_PACKAGES, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(ENGINE_PACKAGES)]
        if subprocess.run([*pip, "-r", str(wanted)], stdout=sys.stderr).returncode:
            raise BenchmarkError(f"pip could not install {wanted}; or choose with --servers")
        shutil.copy(wanted, installed)


def _engine(name: str) -> Server:
    env = {"PYTHONPATH": f"{ROOT}{os.pathsep}{ENGINE_PACKAGES}"}
    return Server(name, _python_probe(f"engines.on_{name}"), env, install=_install_engines)


OURS = Server("ours", _python_probe("ours"))
FLOOR = Server("floor", _python_probe("floor"))
PYTHON_SDK = Server("python-sdk", _python_probe("python_sdk"))
JS_SDK = Server(
    "js-sdk",
    ("node", str(JS_PROBE / "server.js")),
    {"NODE_ENV": "production"},
    install=_install_js_sdk,
)


def ours_with(name: str, env: Mapping[str, str] | None = None, **target: Any) -> Server:
    """Our probe with other settings, or called in another way."""
    return replace(OURS, name=f"ours-{name}", env=env or {}, target=partial(Target, **target))


@cache
def credentials() -> tuple[str, str]:
    """A public key, and a token that it verifies."""
    private, public = generate_key_pair("RS256")
    return public, TokenSigner(private).mint(SUBJECT, "probe", scopes=["send"], seconds=86_400)


def ours_with_a_token(name: str = "rs256") -> Server:
    public, token = credentials()
    return ours_with(
        name, {"PROBE_PUBLIC_KEY": public}, headers={"Authorization": f"Bearer {token}"}
    )


@contextmanager
def _database(kind: type[Database]) -> Iterator[str]:
    try:
        database = kind(ON_DISK)
    except pytest.skip.Exception as missing:
        raise BenchmarkError(f"{missing}; or choose with --workloads") from None
    with database:
        yield database.url


ON_MEMORY = ours_with("memory", {"A2A_STORE": "memory://"})
ON_REDIS = replace(OURS, name="ours-redis", store=partial(_database, Redis))
ON_POSTGRES = replace(OURS, name="ours-postgres", store=partial(_database, Postgres))
DURABLE = Server("ours-durable", _python_probe("durable"))
TYPED = Server("ours-typed", _python_probe("typed"))
HEAVY = Server("ours-heavy", _python_probe("heavy"))
HEAVY_ON_REDIS = replace(HEAVY, name="ours-heavy-redis", store=ON_REDIS.store)
HEAVY_ON_POSTGRES = replace(HEAVY, name="ours-heavy-postgres", store=ON_POSTGRES.store)

_OVER_GRPC = {"env": {"PROBE_GRPC": "1"}, "target": partial(Target, binding=GRPC)}
OURS_OVER_GRPC = replace(OURS, name="ours-grpc", **_OVER_GRPC)
PYTHON_SDK_OVER_GRPC = replace(PYTHON_SDK, name="python-sdk-grpc", **_OVER_GRPC)
GRPC_FLOOR = Server("floor-grpc", _python_probe("grpc_floor"), **_OVER_GRPC)

SDKS = (PYTHON_SDK, JS_SDK)
SERVERS = {server.name: server for server in (OURS, FLOOR, *SDKS)}
# They run durable steps, and do not speak A2A.
ENGINES = {name: _engine(name) for name in ("dbos", "langgraph")}


@dataclass(frozen=True)
class Running:
    """A server's process."""

    pid: int
    target: Target

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.pid)

    def resident_bytes(self) -> int:
        return psutil.Process(self.pid).memory_info().rss

    def peak_bytes(self) -> int:
        """The most that has been resident. Linux keeps count, so no short peak is missed."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    async def settle(self) -> None:
        """Waits until the process is quiet, so that work it does after answering counts too."""
        while True:
            before = self.cpu_seconds()
            await asyncio.sleep(QUIET_SECONDS)
            if self.cpu_seconds() - before < QUIET_SECONDS * QUIET_CPU_SHARE:
                return


def _wait_for_grpc(process: subprocess.Popen[bytes], target: Target) -> None:
    """Such a probe opens a socket in place of the one that it was given. Its own speaks first."""
    while process.poll() is None:
        with (
            suppress(OSError),
            socket.create_connection((target.url.host, target.url.port)) as line,
        ):
            if line.recv(1):
                return
        time.sleep(0.05)
    raise BenchmarkError("the gRPC probe did not start")


@contextmanager
def start(server: Server) -> Iterator[Running]:
    """A new process in an empty folder. Calls wait in the socket's backlog until it is ready."""
    # The caller's own A2A_STORE would change what is measured, and fill that store with probes.
    env = {name: value for name, value in os.environ.items() if not name.startswith("A2A_")}
    with (
        tempfile.TemporaryDirectory(prefix="a2a-bench-", dir=ON_DISK) as folder,
        server.store() as store,
    ):
        if store:
            env["A2A_STORE"] = store
        with socket.create_server(("127.0.0.1", 0), backlog=BACKLOG) as listener:
            target = server.target(f"http://127.0.0.1:{listener.getsockname()[1]}{RPC_PATH}")
            process = subprocess.Popen(
                [*server.command, str(listener.fileno())],
                cwd=folder,
                env={**env, "PYTHONPATH": str(ROOT), **server.env},
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=sys.__stderr__,
            )
        with process:
            try:
                if "PROBE_GRPC" in server.env:
                    _wait_for_grpc(process, target)
                yield Running(process.pid, target)
            finally:
                process.kill()
