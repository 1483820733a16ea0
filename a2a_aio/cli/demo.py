"""The agent that `a2a-aio serve` runs when it is given none."""

import asyncio
import re
from collections.abc import AsyncIterator

from ..engine.context import Context

WORD_SECONDS = 0.05
# Only the first words are paced, so that a long message comes back promptly.
PACED_WORDS = 40


async def demo(ctx: Context) -> AsyncIterator[str]:
    """Says your message back, a word at a time."""
    ctx.progress("Thinking")
    for position, word in enumerate(re.findall(r"\S+\s*", f"You said: {ctx.text}")):
        if position < PACED_WORDS:
            await asyncio.sleep(WORD_SECONDS)
        yield word
