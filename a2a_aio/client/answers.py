"""Finds the answer of a task that has neither output nor a closing message. No I/O.

The specification puts an answer in artifacts (3.7). Other servers also put it in the history, in
a working update, or in messages of their own, whole or a piece at a time.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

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
from .boundaries import message_fingerprint

# The states in which a turn should have an answer or a question for its caller.
ANSWERED = CLOSING - UNSUCCESSFUL

# A model's tokens are mostly no longer than this.
_TOKEN_LENGTH = 5
_CJK_TOKEN = re.compile("[\u3000-\u9fff]{1,2}")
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
        task.state in ANSWERED
        and not (message and _has_content(message.parts))
        and not any(_has_content(artifact.parts) for artifact in task.output)
    )


def with_answer(task: Task, answer: Message | None) -> Task:
    """With `answer` as its closing message, which is where `Task.text` and the rest look."""
    return replace(task, status=replace(task.status, message=answer)) if answer else task


class MessagePieces:
    """An answer that comes as several messages."""

    __slots__ = ("_first", "_length", "_other_parts", "_repeats", "_texts", "count")

    def __init__(self) -> None:
        self.count = self._length = 0
        self._first: Message | None = None
        self._texts: list[str] = []
        self._other_parts: list[Part] = []
        # Whether each message so far has begun with all the text before it.
        self._repeats = True

    def add(self, message: Message) -> str:
        """Gives the text that is new. Some servers repeat all that they have said so far."""
        self._first, self.count, text = self._first or message, self.count + 1, message.text
        self._other_parts += [it for it in message.parts if it.text is None or is_thought(it)]
        if not text:
            return ""
        # A short piece may equal the text before it by chance, as in "ha" and "ha".
        is_long = " " in text.strip() or len(text) > _TOKEN_LENGTH
        may_repeat = is_long or (self._repeats and len(text) > self._length)
        if may_repeat and len(text) >= self._length and text.startswith("".join(self._texts)):
            text = text[self._length :]
        else:
            self._repeats = False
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
        texts = [Part("".join(self._texts))] if self._length else []
        return replace(self._first, parts=[*texts, *self._other_parts])


def joined(messages: Iterable[Message]) -> Message | None:
    pieces = MessagePieces()
    for message in messages:
        pieces.add(message)
    return pieces.joined()


def last_word(messages: Sequence[Message]) -> Message | None:
    """Of what an agent said while it worked: its last message, or all that are pieces of it."""
    said = list(filter(may_be_answer, messages))
    if len(said) < 2:
        return said[0] if said else None
    texts = [message.text for message in said]
    last = texts[-1].strip()
    is_whole_again = len(last) > _TOKEN_LENGTH and "".join(texts[:-1]).rstrip().endswith(last)
    if is_whole_again or (is_partial(said[-2]) and not is_partial(said[-1])):
        return said[-1]
    joints = (at for at, pair in enumerate(pairwise(said)) if _are_pieces(*pair))
    if (start := next(joints, None)) is None:
        return said[-1]
    # A piece that begins in the middle of a word has more before it.
    while start and not (texts[start][:1].isupper() or " " in texts[start - 1]):
        start -= 1
    return joined(said[start:])


def _are_pieces(first: Message, second: Message) -> bool:
    """Whole messages neither begin nor end with a space. Chinese and Japanese have none."""
    one, other = first.text, second.text
    has_space_between = one.endswith((" ", "\n")) or (other[:1] == " " and other[1:2] != " ")
    are_tokens = all(map(_CJK_TOKEN.fullmatch, (one, other)))
    return is_partial(first) or has_space_between or are_tokens


class Remarks:
    """What another server's agent has said in one turn's stream, since it may be the answer."""

    __slots__ = ("_are_messages", "_latest", "_seen")

    def __init__(self) -> None:
        # The latest that came in one way: as messages of their own, or in working updates.
        self._latest: list[Message] = []
        self._are_messages = False
        self._seen: set[int] = set()

    def add(self, message: Message, is_own_event: bool) -> None:
        if may_be_answer(message):
            if is_own_event != self._are_messages:
                self._latest, self._are_messages = [], is_own_event
            self._latest.append(message)
            self._seen.add(message_fingerprint(message))

    def answer(self, replies: Sequence[Message]) -> Message | None:
        """`replies` are those in the task's history, which count if they go further."""
        if replies and message_fingerprint(replies[-1]) not in self._seen:
            return last_word(replies) or self.answer(())
        return joined(self._latest) if self._are_messages else last_word(self._latest)
