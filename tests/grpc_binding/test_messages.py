"""Our descriptors and our codec, against the official SDK's."""

import random
import subprocess
import sys

import msgspec
import pytest
from a2a.types import a2a_pb2
from google.protobuf import json_format
from google.rpc import error_details_pb2, status_pb2

from a2a_aio import Message, Part
from a2a_aio.protocol.errors import InvalidParamsError, ParseError
from a2a_aio.protocol.model import NULL
from a2a_aio.protocol.protobuf import codec
from a2a_aio.protocol.protobuf.schema import METHODS, SERVICE, message_type

THEIRS = a2a_pb2.DESCRIPTOR
MESSAGE, PART = message_type("Message"), message_type("Part")


def shape(message):
    def type_of(field):
        if field.enum_type:
            return field.enum_type.full_name, {it.name: it.number for it in field.enum_type.values}
        inner = field.message_type
        return shape(inner) if inner and inner.GetOptions().map_entry else inner and inner.full_name

    def rivals(field):
        return field.containing_oneof and [it.name for it in field.containing_oneof.fields]

    return {
        it.name: (it.number, it.type, it.is_repeated, it.has_presence, rivals(it), type_of(it))
        for it in message.fields
    }


@pytest.mark.parametrize("name", THEIRS.message_types_by_name)
def test_each_field_has_the_sdks_name_number_and_type(name):
    ours = message_type(name).message_class.DESCRIPTOR
    assert ours.file.pool is not THEIRS.pool
    assert shape(ours) == shape(THEIRS.message_types_by_name[name])


def test_each_method_has_the_sdks_path_and_messages():
    def name_of(kind):
        return kind.message_class.DESCRIPTOR.name

    service = THEIRS.services_by_name["A2AService"]
    assert service.full_name == SERVICE
    assert {
        (it.path, operation.streams, name_of(it.request), name_of(it.response))
        for operation, it in METHODS.items()
    } == {
        (f"/{SERVICE}/{it.name}", it.server_streaming, it.input_type.name, it.output_type.name)
        for it in service.methods
    }


@pytest.mark.parametrize("theirs", [status_pb2.Status, error_details_pb2.ErrorInfo])
def test_an_errors_fields_are_googles(theirs):
    for field in message_type(theirs.DESCRIPTOR.name).message_class.DESCRIPTOR.fields:
        other = theirs.DESCRIPTOR.fields_by_name[field.name]
        assert (field.number, field.type) == (other.number, other.type)


def any_json(chance, depth):
    if depth and chance.random() < 0.6:
        items = [any_json(chance, depth - 1) for _ in range(chance.randrange(4))]
        keys = chance.sample(["", "fields", "values", "é", "a b"], len(items))
        return items if chance.random() < 0.5 else dict(zip(keys, items, strict=True))
    return chance.choice([None, True, False, "", "\x00🙂", 0, -7, 2**53, 0.5, -1e-300, 6.02e23])


@pytest.mark.parametrize("seed", range(40))
def test_a_message_is_the_same_to_the_sdk_and_back(seed):
    chance = random.Random(seed)
    data = any_json(chance, 4)
    parts = [
        Part(data=NULL if data is None else data, metadata={"more": any_json(chance, 2)}),
        Part(text=chance.choice(["", "hé"])),
        Part(raw=chance.randbytes(chance.randrange(3)), filename="a.bin", media_type="a/b"),
    ]
    message = Message.user(*parts, metadata={}, extensions=["urn:a"], task_id="t")
    json = msgspec.json.decode(msgspec.json.encode(message))
    theirs = json_format.ParseDict(json, a2a_pb2.Message())
    assert a2a_pb2.Message.FromString(codec.write(message, MESSAGE)) == theirs
    read = codec.read(theirs.SerializeToString(), MESSAGE)
    assert msgspec.json.encode(read, order="sorted") == msgspec.json.encode(message, order="sorted")


@pytest.mark.parametrize("number", [3, 3.0, -(2**53), 2**60, 1e18])
def test_a_whole_number_reads_back_as_an_int(number):
    read = codec.read(codec.write(Part(data=[number]), PART), PART).data[0]
    assert (type(read), read) == (int, number)


@pytest.mark.parametrize("number", [2**53 + 1, -(2**63) + 1, 2**70, 10**400])
def test_a_number_that_a_double_cannot_hold_is_refused(number):
    with pytest.raises(ValueError, match="doubles"):
        codec.write(Part(text="", metadata={"a": {"b": number}}), PART)


def test_what_json_has_no_form_for_is_refused():
    part = a2a_pb2.Part()
    part.data.number_value = float("nan")
    with pytest.raises(InvalidParamsError, match="nan"):
        codec.read(part.SerializeToString(), PART)
    with pytest.raises(ParseError, match="not a valid Part"):
        codec.read(b"\xff\xff", PART)


def test_nothing_of_grpc_is_imported_until_it_is_asked_for():
    program = """
import asyncio, sys
from a2a_aio import UsageError, A2AClient, create_app
from a2a_aio.testing import connect

async def echo(ctx):
    return ctx.text

async def main():
    async with connect(echo) as client:
        assert (await client.send("hi")).text == "hi"

asyncio.run(main())
assert not [name for name in sys.modules if name.startswith(("grpc", "google.protobuf"))]
sys.modules["grpc"] = None
for ask in (lambda: create_app(echo, grpc_port=1), lambda: A2AClient("http://a", binding="GRPC")):
    try:
        ask()
    except UsageError as error:
        print(error)
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert said.stdout.count("pip install 'a2a-aio[grpc]'") == 2, said.stderr
