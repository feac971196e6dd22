"""What the answers so far say about the brokers, for choosing the next operation."""

from dataclasses import dataclass, field
from typing import Any

from answer import Answer, Counts, Reply
from operation import Operation
from vocabulary import BUILT_IN_EXCHANGES, REPLY_TO, stored_name


@dataclass
class Consumer:
    queue: str
    op: Operation
    prefetch: int


@dataclass
class Delivery:
    queue: str
    consumer: str | None
    raced: bool
    """Whether its tag may be another on each broker."""


@dataclass
class Channel:
    mode: str | None = None
    """The method that selected it."""
    last_queue: str = ""
    prefetch: int = 0
    shared_prefetch: int = 0
    consumers: dict[str, Consumer] = field(default_factory=dict)
    unacked: dict[int, Delivery] = field(default_factory=dict)
    last_tag: int = 0
    uncommitted: list[Operation] = field(default_factory=list)
    settling: dict[int, Delivery] = field(default_factory=dict)
    """What the open transaction settles."""

    def covered(self, op: Operation) -> list[int]:
        """The deliveries that a settlement names."""
        last = op["delivery_tag"] or 0
        if op["multiple"]:
            return [tag for tag in self.unacked if tag <= last or not last]
        return [tag for tag in self.unacked if tag == last]


class World:
    def __init__(self) -> None:
        self.channels: dict[tuple[int, int], Channel] = {}
        self.queues: dict[str, Operation] = {}
        """Each with its declaration."""
        self.deleted_queues: dict[str, bool] = {}
        """Whether each was a quorum queue."""
        self.counts: dict[str, Counts] = {}
        self.exchanges: dict[str, Operation] = {}
        """Some may have been auto-deleted."""
        self.bindings: list[Operation] = []
        """Some may have gone."""
        self.reply_addresses: list[str] = []

    def channel(self, op: Operation) -> Channel:
        return self.channels.setdefault(op.place, Channel())

    def queue_name(self, op: Operation) -> str:
        return stored_name(op["queue"] or self.channel(op).last_queue)

    def argument(self, queue: str, name: str) -> Any:
        """The value that a queue was declared with, or `None`."""
        return argument(self.queues[queue], name) if queue in self.queues else None

    def is_quorum(self, queue: str) -> bool:
        return bool(self.argument(queue, "x-queue-type") == "quorum")

    def exchange_type(self, name: str | None) -> str | None:
        name = stored_name(name or "")
        declared = self.exchanges.get(name)
        return declared["exchange_type"] if declared else BUILT_IN_EXCHANGES.get(name)

    def consumers(self, queue: str) -> list[Consumer]:
        consumers = (it for channel in self.channels.values() for it in channel.consumers.values())
        return [it for it in consumers if it.queue == queue]

    def learn(self, op: Operation, answer: Answer) -> None:
        if not answer.error:
            self._succeeded(op, answer)
        for reply in answer.replies:
            self._received(op, reply, answer)
        self.counts = answer.queues
        for name in [name for name in self.queues if name not in answer.queues]:
            self.deleted_queues[name] = self.is_quorum(name)
            del self.queues[name]

    def _succeeded(self, op: Operation, answer: Answer) -> None:
        channel = self.channel(op)
        told = next((it.fields for it in answer.replies if it.method.endswith("Ok")), op.fields)
        match op.method:
            case "Queue.Declare":
                channel.last_queue = stored_name(told.get("queue", ""))
                self.queues.setdefault(channel.last_queue, op)
            case "Exchange.Declare" if not op["passive"]:
                self.exchanges[stored_name(op["exchange"])] = op
            case "Exchange.Delete":
                self.exchanges.pop(stored_name(op["exchange"]), None)
            case "Queue.Bind" | "Exchange.Bind":
                self.bindings.append(op)
            case "Basic.Qos" if op["global_"]:
                channel.shared_prefetch = op["prefetch_count"] or 0
            case "Basic.Qos":
                channel.prefetch = op["prefetch_count"] or 0
            case "Basic.Consume":
                consumer = Consumer(self.queue_name(op), op, channel.prefetch)
                channel.consumers[told.get("consumer_tag", "")] = consumer
            case "Basic.Cancel":
                channel.consumers.pop(op["consumer_tag"], None)
            case "Confirm.Select" | "Tx.Select":
                channel.mode = op.method
            case "Basic.Ack" | "Basic.Nack" | "Basic.Reject":
                settled = {tag: channel.unacked.pop(tag) for tag in channel.covered(op)}
                if channel.mode == "Tx.Select":
                    channel.settling |= settled
                    channel.uncommitted.append(op)
            case "Basic.Publish" if channel.mode == "Tx.Select":
                channel.uncommitted.append(op)
            case "Basic.Recover" | "Basic.RecoverAsync":
                channel.unacked.clear()
            case "Tx.Commit" | "Tx.Rollback":
                channel.unacked |= channel.settling if op.method == "Tx.Rollback" else {}
                channel.settling, channel.uncommitted = {}, []

    def _received(self, op: Operation, reply: Reply, answer: Answer) -> None:
        place, fields = reply[:2], reply.fields
        channel = self.channels.get(place, Channel())
        channel.last_tag = fields.get("delivery_tag", channel.last_tag)
        if fields.get("reply_to", "").startswith(REPLY_TO + "."):
            self.reply_addresses.append(fields["reply_to"])
        match reply.method:
            case "Channel.Close" | "Channel.CloseOk":
                self.channels.pop(place, None)
            case "Connection.Close" | "Connection.CloseOk" | "EOF":
                self.channels = {at: it for at, it in self.channels.items() if at[0] != place[0]}
            case "Basic.Cancel":
                channel.consumers.pop(fields["consumer_tag"], None)
            case "Basic.GetOk" if not op["no_ack"]:
                channel.unacked[channel.last_tag] = Delivery(self.queue_name(op), None, False)
            case "Basic.Deliver":
                tag = fields["consumer_tag"]
                beside = (it for it in answer.replies if it[:3] == reply[:3])
                raced = any(it.fields["consumer_tag"] != tag for it in beside)
                if (consumer := channel.consumers.get(tag)) and not consumer.op["no_ack"]:
                    channel.unacked[channel.last_tag] = Delivery(consumer.queue, tag, raced)


def argument(op: Operation, name: str) -> Any:
    value = (op["arguments"] or {}).get(name)
    return value.value if value else None
