"""Programs on the official JavaScript SDK, which use the copy that the benchmark installs."""

import shutil
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.servers import JS_PROBE, JS_SDK
from tests.programs import find_program, free_port, listening


def js_command(name, folder):
    """Node looks for packages beside a script, so the script runs from a copy in `folder`."""
    node = find_program("node")
    find_program("npm")
    JS_SDK.install()
    (folder / "node_modules").symlink_to(JS_PROBE / "node_modules")
    return node, shutil.copy(Path(__file__).with_name("js") / f"{name}.js", folder / f"{name}.mjs")


@asynccontextmanager
async def js_agent(folder, version, binding):
    port = free_port()
    async with listening(port, *js_command("agent", folder), port, binding, version):
        yield f"http://127.0.0.1:{port}"
