//! What declarations mean, and the words in which they are refused.

use super::*;
use crate::refusal::RefusalKind::{AccessRefused, NotFound, PreconditionFailed};

#[test]
fn queues_go_to_the_emptiest_shard_unless_they_follow_their_connection() {
    let mut broker = Broker::in_memory();
    let mut place = |exclusive, auto_delete| {
        let declaration = QueueDeclaration { exclusive, auto_delete, ..Default::default() };
        let queue = entry(broker.ask_as(1, Request::DeclareQueue(declaration)).unwrap());
        assert!(queue.name.starts_with("amq.gen-"));
        queue.address.shard.0
    };
    assert_eq!([place(true, false), place(false, true)], [1, 1]);
    assert_eq!([(); 5].map(|()| place(false, false)), [0, 2, 0, 2, 0]);
}

#[test]
fn a_reply_queue_takes_messages_by_name_only_and_goes_with_its_connection() {
    let mut broker = Broker::in_memory();
    let name = entry(broker.ask(Request::DeclareReplyQueue)).name.to_string();
    assert!(name.starts_with("amq.rabbitmq.reply-to."));
    assert_eq!(broker.publish("", &name, []), [&*name]);
    let bind = Request::Bind(binding("amq.fanout", Destination::Queue(name), ""));
    assert_eq!(broker.refusal(bind).kind, NotFound);
    broker.ask(Request::DeleteOwnedQueues);
    assert!(broker.hosted.is_empty());
}

#[test]
fn line_breaks_are_stripped_from_names() {
    let mut broker = Broker::in_memory();
    broker.ask(exchange("e\r\nx", ExchangeKind::Fanout, []));
    broker.bind("ex\n", "\rq\n", "");
    assert_eq!(broker.publish("ex", "", []), ["q"]);
    broker.ask(delete_exchange("\nex"));
    assert!(broker.replicas[0].exchange(VHOST, b"ex").is_err());
}

#[test]
fn refusals_have_the_words_that_clients_look_for() {
    let mut broker = Broker::in_memory();
    broker.ask(exchange("hash", ExchangeKind::ConsistentHash, []));
    broker.bind("hash", "q", "1");
    broker.declare(queue("ttl", [("x-message-ttl", Value::I32(1))]));
    let to_queue = |source, key| binding(source, Destination::Queue("q".into()), key);
    let to_exchange = |source, name: &str| binding(source, Destination::Exchange(name.into()), "");
    let bad_match =
        Binding { arguments: [("x-match", text("most"))].into(), ..to_queue("amq.match", "") };
    let default = "operation not permitted on the default exchange";
    let direct = ExchangeKind::Direct;
    let cases = [
        (exchange("", direct, []), AccessRefused, default),
        (delete_exchange(""), AccessRefused, default),
        (Request::Unbind(to_queue("", "q")), AccessRefused, default),
        (Request::Bind(to_exchange("hash", "")), AccessRefused, default),
        (
            exchange("amq.x", direct, []),
            AccessRefused,
            "exchange name 'amq.x' contains reserved prefix 'amq.*'",
        ),
        (
            Request::DeclareQueue(queue("amq.q", [])),
            AccessRefused,
            "queue name 'amq.q' contains reserved",
        ),
        (delete_exchange("amq.topic"), AccessRefused, "deletion of system exchange 'amq.topic'"),
        (Request::Bind(to_exchange("from", "to")), NotFound, "no exchange 'from' in vhost '/'"),
        (
            Request::Bind(to_queue("hash", "0")),
            PreconditionFailed,
            "The binding key must be greater",
        ),
        (
            Request::Bind(to_queue("hash", "a")),
            PreconditionFailed,
            "The binding key must be an integer",
        ),
        (Request::Bind(bad_match), PreconditionFailed, "Invalid x-match field value"),
        (exchange(&"x".repeat(256), direct, []), PreconditionFailed, "a name may have at most 255"),
        (
            exchange("x", ExchangeKind::Delayed, []),
            PreconditionFailed,
            "invalid arg 'x-delayed-type'",
        ),
        (
            exchange("x", ExchangeKind::ConsistentHash, [("hash-property", text("type"))]),
            PreconditionFailed,
            "Unsupported property: type",
        ),
        (
            exchange("amq.topic", direct, []),
            PreconditionFailed,
            "inequivalent arg 'type' for exchange 'amq.topic' in vhost '/': received 'direct' but current is 'topic'",
        ),
        (
            Request::DeclareQueue(queue("ttl", [])),
            PreconditionFailed,
            "inequivalent arg 'x-message-ttl' for queue 'ttl' in vhost '/': received none but current is the value '1' of type 'signedint'",
        ),
        (
            Request::DeclareQueue(queue("q", [("x-queue-type", text("quorum"))])),
            PreconditionFailed,
            "inequivalent arg 'x-queue-type' for queue 'q' in vhost '/': received 'quorum' but current is 'classic'",
        ),
    ];
    for (request, kind, start) in cases {
        let refusal = broker.refusal(request);
        assert!(refusal.kind == kind && refusal.text.starts_with(start), "{refusal:?}");
    }
    assert_eq!(broker.hosted.len(), 2);
}

