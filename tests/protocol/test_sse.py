import random

import pytest

from a2a_aio import InvalidAgentResponseError
from a2a_aio.protocol.sse import SSEParser

LINES = [
    ("data: one", b"one"),
    ("data:tight", b"tight"),
    ("data:  spaced", b" spaced"),
    ("data: é\u2028😀", "é\u2028😀".encode()),
    ("data", b""),
    (": comment", None),
    ("event: data", None),
    ("id: 7", None),
    ("datum: no", None),
]


@pytest.mark.parametrize("seed", range(300))
def test_events_are_the_same_for_any_split_and_any_line_ends(seed):
    chance = random.Random(seed)
    line_end = chance.choice(["\n", "\r\n", "\r"])
    text, expected = chance.choice(["", "\ufeff"]), []
    for _ in range(chance.randrange(1, 8)):
        lines = chance.choices(LINES, k=chance.randrange(4))
        text += "".join(line + line_end for line, _ in lines) + line_end
        if data := [value for _, value in lines if value is not None]:
            expected.append(b"\n".join(data))
    stream = (text + "data: never finished" + line_end).encode()

    cuts = sorted(chance.choices(range(len(stream)), k=chance.choice([0, 3, len(stream)])))
    parser = SSEParser()
    pieces = [stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert [event for piece in pieces for event in parser.feed(piece)] == expected


def test_an_endless_event_is_refused():
    parser = SSEParser(max_event_bytes=100)
    parser.feed(b"data: " + b"x" * 90)
    with pytest.raises(InvalidAgentResponseError, match="100 bytes"):
        parser.feed(b"x" * 10)
