"""Describes the protocol's messages to protobuf, from our own Structs.

A Struct knows its fields' types, so this file adds only their numbers. The descriptors live in a
pool of our own, where they cannot clash with those that `a2a-sdk` has generated.
"""

from enum import Enum
from functools import cache
from typing import Any

import msgspec
from google.protobuf import descriptor_pool, message_factory, struct_pb2, timestamp_pb2
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)
from msgspec import inspect

from .. import card, model, operations
from ..lifecycle import TaskState
from ..operations import Operation

PACKAGE = "lf.a2a.v1"
SERVICE = f"{PACKAGE}.A2AService"


class Detail(model.Model, frozen=True):
    """google.protobuf.Any"""

    type_url: str = ""
    value: bytes = b""


class Status(model.Model, frozen=True):
    """google.rpc.Status"""

    code: int = 0
    message: str = ""
    details: list[Detail] = []


class ErrorInfo(model.Model, frozen=True):
    """google.rpc.ErrorInfo"""

    reason: str = ""
    domain: str = ""


# Each message's fields, in the order of their numbers, which begin at 1. Those that `|` joins
# are the alternatives of a oneof. A `?` marks a field whose zero differs from its absence.
_FIELDS: dict[type[Any], str] = {
    model.Task: "id context_id status artifacts history metadata",
    model.TaskStatus: "state message timestamp",
    model.Part: "text|raw|url|data metadata filename media_type",
    model.Message: "message_id context_id task_id role parts metadata extensions "
    "reference_task_ids",
    model.Artifact: "artifact_id name description parts metadata extensions",
    model.TaskStatusUpdateEvent: "task_id context_id status metadata",
    model.TaskArtifactUpdateEvent: "task_id context_id artifact append last_chunk metadata",
    model.StreamResponse: "task|message|status_update|artifact_update",
    operations.AuthenticationInfo: "scheme credentials",
    operations.TaskPushNotificationConfig: "tenant id task_id url token authentication",
    operations.SendMessageConfiguration: "accepted_output_modes task_push_notification_config "
    "history_length? return_immediately",
    operations.SendMessageRequest: "tenant message configuration metadata",
    operations.ListTasksRequest: "tenant context_id status page_size? page_token history_length? "
    "status_timestamp_after include_artifacts?",
    operations.ListTasksResponse: "tasks next_page_token page_size total_size",
    operations.Empty: "",
    card.AgentCard: "name description supported_interfaces provider version documentation_url? "
    "capabilities security_schemes security_requirements default_input_modes "
    "default_output_modes skills signatures icon_url?",
    card.AgentInterface: "url protocol_binding tenant protocol_version",
    card.AgentProvider: "url organization",
    card.AgentCapabilities: "streaming? push_notifications? extensions extended_agent_card?",
    card.AgentExtension: "uri description required params",
    card.AgentSkill: "id name description tags examples input_modes output_modes "
    "security_requirements",
    card.AgentCardSignature: "protected signature header",
    card.StringList: "list",
    card.SecurityRequirement: "schemes",
    card.SecurityScheme: "api_key_security_scheme|http_auth_security_scheme|"
    "oauth2_security_scheme|open_id_connect_security_scheme|mtls_security_scheme",
    card.APIKeySecurityScheme: "description location name",
    card.HTTPAuthSecurityScheme: "description scheme bearer_format",
    card.OAuth2SecurityScheme: "description flows oauth2_metadata_url",
    card.OpenIdConnectSecurityScheme: "description open_id_connect_url",
    card.MutualTlsSecurityScheme: "description",
    card.OAuthFlows: "authorization_code|client_credentials|implicit|password|device_code",
    Detail: "type_url value",
    Status: "code message details",
    ErrorInfo: "reason domain",
}
# Where one Struct stands for several messages, or for one of another name.
_VARIANTS: dict[type[Any], dict[str, str]] = {
    model.StreamResponse: {"SendMessageResponse": "task|message"},
    operations.TaskRequest: {
        "GetTaskRequest": "tenant id history_length?",
        "CancelTaskRequest": "tenant id metadata",
        "SubscribeToTaskRequest": "tenant id",
    },
    operations.PushConfigRequest: {
        "GetTaskPushNotificationConfigRequest": "tenant task_id id",
        "DeleteTaskPushNotificationConfigRequest": "tenant task_id id",
        "ListTaskPushNotificationConfigsRequest": "task_id page_size page_token tenant",
    },
    operations.ListPushConfigsResponse: {
        "ListTaskPushNotificationConfigsResponse": "configs next_page_token"
    },
    operations.ExtendedCardRequest: {"GetExtendedAgentCardRequest": "tenant"},
    card.OAuthFlow: {
        "AuthorizationCodeOAuthFlow": "authorization_url token_url refresh_url scopes "
        "pkce_required",
        "ClientCredentialsOAuthFlow": "token_url refresh_url scopes",
        "ImplicitOAuthFlow": "authorization_url refresh_url scopes",
        "PasswordOAuthFlow": "token_url refresh_url scopes",
        "DeviceCodeOAuthFlow": "device_authorization_url token_url refresh_url scopes",
    },
}
_MESSAGES = {kind.__name__: (kind, fields) for kind, fields in _FIELDS.items()} | {
    name: (kind, fields) for kind, named in _VARIANTS.items() for name, fields in named.items()
}
_ENUMS: dict[type[Enum], list[str]] = {
    TaskState: list(TaskState),
    model.Role: ["ROLE_UNSPECIFIED", *model.Role],
}
# Our Structs hold these as text.
_TIMESTAMPS = ("timestamp", "status_timestamp_after")
_SCALARS = {
    inspect.StrType: FieldDescriptorProto.TYPE_STRING,
    inspect.BytesType: FieldDescriptorProto.TYPE_BYTES,
    inspect.IntType: FieldDescriptorProto.TYPE_INT32,
    inspect.BoolType: FieldDescriptorProto.TYPE_BOOL,
}


