"""Each subscriber gets its own copy of the events that match its pattern."""

from queue import Queue

from common import PATIENCE_SECONDS, Basic, Channel, connect
from pika import BasicProperties

heard: Queue[str] = Queue()


def subscribe(channel: Channel, pattern: str) -> None:
    def on_event(_: Channel, delivery: Basic.Deliver, __: BasicProperties, body: bytes) -> None:
        heard.put(f"{pattern} heard {delivery.routing_key!s}: {body.decode()}")

    # The broker names the queue, and deletes it when the connection ends.
    queue = channel.queue_declare("", exclusive=True).method.queue
    channel.queue_bind(queue, "example.events", pattern)
    channel.basic_consume(queue, on_event, auto_ack=True)


with connect() as connection:
    channel = connection.channel()
    channel.exchange_declare("example.events", "topic")
    for pattern in ("orders.*", "*.cancelled"):
        subscribe(connection.channel(), pattern)

    channel.basic_publish("example.events", "orders.created", "order 1")
    channel.basic_publish("example.events", "users.created", "nobody hears this")
    channel.basic_publish("example.events", "orders.cancelled", "order 1")
    for _ in range(3):
        print(heard.get(timeout=PATIENCE_SECONDS))
