//! What is checked for each message.

use amq_protocol::protocol::{basic, tx};
use amq_protocol::types::AMQPValue;
use lapin::BasicProperties;

use super::site::*;
use crate::amqp10::raw::{self, *};
use crate::support::encode::*;
use crate::support::*;

pub fn encoded_properties(properties: &BasicProperties) -> Vec<u8> {
    let written = basic::gen_properties(properties)(Vec::new().into());
    written.unwrap().into_inner().0
}

pub fn with_copies(header: &'static str, keys: &[&str]) -> Vec<u8> {
    let keys = AMQPValue::FieldArray(keys.iter().map(|key| string(key)).collect::<Vec<_>>().into());
    encoded_properties(&BasicProperties::default().with_headers(table([(header, keys)])))
}

pub fn publish(
    wire: &mut Wire,
    exchange: &str,
    key: &str,
    properties: &[u8],
) -> Result<(), String> {
    wire.write(&message(1, to_exchange(exchange, key), properties, b"0"));
    wire.send(1, passive_exchange("amq.direct"));
    answer(wire)
}

#[test]
fn a_permitted_message_does_not_open_the_way_for_the_next() {
    let site = Site::start();
    site.grant("ann", "v", ["", "^amq\\.(topic|direct)$", ""]);
    site.grant_topic("ann", "amq.topic", ["^{vhost}\\.{username}\\.", ""]);
    site.grant_topic("ann", "amq.direct", ["", ""]);
    let many = with_copies("CC", &["v.ann.1"; 257]);
    for (exchange, key, properties, refusal) in [
        ("amq.topic", "v.bob.1", NO_PROPERTIES, "topic 'v.bob.1' in exchange 'amq.topic'"),
        ("amq.topic", "v.ann.1", &with_copies("BCC", &["v.ann.2", "x"]), "topic 'x'"),
        ("amq.topic", "v.ann.1", &many, "at most 256 keys"),
        ("amq.fanout", "v.ann.1", NO_PROPERTIES, "exchange 'amq.fanout'"),
        ("", "v.ann.1", NO_PROPERTIES, "exchange 'amq.default'"),
    ] {
        let mut wire = site.wire("ann");
        publish(&mut wire, "amq.direct", "no topic", NO_PROPERTIES).unwrap();
        publish(&mut wire, "amq.topic", "v.ann.1", NO_PROPERTIES).unwrap();
        assert_refused(publish(&mut wire, exchange, key, properties), refusal);
    }
}

#[test]
fn a_message_in_pieces_and_a_commit_are_checked_too() {
    let site = Site::start();
    let (mut guest, mut pieces, mut transaction) =
        (site.wire("guest"), site.wire("ann"), site.wire("ann"));
    guest.declare("q");
    transaction.call::<tx::SelectOk>(1, tx::Select {});
    publish(&mut transaction, "", "q", NO_PROPERTIES).unwrap();
    site.grant("ann", "v", [".*", "", ".*"]);
    transaction.send(1, tx::Commit {});
    assert_refused(answer(&mut transaction), "write access");
    pieces.write(&[method(1, to_queue("q")), header(1, 100, NO_PROPERTIES)].concat());
    assert_refused(answer(&mut pieces), "write access");
    assert_eq!(guest.depth("q"), 0);
}

#[test]
fn only_an_impersonator_may_give_another_user_id() {
    let site = Site::start();
    site.wire("guest").declare("q");
    for (tags, user, is_allowed) in [
        ("administrator", "ann", true),
        ("administrator", "bob", false),
        ("impersonator", "bob", true),
    ] {
        site.add_user("ann", tags);
        let properties = encoded_properties(&BasicProperties::default().with_user_id(user.into()));
        assert_eq!(publish(&mut site.wire("ann"), "", "q", &properties).is_ok(), is_allowed);
        let mut raw = site.raw("ann");
        raw.sender(0, "/queues/q");
        let properties =
            raw::encoded(composite(PROPERTIES, raw::fields![NULL, binary(user.as_bytes())]));
        raw.transfer(0, 0, vec![], &[properties, data_section(b"0")].concat());
        assert_eq!(raw.next().descriptor, if is_allowed { DISPOSITION } else { DETACH });
    }
}

#[test]
fn a_bare_address_gives_subscribers_a_copy_only_if_its_sender_may_publish_to_them() {
    let site = Site::start();
    let mut guest = site.wire("guest");
    guest.declare("jobs");
    guest.declare("copies");
    guest.call::<amq_protocol::protocol::queue::BindOk>(
        1,
        amq_protocol::protocol::queue::Bind {
            routing_key: "#".into(),
            ..bind("copies", "amq.topic")
        },
    );
    let mut raw = site.raw("ann");
    raw.sender(0, "jobs");
    for (id, (write, topic, copies)) in
        (0..).zip([("default", ".*", 0), (".*", "^news", 0), (".*", "^jobs", 1)])
    {
        site.grant("ann", "v", ["", write, ""]);
        site.grant_topic("ann", "amq.topic", [topic, ""]);
        raw.transfer(0, id, vec![], &data_section(b"0"));
        raw.expect(DISPOSITION);
        assert_eq!([guest.depth("jobs"), guest.depth("copies")], [u64::from(id) + 1, copies]);
    }
}
