import ast
import configparser
import json
import sys
import tarfile
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.manual import blocks_of
from tests.programs import ROOT, free_port, listening

pytestmark = pytest.mark.timeout(600)

RECIPE = "Chop the soup.\nSimmer the soup.\nServe the soup.\n"
UNWANTED = {"fastapi", "starlette", "pydantic", "pydantic-core"}
FOR_GRPC = {"grpcio", "protobuf"}
CALLER = """
import asyncio, json, a2a_aio

async def main():
    async with a2a_aio.A2AClient(URL) as client:
        sent = await client.send("soup")
        chunks = [event.text async for event in client.stream("soup") if event.text]
    print(json.dumps([a2a_aio.__file__, sent.text, chunks]))

asyncio.run(main())
"""
# A use of each extra, apart from the command's two.
USES = {
    "grpc": "import a2a_aio.testing as t; t.create_app(t.FakeAgent(), grpc_port=0)",
    "otel": "from a2a_aio.observe import Tracing; Tracing()",
    "postgres": "import a2a_aio.testing as t; t.create_app(t.FakeAgent(), store='postgresql://')",
    "prometheus": "from a2a_aio.observe import Metrics; Metrics()",
    "redis": "import a2a_aio.testing as t; t.create_app(t.FakeAgent(), store='redis://')",
    "yaml": "from a2a_aio.delegation import Teams; Teams.from_yaml('teams.yaml')",
}
# A task through each store, with both observers, and behind a token.
WORKOUT = """
import asyncio, runpy, aiohttp
from aiohttp import web
from a2a_aio import A2AClient, create_app
from a2a_aio.observe import Metrics, Tracing
from a2a_aio.testing import Tokens

async def main():
    cook = runpy.run_path("chef.py")["cook"]
    for store in STORES:
        metrics, tokens = Metrics(), Tokens()
        app = create_app(cook, store=store, auth=tokens.validator, observers=[metrics, Tracing()])
        metrics.setup(app)
        await (runner := web.AppRunner(app)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        async with A2AClient(url, auth_token=tokens.mint(), observers=[metrics]) as client:
            print((await client.get_task((await client.send("soup")).id)).text, end="")
        async with aiohttp.request("GET", f"{url}/metrics") as scrape:
            assert 'outcome="completed"} 1.0' in await scrape.text()
        await runner.cleanup()

asyncio.run(main())
"""


@pytest.fixture(autouse=True)
def files(isolated):
    Path("chef.py").write_text(blocks_of(ROOT / "README.md", "python")[0].text)
    Path("teams.yaml").write_text(blocks_of(ROOT / "docs/delegation.md", "yaml")[0].text)


def serve_chef(venv, port, *flags):
    command = (venv.command, "serve", "chef:cook", "--port", port, *flags)
    return listening(port, *command, env={"PYTHONPATH": ""})


def installed_in(venv):
    return {line.partition("==")[0] for line in venv.pip("freeze").splitlines()}


def check_calls(venv, url):
    assert venv.run_command("send", url, "soup") == RECIPE
    home, sent, chunks = json.loads(venv.run_code(f"URL = {url!r}{CALLER}"))
    assert Path(home).is_relative_to(venv.python.parents[1])
    assert (sent, chunks) == (RECIPE, RECIPE.splitlines(keepends=True))


def test_the_distributions_hold_the_whole_package(built):
    package = {
        path.relative_to(ROOT).as_posix()
        for path in (ROOT / "a2a_aio").rglob("*.*")
        if path.suffix != ".pyc"
    }
    assert {"a2a_aio/py.typed", "a2a_aio/bench/page.html"} <= package
    with zipfile.ZipFile(built["wheel"]) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == package
    with tarfile.open(built["sdist"]) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert package | {"CHANGELOG.md", "docs/api.md", "examples/demo.py"} <= names


def read_setup():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    return setup


def requirements():
    """Those of the package, and of every extra for users."""
    setup = read_setup()
    lines = setup["options"]["install_requires"] + setup["options.extras_require"]["all"]
    return [Requirement(line) for line in lines.splitlines() if line]


def test_each_package_that_is_imported_is_declared():
    imported = set()
    for path in (ROOT / "a2a_aio").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    declared = {canonicalize_name(each.name) for each in requirements()}
    providers = packages_distributions()
    # pydantic is imported only for a program's own models, so that program brings it. The tests
    # below run the package with no pydantic installed.
    for module in imported - sys.stdlib_module_names - {"pydantic"}:
        assert declared & set(map(canonicalize_name, providers[module])), module


def test_each_extra_is_tried():
    assert set(read_setup()["options.extras_require"]) == {*USES, "bench", "reload", "all", "dev"}


@pytest.mark.parametrize("kind", ["wheel", "sdist"])
async def test_without_extras(install, kind):
    venv, port = install(kind), free_port()
    url = f"http://127.0.0.1:{port}"
    assert not installed_in(venv) & (UNWANTED | FOR_GRPC)
    async with serve_chef(venv, port):
        check_calls(venv, url)
        commands = {"bench": ("bench", url), "reload": ("serve", "--reload", "--port", 0)}
        for extra, command in commands.items():
            said = venv.run_command(*command, status=1)
            assert f"pip install 'a2a-aio[{extra}]'" in said and "Traceback" not in said
    for extra, use in USES.items():
        assert f"pip install 'a2a-aio[{extra}]'" in venv.run_code(use, status=1)


@pytest.mark.parametrize("kind", ["wheel", "sdist"])
async def test_with_all_extras(install, kind):
    venv, port = install(kind, "[all]"), free_port()
    url = f"http://127.0.0.1:{port}"
    installed = installed_in(venv)
    assert {"aiohttp", *FOR_GRPC} <= installed and not installed & UNWANTED
    venv.run_code("\n".join(USES.values()))
    async with serve_chef(venv, port, "--reload"):
        check_calls(venv, url)
        venv.run_command("bench", url, "--streams", 2, "--html", "report.html")
    assert "<svg" in Path("report.html").read_text()


async def test_on_the_lowest_allowed_versions(install, redis, postgres):
    pins = []
    for requirement in requirements():
        [floor] = (each.version for each in requirement.specifier if each.operator == ">=")
        pins.append(f"{requirement.name}=={floor}")
    venv, port = install("wheel", "[all]", pins), free_port()
    url = f"http://127.0.0.1:{port}"
    assert "as completed" in venv.run_code((ROOT / "examples/demo.py").read_text())
    venv.run_code("\n".join(USES.values()))
    stores = ["sqlite:///tasks.db", redis.fresh(), postgres.fresh()]
    assert venv.run_code(f"STORES = {stores!r}{WORKOUT}") == RECIPE * len(stores)
    # Workers count in files, with other parts of prometheus-client.
    in_files = "import os; os.environ['PROMETHEUS_MULTIPROC_DIR'] = '.'; STORES = ['memory://']"
    assert venv.run_code(in_files + WORKOUT) == RECIPE
    for algorithm in ("RS256", "ES256", "EdDSA"):
        venv.run_command("keys", "--algorithm", algorithm, "--out", algorithm)
    async with serve_chef(venv, port, "--reload"):
        check_calls(venv, url)
        venv.run_command("bench", url, "--streams", 2, "--html", "report.html")
    assert "<svg" in Path("report.html").read_text()


async def test_on_plain_asyncio(install):
    venv, port = install("wheel"), free_port()
    venv.pip("uninstall", "uvloop")
    assert "No module named 'uvloop'" in venv.run_code("import uvloop", status=1)
    async with serve_chef(venv, port):
        check_calls(venv, f"http://127.0.0.1:{port}")
