"""The protocol's names and enum values, as other languages' serializers spell them."""

import re
from collections.abc import Callable
from typing import Any

from . import card, model, operations
from .lifecycle import LABELS, TaskState
from .model import Role
from .v03 import Json

_NOT_LETTER_OR_DIGIT = re.compile("[^a-z0-9]")


def _folded(name: str) -> str:
    return _NOT_LETTER_OR_DIGIT.sub("", name.lower())


# Those of JSON-RPC, of A2A 0.3, and of drafts and dialects that are still in use.
_OTHER_NAMES = (
    *("jsonrpc", "result", "error", "kind", "type", "final", "content", "config", "blocking"),
    *("file", "bytes", "uri", "mimeType", "fileWithBytes", "fileWithUri"),
    *("pushNotificationConfig", "pushNotificationConfigId"),
    *("transport", "preferredTransport", "additionalInterfaces", "security", "in"),
    "supportsAuthenticatedExtendedCard",
)
_NAMES = frozenset(_OTHER_NAMES).union(
    *(
        kind.__struct_encode_fields__
        for module in (model, card, operations)
        for kind in vars(module).values()
        if isinstance(kind, type) and issubclass(kind, model.Model)
    )
)
_BY_FOLDED = {_folded(name): name for name in _NAMES}


def respelt(json: Json) -> Json:
    """With `task_id`, `TaskID` or `task-id` as `taskId`. Its values are not looked into."""
    if json.keys() <= _NAMES:
        return json
    named = {key: value for key, value in json.items() if key in _NAMES}
    for key, value in json.items():
        # Keys such as `_id` and `$id` are a database's or a serializer's own.
        name = _BY_FOLDED.get(_folded(key), key) if key[:1].isalpha() else key
        # The protocol's own spelling wins, unless its value is empty.
        if named.get(name) is None or (value and not named[name]):
            named[name] = value
    return named


def _enum_reader(names: dict[str, Any], prefix: str) -> Callable[[Any], Any]:
    """What it cannot read it gives back, so that validation names the field."""
    by_folded = {_folded(name): member for name, member in names.items()}

    def read(value: Any) -> Any:
        if not (type(value) is str or (type(value) is int and value >= 0)):
            return value
        text = str(value)
        return names.get(text) or by_folded.get(_folded(text).removeprefix(prefix), value)

    return read


as_state = _enum_reader(
    {
        **{str(number): state for number, state in enumerate(TaskState)},
        **{state.name: state for state in TaskState},
        **{label: state for state, label in LABELS.items()},
        "cancelled": TaskState.CANCELED,
    },
    "taskstate",
)
as_role = _enum_reader(
    {
        **dict.fromkeys(("user", "human", "1"), Role.USER),
        **dict.fromkeys(("agent", "assistant", "2"), Role.AGENT),
    },
    "role",
)
