"""A client's connection, which sends whatever it is given and notes all that comes back."""

import socket
import struct
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

import wire
from operation import FRAME_MAX, Operation
from wire import Fields, Value

SILENCE_S = 15
CAPABILITIES = ["consumer_cancel_notify", "basic.nack", "publisher_confirms"]
WITH_CONTENT = {"Basic.Deliver", "Basic.GetOk", "Basic.Return"}
CONFIRMS = {"Basic.Ack", "Basic.Nack"}
UNASKED = {"Basic.Deliver", "Basic.Return", "Basic.Cancel", *CONFIRMS}


@dataclass
class Event:
    """A method from the broker, with any properties and body among its fields."""

    channel: int
    method: str
    fields: Fields


@dataclass
class Channel:
    replies_due: int = 0
    published: int | None = None
    """Counts from when confirms are selected."""
    unconfirmed: set[int] = field(default_factory=set)
    has_consumed: bool = False
    tags: dict[int, int] = field(default_factory=dict)
    """The broker's delivery tag for each that an answer showed."""


class Connection:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.socket = socket.create_connection((parts.hostname, parts.port or 5672), SILENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.output = bytearray(b"AMQP\0\0\x09\x01")
        self.channels = {0: Channel(replies_due=1)}
        self.events: list[Event] = []
        self.wait()
        user, password = unquote(parts.username or "guest"), unquote(parts.password or "guest")
        capabilities = Value("F", {name: Value("t", True) for name in CAPABILITIES})
        self.ask(
            0,
            "Connection.StartOk",
            client_properties={"capabilities": capabilities},
            mechanism="PLAIN",
            response=f"\0{user}\0{password}",
            locale="en_US",
        )
        self.wait()
        self._write(0, "Connection.TuneOk", channel_max=100, frame_max=FRAME_MAX)
        self.ask(0, "Connection.Open", virtual_host=unquote(parts.path[1:]) or "/")
        self.wait()
        if not self.is_open:
            raise ConnectionError(f"{parts.hostname}:{parts.port} refused: {self.events[-1]}")
        self.events.clear()

    @property
    def is_open(self) -> bool:
        return 0 in self.channels

    def open(self, number: int) -> Channel:
        if number in self.channels:
            return self.channels[number]
        channel = self.channels[number] = Channel()
        self.ask(number, "Channel.Open")
        self.wait()
        if self.is_open:
            self.events.pop()
        return channel

    def ask(self, number: int, method: str, **fields: object) -> None:
        """Sends a method whose reply `wait` will wait for."""
        if channel := self.channels.get(number):
            channel.replies_due += 1
            self._write(number, method, **fields)

    def fence(self, number: int) -> None:
        """Asks for a reply that changes nothing, and follows all that the channel has to say."""
        if number:
            self.ask(number, "Channel.Flow", active=True)

    def perform(self, op: Operation) -> None:
        """Returns when the broker has acted on `op`, and confirmed it if it is to."""
        channel = self.open(op.channel)
        if not self.is_open:
            return
        self.output += op.encode()
        if op.is_misframed:
            self.channels[0].replies_due += 1
            self.fence(op.channel)
        elif op.has_reply:
            channel.replies_due += 1
        else:
            self.fence(op.channel)
        channel.has_consumed |= op.method == "Basic.Consume"
        if op.method == "Confirm.Select":
            channel.published = channel.published or 0
        if op.method == "Basic.Publish" and channel.published is not None:
            channel.published += 1
            channel.unconfirmed.add(channel.published)
        self.wait()

    def wait(self) -> None:
        """Reads until every open channel has had its replies and confirms."""
        try:
            self._flush()
            while any(it.replies_due or it.unconfirmed for it in self.channels.values()):
                self._note(self._read_event())
        except (EOFError, OSError) as error:
            self.events.append(Event(0, "silence" if type(error) is TimeoutError else "EOF", {}))
            self._drop()

    def _note(self, event: Event) -> None:
        channel = self.channels.get(event.channel, Channel())
        if event.method in CONFIRMS:
            # How confirms are grouped is a matter of timing.
            last = event.fields["delivery_tag"]
            earlier = {
                tag for tag in channel.unconfirmed if tag < last and event.fields["multiple"]
            }
            for tag in sorted(earlier | {last}):
                channel.unconfirmed.discard(tag)
                self.events.append(Event(event.channel, event.method, {"confirms": tag}))
            return
        if event.method != "Channel.FlowOk":
            self.events.append(event)
        if event.method in ("Channel.Close", "Connection.Close"):
            self._write(event.channel, event.method + "Ok")
            self._flush()
        if event.method.startswith("Connection.Close"):
            self._drop()
        elif event.method.startswith("Channel.Close"):
            self.channels.pop(event.channel, None)
        elif event.method not in UNASKED:
            channel.replies_due = max(channel.replies_due - 1, 0)

    def _read_event(self) -> Event:
        number, payload = self._read_frame(wire.METHOD)
        method, fields = wire.decode_method(payload)
        if method in WITH_CONTENT:
            properties, size = wire.decode_header(self._read_frame(wire.HEADER)[1])
            body = b""
            while len(body) < size:
                body += self._read_frame(wire.BODY)[1]
            fields |= properties | {"body": body.decode()}
        return Event(number, method, fields)

    def _read_frame(self, expected: int) -> tuple[int, bytes]:
        kind, number, size = struct.unpack(">BHI", self._read(7))
        rest = self._read(size + 1)
        assert (kind, rest[-1]) == (expected, 0xCE) and size + 8 <= FRAME_MAX, "a malformed frame"
        return number, rest[:-1]

    def _read(self, size: int) -> bytes:
        if len(data := self.input.read(size)) < size:
            raise EOFError
        return data

    def _write(self, number: int, method: str, **fields: object) -> None:
        self.output += wire.frame(wire.METHOD, number, wire.encode_method(method, fields))

    def _flush(self) -> None:
        output, self.output = self.output, bytearray()
        if output:
            self.socket.sendall(output)

    def _drop(self) -> None:
        self.channels.clear()
        self.input.close()
        self.socket.close()
