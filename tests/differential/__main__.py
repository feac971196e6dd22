"""Sends seeded AMQP 0-9-1 operations to RabbitMQ and to Leveret, and compares the answers.

Give each broker a virtual host that nothing else uses: a run binds to the built-in exchanges,
publishes to them, and deletes queues and exchanges with "diff-" in their names.
"""

import sys
from argparse import ArgumentParser

from comparison import Comparison, Run
from generator import Generator
from session import sweep


def run_seed(comparison: Comparison, seed: int, length: int) -> Run:
    return comparison.run(lambda world: Generator(seed, world).operations(length))


def main() -> int:
    parser = ArgumentParser(prog="python tests/differential", description=__doc__)
    parser.add_argument("rabbitmq", help="such as amqp://guest:guest@127.0.0.1:5672/vhost")
    parser.add_argument("leveret", help="likewise")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=12, help="how many (default: 12)")
    parser.add_argument("--length", type=int, default=80, help="operations a seed (default: 80)")
    parser.add_argument(
        "--patience", type=float, default=4, help="seconds for a broker to catch up (default: 4)"
    )
    options = parser.parse_args()
    comparison = Comparison(options.rabbitmq, options.leveret, options.patience)
    sweep(options.rabbitmq)
    sweep(options.leveret)
    operations = differences = 0
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        run = run_seed(comparison, seed, options.length)
        operations += len(run.operations)
        if not run.difference:
            continue
        if all(comparison.replay(run.operations).difference for _ in range(2)):
            differences += 1
            print(f"seed {seed} differs:\n{comparison.shrink(run)}\n", flush=True)
        else:
            last = Run(run.operations[-1:], run.difference)
            print(f"seed {seed} differed, but not in every replay. It ended:\n{last}\n", flush=True)
    print(f"{options.seeds} seeds, {operations} operations, {differences} differences")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
