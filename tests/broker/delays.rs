//! The delayed exchange.

use std::time::{Duration, Instant};

use amq_protocol::protocol::{basic, queue};
use lapin::BasicProperties;

use crate::support::encode::*;
use crate::support::*;

under_each_ordeal!(messages_leave_when_they_are_due, an_exchange_is_used_again_after_it_empties);

/// Declares the exchange `later`, and `q` bound to it.
fn delayed_exchange(trial: &mut Trial) -> basic::Publish {
    trial.exchange("later", "x-delayed-message", table([("x-delayed-type", string("topic"))]));
    trial.declare("q");
    trial.bind_key("q", "later", "#");
    to_exchange("later", "key")
}

fn delayed(delay_ms: i32) -> BasicProperties {
    with_header("x-delay", delay_ms.into())
}

fn messages_leave_when_they_are_due(trial: &mut Trial) {
    // More than a schedule keeps in memory.
    const COUNT: u64 = 5 * MANY;
    let later = delayed_exchange(trial);
    let started = Instant::now();
    trial.put_with(later, 0..COUNT, |number| delayed(if number % 2 == 0 { HOUR_MS } else { 600 }));
    trial.interrupt();
    let first = trial.abandon("q", 1).remove(0);
    assert!(started.elapsed() >= Duration::from_millis(595));
    assert_eq!(first.header("x-delay"), Some((-600).into()));
    assert_eq!(first.method::<basic::Deliver>().exchange.as_str(), "later");
    let due = trial.take_passed_on("q", COUNT / 2);
    assert_eq!(numbers(&due), Vec::from_iter((1..COUNT).step_by(2)));
}

fn an_exchange_is_used_again_after_it_empties(trial: &mut Trial) {
    let later = delayed_exchange(trial);
    for round in 0..3 {
        let batch = round * 100..round * 100 + 100;
        trial.put_with(later.clone(), batch.clone(), |_| delayed(100));
        if round > 0 {
            trial.interrupt();
        }
        let mut missing: Vec<_> = batch.collect();
        while !missing.is_empty() {
            let taken = numbers(&trial.take("q", missing.len() as u64));
            missing.retain(|number| !taken.contains(number));
        }
    }
}

#[test]
fn a_message_without_a_positive_delay_does_not_wait() {
    let trial = &mut Trial::start();
    let later = delayed_exchange(trial);
    let properties = [delayed(HOUR_MS), plain(), delayed(0), delayed(-HOUR_MS)];
    trial.put_with(later, 0..4, |number| properties[number as usize].clone());
    assert_eq!(trial.drain("q"), [1, 2, 3]);
}

#[test]
fn a_ttl_starts_when_the_delay_ends() {
    let trial = &mut Trial::start();
    let later = delayed_exchange(trial);
    trial.declare("dead");
    trial.call::<queue::DeclareOk>(1, dying_into("dead", "mortal", table([])));
    trial.bind_key("mortal", "later", "key");
    let started = Instant::now();
    trial.put_with(later, 0..1, |_| delayed(200).with_expiration("200".into()));
    assert_eq!(trial.take("dead", 1)[0].deaths(), ["mortal expired 1"]);
    assert!(started.elapsed() >= Duration::from_millis(395));
}

#[test]
fn a_dead_letter_can_be_delayed() {
    let trial = &mut Trial::start();
    delayed_exchange(trial);
    trial.queue("source", [("x-dead-letter-exchange", string("later"))]);
    trial.put_with(to_queue("source"), 0..2, |number| delayed([HOUR_MS, 20][number as usize]));
    trial.refuse("source", 2, false);
    assert_eq!(trial.expect_exactly("q", [1])[0].deaths(), ["source rejected 1"]);
}

#[test]
fn a_full_queue_holds_due_messages_in_the_exchange() {
    let trial = &mut Trial::start();
    let later = delayed_exchange(trial);
    trial.queue("narrow", [("x-max-length", 5.into()), ("x-overflow", string("reject-publish"))]);
    trial.bind_key("narrow", "later", "key");
    trial.put_with(later, 0..20, |_| delayed(10));
    trial.expect_exactly("q", 0..20);
    trial.expect_exactly("narrow", 0..20);
    assert_eq!(trial.depth("q"), 0);
}
