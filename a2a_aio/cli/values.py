"""Kinds of value that several flags take."""

import argparse
import re
from collections.abc import Callable
from contextlib import suppress

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def up_to(most: int, kind: Callable[[str], float] = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        with suppress(ValueError):
            if 0 < (value := kind(text)) <= most:
                return value
        lowest = "from 1" if kind is int else "above 0 and up"
        raise argparse.ArgumentTypeError(f"give a number {lowest} to {most:,}")

    return number


def not_empty(text: str) -> str:
    """An unset shell variable must not read as leaving the flag out."""
    if not text.strip():
        raise argparse.ArgumentTypeError("it must not be empty")
    return text


def duration(text: str) -> int:
    """In seconds."""
    # A bare number is refused: 30, meant as days and taken as seconds, would delete everything.
    if not (match := re.fullmatch(r"([1-9]\d{0,5})([smhd])", text)):
        raise argparse.ArgumentTypeError("give a number and a unit, such as 30d, 12h, 90m or 45s")
    return int(match[1]) * _UNIT_SECONDS[match[2]]
