import asyncio
import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
from base64 import b64encode
from pathlib import Path

import pytest

from a2a_aio import A2AClient, InputRequired, TaskFailed
from a2a_aio.auth import generate_key_pair


async def test_the_demo_answers_keeps_its_tasks_and_stops_cleanly(listen, run, tmp_path):
    server, url = await listen()
    assert await run("send", url, "héllo") == (0, "You said: héllo\n", "Thinking\n")
    server.terminate()
    out, log = await server.communicate()
    assert (out, server.returncode) == (b"", 0)
    assert re.fullmatch(rb"\S+ \S+ INFO a2a_aio.engine: Task \S+: completed after \S+ s\n", log)
    assert (tmp_path / "a2a-tasks.db").exists()


@pytest.mark.parametrize("target", ["mine:handler", "mine:app", "mine.py:server"])
async def test_a_target_comes_from_the_working_directory(listen, target):
    _, url = await listen(target)
    async with A2AClient(url) as client:
        assert (await client.send("soup")).text == "SOUP"


async def test_the_flags_reach_the_agent(listen, tmp_path):
    flags = ["--public", "--name", "Chef", "--store", "sqlite:///chef.db"]
    _, url = await listen("mine:handler", *flags, "--url", "https://chef.example")
    async with A2AClient(url, rpc_path="/a2a", headers={"X-Forwarded-For": "192.0.2.1"}) as client:
        assert (await client.send("soup")).text == "SOUP"
        card = await client.get_agent_card()
    assert (card.name, card.url) == ("Chef", "https://chef.example/a2a")
    assert (tmp_path / "chef.db").exists()


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["serve", "mine"], "module:handler"),
        (["serve", "absent:handler"], "No module named 'absent'"),
        (["serve", "mine:absent"], "no attribute 'absent'"),
        (["serve", "mine:plain"], "async"),
        (["serve", "broken:handler"], "broken.py, line 2"),
        (["serve", "mine:app", "--public"], "--public"),
        (["serve", "--port", "0", "--store", "floppy://a"], "floppy"),
        (["serve", "--port", "{port}"], "cannot listen"),
        (["send", "nowhere", "hi"], "http://"),
        (["send", "http://127.0.0.1:{port}"], "something to send"),
        (["send", "http://127.0.0.1:{port}", "--file", "absent.txt"], "cannot read absent.txt"),
        (["send", "http://127.0.0.1:{port}", "--data", "[1,"], "--data is not"),
        (["send", "http://127.0.0.1:{port}", "hi", "--out", "mine.py"], "cannot make the folder"),
        (["chat", "nowhere"], "http://"),
        (["card", "http://127.0.0.1:{port}", "--timeout", "0.1"], "within 0.1 s"),
        (["tasks", "http://127.0.0.1:{port}", "get"], "name the task"),
        (["tasks", "http://127.0.0.1:{port}", "watch", "t", "--json"], "does not go with"),
        (["send", "http://127.0.0.1:{port}", "hi", "--timeout", "0.1"], "within 0.1 s"),
    ],
)
async def test_an_error_is_one_sentence(run, args, words):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        code, out, err = await run(*(arg.format(port=silent.getsockname()[1]) for arg in args))
    assert (code, out, err.count("\n")) == (1, "", 1), err
    assert words in err


async def test_a_question_is_answered_with_the_flags_that_it_prints(serve, run):
    async def cook(ctx):
        if not ctx.resumed:
            raise InputRequired("For how many?")
        return {"guests": ctx.text}

    url = await serve(cook)
    code, out, err = await run("send", url, "Soup")
    assert (code, out) == (0, "For how many?\n")
    flags = shlex.split(re.search("--task.*", err)[0])
    assert await run("send", url, "-", *flags, stdin=b"four") == (0, '{"guests":"four"}\n', "")


async def test_the_answer_is_printed_as_it_streams(serve, launch):
    seen = asyncio.Event()

    async def slow(ctx):
        yield "first"
        await seen.wait()
        yield " second"

    process = await launch("send", await serve(slow), "go")
    assert await process.stdout.readexactly(5) == b"first"
    seen.set()
    assert await process.communicate() == (b" second\n", b"")


