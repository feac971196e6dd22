//! What a message carries, how large it may be, and basic.get.

use amq_protocol::protocol::{basic, channel};
use lapin::BasicProperties;
use lapin::types::AMQPValue;

use crate::support::encode::*;
use crate::support::*;

#[test]
fn every_property_arrives_unchanged() {
    let all = BasicProperties::default()
        .with_content_type("text/plain".into())
        .with_content_encoding("gzip".into())
        .with_headers(table([("a", string("b")), ("void", AMQPValue::Void)]))
        .with_delivery_mode(2)
        .with_priority(200)
        .with_correlation_id("c".repeat(255).into())
        .with_reply_to("".into())
        .with_expiration("86400000".into())
        .with_message_id("ü".into())
        .with_timestamp(1_700_000_000)
        .with_type("kind".into())
        .with_user_id("guest".into())
        .with_app_id("app".into())
        .with_cluster_id("cluster".into());
    let Session { channel, .. } = &Session::start();
    channel.bound_queue("q", "amq.topic", "#");
    let mut inbox = channel.consume("q");
    let none = BasicProperties::default();
    for properties in [all, none.clone().with_headers(table([])), none] {
        channel.publish_with("amq.topic", "some.key", b"m", properties.clone());
        let got = inbox.next();
        assert_eq!((got.exchange.as_str(), got.routing_key.as_str()), ("amq.topic", "some.key"));
        assert_eq!(got.properties, properties);
    }
}

/// Through a headers exchange, so that the broker has to read the table.
#[test]
fn every_field_type_arrives_byte_for_byte() {
    let fields: [(u8, &[u8]); 17] = [
        (b'V', b""),
        (b't', b"\x01"),
        (b'b', b"\x80"),
        (b'B', b"\xff"),
        (b's', &i16::MIN.to_be_bytes()),
        (b'u', &u16::MAX.to_be_bytes()),
        (b'I', &i32::MIN.to_be_bytes()),
        (b'i', &u32::MAX.to_be_bytes()),
        (b'l', &i64::MIN.to_be_bytes()),
        (b'f', &0.1_f32.to_be_bytes()),
        (b'd', &(-0.0_f64).to_be_bytes()),
        (b'D', b"\x03\x00\x00\x30\x39"),
        (b'T', &1_700_000_000_u64.to_be_bytes()),
        (b'S', &sized(b"not UTF-8: \xc3\x28")),
        (b'x', &sized(&[0, FRAME_END])),
        (b'A', &sized(b"t\x00Vb\x07")),
        (b'F', &sized(&[b"\x01kF", &sized(b"")[..]].concat())),
    ];
    // Each field is named after its type.
    let fields = fields.map(|(kind, value)| [&[1, kind, kind], value].concat());
    let properties = [&[0x20, 0], &sized(&fields.concat())[..]].concat();

    let Session { channel, broker, .. } = &Session::start();
    channel.queue("q", &[]);
    channel.bind("q", "amq.headers", "", table([("t", true.into())]));
    let mut wire = Wire::open(broker);
    wire.write(&message(1, to_exchange("amq.headers", ""), &properties, b"m"));
    assert_eq!(wire.get("q").properties, properties);
}

#[test]
fn bodies_of_every_size_reach_every_queue() {
    let Session { channel, .. } = &Session::start();
    let mut inboxes = ["a", "b", "c", "d"].map(|queue| {
        channel.bound_queue(queue, "amq.fanout", "");
        channel.consume(queue)
    });
    let frame_bytes = 131_072 - FRAME_OVERHEAD_BYTES;
    let sizes = [0, 1, 16_383, 16_384, 0, frame_bytes, frame_bytes + 1, 2 * frame_bytes, 7];
    for size in sizes {
        channel.publish_with("amq.fanout", "", &noise(size), Default::default());
    }
    for inbox in &mut inboxes {
        for size in sizes {
            assert!(inbox.next().data == noise(size), "the body of {size} bytes");
        }
    }
}

#[test]
fn a_message_of_128_mib_crosses_the_shards() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    let mut body = noise(1_000_003).repeat(135);
    body.truncate(128 << 20);
    consumer.consume("q0");
    publisher.select_confirms(1);
    publisher.write(&message(1, to_queue("q0"), NO_PROPERTIES, &body));
    publisher.write(&numbered(1, &to_queue("q0"), 0..1));
    assert!(consumer.next().body == body);
    consumer.expect_numbers([0]);
    publisher.expect_confirms(1, 1..3);
}

#[test]
fn a_message_over_the_limit_closes_only_its_channel() {
    for (flags, limit_bytes) in [(&[][..], 128 << 20), (&["--max-message-size", "10KB"], 10_000)] {
        let broker = Broker::with(flags);
        let mut wire = Wire::open(&broker);
        wire.declare("q");
        wire.open_channel(2);
        wire.write(&message(2, to_queue("q"), NO_PROPERTIES, &vec![0; limit_bytes + 1]));
        let close: channel::Close = wire.expect(2);
        assert_eq!((close.reply_code, close.class_id, close.method_id), (406, 60, 40));
        let prefix = format!("PRECONDITION_FAILED - message size {} is larger", limit_bytes + 1);
        assert!(close.reply_text.as_str().starts_with(&prefix), "{close:?}");

        wire.write(&message(1, to_queue("q"), NO_PROPERTIES, &[0; 10_000]));
        assert_eq!(wire.depth("q"), 1);
    }
}

#[test]
fn get_counts_what_is_left() {
    let Session { channel, .. } = &Session::start();
    channel.queue("q", &["a", "b"]);
    let get = || {
        let got = wait(channel.basic_get("q".into(), Default::default())).unwrap();
        got.map(|got| (got.delivery_tag, text(&got), got.message_count))
    };
    assert_eq!([get(), get(), get()], [Some((1, "a".into(), 1)), Some((2, "b".into(), 0)), None]);
}

#[test]
fn only_a_mandatory_message_with_no_route_comes_back() {
    let broker = Broker::start();
    let (mut wire, body) = (Wire::open(&broker), noise(200_000));
    wire.declare("q");
    let mandatory = |publish| basic::Publish { mandatory: true, ..publish };
    wire.write(&message(1, to_exchange("amq.direct", "dropped"), PERSISTENT, &body));
    wire.write(&message(1, mandatory(to_queue("q")), PERSISTENT, &body));
    wire.write(&message(1, mandatory(to_exchange("amq.direct", "k")), PERSISTENT, &body));

    let returned = wire.next();
    let expected = basic::Return {
        reply_code: 312,
        reply_text: "NO_ROUTE".into(),
        exchange: "amq.direct".into(),
        routing_key: "k".into(),
    };
    assert_eq!(returned.method::<basic::Return>(), expected);
    assert!(returned.properties == PERSISTENT && returned.body == body);
    assert_eq!(wire.depth("q"), 1);
}