#[test]
fn widths_unknown_arguments_and_the_default_type_make_no_difference() {
    let mut broker = Broker::in_memory();
    let first = broker.declare(queue("q", [("x-max-length", Value::U8(9))]));
    let again =
        [("mine", Value::Void), ("x-queue-type", text("classic")), ("x-max-length", Value::I64(9))];
    assert_eq!(broker.declare(queue("q", again)).address, first.address);
}

#[test]
fn arguments_become_settings() {
    let mut broker = Broker::in_memory();
    let arguments = [
        ("x-queue-type", text("quorum")),
        ("x-message-ttl", Value::I64(1 << 33)),
        ("x-expires", Value::I8(2)),
        ("x-max-length", Value::I16(0)),
        ("x-max-length-bytes", Value::U32(4)),
        ("x-overflow", text("reject-publish")),
        ("x-single-active-consumer", Value::Bool(true)),
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text("dead")),
        ("x-dead-letter-strategy", text("at-least-once")),
        ("x-delivery-limit", Value::I32(5)),
        ("x-retry-delay", Value::I32(6)),
        ("x-retry-multiplier", Value::Decimal { scale: 1, digits: 15 }),
        ("x-deduplication-window", Value::I32(7)),
        ("x-consumer-timeout", Value::I32(8)),
    ];
    let expected = QueueSettings {
        earlier_ttls: Box::default(),
        message_ttl_ms: Some(1 << 33),
        expires_ms: Some(2),
        max_length: Some(0),
        max_length_bytes: Some(4),
        overflow: Overflow::RejectPublish,
        max_priority: None,
        single_active_consumer: true,
        dead_letter_exchange: Some("".into()),
        dead_letter_routing_key: Some("dead".into()),
        quorum: true,
        delivery_limit: Some(5),
        stamp_delivery_count: true,
        retry: Some(Retry { delay_ms: 6, max_delay_ms: 3_600_000, multiplier: 1.5 }),
        deduplication: Some(Deduplication { window_ms: 7, max_ids: 1_000_000 }),
        consumer_timeout_ms: Some(8),
    };
    assert_eq!(*broker.declare(queue("all", arguments)).settings(), expected);
    let idle = [
        ("x-delivery-limit", Value::I8(-1)),
        ("x-max-priority", Value::I8(0)),
        ("x-queue-mode", text("lazy")),
    ];
    assert_eq!(*broker.declare(queue("none", idle)).settings(), QueueSettings::default());
}

#[test]
fn a_bad_or_unsupported_argument_is_refused_by_name() {
    let mut broker = Broker::in_memory();
    let classic = [
        ("x-message-ttl", Value::I32(-1)),
        ("x-message-ttl", Value::I64(1 << 40)),
        ("x-expires", Value::I32(0)),
        ("x-max-length", text("1")),
        ("x-max-priority", Value::I32(256)),
        ("x-overflow", text("spill")),
        ("x-single-active-consumer", Value::I32(1)),
        ("x-dead-letter-exchange", Value::String(vec![b'x'; 256].into())),
        ("x-dead-letter-routing-key", text("alone")),
        ("x-dead-letter-strategy", text("at-least-once")),
        ("x-queue-type", text("stream")),
        ("x-max-age", text("1D")),
        ("x-message-deduplication", Value::Bool(true)),
        ("x-retry-max-delay", Value::I32(9)),
        ("x-retry-multiplier", Value::F64(f64::NAN)),
        ("x-deduplication-max-ids", Value::I32(1)),
    ];
    let quorum =
        [("x-max-priority", Value::I32(1)), ("x-quorum-initial-group-size", Value::I32(3))];
    for (kind, cases) in [("classic", &classic[..]), ("quorum", &quorum)] {
        for (name, value) in cases {
            let mut declaration =
                queue("q", [("x-queue-type", text(kind)), ("x-retry-delay", Value::I32(10))]);
            declaration.arguments.set(name, value.clone());
            let refusal = broker.refusal(Request::DeclareQueue(declaration));
            let start = format!("invalid arg '{name}' for queue 'q' in vhost '/': ");
            assert!(
                refusal.kind == PreconditionFailed && refusal.text.starts_with(&start),
                "{refusal:?}"
            );
        }
    }
    let transient =
        QueueDeclaration { durable: false, ..queue("q", [("x-queue-type", text("quorum"))]) };
    let refusal = broker.refusal(Request::DeclareQueue(transient));
    assert_eq!(refusal.text, "invalid property 'non-durable' for queue 'q' in vhost '/'");
}
