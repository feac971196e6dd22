//! Changes reach connections that are open, even if they are silent.

use amq_protocol::protocol::{basic, channel};

use super::publishing::publish;
use super::site::*;
use crate::amqp10::raw::*;
use crate::support::encode::*;

#[test]
fn a_consumer_that_loses_its_permission_gets_no_further_message_and_keeps_none() {
    let site = Site::start();
    let (mut guest, mut wire, mut raw) = (site.wire("guest"), site.wire("ann"), site.raw("ann"));
    for queue in ["a", "b", "kept"] {
        guest.declare(queue);
    }
    wire.consume("a");
    wire.open_channel(2);
    wire.call::<basic::ConsumeOk>(2, consume("kept"));
    raw.receiver(0, "/queues/b");
    raw.flow(99, fields![0_u32, 0_u32, 99_u32]);
    let mut fill = |queue, number| guest.fill(to_queue(queue), number..number + 1);
    fill("a", 0);
    fill("b", 0);
    wire.expect_numbers([0]);
    raw.expect(TRANSFER);

    site.grant("ann", "v", ["", "", "^kept$"]);
    fill("a", 1);
    fill("b", 1);
    assert_refused(
        answer(&mut wire),
        "read access to queue 'a' in vhost 'v' refused for user 'ann'",
    );
    wire.send(1, channel::CloseOk {});
    raw.expect(DETACH).assert_says("read access to queue 'b'");
    fill("kept", 0);
    wire.expect::<basic::Deliver>(2);
    assert_eq!([guest.drain("a"), guest.drain("b")], [[0, 1]; 2]);
}

#[test]
fn a_channel_that_always_waits_for_an_answer_does_not_escape() {
    let site = Site::start();
    let mut wire = site.wire("ann");
    wire.declare("q");
    wire.consume("q");
    let requests = method(1, passive_queue("q")).repeat(200);
    wire.write(&requests);
    site.grant("ann", "v", [""; 3]);
    wire.write(&requests);
    let refusal = (0..400).find_map(|_| answer(&mut wire).err());
    assert!(refusal.unwrap().contains("read access"));
}

#[test]
fn publishers_and_subscriptions_follow_topic_permissions() {
    let site = Site::start();
    let (mut wire, mut sender, mut subscriber) =
        (site.wire("ann"), site.raw("ann"), site.raw("ann"));
    publish(&mut wire, "amq.topic", "news", NO_PROPERTIES).unwrap();
    sender.sender(0, "topic://news");
    subscriber.receiver(0, "topic://news");
    site.grant_topic("ann", "amq.topic", ["^own", "^own"]);
    assert_refused(publish(&mut wire, "amq.topic", "news", NO_PROPERTIES), "write access to topic");
    sender.expect(DETACH).assert_says("write access to topic 'news'");
    subscriber.expect(DETACH).assert_says("read access to topic 'news'");
}

#[test]
fn connections_close_with_their_permission_their_user_or_their_vhost() {
    let site = Site::start();
    let mut bystander = site.try_wire("guest", "other").unwrap();
    for (path, reason) in [
        ("permissions/v/ann", "access to vhost 'v' is revoked for user 'ann'"),
        ("users/ann", "user 'ann' is deleted"),
        ("vhosts/v", "vhost 'v' is deleted"),
    ] {
        site.add_user("ann", "");
        site.grant("ann", "v", ALL);
        let (mut wire, mut raw) = (site.wire("ann"), site.raw("ann"));
        wire.declare("q");
        wire.send(1, basic::Consume { no_ack: true, ..consume("amq.rabbitmq.reply-to") });
        answer(&mut wire).unwrap();
        site.delete(path);
        // Its consumer may hear first that its queue has gone.
        let close = (0..2).find_map(|_| answer(&mut wire).err()).unwrap();
        assert_eq!(close, format!("CONNECTION_FORCED - {reason}"));
        raw.expect(CLOSE).assert_says(reason);
        bystander.sync();
    }
    site.put("vhosts/v", Null);
    assert_refused(site.try_wire("ann", "v"), "access to vhost 'v' refused for user 'ann'");
}

#[test]
fn a_new_user_of_the_same_name_does_not_take_over_connections() {
    let site = Site::start();
    let mut wire = site.wire("ann");
    site.delete("users/ann");
    site.put("users/ann", json!({"tags": ""}));
    site.grant("ann", "v", ALL);
    assert_refused(publish(&mut wire, "", "q", NO_PROPERTIES), "CONNECTION_FORCED");
}
