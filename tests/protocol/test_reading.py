import json
import random

import pytest

from a2a_aio import InvalidParamsError, Message, ParseError, Part, Role, TaskState, UsageError
from a2a_aio.protocol.model import StreamResponse
from a2a_aio.protocol.operations import ListTasksRequest, SendMessageRequest
from a2a_aio.protocol.reading import convert_card, nests_deeper, read
from a2a_aio.protocol.wire import encode


def read_json(value, kind):
    return read(json.dumps(value).encode(), kind)


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"kind": "text", "text": "x"}, Part(text="x")),
        ({"text": "x", "data": None, "url": None}, Part(text="x")),
        ({"kind": "text", "text": ""}, Part(text="")),
        ({"text": "", "data": {"a": 1}}, Part(data={"a": 1})),
        ({"raw": "-_8"}, Part(raw=b"\xfb\xff")),
        ({"raw": "c291\ncA==", "media_type": "a/b"}, Part(raw=b"soup", media_type="a/b")),
        ({"file": {"uri": "u:1", "name": "n"}}, Part(url="u:1", filename="n")),
        ({"file": {"bytes": "c291cA", "mimeType": "a/b"}}, Part(raw=b"soup", media_type="a/b")),
        ({"kind": "data", "data": {"snake_case": None}}, Part(data={"snake_case": None})),
    ],
)
def test_parts_are_read_by_their_shape(sent, meant):
    assert read_json(sent, Part) == meant


@pytest.mark.parametrize(
    "data", ["null", "0", "false", '""', "[]", "{}", "2.0", "9007199254740993"]
)
def test_any_json_is_data_and_comes_back_as_sent(data):
    document = b'{"data":%b}' % data.encode()
    assert encode(read(document, Part)) == document


@pytest.mark.parametrize("role", ["user", "ROLE_USER", "USER", 1])
def test_sloppy_keys_and_roles_read_like_clean_ones(role):
    sent = {"message_id": "m", "role": role, "parts": [{"text": "x"}], "task_id": "t", "taskId": ""}
    assert read_json(sent | {"extensions": None, "novel": 1}, Message) == Message(
        message_id="m", role=Role.USER, parts=[Part(text="x")], task_id="t"
    )


@pytest.mark.parametrize("state", ["input-required", "TASK_STATE_INPUT_REQUIRED", 6])
def test_states_have_many_spellings(state):
    request = read_json({"status": state, "page_size": "5"}, ListTasksRequest)
    assert (request.status, request.page_size) == (TaskState.INPUT_REQUIRED, 5)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"parts": [{}]}, r"parts\[0\]"),
        ({"parts": [{"text": "a", "url": "b"}]}, "exactly one"),
        ({"parts": [{"raw": "not base64!"}]}, r"parts\[0\].raw"),
        ({"parts": "soup"}, "parts"),
        ({"role": "chef"}, "role"),
        ({"messageId": None}, "messageId"),
    ],
)
def test_what_cannot_be_mended_names_its_field(change, named):
    message = {"messageId": "m", "role": "user", "parts": [{"text": "x"}]} | change
    with pytest.raises(InvalidParamsError, match=named):
        read_json({"message": message}, SendMessageRequest)


@pytest.mark.parametrize("document", [b"", b"{", b'"\xff"', b'"\\ud800', b"[" * 100_000])
def test_broken_json_is_a_parse_error(document):
    with pytest.raises(ParseError):
        read(document, StreamResponse)


def test_a_card_keeps_whatever_can_be_read():
    card = convert_card(
        {
            "url": "http://agent.example",
            "version": 2,
            "provider": "someone",
            "capabilities": {"streaming": "true", "extensions": 7},
            "skills": [{"name": "soup", "tags": "food"}, None],
        }
    )
    assert (card.url, card.version) == ("http://agent.example", "2")
    assert card.provider.organization == "someone"
    assert card.capabilities.streaming is True
    assert [(skill.id, skill.tags) for skill in card.skills] == [("soup", ["food"])]


def test_content_with_no_json_form_is_misuse():
    with pytest.raises(UsageError, match="object"):
        Message.user(object())


@pytest.mark.parametrize("seed", range(50))
def test_nesting_is_measured_exactly_whatever_the_strings_hold(seed):
    chance = random.Random(seed)

    def noise():
        return "".join(chance.choices('[]{}"\\x', k=chance.randrange(6)))

    depth, value = chance.randrange(1, 30), noise()
    for _ in range(depth):
        value = chance.choice([[noise(), value, noise()], {noise(): value}])
    document = json.dumps(value).encode()
    assert nests_deeper(document, depth - 1)
    assert not nests_deeper(document, depth)


@pytest.mark.parametrize("seed", range(50))
def test_only_lone_surrogates_are_replaced(seed):
    pieces = ["\ud83d", "\ude00", "😀", "\\", "ud83d", "\\ude00", '"', "x"]
    text = "".join(random.Random(seed).choices(pieces, k=12))
    meant = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert read_json({"text": text}, Part).text == meant
