"""Sends persistent messages through the broker on a port of this host, and takes them back."""

import sys
from queue import Queue

import pika

BODIES = [bytes([number]) * 200_000 for number in range(100)]

with pika.Connection(pika.ConnectionParameters("127.0.0.1", int(sys.argv[1]))) as broker:
    channel, confirms = broker.channel(), Queue()
    channel.confirm_delivery(confirms.put)
    channel.queue_declare("visit", durable=True)
    for body in BODIES:
        channel.basic_publish("", "visit", body, pika.BasicProperties(delivery_mode=2))
        assert isinstance(confirms.get(timeout=30).method, pika.spec.Basic.Ack)
    assert [channel.basic_get("visit", auto_ack=True)[2] for _ in BODIES] == BODIES
print(f"{len(BODIES)} messages came back")
