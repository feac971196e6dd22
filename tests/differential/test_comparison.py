"""The comparison must be able to fail. RABBITMQ_URL and LEVERET_URL name two running brokers."""

import os
from pathlib import Path

import known
import pytest
from comparison import Comparison
from operation import Operation
from vocabulary import QUEUES, text
from wire import Value

QUEUE = QUEUES[0]


@pytest.fixture
def comparison() -> Comparison:
    return Comparison(os.environ["RABBITMQ_URL"], os.environ["LEVERET_URL"], patience_s=1)


def declare(arguments: dict[str, Value]) -> Operation:
    return Operation(0, 1, "Queue.Declare", {"queue": QUEUE, "arguments": arguments})


def publish(body: str, **properties: object) -> Operation:
    return Operation(0, 1, "Basic.Publish", {"routing_key": QUEUE}, properties, body)


def test_each_rule_names_a_row_of_the_table() -> None:
    table = (Path(__file__).parents[2] / "docs/compatibility.md").read_text()
    subjects = [row.split("|")[2].strip() for row in table.splitlines() if row.startswith("| ")]
    for subject in [*known.AVOIDED, *known.ALLOWED, *known.EXCUSED]:
        assert subjects.count(subject) == 1, subject


def test_a_refusal_on_one_side_is_found_and_shrunk(
    comparison: Comparison, monkeypatch: pytest.MonkeyPatch
) -> None:
    stream = {"x-stream-filter-size-bytes": Value("I", 32)}
    operations = [publish("lost"), declare(stream | {"x-unknown": text("a")}), publish("late")]
    assert comparison.replay(operations).difference is None

    monkeypatch.delitem(known.AVOIDED, "Streams")
    run = comparison.shrink(comparison.replay(operations))
    assert run.operations == [declare(stream)]
    assert run.symptom == ("Queue.Declare", [None, 406])


def test_another_message_is_found(comparison: Comparison, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delitem(known.AVOIDED, "`drop-head` with priorities")
    run = comparison.replay(
        [
            declare({"x-max-length": Value("I", 1), "x-max-priority": Value("I", 1)}),
            publish("low"),
            publish("high", priority=1),
            Operation(1, 1, "Basic.Consume", {"queue": QUEUE}),
        ]
    )
    assert run.difference
    assert [it.replies[-1].fields["body"] for it in run.difference] == ["low", "high"]


def test_another_count_is_found(comparison: Comparison, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delitem(known.AVOIDED, "A message behind one with a longer TTL")
    run = comparison.replay([declare({}), publish("lasting"), publish("brief", expiration="0")])
    assert run.difference
    assert [it.queues[QUEUE].messages for it in run.difference] == [2, 1]
