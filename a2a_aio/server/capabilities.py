"""Holds each request to what the agent's card declares (3.3.4)."""

from collections.abc import Iterable

from multidict import MultiMapping, istr

from ..auth.bearer import bearer_token
from ..auth.caller import Caller, SignIn
from ..engine.budget import Reservation
from ..engine.call import Call, is_id
from ..protocol import operations
from ..protocol.card import AgentCard
from ..protocol.errors import (
    ContentTypeNotSupportedError,
    ExtendedAgentCardNotConfiguredError,
    ExtensionSupportRequiredError,
    HttpRefusal,
    InvalidParamsError,
    PushNotificationNotSupportedError,
    UnsupportedOperationError,
    UsageError,
)
from ..protocol.model import Message, Part, bare_media_type
from ..protocol.operations import Operation
from ..protocol.wire import (
    EXTENSIONS_HEADERS,
    IDEMPOTENCY_HEADER,
    V1,
    WIRES,
    Wire,
    minor_version,
    wire_for,
)
from .card import LIBRARY_EXTENSIONS

# A request's service parameters (3.2.6), such as HTTP headers. Their names match in any case.
Headers = MultiMapping[str]

_KEY, _AUTHORIZATION = istr(IDEMPOTENCY_HEADER), istr("Authorization")
# What RFC 6750 allows inside a challenge's quotes.
_QUOTABLE = frozenset(map(chr, range(0x20, 0x7F))) - {'"', "\\"}
_NONE: frozenset[str] = frozenset()


def challenge(status: int, message: str, **details: str) -> HttpRefusal:
    fields = (
        f'{name}="{"".join(filter(_QUOTABLE.__contains__, value))}"'
        for name, value in {"realm": "a2a", **details}.items()
        if value
    )
    return HttpRefusal(status, message, {"WWW-Authenticate": f"Bearer {', '.join(fields)}"})


def _modes_of(part: Part) -> tuple[str, ...]:
    """Every declared mode that would admit the part. Older cards name only its kind."""
    if part.text is not None:
        kind, assumed = "text", "text/plain"
    elif part.is_file:
        kind, assumed = "file", "application/octet-stream"
    else:
        kind, assumed = "data", "application/json"
    media_type = bare_media_type(part.media_type or assumed)
    return media_type, f"{media_type.partition('/')[0]}/*", kind


class CapabilityChecks:
    def __init__(self, card: AgentCard, versions: Iterable[str], tenant: str | None) -> None:
        names = [minor_version(str(version)) for version in versions] or list(WIRES)
        if not set(names) <= WIRES.keys():
            raise UsageError(f"`versions` may hold {' and '.join(WIRES)}")
        self.served = {name: wire for name, wire in WIRES.items() if name in names}
        self.wires = set(self.served.values())
        declared = (interface.tenant for interface in card.supported_interfaces)
        self.tenant = tenant or next(filter(None, declared), None)
        self._capabilities = card.capabilities
        uris = frozenset(each.uri for each in card.capabilities.extensions)
        self.extensions = uris - LIBRARY_EXTENSIONS
        self._required = {each.uri for each in card.capabilities.extensions if each.required}
        of_skills = (mode for skill in card.skills for mode in skill.input_modes)
        modes = {bare_media_type(mode) for mode in (*card.default_input_modes, *of_skills)}
        self._input_modes = set() if "*/*" in modes else modes

    def check_version(self, version: str) -> Wire:
        return wire_for(version, self.served)

    def check_offered(self, operation: Operation, wire: Wire = V1) -> None:
        """Comes before the parameters are read, since it holds whatever they are."""
        offered = self._capabilities
        if operation.streams and not offered.streaming:
            raise UnsupportedOperationError("this agent does not stream")
        if not offered.push_notifications and operation in operations.PUSH_OPERATIONS:
            raise PushNotificationNotSupportedError("push notifications are not supported here")
        if operation is operations.EXTENDED_CARD and not offered.extended_agent_card:
            # 1.0 keeps 0.3's error for an agent that declares the card and has none (3.3.4).
            kind = UnsupportedOperationError if wire is V1 else ExtendedAgentCardNotConfiguredError
            raise kind("this agent has no extended card")

    def activated(self, headers: Headers) -> frozenset[str]:
        if not self.extensions:
            return _NONE
        lines = (line for name in EXTENSIONS_HEADERS for line in headers.getall(name, ()))
        return self.extensions & {uri.strip() for line in lines for uri in line.split(",")}

    def call(
        self, caller: Caller, wire: Wire, tenant: str | None, headers: Headers, memory: Reservation
    ) -> Call:
        owner = caller_key = caller.key
        if tenant and tenant != self.tenant:
            if self.tenant or not is_id(tenant):
                raise InvalidParamsError("`tenant` is not the one in this agent's card")
            # Nothing vouches for it, so it can only divide the caller's own tasks further.
            owner = f"{owner}/{tenant}"
        key = headers.get(_KEY, "")
        tenant = tenant or self.tenant or ""
        extensions = self.activated(headers)
        sign_in = (
            SignIn(caller, bearer_token(headers.get(_AUTHORIZATION, ""))) if caller_key else None
        )
        return Call(caller, owner, caller_key, wire, tenant, extensions, key, memory, sign_in)

    def check_message(self, message: Message, call: Call) -> None:
        if self._required and (missing := self._required - call.extensions):
            raise ExtensionSupportRequiredError(
                f"this agent requires the extension {', '.join(sorted(missing))}; "
                f"name it in the {EXTENSIONS_HEADERS[0]} header"
            )
        for part in message.parts if self._input_modes else ():
            if self._input_modes.isdisjoint(modes := _modes_of(part)):
                raise ContentTypeNotSupportedError(
                    f"this agent takes {', '.join(sorted(self._input_modes))}, "
                    f"and not {modes[0][:100]!r}"
                )