def _pascal_case(name: str) -> str:
    return name.title().replace("_", "")


@cache
def struct_fields(message_name: str) -> dict[str, inspect.Field]:
    """The fields of a message's Struct, under their names in protobuf."""
    info = inspect.type_info(_MESSAGES[message_name][0])
    assert isinstance(info, inspect.StructType)
    # In one place, a field's name in Python is not the protocol's.
    return {("list" if it.encode_name == "list" else it.name): it for it in info.fields}


def _set_type(field: FieldDescriptorProto, kind: inspect.Type, owner: DescriptorProto) -> None:
    message = None
    match kind:
        case inspect.UnionType():
            _set_type(field, kind.types[0], owner)
        case inspect.ListType():
            field.label = field.LABEL_REPEATED
            _set_type(field, kind.item_type, owner)
        case inspect.AnyType():
            message = "google.protobuf.Value"
        case inspect.DictType(value_type=inspect.AnyType()):
            message = "google.protobuf.Struct"
        case inspect.DictType():
            entry = owner.nested_type.add(name=f"{_pascal_case(field.name)}Entry")
            entry.options.map_entry = True
            _set_type(entry.field.add(name="key", number=1), kind.key_type, entry)
            _set_type(entry.field.add(name="value", number=2), kind.value_type, entry)
            field.label, message = field.LABEL_REPEATED, f"{PACKAGE}.{owner.name}.{entry.name}"
        case inspect.StructType():
            variant = _pascal_case(field.name) if kind.cls is card.OAuthFlow else ""
            message = f"{PACKAGE}.{variant}{kind.cls.__name__}"
        case inspect.EnumType():
            field.type, field.type_name = field.TYPE_ENUM, f".{PACKAGE}.{kind.cls.__name__}"
        case _ if field.name in _TIMESTAMPS:
            message = "google.protobuf.Timestamp"
        case _:
            field.type = _SCALARS[type(kind)]
    if message:
        field.type, field.type_name = field.TYPE_MESSAGE, f".{message}"


def _describe(message: DescriptorProto, fields: str) -> None:
    for group in fields.split():
        is_optional, names = group.endswith("?"), group.removesuffix("?").split("|")
        # protobuf describes an optional field as a oneof with one alternative.
        if is_oneof := is_optional or len(names) > 1:
            message.oneof_decl.add(name=f"_{names[0]}")
        for name in names:
            field = message.field.add(name=name, number=len(message.field) + 1)
            _set_type(field, struct_fields(message.name)[name].type, message)
            if is_oneof:
                field.oneof_index, field.proto3_optional = len(message.oneof_decl) - 1, is_optional


def _new_pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    file = FileDescriptorProto(name="a2a_aio.proto", package=PACKAGE, syntax="proto3")
    for well_known in (struct_pb2.DESCRIPTOR, timestamp_pb2.DESCRIPTOR):
        pool.AddSerializedFile(well_known.serialized_pb)
        file.dependency.append(well_known.name)
    for kind, names in _ENUMS.items():
        enum = file.enum_type.add(name=kind.__name__)
        for number, name in enumerate(names):
            enum.value.add(name=str(name), number=number)
    for name, (_, fields) in _MESSAGES.items():
        _describe(file.message_type.add(name=name), fields)
    pool.AddSerializedFile(file.SerializeToString())
    return pool


_pool = _new_pool()


class MessageType(msgspec.Struct, frozen=True, eq=False):
    """A message of the protocol, as protobuf's class and as our Struct."""

    message_class: Any
    struct: type[Any]


@cache
def message_type(name: str) -> MessageType:
    descriptor = _pool.FindMessageTypeByName(f"{PACKAGE}.{name}")
    return MessageType(message_factory.GetMessageClass(descriptor), _MESSAGES[name][0])


class Method(msgspec.Struct, frozen=True):
    path: str
    request: MessageType
    response: MessageType


def _method(operation: Operation) -> Method:
    def type_of(kind: type[Any], suffix: str) -> MessageType:
        variant = operation.name + suffix
        return message_type(variant if variant in _MESSAGES else kind.__name__)

    path = f"/{SERVICE}/{operation.name}"
    return Method(path, type_of(operation.params, "Request"), type_of(operation.result, "Response"))


METHODS = {operation: _method(operation) for operation in operations.OPERATIONS}
