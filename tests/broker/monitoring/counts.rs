//! Each counter, exactly.

use amq_protocol::protocol::{basic, exchange, queue};
use lapin::types::FieldTable;
use serde_json::{Value, json};

use super::{expect, expect_soon};
use crate::amqp10::client::{Client10, mail};
use crate::support::encode::*;
use crate::support::*;

fn declare(wire: &mut Wire, name: &str, arguments: FieldTable) {
    wire.call::<queue::DeclareOk>(1, queue::Declare { arguments, ..durable_queue(name) });
}

#[test]
fn a_message_is_counted_at_its_channel_queue_shard_virtual_host_and_broker() {
    let Spread { mut publisher, mut consumer, broker } = Spread::start();
    let http = Http::guest(&broker);
    publisher.fill_with(to_exchange("amq.fanout", ""), 0..10, PERSISTENT, 100);
    publisher.fill(to_queue("nowhere"), 0..3);
    publisher.write(&numbered(1, &basic::Publish { mandatory: true, ..to_queue("nowhere") }, 0..1));
    publisher.next().method::<basic::Return>();

    consumer.prefetch(4);
    consumer.consume("q3");
    consumer.expect_numbers(0..4);
    consumer.send(1, ack_up_to(2));
    consumer.expect_numbers(4..6);
    consumer.send(1, requeue(3));
    consumer.expect_numbers([2]);
    consumer.drain("q0");
    consumer.call::<basic::GetEmpty>(1, get("q0"));
    consumer.call::<basic::GetOk>(1, basic::Get { no_ack: false, ..get("q1") });

    let q3 = json!({
        "shard": 3, "consumers": 1, "messages": 8, "messages_ready": 4, "messages_unacknowledged": 4,
        "message_bytes": 800, "message_bytes_ready": 400, "message_bytes_unacknowledged": 400,
        "message_stats": {"publish": 10, "deliver": 7, "ack": 2, "redeliver": 1, "deliver_get": 7},
    });
    expect(&http, "/api/queues/%2F/q3", q3.clone());
    let q0 = json!({"messages": 0, "message_stats": {"get_no_ack": 10, "get_empty": 1, "get": 0}});
    let q1 = json!({"messages_unacknowledged": 1, "consumers": 0, "message_stats": {"get": 1}});
    expect(&http, "/api/queues", json!([q0, q1, {"messages_ready": 10}, q3]));

    let deliveries = json!({
        "deliver": 7, "deliver_no_ack": 0, "get": 1, "get_no_ack": 10, "get_empty": 1,
        "deliver_get": 18, "ack": 2, "redeliver": 1,
    });
    let publishes =
        json!({"publish": 14, "confirm": 13, "drop_unroutable": 3, "return_unroutable": 1});
    for stats in [&deliveries, &publishes] {
        expect(&http, "/api/overview", json!({"message_stats": stats}));
        expect(&http, "/api/vhosts/%2F", json!({"message_stats": stats, "messages": 28}));
    }
    let overview = json!({
        "queue_totals": {"messages": 28, "messages_ready": 23, "messages_unacknowledged": 5},
        "object_totals": {"queues": 4, "connections": 2, "channels": 2, "consumers": 1},
        "churn_rates": {"channel_created": 4, "channel_closed": 2, "queue_created": 4},
    });
    expect(&http, "/api/overview", overview);
    let channels = json!([
        {"messages_unacknowledged": 0, "message_stats": {"publish": 1, "return_unroutable": 1}},
        {"messages_unacknowledged": 5, "prefetch_count": 4, "message_stats": deliveries},
    ]);
    expect(&http, "/api/channels?sort=messages_unacknowledged", channels);
    let shards = json!([
        {"id": 0, "queues": 1, "connections": 0, "messages": 0, "consumers": 0},
        {"id": 1, "queues": 1, "connections": 1, "messages": 10, "message_stats": publishes},
        {"id": 2, "queues": 1, "connections": 1, "messages": 10, "message_stats": {"publish": 0}},
        {"id": 3, "queues": 1, "consumers": 1, "messages": 8, "message_stats": {"deliver": 7}},
    ]);
    expect(&http, "/api/shards", shards);
    let shard = &http.get("/api/shards")[2];
    assert!(["syncs", "log_bytes", "memory_bytes"].iter().all(|it| shard[it] != 0), "{shard}");

    // What a closed channel held is ready again, and what a deleted queue counted stays.
    consumer.close();
    publisher.call::<queue::DeleteOk>(1, delete_queue("q0"));
    publisher.call::<queue::DeleteOk>(1, delete_queue("q2"));
    let overview = json!({
        "message_stats": deliveries,
        "queue_totals": {"messages_ready": 18, "messages_unacknowledged": 0},
        "object_totals": {"queues": 2, "connections": 1, "channels": 1, "consumers": 0},
        "churn_rates": {"connection_created": 2, "connection_closed": 1, "queue_deleted": 2},
    });
    expect(&http, "/api/overview", overview);
}

