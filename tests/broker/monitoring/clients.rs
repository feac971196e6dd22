//! Connections, channels, consumers and links, and who may see and close them.

use amq_protocol::protocol::{basic, connection, queue, tx};
use lapin::ConnectionProperties;
use serde_json::{Value, json};

use super::{expect, expect_soon, in_path, tagged};
use crate::amqp10::client::{Client10, Symbol, Value as Value10, mail};
use crate::amqp10::raw::Raw;
use crate::support::encode::*;
use crate::support::*;

fn status(http: &Http, method: &str, path: &str) -> u16 {
    http.call(method, path, Value::Null).0
}

fn connect_as(broker: &Broker, user: &str, password: &str, name: &str) -> Client {
    let uri = format!("amqp://{user}:{password}@{}/own", broker.amqp);
    let properties = ConnectionProperties::default().with_connection_name(name.into());
    Client(wait(lapin::Connection::connect(&uri, properties)).unwrap())
}

#[test]
fn a_connection_shows_what_it_negotiated_and_what_its_channel_holds() {
    let broker = Broker::start();
    let (mut wire, http) = (Wire::tuned(&broker, 8192, 30), Http::guest(&broker));
    let (_unopened, _) = Wire::greet(broker.amqp);
    let address = wire.socket().local_addr().unwrap();
    let name = json!(format!("{address} -> {}", broker.amqp));
    let connection = json!({
        "name": name, "user": "guest", "vhost": "/", "protocol": "AMQP 0-9-1", "state": "running",
        "peer_host": "127.0.0.1", "peer_port": address.port(), "port": broker.amqp.port(),
        "frame_max": 8192, "timeout": 30, "channels": 1, "auth_mechanism": "PLAIN", "ssl": false,
    });
    expect(&http, "/api/connections", json!([connection]));
    let path = format!("/api/connections/{}", in_path(&name));
    let received = http.get(&path)["recv_oct"].as_u64().unwrap();
    wire.declare("q");
    expect(
        &http,
        &path,
        json!({"recv_oct": received + method(1, durable_queue("q")).len() as u64}),
    );

    wire.call::<tx::SelectOk>(1, tx::Select {});
    wire.write(&numbered(1, &to_queue("q"), 0..3));
    wire.channel_prefetch(9);
    let channel = json!({
        "number": 1, "transactional": true, "confirm": false, "messages_uncommitted": 3,
        "global_prefetch_count": 9, "connection_details": {"name": name},
    });
    expect(&http, &format!("{path}/channels"), json!([channel]));
    expect(&http, &format!("/api/channels/{}%20(1)", in_path(&name)), channel);
    assert_eq!(status(&http, "GET", &format!("/api/channels/{}%20(2)", in_path(&name))), 404);
    wire.close();
    assert_eq!(status(&http, "GET", &path), 404);
}

#[test]
fn consumers_show_their_arguments_and_whose_turn_it_is() {
    let Spread { publisher: mut first, consumer: mut second, broker } = Spread::start();
    let http = Http::guest(&broker);
    let arguments = table([("x-single-active-consumer", true.into())]);
    first.call::<queue::DeclareOk>(1, queue::Declare { arguments, ..durable_queue("turns") });
    first.call::<queue::DeclareOk>(1, queue::Declare { exclusive: true, ..durable_queue("own") });
    let tagged = |tag: &str| basic::Consume { consumer_tag: tag.into(), ..consume("turns") };
    first.call::<basic::ConsumeOk>(1, tagged("a"));
    let arguments = table([("x-priority", 5.into())]);
    second.call::<basic::ConsumeOk>(1, basic::Consume { arguments, no_ack: true, ..tagged("b") });
    second.call::<basic::ConsumeOk>(1, basic::Consume { exclusive: true, ..consume("q0") });

    let consumers = json!([
        {"consumer_tag": "a", "active": true, "activity_status": "single_active", "ack_required": true},
        {"consumer_tag": "b", "active": false, "ack_required": false, "arguments": {"x-priority": 5}},
        {"queue": {"name": "q0", "vhost": "/"}, "activity_status": "up", "exclusive": true},
    ]);
    expect(&http, "/api/consumers/%2F?sort=consumer_tag", consumers);
    expect(&http, "/api/queues/%2F/q0", json!({"exclusive_consumer_tag": "q0"}));
    let owner = json!({"peer_port": first.socket().local_addr().unwrap().port()});
    expect(&http, "/api/queues/%2F/own", json!({"exclusive": true, "owner_pid_details": owner}));
    first.call::<basic::CancelOk>(1, cancel("a"));
    let turns = json!({"single_active_consumer_tag": "b", "consumer_details": [{"active": true}]});
    expect(&http, "/api/queues/%2F/turns", turns);
}

