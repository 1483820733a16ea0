"""Writes protocol objects in the shape of A2A 0.3. `tolerance` reads that shape back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec

from .card import JSONRPC, AgentCard, AgentSkill, SecurityRequirement
from .lifecycle import CLOSING, LABELS, UNSUCCESSFUL
from .model import (
    Artifact,
    Message,
    Part,
    Role,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from .operations import (
    Empty,
    ExtendedCardRequest,
    ListPushConfigsResponse,
    ListTasksRequest,
    ListTasksResponse,
    PushConfigRequest,
    SendMessageRequest,
    TaskPushNotificationConfig,
    TaskRequest,
)

Json = dict[str, Any]

# 0.3 data must be an object. The official SDKs wrap other values and mark the part like this.
WRAPPED_DATA = "data_part_compat"

SCHEME_TYPES = {
    "apiKeySecurityScheme": "apiKey",
    "httpAuthSecurityScheme": "http",
    "oauth2SecurityScheme": "oauth2",
    "openIdConnectSecurityScheme": "openIdConnect",
    "mtlsSecurityScheme": "mutualTLS",
}


def _present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _part(part: Part) -> Json:
    metadata = part.metadata
    out: Json
    if part.text is not None:
        out = {"kind": "text", "text": part.text}
    elif part.data is None:
        file = _present(bytes=part.raw, uri=part.url, name=part.filename, mimeType=part.media_type)
        out = {"kind": "file", "file": file}
    elif isinstance(part.data, dict) or msgspec.json.encode(part.data).startswith(b"{"):
        out = {"kind": "data", "data": part.data}
    else:
        out = {"kind": "data", "data": {"value": part.data}}
        metadata = {**(metadata or {}), WRAPPED_DATA: True}
    if metadata is not None:
        out["metadata"] = metadata
    return out


def _message(message: Message) -> Json:
    out: Json = {
        "kind": "message",
        "messageId": message.message_id,
        "role": "user" if message.role is Role.USER else "agent",
        "parts": [_part(part) for part in message.parts],
    }
    if message.context_id is not None:
        out["contextId"] = message.context_id
    if message.task_id is not None:
        out["taskId"] = message.task_id
    if message.metadata is not None:
        out["metadata"] = message.metadata
    if message.extensions:
        out["extensions"] = message.extensions
    if message.reference_task_ids:
        out["referenceTaskIds"] = message.reference_task_ids
    return out


def _artifact(artifact: Artifact) -> Json:
    out: Json = {"artifactId": artifact.artifact_id, "parts": list(map(_part, artifact.parts))}
    if artifact.name is not None:
        out["name"] = artifact.name
    if artifact.description is not None:
        out["description"] = artifact.description
    if artifact.metadata is not None:
        out["metadata"] = artifact.metadata
    if artifact.extensions:
        out["extensions"] = artifact.extensions
    return out


def _status(status: TaskStatus) -> Json:
    out: Json = {"state": LABELS[status.state]}
    if status.message is not None:
        out["message"] = _message(status.message)
    if status.timestamp is not None:
        out["timestamp"] = status.timestamp
    return out


def _task(task: Task) -> Json:
    out: Json = {
        "kind": "task",
        "id": task.id,
        "contextId": task.context_id or "",
        "status": _status(task.status),
    }
    if task.artifacts:
        out["artifacts"] = list(map(_artifact, task.artifacts))
    if task.history:
        out["history"] = list(map(_message, task.history))
    if task.metadata is not None:
        out["metadata"] = task.metadata
    return out


def _status_update(event: TaskStatusUpdateEvent) -> Json:
    return _present(
        kind="status-update",
        taskId=event.task_id,
        contextId=event.context_id or "",
        status=_status(event.status),
        final=event.status.state in CLOSING,
        metadata=event.metadata,
    )


def _artifact_update(event: TaskArtifactUpdateEvent) -> Json:
    out: Json = {
        "kind": "artifact-update",
        "taskId": event.task_id,
        "contextId": event.context_id or "",
        "artifact": _artifact(event.artifact),
    }
    if event.append:
        out["append"] = True
    if event.last_chunk:
        out["lastChunk"] = True
    if event.metadata is not None:
        out["metadata"] = event.metadata
    return out


def closing(event: TaskStatusUpdateEvent, task: Task) -> Json:
    """A stream's last event, with the answer and the error for consumers that read no other."""
    out = _status_update(event)
    artifacts = [
        _artifact(msgspec.structs.replace(artifact, parts=parts))
        for artifact in task.artifacts
        if (parts := [part for part in artifact.parts if part.text is not None])
    ]
    if artifacts:
        out["artifacts"] = artifacts
    if task.state in UNSUCCESSFUL:
        out["error"] = {"message": task.status.text or f"The task was {task.state.label}."}
    return out


