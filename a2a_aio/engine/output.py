"""Turns what a handler makes into protocol objects that are safe to share, send and store."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from ..protocol.data import encode_for_sending
from ..protocol.errors import InvalidParamsError, UsageError
from ..protocol.model import (
    NOT_DATA,
    NULL,
    Artifact,
    Message,
    Part,
    Role,
    TaskArtifactUpdateEvent,
    as_parts,
    is_list_of_parts,
)
from ..protocol.reading import nests_deeper, read

# An event or a task puts its own levels around the content.
_WRAPPING_LEVELS = 8
# Of those, an artifact update takes four.
_LEVELS_LEFT_FOR_DATA = _WRAPPING_LEVELS - 4
_NOT_DATA = (*NOT_DATA, Artifact, TaskArtifactUpdateEvent)


def checked_copy[M: (Message, TaskArtifactUpdateEvent)](value: M, max_nesting: int) -> M:
    """A copy that the handler cannot change later."""
    copy: M = _through_json(value, partial(read, kind=type(value)), max_nesting, _WRAPPING_LEVELS)
    return copy


def _through_json(
    value: Any, decode: Callable[[bytes], Any], max_nesting: int, more_levels: int
) -> Any:
    """Finds what cannot be sent now, while the fault is still the handler's."""
    try:
        json = encode_for_sending(value)
        if nests_deeper(json, max_nesting + more_levels):
            raise UsageError(f"it nests deeper than the limit of {max_nesting} levels")
        return decode(json)
    except (TypeError, ValueError, RecursionError, InvalidParamsError) as error:
        raise UsageError(f"the handler's output cannot be sent: {error}") from error


def _checked_update(event: TaskArtifactUpdateEvent, max_nesting: int) -> TaskArtifactUpdateEvent:
    """As `checked_copy`, but files cannot change or fail, so they are spared base64."""
    parts = event.artifact.parts
    files = {n: part.raw for n, part in enumerate(parts) if type(getattr(part, "raw", 0)) is bytes}
    if not files:
        return checked_copy(event, max_nesting)
    emptied = [replace(part, raw=b"") if n in files else part for n, part in enumerate(parts)]
    hollow = replace(event, artifact=replace(event.artifact, parts=emptied))
    copy = checked_copy(hollow, max_nesting)
    for position, raw in files.items():
        copy.artifact.parts[position] = replace(copy.artifact.parts[position], raw=raw)
    return copy


def holds_artifacts(item: Any) -> bool:
    """Whether this is a list of outputs, which as data would be of no use to a caller."""
    kinds = (Artifact, TaskArtifactUpdateEvent)
    return isinstance(item, list | tuple) and any(isinstance(each, kinds) for each in item)


def artifact_update(
    item: Any, task_id: str, context_id: str | None, max_nesting: int
) -> TaskArtifactUpdateEvent:
    """Output other than plain text, as an artifact of its own that the handler cannot change."""
    if not (isinstance(item, _NOT_DATA) or is_list_of_parts(item)):
        # The commonest kind needs only its data copied, and not all that we put around it.
        data = _through_json(item, msgspec.json.decode, max_nesting, _LEVELS_LEFT_FOR_DATA)
        part = Part(data=NULL if data is None else data, media_type="application/json")
        return TaskArtifactUpdateEvent(
            task_id=task_id, context_id=context_id, artifact=Artifact(parts=[part]), last_chunk=True
        )
    if isinstance(item, TaskArtifactUpdateEvent):
        event = item
    else:
        artifact = item if isinstance(item, Artifact) else Artifact(parts=as_parts(item))
        event = TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True)
    if not event.artifact.parts:
        raise UsageError("an artifact needs at least one part")
    return _checked_update(replace(event, task_id=task_id, context_id=context_id), max_nesting)


def agent_message(
    message: Message, task_id: str | None, context_id: str | None, max_nesting: int
) -> Message:
    if not message.parts:
        raise UsageError("a message needs at least one part")
    message = replace(message, role=Role.AGENT, task_id=task_id, context_id=context_id)
    return checked_copy(message, max_nesting)
