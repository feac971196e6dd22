//! Browsing, searching, moving and replaying a queue's messages over HTTP.

use std::thread;

use amq_protocol::protocol::{basic, queue};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::encode::*;
use crate::support::*;

under_each_ordeal!(
    browsing_shows_the_order_of_delivery_and_changes_nothing,
    chosen_messages_move_and_the_others_keep_their_order,
    dead_letters_go_back_to_where_they_died,
);

/// Every item, by following `next`.
fn browse(trial: &Trial, queue: &str, options: &str) -> Vec<Value> {
    let (http, mut items, mut after) = (Http::guest(&trial.broker), Vec::new(), String::new());
    loop {
        let page = http.get(&format!("/api/queues/%2F/{queue}/messages?{options}{after}"));
        items.extend(page["items"].as_array().unwrap().iter().cloned());
        let Some(next) = page["next"].as_str() else { return items };
        after = format!("&after={next}");
    }
}

fn numbers_in(items: &[Value]) -> Vec<u64> {
    let number = |item: &Value| item["payload"].as_str()?.split(' ').next()?.parse().ok();
    items.iter().map(|item| number(item).unwrap()).collect()
}

fn move_from(trial: &Trial, queue: &str, request: Value) -> Value {
    Http::guest(&trial.broker).ok("POST", &format!("/api/queues/%2F/{queue}/move"), request)
}

fn browsing_shows_the_order_of_delivery_and_changes_nothing(trial: &mut Trial) {
    trial.queue("q", [("x-max-priority", 1.into())]);
    trial.put_with(to_queue("q"), 0..2 * MANY, |n| plain().with_priority(n as u8 % 2));
    trial.abandon("q", 10);
    trial.interrupt();
    let order = Vec::from_iter((1..2 * MANY).step_by(2).chain((0..2 * MANY).step_by(2)));
    assert_eq!(numbers_in(&browse(trial, "q", "count=700")), order);
    assert_eq!(
        numbers_in(&browse(trial, "q", "count=1&search=00119")),
        [119, 1191, 1193, 1195, 1197, 1199, 1190, 1192, 1194, 1196, 1198]
    );
    let taken = trial.expect_exactly("q", order);
    let is_repeat = taken.last().unwrap().method::<basic::Deliver>().redelivered;
    assert_eq!(is_repeat, trial.ordeal == Ordeal::Crash);
}

fn chosen_messages_move_and_the_others_keep_their_order(trial: &mut Trial) {
    ["q", "other"].into_iter().for_each(|queue| trial.declare(queue));
    let mark =
        |n: u64| plain().with_app_id(if n.is_multiple_of(3) { "third" } else { "rest" }.into());
    trial.put_with(to_queue("q"), 0..2 * MANY, mark);
    let moved = move_from(trial, "q", json!({"queue": "other", "search": "third", "count": 700}));
    assert_eq!(moved, json!({"moved": 700, "left": 0}));
    let last = browse(trial, "q", "count=1000").pop().unwrap();
    let by_id = json!({"exchange": "amq.default", "routing_key": "other", "ids": [last["id"]]});
    assert_eq!(move_from(trial, "q", by_id.clone())["moved"], 1);
    assert_eq!(move_from(trial, "q", by_id)["moved"], 0);
    trial.interrupt();
    let has_moved = |n: &u64| (n.is_multiple_of(3) && *n < 2100) || *n == 2 * MANY - 1;
    trial.expect_exactly("other", (0..2 * MANY).filter(has_moved));
    trial.expect_exactly("q", (0..2 * MANY).filter(|n| !has_moved(n)));
}

fn dead_letters_go_back_to_where_they_died(trial: &mut Trial) {
    trial.mortal_queue([("x-deduplication-window", HOUR_MS.into())]);
    trial.declare("bystander");
    ["q", "bystander"].into_iter().for_each(|queue| trial.bind_key(queue, "amq.direct", "key"));
    let with_id = |n: u64| plain().with_message_id(n.to_string().into());
    trial.put_with(to_exchange("amq.direct", "key"), 0..MANY, with_id);
    trial.refuse("q", MANY, false);
    trial.await_depth("dead", MANY);
    trial.put("dead", 7777..7778);
    assert_eq!(
        move_from(trial, "dead", json!({"replay": true})),
        json!({"moved": MANY, "left": 1})
    );
    trial.interrupt();
    let first = trial.expect_exactly("q", 0..MANY).remove(0);
    let basic::Deliver { exchange, routing_key, .. } = first.method();
    assert_eq!((exchange.as_str(), routing_key.as_str()), ("amq.direct", "key"));
    assert_eq!(first.death_records().len(), 1);
    assert_eq!((trial.depth("dead"), trial.depth("bystander")), (1, MANY));
}

#[test]
fn messages_that_wait_for_a_retry_are_shown_last_and_not_moved() {
    let mut trial = Trial::start();
    trial.queue("q", [("x-retry-delay", HOUR_MS.into())]);
    trial.declare("other");
    trial.put("q", 0..3);
    trial.refuse("q", 2, true);
    let items = browse(&trial, "q", "count=1");
    let states = Vec::from_iter(items.iter().map(|item| item["state"].as_str().unwrap()));
    assert_eq!((numbers_in(&items), states), (vec![2, 0, 1], vec!["ready", "delayed", "delayed"]));
    assert_eq!(move_from(&trial, "q", json!({"queue": "other"}))["moved"], 1);
}

