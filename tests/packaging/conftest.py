"""Builds the distributions, and installs them in empty venvs outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.programs import ROOT

LEFTOVERS = (".*", "*.egg-info", "__pycache__", "build", "dist", "node_modules")


def run(*command, status=0, **options):
    """Gives stdout and stderr together."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, env=env, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def uv(*arguments):
    return run(sys.executable, "-m", "uv", "--no-python-downloads", *arguments)


class Venv:
    def __init__(self, folder, *requirements):
        self.python, self.command = folder / "bin/python", folder / "bin/a2a-aio"
        uv("venv", "--python", sys.executable, folder)
        self.pip("install", *requirements)

    def pip(self, action, *arguments):
        return uv("pip", action, "--python", self.python, *arguments)

    def run_code(self, code, status=0):
        return run(self.python, "-I", "-c", code, status=status)

    def run_command(self, *arguments, status=0):
        return run(self.command, *arguments, status=status, timeout=90)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """From a clean copy, since an old egg-info would supply what the manifest has left out."""
    folder = tmp_path_factory.mktemp("build")
    shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(*LEFTOVERS))
    uv("build", "--python", sys.executable, "--out-dir", folder, folder / "source")
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


@pytest.fixture
def install(built, tmp_path):
    def install(kind, extras="", pins=()):
        return Venv(tmp_path / "venv", f"{built[kind]}{extras}", *pins)

    yield install
    shutil.rmtree(tmp_path / "venv", ignore_errors=True)
