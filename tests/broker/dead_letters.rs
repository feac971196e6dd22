//! Dead-lettering: the death record, full targets, cycles, and sources that go away.

use std::thread::sleep;
use std::time::Duration;

use amq_protocol::protocol::{basic, queue};
use lapin::types::AMQPValue;
use serde_json::json;

use crate::support::encode::*;
use crate::support::*;

under_each_ordeal!(
    rejected_messages_reach_targets_on_every_shard,
    a_full_target_holds_messages_at_their_source,
    a_history_grows_through_a_retry_loop,
    a_deleted_queue_waits_for_a_full_target_and_its_name_is_free_at_once,
    a_deleted_queue_owes_its_dead_letters_even_without_the_policy_that_made_them,
);

fn rejected_messages_reach_targets_on_every_shard(trial: &mut Trial) {
    let targets = ["a", "b", "c", "d"];
    trial.queue("q", [("x-dead-letter-exchange", string("amq.direct"))]);
    for target in targets {
        trial.declare(target);
        trial.bind_key(target, "amq.direct", "q");
    }
    trial.put("q", 0..MANY);
    trial.refuse("q", MANY, false);
    trial.interrupt();
    for target in targets {
        assert_eq!(numbers(&trial.take_passed_on(target, MANY)), Vec::from_iter(0..MANY));
    }
    assert_eq!(trial.depth("q"), 0);
}

fn narrow_target(trial: &mut Trial, length: i32) {
    let overflow = ("x-overflow", string("reject-publish"));
    trial.queue("dead", [("x-max-length", length.into()), overflow]);
}

fn a_full_target_holds_messages_at_their_source(trial: &mut Trial) {
    // More than travel at once.
    const COUNT: u64 = 5 * MANY;
    narrow_target(trial, 1000);
    trial.call::<queue::DeclareOk>(1, dying_into("dead", "q", table([("x-max-length", 0.into())])));
    trial.put("q", 0..COUNT);
    trial.await_depth("dead", 1000);
    trial.interrupt();
    assert_eq!(trial.depth("dead"), 1000);
    assert_eq!(numbers(&trial.take_passed_on("dead", COUNT)), Vec::from_iter(0..COUNT));
}

fn a_history_grows_through_a_retry_loop(trial: &mut Trial) {
    trial.call::<queue::DeclareOk>(1, dying_into("wait", "q", table([])));
    trial
        .call::<queue::DeclareOk>(1, dying_into("q", "wait", table([("x-message-ttl", 1.into())])));
    trial.put("q", 0..MANY);
    for _ in 0..2 {
        trial.refuse("q", MANY, false);
        trial.await_depth("q", MANY);
    }
    trial.interrupt();
    for message in trial.take_passed_on("q", MANY) {
        assert_eq!(message.deaths(), ["wait expired 2", "q rejected 2"]);
        assert_eq!(message.header("x-first-death-queue"), Some(string("q")));
        assert_eq!(message.header("x-last-death-queue"), Some(string("wait")));
    }
}

#[test]
fn the_death_record_is_rabbitmqs_and_replaces_a_published_one() {
    let trial = &mut Trial::start();
    trial.mortal_queue([]);
    trial.bind_key("q", "amq.topic", "key");
    let forged = table([("count", 5i64.into()), ("queue", string("q"))]);
    let headers = table([
        ("CC", strings(&["copy"])),
        ("BCC", strings(&["blind"])),
        ("x-death", AMQPValue::FieldArray(vec![forged.into()].into())),
        ("x-first-death-queue", string("forged")),
        ("own", 7.into()),
    ]);
    let properties = expiring(HOUR_MS).with_headers(headers).with_message_id("id".into());
    trial.put_with(to_exchange("amq.topic", "key"), 0..1, |_| properties.clone());
    trial.refuse("q", 1, false);

    let dead = trial.expect_exactly("dead", [0]).remove(0);
    let basic::Deliver { exchange, routing_key, redelivered, .. } = dead.method();
    assert_eq!((exchange.as_str(), routing_key.as_str(), redelivered), ("", "dead", false));
    assert_eq!(dead.parsed().expiration(), &None);
    assert_eq!(dead.parsed().message_id(), properties.message_id());
    assert_eq!(dead.header("own"), Some(7.into()));
    let time = dead.death_records()[0].inner()["time"].as_timestamp().unwrap();
    let record = table([
        ("count", 1i64.into()),
        ("reason", string("rejected")),
        ("queue", string("q")),
        ("time", AMQPValue::Timestamp(time)),
        ("exchange", string("amq.topic")),
        ("routing-keys", strings(&["key", "copy"])),
        ("original-expiration", string(&HOUR_MS.to_string())),
    ]);
    assert_eq!(dead.death_records(), [record]);
    for which in ["first", "last"] {
        for (field, value) in [("reason", "rejected"), ("queue", "q"), ("exchange", "amq.topic")] {
            assert_eq!(dead.header(&format!("x-{which}-death-{field}")), Some(string(value)));
        }
    }
}

