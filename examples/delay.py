"""Messages wait in the exchange for as long as their x-delay header says."""

import time
from queue import Queue

from common import PATIENCE_SECONDS, Basic, Channel, connect, tag_of
from pika import BasicProperties, DeliveryMode

DELAYS_MS = (900, 300, 600)
reminders: Queue[str] = Queue()


def remind(channel: Channel, delivery: Basic.Deliver, _: BasicProperties, body: bytes) -> None:
    channel.basic_ack(tag_of(delivery))
    reminders.put(body.decode())


with connect() as connection:
    channel = connection.channel()
    channel.exchange_declare(
        "example.later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "direct"}
    )
    channel.queue_declare("example.reminders", durable=True)
    channel.queue_bind("example.reminders", "example.later", "remind")
    channel.basic_consume("example.reminders", remind)

    started = time.monotonic()
    for delay_ms in DELAYS_MS:
        later = BasicProperties(
            headers={"x-delay": delay_ms}, delivery_mode=DeliveryMode.Persistent
        )
        channel.basic_publish("example.later", "remind", f"delayed by {delay_ms} ms", later)
    for _ in DELAYS_MS:
        reminder = reminders.get(timeout=PATIENCE_SECONDS)
        print(f"{time.monotonic() - started:.1f} s: {reminder}")
