"""Two workers share durable jobs. A job stays in the broker until a worker acknowledges it."""

from queue import Queue

from common import PATIENCE_SECONDS, Basic, Channel, connect, tag_of
from pika import BasicProperties, DeliveryMode
from pika.frame import Method

JOBS = 6
done: Queue[str] = Queue()
confirms: Queue[Basic.Ack | Basic.Nack] = Queue()


def start_worker(channel: Channel, name: str) -> None:
    def work(channel: Channel, delivery: Basic.Deliver, _: BasicProperties, body: bytes) -> None:
        channel.basic_ack(tag_of(delivery))
        done.put(f"{name} did {body.decode()}")

    # One job at a time, so that the next goes to whoever is free.
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume("example.jobs", work)


def on_confirm(frame: Method[Basic.Ack | Basic.Nack]) -> None:
    confirms.put(frame.method)


with connect() as connection:
    channel = connection.channel()
    channel.queue_declare("example.jobs", durable=True)
    for name in ("first worker", "second worker"):
        start_worker(connection.channel(), name)

    channel.confirm_delivery(on_confirm)
    persistent = BasicProperties(delivery_mode=DeliveryMode.Persistent)
    for number in range(JOBS):
        channel.basic_publish("", "example.jobs", f"job {number}", persistent)
        # Once it is confirmed, the job is on disk.
        if not isinstance(confirms.get(timeout=PATIENCE_SECONDS), Basic.Ack):
            raise SystemExit(f"job {number} was refused")

    for _ in range(JOBS):
        print(done.get(timeout=PATIENCE_SECONDS))
