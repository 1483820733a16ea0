"""About how many bytes of JSON some content is, found without encoding its files or its text."""

from msgspec.structs import replace

from .model import Artifact, Message, Part, Task
from .wire import encode

# Field names, and a message's role and the ids of its task.
_MESSAGE_BYTES, _ARTIFACT_BYTES = 150, 30

# The slowest upload that either side waits for.
SLOWEST_BYTES_A_SECOND = 100_000


def part_bytes(part: Part) -> int:
    """Plain text counts alone, since its chunks join up."""
    if (text := part.text) is not None and not part.metadata:
        return len(text) if text.isascii() else len(text.encode())
    if part.raw is not None:
        return len(part.raw) * 4 // 3 + len(encode(replace(part, raw=b"")))
    return len(encode(part))


def artifact_bytes(artifact: Artifact) -> int:
    size = _ARTIFACT_BYTES + len(artifact.artifact_id)
    for part in artifact.parts:
        size += part_bytes(part)
    if artifact.name or artifact.description or artifact.metadata or artifact.extensions:
        size += len(encode(replace(artifact, artifact_id="", parts=[])))
    return size


def message_bytes(message: Message) -> int:
    size = _MESSAGE_BYTES + len(message.message_id)
    for part in message.parts:
        size += part_bytes(part)
    if (
        len(message.parts) > 1
        or message.metadata
        or message.extensions
        or message.reference_task_ids
    ):
        others = message.metadata, message.extensions, message.reference_task_ids
        size += len(encode(others)) + 12 * len(message.parts)
    return size


def task_bytes(task: Task) -> int:
    messages = [*task.history, task.status.message] if task.status.message else task.history
    return sum(map(message_bytes, messages)) + sum(map(artifact_bytes, task.artifacts))
