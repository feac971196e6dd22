//! `/metrics`. Prometheus's own parser reads it in tests/management.

use std::collections::BTreeMap;

use amq_protocol::protocol::queue;

use crate::support::encode::*;
use crate::support::*;

fn scrape(http: &Http, path: &str) -> BTreeMap<String, f64> {
    let (text, mut all) = (http.get(path), BTreeMap::new());
    for line in text.as_str().unwrap().lines().filter(|line| !line.starts_with('#')) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        assert_eq!(all.insert(series.to_owned(), value.parse().unwrap()), None, "{series}");
    }
    all
}

#[test]
fn series_are_by_shard_and_by_queue() {
    let Spread { mut publisher, mut consumer, broker } = Spread::start();
    publisher.fill(to_queue("q3"), 0..5);
    consumer.get("q3");
    publisher.declare(r#"a\"} 1"#);
    let http = Http::guest(&broker);
    let all = scrape(&http, "/metrics");
    for (series, value) in [
        (r#"leveret_messages_published_total{shard="1"}"#, Some(5.0)),
        (r#"leveret_messages_enqueued_total{shard="3"}"#, Some(5.0)),
        (r#"leveret_messages_expired_total{shard="3"}"#, Some(0.0)),
        (r#"leveret_connections{shard="2"}"#, Some(1.0)),
        (r#"leveret_queue_messages_ready{vhost="/",queue="q3"}"#, Some(4.0)),
        (r#"leveret_queue_messages_delivered_total{vhost="/",queue="q3"}"#, Some(1.0)),
        (r#"leveret_queue_consumers{vhost="/",queue="q3"}"#, Some(0.0)),
        (r#"leveret_queue_messages_expired_total{vhost="/",queue="q3"}"#, None),
        (r#"leveret_queue_messages_ready{vhost="/",queue="a\\\"} 1"}"#, Some(0.0)),
        (r#"leveret_queue_consumers{vhost="/",queue="q0"}"#, None),
        ("leveret_disk_alarm", Some(0.0)),
    ] {
        assert_eq!(all.get(series).copied(), value, "{series}");
    }
    let brief = scrape(&http, "/metrics?queues=false");
    assert!(brief.keys().eq(all.keys().filter(|series| !series.contains("vhost="))));
}

#[test]
fn a_scrape_of_many_chunks_has_each_queue_once() {
    let broker = Broker::start();
    let mut wire = Wire::open(&broker);
    for number in 0..3000 {
        let name = format!("{number:0200}");
        wire.send(1, queue::Declare { durable: false, nowait: true, ..durable_queue(&name) });
    }
    wire.sync();
    let all = scrape(&Http::guest(&broker), "/metrics");
    let ready = all.keys().filter(|series| series.starts_with("leveret_queue_messages_ready{"));
    assert_eq!(ready.count(), 3000);
}
