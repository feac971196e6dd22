//! Each protocol consumes what the other published.

use fe2o3_amqp::types::primitives::{Timestamp, Uuid};
use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::AMQPValue;

use super::client::*;
use super::raw::{self, Raw, fields};
use crate::support::{Session, eventually, noise, string, table, wait};

const URN: &str = "urn:uuid:07070707-0707-0707-0707-070707070707";

fn start() -> (Client10, Session) {
    let old = Session::start();
    old.channel.bound_queue("q", "amq.direct", "k");
    (Client10::connect(&old.broker), old)
}

fn as_amqp091(message: Mail, client: &mut Client10, old: &Session) -> Delivery {
    assert_eq!(client.sender("/exchanges/amq.direct/k").send(message), "accepted");
    let delivery = old.channel.get("q");
    old.channel.ack(delivery.delivery_tag, false);
    delivery
}

/// The same properties in each protocol.
fn counterparts() -> (BasicProperties, Header, Properties) {
    let basic = BasicProperties::default()
        .with_delivery_mode(2)
        .with_priority(7)
        .with_expiration("600000".into())
        .with_message_id(URN.into())
        .with_correlation_id("c".into())
        .with_reply_to("a/b".into())
        .with_content_type("text/plain".into())
        .with_content_encoding("gzip".into())
        .with_user_id("guest".into())
        .with_timestamp(12)
        .with_app_id("app".into())
        .with_type("kind".into());
    let header = Header {
        durable: true,
        priority: Priority(7),
        ttl: Some(600_000),
        first_acquirer: true,
        delivery_count: 0,
    };
    let properties = Properties {
        message_id: Some(MessageId::Uuid(Uuid::from([7; 16]))),
        correlation_id: Some("c".to_owned().into()),
        reply_to: Some("/queues/a%2Fb".into()),
        content_type: Some("text/plain".into()),
        content_encoding: Some("gzip".into()),
        user_id: Some(b"guest".to_vec().into()),
        creation_time: Some(Timestamp::from(12_000)),
        group_id: Some("app".into()),
        ..Default::default()
    };
    (basic, header, properties)
}

#[test]
fn a_message_from_0_9_1_reaches_1_0() {
    let (mut client, old) = start();
    let (basic, header, properties) = counterparts();
    let list = || AMQPValue::FieldArray(vec![string("other")].into());
    let headers = table([
        ("plain", 5.into()),
        ("bytes", AMQPValue::LongString(vec![0xff].into())),
        ("table", AMQPValue::FieldTable(table([]))),
        ("array", list()),
        ("x-own", list()),
        ("x-exchange", string("forged")),
        ("CC", list()),
    ]);
    old.channel.publish_with("amq.direct", "k", b"body", basic.with_headers(headers));
    let message = client.receiver("q").take();
    let list = Value::List(vec!["other".into()]);
    for (name, value) in [
        ("x-exchange", "amq.direct".into()),
        ("x-routing-key", "k".into()),
        ("x-basic-type", "kind".into()),
        ("x-own", list.clone()),
        ("x-cc", list),
    ] {
        assert_eq!(annotation(&message, name), Some(value), "{name}");
    }
    assert_eq!(
        (text(&message), message.header, message.properties),
        ("body".into(), Some(header), Some(properties))
    );
    let expected = ApplicationProperties::builder()
        .insert("bytes", serde_amqp::primitives::Binary::from(vec![0xff]))
        .insert("plain", 5);
    assert_eq!(message.application_properties, Some(expected.build()));
}

