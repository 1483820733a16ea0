import json

import msgspec
import pytest
from google.protobuf.json_format import ParseError
from pydantic import ValidationError

from a2a_aio import AgentCard
from a2a_aio.protocol import operations as ops
from a2a_aio.protocol.model import Event, StreamResponse
from a2a_aio.protocol.reading import convert, convert_card, parse, read
from a2a_aio.protocol.wire import V03, V1, encode
from tests.properties.definitions import EVENT_03, check_03, check_10, check_card_03
from tests.properties.samples import Samples

KINDS = {kind for op in ops.OPERATIONS for kind in (op.params, op.result)} | set(Event.__args__)
each_kind = pytest.mark.parametrize(
    "kind", sorted(KINDS, key=lambda kind: kind.__name__), ids=lambda kind: kind.__name__
)


def fields(**names):
    return {f"{kind}.{name}" for kind, listed in names.items() for name in listed.split()}


# The specification requires these. Our types give them defaults, and the server fills them in.
FILLED_IN = fields(
    Artifact="artifact_id",
    TaskStatusUpdateEvent="task_id context_id",
    TaskArtifactUpdateEvent="task_id context_id",
    AgentCard="name description version supported_interfaces capabilities "
    "default_input_modes default_output_modes skills",
    AgentCapabilities="streaming",
    AgentSkill="name description tags",
)
FILLED_IN_03 = FILLED_IN | fields(Task="context_id", TaskPushNotificationConfig="task_id")
NOT_IN_03 = fields(
    SendMessageRequest="tenant",
    TaskRequest="tenant",
    ExtendedCardRequest="tenant",
    TaskPushNotificationConfig="tenant",
    PushConfigRequest="tenant page_size page_token",
    ListPushConfigsResponse="next_page_token",
)


class Samples03(Samples):
    def part(self, **fields):
        """Only files have labels. Data that is no object is marked so in the part's metadata."""
        if "text" in fields or "data" in fields:
            fields |= {"filename": None, "media_type": None}
        if not isinstance(fields.get("data", {}), dict):
            fields["metadata"] = fields.get("metadata") or None
        return super().part(**fields)


def samples(kind, always=(), never=(), source=Samples):
    source = source(kind.__name__)
    source.always, source.never = always, never
    return [source.of(kind) for _ in range(150)]


def written(wire, value):
    return json.loads(encode(wire.write(value)))


def assert_same(first, second):
    # As text, because Python holds 1, 1.0 and True to be equal.
    assert encode(first) == encode(second)
    assert first == second


@each_kind
def test_10_round_trips(kind):
    for value in samples(kind, always=fields(Artifact="artifact_id")):
        text = encode(V1.write(value))
        assert_same(read(text, kind), value)


@each_kind
def test_the_tolerant_reader_changes_nothing_that_is_well_formed(kind):
    for value in samples(kind, always=FILLED_IN):
        assert_same(convert(parse(encode(V1.write(value))), kind), value)


def as_03_says_it(request):
    """A 0.3 send always has a configuration, and its webhook belongs to the message's task."""
    configuration = request.configuration or ops.SendMessageConfiguration()
    if push := configuration.task_push_notification_config:
        push = msgspec.structs.replace(push, task_id=None)
    configuration = msgspec.structs.replace(configuration, task_push_notification_config=push)
    return msgspec.structs.replace(request, configuration=configuration)


@each_kind
def test_03_round_trips(kind):
    for value in samples(kind, always=FILLED_IN_03, never=NOT_IN_03, source=Samples03):
        text = encode(V03.write(value))
        if kind is ops.Empty:
            assert text == b"null"
        elif kind is AgentCard:
            assert_same(convert_card(parse(text)), value)
        else:
            expected = as_03_says_it(value) if kind is ops.SendMessageRequest else value
            assert_same(read(text, kind), expected)


# A type of ours that serves several operations is checked as each, without what that one lacks.
DEFINITIONS_10 = [
    *[(kind, kind.__name__, set()) for kind in Event.__args__],
    (StreamResponse, "StreamResponse", set()),
    (AgentCard, "AgentCard", set()),
    (ops.SendMessageRequest, "SendMessageRequest", set()),
    (ops.TaskRequest, "GetTaskRequest", {"metadata"}),
    (ops.TaskRequest, "CancelTaskRequest", {"history_length"}),
    (ops.TaskRequest, "SubscribeToTaskRequest", {"metadata", "history_length"}),
    (ops.ListTasksRequest, "ListTasksRequest", set()),
    (ops.ListTasksResponse, "ListTasksResponse", set()),
    (ops.TaskPushNotificationConfig, "TaskPushNotificationConfig", set()),
    (ops.PushConfigRequest, "GetTaskPushNotificationConfigRequest", {"page_size", "page_token"}),
    (ops.PushConfigRequest, "DeleteTaskPushNotificationConfigRequest", {"page_size", "page_token"}),
    (ops.PushConfigRequest, "ListTaskPushNotificationConfigsRequest", {"id"}),
    (ops.ListPushConfigsResponse, "ListTaskPushNotificationConfigsResponse", set()),
    (ops.ExtendedCardRequest, "GetExtendedAgentCardRequest", set()),
]
DEFINITIONS_03 = [
    *[(kind, kind.__name__, set()) for kind in Event.__args__],
    (StreamResponse, EVENT_03, set()),
    (ops.SendMessageRequest, "MessageSendParams", set()),
    (ops.TaskRequest, "TaskQueryParams", set()),
    (ops.TaskRequest, "TaskIdParams", {"history_length"}),
    (ops.TaskPushNotificationConfig, "TaskPushNotificationConfig", set()),
    (ops.PushConfigRequest, "GetTaskPushNotificationConfigParams", set()),
    (ops.PushConfigRequest, "DeleteTaskPushNotificationConfigParams", set()),
    (ops.PushConfigRequest, "ListTaskPushNotificationConfigParams", {"id"}),
]


@pytest.mark.parametrize(
    ("wire", "check", "kind", "name", "lacks"),
    [
        pytest.param(wire, check, *row, id=f"{wire.version}-{row[1]}")
        for wire, check, rows in [(V1, check_10, DEFINITIONS_10), (V03, check_03, DEFINITIONS_03)]
        for row in rows
    ],
)
def test_what_we_write_fits_the_specification(wire, check, kind, name, lacks):
    always = (FILLED_IN if wire is V1 else FILLED_IN_03) | {"PushConfigRequest.id"}
    for value in samples(kind, always, never={f"{kind.__name__}.{field}" for field in lacks}):
        check(written(wire, value), name)


def test_a_card_for_both_versions_fits_03():
    for card in samples(AgentCard, always=FILLED_IN):
        check_card_03(written(V03, card))


@pytest.mark.parametrize(
    ("check", "role", "part"),
    [(check_10, "ROLE_USER", {"text": "hi"}), (check_03, "user", {"kind": "text", "text": "hi"})],
)
@pytest.mark.parametrize(
    "fault",
    [{}, {"message_id": "m"}, {"messageId": "m", "x": 1}, {"messageId": "m", "taskId": None}],
)
def test_the_checks_are_strict(check, role, part, fault):
    message = {"role": role, "parts": [part]} | ({"kind": "message"} if "kind" in part else {})
    check(message | {"messageId": "m"}, "Message")
    with pytest.raises((AssertionError, ParseError, ValidationError)):
        check(message | fault, "Message")
