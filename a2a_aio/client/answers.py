"""Finds the answer of a task that has neither output nor a closing message. No I/O.

The specification puts an answer in artifacts (3.7). Other servers also put it in the history, in
a working update, or in messages of their own, whole or a piece at a time.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import dropwhile, pairwise

from msgspec.structs import replace

from ..protocol.lifecycle import CLOSING, UNSUCCESSFUL
from ..protocol.model import (
    HEARTBEAT,
    Message,
    Part,
    Task,
    TaskStatusUpdateEvent,
    is_partial,
    is_thought,
)

SUCCESSFUL = CLOSING - UNSUCCESSFUL

# The heartbeat of servers that have no other way to mark one.
_HEARTBEAT_TEXT = re.compile(r"Processing\.\.\. \([\d.]+s elapsed\)")


def is_heartbeat(event: Task | TaskStatusUpdateEvent) -> bool:
    if event.status.state in CLOSING:
        return False
    is_marked = type(event) is not Task and (event.metadata or {}).get(HEARTBEAT) is True
    return is_marked or bool(_HEARTBEAT_TEXT.fullmatch(event.status.text))


def _has_content(parts: list[Part]) -> bool:
    return any(part.text != "" and not is_thought(part) for part in parts)


def may_be_answer(message: Message) -> bool:
    return _has_content(message.parts) and not _HEARTBEAT_TEXT.fullmatch(message.text)


def lacks_answer(task: Task) -> bool:
    """Whether its turn has ended well, with nothing where an answer belongs."""
    message = task.status.message
    return (
        task.state in SUCCESSFUL
        and not (message and _has_content(message.parts))
        and not any(_has_content(artifact.parts) for artifact in task.output)
    )


def with_answer(task: Task, answer: Message | None) -> Task:
    """With `answer` as its closing message, which is where `Task.text` and the rest look."""
    return replace(task, status=replace(task.status, message=answer)) if answer else task


class MessagePieces:
    """An answer that comes as several messages."""

    __slots__ = ("_first", "_length", "_other_parts", "_texts", "count")

    def __init__(self) -> None:
        self.count = self._length = 0
        self._first: Message | None = None
        self._texts: list[str] = []
        self._other_parts: list[Part] = []

    def add(self, message: Message) -> str:
        """Gives the text that is new. Some servers repeat all that they have said so far."""
        self._first, self.count, text = self._first or message, self.count + 1, message.text
        self._other_parts += [it for it in message.parts if it.text is None or is_thought(it)]
        # One piece may begin with the one before it by chance, as in "ha" and "ha".
        is_telling = len(self._texts) > 1 or (len(text) > self._length and " " in text[1:])
        if is_telling and len(text) >= self._length and text.startswith("".join(self._texts)):
            text = text[self._length :]
        if text:
            self._texts.append(text)
            self._length += len(text)
        return text

    @property
    def is_unfinished(self) -> bool:
        """Whether there is any sign that more is to come."""
        first = self._first
        is_piece = first and (is_partial(first) or first.text[-1:] in ("", " "))
        return self.count > 1 or bool(is_piece and all(map(is_thought, self._other_parts)))

    def joined(self) -> Message | None:
        if self._first is None or self.count == 1:
            return self._first
        texts = [Part("".join(self._texts))] if self._texts else []
        return replace(self._first, parts=[*texts, *self._other_parts])


def last_word(messages: Sequence[Message]) -> Message | None:
    """Of what an agent said while it worked: its last message, or all that are pieces of it."""
    said = list(filter(may_be_answer, messages))
    if not said:
        return None
    # A notice such as "Searching..." is no piece of what follows it.
    rest = list(dropwhile(lambda message: message.text.endswith(("...", "…")), said))
    is_whole_again = len(said) > 1 and is_partial(said[-2]) and not is_partial(said[-1])
    if is_whole_again or not any(_are_pieces(*pair) for pair in pairwise(rest)):
        return said[-1]
    pieces = MessagePieces()
    for message in rest:
        pieces.add(message)
    return pieces.joined()


def _are_pieces(first: Message, second: Message) -> bool:
    """Whole messages neither begin nor end with a space."""
    return is_partial(second) or first.text.endswith(" ") or second.text.startswith(" ")
