"""amqpstorm's management client, and Prometheus's parser, against a running broker."""

import os
import time
import urllib.parse
from collections.abc import Iterator

import amqpstorm
import pytest
import requests
from amqpstorm.management import ApiError, ManagementApi
from prometheus_client.parser import text_string_to_metric_families

HTTP_URL = f"http://127.0.0.1:{os.environ['HTTP_PORT']}"
AMQP_PORT = int(os.environ["AMQP_PORT"])
VHOST = "storm"


@pytest.fixture
def api() -> Iterator[ManagementApi]:
    api = ManagementApi(HTTP_URL, "guest", "guest", timeout=60)
    api.virtual_host.create(VHOST)
    yield api
    api.virtual_host.delete(VHOST)


def test_the_broker_describes_itself(api: ManagementApi) -> None:
    name = api.overview()["node"]
    assert [node["name"] for node in api.nodes()] == [name]
    assert api.node(name)["running"]
    assert api.cluster_name() == {"name": name}
    assert api.whoami()["name"] == "guest"
    assert api.aliveness_test(VHOST) == api.healthchecks.get() == {"status": "ok"}


def test_a_message_goes_through_what_was_declared(api: ManagementApi) -> None:
    api.exchange.declare("orders", "topic", virtual_host=VHOST)
    api.queue.declare("new", virtual_host=VHOST, durable=True)
    api.queue.bind("new", "orders", "order.new", virtual_host=VHOST)
    assert [it["destination"] for it in api.exchange.bindings("orders", VHOST)] == ["new"]
    for body in ("one", "two"):
        assert api.basic.publish(body, "order.new", "orders", VHOST) == {"routed": True}
    assert [it.body for it in api.basic.get("new", VHOST, requeue=False)] == ["one"]
    assert api.queue.get("new", VHOST)["messages"] == 1
    assert api.virtual_host.get(VHOST)["message_stats"]["publish"] == 2
    api.queue.purge("new", VHOST)
    assert api.queue.get("new", VHOST)["messages"] == 0
    api.queue.unbind("new", "orders", "order.new", virtual_host=VHOST)
    assert api.basic.publish("three", "order.new", "orders", VHOST) == {"routed": False}
    api.queue.delete("new", VHOST)
    with pytest.raises(ApiError) as missing:
        api.queue.get("new", VHOST)
    assert missing.value.error_code == 404


def test_a_list_comes_in_pages(api: ManagementApi) -> None:
    names = [f"queue-{number}" for number in range(7)]
    for name in [*names, "other"]:
        api.queue.declare(name, virtual_host=VHOST, durable=True)
    assert [it["name"] for it in api.queue.list(VHOST, name="queue", page_size=3)] == names


def test_a_new_user_connects_and_is_closed(api: ManagementApi) -> None:
    api.user.create("storm", "secret")
    api.user.set_permission("storm", VHOST)
    connection = amqpstorm.Connection("127.0.0.1", "storm", "secret", AMQP_PORT, virtual_host=VHOST)
    connection.channel().basic.qos(7)
    [listed] = [it for it in api.connection.list() if it["user"] == "storm"]
    assert api.connection.get(listed["name"])["client_properties"]["product"] == "AMQPStorm"
    [channel] = [it for it in api.channel.list() if it["user"] == "storm"]
    assert api.channel.get(channel["name"])["prefetch_count"] == 7
    api.connection.close(listed["name"], reason="enough")
    with pytest.raises(amqpstorm.AMQPConnectionError, match="enough"):
        for _ in range(600):
            connection.check_for_errors()
            time.sleep(0.1)
    api.user.delete("storm")


def test_prometheus_reads_any_name_as_text(api: ManagementApi) -> None:
    name = 'a\\"} 1 # é\\n'
    api.queue.declare(urllib.parse.quote(name, safe=""), virtual_host=VHOST, durable=True)
    api.basic.publish("one", name, virtual_host=VHOST)
    text = requests.get(f"{HTTP_URL}/metrics", auth=("guest", "guest"), timeout=60).text
    families = list(text_string_to_metric_families(text))
    assert {family.type for family in families} == {"counter", "gauge"}
    assert len({family.name for family in families}) == len(families)
    [ready] = [family for family in families if family.name == "leveret_queue_messages_ready"]
    found = [(it.labels["queue"], it.value) for it in ready.samples if it.labels["vhost"] == VHOST]
    assert found == [(name, 1)]
