//! Length limits and message priorities.

use std::cmp::Reverse;

use lapin::BasicProperties;

use crate::support::encode::*;
use crate::support::*;

under_each_ordeal!(
    drop_head_keeps_the_newest,
    reject_publish_keeps_the_oldest,
    reject_publish_dlx_dead_letters_what_it_refuses,
    higher_priorities_go_first,
    drop_head_drops_the_lowest_priority_first,
    a_quorum_queue_has_two_priorities,
);

const LIMIT: i32 = MANY as i32;

fn drop_head_keeps_the_newest(trial: &mut Trial) {
    trial.mortal_queue([("x-max-length", LIMIT.into())]);
    trial.queue("bytes", [("x-max-length-bytes", (LIMIT * body(0).len() as i32).into())]);
    for queue in ["q", "bytes"] {
        trial.put(queue, 0..MANY + 10);
        trial.await_depth(queue, MANY);
    }
    trial.interrupt();
    for queue in ["q", "bytes"] {
        trial.put(queue, MANY + 10..MANY + 500);
        trial.await_depth(queue, MANY);
        trial.expect_exactly(queue, 500..MANY + 500);
    }
    let dead = trial.take_passed_on("dead", 500);
    assert_eq!(numbers(&dead), Vec::from_iter(0..500));
    assert_eq!(dead[0].deaths(), ["q maxlen 1"]);
}

/// Returns with two messages refused, and the queue emptied.
fn overfill(trial: &mut Trial) {
    assert_eq!(trial.offer(to_queue("q"), 0..MANY + 1, |_| plain()), [MANY]);
    trial.interrupt();
    assert_eq!(numbers(&trial.take("q", 1)), [0]);
    assert_eq!(trial.offer(to_queue("q"), MANY + 1..MANY + 3, |_| plain()), [MANY + 2]);
    trial.expect_exactly("q", (1..MANY).chain([MANY + 1]));
}

fn reject_publish_keeps_the_oldest(trial: &mut Trial) {
    let bytes = LIMIT * body(0).len() as i32;
    trial.mortal_queue([
        ("x-max-length-bytes", bytes.into()),
        ("x-overflow", string("reject-publish")),
    ]);
    overfill(trial);
    assert_eq!(trial.depth("dead"), 0);
}

fn reject_publish_dlx_dead_letters_what_it_refuses(trial: &mut Trial) {
    let overflow = ("x-overflow", string("reject-publish-dlx"));
    trial.mortal_queue([("x-max-length", LIMIT.into()), overflow]);
    overfill(trial);
    let dead = trial.take_passed_on("dead", 2);
    assert_eq!(numbers(&dead), [MANY, MANY + 2]);
    assert_eq!(dead[0].deaths(), ["q maxlen 1"]);
}

fn cycling(number: u64) -> BasicProperties {
    match number % 8 {
        0 => plain(),
        priority => plain().with_priority(priority as u8),
    }
}

/// The numbers below `end`, in the order of a queue that ranks [`cycling`] priorities like this.
fn ranked(end: u64, rank: impl Fn(u64) -> u64) -> Vec<u64> {
    let mut order = Vec::from_iter(0..end);
    order.sort_by_key(|number| Reverse(rank(number % 8)));
    order
}

fn higher_priorities_go_first(trial: &mut Trial) {
    trial.queue("q", [("x-max-priority", 5.into())]);
    trial.put_with(to_queue("q"), 0..MANY, cycling);
    trial.refuse("q", MANY / 2, true);
    trial.interrupt();
    trial.put_with(to_queue("q"), MANY..MANY + 16, cycling);
    trial.expect_exactly("q", ranked(MANY + 16, |priority| priority.min(5)));
}

fn drop_head_drops_the_lowest_priority_first(trial: &mut Trial) {
    trial.queue("q", [("x-max-priority", 9.into()), ("x-max-length", LIMIT.into())]);
    trial.put_with(to_queue("q"), 0..MANY, |_| plain().with_priority(1));
    trial.put_with(to_queue("q"), MANY..MANY + 100, |_| plain().with_priority(2));
    trial.interrupt();
    trial.put("q", 5000..5010);
    trial.await_depth("q", MANY);
    trial.expect_exactly("q", (MANY..MANY + 100).chain(100..MANY));
}

fn a_quorum_queue_has_two_priorities(trial: &mut Trial) {
    trial.queue("q", [("x-queue-type", string("quorum"))]);
    trial.put_with(to_queue("q"), 0..MANY, cycling);
    trial.interrupt();
    trial.expect_exactly("q", ranked(MANY, |priority| (priority > 4).into()));
}

#[test]
fn unacknowledged_messages_do_not_count_until_they_come_back() {
    let trial = &mut Trial::start();
    trial.mortal_queue([("x-max-length", 2.into())]);
    let mut holder = Wire::open(&trial.broker);
    holder.prefetch(2);
    holder.consume("q");
    trial.put("q", 0..4);
    holder.expect_numbers(0..2);
    assert_eq!((trial.depth("q"), trial.depth("dead")), (2, 0));
    holder.close();
    trial.expect_exactly("dead", 0..2);
    trial.expect_exactly("q", 2..4);
}

#[test]
fn a_full_queue_earns_a_nack_while_the_others_take_the_message() {
    let trial = &mut Trial::start();
    trial.queue("full", [("x-max-length", 1.into()), ("x-overflow", string("reject-publish"))]);
    trial.declare("roomy");
    trial.bind("full", "amq.direct");
    trial.bind("roomy", "amq.direct");
    assert_eq!(trial.offer(to_exchange("amq.direct", ""), 0..3, |_| plain()), [1, 2]);
    trial.expect_exactly("roomy", 0..3);
    trial.expect_exactly("full", [0]);
}