#[test]
fn a_cycle_without_a_rejection_is_cut_and_other_targets_still_get_the_message() {
    let trial = &mut Trial::start();
    trial.call::<queue::DeclareOk>(1, dying_into("b", "a", table([("x-message-ttl", 0.into())])));
    trial
        .queue("b", [("x-max-length", 0.into()), ("x-dead-letter-exchange", string("amq.direct"))]);
    trial.declare("witness");
    for queue in ["a", "b", "witness"] {
        trial.bind_key(queue, "amq.direct", "b");
    }
    trial.put("a", 0..1);
    assert_eq!(trial.take("witness", 1)[0].deaths(), ["b maxlen 1", "a expired 1"]);
    sleep(QUIET);
    assert_eq!(trial.depth("witness"), 0);
}

#[test]
fn dead_letters_with_nowhere_to_go_are_dropped_and_counted() {
    let trial = &mut Trial::start();
    for (queue, exchange) in [("no-exchange", "absent"), ("no-route", "amq.direct"), ("cycle", "")]
    {
        let arguments = [("x-max-length", 0.into()), ("x-dead-letter-exchange", string(exchange))];
        trial.queue(queue, arguments);
        trial.put(queue, 0..10);
        let is_count = |line: &str| line.contains(queue) && line.contains(r#""total":10"#);
        eventually(|| trial.broker.log().lines().any(is_count), true);
        assert_eq!(trial.depth(queue), 0);
    }
}

#[test]
fn a_queue_that_is_deleted_still_passes_on_what_was_rejected() {
    let trial = &mut Trial::start();
    trial.declare("dead");
    for (exclusive, auto_delete) in [(true, false), (false, true)] {
        let mut owner = Wire::open(&trial.broker);
        let declare =
            queue::Declare { exclusive, auto_delete, ..dying_into("dead", "q", table([])) };
        owner.call::<queue::DeclareOk>(1, declare);
        trial.put("q", 0..MANY);
        owner.consume("q");
        owner.expect_numbers(0..MANY);
        // The first is still on its way when the rest are rejected.
        owner.send(1, basic::Reject { delivery_tag: 1, requeue: false });
        owner.depth("q");
        owner.send(1, nack_all(false));
        owner.close();
        eventually(|| trial.has_queue("q"), false);
        trial.await_depth("dead", MANY);
        trial.expect_exactly("dead", 0..MANY);
    }
}

#[test]
fn a_queue_that_holds_dead_letters_is_not_empty_and_does_not_expire() {
    let trial = &mut Trial::start();
    narrow_target(trial, 1);
    let arguments = table([("x-max-length", 0.into()), ("x-expires", 1000.into())]);
    trial.send(1, queue::Declare { nowait: true, ..dying_into("dead", "q", arguments) });
    trial.write(&numbered(1, &to_queue("q"), 0..3));
    trial.await_depth("dead", 1);
    let refusal = trial.refusal(queue::Delete { if_empty: true, ..delete_queue("q") });
    assert_eq!(refusal.reply_code, 406);
    sleep(Duration::from_millis(1200));
    assert!(trial.has_queue("q"));
    trial.expect_exactly("dead", 0..3);
    eventually(|| trial.has_queue("q"), false);
}

fn a_deleted_queue_waits_for_a_full_target_and_its_name_is_free_at_once(trial: &mut Trial) {
    narrow_target(trial, 300);
    trial.call::<queue::DeclareOk>(1, dying_into("dead", "q", table([])));
    trial.put("q", 0..MANY + 5);
    trial.refuse("q", MANY, false);
    assert_eq!(trial.call::<queue::DeleteOk>(1, delete_queue("q")).message_count, 5);
    trial.declare("q");
    trial.put("q", 0..1);
    trial.interrupt();
    assert_eq!(numbers(&trial.take_passed_on("dead", MANY)), Vec::from_iter(0..MANY));
    trial.interrupt();
    trial.expect_exactly("q", [0]);
}

fn a_deleted_queue_owes_its_dead_letters_even_without_the_policy_that_made_them(trial: &mut Trial) {
    const POLICY: &str = "/api/policies/%2F/dying";
    narrow_target(trial, 3);
    trial.declare("q");
    let http = Http::guest(&trial.broker);
    let definition = json!({"dead-letter-exchange": "", "dead-letter-routing-key": "dead"});
    assert_eq!(
        http.call("PUT", POLICY, json!({"pattern": "^q$", "definition": definition})).0,
        201
    );
    trial.put("q", 0..10);
    trial.refuse("q", 10, false);
    trial.await_depth("dead", 3);
    assert_eq!(http.call("DELETE", POLICY, json!({})).0, 204);
    trial.call::<queue::DeleteOk>(1, delete_queue("q"));
    trial.interrupt();
    assert!(!trial.has_queue("q"));
    assert_eq!(numbers(&trial.take_passed_on("dead", 10)), Vec::from_iter(0..10));
}

#[test]
fn deleting_a_full_target_frees_its_source() {
    let trial = &mut Trial::start();
    narrow_target(trial, 1);
    trial.call::<queue::DeclareOk>(1, dying_into("dead", "q", table([("x-max-length", 0.into())])));
    trial.put("q", 0..3);
    trial.await_depth("dead", 1);
    trial.call::<queue::DeleteOk>(1, delete_queue("dead"));
    trial.declare("dead");
    trial.put("q", 3..4);
    while numbers(&trial.take("dead", 1)) != [3] {}
}
