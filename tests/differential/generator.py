"""Chooses each next operation from a seed, and from what the answers so far have shown."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any, TypeVar

import vocabulary as words
from operation import INVALID_CONTENT, INVALID_METHOD, VALID_CONTENT, Operation
from vocabulary import EXCHANGES, QUEUES, REPLY_TO, integers, text, texts
from wire import Fields, Table, Value
from world import Channel, World

T = TypeVar("T")

PLACES = [(0, 1), (0, 1), (0, 2), (1, 1)]
MISPLACED = [
    "Channel.Open",
    "Channel.OpenOk",
    "Channel.CloseOk",
    "Channel.FlowOk",
    "Basic.GetEmpty",
]
MISPLACED += ["Basic.CancelOk", "Basic.QosOk", "Connection.Open", "Connection.Close", "Tx.SelectOk"]

# How often each kind of operation comes up. A seed has one theme.
_TRAFFIC = {"publish": 30, "get": 8, "consume": 6, "settle": 18, "cancel": 2, "qos": 3}
_TRAFFIC |= {"recover": 1, "mode": 2, "commit": 4, "close": 1, "purge": 1, "delete_queue": 1}
_TOPOLOGY = {"declare_queue": 5, "declare_exchange": 5, "bind": 14, "unbind": 3}
_TOPOLOGY |= {"delete_queue": 1, "delete_exchange": 1}
THEMES = {
    "declarations": {"declare_queue": 30, "declare_exchange": 8, "delete_queue": 10}
    | {"delete_exchange": 3, "consume": 5, "cancel": 2, "bind": 4, "publish": 5, "close": 2},
    "routing": _TOPOLOGY | {"publish": 30, "get": 3, "mode": 1, "commit": 2},
    "consumers": _TRAFFIC | {"declare_queue": 2},
    "dead letters": _TRAFFIC | {"declare_queue": 2, "get": 16, "consume": 3},
    "direct reply-to": _TRAFFIC | {"declare_queue": 4},
    "everything": _TRAFFIC | _TOPOLOGY | {"misframe": 6},
}


class Generator:
    def __init__(self, seed: int, world: World) -> None:
        self.random = Random(seed)
        self.world = world
        self.theme = list(THEMES)[seed % len(THEMES)]
        self.oddness = self.random.choice([0.02, 0.05, 0.15])
        self.quorum_share = self.random.choice([0, 0, 0.5])
        self.place = PLACES[0]
        self.published = 0

    def operations(self, count: int) -> Iterator[Operation]:
        """`count` operations, and then those that bring out what the queues still hold."""
        kinds, weights = zip(*THEMES[self.theme].items(), strict=True)
        for _ in range(count):
            self.place = self.pick(PLACES)
            kind = self.random.choices(kinds, weights)[0]
            yield getattr(self, kind if len(self.world.queues) > 1 else "declare_queue")()
        for place in [place for place in self.world.channels if place[1]]:
            yield Operation(*place, "Channel.Close")
        for name, declaration in list(self.world.queues.items()):
            for _ in range(self.world.counts.get(name, [0])[0]):
                yield Operation(*declaration.place, "Basic.Get", {"queue": name, "no_ack": True})

    def declare_queue(self) -> Operation:
        name = self.pick(QUEUES, words.ODD_QUEUES + self.world.reply_addresses, boost=2)
        if self.chance(0.1):
            return self.op("Queue.Declare", queue=name, passive=True, **self.flags(exclusive=0.1))
        if name in self.world.queues and self.chance(0.8):
            return self.redeclare(self.world.queues[name], words.QUEUE_ARGUMENTS)
        arguments = self.queue_arguments(name)
        flags = self.flags(durable=0.6, exclusive=0.12, auto_delete=0.12)
        if self.chance(self.quorum_share):
            arguments["x-queue-type"] = text("quorum")
            flags = flags if self.is_odd() else {"durable": True}
        no_wait = self.no_wait() if name else {}
        return self.op("Queue.Declare", queue=name, arguments=arguments, **flags, **no_wait)

    def queue_arguments(self, name: str) -> Table:
        if self.theme == "declarations":
            return self.table(words.QUEUE_ARGUMENTS, self.pick([0, 1, 1, 1, 2]), boost=4)
        usual = {
            "x-max-length": integers(0, 1, 2, 3),
            "x-max-length-bytes": integers(10, 100),
            "x-overflow": words.QUEUE_ARGUMENTS["x-overflow"],
            "x-max-priority": integers(1, 5),
            "x-single-active-consumer": words.FLAGS[:1],
            "x-message-ttl": integers(0, words.HOUR_MS),
            "x-delivery-limit": integers(0, 1, 2),
        }
        arguments = self.table(usual, self.pick([0, 0, 1, 2, 3]), boost=0)
        if self.theme == "dead letters" and self.chance(0.8):
            arguments["x-dead-letter-exchange"] = self.pick(texts("", "", "", "amq.direct"))
            if self.chance(0.8):
                arguments["x-dead-letter-routing-key"] = self.pick(texts(*QUEUES))
        return arguments

    def declare_exchange(self) -> Operation:
        name = self.pick(EXCHANGES, words.ODD_EXCHANGES, boost=2)
        if name in self.world.exchanges and self.chance(0.7):
            return self.redeclare(self.world.exchanges[name], words.EXCHANGE_ARGUMENTS)
        return self.op(
            "Exchange.Declare",
            exchange=name,
            exchange_type=self.pick(words.EXCHANGE_TYPES, words.ODD_EXCHANGE_TYPES),
            arguments=self.table(words.EXCHANGE_ARGUMENTS, self.pick([0, 1, 1, 2])),
            **self.flags(passive=0.15, durable=0.5, auto_delete=0.2, internal=0.1, nowait=0.1),
        )

    def redeclare(self, declaration: Operation, known: Mapping[str, list[Value]]) -> Operation:
        """The same again, or with one thing changed."""
        fields, arguments = dict(declaration.fields), dict(declaration["arguments"] or {})
        match self.random.randrange(6):
            case 0:
                own = "exclusive" if "queue" in fields else "internal"
                flag = self.pick(["durable", "auto_delete", "passive", own])
                fields[flag] = not fields.get(flag)
            case 1:
                arguments |= self.table(known, 1)
            case 2 if arguments:
                del arguments[self.pick(list(arguments))]
            case 3 if arguments:
                name = self.pick(list(arguments))
                arguments[name] = self.pick(known[name], words.ANY_VALUES)
        return self.op(declaration.method, **fields | {"arguments": arguments})

    def delete_queue(self) -> Operation:
        flags = self.flags(if_unused=0.25, if_empty=0.25, nowait=0.1)
        return self.op("Queue.Delete", queue=self.queue(), **flags)

    def delete_exchange(self) -> Operation:
        flags = self.flags(if_unused=0.4, nowait=0.1)
        return self.op("Exchange.Delete", exchange=self.exchange(), **flags)

    def purge(self) -> Operation:
        return self.op("Queue.Purge", queue=self.queue(), **self.no_wait())

    def bind(self) -> Operation:
        source = self.exchange()
        kind = self.world.exchange_type(source)
        keys = {"topic": words.PATTERNS, "x-consistent-hash": words.WEIGHTS}.get(kind or "")
        conditions = self.pick([0, 1, 2, 3]) if kind == "headers" or self.is_odd() else 0
        fields = self.no_wait() | {
            "routing_key": self.pick(keys or words.KEYS, words.ODD_KEYS),
            "arguments": self.table(words.BINDING_ARGUMENTS, conditions, boost=2),
        }
        if self.chance(0.25):
            return self.op("Exchange.Bind", source=source, destination=self.exchange(), **fields)
        return self.op("Queue.Bind", exchange=source, queue=self.queue(), **fields)

    def unbind(self) -> Operation:
        bound = self.pick(self.world.bindings) if self.world.bindings else self.bind()
        bound = self.bind() if self.chance(0.2) else bound
        fields = dict(bound.fields)
        if bound.method == "Queue.Bind":
            fields.pop("nowait", None)
        if self.chance(0.3):
            fields["arguments"] = dict(reversed(fields.get("arguments", {}).items()))
        return self.op(bound.method.replace("Bind", "Unbind"), **fields)

    def publish(self) -> Operation:
        routes = self.theme in ("routing", "everything", "declarations")
        if routes and self.chance(0.85) or self.is_odd():
            exchange, key = self.exchange(), self.pick(words.KEYS, words.ODD_KEYS)
        elif self.world.reply_addresses and self.chance(0.4):
            exchange, key = "", self.pick(self.world.reply_addresses)
        else:
            exchange, key = "", self.queue()
        flags = self.flags(mandatory=0.4, immediate=self.oddness / 10)
        op = self.op("Basic.Publish", exchange=exchange, routing_key=key, **flags)
        self.published += 1
        body = f"m{self.published}".ljust(self.pick([0, 0, 0, 9, 60], [8184, 8185, 20_000]), ".")
        if self.chance(0.05):
            op = replace(op, framing=self.pick(list(VALID_CONTENT)))
        elif self.chance(0.03):
            body = ""
        properties = self.properties()
        if any(it.queue == REPLY_TO for it in self.channel.consumers.values()):
            properties["reply_to"] = REPLY_TO
        if key in self.world.reply_addresses:
            properties.pop("reply_to", None)
        return replace(op, properties=properties, body=body)

    def properties(self) -> Fields:
        names = self.random.sample(list(words.PROPERTIES), self.pick([0, 1, 2, 4]))
        names += ["priority"] if self.chance(0.3) else []
        properties = {name: self.pick(words.PROPERTIES[name]) for name in names}
        if self.is_odd():
            name = self.pick(list(words.ODD_PROPERTIES))
            properties[name] = self.pick(words.ODD_PROPERTIES[name])
        if self.chance(0.5):
            properties["headers"] = self.table(words.HEADERS, self.pick([0, 1, 2, 3]), boost=3)
            properties["headers"] |= self.table(words.SPECIAL_HEADERS, self.pick([0, 0, 1, 2]))
        return properties

    def get(self) -> Operation:
        filled = [name for name, counts in self.world.counts.items() if counts.messages]
        queue = self.pick(filled) if filled and self.chance(0.7) else self.queue()
        return self.op("Basic.Get", queue=queue, **self.flags(no_ack=0.2))

    def consume(self) -> Operation:
        is_reply = self.theme == "direct reply-to" and self.chance(0.5)
        unused = [tag for tag in words.CONSUMER_TAGS if tag not in self.channel.consumers]
        tag = self.pick(unused or [""], words.CONSUMER_TAGS + words.ODD_CONSUMER_TAGS)
        count = self.is_odd() or self.theme == "declarations"
        arguments = self.table(words.CONSUMER_ARGUMENTS, int(count), boost=4)
        if self.chance(0.3):
            arguments["x-priority"] = Value("I", self.pick([-1, 1, 2]))
        return self.op(
            "Basic.Consume",
            queue=REPLY_TO if is_reply else self.queue(),
            consumer_tag=tag,
            arguments=arguments,
            **self.flags(no_ack=0.9 if is_reply else 0.2, exclusive=0.08, no_local=0.05),
            **self.no_wait() if tag else {},
        )

    def cancel(self) -> Operation:
        self.prefer([at for at, channel in self.world.channels.items() if channel.consumers])
        tag = self.pick(list(self.channel.consumers) or ["c1"], words.CONSUMER_TAGS)
        return self.op("Basic.Cancel", consumer_tag=tag, **self.no_wait())

    def qos(self) -> Operation:
        count, size = self.pick([0, 1, 1, 2, 3, 65535]), self.pick([0], [100])
        flags = self.flags(global_=0.25)
        return self.op("Basic.Qos", prefetch_count=count, prefetch_size=size, **flags)

    def settle(self) -> Operation:
        holders = [at for at, channel in self.world.channels.items() if channel.unacked]
        if not holders and not self.is_odd():
            return self.get()
        self.prefer(holders)
        last = self.channel.last_tag
        odd = [
            0,
            0,
            last + 1,
            2**64 - 1,
            self.random.randint(0, last),
            self.random.randint(0, last),
        ]
        tag = self.pick(list(self.channel.unacked) or odd, odd, boost=2)
        method, flags = self.pick(
            [
                ("Basic.Ack", self.flags(multiple=0.3)),
                ("Basic.Nack", self.flags(multiple=0.3, requeue=0.5)),
                ("Basic.Reject", self.flags(requeue=0.5)),
            ]
        )
        return self.op(method, delivery_tag=tag, **flags)

    def recover(self) -> Operation:
        method = self.pick(["Basic.Recover", "Basic.Recover", "Basic.RecoverAsync"])
        return self.op(method, requeue=not self.is_odd())

    def mode(self) -> Operation:
        if self.chance(0.6):
            return self.op("Confirm.Select", **self.no_wait())
        return self.op("Tx.Select")

    def commit(self) -> Operation:
        open_ones = [at for at, it in self.world.channels.items() if it.mode == "Tx.Select"]
        if not open_ones and not self.is_odd():
            return self.publish()
        self.prefer(open_ones)
        return self.op(self.pick(["Tx.Commit", "Tx.Commit", "Tx.Rollback"]))

    def close(self) -> Operation:
        if self.chance(0.3):
            return Operation(self.place[0], 0, "Connection.Close", {"reply_code": 200})
        return self.op("Channel.Close", reply_code=self.pick([200, 0, 541]))

    def misframe(self) -> Operation:
        match self.random.randrange(7):
            case 0 | 1:
                op = self.op("Basic.Publish", routing_key=self.queue())
                return replace(op, body="body", framing=self.pick(list(INVALID_CONTENT)))
            case 2 | 3:
                op = self.pick([self.qos, self.purge, self.mode, self.declare_exchange])()
                return replace(op, framing=self.pick(list(INVALID_METHOD)))
            case 4:
                return self.op("Channel.Flow", **self.flags(active=0.5))
        return self.op(self.pick(MISPLACED))

    @property
    def channel(self) -> Channel:
        return self.world.channels.get(self.place, Channel())

    def prefer(self, places: list[tuple[int, int]]) -> None:
        self.place = self.pick(places or [self.place])

    def queue(self) -> str:
        odd = QUEUES + words.ODD_QUEUES + self.world.reply_addresses
        return self.pick(list(self.world.queues) or QUEUES, odd)

    def exchange(self) -> str:
        usual = 3 * list(self.world.exchanges) + ["amq.topic", "amq.headers"]
        return self.pick(usual, EXCHANGES + words.ODD_EXCHANGES)

    def table(self, known: Mapping[str, list[Value]], size: int, boost: float = 1) -> Table:
        names = self.random.sample(list(known), size)
        return {name: self.pick(known[name], words.ANY_VALUES, boost) for name in names}

    def op(self, method: str, **fields: Any) -> Operation:
        given = {name: it for name, it in fields.items() if it or it == ""}
        return Operation(*self.place, method, given)

    def flags(self, **chances: float) -> Fields:
        return {name: True for name, chance in chances.items() if self.chance(chance)}

    def no_wait(self) -> Fields:
        return self.flags(nowait=0.1)

    def pick(self, usual: Sequence[T], odd: Sequence[T] = (), boost: float = 1) -> T:
        return self.random.choice(odd if odd and self.is_odd(boost) else usual)

    def is_odd(self, boost: float = 1) -> bool:
        return self.chance(self.oddness * boost)

    def chance(self, share: float) -> bool:
        return self.random.random() < share
