//! Messages and queues that expire.

use std::thread::sleep;
use std::time::{Duration, Instant};

use amq_protocol::protocol::{basic, channel, queue, tx};

use crate::support::encode::*;
use crate::support::*;

under_each_ordeal!(
    a_queue_ttl_expires_messages_in_order,
    messages_expire_behind_longer_lived_ones,
    messages_expire_in_every_priority,
    a_purged_messages_deadline_spares_later_ones,
    an_unused_queue_expires,
);

fn a_queue_ttl_expires_messages_in_order(trial: &mut Trial) {
    trial.mortal_queue([("x-message-ttl", 400.into())]);
    // The shorter of the two wins.
    trial.put_with(to_queue("q"), 0..MANY, |_| expiring(HOUR_MS));
    trial.interrupt();
    let dead = trial.take_passed_on("dead", MANY);
    assert_eq!(numbers(&dead), Vec::from_iter(0..MANY));
    assert_eq!(dead[0].deaths(), ["q expired 1"]);
    assert_eq!(trial.depth("q"), 0);
}

fn messages_expire_behind_longer_lived_ones(trial: &mut Trial) {
    trial.mortal_queue([]);
    trial.put_with(to_queue("q"), 0..MANY, |number| match number % 3 {
        0 => plain(),
        1 => expiring(HOUR_MS),
        _ => expiring(200 + (number * 7 % 300) as i32),
    });
    trial.interrupt();
    let mut dead = numbers(&trial.take_passed_on("dead", MANY / 3));
    dead.sort_unstable();
    assert_eq!(dead, Vec::from_iter((2..MANY).step_by(3)));
    trial.await_depth("q", MANY / 3 * 2);
    trial.interrupt();
    trial.expect_exactly("q", (0..MANY).filter(|number| number % 3 < 2));
}

fn a_purged_messages_deadline_spares_later_ones(trial: &mut Trial) {
    trial.declare("q");
    trial.put_with(to_queue("q"), 0..10, |n| if n == 0 { plain() } else { expiring(1000) });
    trial.call::<queue::PurgeOk>(1, purge("q"));
    trial.interrupt();
    trial.put("q", 0..10);
    trial.put_with(to_queue("q"), 10..11, |_| expiring(1000));
    trial.await_depth("q", 10);
    trial.expect_exactly("q", 0..10);
}

fn messages_expire_in_every_priority(trial: &mut Trial) {
    trial.queue("q", [("x-max-priority", 3.into())]);
    trial.put_with(to_queue("q"), 0..MANY, |n| expiring(300).with_priority(n as u8 % 3));
    trial.put_with(to_queue("q"), MANY..MANY + 1, |_| plain().with_priority(3));
    trial.interrupt();
    trial.await_depth("q", 1);
    trial.expect_exactly("q", [MANY]);
}

fn an_unused_queue_expires(trial: &mut Trial) {
    trial.declare("dead");
    trial.declare("kept");
    trial.send(1, queue::Declare { nowait: true, ..leased("q", 500) });
    trial.put("q", 0..MANY);
    trial.interrupt();
    eventually(|| trial.has_queue("q"), false);
    assert!(trial.has_queue("kept"));
    assert_eq!(trial.depth("dead"), 0);
}

fn leased(queue: &str, lease_ms: i32) -> queue::Declare {
    dying_into("dead", queue, table([("x-expires", lease_ms.into())]))
}

#[test]
fn a_message_never_expires_early_and_its_time_starts_at_the_commit() {
    let trial = &mut Trial::start();
    trial.mortal_queue([("x-message-ttl", 300.into())]);
    trial.call::<tx::SelectOk>(1, tx::Select {});
    trial.write(&numbered(1, &to_queue("q"), 0..1));
    sleep(QUIET);
    let committed = Instant::now();
    trial.call::<tx::CommitOk>(1, tx::Commit {});
    trial.expect_exactly("dead", [0]);
    assert!(committed.elapsed() >= Duration::from_millis(295));
}

#[test]
fn a_ttl_of_zero_reaches_only_a_consumer_that_waits() {
    let trial = &mut Trial::start();
    trial.mortal_queue([("x-message-ttl", 0.into())]);
    let mut consumer = Wire::open(&trial.broker);
    consumer.prefetch(2);
    consumer.consume("q");
    trial.put("q", 0..4);
    consumer.expect_numbers(0..2);
    trial.expect_exactly("dead", 2..4);
    consumer.send(1, requeue(1));
    trial.expect_exactly("dead", [0]);
    consumer.expect_silence();
}

#[test]
fn a_message_expires_behind_one_that_was_requeued() {
    let trial = &mut Trial::start();
    trial.mortal_queue([]);
    trial.put("q", 0..1);
    let mut holder = Wire::open(&trial.broker);
    holder.prefetch(1);
    holder.consume("q");
    holder.expect_numbers([0]);
    trial.put_with(to_queue("q"), 1..3, |_| expiring(400));
    holder.close();
    trial.expect_exactly("dead", 1..3);
    trial.expect_exactly("q", [0]);
}

#[test]
fn a_requeued_message_expires_behind_a_longer_lived_one() {
    // It comes back before its time is up, and after.
    for held_ms in [0, 500] {
        let trial = &mut Trial::start();
        trial.mortal_queue([]);
        let mut holder = Wire::open(&trial.broker);
        holder.consume("q");
        trial.put("q", 0..1);
        holder.expect_numbers([0]);
        trial.put_with(to_queue("q"), 1..2, |_| expiring(400));
        holder.expect_numbers([1]);
        sleep(Duration::from_millis(held_ms));
        holder.close();
        trial.expect_exactly("dead", [1]);
        trial.expect_exactly("q", [0]);
    }
}

/// Symfony Messenger redeclares its delay queue before each message.
#[test]
fn each_use_renews_a_queues_lease() {
    const LEASE: Duration = Duration::from_millis(400);
    let uses: [fn(&mut Trial); 4] = [
        |trial| trial.send(1, leased("q", LEASE.as_millis() as i32)),
        |trial| trial.send(1, passive_queue("q")),
        |trial| trial.send(1, get("q")),
        |trial| trial.send(1, consume("q")),
    ];
    let trial = &mut Trial::start();
    for renew in uses {
        trial.call::<queue::DeclareOk>(1, leased("q", LEASE.as_millis() as i32));
        sleep(LEASE / 2);
        let renewed = Instant::now();
        renew(trial);
        // On a slow machine the queue has gone, and the channel with it.
        let was_in_time = trial.next().find::<channel::Close>().is_none();
        if was_in_time {
            trial.close_channel(1);
        } else {
            trial.send(1, channel::CloseOk {});
        }
        trial.open_channel(1);
        eventually(|| trial.has_queue("q"), false);
        assert!(!was_in_time || renewed.elapsed() >= LEASE - Duration::from_millis(5));
    }
}

#[test]
fn a_queue_with_a_consumer_does_not_expire() {
    let trial = &mut Trial::start();
    let declare = queue::Declare { nowait: true, ..leased("q", 1000) };
    trial.write(&[method(1, declare), method(1, consume("q"))].concat());
    trial.expect::<basic::ConsumeOk>(1);
    sleep(Duration::from_millis(1200));
    trial.call::<basic::CancelOk>(1, cancel("q"));
    eventually(|| trial.has_queue("q"), false);
}
