"""Sends the same operations to two brokers, up to the first that they answer differently."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

from answer import Answer
from known import ALLOWED, AVOIDED, EXCUSED
from operation import Operation
from races import is_racy
from session import Session
from world import World

Script = Callable[[World], Iterable[Operation]]
HASTY_S = 0.1


@dataclass
class Run:
    operations: list[Operation] = field(default_factory=list)
    difference: tuple[Answer, Answer] | None = None
    """The reference's answer to the last operation, and Leveret's."""

    @property
    def symptom(self) -> object:
        return self.difference and (self.operations[-1].method, [it.code for it in self.difference])

    def __str__(self) -> str:
        lines = [f"  {op}" for op in self.operations]
        for name, answer in zip(("RabbitMQ", "Leveret"), self.difference or (), strict=False):
            lines += [f"{name} answers:", *(f"  {line}" for line in answer.lines())]
        return "\n".join(lines).encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Comparison:
    reference_url: str
    leveret_url: str
    patience_s: float
    """How long unequal answers may take to become equal."""

    def run(self, script: Script) -> Run:
        run, world = Run(), World()
        with (
            closing(Session(self.reference_url)) as reference,
            closing(Session(self.leveret_url)) as leveret,
        ):
            for op in script(world):
                if is_racy(op, world) or any(avoids(op, world) for avoids in AVOIDED.values()):
                    continue
                run.operations.append(op)
                expected, got = self._answers(op, world, reference, leveret)
                if expected != got:
                    is_known = any(it(op, world, expected, got) for it in EXCUSED.values())
                    run.difference = None if is_known else (expected, got)
                    break
                world.learn(op, expected)
        return run

    def replay(self, operations: list[Operation]) -> Run:
        return self.run(lambda _: operations)

    def shrink(self, run: Run) -> Run:
        """The same difference from fewer and plainer operations, if they show it."""
        hasty, best = replace(self, patience_s=min(self.patience_s, HASTY_S)), run

        def improves(operations: list[Operation]) -> bool:
            nonlocal best
            attempt = hasty.replay(operations)
            best = attempt if attempt.symptom == run.symptom else best
            return best is attempt

        improves(run.operations[-1:])
        size = len(best.operations)
        while size := size // 2:
            end = len(best.operations) - 1
            while end > 0:
                improves(best.operations[: max(end - size, 0)] + best.operations[end:])
                end = min(end - size, len(best.operations) - 1)
        at = 0
        while at < len(best.operations):
            before, op, after = best.operations[:at], best.operations[at], best.operations[at + 1 :]
            at += not any(improves([*before, plainer, *after]) for plainer in _plainer(op))
        checked = self.replay(best.operations)
        return checked if checked.difference else run

    def _answers(
        self, op: Operation, world: World, reference: Session, leveret: Session
    ) -> tuple[Answer, Answer]:
        expected, got = reference.perform(op), leveret.perform(op)
        waited_s, pause_s = 0.0, 0.002
        while True:
            for allow in ALLOWED.values():
                allow(op, world, expected, got)
            if expected == got or expected.code != got.code or waited_s >= self.patience_s:
                return expected, got
            # No barrier covers everything: RabbitMQ lets a request for counts overtake a
            # queue's other work, and cleans up after a channel once it has answered.
            time.sleep(pause_s)
            waited_s, pause_s = waited_s + pause_s, pause_s * 2
            expected, got = reference.observe(), leveret.observe()


def _plainer(op: Operation) -> Iterator[Operation]:
    """`op` with one part left out."""
    if op.properties:
        yield replace(op, properties={})
    if op.framing:
        yield replace(op, framing=None)
    yield from (replace(op, properties=_without(op.properties, name)) for name in op.properties)
    for name, value in op.fields.items():
        if value is True:
            yield replace(op, fields=_without(op.fields, name))
    for name in op["arguments"] or {}:
        yield replace(op, fields=op.fields | {"arguments": _without(op["arguments"], name)})
    for name in (headers := op.properties.get("headers", {})):
        yield replace(op, properties=op.properties | {"headers": _without(headers, name)})


def _without(table: dict[str, object], name: str) -> dict[str, object]:
    return {key: value for key, value in table.items() if key != name}