async def test_remote_text_cannot_drive_the_terminal(serve, run):
    codes = "\x1b[2J\x9b\x07\r\x08"

    async def noisy(ctx):
        ctx.progress(codes)
        yield f"a\t{codes}"
        raise TaskFailed(f"no\ngas{codes}")

    code, out, err = await run("send", await serve(noisy), "go")
    assert (code, out) == (1, "a\t\\x1b[2J\\x9b\\x07\\x08\n")
    assert "failed: no gas" in err
    assert err.replace("\n", "").isprintable()


async def test_keys_tokens_and_a_closed_agent(listen, run, tmp_path):
    assert (await run("keys", "--algorithm", "EdDSA"))[0] == 0
    private = (tmp_path / "a2a-private.pem").read_text()
    assert (tmp_path / "a2a-private.pem").stat().st_mode & 0o777 == 0o600
    code, _, error = await run("keys")
    assert (code, "never replaced" in error) == (1, True)
    assert (tmp_path / "a2a-private.pem").read_text() == private

    checks = ("--public-key", "a2a-public.pem", "--audience", "chef", "--scopes", "cook")
    _, url = await listen("mine:handler", *checks)
    _, token, _ = await run("token", "--subject", "ann", "--audience", "chef", "--scopes", "cook")
    assert await run("send", url, "hi", "--token", token) == (0, "HI\n", "")
    code, _, error = await run("send", url, "hi")
    assert (code, "401" in error, error.count("\n")) == (1, True, 1)

    code, shown, verdict = await run("token", "--inspect", "-", *checks, stdin=token.encode())
    assert (code, json.loads(shown)["claims"]["sub"], verdict) == (
        0,
        "ann",
        "The token is valid.\n",
    )
    assert "not checked" in (await run("token", "--inspect", token))[2]
    code, _, error = await run("token", "--inspect", token, *checks[:3], "waiter")
    assert (code, "another audience" in error) == (1, True)


async def test_auth_from_the_environment(listen, run, monkeypatch):
    monkeypatch.setenv("A2A_JWT_SECRET", "0123456789abcdef" * 2)
    monkeypatch.setenv("A2A_AUDIENCE", "chef")
    _, url = await listen("mine:handler")
    assert (await run("send", url, "hi"))[0] == 1
    monkeypatch.setenv("A2A_TOKEN", (await run("token", "--subject", "ann"))[1])
    assert await run("send", url, "hi") == (0, "HI\n", "")
    assert "cannot go with" in (await run("serve", "--public"))[2]


async def test_an_auth_flag_is_never_ignored(run):
    assert "needs a key" in (await run("serve", "--audience", "chef"))[2]
    assert "needs a key" in (await run("serve", "mine:app", "--audience", "chef"))[2]


async def test_the_closed_deployment_example(listen, run, monkeypatch, unused_tcp_port, tmp_path):
    shutil.copy(Path(__file__).parents[2] / "examples/closed_deployment.py", tmp_path)
    monkeypatch.setenv("BASE_URL", f"http://127.0.0.1:{unused_tcp_port}")
    await run("keys")
    _, url = await listen("closed_deployment:app", "--port", str(unused_tcp_port))
    mint = "token --subject me --audience waiter --issuer home --scopes order"
    monkeypatch.setenv("A2A_TOKEN", (await run(*mint.split()))[1])
    answer = "The chef made soup for me, and the waiter brings it.\n"
    assert await run("send", f"{url}/waiter", "soup") == (0, answer, "")
    assert "another audience" in (await run("send", f"{url}/chef", "soup"))[2]


@pytest.mark.parametrize("args", [[], ["cook"], ["send"], ["tasks", "url", "\x1b[2J"]])
async def test_wrong_arguments_are_one_sentence(run, args):
    code, out, err = await run(*args)
    assert (code, out, err[:-1].isprintable()) == (2, "", True), err


async def test_an_error_of_the_served_application_is_one_sentence(run, tmp_path):
    (tmp_path / "sour.py").write_text(
        "from mine import app\nasync def fail(app): raise KeyError('milk')\n"
        "app.on_startup.append(fail)"
    )
    outcome = await run("serve", "sour:app", "--port", "0", "--log-level", "warning")
    assert outcome == (1, "", "a2a-aio: KeyError: 'milk'\n")