#[test]
fn every_way_to_lose_a_message_is_counted() {
    let broker = Broker::start();
    let (mut wire, http) = (Wire::open(&broker), Http::guest(&broker));
    wire.declare("dead");
    let dying = [
        dying_into("dead", "expiring", table([("x-message-ttl", 0.into())])),
        dying_into("dead", "refusing", FieldTable::default()),
        dying_into("missing", "short", table([("x-max-length", 2.into())])),
    ];
    dying.into_iter().for_each(|queue| drop(wire.call::<queue::DeclareOk>(1, queue)));
    let full = [("x-max-length", 1.into()), ("x-overflow", string("reject-publish"))];
    declare(&mut wire, "full", table(full));

    wire.fill(to_queue("expiring"), 0..3);
    wire.fill(to_queue("refusing"), 0..1);
    wire.fill(to_queue("short"), 0..7);
    wire.write(&numbered(1, &to_queue("full"), 0..5));
    wire.call::<basic::GetOk>(1, basic::Get { no_ack: false, ..get("refusing") });
    wire.send(1, basic::Reject { delivery_tag: 1, requeue: false });

    let queues = json!([
        {"name": "dead", "messages": 4, "message_stats": {"publish": 4}},
        {"name": "expiring", "message_stats": {"expire": 3, "dead_letter": 3, "drop_dead_letter": 0}},
        {"name": "full", "message_stats": {"publish": 1, "refuse": 4}},
        {"name": "refusing", "messages": 0, "message_stats": {"reject": 1, "dead_letter": 1}},
        {"name": "short", "message_stats": {"overflow": 5, "dead_letter": 5, "drop_dead_letter": 5}},
    ]);
    expect_soon(&http, "/api/queues", queues);
    let stats = json!({"publish": 16, "expire": 3, "refuse": 4, "dead_letter": 9, "overflow": 5});
    let totals = json!({"messages": 7, "messages_outgoing": 0});
    expect_soon(&http, "/api/overview", json!({"message_stats": stats, "queue_totals": totals}));
}

#[test]
fn a_delivery_that_times_out_is_ready_and_no_longer_unacknowledged() {
    let broker = Broker::start();
    let (mut wire, http) = (Wire::open(&broker), Http::guest(&broker));
    declare(&mut wire, "q", table([("x-consumer-timeout", 50.into())]));
    wire.fill(to_queue("q"), 0..1);
    wire.call::<basic::GetOk>(1, basic::Get { no_ack: false, ..get("q") });
    let back = json!({"messages": 1, "messages_ready": 1, "message_bytes_unacknowledged": 0});
    expect_soon(&http, "/api/queues/%2F/q", back.clone());
    wire.send(1, ack(1));
    wire.depth("q");
    expect(&http, "/api/queues/%2F/q", back);
}

#[test]
fn hidden_queues_are_not_listed_but_their_delayed_messages_show() {
    let broker = Broker::start();
    let (mut wire, http) = (Wire::open(&broker), Http::guest(&broker));
    let arguments = table([("x-delayed-type", string("fanout"))]);
    let later = exchange::Declare { arguments, ..new_exchange("later", "x-delayed-message") };
    wire.call::<exchange::DeclareOk>(1, later);
    let properties = encoded(&with_header("x-delay", 3_600_000.into()));
    wire.fill_with(to_exchange("later", ""), 0..3, &properties, 0);
    let replies = basic::Consume { no_ack: true, ..consume("amq.rabbitmq.reply-to") };
    wire.call::<basic::ConsumeOk>(1, replies);

    expect(&http, "/api/queues", json!([]));
    expect(&http, "/api/consumers", json!([]));
    let overview = json!({
        "object_totals": {"queues": 0, "consumers": 0},
        "queue_totals": {"messages": 0, "messages_delayed": 3},
    });
    expect(&http, "/api/overview", overview);
    let series = "leveret_exchange_messages_delayed{vhost=\"/\",exchange=\"later\"} 3\n";
    assert!(http.get("/metrics").as_str().unwrap().contains(series));
}