def _webhook(config: TaskPushNotificationConfig) -> Json:
    login = config.authentication
    return _present(
        id=config.id,
        url=config.url,
        token=config.token,
        authentication=login and _present(schemes=[login.scheme], credentials=login.credentials),
    )


def _push_config(config: TaskPushNotificationConfig) -> Json:
    return _present(taskId=config.task_id, pushNotificationConfig=_webhook(config))


def _send_request(request: SendMessageRequest) -> Json:
    # Always said: with `blocking` absent, some 0.3 servers wait and others do not.
    configuration: Json = {"blocking": True}
    if given := request.configuration:
        push = given.task_push_notification_config
        configuration = _present(
            blocking=not given.return_immediately,
            acceptedOutputModes=given.accepted_output_modes or None,
            historyLength=given.history_length,
            pushNotificationConfig=push and _webhook(push),
        )
    return _present(
        message=_message(request.message), configuration=configuration, metadata=request.metadata
    )


def _list_request(request: ListTasksRequest) -> Json:
    out: Json = msgspec.to_builtins(request)
    return out | _present(status=request.status and LABELS[request.status])


def _list_response(page: ListTasksResponse) -> Json:
    return {
        "tasks": list(map(_task, page.tasks)),
        "nextPageToken": page.next_page_token,
        "pageSize": page.page_size,
        "totalSize": page.total_size,
    }


def _security(requirements: list[SecurityRequirement]) -> list[Json]:
    return [{name: scopes.items for name, scopes in need.schemes.items()} for need in requirements]


def add_card_fields(out: Json, card: AgentCard) -> Json:
    """Adds what a 0.3 client reads to a card's 1.0 JSON, so that one card serves both."""
    interfaces = [
        {"url": interface.url, "transport": interface.protocol_binding}
        for interface in card.supported_interfaces
        if interface.protocol_version.startswith("0.3")
    ]
    preferred = interfaces[0] if interfaces else {"url": card.url, "transport": JSONRPC}
    out |= {
        "protocolVersion": "0.3.0",
        "url": preferred["url"],
        "preferredTransport": preferred["transport"],
        "additionalInterfaces": interfaces,
    }
    if card.capabilities.extended_agent_card:
        out["supportsAuthenticatedExtendedCard"] = True
    owners: list[AgentCard | AgentSkill] = [card, *card.skills]
    for json, owner in zip([out, *out.get("skills", [])], owners, strict=True):
        if owner.security_requirements:
            json["security"] = _security(owner.security_requirements)
    for scheme in out.get("securitySchemes", {}).values():
        for kind, fields in list(scheme.items()):
            scheme["type"] = SCHEME_TYPES[kind]
            scheme |= {"in" if name == "location" else name: fields[name] for name in fields}
    return out


WRITERS: dict[type[Any], Callable[[Any], Any]] = {
    Task: _task,
    Message: _message,
    TaskStatusUpdateEvent: _status_update,
    TaskArtifactUpdateEvent: _artifact_update,
    StreamResponse: lambda response: write(response.event),
    SendMessageRequest: _send_request,
    TaskRequest: lambda request: _present(
        id=request.id, historyLength=request.history_length, metadata=request.metadata
    ),
    ListTasksRequest: _list_request,
    ListTasksResponse: _list_response,
    TaskPushNotificationConfig: _push_config,
    PushConfigRequest: lambda request: _present(
        id=request.task_id, pushNotificationConfigId=request.id
    ),
    ListPushConfigsResponse: lambda page: list(map(_push_config, page.configs)),
    ExtendedCardRequest: lambda _: {},
    Empty: lambda _: None,
    AgentCard: lambda card: add_card_fields(msgspec.to_builtins(card), card),
}


def write(value: Any) -> Any:
    """Any event, parameters or result, ready for the JSON encoder."""
    return WRITERS[type(value)](value)
