"""Files as parts of a message, and parts of an answer as files."""

import argparse
import mimetypes
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..protocol.errors import ParseError, UsageError
from ..protocol.model import NULL, Part
from ..protocol.reading import parse
from .values import not_empty

MAX_SENT_BYTES = 128 * 2**20
# Of the 255 bytes that file systems allow, with room for an extension and a number.
_STEM_BYTES = 180
_EXTENSION = re.compile(r"\.[A-Za-z0-9]{1,16}\Z")
_NOT_PORTABLE = '<>:"|?*'
_WINDOWS_DEVICE = re.compile(r"(CON(IN\$|OUT\$)?|PRN|AUX|NUL|(COM|LPT)[\d¹²³]) *(\.|\Z)", re.I)


def _read(path: Path, room: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(room + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > room:
        raise UsageError(f"{path} takes the message past the limit of {MAX_SENT_BYTES >> 20} MiB")
    return content


def file_parts(paths: Iterable[Path]) -> list[Part]:
    parts, room = [], MAX_SENT_BYTES
    for path in paths:
        content = _read(path, room)
        room -= len(content)
        name = os.fsencode(path.name).decode(errors="replace")
        kind, packing = mimetypes.guess_type(f"./{name}")
        media_type = kind if kind and not packing else "application/octet-stream"
        parts.append(Part(raw=content, filename=name, media_type=media_type))
    return parts


def data_part(value: str, flag: str = "--data") -> Part:
    """JSON, or `@` and the file that holds it."""
    path = value[1:] if value.startswith("@") else None
    try:
        data = parse(_read(Path(path), MAX_SENT_BYTES) if path else os.fsencode(value))
    except ParseError as error:
        raise UsageError(f"{path or flag} is not UTF-8 JSON: {error.__cause__}") from error
    return Part(data=NULL if data is None else data, media_type="application/json")


def json_object(value: str, flag: str) -> dict[str, Any]:
    data = data_part(value, flag).data
    if not isinstance(data, dict):
        raise UsageError(f"{flag} must be a JSON object")
    return data


def add_message_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--skill", type=not_empty, metavar="ID", help="the skill to use, from the agent's card")
    add("--metadata", metavar="JSON", help="the request's metadata, or @FILE")


def metadata_in(args: argparse.Namespace) -> dict[str, Any] | None:
    return None if args.metadata is None else json_object(args.metadata, "--metadata")


def add_out_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FOLDER", type=Path, help="save the answer's files here")


def _safe_name(part: Part) -> tuple[str, str]:
    """A stem and an extension that name a plain, visible file on any system."""
    last = (part.filename or "").replace("\\", "/").rpartition("/")[2]
    name = "".join(c if c.isprintable() and c not in _NOT_PORTABLE else "_" for c in last)
    # A leading dot would make a settings file, and a leading dash a flag.
    name = name.lstrip(".- ").rstrip(". ")
    if not name:
        media_type = (part.media_type or "").partition(";")[0].strip()
        return "file", mimetypes.guess_extension(media_type) or ""
    stem = _EXTENSION.sub("", name)
    short = stem.encode()[:_STEM_BYTES].decode(errors="ignore")
    return f"_{short}" if _WINDOWS_DEVICE.match(name) else short, name[len(stem) :]


class Folder:
    """Made before anything is sent, so that no answer is lost for want of a place."""

    def __init__(self, path: Path) -> None:
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make the folder {path}: {error.strerror}") from error
        if not os.access(path, os.W_OK | os.X_OK):
            raise UsageError(f"cannot write in {path}")
        self._path = path
        self._tries: Counter[tuple[str, str]] = Counter()

    def save(self, part: Part) -> Path:
        stem, extension = name = _safe_name(part)
        while True:
            self._tries[name] += 1
            number = f"-{self._tries[name]}" if self._tries[name] > 1 else ""
            path = self._path / f"{stem}{number}{extension}"
            try:
                # "x" refuses whatever has the name, even a link that leads nowhere.
                file = path.open("xb")
            except FileExistsError:
                continue
            try:
                with file:
                    file.write(part.raw or b"")
            except BaseException:
                path.unlink()
                raise
            return path
