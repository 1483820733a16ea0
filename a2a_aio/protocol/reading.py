"""Reads JSON into protocol objects: strictly first, and tolerantly only when that fails."""

import re
from array import array
from codecs import BOM_UTF8
from contextlib import suppress
from functools import cache
from itertools import accumulate
from json import loads
from typing import Any

import msgspec

from .card import AgentCard
from .errors import InvalidParamsError, ParseError
from .tolerance import mender, salvage

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_SEARCH_FROM_BYTES = 64 * 1024

_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_SURROGATE = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))


@cache
def _decoder(kind: type[Any]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def parse(document: bytes | msgspec.Raw) -> Any:
    """Any JSON. Raises `ParseError`."""
    json = bytes(document).removeprefix(BOM_UTF8)
    try:
        return msgspec.json.decode(json)
    except (ValueError, RecursionError) as error:
        if (mended := without_lone_surrogates(json)) is not json:
            return parse(mended)
        raise ParseError(f"the body is not valid JSON: {error}") from error


def parse_answer(document: bytes) -> Any:
    """As `parse`, but takes the NaN and Infinity that Python's own `json` writes."""
    try:
        return parse(document)
    except ParseError:
        with suppress(ValueError, RecursionError):
            return loads(without_lone_surrogates(document))
        raise


def without_lone_surrogates(json: bytes) -> bytes:
    """With U+FFFD for each half of a pair, which JavaScript writes when it has cut an emoji.

    Gives the same object if there is none.
    """
    # Once escaped backslashes are spelt another way, each backslash begins an escape.
    mended, count = _LONE_SURROGATE.subn(rb"\\ufffd", json.replace(rb"\\", rb"\u005c"))
    return mended if count else json


def convert[S: msgspec.Struct](json: Any, kind: type[S], is_answer: bool = False) -> S:
    """Decoded JSON of either version as `kind`. Raises `InvalidParamsError`, naming the field.

    What an agent has sent `is_answer`, and is read more leniently than a request.
    """
    try:
        # Lax, because ProtoJSON may write an integer as "5" or 5.0.
        return msgspec.convert(mender(kind, is_answer)(json), kind, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidParamsError(str(error)) from error


def read[S: msgspec.Struct](
    document: bytes | msgspec.Raw, kind: type[S], is_answer: bool = False
) -> S:
    """JSON text of either version as `kind`. Raises `ParseError` or `InvalidParamsError`."""
    try:
        value: S = _decoder(kind).decode(document)
    except ValueError, RecursionError:
        return convert(parse(document), kind, is_answer)
    return value


def convert_card(json: Any) -> AgentCard:
    """Published cards are sloppy, so a field that cannot be read is left out."""
    usable = salvage(mender(AgentCard, is_answer=True)(json), msgspec.inspect.type_info(AgentCard))
    if usable is None:
        raise InvalidParamsError("an agent card must be a JSON object")
    return msgspec.convert(usable, AgentCard)


def _openings_in(document: bytes, limit: int) -> int:
    """Counts up to just past `limit`. In a large file, `find` is far quicker than `count`."""
    if len(document) < _SEARCH_FROM_BYTES:
        return document.count(b"{") + document.count(b"[")
    count = 0
    for opening in b"{[":
        position = -1
        while count <= limit and (position := document.find(opening, position + 1)) >= 0:
            count += 1
    return count


def nests_deeper(document: bytes, limit: int) -> bool:
    """Whether JSON text nests past `limit` levels. Takes linear time and does not parse."""
    if _openings_in(document, limit) <= limit:
        return False
    unescaped = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Dropping `""` keeps every other quote's role, and leaves few strings to split at.
    structure = unescaped.translate(_DEPTH_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    steps = array("b", b"".join(structure.split(b'"')[::2]))
    return max(accumulate(steps), default=0) > limit
