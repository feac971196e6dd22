"""All that a broker did about one operation, in a form that two brokers can be equal in."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wire import Fields, Value

from connection import Event

MADE_UP = re.compile(r"(amq\.gen-|amq\.ctag-|amq\.rabbitmq\.reply-to\.)[\w+/=.-]{16,}")


class Reply(NamedTuple):
    connection: int
    channel: int
    method: str
    fields: Fields

    def __str__(self) -> str:
        fields = (f"{name}={_brief(value)}" for name, value in self.fields.items())
        return " ".join([f"{self.connection}/{self.channel}", self.method, *fields])


class Counts(NamedTuple):
    messages: int
    consumers: int


@dataclass
class Answer:
    replies: list[Reply]
    """In order for each channel, and within it for each consumer."""
    queues: dict[str, Counts]
    """Those that exist afterwards."""
    explanation: str = field(default="", compare=False)
    """The text of any error."""

    @property
    def error(self) -> Reply | None:
        return next((it for it in self.replies if it.method.endswith(".Close")), None)

    @property
    def code(self) -> int | None:
        return self.error.fields["reply_code"] if self.error else None

    def lines(self) -> list[str]:
        queues = (f"queue {name!r}: {counts}" for name, counts in sorted(self.queues.items()))
        return [*map(str, self.replies), *queues, *filter(None, [self.explanation])]


class Aliases:
    """Numbers the names that a broker makes up, in the order in which they first appear."""

    def __init__(self) -> None:
        self.aliases: dict[str, str] = {}

    def hide(self, value: Any) -> Any:
        def alias(name: re.Match[str]) -> str:
            return self.aliases.setdefault(name[0], f"{name[1]}{len(self.aliases)}")

        return _map_text(value, lambda text: MADE_UP.sub(alias, text))

    def reveal(self, value: Any) -> Any:
        names = {alias: name for name, alias in self.aliases.items()}
        return _map_text(value, lambda text: names.get(text, text))


def in_order(events: list[Event]) -> list[tuple[Event, int | None]]:
    """Sorts a connection's events by channel and consumer, since queues race each other.

    Each delivery comes with the tag that it would have, had they arrived in that order.
    """
    ordered = sorted(events, key=lambda it: (it.channel, _consumer(it)))
    tags: dict[int, list[int]] = {}
    for event in events:
        if "delivery_tag" in event.fields:
            tags.setdefault(event.channel, []).append(event.fields["delivery_tag"])
    return [
        (it, tags[it.channel].pop(0) if "delivery_tag" in it.fields else None) for it in ordered
    ]


def without_times(fields: Fields) -> Fields:
    """Zeroes the times in `x-death`."""
    deaths = fields.get("headers", {}).get("x-death", Value("V", None))
    for death in deaths.value if deaths.kind == "A" else []:
        if death.kind == "F" and "time" in death.value:
            death.value["time"] = death.value["time"]._replace(value=0)
    return fields


def _consumer(event: Event) -> str:
    is_from_queue = event.method in ("Basic.Deliver", "Basic.Cancel")
    return str(event.fields["consumer_tag"]) if is_from_queue else ""


def _map_text(value: Any, change: Any) -> Any:
    match value:
        case str():
            return change(value)
        case Value(kind, inner):
            return Value(kind, _map_text(inner, change))
        case list():
            return [_map_text(it, change) for it in value]
        case dict():
            return {name: _map_text(it, change) for name, it in value.items()}
    return value


def _brief(value: Any) -> str:
    is_long = isinstance(value, str) and len(value) > 60
    return f"{value[:12]!r}({len(value)})" if is_long else repr(value)