#[test]
fn an_amqp_1_0_connection_shows_its_links_and_hears_why_it_is_closed() {
    let broker = Broker::start();
    let (mut client, http) = (Client10::named(&broker, "box"), Http::guest(&broker));
    http.ok("PUT", "/api/queues/%2F/q", json!({"durable": true}));
    let mut outbox = client.sender("/queues/q");
    let mut inbox = client.try_receiver("reader", "/queues/q").unwrap();
    outbox.send(mail("a"));
    inbox.next();

    let connection = json!({"protocol": "AMQP 1-0", "container_id": "box", "channels": 1});
    expect(&http, "/api/connections", json!([connection]));
    let path = format!("/api/connections/{}", in_path(&http.get("/api/connections")[0]["name"]));
    let session = json!({
        "outgoing_unsettled_deliveries": 1,
        "incoming_links": [{"target_address": "/queues/q", "delivery_count": 1}],
        "outgoing_links": [{"link_name": "reader", "queue_name": "q", "delivery_count": 1}],
    });
    expect(&http, &format!("{path}/sessions"), json!([session]));
    expect(&http, "/api/consumers", json!([{"consumer_tag": "reader", "queue": {"name": "q"}}]));

    assert_eq!(http.delete_because(&path, "moving house"), 204);
    let error = format!("{:?}", wait(client.connection.on_close()));
    assert!(error.contains("ConnectionForced") && error.contains("moving house"), "{error}");
    expect_soon(&http, "/api/queues/%2F/q", json!({"messages_ready": 1, "consumers": 0}));
}

#[test]
fn closing_a_users_connections_tells_each_why_and_requeues() {
    let Spread { mut publisher, mut consumer, broker } = Spread::start();
    let http = Http::guest(&broker);
    tagged(&broker, "management");
    let other = connect_as(&broker, "management", "secret", "other");
    publisher.fill(to_queue("q0"), 0..1);
    consumer.consume("q0");
    consumer.expect_numbers([0]);
    assert_eq!(http.delete_because("/api/connections/username/guest", "upgrade"), 204);
    for wire in [&mut publisher, &mut consumer] {
        let close = wire.expect::<connection::Close>(0);
        assert_eq!(
            (close.reply_code, close.reply_text.as_str()),
            (320, "CONNECTION_FORCED - upgrade")
        );
    }
    expect_soon(&http, "/api/queues/%2F/q0", json!({"messages_ready": 1}));
    expect_soon(&http, "/api/connections", json!([{"user_provided_name": "other"}]));
    other.channel();
}

