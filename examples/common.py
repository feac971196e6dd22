"""What the examples share."""

import os

import pika
from pika.adapters.thread_safe_connection import Channel
from pika.spec import Basic

__all__ = ["PATIENCE_SECONDS", "Basic", "Channel", "connect", "tag_of"]

PATIENCE_SECONDS = 30


def connect() -> pika.Connection:
    url = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/")
    return pika.Connection(pika.URLParameters(url))


def tag_of(delivery: Basic.Deliver) -> int:
    """The delivery's tag, which pika's types call optional."""
    assert delivery.delivery_tag is not None
    return delivery.delivery_tag
