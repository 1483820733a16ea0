"""A load generator for any A2A server."""

from .answers import Answer, Transcript, WrongAnswer, expect_completed, expect_task
from .load import Stream, call, call_many, open_streams
from .request import Request
from .target import Target

__all__ = [
    "Answer",
    "Request",
    "Stream",
    "Target",
    "Transcript",
    "WrongAnswer",
    "call",
    "call_many",
    "expect_completed",
    "expect_task",
    "open_streams",
]
