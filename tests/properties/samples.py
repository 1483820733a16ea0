"""Seeded random protocol objects and JSON."""

import copy
import random
from functools import cache

from msgspec import inspect

from a2a_aio import Part, TaskState
from a2a_aio.protocol.card import OAuthFlow, OAuthFlows, SecurityScheme
from a2a_aio.protocol.model import NULL, StreamResponse

WORDS = ["a", "soup", "né", "日本語", "🍲", "a b", 'q"\\', "x\ny\r", "\u2028", "\0", "%2F", "0"]
# Users' data may look like the protocol's own fields, and must not be read as them.
KEYS = [*WORDS, "", "kind", "text", "parts", "message_id", "status", "value", "file"]
SCALARS = [None, True, False, 0, 1, -1, 2**31, 2**53 + 1, -(2**63), 0.5, 3.0, 1e300, ""]

CONTENT = ("text", "raw", "url", "data")
ONE_OF = (StreamResponse, SecurityScheme, OAuthFlows)
FLOW_URLS = {
    "authorization_code": ["authorization_url", "token_url"],
    "client_credentials": ["token_url"],
    "implicit": ["authorization_url"],
    "password": ["token_url"],
    "device_code": ["device_authorization_url", "token_url"],
}


class Samples(random.Random):
    """`always` and `never` name the optional fields to set and to leave out, as `Type.field`."""

    always = never = frozenset()

    def word(self):
        return "".join(self.choices(WORDS, k=self.randint(1, 3)))

    def json(self, depth=3):
        match self.randrange(4 if depth else 2):
            case 0:
                return self.choice(SCALARS)
            case 1:
                return self.word()
            case 2:
                return [self.json(depth - 1) for _ in range(self.randrange(3))]
        return self.json_object(depth - 1)

    def json_object(self, depth=2):
        return {self.choice(KEYS): self.json(depth) for _ in range(self.randrange(4))}

    def mutant(self, json, values):
        """A copy with one piece dropped, renamed, wrapped or replaced, perhaps from `values`."""
        root = [copy.deepcopy(json)]
        owner, key = self.choice(list(_places(root)))
        match self.randrange(6):
            case 0 if owner is not root:
                del owner[key]
            case 1 if isinstance(owner, dict):
                owner[self.choice(KEYS)] = owner.pop(key)
            case 2:
                owner[key] = [owner[key]]
            case 3:
                owner[key] = self.json()
            case _:
                owner[key] = copy.deepcopy(self.choice(values))
        return root[0]

    def of(self, kind):
        return self._value(_type_info(kind))

    def _value(self, info):
        match info:
            case inspect.StructType():
                return self._struct(info)
            case inspect.UnionType():
                return self._value(info.types[0])
            case inspect.ListType():
                return [self._value(info.item_type) for _ in range(self.randint(1, 2))]
            case inspect.DictType(value_type=inspect.AnyType()):
                return self.json_object()
            case inspect.DictType():
                return {self.word(): self._value(info.value_type)}
            case inspect.EnumType():
                return self.choice([item for item in info.cls if item is not TaskState.UNSPECIFIED])
            case inspect.IntType():
                return self.choice([0, 1, 50, 2**31 - 1])
            case inspect.BoolType():
                return self.random() < 0.5
            case inspect.BytesType():
                return self.randbytes(self.randrange(8))
            case inspect.AnyType():
                return NULL if (data := self.json()) is None else data
        assert isinstance(info, inspect.StrType), info
        return self.word()

    def _struct(self, info):
        kind = info.cls
        fields = {
            field.name: field
            for field in info.fields
            if f"{kind.__name__}.{field.name}" not in self.never
        }
        if kind in ONE_OF:
            names = [self.choice(list(fields))]
        else:
            names = [
                name
                for name, field in fields.items()
                if field.required or f"{kind.__name__}.{name}" in self.always or self.random() < 0.5
            ]
        if kind is OAuthFlows:
            urls = {url: self.word() for url in FLOW_URLS[names[0]]}
            return kind(**{names[0]: OAuthFlow({self.word(): self.word()}, **urls)})
        if kind is Part:
            names = [self.choice(CONTENT), *[name for name in names if name not in CONTENT]]
        values = {name: self._field(fields[name]) for name in names}
        return self.part(**values) if kind is Part else kind(**values)

    def part(self, **fields):
        return Part(**fields)

    def _field(self, field):
        if "timestamp" in field.name:
            return f"20{self.randint(10, 99)}-02-03T04:05:06.{self.randint(100, 999)}Z"
        if field.name == "location":
            return self.choice(["header", "query", "cookie"])
        if field.name == "text" and self.random() < 0.2:
            return ""
        return self._value(field.type)


_type_info = cache(inspect.type_info)


def _places(owner):
    for key in range(len(owner)) if isinstance(owner, list) else owner:
        yield owner, key
        if isinstance(owner[key], list | dict):
            yield from _places(owner[key])
