"""AMQP 0-9-1 on the wire, by pamqp's description of the methods.

pamqp's own codec will not do: it refuses invalid names, and hides the types of a table's values.
"""

import struct
from io import BytesIO
from typing import Any, NamedTuple

from pamqp import commands

METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
BASIC_CLASS = 60

Fields = dict[str, Any]


class Value(NamedTuple):
    """A value in a table, with the letter that stands for its type."""

    kind: str
    value: Any

    def __repr__(self) -> str:
        return f"{self.kind}:{self.value!r}"


Table = dict[str, Value]

METHODS_BY_ID: dict[int, Any] = commands.INDEX_MAPPING
METHODS = {method.name: method for method in METHODS_BY_ID.values()}
PROPERTIES = commands.Basic.Properties
NUMBERS = {"octet": "B", "short": "H", "long": "I", "longlong": "Q", "timestamp": "Q"}
VALUE_NUMBERS = dict(zip("tbBsuIilfdT", "?bBhHiIqfdQ", strict=True))
LENGTHS = {"shortstr": "B", "longstr": "I"}


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def encode_method(name: str, fields: Fields) -> bytes:
    """Fields that are not given are zero or empty."""
    method = METHODS[name]
    assert set(fields) <= set(method.__slots__), f"{name} has no such fields: {fields}"
    payload, bit = bytearray(_pack("I", method.index)), 0
    for field in method.__slots__:
        kind = method.amqp_type(field)
        if kind == "bit":
            payload += b"" if bit else b"\0"
            payload[-1] |= bool(fields.get(field)) << bit
            bit += 1
        else:
            payload += _encode(kind, fields.get(field))
            bit = 0
    return bytes(payload)


def decode_method(payload: bytes) -> tuple[str, Fields]:
    source = BytesIO(payload)
    method = METHODS_BY_ID[_unpack("I", source)]
    fields: Fields = {}
    bits: list[bool] = []
    for field in method.__slots__:
        kind = method.amqp_type(field)
        if kind == "bit" and not bits:
            octet = _unpack("B", source)
            bits = [bool(octet >> at & 1) for at in range(8)]
        fields[field] = bits.pop(0) if kind == "bit" else _decode(kind, source)
    assert not source.read(), f"bytes after the fields of {method.name}"
    return method.name, fields


def encode_header(properties: Fields, body_size: int, class_id: int = BASIC_CLASS) -> bytes:
    given = [name for name in PROPERTIES.__slots__ if name in properties]
    flags = sum(PROPERTIES.flags[name] for name in given)
    values = (_encode(PROPERTIES.amqp_type(name), properties[name]) for name in given)
    return struct.pack(">HHQH", class_id, 0, body_size, flags) + b"".join(values)


def decode_header(payload: bytes) -> tuple[Fields, int]:
    """The properties, and the size of the body."""
    body_size, flags = struct.unpack_from(">QH", payload, 4)
    source = BytesIO(payload[14:])
    given = (name for name in PROPERTIES.__slots__ if flags & PROPERTIES.flags[name])
    return {name: _decode(PROPERTIES.amqp_type(name), source) for name in given}, body_size


def _encode(kind: str, value: Any) -> bytes:
    if kind in NUMBERS:
        return _pack(NUMBERS[kind], value or 0)
    if kind in LENGTHS:
        return _sized(LENGTHS[kind], (value or "").encode(errors="surrogateescape"))
    pairs = (_encode("shortstr", name) + _encode_value(it) for name, it in (value or {}).items())
    return _sized("I", b"".join(pairs))


def _encode_value(typed: Value) -> bytes:
    kind, value = typed
    match kind:
        case "S" | "x":
            data = _encode("longstr", value)
        case "F":
            data = _encode("table", value)
        case "A":
            data = _sized("I", b"".join(map(_encode_value, value)))
        case "D":
            data = struct.pack(">BI", *value)
        case _:
            data = _pack(VALUE_NUMBERS[kind], value) if kind in VALUE_NUMBERS else b""
    return kind.encode() + data


def _decode(kind: str, source: BytesIO) -> Any:
    if kind in NUMBERS:
        return _unpack(NUMBERS[kind], source)
    data = source.read(_unpack(LENGTHS.get(kind, "I"), source))
    if kind in LENGTHS:
        return data.decode(errors="surrogateescape")
    inner, table = BytesIO(data), {}
    while inner.tell() < len(data):
        name = _decode("shortstr", inner)
        table[name] = _decode_value(inner)
    return table


def _decode_value(source: BytesIO) -> Value:
    match kind := source.read(1).decode():
        case "S" | "x":
            return Value(kind, _decode("longstr", source))
        case "F":
            return Value(kind, _decode("table", source))
        case "A":
            end, values = _unpack("I", source) + source.tell(), []
            while source.tell() < end:
                values.append(_decode_value(source))
            return Value(kind, values)
        case "D":
            return Value(kind, (_unpack("B", source), _unpack("I", source)))
        case "V":
            return Value(kind, None)
    return Value(kind, _unpack(VALUE_NUMBERS[kind], source))


def _sized(length: str, data: bytes) -> bytes:
    return _pack(length, len(data)) + data


def _pack(code: str, number: Any) -> bytes:
    return struct.pack(">" + code, number)


def _unpack(code: str, source: BytesIO) -> Any:
    return struct.unpack(">" + code, source.read(struct.calcsize(">" + code)))[0]
