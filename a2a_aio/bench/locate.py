"""From the URL that a user gave to the endpoint to load, by the client's own discovery."""

from collections.abc import Mapping
from contextlib import aclosing

from ..client.connection import WRONG_VERSION, is_gone
from ..client.discovery import NoCardError, find_card
from ..client.endpoints import Pins, endpoints_at, endpoints_of
from ..client.transports.base import Call, Endpoint
from ..client.transports.http import Http
from ..client.transports.jsonrpc import JsonRpcTransport
from ..client.transports.responses import read_result
from ..client.transports.rest import RestTransport
from ..protocol.card import GRPC, JSONRPC, AgentCard
from ..protocol.errors import A2AError, TransportError
from ..protocol.operations import GET, TaskRequest
from ..protocol.stamps import new_id
from ..protocol.wire import V1
from .plan import Address

# This needs the extra `grpc`.
lazy from ..client.transports.grpc.transport import GrpcTransport


async def locate(
    http: Http, pins: Pins, headers: Mapping[str, str]
) -> tuple[Address, AgentCard | None]:
    card, no_card = None, None
    try:
        found = await find_card(http, headers)
        card, endpoints = found.card, endpoints_of(found, http, pins)
    except NoCardError as error:
        no_card, endpoints = error, endpoints_at(http.url, pins)
    addresses = []
    for endpoint in endpoints:
        address, refusal = await _probe(http, endpoint, headers)
        if no_card and isinstance(refusal, TransportError) and refusal.status in (404, 405):
            raise no_card
        if not (refusal and (is_gone(refusal) or isinstance(refusal, WRONG_VERSION))):
            return address, card
        addresses.append(address)
    return addresses[0], card


async def _probe(
    http: Http, endpoint: Endpoint, headers: Mapping[str, str]
) -> tuple[Address, A2AError | None]:
    """Asks for a task that does not exist, which runs nothing and shows a misstated version."""
    call = Call(GET, TaskRequest(new_id()), headers)
    if endpoint.binding == GRPC:
        async with aclosing(GrpcTransport(http)) as grpc:
            private, refusal = await grpc.probe(endpoint, call)
        return Address(str(endpoint.url), GRPC, V1.version, endpoint.tenant, private), refusal
    is_rpc = endpoint.binding == JSONRPC
    transport = JsonRpcTransport(http) if is_rpc else RestTransport(http)
    response = await transport.request(endpoint, call)
    # The client decides which credentials may go to this origin; the load carries the same.
    sent = response.request_info.headers
    private = {name.title(): sent[name] for name in (*headers, "Authorization") if name in sent}
    url = response.url if is_rpc else endpoint.url
    address = Address(str(url), endpoint.binding, endpoint.wire.version, endpoint.tenant, private)
    try:
        await read_result(response, transport.form, call)
    except A2AError as error:
        return address, error
    return address, None
