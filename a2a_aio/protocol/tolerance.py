"""What real peers send, rewritten to the 1.0 shape. A2A 0.3 is read here too, by its shape.

Only the protocol's own fields are touched: users' data and metadata pass through as they are.
Whatever cannot be mended is left alone, so that validation names the field.
"""

from __future__ import annotations

import base64
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import msgspec
from msgspec import inspect

from . import card, model, operations
from .lifecycle import LABELS, TaskState
from .model import NULL, Role
from .v03 import SCHEME_TYPES, WRAPPED_DATA, Json

Mend = Callable[[Any], Any]

_STATES: dict[str | int, TaskState] = {
    **dict(enumerate(TaskState)),
    **{state.name.lower(): state for state in TaskState},
    **{label: state for state, label in LABELS.items()},
    "cancelled": TaskState.CANCELED,
}
_ROLES: dict[str | int, Role] = {
    **dict.fromkeys(("user", 1), Role.USER),
    **dict.fromkeys(("agent", "assistant", 2), Role.AGENT),
}
_EVENT_NAMES = {
    "task": "task",
    "message": "message",
    "status-update": "statusUpdate",
    "artifact-update": "artifactUpdate",
}
_WRAPPERS = {*_EVENT_NAMES.values(), "status_update", "artifact_update"}


def _enum(names: dict[str | int, Any], prefix: str) -> Mend:
    def mend(value: Any) -> Any:
        if type(value) is str:
            return names.get(value) or names.get(value.lower().removeprefix(prefix), value)
        return names.get(value, value) if type(value) is int else value

    return mend


_state = _enum(_STATES, "task_state_")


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


def _part(part: Json) -> Json:
    if part.get("text"):
        return part
    if isinstance(file := part.get("file"), dict):
        return part | {
            "raw": _first(file, "bytes", "fileWithBytes"),
            "url": _first(file, "uri", "fileWithUri", "url"),
            "filename": file.get("name"),
            "mediaType": _first(file, "mimeType", "mime_type"),
        }
    data, metadata = part.get("data"), part.get("metadata")
    if isinstance(metadata, dict) and metadata.get(WRAPPED_DATA) and isinstance(data, dict):
        data = data.get("value")
        metadata = {key: value for key, value in metadata.items() if key != WRAPPED_DATA}
        part = part | {"data": data, "metadata": metadata or None}
    if _first(part, "raw", "url", "data") is not None:
        # Beside other content, an empty text is a serializer's default.
        return part | {"text": None} if part.get("text") == "" else part
    if "data" in part and part.get("text") is None and part.get("kind") in (None, "data"):
        return part | {"data": NULL}
    return part


def _agent_message(message: Any) -> Any:
    """Agents' own messages are often a bare string, or lack the fields that a reader can infer."""
    if isinstance(message, str):
        message = {"parts": [{"text": message}]}
    if not isinstance(message, dict):
        return message
    return message | {
        "messageId": _first(message, "messageId", "message_id") or "",
        "role": message.get("role") or Role.AGENT,
        "parts": message.get("parts") or [],
    }


def _status(status: Json) -> Json:
    message = status.get("message")
    if message is not None:
        status = status | {"message": _agent_message(message) if message else None}
    return status if status.get("state") else status | {"state": TaskState.UNSPECIFIED}


def _artifact(artifact: Any, position: int = 0) -> Any:
    if not isinstance(artifact, dict) or (artifact.get("artifactId") and artifact.get("parts")):
        return artifact
    # The stand-in must be the same in each snapshot, or the artifact would read as a new one.
    name = _first(artifact, "artifactId", "artifact_id", "id") or f"artifact-{position}"
    return artifact | {"artifactId": name, "parts": artifact.get("parts") or []}


def _with_error_as_message(json: Json) -> Json:
    status, error = json.get("status"), json.get("error")
    if isinstance(status, str):
        status = {"state": status}
    if error and isinstance(status, dict) and not status.get("message"):
        status = status | {"message": error.get("message") if isinstance(error, dict) else error}
    return json | {"status": status}


