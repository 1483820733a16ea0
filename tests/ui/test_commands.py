"""`a2a-aio ui` and `serve --ui`, as programs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from a2a_aio import JWTValidator
from tests.auth.tokens import SECRET, token
from tests.programs import ROOT, free_port, listening, serving
from tests.ui.kitchen import kitchen
from tests.wire import until


@pytest.mark.skipif(os.name != "posix", reason="the browser is a shell script")
async def test_ui_prints_its_address_and_opens_it(serve, post):
    url = await serve(kitchen(), auth=JWTValidator(secret=SECRET, audience="chef"))
    browser, seen, port = Path("browser").absolute(), Path("seen"), free_port()
    browser.write_text('#!/bin/sh\necho "$1" > seen.new && mv seen.new seen\n')
    browser.chmod(0o700)
    command = (sys.executable, "-m", "a2a_aio", "ui", url, "--port", port)
    env = {"BROWSER": str(browser), "A2A_TOKEN": token("HS256")}
    with open("out", "w") as out:
        async with listening(port, *command, env=env, stdout=out) as process:
            await until(seen.exists)
            _, lines = await post(seen.read_text().strip(), "send", {"text": "hi"})
    assert lines[-1]["text"] == "ann said: hi"
    assert Path("out").read_text() == f"The page is at {seen.read_text()}"
    assert process.returncode == 0


@pytest.mark.skipif(os.name != "posix", reason="workers need Linux or macOS")
async def test_any_worker_serves_the_page():
    port = free_port()
    api, own = f"http://127.0.0.1:{port}/ui/api/send", {"Sec-Fetch-Site": "same-origin"}

    async def send(**body):
        # Each call has a connection of its own, which either worker may take.
        async with aiohttp.request("POST", api, json=body, headers=own) as response:
            return json.loads((await response.read()).splitlines()[-1])

    async with serving(port, "tests.ui.kitchen:agent", "--ui", "--workers", 2):
        for guests in "1234":
            paused = await send(text="ask")
            assert (await send(text=guests, taskId=paused["taskId"]))[
                "text"
            ] == f"Soup for {guests}"


@pytest.mark.parametrize(("flags", "is_loaded"), [([], False), (["--ui"], True)])
def test_the_page_is_loaded_only_when_it_is_asked_for(flags, is_loaded):
    script = f"""
import argparse, sys
from a2a_aio.cli import serve
serve.add_arguments(parser := argparse.ArgumentParser())
serve.prepare(parser.parse_args({flags}))
print("a2a_aio.ui" in sys.modules)
"""
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert printed == f"{is_loaded}\n"
