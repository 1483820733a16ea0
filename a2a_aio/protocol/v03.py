"""Writes protocol objects in the shape of A2A 0.3. `tolerance` reads that shape back."""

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
    SendMessageConfiguration,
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


class _Shape(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """What is written for each chunk or call is a Struct: it is cheaper than a dict."""


class _TextPart(_Shape, tag_field="kind", tag="text"):
    text: str
    metadata: Json | None = None


class _Message(_Shape, tag_field="kind", tag="message"):
    message_id: str
    role: str
    parts: list[Any]
    context_id: str | None = None
    task_id: str | None = None
    metadata: Json | None = None
    extensions: list[str] = []
    reference_task_ids: list[str] = []


class _Artifact(_Shape):
    artifact_id: str
    parts: list[Any]
    name: str | None = None
    description: str | None = None
    metadata: Json | None = None
    extensions: list[str] = []


class _Status(_Shape):
    state: str
    message: _Message | None = None
    timestamp: str | None = None


class _Task(_Shape, tag_field="kind", tag="task"):
    id: str
    context_id: str
    status: _Status
    artifacts: list[_Artifact] = []
    history: list[_Message] = []
    metadata: Json | None = None


class _ArtifactUpdate(_Shape, tag_field="kind", tag="artifact-update"):
    task_id: str
    context_id: str
    artifact: _Artifact
    append: bool = False
    last_chunk: bool = False
    metadata: Json | None = None


def _present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _part(part: Part) -> _TextPart | Json:
    if part.text is not None:
        return _TextPart(part.text, part.metadata)
    metadata = part.metadata
    out: Json
    if part.data is None:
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


def _parts(parts: list[Part]) -> list[Any]:
    # One part is the usual case, and a loop would cost more than the part does.
    return [_part(parts[0])] if len(parts) == 1 else list(map(_part, parts))


def _message(message: Message) -> _Message:
    return _Message(
        message.message_id,
        "user" if message.role is Role.USER else "agent",
        _parts(message.parts),
        message.context_id,
        message.task_id,
        message.metadata,
        message.extensions,
        message.reference_task_ids,
    )


def _artifact(artifact: Artifact) -> _Artifact:
    return _Artifact(
        artifact.artifact_id,
        _parts(artifact.parts),
        artifact.name,
        artifact.description,
        artifact.metadata,
        artifact.extensions,
    )


def _status(status: TaskStatus) -> _Status:
    message = None if status.message is None else _message(status.message)
    return _Status(LABELS[status.state], message, status.timestamp)


def _task(task: Task) -> _Task:
    return _Task(
        task.id,
        task.context_id or "",
        _status(task.status),
        list(map(_artifact, task.artifacts)),
        list(map(_message, task.history)),
        task.metadata,
    )


def _status_update(event: TaskStatusUpdateEvent) -> Json:
    return _present(
        kind="status-update",
        taskId=event.task_id,
        contextId=event.context_id or "",
        status=_status(event.status),
        final=event.status.state in CLOSING,
        metadata=event.metadata,
    )


def _artifact_update(event: TaskArtifactUpdateEvent) -> _ArtifactUpdate:
    return _ArtifactUpdate(
        event.task_id,
        event.context_id or "",
        _artifact(event.artifact),
        event.append,
        event.last_chunk,
        event.metadata,
    )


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
    given = request.configuration or SendMessageConfiguration()
    push = given.task_push_notification_config
    configuration = _present(
        # Always said: with `blocking` absent, some 0.3 servers wait and others do not.
        blocking=not given.return_immediately,
        # Required before 0.3, and fasta2a still answers 500 without it.
        acceptedOutputModes=given.accepted_output_modes,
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