def _task(task: Json) -> Json:
    task = _with_error_as_message(task)
    if isinstance(artifacts := task.get("artifacts"), list):
        task["artifacts"] = [_artifact(item, position) for position, item in enumerate(artifacts)]
    if isinstance(history := task.get("history"), list):
        task["history"] = [_agent_message(message) for message in history]
    return task


def _name_of_bare(event: Json) -> str | None:
    """What 1.0 would wrap the event under, if it has come with no wrapper."""
    kind = event.get("kind")
    if isinstance(kind, str) and kind in _EVENT_NAMES:
        return _EVENT_NAMES[kind]
    if "artifact" in event:
        return "artifactUpdate"
    if "status" in event:
        return "task" if "id" in event else "statusUpdate"
    return "message" if "parts" in event else None


def _event(event: Json) -> Json:
    if name := _name_of_bare(event):
        return {name: _agent_message(event) if name == "message" else event}
    return event | {"message": _agent_message(event.get("message"))}


def is_event(json: Json) -> bool:
    """Whether this is meant as an event, readable or not. Pings borrow its words for strings."""
    status = json.get("status")
    if not (isinstance(status, dict) or isinstance(_state(status), TaskState)):
        json = {key: value for key, value in json.items() if key != "status"}
    return bool(_name_of_bare(json)) or any(type(json.get(key)) is dict for key in _WRAPPERS)


def _send_configuration(configuration: Json) -> Json:
    mended = dict(configuration)
    if isinstance(blocking := configuration.get("blocking"), bool):
        mended["returnImmediately"] = not blocking
    elif blocking is not None:
        mended["returnImmediately"] = blocking
    if push := _first(configuration, "pushNotificationConfig", "push_notification_config"):
        mended["taskPushNotificationConfig"] = push
    return mended


def _push_config(config: Json) -> Json:
    inner = _first(config, "pushNotificationConfig", "push_notification_config", "config")
    if not isinstance(inner, dict):
        return config
    return inner | {"taskId": _first(config, "taskId", "task_id", "id")}


def _authentication(login: Json) -> Json:
    schemes = login.get("schemes")
    return login | {"scheme": schemes[0]} if isinstance(schemes, list) and schemes else login


def _push_request(request: Json) -> Json:
    config_id = _first(request, "pushNotificationConfigId", "push_notification_config_id")
    if task_id := _first(request, "taskId", "task_id"):
        return request | {"taskId": task_id, "id": config_id or request.get("id")}
    return request | {"taskId": request.get("id"), "id": config_id}


def _with_requirements(owner: Json) -> Json:
    security = owner.get("security")
    if owner.get("securityRequirements") or not isinstance(security, list):
        return owner
    return owner | {"securityRequirements": security}


def _requirement(requirement: Json) -> Json:
    if "schemes" in requirement:
        return requirement
    return {"schemes": {name: {"list": scopes} for name, scopes in requirement.items()}}


def _scheme(scheme: Json) -> Json:
    for name, kind in SCHEME_TYPES.items():
        if scheme.get("type") == kind and name not in scheme:
            return {name: {"location": scheme.get("in")} | scheme}
    return scheme


def _interface(interface: Any, version: Any) -> Any:
    if not isinstance(interface, dict):
        return interface
    binding = _first(interface, "protocolBinding", "protocol_binding", "transport")
    return interface | {
        "protocolBinding": str(binding or card.JSONRPC),
        "protocolVersion": str(_first(interface, "protocolVersion", "protocol_version") or version),
    }


