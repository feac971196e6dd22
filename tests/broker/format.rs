//! A small data folder of format 1, which every later version must open.
//!
//! `LEVERET_WRITE_SAMPLE=1` makes it anew, which is only right while format 1 may change.

use std::process::Command;
use std::{env, fs};

use amq_protocol::protocol::{basic, exchange, queue};
use serde_json::json;

use crate::support::encode::*;
use crate::support::*;

const ARCHIVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/format-1.tar.gz");
const TWO_SHARDS: &[&str] = &["--shards", "2"];
/// A delivery mode of 2 and a priority of 3.
const URGENT: &[u8] = &[0x18, 0, 2, 3];

fn tar(broker: &Broker, action: &[&str]) {
    let status = Command::new("tar").current_dir(data_dir(broker)).args(action).status();
    assert!(status.unwrap().success());
}

fn ranked_queue() -> queue::Declare {
    queue::Declare { arguments: table([("x-max-priority", 5.into())]), ..durable_queue("ranked") }
}

/// One run that stops cleanly, and one that is killed and leaves a tail to replay.
fn write_archive() {
    let mut broker = Broker::with(TWO_SHARDS);
    let mut wire = Wire::open(&broker);
    let events = exchange::Declare { durable: true, ..new_exchange("events", "topic") };
    wire.call::<exchange::DeclareOk>(1, events);
    wire.declare("orders");
    let http = Http::guest(&broker);
    http.ok("PUT", "/api/users/ops", json!({"password": "secret", "tags": "administrator"}));
    let terms = json!({"max-length": 4, "message-ttl": 300_000_000_000u64});
    http.ok("PUT", "/api/policies/%2F/short", json!({"pattern": "^orders$", "definition": terms}));
    http.ok("PUT", "/api/vhost-limits/%2F/max-queues", json!({"value": 2}));
    wire.call::<queue::DeclareOk>(1, ranked_queue());
    for (name, key) in [("orders", "order.*"), ("ranked", "#")] {
        wire.call::<queue::BindOk>(
            1,
            queue::Bind { routing_key: key.into(), ..bind(name, "events") },
        );
    }
    wire.fill(to_exchange("events", "order.new"), 0..3);
    wire.get("orders");
    drop(wire);
    broker.stop();
    broker.restart(TWO_SHARDS);
    Wire::open(&broker).fill_with(to_exchange("events", "order.paid"), 3..4, URGENT, 0);
    broker.kill();
    tar(&broker, &["--sparse", "--numeric-owner", "-czf", ARCHIVE, "."]);
}

#[test]
fn a_data_folder_of_format_1_opens() {
    if env::var_os("LEVERET_WRITE_SAMPLE").is_some() {
        write_archive();
    }
    let mut broker = Broker::with(TWO_SHARDS);
    broker.stop();
    fs::remove_dir_all(data_dir(&broker)).unwrap();
    fs::create_dir(data_dir(&broker)).unwrap();
    tar(&broker, &["-xzf", ARCHIVE]);
    broker.restart(TWO_SHARDS);

    let http = Http::user(&broker, "ops", "secret");
    assert_eq!(http.get("/api/policies/%2F/short")["definition"]["max-length"], 4);
    assert_eq!(http.get("/api/vhost-limits")[0]["value"], json!({"max-queues": 2}));
    let mut wire = Wire::open(&broker);
    wire.fill(to_exchange("events", "order.sent"), 4..5);
    wire.fill(to_exchange("events", "other"), 5..6);
    assert_eq!(wire.take_numbers("orders"), [1, 2, 3, 4]);
    assert_eq!(wire.call::<queue::DeclareOk>(1, ranked_queue()).message_count, 6);
    let first = wire.get("ranked");
    let basic::GetOk { exchange, routing_key, .. } = first.method();
    assert_eq!((exchange.as_str(), routing_key.as_str()), ("events", "order.paid"));
    assert_eq!((first.number(), &first.properties[..]), (3, URGENT));
    assert_eq!(wire.take_numbers("ranked"), [0, 1, 2, 4, 5]);
}
