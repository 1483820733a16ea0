"""What real peers send, rewritten to the 1.0 shape. A2A 0.3 is read here too, by its shape.

Only the protocol's own fields are touched: users' data and metadata pass through as they are.
Whatever cannot be mended is left alone, so that validation names the field.
"""

import base64
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import msgspec
from msgspec import inspect

from . import card, model, operations
from .coercion import (
    as_bytes,
    as_count,
    as_id,
    as_keyed_list,
    as_list,
    as_object,
    as_text,
    as_timestamp,
    as_truth,
)
from .lifecycle import TaskState
from .model import NULL, Role
from .spelling import as_role, as_state, respelt
from .v03 import SCHEME_TYPES, WRAPPED_DATA, Json

Mend = Callable[[Any], Any]

_EVENT_NAMES = {
    "task": "task",
    "message": "message",
    "status-update": "statusUpdate",
    "artifact-update": "artifactUpdate",
}
_CONTENTS = ("text", "raw", "url", "data")
_DESCRIPTIVE_KEYS = {"kind", "type", "metadata", "mediaType", "mimeType", "filename", "file"}
_EMPTY_CONTENT: dict[str, Json] = {
    "none": {"text": ""},
    "text": {"text": ""},
    "data": {"data": {}},
    "file": {"raw": ""},
}
_PLAIN_TEXT_KEYS = {"kind", "text", "metadata"}


