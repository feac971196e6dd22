//! Delivery counts, the delivery limit, retries with back-off, and the consumer timeout.

use std::thread::sleep;
use std::time::{Duration, Instant};

use amq_protocol::protocol::{basic, queue};
use lapin::types::AMQPValue;

use crate::support::encode::*;
use crate::support::*;

under_each_ordeal!(
    deliveries_are_counted_up_to_the_limit,
    retries_wait_and_keep_their_count,
    a_purge_takes_messages_that_wait_for_a_retry,
    overdue_messages_go_to_another_consumer,
);

fn counted(count: i64) -> Option<AMQPValue> {
    (count > 0).then(|| count.into())
}

fn deliveries_are_counted_up_to_the_limit(trial: &mut Trial) {
    trial.mortal_queue([("x-delivery-limit", 2.into()), ("x-track-delivery-count", true.into())]);
    trial.put("q", 0..MANY);
    let first = trial.refuse("q", MANY, true);
    let second = trial.abandon("q", MANY);
    trial.interrupt();
    let third = trial.refuse("q", MANY, true);
    for (count, round) in (0..).zip([first, second, third]) {
        assert_eq!(numbers(&round), Vec::from_iter(0..MANY));
        for message in round {
            assert_eq!(message.header("x-delivery-count"), counted(count));
            assert_eq!(message.method::<basic::Deliver>().redelivered, count > 0);
        }
    }
    let dead = trial.take_passed_on("dead", MANY);
    assert_eq!(dead[0].deaths(), ["q delivery_limit 1"]);
    assert_eq!(trial.depth("q"), 0);
}

fn retries_wait_and_keep_their_count(trial: &mut Trial) {
    trial.mortal_queue([
        ("x-retry-delay", 150.into()),
        ("x-delivery-limit", 2.into()),
        ("x-track-delivery-count", true.into()),
    ]);
    trial.put("q", 0..MANY);
    for count in 0..3 {
        let round = trial.refuse("q", MANY, true);
        assert!(round.iter().all(|message| message.header("x-delivery-count") == counted(count)));
        trial.interrupt();
    }
    let dead = trial.take_passed_on("dead", MANY);
    assert_eq!(dead[0].deaths(), ["q delivery_limit 1"]);
    assert_eq!(trial.depth("q"), 0);
}

fn a_purge_takes_messages_that_wait_for_a_retry(trial: &mut Trial) {
    trial.queue("q", [("x-retry-delay", HOUR_MS.into())]);
    for _ in 0..2 {
        trial.put("q", 0..MANY + 1);
        trial.refuse("q", MANY, true);
        trial.interrupt();
        assert_eq!(trial.depth("q"), 1);
        let purged = trial.call::<queue::PurgeOk>(1, purge("q")).message_count;
        assert_eq!(u64::from(purged), MANY + 1);
    }
}

fn overdue_messages_go_to_another_consumer(trial: &mut Trial) {
    trial.declare("q");
    trial.put("q", 0..MANY);
    trial.interrupt();
    let mut slow = Wire::open(&trial.broker);
    slow.prefetch(MANY as u16);
    let arguments = table([("x-consumer-timeout", 100.into())]);
    slow.call::<basic::ConsumeOk>(1, basic::Consume { arguments, ..consume("q") });
    // If it reads slowly enough, it gets some twice.
    (0..MANY).for_each(|_| drop(slow.delivery()));
    trial.await_depth("q", MANY);
    slow.call::<basic::CancelOk>(1, cancel("q"));
    // A late ack is no error, and settles nothing.
    slow.send(1, ack_up_to(MANY));
    slow.sync();
    let again = trial.expect_exactly("q", 0..MANY);
    assert!(again[0].method::<basic::Deliver>().redelivered);
}

#[test]
fn a_queues_consumer_timeout_covers_gets_and_counts_towards_the_limit() {
    let trial = &mut Trial::start();
    trial.mortal_queue([("x-consumer-timeout", 50.into()), ("x-delivery-limit", 1.into())]);
    trial.put("q", 0..1);
    for _ in 0..2 {
        trial.await_depth("q", 1);
        trial.call::<basic::GetOk>(1, basic::Get { no_ack: false, ..get("q") });
    }
    assert_eq!(trial.take("dead", 1)[0].deaths(), ["q delivery_limit 1"]);
    trial.sync();
}

#[test]
fn only_quorum_queues_stamp_unasked_and_none_has_a_limit_unasked() {
    let trial = &mut Trial::start();
    for (kind, count) in [("classic", 0), ("quorum", 30)] {
        trial.queue(kind, [("x-queue-type", string(kind))]);
        trial.put(kind, 0..1);
        (0..30).for_each(|_| drop(trial.refuse(kind, 1, true)));
        assert_eq!(trial.take(kind, 1)[0].header("x-delivery-count"), counted(count));
    }
}

#[test]
fn a_stop_costs_a_held_message_no_delivery() {
    let trial = &mut Trial::under(Ordeal::Restart);
    trial.queue("q", [("x-delivery-limit", 0.into())]);
    trial.put("q", 0..1);
    trial.consume("q");
    trial.expect_numbers([0]);
    trial.interrupt();
    assert!(trial.expect_exactly("q", [0])[0].method::<basic::Deliver>().redelivered);
}

#[test]
fn the_back_off_grows_up_to_its_maximum() {
    let trial = &mut Trial::start();
    trial.queue(
        "q",
        [
            ("x-retry-delay", 2.into()),
            ("x-retry-multiplier", 50.into()),
            ("x-retry-max-delay", 200.into()),
        ],
    );
    trial.put("q", 0..1);
    trial.consume("q");
    let mut tag = trial.delivery().0.delivery_tag;
    // Without the maximum, the last would outlast the test's patience.
    for wait_ms in [2, 100, 200, 200] {
        let refused = Instant::now();
        trial.send(1, requeue(tag));
        tag = trial.delivery().0.delivery_tag;
        assert!(refused.elapsed() >= Duration::from_millis(wait_ms - 2));
    }
}

#[test]
fn a_closed_channel_returns_its_messages_without_back_off() {
    let trial = &mut Trial::start();
    trial.queue("q", [("x-retry-delay", HOUR_MS.into())]);
    trial.put("q", 0..2);
    trial.abandon("q", 1);
    trial.expect_exactly("q", 0..2);
}

#[test]
fn a_message_expires_while_it_waits_for_a_retry() {
    let trial = &mut Trial::start();
    trial.mortal_queue([("x-retry-delay", HOUR_MS.into()), ("x-message-ttl", 200.into())]);
    trial.consume("q");
    trial.write(&numbered(1, &to_queue("q"), 0..1));
    trial.expect_numbers([0]);
    trial.send(1, requeue(1));
    assert_eq!(trial.take("dead", 1)[0].deaths(), ["q expired 1"]);
}

#[test]
fn a_retried_message_expires_before_younger_ones_ahead_of_it() {
    let trial = &mut Trial::start();
    trial.mortal_queue([("x-retry-delay", 1.into()), ("x-message-ttl", 1000.into())]);
    trial.prefetch(1);
    trial.consume("q");
    trial.write(&numbered(1, &to_queue("q"), 0..1));
    trial.expect_numbers([0]);
    trial.call::<basic::CancelOk>(1, cancel("q"));
    sleep(Duration::from_millis(500));
    trial.write(&[numbered(1, &to_queue("q"), 1..2), method(1, requeue(1))].concat());
    trial.expect_exactly("dead", 0..2);
}
