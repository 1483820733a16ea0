"""What `A2AServer` and `create_app` take. `docs/serving.md` describes each option."""

import math
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, TypedDict

from .._util.arguments import Pem
from .._util.clock import Clock
from .._util.observer import Observer
from ..auth import Authenticator, Public
from ..auth.caller import Caller
from ..engine.limits import Limits
from ..engine.loaders import Loader
from ..protocol.card import AgentCard, AgentExtension, AgentSkill
from ..protocol.errors import UsageError
from ..push.posting import PushNotifications


class Options(TypedDict, total=False):
    name: str | None
    description: str | None
    url: str | None
    skills: Iterable[AgentSkill | Mapping[str, Any]] | None
    input_modes: Iterable[str] | None
    output_modes: Iterable[str] | None
    extensions: Iterable[AgentExtension | Mapping[str, Any] | str] | None
    card: AgentCard | None
    extended_card: AgentCard | Callable[[Caller], Awaitable[AgentCard]] | None
    signing_key: Pem | None
    store: str | None
    namespace: str | None
    retention: float | timedelta | None
    auth: Authenticator | Public | None
    token_url: str | None
    push: PushNotifications | None
    heartbeat_interval: float | None
    rpc_path: str
    card_path: str | None
    versions: Iterable[str] | None
    tenant: str | None
    grpc_port: int | None
    grpc_host: str | None
    grpc_address: str | None
    grpc_certificate: Pem | None
    grpc_key: Pem | None
    grpc_skips_middlewares: bool
    cors: Iterable[str] | None
    limits: Limits | None
    concurrency: int | None
    observers: Iterable[Observer] | None
    clock: Clock | None
    context_loaders: Mapping[str, Loader] | None


def check_options(options: Options) -> None:
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise UsageError(
            f"there is no option `{unknown[0]}`; use {', '.join(Options.__annotations__)}"
        )
    for name, kind in (("limits", Limits), ("push", PushNotifications), ("clock", Clock)):
        if not isinstance(options.get(name), kind | None):
            raise UsageError(f"`{name}` must be a {kind.__name__}(...)")
    concurrency = options.get("concurrency")
    if concurrency is not None and not (type(concurrency) is int and concurrency > 0):
        raise UsageError("`concurrency` must be a positive whole number, or None")
    for name in ("grpc_host", "grpc_address", "grpc_certificate", "grpc_key"):
        if options.get(name) and options.get("grpc_port") is None:
            raise UsageError(f"`{name}` needs `grpc_port`")
    address = options.get("grpc_address")
    if address and not re.fullmatch(r"([\w.-]+|\[[\w:.]+\]):\d{1,5}", str(address), re.ASCII):
        raise UsageError(f"`grpc_address` must be host:port, with no scheme, not {address!r}")
    for name in ("token_url", "extended_card"):
        if options.get(name) and isinstance(options.get("auth"), Public | None):
            raise UsageError(
                f"`{name}` is for callers that log in, so it needs `auth` to check them"
            )


def seconds_of(name: str, value: float | timedelta | None) -> float | None:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise UsageError(f"`{name}` must be a positive number of seconds, or None")
    return seconds