#[test]
fn what_no_target_takes_stays() {
    let mut trial = Trial::start();
    trial.declare("q");
    trial.queue("narrow", [("x-max-length", 2.into()), ("x-overflow", string("reject-publish"))]);
    trial.put("q", 0..5);
    assert_eq!(
        move_from(&trial, "q", json!({"exchange": "amq.topic"})),
        json!({"moved": 0, "left": 5})
    );
    assert_eq!(move_from(&trial, "q", json!({"queue": "narrow"})), json!({"moved": 2, "left": 3}));
    // It comes round to its own queue, once.
    assert_eq!(move_from(&trial, "q", json!({"queue": "q"}))["moved"], 3);
    for (request, status) in [
        (json!({"queue": "none"}), 404),
        (json!({"queue": "narrow", "replay": true}), 400),
        (json!({"queue": "narrow", "serach": "x"}), 400),
        (json!({"queue": "narrow", "ids": ["x"]}), 400),
    ] {
        assert_eq!(
            Http::guest(&trial.broker).call("POST", "/api/queues/%2F/q/move", request).0,
            status
        );
    }
    trial.expect_exactly("q", 2..5);
}

#[test]
fn a_full_target_neither_drops_nor_dead_letters_for_a_move() {
    for overflow in ["drop-head", "reject-publish-dlx"] {
        let mut trial = Trial::start();
        trial.mortal_queue([("x-max-length", 3.into()), ("x-overflow", string(overflow))]);
        trial.declare("parked");
        trial.put("q", 0..1);
        trial.put("parked", 1..6);
        assert_eq!(
            move_from(&trial, "parked", json!({"queue": "q"})),
            json!({"moved": 2, "left": 3})
        );
        trial.expect_exactly("q", 0..3);
        trial.expect_exactly("parked", 3..6);
        assert_eq!(trial.depth("dead"), 0);
    }
}

#[test]
fn a_stop_in_the_middle_of_a_move_repeats_no_message() {
    const COUNT: u64 = 20_000;
    let mut broker = Broker::start();
    let mut wire = Wire::open(&broker);
    ["q", "other"].into_iter().for_each(|queue| wire.declare(queue));
    wire.fill(to_queue("q"), 0..COUNT);
    let mut command = leveret(broker.home());
    command.args(["queues", "move", "q", "--to-queue", "other", "--url"]);
    let mut mover = Process::spawn(command.arg(format!("http://{}", broker.http)));
    poll("the first page", || (wire.depth("other") > 0).then_some(()));
    drop(wire);
    broker.stop();
    mover.wait();
    broker.restart(&[]);
    let mut wire = Wire::open(&broker);
    assert_eq!(wire.depth("other") + wire.depth("q"), COUNT);
}

#[test]
fn a_queue_that_deduplicates_takes_its_own_messages_back() {
    let mut trial = Trial::start();
    trial.queue("q", [("x-deduplication-window", HOUR_MS.into())]);
    trial.declare("parked");
    trial.put_with(to_queue("q"), 0..5, |n| plain().with_message_id(n.to_string().into()));
    for (from, to) in [("q", "parked"), ("parked", "q"), ("q", "q")] {
        assert_eq!(move_from(&trial, from, json!({"queue": to}))["moved"], 5);
    }
    trial.expect_exactly("q", 0..5);
}

#[test]
fn an_answer_ends_at_its_size_as_text_and_the_rest_stays() {
    let mut trial = Trial::start();
    trial.declare("q");
    let http = Http::guest(&trial.broker);
    // Each of these bytes takes six in JSON.
    let payload = BASE64_STANDARD.encode(vec![0; 6 << 20]);
    let message = json!({"routing_key": "q", "payload": payload, "payload_encoding": "base64"});
    for _ in 0..3 {
        http.ok("POST", "/api/exchanges/%2F/amq.default/publish", message.clone());
    }
    let request = json!({"count": 3, "ackmode": "ack_requeue_false"});
    assert_eq!(http.ok("POST", "/api/queues/%2F/q/get", request).as_array().unwrap().len(), 2);
    assert_eq!(trial.depth("q"), 1);
}

#[test]
fn a_message_is_either_consumed_or_moved() {
    const COUNT: u64 = 20_000;
    let mut trial = Trial::start();
    trial.call::<queue::DeclareOk>(1, durable_queue("q"));
    trial.declare("other");
    trial.fill(to_queue("q"), 0..COUNT);
    let mut consumer = Wire::open(&trial.broker);
    consumer.prefetch(5);
    consumer.consume("q");
    let mut seen = Vec::new();
    let http = Http::guest(&trial.broker);
    let moved = thread::scope(|scope| {
        let mover = || http.ok("POST", "/api/queues/%2F/q/move", json!({"queue": "other"}));
        let movers = [scope.spawn(mover), scope.spawn(mover)];
        while !movers.iter().all(|mover| mover.is_finished()) {
            if let Some(incoming) = consumer.next_within(QUIET) {
                seen.push(incoming.number());
                consumer.send(1, ack(incoming.method::<basic::Deliver>().delivery_tag));
            }
        }
        movers.map(|it| it.join().unwrap()["moved"].as_u64().unwrap()).iter().sum()
    });
    consumer.close();
    seen.extend(numbers(&trial.take("other", moved)));
    seen.extend(trial.drain("q"));
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..COUNT));
}