def _base64(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    with suppress(msgspec.ValidationError):
        return msgspec.convert(value, bytes)
    text = "".join(value.split()).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        return value


def _first(json: Json, *keys: str) -> Any:
    for key in keys:
        if json.get(key) is not None:
            return json[key]
    return None


def _unwrapped(json: Json) -> Json:
    """Without pydantic's `root`, or the field in which ts-proto and Go put a oneof."""
    for key in ("root", "content", "part", "payload", "Payload", "Part"):
        if isinstance(inner := json.get(key), dict):
            if key == "root":
                return respelt(inner)
            if isinstance(case := inner.get("$case"), str):
                return respelt(json | {case: inner.get("value", inner.get(case))})
            if len(inner) == 1 and respelt(inner).keys() <= {*_CONTENTS, *_EVENT_NAMES.values()}:
                return respelt(inner) | json
    return json


def _part(part: Json) -> Json:
    if part.get("text") and part.keys() <= _PLAIN_TEXT_KEYS:
        return part
    part = _unwrapped(part)
    file = respelt(part["file"]) if isinstance(part.get("file"), dict) else {}
    # Names from 0.3, inside its `file` or beside the others.
    old = part | {name: value for name, value in file.items() if value is not None}
    part = part | {
        "raw": _first(old, "raw", "bytes", "fileWithBytes"),
        "url": _first(old, "url", "uri", "fileWithUri"),
        "filename": old.get("filename") or old.get("name") or None,
        "mediaType": old.get("mediaType") or old.get("mimeType") or None,
    }
    data, metadata = part.get("data"), part.get("metadata")
    if isinstance(metadata, dict) and metadata.get(WRAPPED_DATA) and isinstance(data, dict):
        metadata = {key: value for key, value in metadata.items() if key != WRAPPED_DATA}
        part |= {"data": data.get("value"), "metadata": metadata or None}
    present = [name for name in _CONTENTS if part.get(name) is not None]
    if len(present) > 1:
        # Beside other content, an empty value is a serializer's default.
        kept = [name for name in present if part[name]] or [_likeliest(part, present)]
        return part | {name: None for name in present if name not in kept}
    if not present and "data" in part and part.get("kind") in (None, "data"):
        return part | {"data": NULL}
    return part


def _likeliest(part: Json, empty: list[str]) -> str:
    stated = "raw" if part.get("kind") == "file" else part.get("kind")
    return next(name for name in (stated, "data", "raw", "text", "url") if name in empty)


def _answer_part(part: Json) -> Json:
    """A serializer that leaves empty values out writes an empty part with no content at all."""
    mended = _part(part)
    if mended is part or mended.get("text"):
        return mended
    if mended.get("raw") is not None:
        # A file's bytes say more than its address beside them.
        return mended | {"url": None}
    said = {name for name, value in part.items() if value is not None}
    file = part.get("file") or {}
    has_only_name = isinstance(file, dict) and file.keys() <= {"name", "mimeType"}
    if _first(mended, *_CONTENTS) is None and said <= _DESCRIPTIVE_KEYS and has_only_name:
        kind = str(_first(part, "kind", "type")).lower()
        return mended | _EMPTY_CONTENT.get(kind, {})
    return mended


def _agent_message(message: Any) -> Any:
    """Agents' own messages are often a bare string, or lack the fields that a reader can infer."""
    if isinstance(message, str | list):
        message = {"parts": message}
    if not isinstance(message, dict):
        return message
    message = respelt(message)
    is_users = as_role(as_id(message.get("role"))) is Role.USER
    return message | {
        "messageId": as_id(message.get("messageId")) or "",
        "role": Role.USER if is_users else Role.AGENT,
        "parts": _parts_in(message),
    }


def _parts_in(holder: Json) -> Any:
    """The protobuf form of 0.3 calls them `content`."""
    parts = holder.get("parts") or holder.get("content") or holder.get("text")
    return [{"text": part} if type(part) is str else part for part in as_list(parts)]


def _status(status: Json) -> Json:
    message = status.get("message")
    if message is not None:
        status = status | {"message": _agent_message(message) if message else None}
    state = status.get("state") or TaskState.UNSPECIFIED
    return status | {"state": as_id(state) or state}


def _artifact(artifact: Any, position: int = 0) -> Any:
    if not isinstance(artifact, dict):
        return artifact
    artifact = respelt(artifact)
    # The stand-in must be the same in each snapshot, or the artifact would read as a new one.
    name = as_id(_first(artifact, "artifactId", "id")) or f"artifact-{position}"
    return artifact | {"artifactId": name, "parts": _parts_in(artifact)}


def _with_error_as_message(json: Json) -> Json:
    status, error = json.get("status"), json.get("error")
    if isinstance(status, dict):
        status = respelt(status)
    elif isinstance(status, str):
        status = {"state": status}
    if error and isinstance(status, dict) and not status.get("message"):
        reason = respelt(error).get("message") if isinstance(error, dict) else error
        status = status | {"message": as_text(reason)}
    return json | {"status": status}


def _task(task: Json) -> Json:
    task = _with_error_as_message(task)
    artifacts = as_keyed_list(task.get("artifacts"), "id")
    task["artifacts"] = [_artifact(item, position) for position, item in enumerate(artifacts)]
    return task


def _history(messages: Any) -> list[model.Message]:
    """One message that cannot be read must not cost the caller its answer."""
    mend, readable = mender(model.Message, is_answer=True), []
    for message in as_list(messages):
        with suppress(msgspec.ValidationError):
            readable.append(msgspec.convert(mend(_agent_message(message)), model.Message))
    return readable


def _name_of_bare(event: Json) -> str | None:
    """What 1.0 would wrap the event under, if it has come with no wrapper."""
    kind = event.get("kind")
    if isinstance(kind, str) and kind in _EVENT_NAMES:
        return _EVENT_NAMES[kind]
    if event.get("artifact") is not None:
        return "artifactUpdate"
    if event.get("status") is not None:
        return "task" if "id" in event else "statusUpdate"
    return "message" if "parts" in event else None


def _event(event: Json) -> Json:
    event = _unwrapped(event)
    if name := _name_of_bare(event):
        return {name: _agent_message(event) if name == "message" else event}
    # Some serializers write the members of a oneof that are not in use as empty values.
    used = {name: event[name] for name in _EVENT_NAMES.values() if event.get(name)} or event
    return used | {"message": _agent_message(used.get("message"))}


def is_event(json: Json) -> bool:
    """Whether this is meant as an event, readable or not. Pings borrow its words for strings."""
    json = _unwrapped(json)
    status = json.get("status")
    if not (isinstance(status, dict) or isinstance(as_state(status), TaskState)):
        json = {key: value for key, value in json.items() if key != "status"}
    return bool(_name_of_bare(json)) or any(
        type(json.get(key)) is dict for key in _EVENT_NAMES.values()
    )


def _send_configuration(configuration: Json) -> Json:
    mended = dict(configuration)
    if isinstance(blocking := configuration.get("blocking"), bool):
        mended["returnImmediately"] = not blocking
    elif blocking is not None:
        mended["returnImmediately"] = blocking
    if push := configuration.get("pushNotificationConfig"):
        mended["taskPushNotificationConfig"] = push
    return mended


def _push_config(config: Json) -> Json:
    inner = _first(config, "pushNotificationConfig", "config")
    if not isinstance(inner, dict):
        return config
    return respelt(inner) | {"taskId": _first(config, "taskId", "id")}


def _authentication(login: Json) -> Json:
    schemes = login.get("schemes")
    return login | {"scheme": schemes[0]} if isinstance(schemes, list) and schemes else login


def _push_request(request: Json) -> Json:
    config_id = request.get("pushNotificationConfigId")
    if task_id := request.get("taskId"):
        return request | {"taskId": task_id, "id": config_id or request.get("id")}
    return request | {"taskId": request.get("id"), "id": config_id}


def _with_requirements(owner: Json) -> Json:
    listed = owner.get("securityRequirements") or owner.get("security")
    return owner | {"securityRequirements": list(map(_requirement, as_list(listed)))}


def _requirement(requirement: Any) -> Any:
    """In 0.3 its keys are the names of schemes, which must keep their spelling."""
    if not isinstance(requirement, dict):
        return requirement
    schemes = as_object(_first(requirement, "schemes", "Schemes")) or requirement
    return {
        "schemes": {
            name: scopes if isinstance(scopes, dict) else {"list": scopes}
            for name, scopes in ({} if schemes.keys() == {"schemes"} else schemes).items()
        }
    }


def _scheme(scheme: Json) -> Json:
    for name, kind in SCHEME_TYPES.items():
        if str(scheme.get("type")).lower() == kind.lower() and name not in scheme:
            return {name: {"location": scheme.get("in")} | scheme}
    return scheme


def _flow(flow: Json) -> Json:
    scopes = flow.get("scopes") or {}
    if isinstance(scopes, list) and all(isinstance(name, str) for name in scopes):
        scopes = dict.fromkeys(scopes, "")
    return flow | {"scopes": scopes}


def _interface(interface: Any, version: Any) -> Any:
    if not isinstance(interface, dict):
        return interface
    interface = respelt(interface)
    binding = as_text(_first(interface, "protocolBinding", "transport"))
    return interface | {
        "url": as_text(interface.get("url")),
        "protocolBinding": binding or card.JSONRPC,
        "protocolVersion": as_text(interface.get("protocolVersion")) or as_text(version) or "",
    }


def _card(json: Json) -> Json:
    version, listed = json.get("protocolVersion"), as_list(json.get("supportedInterfaces"))
    interfaces = [_interface(item, version or "1.0") for item in listed]
    if not any(isinstance(item, dict) and isinstance(item.get("url"), str) for item in interfaces):
        main = {"url": json.get("url"), "transport": json.get("preferredTransport")}
        others = as_list(json.get("additionalInterfaces"))
        interfaces = [_interface(item, version or "0.3") for item in (main, *others)]
    capabilities = json.get("capabilities") or {}
    if isinstance(capabilities, list):
        capabilities = {name: True for name in capabilities if isinstance(name, str)}
    if as_truth(json.get("supportsAuthenticatedExtendedCard")) and isinstance(capabilities, dict):
        capabilities = {"extendedAgentCard": True} | capabilities
    if isinstance(provider := json.get("provider"), str):
        provider = {"organization": provider}
    mended = {"supportedInterfaces": interfaces, "capabilities": capabilities, "provider": provider}
    return _with_requirements(json) | mended | {"skills": as_keyed_list(json.get("skills"), "id")}


def _skill(skill: Json) -> Json:
    return _with_requirements(skill) | {"id": _first(skill, "id", "name")}


def _provider(provider: Json) -> Json:
    organization = _first(provider, "organization", "name")
    return {"organization": organization or "", "url": provider.get("url") or ""}


_RESHAPES: dict[type[Any], Callable[[Json], Json]] = {
    model.Part: _part,
    model.TaskStatus: _status,
    model.Task: _task,
    model.TaskStatusUpdateEvent: _with_error_as_message,
    model.TaskArtifactUpdateEvent: lambda json: (
        json | {"artifact": _artifact(json.get("artifact"))}
    ),
    model.StreamResponse: _event,
    operations.SendMessageConfiguration: _send_configuration,
    operations.TaskRequest: lambda json: json | {"id": _first(json, "id", "taskId")},
    operations.TaskPushNotificationConfig: _push_config,
    operations.AuthenticationInfo: _authentication,
    operations.PushConfigRequest: _push_request,
    card.AgentCard: _card,
    card.AgentSkill: _skill,
    card.AgentProvider: _provider,
    card.OAuthFlow: _flow,
    card.SecurityScheme: _scheme,
}
# 0.3 answers with a bare array where 1.0 has an object around it.
_BARE_LISTS: dict[type[Any], str] = {
    operations.ListTasksResponse: "tasks",
    operations.ListPushConfigsResponse: "configs",
}
# What a bare string stands for, in a card's lists.
_BARE_STRINGS: dict[type[Any], str] = {card.AgentSkill: "name", card.AgentExtension: "uri"}
# In an answer, these fields are not read as their types alone would have them be.
_ANSWER_FIELDS: dict[str, Mend | None] = {
    "text": None,
    "timestamp": as_timestamp,
    "history": _history,
    **dict.fromkeys(("id", "taskId", "contextId", "messageId", "artifactId"), as_id),
}


def _struct_mender(info: inspect.StructType, is_answer: bool) -> Mend:
    reshape = _answer_part if is_answer and info.cls is model.Part else _RESHAPES.get(info.cls)
    bare_list, bare_string = _BARE_LISTS.get(info.cls), _BARE_STRINGS.get(info.cls)
    fields = {field.encode_name: _mender(field.type, is_answer) for field in info.fields}
    if is_answer:
        fields |= {name: each for name, each in _ANSWER_FIELDS.items() if name in fields}

    def mend(value: Any) -> Any:
        if type(value) is not dict:
            name = bare_list if type(value) is list else bare_string if type(value) is str else None
            if name is None:
                return value
            value = {name: value}
        value, mended = respelt(value), {}
        for name, item in (reshape(value) if reshape else value).items():
            if item is not None and name in fields:
                mend_item = fields[name]
                if mend_item is None or (item := mend_item(item)) is not None:
                    mended[name] = item
        return mended

    return mend


def _mender(info: inspect.Type, is_answer: bool) -> Mend | None:
    match info:
        case inspect.StructType():
            return _struct_mender(info, is_answer)
        case inspect.UnionType():
            return _mender(info.types[0], is_answer)
        case inspect.BytesType():
            return (lambda value: _base64(as_bytes(value))) if is_answer else _base64
        case inspect.EnumType():
            return as_state if info.cls is TaskState else as_role
        case inspect.ListType() if each := _mender(info.item_type, is_answer):
            return partial(_mend_answer_list if is_answer else _mend_list, each)
        case inspect.DictType() if is_answer:
            return partial(_mend_answer_object, _mender(info.value_type, is_answer))
    return _COERCIONS.get(type(info)) if is_answer else None


_COERCIONS: dict[type[inspect.Type], Mend] = {
    inspect.StrType: as_text,
    inspect.BoolType: as_truth,
    inspect.IntType: as_count,
}


def _mend_list(each: Mend, items: Any) -> Any:
    return list(map(each, items)) if type(items) is list else items


def _mend_answer_list(each: Mend, items: Any) -> list[Any]:
    return as_list(list(map(each, as_list(items))))


def _mend_answer_object(each: Mend | None, value: Any) -> Json | None:
    items = as_object(value)
    return {key: each(item) for key, item in items.items()} if items and each else items


@cache
def mender(kind: type[msgspec.Struct], is_answer: bool = False) -> Mend:
    """The function that rewrites decoded JSON so that it converts to `kind`.

    In an answer, an optional field of the wrong type is converted, or else left out.
    """
    info = inspect.type_info(kind)
    assert isinstance(info, inspect.StructType)
    return _struct_mender(info, is_answer)


def salvage(value: Any, info: inspect.Type) -> Any:
    """A mended card without the objects that still do not fit `info`, or None if it does not."""
    match info, value:
        case inspect.UnionType(), _:
            return salvage(value, info.types[0])
        case inspect.StructType(), dict():
            types = {field.encode_name: field.type for field in info.fields}
            kept = _kept({key: salvage(item, types[key]) for key, item in value.items()})
            needed = (field.encode_name for field in info.fields if field.required)
            return kept if all(name in kept for name in needed) else None
        case inspect.StructType(), _:
            return None
        case inspect.DictType(), dict() if not isinstance(info.value_type, inspect.AnyType):
            return _kept({key: salvage(item, info.value_type) for key, item in value.items()})
        case inspect.ListType(), list():
            return as_list([salvage(item, info.item_type) for item in value])
    return value


def _kept(json: Json) -> Json:
    return {key: value for key, value in json.items() if value is not None}
