"""A client asks and a server answers. With direct reply-to, the client declares no queue."""

from queue import Queue

from common import PATIENCE_SECONDS, Basic, Channel, connect, tag_of
from pika import BasicProperties

REPLY_TO = "amq.rabbitmq.reply-to"
replies: Queue[str] = Queue()


def serve(channel: Channel, delivery: Basic.Deliver, request: BasicProperties, body: bytes) -> None:
    reply = BasicProperties(correlation_id=request.correlation_id)
    channel.basic_publish("", request.reply_to, str(int(body) ** 2), reply)
    channel.basic_ack(tag_of(delivery))


def on_reply(_: Channel, __: Basic.Deliver, reply: BasicProperties, body: bytes) -> None:
    replies.put(f"{reply.correlation_id!s}: {body.decode()}")


with connect() as server_connection, connect() as client_connection:
    server = server_connection.channel()
    server.queue_declare("example.squares", auto_delete=True)
    server.basic_consume("example.squares", serve)

    # The client consumes first, and publishes on the same channel.
    client = client_connection.channel()
    client.basic_consume(REPLY_TO, on_reply, auto_ack=True)
    for number in (3, 12):
        request = BasicProperties(reply_to=REPLY_TO, correlation_id=f"square of {number}")
        client.basic_publish("", "example.squares", str(number), request)
        print(replies.get(timeout=PATIENCE_SECONDS))
