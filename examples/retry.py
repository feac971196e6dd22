"""A job that keeps failing is retried after 0.1, 0.2 and 0.4 seconds, and then set aside."""

import time
from queue import Queue

from common import PATIENCE_SECONDS, Basic, Channel, connect, tag_of
from pika import BasicProperties, DeliveryMode

given_up: Queue[str] = Queue()


def fail(channel: Channel, delivery: Basic.Deliver, job: BasicProperties, _: bytes) -> None:
    failures = (job.headers or {}).get("x-delivery-count", 0)
    print(f"{time.monotonic() - started:.1f} s: a try with {failures} failures behind it")
    # The queue does the waiting, so the worker is free for other jobs.
    channel.basic_reject(tag_of(delivery), requeue=True)


def inspect(channel: Channel, delivery: Basic.Deliver, job: BasicProperties, body: bytes) -> None:
    channel.basic_ack(tag_of(delivery))
    reason = (job.headers or {})["x-last-death-reason"]
    given_up.put(f"gave up on {body.decode()}: {reason!s}")


with connect() as connection:
    channel = connection.channel()
    channel.queue_declare("example.failed", durable=True)
    channel.queue_declare(
        "example.flaky",
        durable=True,
        arguments={
            "x-retry-delay": 100,
            "x-delivery-limit": 3,
            "x-track-delivery-count": True,
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": "example.failed",
        },
    )
    started = time.monotonic()
    channel.basic_consume("example.flaky", fail)
    channel.basic_consume("example.failed", inspect)

    persistent = BasicProperties(delivery_mode=DeliveryMode.Persistent)
    channel.basic_publish("", "example.flaky", "an invoice", persistent)
    print(given_up.get(timeout=PATIENCE_SECONDS))
