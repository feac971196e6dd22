//! Ack, nack, reject and recover. A body that ends in `*` stands for a redelivered message.

use lapin::options::*;

use crate::support::*;

const FIVE: [&str; 5] = ["1", "2", "3", "4", "5"];

/// Gets four of five messages on a channel of its own, lets `settle` deal with them, closes the
/// channel, and expects the queue to hold `left`.
#[track_caller]
fn after_four_gets(settle: impl Fn(&Channel), left: &[&str]) {
    let Session { client, channel, .. } = &Session::start();
    channel.queue("q", &FIVE);
    let taking = client.channel();
    assert_eq!([(); 4].map(|()| taking.get("q").delivery_tag), [1, 2, 3, 4]);
    settle(&taking);
    taking.close();
    eventually(|| channel.depth("q") as usize, left.len());
    assert_eq!(channel.drain("q"), left);
}

fn nack(channel: &Channel, tag: u64, multiple: bool, requeue: bool) {
    wait(channel.basic_nack(tag, BasicNackOptions { multiple, requeue })).unwrap();
}

#[test]
fn closing_a_channel_requeues_all_but_the_acknowledged() {
    after_four_gets(|channel| channel.ack(2, false), &["1*", "3*", "4*", "5"]);
}

#[test]
fn a_multiple_ack_settles_all_up_to_its_tag() {
    let settle = |channel: &Channel| {
        channel.ack(2, false);
        channel.ack(3, true);
    };
    after_four_gets(settle, &["4*", "5"]);
}

#[test]
fn a_multiple_ack_of_tag_zero_settles_all() {
    after_four_gets(|channel| channel.ack(0, true), &["5"]);
}

#[test]
fn reject_and_nack_without_requeue_discard() {
    let settle = |channel: &Channel| {
        channel.reject(4, false);
        nack(channel, 2, true, false);
    };
    after_four_gets(settle, &["3*", "5"]);
}

#[test]
fn requeued_messages_return_to_their_old_places() {
    let settle = |channel: &Channel| {
        channel.reject(3, true);
        nack(channel, 1, false, true);
        channel.reject(4, true);
        assert_eq!(channel.drain("q"), ["1*", "3*", "4*", "5"]);
    };
    after_four_gets(settle, &["2*"]);
}

#[test]
fn a_multiple_nack_requeues_all_up_to_its_tag() {
    let settle = |channel: &Channel| {
        channel.ack(2, false);
        nack(channel, 3, true, true);
        assert_eq!(channel.drain("q"), ["1*", "3*", "5"]);
    };
    after_four_gets(settle, &["4*"]);
}

#[test]
fn recover_delivers_the_unacknowledged_again_with_new_tags() {
    let Session { channel, .. } = &Session::start();
    channel.queue("q", &FIVE[..3]);
    let mut inbox = channel.consume("q");
    inbox.expect(&FIVE[..3]);
    channel.ack(2, false);
    wait(channel.basic_recover(BasicRecoverOptions { requeue: true })).unwrap();
    let again = [inbox.next(), inbox.next()].map(|got| (text(&got), got.delivery_tag));
    assert_eq!(again, [("1".into(), 4), ("3".into(), 5)]);
}

#[test]
fn automatically_acknowledged_messages_never_return() {
    let Session { client, channel, .. } = &Session::start();
    channel.queue("q", &FIVE);
    let taking = client.channel();
    taking.prefetch(1);
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let mut inbox = taking.consume_with("q", no_ack).unwrap();
    inbox.expect(&FIVE);
    taking.close();
    assert_eq!(channel.depth("q"), 0);
}

#[test]
fn another_consumer_gets_what_a_closed_connection_held() {
    let Session { channel, broker, .. } = &Session::start();
    channel.queue("q", &FIVE[..2]);
    let leaving = Client::connect(broker);
    let taking = leaving.channel();
    let mut first = taking.consume("q");
    first.expect(&["1", "2"]);
    let mut second = channel.consume("q");
    leaving.close();
    second.expect(&["1*", "2*"]);
}
