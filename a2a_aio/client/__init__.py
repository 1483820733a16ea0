"""Calls any A2A agent: discovery, both protocol versions, and streams that heal."""

from .client import A2AClient
from .conversation import Conversation
from .stream import Stream
from .stream_event import StreamEvent

__all__ = ["A2AClient", "Conversation", "Stream", "StreamEvent"]