#[test]
fn a_message_from_1_0_reaches_0_9_1() {
    let (mut client, old) = start();
    old.channel.bound_queue("copy", "amq.direct", "other");
    let (basic, header, properties) = counterparts();
    let properties = Properties {
        creation_time: Some(Timestamp::from(12_999)),
        subject: Some("lost".into()),
        to: Some("lost".into()),
        group_sequence: Some(1),
        ..properties
    };
    let application_properties = Some(ApplicationProperties::builder().insert("plain", 5).build());
    let mut message = Mail {
        header: Some(header),
        application_properties,
        body: data(&["bo", "dy"]),
        ..with_properties("", properties)
    };
    for (name, value) in [
        ("x-basic-type", "kind".into()),
        ("x-own", true.into()),
        ("x-routing-key", "forged".into()),
        ("x-cc", Value::List(vec!["other".into()])),
    ] {
        message = annotated(message, name, value);
    }
    let delivery = as_amqp091(message, &mut client, &old);
    let headers = table([
        ("plain", 5.into()),
        ("x-own", true.into()),
        ("CC", AMQPValue::FieldArray(vec![string("other")].into())),
    ]);
    assert_eq!(delivery.properties, basic.with_headers(headers));
    assert_eq!(
        (delivery.exchange.as_str(), delivery.routing_key.as_str(), &delivery.data[..]),
        ("amq.direct", "k", &b"body"[..])
    );
    assert_eq!(annotation(&client.receiver("copy").take(), "x-routing-key"), Some("k".into()));
}

#[test]
fn ids_that_do_not_fit_move_to_headers() {
    let (mut client, old) = start();
    let long = "i".repeat(256);
    let ids = |message_id, correlation_id| {
        let reply_to = Some("topic://t".into());
        with_properties(
            "",
            Properties {
                message_id: Some(message_id),
                correlation_id: Some(correlation_id),
                reply_to,
                ..Default::default()
            },
        )
    };
    let got = as_amqp091(
        ids(MessageId::Ulong(42), MessageId::Binary(vec![1, 2].into())),
        &mut client,
        &old,
    );
    let base = BasicProperties::default().with_delivery_mode(1).with_reply_to("topic://t".into());
    let headers = table([("x-correlation-id", AMQPValue::ByteArray(vec![1, 2].into()))]);
    assert_eq!(got.properties, base.clone().with_message_id("42".into()).with_headers(headers));
    let got = as_amqp091(
        ids(long.clone().into(), MessageId::Uuid(Uuid::from([7; 16]))),
        &mut client,
        &old,
    );
    assert_eq!(
        got.properties,
        base.with_correlation_id(URN.into()).with_headers(table([("x-message-id", string(&long))]))
    );
}

#[test]
fn a_value_or_a_sequence_stays_encoded_there_and_back() {
    let (mut client, old) = start();
    let sequence = Body::Sequence(
        vec![AmqpSequence(vec![Value::from(1)]), AmqpSequence(vec![Value::Null])].into(),
    );
    for body in [Body::Value(AmqpValue(Value::from("text"))), sequence] {
        let got = as_amqp091(Mail { body: body.clone(), ..mail("") }, &mut client, &old);
        assert_eq!(got.properties.kind().as_ref().unwrap().as_str(), "amqp-1.0");
        old.channel.publish_with("", "q", &got.data, got.properties.clone());
        old.channel.publish_with("", "q", b"not encoded", got.properties.clone());
        let mut inbox = client.receiver("q");
        assert_eq!((inbox.take().body, text(&inbox.take())), (body, "not encoded".into()));
        inbox.close();
    }
}

#[test]
fn a_large_body_crosses_both_ways() {
    let (mut client, old) = start();
    let bytes = noise(700_000);
    let body = Body::Data(vec![Data(bytes.clone().into())].into());
    assert!(as_amqp091(Mail { body: body.clone(), ..mail("") }, &mut client, &old).data == bytes);
    old.channel.publish_with("", "q", &bytes, BasicProperties::default());
    assert!(client.receiver("q").take().body == body);
}