def _card(json: Json) -> Json:
    version = _first(json, "protocolVersion", "protocol_version")
    listed = _first(json, "supportedInterfaces", "supported_interfaces")
    interfaces = [_interface(item, version or "1.0") for item in _as_list(listed)]
    if not any(isinstance(item, dict) and isinstance(item.get("url"), str) for item in interfaces):
        transport = _first(json, "preferredTransport", "preferred_transport")
        others = _as_list(_first(json, "additionalInterfaces", "additional_interfaces"))
        main = {"url": json.get("url"), "transport": transport}
        interfaces = [_interface(item, version or "0.3") for item in (main, *others)]
    json = _with_requirements(json) | {"supportedInterfaces": interfaces}
    json.pop("supported_interfaces", None)
    capabilities = json.get("capabilities") or {}
    if json.get("supportsAuthenticatedExtendedCard") and isinstance(capabilities, dict):
        json["capabilities"] = {"extendedAgentCard": True} | capabilities
    return json


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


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
    operations.TaskRequest: lambda json: json | {"id": _first(json, "id", "taskId", "task_id")},
    operations.TaskPushNotificationConfig: _push_config,
    operations.AuthenticationInfo: _authentication,
    operations.PushConfigRequest: _push_request,
    card.AgentCard: _card,
    card.AgentSkill: lambda json: _with_requirements({"id": json.get("name")} | json),
    card.AgentProvider: lambda json: {"organization": "", "url": ""} | json,
    card.OAuthFlow: lambda json: json | {"scopes": json.get("scopes") or {}},
    card.SecurityRequirement: _requirement,
    card.SecurityScheme: _scheme,
}
# 0.3 answers with a bare array where 1.0 has an object around it.
_BARE_LISTS: dict[type[Any], str] = {
    operations.ListTasksResponse: "tasks",
    operations.ListPushConfigsResponse: "configs",
}


def _struct_mender(info: inspect.StructType) -> Mend:
    reshape, bare_list = _RESHAPES.get(info.cls), _BARE_LISTS.get(info.cls)
    fields = {
        spelling: (field.encode_name, _mender(field.type))
        for field in info.fields
        for spelling in (field.name, field.encode_name)
    }

    def mend(value: Any) -> Any:
        if type(value) is not dict:
            if not (bare_list and type(value) is list):
                return value
            value = {bare_list: value}
        mended = {}
        for key, item in (reshape(value) if reshape else value).items():
            if item is not None and key in fields:
                name, mend_item = fields[key]
                # Of two spellings, an empty one never hides the other.
                if item or name not in mended:
                    mended[name] = mend_item(item) if mend_item else item
        return mended

    return mend


def _mender(info: inspect.Type) -> Mend | None:
    match info:
        case inspect.StructType():
            return _struct_mender(info)
        case inspect.UnionType():
            return _mender(info.types[0])
        case inspect.BytesType():
            return _base64
        case inspect.EnumType() if info.cls is TaskState:
            return _state
        case inspect.EnumType():
            return _enum(_ROLES, "role_")
        case inspect.ListType() if each := _mender(info.item_type):
            return partial(_mend_list, each)
        case inspect.DictType() if each := _mender(info.value_type):
            return partial(_mend_dict, each)
    return None


def _mend_list(each: Mend, items: Any) -> Any:
    return list(map(each, items)) if type(items) is list else items


def _mend_dict(each: Mend, items: Any) -> Any:
    return {key: each(item) for key, item in items.items()} if type(items) is dict else items


@cache
def mender(kind: type[msgspec.Struct]) -> Mend:
    """The function that rewrites decoded JSON so that it converts to `kind`."""
    info = inspect.type_info(kind)
    assert isinstance(info, inspect.StructType)
    return _struct_mender(info)


def salvage(value: Any, info: inspect.Type) -> Any:
    """Mended JSON without the pieces that still do not fit `info`, or None if nothing does."""
    match info, value:
        case inspect.UnionType(), _:
            return salvage(value, info.types[0])
        case inspect.StructType(), dict():
            types = {field.encode_name: field.type for field in info.fields}
            kept = _kept({key: salvage(item, types[key]) for key, item in value.items()})
            needed = (field.encode_name for field in info.fields if field.required)
            return kept if all(name in kept for name in needed) else None
        case inspect.DictType(), dict() if not isinstance(info.value_type, inspect.AnyType):
            return _kept({key: salvage(item, info.value_type) for key, item in value.items()})
        case inspect.ListType(), _:
            items = (salvage(item, info.item_type) for item in _as_list(value) or [value])
            return [item for item in items if item is not None]
        case inspect.StrType(), str() | int() | float():
            return str(value)
        case inspect.BoolType(), bool() | "true" | "false":
            return value in (True, "true")
        case inspect.DictType(), dict():
            return value
    return None


def _kept(json: Json) -> Json:
    return {key: value for key, value in json.items() if value is not None}
