"""Runs the manual's code blocks, on loopback and on ports of the test's own."""

import ast
import asyncio
import configparser
import inspect
import os
import re
import shutil
import socket
import subprocess
import sys
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path
from types import ModuleType

import pytest
from aiohttp import web

from a2a_aio import A2AClient, InputRequired, TaskState
from a2a_aio.delegation import Teams
from a2a_aio.protocol.lifecycle import MOVES
from tests.manual import PAGES, TUTORIAL, blocks_of, commands_in
from tests.programs import ROOT, find_program, free_port, listening
from tests.wire import until

README = ROOT / "README.md"
# Commands that are not run, by how they begin.
NOT_RUN = {
    r"pip install": "an install; `make packaging` installs the distributions",
    r"make demo": "it installs first; test_examples.py runs the demo",
    r"a2a-aio ui": "it opens a browser, and runs until it is stopped; tests/ui runs it",
    r"make test": "it is this suite",
    r"make (bench|faults)": "minutes of load; tests/bench and tests/faults run short forms",
    r"a2a-aio bench .*(--sweep|--compare)": "a minute of load; tests/bench runs short sweeps",
    r"python -m tests.conformance": "it serves the official kits; tests/conformance runs it",
    r"pytest tests/(compatibility|mandatory)": "it runs in a clone of an official kit",
}
# Blocks that are not run, by page and language.
NOT_RUN_BLOCKS = {
    ("deployment.md", "ini"): "a systemd unit needs systemd, a user and an install in /opt",
    ("architecture.md", "mermaid"): "pictures; the lifecycle is compared with the code below",
}
# What a page's Python prints. A delegation that fails would raise nothing.
PRINTS = {
    "client.md": "Here is Four\nHere is Stew\nHere is Four\n",
    "delegation.md": "success Here is Four\n",
    "flows.md": "Here is Hot soup\n",
}
# Any other program might call a host that this test cannot see in its arguments.
RUNNABLE = re.compile(r"(export \w+=\$\(|(echo|printf) [^|]*\| )?(a2a-aio|gunicorn) ")
SERVERS = {"a2a-aio serve": "--port {}", "gunicorn": "--bind 127.0.0.1:{} --no-control-socket"}
# Each worker leaves a file once it runs, under its parent's id and its own.
APP = """
import os, pathlib, a2a_aio

async def note_start(app):
    pathlib.Path(f"{os.getppid()}.{os.getpid()}.started").touch()

app = a2a_aio.create_app(cook)
app.on_startup.append(note_start)
"""
LOCAL_ADDRESS = re.compile(r"(?:localhost|127\.0\.0\.1):(\d+)")


