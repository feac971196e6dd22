"""What the examples share."""

import os

from proton.reactor import Container
from proton.utils import BlockingConnection

URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672")


def connect(container_id: str) -> BlockingConnection:
    """A durable subscription belongs to the container id that made it."""
    container = Container()
    container.container_id = container_id
    # Without TLS, Proton sends a password only when it is told to.
    return BlockingConnection(URL, container=container, allow_insecure_mechs=True, timeout=30)
