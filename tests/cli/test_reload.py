import asyncio
import signal
import subprocess
import sys

import psutil
import pytest

from a2a_aio import A2AClient

AGENT = "async def cook(ctx):\n    return {!r}\n"


async def said(process, words):
    """The lines up to the one that has these words."""
    lines = [""]
    async with asyncio.timeout(30):
        while words not in lines[-1]:
            lines.append((await process.stderr.readline()).decode())
            assert lines[-1], lines
    return "".join(lines)


async def answer(url):
    async with A2AClient(url) as client:
        return await client.send("go")


async def test_an_edit_is_served_and_a_syntax_error_is_survived(listen, tmp_path):
    source = tmp_path / "chef.py"
    source.write_text(AGENT.format("soup"))
    server, url = await listen("chef:cook", "--reload", "--log-level", "warning")
    first = await answer(url)
    assert first.text == "soup"
    # Long enough for the store's writes to be reported, if they counted.
    await asyncio.sleep(0.5)

    source.write_text("async def cook(:\n")
    log = await said(server, "SyntaxError")
    assert log.startswith("Reloading, since chef.py changed\n")
    assert "Traceback" not in log
    source.write_text(AGENT.format("stew"))
    await said(server, f"Listening on {url}")
    assert (await answer(url)).text == "stew"
    async with A2AClient(url) as client:
        assert (await client.get_task(first.id)).text == "soup"

    [worker] = psutil.Process(server.pid).children(recursive=True)
    server.send_signal(signal.SIGINT)
    assert (await server.communicate(), server.returncode) == ((b"", b""), 0)
    assert not worker.is_running()


async def test_a_killed_watcher_takes_its_server_along(listen):
    server, _ = await listen("mine:app", "--reload")
    server.kill()
    # The worker holds the same pipes, so they close only when it has ended too.
    async with asyncio.timeout(20):
        assert await server.communicate() == (b"", b"")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_it_stops_while_it_waits_for_a_fix(launch, number):
    server = await launch("serve", "broken:handler", "--reload", "--port", "0")
    await said(server, "broken.py, line 2")
    server.send_signal(number)
    assert (await server.communicate(), server.returncode) == ((b"", b""), 0)


def test_without_the_extra_it_says_what_to_install():
    program = "import sys; sys.modules['watchfiles'] = None; import a2a_aio.__main__"
    command = [sys.executable, "-c", program, "serve", "--reload", "--port", "0"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "pip install 'a2a-aio[reload]'" in result.stderr