#[test]
fn amqp_1_0_is_counted_too() {
    let broker = Broker::start();
    let (mut client, http) = (Client10::connect(&broker), Http::guest(&broker));
    Wire::open(&broker).declare("q");
    client.put("/queues/q", &["a", "b", "c"]);
    assert_eq!(client.sender("/exchanges/amq.direct/none").send(mail("d")), "released");
    client.receiver("/queues/q").expect(&["a", "b", "c"]);
    let stats = json!({"publish": 4, "confirm": 3, "return_unroutable": 1, "deliver": 3, "ack": 3});
    expect_soon(&http, "/api/overview", json!({"message_stats": stats}));
}

#[test]
fn a_queue_that_moves_keeps_its_counts() {
    let Spread { mut publisher, mut consumer, broker } = Spread::start();
    let http = Http::guest(&broker);
    publisher.fill(to_queue("q0"), 0..5);
    consumer.prefetch(2);
    consumer.consume("q0");
    consumer.expect_numbers(0..2);
    expect(&http, "/api/queues/%2F/q0", json!({"shard": 0, "messages": 5}));
    publisher.fill(to_queue("q0"), 5..7);
    http.ok("PUT", "/api/queues/%2F/q0/shard", json!({"shard": 3}));
    let stats = json!({"publish": 7, "deliver": 2});
    expect(&http, "/api/queues/%2F/q0", json!({"shard": 3, "messages": 7, "message_stats": stats}));
    let [left, joined] = [(0, 0, 0), (2, 7, 1)].map(|(queues, messages, consumers)| {
        json!({"queues": queues, "messages": messages, "consumers": consumers})
    });
    expect(&http, "/api/shards", json!([left, {}, {}, joined]));
    expect(&http, "/api/overview", json!({"message_stats": {"deliver": 2}}));
}

#[test]
fn a_restart_keeps_the_backlog_and_starts_the_counters_anew() {
    let mut broker = Broker::start();
    let mut wire = Wire::open(&broker);
    wire.declare("q");
    wire.fill_with(to_queue("q"), 0..5, PERSISTENT, 10);
    wire.close();
    broker.stop();
    broker.restart(&[]);
    let queue = json!({"messages": 5, "message_bytes": 50, "message_stats": null});
    expect(&Http::guest(&broker), "/api/queues", json!([queue]));
}

#[test]
fn rates_and_samples_follow_the_counters() {
    let broker = Broker::start();
    let (mut wire, http) = (Wire::open(&broker), Http::guest(&broker));
    wire.declare("q");
    let mut published = 0;
    // A rate lasts for at least five seconds, but a slow machine may take longer to ask.
    poll("a rate", || {
        wire.fill(to_queue("q"), 0..100);
        published += 100;
        let rate = &http.get("/api/queues/%2F/q")["message_stats"]["publish_details"]["rate"];
        rate.as_f64().filter(|rate| (10.0..=f64::from(published) / 5.0).contains(rate))
    });
    let path = "/api/overview?lengths_age=600&lengths_incr=5&msg_rates_age=60&msg_rates_incr=5";
    let overview = poll("a sample", || {
        let overview = http.get(path);
        let newest = &overview["queue_totals"]["messages_details"]["samples"][0];
        (newest["sample"] == published).then(|| overview.clone())
    });
    let samples = overview["queue_totals"]["messages_details"]["samples"].as_array().unwrap();
    assert_eq!((samples.len(), &samples[120]["sample"]), (121, &json!(0)));
    let times = [0, 1].map(|at| samples[at]["timestamp"].as_u64().unwrap());
    assert_eq!(times[0] - times[1], 5000);
    assert_eq!(overview["message_stats"]["publish_details"]["samples"][0]["sample"], published);
    assert_eq!(
        http.call("GET", "/api/overview?lengths_age=9999&lengths_incr=1", Value::Null).0,
        400
    );
}
