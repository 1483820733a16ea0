"""The reference pages name exactly what the code has."""

import inspect
import re
import subprocess
import sys
from importlib import import_module

import pytest

import a2a_aio
from a2a_aio import A2AClient, Context, Limits, ProtocolError
from a2a_aio.server.options import Options
from tests.programs import ROOT

PUBLIC = ["", ".auth", ".delegation", ".flow", ".observe", ".testing"]
API = (ROOT / "docs/api.md").read_text()


def section(text, heading):
    return text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def entries(text):
    """The names in the tables' first column, each with the arguments that are shown."""
    cells = re.findall(r"^\| (`.*?) \|", text, re.MULTILINE)
    return dict(re.findall(r"`(?:await )?(\w+)(?:\((.*?)\))?`", " ".join(cells)))


def test_the_reference_has_a_section_for_each_public_module():
    assert re.findall(r"^## `a2a_aio(.*)`", API, re.MULTILINE) == PUBLIC


@pytest.mark.parametrize("suffix", PUBLIC)
def test_the_reference_names_the_exports_and_their_real_arguments(suffix):
    module = import_module(f"a2a_aio{suffix}")
    documented = entries(section(API, f"`{module.__name__}`"))
    assert sorted(documented) == sorted(module.__all__)
    for name, arguments in documented.items():
        export = getattr(module, name)
        if shown := set(re.findall(r"(?<![*\w])\w+", arguments)):
            assert shown <= set(inspect.signature(export).parameters), name


def test_the_reference_gives_each_error_its_code():
    exports = {name: getattr(a2a_aio, name) for name in a2a_aio.__all__}
    kinds = ProtocolError.__subclasses__()
    codes = {name: str(kind.code) for name, kind in exports.items() if kind in kinds}
    assert dict(re.findall(r"`(\w+)` \| (-\d+)", API)) == codes


def test_help_and_completion_see_exports_that_are_not_loaded_yet():
    code = "import a2a_aio; assert set(a2a_aio.__all__) <= set(dir(a2a_aio))"
    subprocess.run([sys.executable, "-c", code], check=True)


def public_names(kind):
    return {name for name in dir(kind) if not name.startswith("_")}


@pytest.mark.parametrize(
    ("page", "heading", "names"),
    [
        ("serving", "Options", set(Options.__annotations__)),
        ("client", "Options", set(inspect.signature(A2AClient).parameters)),
        ("client", "Calls", public_names(A2AClient) - {"close", "active_extensions"}),
        ("handlers", "Context", public_names(Context)),
        ("limits", "On the server", set(Limits.__struct_fields__)),
    ],
)
def test_a_table_is_complete(page, heading, names):
    assert set(entries(section((ROOT / f"docs/{page}.md").read_text(), heading))) == names
