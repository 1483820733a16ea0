"""Ids and timestamps."""

import os
import re
import time
from datetime import UTC, datetime
from functools import lru_cache


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def new_id() -> str:
    """A version 7 UUID: its 72 random bits are the secret, its time keeps indexes cheap."""
    digits = f"{time.time_ns() // 1_000_000:012x}{os.urandom(9).hex()}"
    return f"{digits[:8]}-{digits[8:12]}-7{digits[12:15]}-8{digits[15:18]}-{digits[18:]}"


def time_of_id(made: str) -> int | None:
    """When `new_id` made it, in milliseconds since the epoch. None for any other id."""
    is_ours = re.fullmatch(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f-]{21}", made)
    return int(made[:8] + made[9:13], 16) if is_ours else None


@lru_cache(maxsize=8)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


@lru_cache(maxsize=2)
def format_timestamp(ms: int) -> str:
    """UTC with milliseconds, the one form that the specification asks for."""
    return f"{_second(ms // 1000)}.{ms % 1000:03d}Z"


def parse_timestamp(text: str) -> int:
    """Milliseconds since the epoch, rounded up. A time with no zone is UTC."""
    moment = datetime.fromisoformat(text)
    elapsed = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
    return (elapsed.days * 86_400 + elapsed.seconds) * 1000 - (-elapsed.microseconds // 1000)
