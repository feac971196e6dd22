//! Policies change queues that are in use.

use std::thread;

use amq_protocol::protocol::basic;
use serde_json::{Value, json};

use super::{NO_BODY, column, expect_refusal};
use crate::support::encode::*;
use crate::support::*;

under_each_ordeal!(
    a_lowered_limit_dead_letters_the_oldest,
    a_message_keeps_the_ttl_that_it_came_under,
    the_dead_letter_target_follows_the_policy
);

const PATH: &str = "/api/policies/%2F/p";

/// For `q` and the exchange `e`.
fn set(broker: &Broker, definition: Value) {
    let policy = json!({"pattern": "^[qe]$", "definition": definition});
    Http::guest(broker).ok("PUT", PATH, policy);
}

fn clear(broker: &Broker) {
    Http::guest(broker).ok("DELETE", PATH, NO_BODY);
}

fn a_lowered_limit_dead_letters_the_oldest(trial: &mut Trial) {
    trial.mortal_queue([]);
    trial.put("q", 0..MANY);
    trial.interrupt();
    set(&trial.broker, json!({"max-length": 3}));
    let dead = trial.expect_exactly("dead", 0..MANY - 3);
    assert!(dead[0].deaths()[0].contains("maxlen"));
    clear(&trial.broker);
    trial.put("q", MANY..MANY + 5);
    trial.expect_exactly("q", MANY - 3..MANY + 5);
}

fn a_message_keeps_the_ttl_that_it_came_under(trial: &mut Trial) {
    trial.mortal_queue([]);
    trial.put("q", 0..MANY);
    set(&trial.broker, json!({"message-ttl": 1}));
    trial.put("q", MANY..MANY + 5);
    clear(&trial.broker);
    trial.put("q", MANY + 5..MANY + 8);
    trial.interrupt();
    thread::sleep(QUIET);
    trial.expect_exactly("q", (0..MANY).chain(MANY + 5..MANY + 8));
    trial.expect_exactly("dead", MANY..MANY + 5);
}

fn the_dead_letter_target_follows_the_policy(trial: &mut Trial) {
    ["q", "one", "two"].into_iter().for_each(|name| trial.declare(name));
    trial.put("q", 0..2);
    for (number, target) in (0..).zip(["one", "two"]) {
        set(&trial.broker, json!({"dead-letter-exchange": "", "dead-letter-routing-key": target}));
        trial.interrupt();
        trial.refuse("q", 1, false);
        trial.expect_exactly(target, [number]);
    }
}

#[test]
fn refusing_publishes_drops_nothing_that_waits() {
    let mut trial = Trial::start();
    trial.declare("q");
    trial.put("q", 0..5);
    set(&trial.broker, json!({"max-length": 2, "overflow": "reject-publish"}));
    assert_eq!(trial.offer(to_queue("q"), 5..7, |_| plain()), [5, 6]);
    trial.expect_exactly("q", 0..5);
}

#[test]
fn a_new_expiry_counts_from_the_change() {
    let mut trial = Trial::start();
    trial.declare("q");
    let changed = std::time::Instant::now() + 4 * QUIET;
    thread::sleep(4 * QUIET);
    set(&trial.broker, json!({"expires": (3 * QUIET).as_millis() as u64}));
    eventually(|| trial.has_queue("q"), false);
    assert!(changed.elapsed() > 2 * QUIET);
}

#[test]
fn a_shorter_consumer_timeout_takes_back_what_is_held() {
    let mut trial = Trial::start();
    trial.queue("q", [("x-consumer-timeout", 3_600_000.into())]);
    trial.put("q", 0..1);
    trial.call::<basic::GetOk>(1, basic::Get { no_ack: false, ..get("q") });
    assert_eq!(trial.depth("q"), 0);
    set(&trial.broker, json!({"consumer-timeout": 20}));
    trial.await_depth("q", 1);
}

#[test]
fn an_operators_delivery_limit_caps_the_argument() {
    let mut trial = Trial::start();
    trial.mortal_queue([("x-queue-type", string("quorum")), ("x-delivery-limit", 99.into())]);
    trial.put("q", 0..1);
    let policy = json!({"pattern": "^q", "definition": {"delivery-limit": 1}});
    Http::guest(&trial.broker).ok("PUT", "/api/operator-policies/%2F/cap", policy);
    (0..2).for_each(|_| drop(trial.refuse("q", 1, true)));
    trial.expect_exactly("dead", [0]);
}

#[test]
fn deduplication_starts_and_ends_with_its_policy() {
    let mut trial = Trial::start();
    trial.declare("q");
    for numbers in [0..2, 2..4] {
        set(&trial.broker, json!({"deduplication-window": 3_600_000}));
        trial.put_with(to_queue("q"), numbers, |_| plain().with_message_id("same".into()));
        clear(&trial.broker);
        trial.depth("q");
    }
    trial.expect_exactly("q", [0, 2]);
}

#[test]
fn an_alternate_exchange_comes_and_goes() {
    let mut trial = Trial::start();
    trial.exchange("e", "direct", table([]));
    trial.declare("rest");
    trial.bind("rest", "amq.fanout");
    trial.put_with(to_exchange("e", "k"), 0..1, |_| plain());
    set(&trial.broker, json!({"alternate-exchange": "amq.fanout"}));
    assert_eq!(Http::guest(&trial.broker).get("/api/exchanges/%2F/e")["policy"], "p");
    trial.put_with(to_exchange("e", "k"), 1..2, |_| plain());
    clear(&trial.broker);
    trial.put_with(to_exchange("e", "k"), 2..3, |_| plain());
    trial.expect_exactly("rest", [1]);
}

#[test]
fn policies_are_listed_as_they_were_put() {
    let broker = Broker::start();
    let http = Http::guest(&broker);
    let policy = json!({"pattern": "^q", "definition": {"max-length": 5}});
    assert_eq!([0; 2].map(|_| http.call("PUT", PATH, policy.clone()).0), [201, 204]);
    let expected = json!({
        "vhost": "/", "name": "p", "pattern": "^q", "apply-to": "all", "priority": 0,
        "definition": {"max-length": 5},
    });
    assert_eq!((http.get(PATH), http.get("/api/policies")), (expected.clone(), json!([expected])));
    let mirrored = json!({"pattern": "", "definition": {"ha-mode": "all"}});
    expect_refusal(&http, ("PUT", PATH), mirrored, 400, "'ha-mode'");
    let broken = json!({"pattern": "(", "definition": {"max-length": 5}});
    expect_refusal(&http, ("PUT", PATH), broken, 400, "invalid pattern");

    http.ok("PUT", "/api/parameters/operator_policy/%2F/cap", json!({"value": policy}));
    assert_eq!(column(&http.get("/api/operator-policies/%2F"), "name"), json!(["cap"]));
    assert_eq!(column(&http.get("/api/parameters"), "component"), json!(["operator_policy"]));
    assert_eq!([0; 2].map(|_| http.call("DELETE", PATH, NO_BODY).0), [204, 404]);
}
