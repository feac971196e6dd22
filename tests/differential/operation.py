"""One thing that a client sends, and the ways in which its frames can be out of the ordinary."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from wire import (
    BODY,
    HEADER,
    HEARTBEAT,
    METHOD,
    METHODS,
    Fields,
    encode_header,
    encode_method,
    frame,
)

FRAME_MAX = 8192
UNOPENED_CHANNEL = 77


@dataclass(frozen=True)
class Operation:
    """Its connection and channel are opened first, if need be."""

    connection: int
    channel: int
    method: str
    fields: Fields = field(default_factory=dict)
    properties: Fields = field(default_factory=dict)
    body: str = ""
    framing: str | None = None
    """A key of FRAMINGS."""

    def __getitem__(self, name: str) -> Any:
        return self.fields.get(name)

    def __str__(self) -> str:
        parts = [f"{self.connection}/{self.channel}", self.method]
        parts += [f"{name}={value!r}" for name, value in (self.fields | self.properties).items()]
        parts += [f"body={self.body[:12]!r}({len(self.body)})"] if self.body else []
        parts += [f"[{self.framing}]"] if self.framing else []
        return " ".join(parts)

    @property
    def place(self) -> tuple[int, int]:
        return self.connection, self.channel

    @property
    def has_reply(self) -> bool:
        return bool(METHODS[self.method].synchronous and not self["nowait"])

    @property
    def is_misframed(self) -> bool:
        """Whether it should end the connection."""
        return self.framing is not None and self.framing not in VALID_CONTENT

    def encode(self) -> bytes:
        frames = [frame(METHOD, self.channel, encode_method(self.method, self.fields))]
        if self.method == "Basic.Publish":
            frames += [_header(self, len(self.body)), *_bodies(self, FRAME_MAX - 8)]
        return b"".join(FRAMINGS[self.framing](self, frames) if self.framing else frames)


def _header(op: Operation, *size_and_class: int) -> bytes:
    return frame(HEADER, op.channel, encode_header(op.properties, *size_and_class))


def _bodies(op: Operation, size: int) -> list[bytes]:
    body = op.body.encode()
    return [frame(BODY, op.channel, body[at : at + size]) for at in range(0, len(body), size)]


def _payload(whole: bytes) -> bytes:
    return whole[7:-1]


Framing = Callable[[Operation, list[bytes]], list[bytes]]

VALID_CONTENT: dict[str, Framing] = {
    "small body frames": lambda op, f: f[:2] + _bodies(op, len(op.body) // 3 + 1),
    "heartbeat in content": lambda op, f: [f[0], frame(HEARTBEAT, 0, b""), *f[1:]],
    "empty body frame": lambda op, f: [*f[:2], frame(BODY, op.channel, b""), *f[2:]],
}
INVALID_CONTENT: dict[str, Framing] = {
    "no content": lambda op, f: f[:1],
    "no header": lambda op, f: f[:1] + f[2:],
    "no body": lambda op, f: f[:2],
    "no method": lambda op, f: f[1:],
    "only a body": lambda op, f: f[2:],
    "two headers": lambda op, f: f[:2] + f[1:],
    "header of another class": lambda op, f: [f[0], _header(op, len(op.body), 50), *f[2:]],
    "body too long": lambda op, f: [f[0], _header(op, 1), frame(BODY, op.channel, b"ab")],
    "header cut short": lambda op, f: [f[0], frame(HEADER, op.channel, _payload(f[1])[:9])],
    "header on channel 0": lambda op, f: [frame(HEADER, 0, _payload(f[1]))],
    "body on an unopened channel": lambda op, f: [frame(BODY, UNOPENED_CHANNEL, b"a")],
    "frame too large": lambda op, f: [f[0], frame(BODY, op.channel, bytes(2 * FRAME_MAX))],
}
INVALID_METHOD: dict[str, Framing] = {
    "on channel 0": lambda op, f: [frame(METHOD, 0, _payload(f[0]))],
    "on an unopened channel": lambda op, f: [frame(METHOD, UNOPENED_CHANNEL, _payload(f[0]))],
    "cut short": lambda op, f: [frame(METHOD, op.channel, _payload(f[0])[:-1])],
    "a byte too long": lambda op, f: [frame(METHOD, op.channel, _payload(f[0]) + b"\0")],
    "unknown method": lambda op, f: [frame(METHOD, op.channel, _payload(f[0])[:2] + b"\0\xff")],
    "unknown frame type": lambda op, f: [frame(9, op.channel, _payload(f[0]))],
    "wrong frame end": lambda op, f: [f[0][:-1] + b"\0"],
    "heartbeat on a channel": lambda op, f: [frame(HEARTBEAT, op.channel, b"")],
}
FRAMINGS = VALID_CONTENT | INVALID_CONTENT | INVALID_METHOD
