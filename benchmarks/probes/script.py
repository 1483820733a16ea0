"""What every probe agent does. A message's text picks the behaviour:

- `chunks COUNT PAUSE_MS [GATE]` stays quiet until the gate, if it names one, is open. Then it
  streams COUNT numbered chunks into one artifact, pausing before each. A pause of 0 only lets the
  event loop turn, as reading from an LLM would. With `None` it never awaits.
- `rows COUNT` streams COUNT data parts, and lets the event loop turn before each.
- `file` gives back the file that came with it.
- `ask ...` asks its own text as a question, in each turn.
- `open GATE` opens that gate, and is echoed.
- Any other text is echoed as the task's one artifact.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

_gates: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)


def chunk(index: int) -> str:
    # One width, so that a long stream's chunks are no larger than a short one's.
    return f"{index:06d} "


def row(index: int) -> dict[str, Any]:
    return {"row": index, "name": f"Item {index}", "price": index + 0.5, "tags": ["new", "sale"]}


def asks_for_chunks(text: str) -> bool:
    return text.startswith("chunks ")


def echo(text: str) -> str:
    if text.startswith("open "):
        _gates[text.removeprefix("open ")].set()
    return text


async def chunks(text: str) -> AsyncIterator[str]:
    _, count, pause_ms, *gate = text.split()
    if gate:
        await _gates[gate[0]].wait()
    pause = None if pause_ms == "None" else float(pause_ms) / 1000
    for index in range(int(count)):
        if pause is not None:
            await asyncio.sleep(pause)
        yield chunk(index)


async def rows(text: str) -> AsyncIterator[dict[str, Any]]:
    for index in range(int(text.split()[1])):
        await asyncio.sleep(0)
        yield row(index)
