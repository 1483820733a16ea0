"""The manual's pages, and the code blocks in them."""

import re
from textwrap import dedent
from typing import NamedTuple

from tests.programs import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
TUTORIAL = ROOT / "docs/tutorial.md"
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    text: str
    line: int


def blocks_of(page, *languages):
    text = page.read_text()
    return [
        Block(found[1], dedent(found[2]), text.count("\n", 0, found.start(2)))
        for found in FENCED.finditer(text)
        if not languages or found[1] in languages
    ]


def commands_in(block):
    """Each command, with the lines that it is shown to print."""
    text = block.text.replace("\\\n", "")
    if block.language == "sh":
        yield from ((line, []) for line in re.findall(r"^[^#\n].*", text, re.MULTILINE))
        return
    assert text.startswith("$ ")
    for entry in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
        command, *shown = entry.splitlines()
        yield command.partition("  #")[0].strip(), shown
