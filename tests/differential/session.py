"""One run against one broker: performs operations, and finds out all that came of each."""

from collections.abc import Iterable
from dataclasses import replace

from answer import Aliases, Answer, Counts, Reply, in_order, without_times
from operation import Operation
from vocabulary import (
    EXCHANGES,
    NOT_UTF8,
    ODD_EXCHANGES,
    ODD_QUEUES,
    PREFIX,
    QUEUES,
    REPLY_TO,
    stored_name,
)

from connection import Connection, Event

PROBE_CHANNEL = 99
SETTLEMENTS = {"Basic.Ack", "Basic.Nack", "Basic.Reject"}


class Session:
    def __init__(self, url: str) -> None:
        self.url = url
        self.connections: dict[int, Connection] = {}
        self.aliases = Aliases()
        self.queues: dict[str, int] = {}
        """Those that may exist, and the connection that declared each."""
        self.exchanges: set[str] = set()
        self.events: dict[int, list[Event]] = {}
        """Since the last operation began, by connection, with aliases for names."""
        self.counts: dict[str, Counts] = {}

    def perform(self, op: Operation) -> Answer:
        self.events = {}
        self.queues = {name: self.queues[name] for name in self.counts}
        connection = self._connection(op.connection)
        fields = self.aliases.reveal(op.fields)
        if op.method in SETTLEMENTS and "delivery_tag" in fields:
            tags = connection.open(op.channel).tags
            fields["delivery_tag"] = tags.get(op["delivery_tag"], op["delivery_tag"])
        connection.perform(
            replace(op, fields=fields, properties=self.aliases.reveal(op.properties))
        )
        self._note_names(op, connection.events)
        self._gather()
        return self.observe()

    def observe(self) -> Answer:
        """Goes round the queues and the consumers until a round brings nothing new."""
        while True:
            before, self.counts = self.counts, self._count()
            for connection in self.connections.values():
                for number, channel in connection.channels.items():
                    if channel.has_consumed:
                        connection.fence(number)
                connection.wait()
            if not self._gather() and self.counts == before:
                return self._answer()

    def close(self) -> None:
        """Leaves nothing behind on the broker."""
        for connection in self.connections.values():
            if connection.is_open:
                connection.perform(Operation(0, 0, "Connection.Close"))
        delete(self.url, self.queues, self.exchanges)

    def _connection(self, number: int) -> Connection:
        if number not in self.connections or not self.connections[number].is_open:
            self.connections[number] = Connection(self.url)
        return self.connections[number]

    def _note_names(self, op: Operation, events: list[Event]) -> None:
        is_refused = any(it.method.endswith(".Close") for it in events)
        if op.method == "Exchange.Declare" and PREFIX in (op["exchange"] or "") and not is_refused:
            self.exchanges.add(op["exchange"])
        if op.method == "Queue.Declare" and not op["passive"] and not is_refused:
            made_up = (it.fields["queue"] for it in events if it.method == "Queue.DeclareOk")
            name = next(made_up, stored_name(op["queue"] or ""))
            if name and not name.startswith(REPLY_TO):
                self.queues.setdefault(name, op.connection)

    def _gather(self) -> bool:
        """Takes the connections' events, and tells whether there were any."""
        any_came = False
        for number, connection in sorted(self.connections.items()):
            for event in connection.events:
                is_error = event.method.endswith(".Close")
                fields = (
                    event.fields if is_error else without_times(self.aliases.hide(event.fields))
                )
                self.events.setdefault(number, []).append(replace(event, fields=fields))
                any_came = True
            connection.events.clear()
        return any_came

    def _count(self) -> dict[str, Counts]:
        counts = {}
        for number in sorted(set(self.queues.values())):
            connection = self._connection(number)
            names = [name for name, owner in self.queues.items() if owner == number]
            # A missing queue closes the channel, so those after it are asked again.
            while names and connection.is_open:
                connection.open(PROBE_CHANNEL)
                for name in names:
                    connection.ask(PROBE_CHANNEL, "Queue.Declare", queue=name, passive=True)
                connection.wait()
                for event in [it for it in connection.events if it.channel == PROBE_CHANNEL]:
                    connection.events.remove(event)
                    name, fields = names.pop(0), event.fields
                    if event.method == "Queue.DeclareOk":
                        counts[name] = Counts(fields["message_count"], fields["consumer_count"])
        return counts

    def _answer(self) -> Answer:
        counts = {self.aliases.hide(name): counts for name, counts in self.counts.items()}
        answer = Answer([], counts)
        for number, events in sorted(self.events.items()):
            for event, tag in in_order(events):
                fields = dict(event.fields)
                if tag and (channel := self.connections[number].channels.get(event.channel)):
                    channel.tags[tag], fields["delivery_tag"] = fields["delivery_tag"], tag
                if event.method.endswith(".Close"):
                    answer.explanation = fields["reply_text"]
                    fields["reply_text"] = fields["reply_text"].split(" - ")[0]
                answer.replies.append(Reply(number, event.channel, event.method, fields))
        return answer


def delete(url: str, queues: Iterable[str], exchanges: Iterable[str]) -> None:
    connection = Connection(url)
    for name in queues:
        connection.perform(Operation(0, 1, "Queue.Delete", {"queue": name}))
    for name in exchanges:
        connection.perform(Operation(0, 1, "Exchange.Delete", {"exchange": name}))
    connection.perform(Operation(0, 0, "Connection.Close"))


def sweep(url: str) -> None:
    """Deletes what an interrupted run may have left."""

    def ours(names: list[str]) -> list[str]:
        return [name for name in names if PREFIX in name and NOT_UTF8 not in name]

    delete(url, ours(QUEUES + ODD_QUEUES), ours(EXCHANGES + ODD_EXCHANGES))
