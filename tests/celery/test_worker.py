"""A real Celery worker with one process, on classic queues and on quorum queues.

AMQP_URL names a broker that has the virtual hosts "classic" and "quorum". .ci/python starts one.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from celery.exceptions import TaskRevokedError
from tasks import make_app

PATIENCE_SECONDS = 60
HOUR_SECONDS = 3600


def eventually(holds):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def ask(app):
    """Remote control, which waits for the one worker's answer and no longer."""
    return app.control.inspect(timeout=PATIENCE_SECONDS, limit=1)


def answer(replies):
    (only,) = replies.values()
    return only


@pytest.fixture(scope="module", params=["classic", "quorum"])
def queue_type(request):
    return request.param


@pytest.fixture(scope="module")
def app(queue_type):
    command = [sys.executable, "-B", "-m", "celery", "-A", "tasks", "worker", "--concurrency=1"]
    environment = {**os.environ, "QUEUE_TYPE": queue_type}
    worker = subprocess.Popen(command, cwd=Path(__file__).parent, env=environment)
    try:
        with make_app(os.environ["AMQP_URL"], queue_type) as app:
            eventually(lambda: app.control.ping(limit=1))
            # It takes tasks only once it has declared all that it needs.
            assert app.tasks["add"].delay(0, 0).get(PATIENCE_SECONDS) == 0
            yield app
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(PATIENCE_SECONDS) == 0
    finally:
        worker.kill()


def test_tasks_return_results(app):
    results = [app.tasks["add"].delay(number, 1) for number in range(20)]
    assert [result.get(PATIENCE_SECONDS) for result in results] == list(range(1, 21))


def test_a_chain_passes_results_on(app):
    add = app.tasks["add"]
    assert (add.s(1, 2) | add.s(4)).delay().get(PATIENCE_SECONDS) == 7


def test_a_task_is_retried_until_it_succeeds(app):
    assert app.tasks["flaky"].delay(2).get(PATIENCE_SECONDS) == 2


def test_a_task_fails_when_its_retries_run_out(app):
    with pytest.raises(ValueError, match="not yet"):
        app.tasks["flaky"].delay(3).get(PATIENCE_SECONDS)


def test_a_countdown_is_waited_for(app):
    sent = time.time()
    assert app.tasks["now"].apply_async(countdown=3).get(PATIENCE_SECONDS) >= sent + 2.99


def test_countdowns_do_not_stall_the_worker(app, queue_type):
    # The worker's prefetch starts at one.
    for _ in range(5):
        app.tasks["now"].apply_async(countdown=HOUR_SECONDS)
    assert app.tasks["add"].delay(2, 2).get(PATIENCE_SECONDS) == 4

    held = len(answer(ask(app).scheduled()))
    if queue_type == "classic":
        assert held == 5
    else:
        with app.connection_for_read() as connection:
            # The longest of the levels that add up to an hour waits 2 ** 11 seconds.
            level = connection.channel().queue_declare("celery_delayed_11", passive=True)
        assert (held, level.message_count) == (0, 5)


def test_remote_control_inspects_the_worker(app):
    assert answer(ask(app).ping()) == {"ok": "pong"}
    assert {"add", "flaky", "now"} <= set(answer(ask(app).registered()))
    assert [queue["name"] for queue in answer(ask(app).active_queues())] == ["celery"]


def test_remote_control_adds_a_queue_and_revokes_a_task(app):
    add = app.tasks["add"]
    revoked, kept = (add.apply_async((1, 1), queue="extra") for _ in range(2))
    wait = {"reply": True, "limit": 1, "timeout": PATIENCE_SECONDS}
    assert app.control.revoke(revoked.id, **wait)
    assert app.control.add_consumer("extra", **wait)
    assert kept.get(PATIENCE_SECONDS) == 2
    assert revoked.id in answer(ask(app).revoked())
    with pytest.raises(TaskRevokedError):
        revoked.get(PATIENCE_SECONDS)
    assert app.control.cancel_consumer("extra", **wait)