def pages_with(*languages):
    # The tutorial's commands need the files that its Python makes, so test_tutorial.py runs both.
    pages = [page for page in PAGES if page != TUTORIAL and blocks_of(page, *languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


class Ports(defaultdict):
    """A free port for each one that a page names."""

    def __init__(self):
        super().__init__(free_port)

    def moved(self, text):
        return LOCAL_ADDRESS.sub(lambda found: f"127.0.0.1:{self[found[1]]}", text)


async def chef(ctx):
    """The agent that pages assume at localhost:8000."""
    if ctx.text == "Soup":
        raise InputRequired("For how many?")
    ctx.progress("Chopping")
    yield "Here is "
    yield ctx.text


@pytest.fixture
async def ports(serve):
    ports = Ports()
    ports["8000"] = int((await serve(chef, store="memory://")).rpartition(":")[2])
    return ports


@pytest.fixture
def only_loopback(monkeypatch):
    """Pages name other hosts. Reaching for one is stopped here, and fails the test."""
    refused, resolve, connect = [], socket.getaddrinfo, socket.socket.connect

    def allowed(host):
        if host != "127.0.0.1":
            refused.append(host)
            raise OSError(f"a page must not call {host}")
        return True

    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *a, **k: allowed(host) and resolve(host, *a, **k)
    )
    monkeypatch.setattr(socket.socket, "connect", lambda s, to: allowed(to[0]) and connect(s, to))
    yield
    assert not refused


async def run_python(page, ports, monkeypatch):
    """Runs a page's blocks as one module, and gives each app that they made."""
    for block in blocks_of(page, "yaml"):
        Path("teams.yaml").write_text(ports.moved(block.text))
    module = ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    names, apps = vars(module), {}
    for block in blocks_of(page, "python"):
        # Padded, so that a traceback points at the page's own line.
        source = "\n" * block.line + ports.moved(block.text)
        code = compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(running := eval(code, names)):
            await running
        apps |= {id(app): app for app in names.values() if isinstance(app, web.Application)}
    return list(apps.values())


@pages_with("python")
async def test_python_blocks_run(page, ports, serve, only_loopback, monkeypatch, capsys):
    for app in await run_python(page, ports, monkeypatch):
        await serve.stop(await serve(app))
    assert PRINTS.get(page.name, "") in capsys.readouterr().out


async def test_the_embedded_agents_and_the_custom_route_answer(ports, serve, monkeypatch):
    url = await serve((await run_python(ROOT / "docs/serving.md", ports, monkeypatch))[-1])
    for path in ("/crier/a2a", "/herald/a2a", "/custom"):
        async with A2AClient(url, rpc_path=path) as client:
            assert (await client.send("hi")).text == "HI"
            assert "".join([event.text async for event in client.stream("hi")]) == "HI"


@pages_with("yaml")
async def test_yaml_blocks_load(page, ports):
    for block in blocks_of(page, "yaml"):
        Path("teams.yaml").write_text(ports.moved(block.text))
        async with Teams.from_yaml("teams.yaml") as teams:
            assert (await teams.delegate_to_team("kitchen", "stew")).text == "Here is stew"


def commands_of(page):
    for block in blocks_of(page, "console", "sh"):
        yield from commands_in(block)


def is_run(command):
    return not any(re.match(start, command) for start in NOT_RUN)


def write_files_that_pages_assume():
    handler = blocks_of(README, "python")[0].text
    Path("chef.py").write_text(handler + APP)
    Path("soup.pdf").write_bytes(b"%PDF-1.7\n")
    shutil.copy(ROOT / "examples/closed_deployment.py", ".")


async def all_workers_started(parent, command):
    """A worker that gunicorn is still booting can miss the signal to stop."""
    count = int(re.search(r"--workers (\d+)", command)[1])
    await until(lambda: len(list(Path().glob(f"{parent.pid}.*.started"))) == count)


@pages_with("console", "sh")
async def test_commands_run_and_print_what_is_shown(page, ports):
    write_files_that_pages_assume()
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    exports = ""
    async with AsyncExitStack() as servers:
        for command, shown in commands_of(page):
            if not is_run(command):
                continue
            assert RUNNABLE.match(command), f"{command}: give it a reason in NOT_RUN"
            assert all(map(LOCAL_ADDRESS.fullmatch, re.findall(r"://([^/\s]+)", command))), command
            if start := next(filter(command.startswith, SERVERS), None):
                await servers.aclose()
                port = ports["8000"] = free_port()
                env["BASE_URL"] = f"http://127.0.0.1:{port}"
                line = f"exec {ports.moved(command).rstrip('& ')} {SERVERS[start].format(port)}"
                running = listening(port, "bash", "-c", line, env=env)
                server = await servers.enter_async_context(running)
                if start == "gunicorn":
                    await all_workers_started(server, line)
                if "closed_deployment" in line:
                    continue  # The page's next commands call it, with a token.
                # An open port does not show that the agent works.
                command, shown = "a2a-aio send http://localhost:8000 hi", []
            if command.startswith("export "):
                exports += f"{ports.moved(command)}\n"
                continue
            done = await asyncio.to_thread(
                subprocess.run,
                ["bash", "-ec", exports + ports.moved(command)],
                env=env,
                input="",
                capture_output=True,
                text=True,
                timeout=60,
            )
            printed = done.stdout + done.stderr
            assert done.returncode == 0, f"{command}\n{printed}"
            for line in shown:
                assert ports.moved(line) in printed, command


@pages_with("nginx")
def test_nginx_accepts_the_configuration(page, tmp_path):
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    for block in blocks_of(page, "nginx"):
        # Even a check binds the port.
        text = re.sub(r"listen \d+", f"listen 127.0.0.1:{free_port()}", block.text)
        Path("nginx.conf").write_text(
            f"pid nginx.pid; events {{}} http {{ access_log off; {folders}\n{text}}}"
        )
        command = [find_program("nginx"), "-t", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_each_block_is_run_or_has_a_reason():
    blocks = {(page.name, block.language) for page in PAGES for block in blocks_of(page)}
    run = ("python", "yaml", "console", "sh", "nginx")
    assert {block for block in blocks if block[1] not in run} == set(NOT_RUN_BLOCKS)


def test_the_lifecycle_picture_agrees_with_the_code():
    picture = blocks_of(ROOT / "docs/architecture.md", "mermaid")[-1].text
    boxes = {
        box: [TaskState[label.upper().replace("-", "_")] for label in labels.split(", ")]
        for box, labels in re.findall(r"^ *(\w+): (.*)", picture, re.MULTILINE)
    }
    drawn = {state: set() for states in boxes.values() for state in states}
    for source, target in re.findall(r"(\w+) --> (\w+)", picture):
        for state in boxes[source]:
            drawn[state].update(boxes[target])
    assert drawn == MOVES


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_the_readme_lists_each_page_and_each_extra():
    text = README.read_text()
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", text, re.MULTILINE)
    assert sorted(ROOT / path for path in listed) == [page for page in PAGES if page != README]
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    extras = set(setup["options.extras_require"]) - {"dev"}
    assert set(re.findall(r"^\| `(\w+)` \|", text, re.MULTILINE)) == extras
    assert len(blocks_of(README, "python")[0].text.splitlines()) < 10
