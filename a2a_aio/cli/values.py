"""Kinds of value that several flags take."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from contextlib import suppress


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