#[test]
fn the_bare_message_keeps_its_bytes_through_deaths_that_0_9_1_can_read() {
    let (_, old) = start();
    let arguments = table([("x-dead-letter-exchange", string("amq.fanout"))]);
    wait(old.channel.queue_declare("mortal".into(), Default::default(), arguments)).unwrap();
    ["mortal", "q"].iter().for_each(|queue| old.channel.bind(queue, "amq.fanout", "", table([])));
    // Wide forms and a descriptor by name, which no encoder would choose.
    let bare = [
        &b"\0\xa3\x14amqp:properties:list\xd0\0\0\0\x0a\0\0\0\x01\xb1\0\0\0\x01i"[..],
        b"\0\x53\x74\xd1\0\0\0\x0c\0\0\0\x02\xa1\x01n\x71\0\0\0\x01",
        b"\0\x53\x75\xb0\0\0\0\x01b\0\x53\x78\xc1\x01\0",
    ]
    .concat();
    let mut raw = Raw::session(&old.broker);
    raw.sender(0, "mortal");
    raw.transfer(0, 0, fields![true], &bare);
    raw.receiver(1, "mortal");
    raw.flow(9, fields![1_u32, 0_u32, 3_u32]);
    for id in 0..2_u32 {
        assert!(raw.expect(raw::TRANSFER).payload.ends_with(&bare));
        raw.send(
            raw::DISPOSITION,
            fields![true, id, raw::NULL, true, raw::composite(raw::REJECTED, vec![])],
        );
    }
    assert!(raw.expect(raw::TRANSFER).payload.ends_with(&bare));
    let mut inbox = old.channel.consume("q");
    for count in [1, 2] {
        let headers = inbox.next().properties.headers().clone().unwrap();
        let deaths = headers.inner()["x-death"].as_array().unwrap().as_slice().to_vec();
        let [AMQPValue::FieldTable(death)] = &deaths[..] else { panic!("{deaths:?}") };
        assert_eq!(
            (&death.inner()["count"], &death.inner()["reason"]),
            (&AMQPValue::LongLongInt(count), &string("rejected"))
        );
        assert_eq!(headers.inner()["n"], 1.into());
    }
}

/// Publishes to `queue` in as many frames as it takes.
fn publish_raw(old: &Session, queue: &str, message: &[u8]) {
    let mut raw = Raw::session(&old.broker);
    raw.sender(0, queue);
    message.chunks(100_000).for_each(|piece| raw.transfer(0, 0, fields![false, true], piece));
    raw.transfer(0, 0, vec![], &[]);
    raw.expect(raw::DISPOSITION);
}

fn wide(code: u8, count: u32, items: &[u8]) -> Vec<u8> {
    [&[code][..], &(items.len() as u32 + 4).to_be_bytes(), &count.to_be_bytes(), items].concat()
}

#[test]
fn the_largest_headers_give_way_if_a_0_9_1_frame_cannot_hold_all() {
    let (_, old) = start();
    let entries = [("a", 60_000), ("b", 90_000), ("c", 1)]
        .map(|(name, size)| [name.into(), raw::binary(&noise(size))].map(raw::encoded).concat());
    publish_raw(&old, "q", &[&b"\0\x53\x74"[..], &wide(0xd1, 6, &entries.concat())].concat());
    let headers = old.channel.get("q").properties.headers().clone().unwrap();
    let names: Vec<_> = headers.inner().keys().map(|name| name.as_str()).collect();
    assert_eq!(names, ["a", "c", "x-omitted-headers"]);
    assert_eq!(headers.inner()["x-omitted-headers"], AMQPValue::LongLongInt(1));
}

#[test]
fn a_message_that_repeats_an_annotation_can_be_dead_lettered() {
    let (_, old) = start();
    let arguments =
        table([("x-dead-letter-exchange", string("amq.fanout")), ("x-message-ttl", 0.into())]);
    wait(old.channel.queue_declare("mortal".into(), Default::default(), arguments)).unwrap();
    old.channel.bind("q", "amq.fanout", "", table([]));
    let first = [&b"\xa3\x02x-"[..], &wide(0xd0, 32_000, &[0x40; 32_000])].concat();
    let entries = [first, b"\xa3\x02x-\x40".repeat(16_000)].concat();
    publish_raw(&old, "mortal", &[&b"\0\x53\x72"[..], &wide(0xd1, 32_002, &entries)].concat());
    eventually(|| old.channel.depth("q"), 1);
}
