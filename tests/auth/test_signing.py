import copy

import jwt
import msgspec
import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.utils.signing import create_agent_card_signer, create_signature_verifier
from jwt.utils import base64url_encode

from a2a_aio import (
    A2AClient,
    AgentCard,
    AgentExtension,
    CardSignatureError,
    ClientCredentials,
    JWTValidator,
    TransportError,
    UsageError,
    create_app,
)
from a2a_aio.auth import generate_key_pair, keys
from a2a_aio.auth.signing import CardVerifier, sign_card
from tests.auth.tokens import SECRET, token
from tests.client.scripted import CARD, Scripted, card, interface, message
from tests.programs import free_port

PRIVATE, PUBLIC = generate_key_pair("ES256")
OTHER_PRIVATE, OTHER_PUBLIC = generate_key_pair("ES256")

# Holds what the ways to canonicalize disagree on: empty values, numbers, and the order of keys.
PARAMS = {"\U0001f372": 1.0, "\ufb01": 1e21, "none": None, "empty": [""], "no": False}
AWKWARD = {
    "name": "Café",
    "description": "",
    "version": "1",
    "supportedInterfaces": [interface("/rpc", "0.3", tenant="")],
    "capabilities": {"streaming": False, "extensions": [{"uri": "urn:a", "params": PARAMS}]},
    "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "bearer"}}},
    "securityRequirements": [{"schemes": {"bearer": {}}}],
    "skills": [],
}


def signed(json, private=PRIVATE):
    return json | {"signatures": msgspec.to_builtins(sign_card(json, keys.private_key(private)))}


def signed_by_sdk(json, key=PRIVATE, **header):
    sign = create_agent_card_signer(key, {"alg": "ES256", "kid": "theirs"} | header)
    return agent_card_to_dict(sign(parse_agent_card(copy.deepcopy(json))))


def verify_by_sdk(json, public=PUBLIC, algorithm="ES256"):
    verify = create_signature_verifier(lambda kid, jku: public, [algorithm])
    verify(parse_agent_card(copy.deepcopy(json)))


@pytest.fixture
async def peer(serve):
    peer = Scripted()
    peer.url = await serve(peer.app)
    peer.on("message/send", message("hi"))
    return peer


@pytest.mark.parametrize("algorithm", keys.GENERATORS)
@pytest.mark.parametrize("json", [AWKWARD, card()], ids=["1.0", "0.3"])
def test_each_side_verifies_the_other(algorithm, json):
    private, public = generate_key_pair(algorithm)
    verify_by_sdk(signed(json, private), public, algorithm)
    CardVerifier(public).verify(signed_by_sdk(json, private, alg=algorithm))


def test_the_specifications_form_is_signed_and_verified():
    json = {"name": "A", "capabilities": {"streaming": False, "extensions": []}}
    payload = (
        b'{"capabilities":{"streaming":false},"defaultInputModes":[],"defaultOutputModes":[],'
        b'"description":"","name":"A","skills":[],"supportedInterfaces":[],"version":""}'
    )
    ours = signed(json)["signatures"][0]
    compact = f"{ours['protected']}.{base64url_encode(payload).decode()}.{ours['signature']}"
    header = jwt.PyJWS().decode_complete(compact, PUBLIC, ["ES256"])["header"]
    assert header == {"alg": "ES256", "typ": "JOSE", "kid": keys.private_key(PRIVATE).id}
    CardVerifier(PUBLIC).verify(json | {"signatures": [ours]})


@pytest.mark.parametrize("sign", [signed, signed_by_sdk])
@pytest.mark.parametrize(
    "change",
    [
        {"name": "Cafe"},
        {"supportedInterfaces": [interface("/elsewhere")]},
        {"supportedInterfaces": [], "url": "/elsewhere"},
        {"icon_url": "/elsewhere"},
        {"supportsAuthenticatedExtendedCard": True},
        {"capabilities": {"extensions": [{"uri": "urn:a", "params": {"n": 2**60}}]}},
        {
            "signatures": [
                {"protected": "é", "signature": "!"},
                {"protected": "W10", "signature": ""},
            ]
        },
        {"signatures": "yes"},
    ],
)
def test_a_changed_card_is_refused(sign, change):
    with pytest.raises(CardSignatureError):
        CardVerifier(PUBLIC).verify(sign(AWKWARD) | change)


NO_EMPTIES = {
    "name": "A",
    "description": "B",
    "version": "1",
    "supportedInterfaces": [interface("/rpc")],
    "capabilities": {"streaming": True},
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [{"id": "s", "name": "s", "description": "s", "tags": ["s"]}],
}


