"""The Celery application, for the worker and for the tests that call it."""

import os
import time

from celery import Celery
from kombu import Exchange, Queue


def make_app(url, queue_type):
    # Each type has a virtual host of its own, so that the workers do not hear each other.
    app = Celery("tasks", broker=f"{url}/{queue_type}", backend="rpc://", set_as_current=False)
    app.conf.update(worker_prefetch_multiplier=1, task_acks_late=True)
    if queue_type == "quorum":
        # With a quorum queue behind a topic exchange, countdowns wait in the broker.
        exchange = Exchange("tasks", type="topic")
        arguments = {"x-queue-type": "quorum"}
        app.conf.update(
            task_queues=[Queue("celery", exchange, "celery", queue_arguments=arguments)],
            task_default_exchange="tasks",
            task_default_exchange_type="topic",
            broker_transport_options={"confirm_publish": True},
        )

    @app.task(name="add", shared=False)
    def add(left, right):
        return left + right

    @app.task(name="now", shared=False)
    def now():
        return time.time()

    @app.task(name="flaky", bind=True, max_retries=2, shared=False)
    def flaky(task, failures):
        if task.request.retries < failures:
            raise task.retry(exc=ValueError("not yet"), countdown=1)
        return task.request.retries

    return app


if "QUEUE_TYPE" in os.environ:
    app = make_app(os.environ["AMQP_URL"], os.environ["QUEUE_TYPE"])
