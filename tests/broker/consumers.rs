//! Consumers: sharing a queue, prefetch, exclusive use and cancellation.

use amq_protocol::protocol::{basic, connection, queue};
use lapin::options::*;

use crate::support::encode::*;
use crate::support::*;

#[test]
fn consumers_of_one_queue_take_turns() {
    let Session { channel, .. } = &Session::start();
    channel.queue("q", &[]);
    let mut inboxes = [(); 3].map(|()| channel.consume("q"));
    assert!(inboxes[0].0.tag().as_str().starts_with("amq.ctag-"));
    channel.queue("q", &["1", "2", "3", "4", "5", "6"]);
    let mut shares = inboxes.each_mut().map(|inbox| text(&inbox.next()) + &text(&inbox.next()));
    shares.sort();
    assert_eq!(shares, ["14", "25", "36"]);
}

#[test]
fn any_settlement_makes_room_under_the_prefetch() {
    let Session { channel, .. } = &Session::start();
    channel.queue("q", &["1", "2", "3", "4", "5", "6", "7"]);
    channel.prefetch(2);
    let mut inbox = channel.consume("q");
    inbox.expect(&["1", "2"]);
    channel.ack(2, false);
    inbox.expect(&["3"]);
    channel.reject(1, false);
    inbox.expect(&["4"]);
    channel.reject(3, true);
    inbox.expect(&["3*"]);
    channel.ack(5, true);
    inbox.expect(&["5", "6"]);
    assert_eq!(channel.depth("q"), 1);
}

#[test]
fn each_consumer_keeps_the_prefetch_that_it_started_with() {
    let Session { channel, .. } = &Session::start();
    channel.queue("q", &["1", "2", "3", "4", "5", "6"]);
    channel.prefetch(1);
    let mut narrow = channel.consume("q");
    narrow.expect(&["1"]);
    channel.prefetch(3);
    let mut wide = channel.consume("q");
    wide.expect(&["2", "3", "4"]);
    assert_eq!(text(&channel.get("q")), "5");
    narrow.expect(&[]);
}

#[test]
fn an_exclusive_consumer_has_its_queue_alone_until_it_leaves() {
    let Session { client, channel, .. } = &Session::start();
    let exclusive = BasicConsumeOptions { exclusive: true, ..Default::default() };
    channel.queue("q", &[]);
    let alone = channel.consume_with("q", exclusive).unwrap();
    assert_eq!(code(client.channel().consume_with("q", Default::default())), 403);
    channel.cancel(&alone);

    let mut shared = channel.consume("q");
    assert_eq!(code(client.channel().consume_with("q", exclusive)), 403);
    channel.publish("", "q", "m");
    shared.expect(&["m"]);
}

#[test]
fn a_cancelled_consumer_gets_no_more_but_keeps_what_it_holds() {
    let Session { channel, .. } = &Session::start();
    channel.queue("q", &["1", "2"]);
    let mut inbox = channel.consume("q");
    inbox.expect(&["1", "2"]);
    channel.cancel(&inbox);
    channel.publish("", "q", "3");
    assert_eq!(channel.depth("q"), 1);
    channel.ack(1, false);
    channel.reject(2, true);
    assert_eq!(channel.drain("q"), ["2*", "3"]);
}

#[test]
fn cancelling_an_unknown_tag_is_no_error() {
    let broker = Broker::start();
    let reply: basic::CancelOk = Wire::open(&broker).call(1, cancel("unknown"));
    assert_eq!(reply.consumer_tag.as_str(), "unknown");
}

#[test]
fn deleting_a_queue_notifies_its_consumers() {
    let Session { channel, broker, .. } = &Session::start();
    channel.queue("q", &[]);
    let mut inbox = channel.consume("q");
    Wire::open(broker).call::<queue::DeleteOk>(1, delete_queue("q"));
    inbox.expect_cancelled();
    channel.queue("q", &["the channel still works"]);
    assert_eq!(channel.depth("q"), 1);
}

#[test]
fn a_client_that_did_not_ask_for_cancel_notices_gets_none() {
    let broker = Broker::start();
    let (mut wire, _) = Wire::greet(broker.amqp);
    let login = connection::StartOk { client_properties: table([]), ..guest() };
    let connection::Tune { channel_max, frame_max, .. } = wire.call(0, login);
    wire.send(0, connection::TuneOk { channel_max, frame_max, heartbeat: 0 });
    wire.call::<connection::OpenOk>(0, open("/"));
    wire.open_channel(1);
    wire.declare("q");
    wire.consume("q");
    wire.call::<queue::DeleteOk>(1, delete_queue("q"));
    wire.expect_silence();
}
