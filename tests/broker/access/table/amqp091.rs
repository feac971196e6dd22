//! The methods of AMQP 0-9-1 that name a queue or an exchange.

use amq_protocol::protocol::{basic, exchange, queue};

use super::super::publishing::with_copies;
use super::*;

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

fn send(request: impl Method) -> Vec<u8> {
    method(1, request)
}

/// With a request behind it, for an answer.
fn publish(exchange: &str, key: &str, properties: &[u8]) -> Vec<u8> {
    [message(1, to_exchange(exchange, key), properties, b"1"), send(passive_exchange("amq.direct"))]
        .concat()
}

#[test]
fn every_method() {
    let dead_lettering = |to| queue::Declare {
        arguments: table([("x-dead-letter-exchange", string(to))]),
        ..durable_queue("new")
    };
    let alternating = exchange::Declare {
        arguments: table([("alternate-exchange", string("y"))]),
        ..new_exchange("new", "direct")
    };
    let bind_queue = |source| queue::Bind { routing_key: "j".into(), ..bind("q", source) };
    let unbind_queue = |source: &str| queue::Unbind {
        queue: "q".into(),
        exchange: source.into(),
        routing_key: "k".into(),
        ..Default::default()
    };
    let bind_exchange = |source: &str| exchange::Bind {
        destination: "y".into(),
        source: source.into(),
        routing_key: "j".into(),
        ..Default::default()
    };
    let unbind_exchange = exchange::Unbind {
        destination: "y".into(),
        source: "x".into(),
        routing_key: "k".into(),
        ..Default::default()
    };
    let mut bench = Bench::start();
    for (what, frames, needs) in [
        ("declare a queue", send(durable_queue("new")), "configure:new"),
        ("declare one that exists", send(durable_queue("q")), "configure:q"),
        ("declare with a line break", send(durable_queue("n\new")), "configure:new"),
        ("declare without a name", send(durable_queue("")), "configure:amq.gen-.*"),
        ("declare passively", send(passive_queue("q")), ""),
        ("dead-letter", send(dead_lettering("x")), "configure:new read:new write:x"),
        (
            "dead-letter to a queue",
            send(dead_lettering("")),
            "configure:new read:new write:amq.default",
        ),
        ("purge", send(purge("q")), "read:q"),
        ("delete a queue", send(delete_queue("q")), "configure:q"),
        ("delete a missing one", send(delete_queue("none")), "configure:none"),
        ("declare an exchange", send(new_exchange("new", "direct")), "configure:new"),
        ("declare one passively", send(passive_exchange("x")), ""),
        ("alternate", send(alternating), "configure:new read:new write:y"),
        ("delete an exchange", send(delete_exchange("x")), "configure:x"),
        ("bind", send(bind_queue("x")), "write:q read:x"),
        ("bind to a topic", send(bind_queue("t")), "write:q read:t topic-read:j"),
        ("unbind", send(unbind_queue("x")), "write:q read:x"),
        ("unbind from a topic", send(unbind_queue("t")), "write:q read:t topic-read:k"),
        ("bind exchanges", send(bind_exchange("x")), "write:y read:x"),
        ("bind one to a topic", send(bind_exchange("t")), "write:y read:t topic-read:j"),
        ("unbind exchanges", send(unbind_exchange), "write:y read:x"),
        ("consume", send(consume("q")), "read:q"),
        ("get", send(get("q")), "read:q"),
        ("consume replies", send(basic::Consume { no_ack: true, ..consume(REPLY_TO) }), ""),
        ("declare direct reply-to", send(durable_queue(REPLY_TO)), ""),
        ("reply", publish("", &format!("{REPLY_TO}.a"), NO_PROPERTIES), "write:amq.default"),
        ("publish to a queue", publish("", "q", NO_PROPERTIES), "write:amq.default"),
        ("publish", publish("x", "k", NO_PROPERTIES), "write:x"),
        ("publish to a topic", publish("t", "k", NO_PROPERTIES), "write:t topic-write:k"),
        (
            "copy",
            publish("t", "j", &with_copies("CC", &["k"])),
            "write:t topic-write:j topic-write:k",
        ),
        (
            "copy blindly",
            publish("t", "j", &with_copies("BCC", &["k"])),
            "write:t topic-write:j topic-write:k",
        ),
    ] {
        bench.try_over_amqp(what, needs, |site, vhost| {
            let mut wire = site.try_wire("ann", vhost)?;
            wire.write(&frames);
            answer(&mut wire)
        });
    }
}