#[test]
fn each_tag_sees_and_closes_only_what_it_may() {
    let Spread { broker, publisher: _publisher, consumer: _consumer } = Spread::start();
    let (manager, monitor) = (tagged(&broker, "management"), tagged(&broker, "monitoring"));
    let (own, guest) = (
        connect_as(&broker, "management", "secret", "mine"),
        connect_as(&broker, "guest", "guest", "theirs"),
    );
    let (own_channel, guest_channel) = (own.confirming(), guest.channel());
    own_channel.queue("q", &["a"]);
    let _inbox = guest_channel.consume("q");

    let mine = json!({"client_properties": {"connection_name": "mine"}});
    expect(&manager, "/api/connections", json!([mine]));
    expect(&manager, "/api/vhosts/own/channels", json!([{"user": "management"}]));
    expect(&manager, "/api/consumers", json!([]));
    expect(&manager, "/api/queues", json!([{"vhost": "own"}]));
    let overview = json!({"object_totals": {"queues": 1}, "listeners": null, "node": null});
    expect(&manager, "/api/overview", overview);
    expect(&monitor, "/api/overview", json!({"object_totals": {"queues": 5, "connections": 4}}));
    expect(&monitor, "/api/consumers", json!([{"channel_details": {"user": "guest"}}]));

    let all = monitor.get("/api/vhosts/own/connections?sort=user");
    let [theirs, mine] = [0, 1].map(|at| in_path(&all[at]["name"]));
    for path in [
        "/metrics",
        "/api/nodes",
        "/api/shards",
        "/api/consumers/%2F",
        "/api/aliveness-test/%2F",
        "/api/vhosts/%2F/connections",
        "/api/connections/username/guest",
        &format!("/api/connections/{theirs}"),
        &format!("/api/connections/{theirs}/channels"),
        &format!("/api/connections/{theirs}/sessions"),
        &format!("/api/channels/{theirs}%20(1)"),
    ] {
        assert_eq!(
            [&manager, &monitor].map(|http| status(http, "GET", path)),
            [401, 200],
            "{path}"
        );
    }
    assert_eq!(status(&Http::user(&broker, "nobody", "wrong"), "GET", "/metrics"), 401);
    for http in [&manager, &monitor] {
        assert_eq!(status(http, "DELETE", &format!("/api/connections/{theirs}")), 401);
        assert_eq!(status(http, "DELETE", "/api/connections/username/guest"), 401);
    }
    assert_eq!(status(&manager, "DELETE", &format!("/api/connections/{mine}")), 204);
    expect_soon(&monitor, "/api/vhosts/own/connections", json!([{"user": "guest"}]));
}

#[test]
fn a_connection_that_moves_is_counted_where_it_is() {
    let broker = Broker::start();
    let (mut wire, http) = (Wire::on_shard(&broker, 2), Http::guest(&broker));
    wire.declare("q");
    poll("the move", || {
        wire.fill(to_queue("q"), 0..100);
        (http.get("/api/connections")[0]["shard"] == 0).then_some(())
    });
    let [none, one] = [0, 1].map(|count| json!({"connections": count}));
    expect(&http, "/api/shards", json!([one, none, none, none]));
}

#[test]
fn health_checks_pass_and_fail() {
    let broker = Broker::start();
    let http = Http::guest(&broker);
    let check =
        |http: &Http, name: &str| status(http, "GET", &format!("/api/health/checks/{name}"));
    let port = format!("port-listener/{}", broker.amqp.port());
    for name in ["alarms", "ready-to-serve-clients", "protocol-listener/amqp091,http", &port] {
        assert_eq!(check(&http, name), 200, "{name}");
    }
    for name in ["port-listener/1", "protocol-listener/mqtt", "protocol-listener/amqp,https"] {
        assert_eq!(check(&http, name), 503, "{name}");
    }

    let cramped = Broker::with(&["--disk-free-min", "1000TiB"]);
    let http = Http::guest(&cramped);
    eventually(|| check(&http, "alarms"), 503);
    expect(
        &http,
        "/api/nodes",
        json!([{"disk_free_alarm": true, "disk_free_limit": 1000_u64 << 40}]),
    );
}

#[test]
fn the_advertised_product_is_the_same_everywhere() {
    let ours = ("leveret", "Leveret", env!("CARGO_PKG_VERSION"));
    for (setting, name, version) in [ours, ("rabbitmq", "RabbitMQ", "4.2.5")] {
        let broker = Broker::with(&["--advertise", setting]);
        let overview = json!({"product_name": name, "rabbitmq_version": version});
        expect(&Http::guest(&broker), "/api/overview", overview);
        let properties = Wire::greet(broker.amqp).1.server_properties;
        let (_, open) = Raw::open(&broker, vec!["container".into()]);
        let Value10::Map(open) = open.get(9) else { panic!("no properties") };
        for (field, value) in [("product", name), ("version", version)] {
            assert_eq!(properties.inner()[field], string(value));
            assert_eq!(open.get(&Value10::Symbol(Symbol::from(field))), Some(&value.into()));
        }
    }
}
