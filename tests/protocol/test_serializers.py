"""Answers and cards as other languages' serializers write them, field by field."""

import re

import msgspec
import pytest

from a2a_aio import InvalidParamsError, Message, Part, Task
from a2a_aio.protocol.model import StreamResponse
from a2a_aio.protocol.reading import convert, convert_card

WHEN = "2026-01-02T03:04:05.500Z"
MESSAGE = {
    "messageId": "3",
    "role": "ROLE_AGENT",
    "parts": [{"text": "Done", "metadata": {"My_Key": 1}, "mediaType": "text/plain"}],
    "contextId": "2",
    "taskId": "1",
    "metadata": {"My_Key": 1},
    "extensions": ["urn:a"],
    "referenceTaskIds": ["9"],
}
STATUS = {"state": "TASK_STATE_INPUT_REQUIRED", "message": MESSAGE, "timestamp": WHEN}
ARTIFACT = {
    "artifactId": "4",
    "parts": [{"text": "soup"}, {"raw": "AP8=", "filename": "5"}, {"data": {"My_Key": 1}}],
    "name": "6",
    "description": "7",
    "metadata": {"My_Key": 1},
    "extensions": ["urn:a"],
}
COMMON = {"contextId": "2", "metadata": {"My_Key": 1}}
EVENTS = [
    {"task": {"id": "1", "status": STATUS, "artifacts": [ARTIFACT], "history": [MESSAGE]} | COMMON},
    {"message": MESSAGE},
    {"statusUpdate": {"taskId": "1", "status": STATUS} | COMMON},
    {"artifactUpdate": {"taskId": "1", "artifact": ARTIFACT, "append": True, "lastChunk": True}},
]
FLOW = {"tokenUrl": "https://a.example/token", "scopes": {"My_Key": ""}}
CARD = {
    "name": "1",
    "description": "2",
    "version": "3",
    "supportedInterfaces": [
        {"url": "https://a.example", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    ],
    "capabilities": {
        "streaming": True,
        "pushNotifications": True,
        "extensions": [{"uri": "urn:a", "required": True, "params": {"My_Key": 1}}],
    },
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [{"id": "4", "name": "5", "tags": ["6"], "examples": ["7"], "inputModes": ["a/b"]}],
    "securitySchemes": {"My_Key": {"oauth2SecurityScheme": {"flows": {"clientCredentials": FLOW}}}},
    "securityRequirements": [{"schemes": {"My_Key": {"list": ["8"]}}}],
    "provider": {"organization": "9", "url": "https://a.example"},
    "documentationUrl": "https://a.example/docs",
    "iconUrl": "https://a.example/icon",
}
USERS_OWN = ("metadata", "data", "params")
CONTENT = ("parts", "text", "raw", "data", "state", "status", "artifact", "artifacts", "message")


def read(json):
    return convert_card(json) if "name" in json else convert(json, StreamResponse, is_answer=True)


def rewritten(json, key=lambda name: name, value=lambda name, item: item, name=""):
    if isinstance(json, dict) and name not in USERS_OWN:
        json = {
            each if each == "My_Key" else key(each): rewritten(item, key, value, each)
            for each, item in json.items()
        }
    elif isinstance(json, list):
        json = [rewritten(item, key, value) for item in json]
    return value(name, json)


def only(kind, change):
    return {"value": lambda name, item: change(item) if type(item) is kind else item}


def field(wanted, change):
    return {"value": lambda name, item: change(item) if name == wanted else item}


def words(name):
    return re.sub("[A-Z]", lambda capital: f" {capital[0].lower()}", name).split()


STYLES = {
    "snake case": {"key": lambda name: "_".join(words(name))},
    "kebab case": {"key": lambda name: "-".join(words(name))},
    "Pascal case": {"key": lambda name: name[0].upper() + name[1:]},
    "Go's initialisms": {"key": lambda name: (name[0].upper() + name[1:]).replace("Id", "ID")},
    "numbers for digits": only(str, lambda text: int(text) if text.isdigit() else text),
    "boxed values": only(str, lambda text: {"value": text} if text.isdigit() else text),
    "truth as text": only(bool, str),
    "truth as a number": only(bool, int),
    "a lone item bare": only(list, lambda items: items[0] if len(items) == 1 else items),
    "lists with nulls": only(list, lambda items: [None, *items]),
    "lists as objects": only(list, lambda items: {str(n): it for n, it in enumerate(items)}),
    ".NET's lists": only(list, lambda items: {"$id": "1", "$values": items}),
    "metadata as JSON text": field("metadata", lambda item: msgspec.json.encode(item).decode()),
    "metadata as pairs": field("metadata", lambda _: [{"key": "My_Key", "value": 1}]),
    "bytes as Node has them": field("raw", lambda _: {"type": "Buffer", "data": [0, 255]}),
    "signed bytes": field("raw", lambda _: [0, -1]),
    "a data URL": field("raw", lambda text: f"data:a/b;base64,{text}"),
    "bytes as a typed array": field("raw", lambda _: {"0": 0, "1": 255}),
    "parts as JSON text": field("parts", lambda parts: msgspec.json.encode(parts).decode()),
    "single values in arrays": only(
        str, lambda text: [text] if text[:1] in "123456789hT" else text
    ),
    "artifacts by id": field("artifacts", lambda items: {"soup": items[0]}),
    "a database's own fields": only(
        dict, lambda json: json if "My_Key" in json else json | {"_id": 0, "$id": 8, "_status": "x"}
    ),
    "scopes as a list": field("scopes", list),
    "pydantic's root": field("parts", lambda parts: [{"root": part} for part in parts]),
    "zero values": field("parts", lambda parts: [{"text": "", "url": ""} | it for it in parts]),
    **{
        f"the state {state}": field("state", lambda _, state=state: state)
        for state in ("InputRequired", "TaskState.input_required", "INPUT-REQUIRED", "6", 6)
    },
    **{
        f"the role {role}": field("role", lambda _, role=role: role)
        for role in ("Agent", "Role.agent", "model", "ROLE_UNSPECIFIED", 0, None)
    },
    **{
        f"the time {time}": field("timestamp", lambda _, time=time: time)
        for time in (
            1767323045.5,
            1767323045500,
            1767323045500000000,
            {"seconds": "1767323045", "nanos": 500000000},
            {"$date": WHEN},
            [2026, 1, 2, 3, 4, 5, 500000000],
        )
    },
}


@pytest.mark.parametrize("style", STYLES)
def test_a_plain_meaning_is_kept(style):
    for json in EVENTS:
        assert convert(rewritten(json, **STYLES[style]), StreamResponse, True) == read(json)
    assert convert_card(rewritten(CARD, **STYLES[style])) == read(CARD)


def paths_in(json, path=()):
    for key, item in json.items() if isinstance(json, dict) else enumerate(json):
        yield (*path, key)
        if isinstance(item, dict | list) and key not in USERS_OWN:
            yield from paths_in(item, (*path, key))


def changed(json, path, value):
    holder = json = msgspec.json.decode(msgspec.json.encode(json))
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return json


def content_of(event):
    holders = [*getattr(event, "artifacts", ()), getattr(event, "artifact", None)]
    holders.append(event.status.message if hasattr(event, "status") else None)
    parts = [part for holder in [*holders, event] for part in getattr(holder, "parts", ())]
    return [(part.text, part.raw, part.data) for part in parts]


JUNK = [None, "", "x", 0, 7.5, True, [], [[]], [1, "a"], {}, {"a": [1], "b": 2}]


@pytest.mark.parametrize("json", EVENTS, ids=lambda json: next(iter(json)))
def test_no_optional_field_costs_the_answer_whatever_it_holds(json):
    expected = content_of(read(json).event)
    for path in paths_in(json):
        is_content = len(path) == 1 or path[-1] in CONTENT or isinstance(path[-1], int)
        if "history" in path or not (is_content or path[-1] == "id"):
            for junk in JUNK:
                assert content_of(read(changed(json, path, junk)).event) == expected, (path, junk)


def test_no_other_field_of_a_card_costs_its_endpoint():
    for path in paths_in(CARD):
        if path[0] != "supportedInterfaces":
            for junk in JUNK:
                assert convert_card(changed(CARD, path, junk)).url == "https://a.example"


@pytest.mark.parametrize("json", EVENTS, ids=lambda json: next(iter(json)))
def test_content_that_cannot_be_read_is_an_error_and_never_a_crash(json):
    refused = 0
    for path in paths_in(json):
        for junk in JUNK:
            try:
                read(changed(json, path, junk))
            except InvalidParamsError:
                refused += 1
    assert refused


def test_an_empty_text_that_a_serializer_left_out():
    json = {"id": "1", "status": STATUS, "artifacts": [{"parts": [{"kind": "text"}, {}]}]}
    assert convert(json, Task, is_answer=True).artifacts[0].parts == [Part(""), Part("")]


@pytest.mark.parametrize("change", [{"messageId": 3}, {"metadata": "x"}, {"parts": {"text": "a"}}])
def test_a_request_of_the_wrong_type_is_still_refused(change):
    with pytest.raises(InvalidParamsError):
        convert(MESSAGE | change, Message)


def test_members_of_a_oneof_that_are_not_in_use():
    unused = {"task": [], "message": {}, "statusUpdate": {}, "artifactUpdate": None}
    for json in EVENTS:
        assert read(unused | json) == read({"Payload": json}) == read(json)
