"""How `serve` writes its log."""

import argparse
import json
import logging
from datetime import UTC, datetime

from .terminal import note

_LEVELS = ("debug", "info", "warning", "error")
_TEXT = "%(asctime)s %(levelname)s %(name)s: %(message)s"
# What every record has. Any other attribute is a field that someone gave as `extra`.
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("log").add_argument
    add(
        "--log-level",
        type=str.lower,
        choices=_LEVELS,
        help="of this library's lines; default: info",
    )
    add("--log-format", choices=("text", "json"), help="default: text")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD}
        return json.dumps(fields | line, default=str)


def configure(args: argparse.Namespace) -> None:
    """A module's own set-up stands, but for what a flag says."""
    root, ours = logging.getLogger(), logging.getLogger("a2a_aio")
    is_set_up = bool(root.handlers or ours.handlers or ours.level)
    handler = logging.StreamHandler()
    handler.setFormatter(
        _JsonFormatter() if args.log_format == "json" else logging.Formatter(_TEXT)
    )
    logging.basicConfig(handlers=[handler], force=args.log_format is not None)
    if args.log_level or not is_set_up:
        ours.setLevel((args.log_level or "info").upper())
    logging.captureWarnings(args.log_format == "json")


def announce(text: str) -> None:
    """A line for whoever has started the command. In a log of JSON it is JSON too."""
    for handler in logging.getLogger().handlers:
        if isinstance(handler.formatter, _JsonFormatter):
            fields = {"name": "a2a_aio.cli", "levelname": "INFO", "msg": text}
            handler.handle(logging.makeLogRecord(fields))
            return
    note(text)
