"""The manual's pages, and the code blocks in them."""

import re
from textwrap import dedent
from typing import NamedTuple

from tests.programs import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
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