@pytest.mark.parametrize(
    ("json", "change"),
    [
        (AWKWARD, {"securityRequirements": []}),
        (AWKWARD, {"securityRequirements": [{"schemes": {"other": {}}}]}),
        (NO_EMPTIES, {"securityRequirements": [{}]}),
    ],
    ids=["removed", "replaced", "added"],
)
def test_a_change_to_empty_values_alone_is_refused(json, change):
    CardVerifier(PUBLIC).verify(signed(json))
    verify_by_sdk(signed(json))
    with pytest.raises(CardSignatureError):
        CardVerifier(PUBLIC).verify(signed(json) | change)


@pytest.mark.parametrize(("key", "algorithm"), [(None, "none"), (SECRET, "HS256")])
def test_the_key_decides_the_algorithm(key, algorithm):
    with pytest.raises(CardSignatureError):
        CardVerifier(PUBLIC).verify(signed_by_sdk(AWKWARD, key, alg=algorithm))


async def test_any_of_the_trusted_keys_will_do(peer, tmp_path):
    peer.pages[CARD] = signed(card())
    (tmp_path / "key.pem").write_text(PUBLIC)
    jwks = {"keys": [keys.public_key(PUBLIC).jwk()]}
    for trusted in (PUBLIC, [OTHER_PUBLIC, tmp_path / "key.pem"], jwks):
        async with A2AClient(peer.url, card_key=trusted) as client:
            assert (await client.send("hello")).text == "hi"


@pytest.mark.parametrize("case", ["unsigned", "absent", "own key"])
async def test_nothing_is_sent_without_a_trusted_card(peer, case):
    peer.pages = {"/jwks": {"keys": [keys.public_key(OTHER_PUBLIC).jwk()]}}
    if case == "unsigned":
        peer.pages[CARD] = card()
    elif case == "own key":
        peer.pages[CARD] = signed_by_sdk(card(), OTHER_PRIVATE, jku=peer.url + "/jwks")
    credentials = ClientCredentials("me", "mine")
    async with A2AClient(peer.url, card_key=PUBLIC, credentials=credentials) as client:
        for _ in range(2):
            with pytest.raises(TransportError if case == "absent" else CardSignatureError):
                await client.send("hello")
    assert all("/.well-known/" in request.path for request in peer.requests)


async def test_the_extended_card_must_be_signed_too(peer):
    peer.pages[CARD] = signed(card())
    peer.on("agent/getAuthenticatedExtendedCard", card())
    async with A2AClient(peer.url, card_key=PUBLIC) as client:
        with pytest.raises(CardSignatureError, match="not signed"):
            await client.get_extended_agent_card()


@pytest.mark.parametrize(
    "options",
    [
        {"card_key": ""},
        {"card_key": []},
        {"card_key": PRIVATE},
        {"card_key": PUBLIC, "rpc_path": "/a"},
    ],
    ids=range(4),
)
def test_a_key_that_would_check_nothing_is_refused(options):
    with pytest.raises(UsageError):
        A2AClient("http://localhost", **options)


async def chef(ctx):
    return "soup"


@pytest.fixture
async def signed_url(serve):
    port = free_port()
    return await serve(
        chef,
        port=port,
        url=f"http://127.0.0.1:{port}",
        signing_key=PRIVATE,
        grpc_port=0,
        auth=JWTValidator(secret=SECRET, audience="chef"),
        extensions=[AgentExtension("urn:a", params=PARAMS)],
        extended_card=AgentCard(name="Chef, extended"),
    )


@pytest.mark.parametrize("headers", [{}, {"A2A-Version": "1.0"}], ids=["merged", "pure"])
async def test_the_server_signs_its_card_for_its_own_address(signed_url, http, headers):
    async with http.get(signed_url + CARD, headers=headers | {"Host": "other.example"}) as response:
        json = await response.json()
    assert "other.example" not in str(json)
    verify_by_sdk(json)
    CardVerifier(PUBLIC).verify(json)


@pytest.mark.parametrize(
    "options", [{}, {"version": "0.3"}, {"binding": "HTTP+JSON"}, {"binding": "GRPC"}], ids=str
)
async def test_the_server_signs_its_extended_card(signed_url, options):
    async with A2AClient(
        signed_url, card_key=PUBLIC, auth_token=token("HS256"), **options
    ) as client:
        extended = await client.get_extended_agent_card()
    assert extended.name == "Chef, extended"
    verify_by_sdk(msgspec.to_builtins(extended))


def test_a_server_signs_no_address_that_a_caller_chose():
    with pytest.raises(UsageError, match="`url`"):
        create_app(chef, signing_key=PRIVATE)


def test_a_card_that_cannot_be_signed_fails_at_the_start():
    extension = AgentExtension("urn:a", params={"n": 2**60})
    with pytest.raises(UsageError, match="cannot be signed"):
        create_app(chef, url="http://localhost", signing_key=PRIVATE, extensions=[extension])