@pytest.mark.parametrize(
    ("args", "unneeded"),
    [
        ("--help", {"aiohttp", "asyncio"}),
        ("--version", {"aiohttp", "asyncio"}),
        ("send --help", {"jwt", "a2a_aio.server", "a2a_aio.engine"}),
        ("serve --help", {"jwt", "watchfiles", "a2a_aio.client"}),
    ],
)
def test_a_command_imports_only_what_it_needs(args, unneeded):
    command = [sys.executable, "-X", "importtime", "-m", "a2a_aio", *args.split()]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "a2a_aio.cli.terminal" in imported
    assert not imported & unneeded


def test_a_closed_stdin_is_one_sentence():
    command = ["sh", "-c", '"$0" -m a2a_aio chat http://127.0.0.1:0 <&-', sys.executable]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (1, "a2a-aio: stdin is closed\n")


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (
            ["token", "--inspect", "t", "--private-key", "a.pem"],
            1,
            "--private-key does not go with",
        ),
        (
            ["token", "--subject", "ann", "--public-key", "a.pem"],
            1,
            "--public-key does not go with",
        ),
        (["send", "http://127.0.0.1:1", "x", "--token", "t", "--client-id", "c"], 1, "not both"),
        (["send", "http://127.0.0.1:1", "x", "--token", ""], 2, "must not be empty"),
        (["send", "http://127.0.0.1:1", "x", "--task", ""], 2, "must not be empty"),
        (["send", "http://127.0.0.1:1", "x", "--timeout", "-1"], 2, "above 0"),
        (["send", "http://127.0.0.1:1", "x", "--timeout", "nan"], 2, "above 0"),
        (["bench", "http://127.0.0.1:1", "--html", "mine.py/page.html"], 1, "cannot write"),
        (["serve", "../mine.py:handler"], 1, "from the working directory"),
        (["serve", "--host", "a..b"], 1, "not a host's name"),
        (["serve", "--name", b"\xff"], 1, "name or card cannot be written"),
        (["serve", "mine:A2AServer"], 1, "give an instance"),
        (["keys", "--out", "mine.py"], 1, "is a file"),
    ],
)
async def test_a_slip_is_named_and_nothing_runs(run, args, status, words):
    code, out, err = await run(*args)
    assert (code, out, err.count("\n")) == (status, "", 1)
    assert words in err


async def test_a_key_in_another_form_is_not_printed(run, monkeypatch):
    key = b64encode(generate_key_pair("EdDSA")[0].encode()).decode()
    monkeypatch.setenv("A2A_PRIVATE_KEY", key)
    code, _, err = await run("token", "--subject", "ann", "--audience", "chef")
    assert (code, "$A2A_PRIVATE_KEY" in err, key[:20] in err) == (1, True, False)


async def test_an_audience_may_have_a_space(run):
    await run("keys", "--algorithm", "EdDSA")
    _, token, _ = await run("token", "--subject", "ann", "--audience", "my chef")
    checks = ("--public-key", "a2a-public.pem", "--audience", "my chef")
    assert "is valid" in (await run("token", "--inspect", token, *checks))[2]


async def test_a_timeout_names_the_task_that_goes_on(serve, run):
    async def waits(ctx):
        yield ctx.task_id
        await asyncio.Event().wait()

    code, out, err = await run("send", await serve(waits), "soup", "--timeout", "1")
    assert code == 1
    assert f"within 1 s; task {out.strip()} goes on" in err


async def test_a_closed_stderr_does_not_cost_the_answer(listen):
    _, url = await listen()
    command = f"{shlex.quote(sys.executable)} -m a2a_aio send {url} soup 2>&-"
    process = await asyncio.create_subprocess_shell(command, stdout=subprocess.PIPE)
    assert (await process.communicate())[0] == b"You said: soup\n"


async def test_a_key_file_under_the_home_folder_needs_no_extension(run, monkeypatch, tmp_path):
    (tmp_path / "signer").write_text(generate_key_pair("EdDSA")[0])
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("A2A_PRIVATE_KEY", "~/signer")
    code, token, err = await run("token", "--subject", "ann", "--audience", "chef")
    assert (code, token.count(".")) == (0, 2), err
