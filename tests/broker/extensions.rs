//! RabbitMQ's extensions to routing, and what frameworks count on.

use amq_protocol::protocol::{basic, channel, exchange, queue};

use crate::support::encode::*;
use crate::support::*;

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

under_each_ordeal!(
    alternate_exchanges_chain,
    copies_go_out_and_blind_ones_stay_hidden,
    a_consistent_hash_keeps_its_choices,
    celerys_delay_levels_pass_a_message_down,
);

fn alternate_exchanges_chain(trial: &mut Trial) {
    trial.exchange("first", "direct", table([("alternate-exchange", string("second"))]));
    trial.exchange("second", "topic", table([("alternate-exchange", string("first"))]));
    for (queue, exchange, key) in [("near", "first", "a.b"), ("far", "second", "a.*")] {
        trial.declare(queue);
        trial.bind_key(queue, exchange, key);
    }
    trial.interrupt();
    for (number, key) in (0..).zip(["a.b", "a.c", "b"]) {
        trial.put_with(to_exchange("first", key), number..number + 1, |_| plain());
    }
    trial.expect_exactly("near", [0]);
    let far = trial.expect_exactly("far", [1]);
    assert_eq!(far[0].method::<basic::Deliver>().exchange.as_str(), "first");
    trial.write(&numbered(
        1,
        &basic::Publish { mandatory: true, ..to_exchange("first", "b") },
        0..1,
    ));
    assert_eq!(trial.expect::<basic::Return>(1).reply_code, 312);
}

fn copies_go_out_and_blind_ones_stay_hidden(trial: &mut Trial) {
    let queues = ["to", "cc", "bcc"];
    queues.iter().for_each(|queue| trial.declare(queue));
    let headers = table([("CC", strings(&["cc", "to"])), ("BCC", strings(&["bcc", "absent"]))]);
    trial.put_with(to_queue("to"), 0..MANY, |_| plain().with_headers(headers.clone()));
    trial.interrupt();
    for queue in queues {
        let last = trial.expect_exactly(queue, 0..MANY).pop().unwrap();
        assert_eq!(last.parsed().headers(), &Some(table([("CC", strings(&["cc", "to"]))])));
        assert_eq!(last.method::<basic::Deliver>().routing_key.as_str(), "to");
    }
}

fn a_consistent_hash_keeps_its_choices(trial: &mut Trial) {
    trial.exchange("hash", "x-consistent-hash", table([("hash-header", string("key"))]));
    let queues = [("light", "1"), ("heavy", "3")];
    for (queue, weight) in queues {
        trial.declare(queue);
        trial.bind_key(queue, "hash", weight);
    }
    let keyed = |number: u64| with_header("key", string(&number.to_string()));
    trial.put_with(to_exchange("hash", ""), 0..MANY, keyed);
    let depths = queues.map(|(queue, _)| trial.depth(queue));
    assert_eq!(depths[0] + depths[1], MANY);
    assert!((MANY / 5..MANY / 3).contains(&depths[0]), "{depths:?}");
    trial.interrupt();
    trial.put_with(to_exchange("hash", ""), 0..MANY, keyed);
    for ((queue, _), depth) in queues.into_iter().zip(depths) {
        assert_eq!(numbers(&trial.take(queue, depth)), numbers(&trial.take(queue, depth)));
    }
}

/// Each level is a quorum queue with a TTL, and a digit of the key says whether to wait there.
fn celerys_delay_levels_pass_a_message_down(trial: &mut Trial) {
    let levels =
        [("2", "1", 1i64 << 37, "1.#"), ("1", "0", 200, "*.1.#"), ("0", "out", 100, "*.*.1")];
    trial.exchange("out", "fanout", table([]));
    trial.declare("q");
    trial.bind("q", "out");
    for (level, next, ttl_ms, key) in levels.into_iter().rev() {
        trial.exchange(level, "topic", table([]));
        trial.queue(
            level,
            [
                ("x-queue-type", string("quorum")),
                ("x-overflow", string("reject-publish")),
                ("x-dead-letter-strategy", string("at-least-once")),
                ("x-message-ttl", ttl_ms.into()),
                ("x-dead-letter-exchange", string(next)),
            ],
        );
        trial.bind_key(level, level, key);
        trial.send(
            1,
            exchange::Bind {
                destination: next.into(),
                source: level.into(),
                routing_key: key.replace('1', "0").into(),
                nowait: true,
                ..Default::default()
            },
        );
    }
    trial.sync();
    trial.put_with(to_exchange("2", "1.0.0"), MANY..MANY + 1, |_| plain());
    trial.put_with(to_exchange("2", "0.1.1"), 0..MANY, |_| plain());
    trial.interrupt();
    let arrived = trial.take_passed_on("q", MANY);
    assert_eq!(numbers(&arrived), Vec::from_iter(0..MANY));
    assert_eq!(arrived[0].deaths(), ["0 expired 1", "1 expired 1"]);
    assert_eq!(trial.depth("2"), 1);
}

#[test]
fn a_direct_reply_reaches_its_requester_on_another_shard_until_it_cancels() {
    let Spread { publisher: requester, consumer: server, .. } = &mut Spread::start();
    requester.call::<queue::DeclareOk>(1, passive_queue(REPLY_TO));
    requester.call::<basic::ConsumeOk>(1, basic::Consume { no_ack: true, ..consume(REPLY_TO) });
    let request = encoded(&plain().with_reply_to(REPLY_TO.into()));
    requester.write(&message(1, to_queue("q0"), &request, b"0"));
    assert_eq!(requester.depth("q0"), 1);
    let address = server.get("q0").parsed().reply_to().clone().unwrap();
    assert!(address.as_str().starts_with("amq.rabbitmq.reply-to."));

    let reply = basic::Publish { mandatory: true, ..to_queue(address.as_str()) };
    server.fill(reply.clone(), 0..100);
    requester.expect_numbers(0..100);
    requester.open_channel(2);
    assert_eq!(requester.call::<channel::Close>(2, consume(address.as_str())).reply_code, 406);
    requester.call::<basic::CancelOk>(1, cancel(REPLY_TO));
    server.write(&numbered(1, &reply, 0..1));
    assert_eq!(server.expect::<basic::Return>(1).reply_code, 312);
}

#[test]
fn a_user_id_must_be_the_publishers_own() {
    let trial = &mut Trial::start();
    trial.declare("q");
    trial.put_with(to_queue("q"), 0..1, |_| plain().with_user_id("guest".into()));
    let refusal = trial.publish_refusal("q", plain().with_user_id("admin".into()));
    assert_eq!(cause(&refusal), (406, 60, 40));
    assert_eq!(trial.expect_exactly("q", [0])[0].parsed().user_id(), &Some("guest".into()));
}

/// Spring AMQP tells refusals apart by their code, class and method, and by one word.
#[test]
fn refusals_are_those_that_spring_looks_for() {
    let trial = &mut Trial::start();
    trial.declare("q");
    trial.exchange("x", "direct", table([]));
    assert_eq!(cause(&trial.refusal(passive_queue("absent"))), (404, 50, 10));
    assert_eq!(cause(&trial.refusal(passive_exchange("absent"))), (404, 40, 10));
    assert_eq!(cause(&trial.refusal(dying_into("dead", "q", table([])))), (406, 50, 10));
    assert_eq!(cause(&trial.refusal(new_exchange("x", "topic"))), (406, 40, 10));
    assert_eq!(cause(&trial.refusal(new_exchange("y", "unknown"))), (406, 40, 10));
    trial.call::<basic::ConsumeOk>(1, basic::Consume { exclusive: true, ..consume("q") });
    let in_use = trial.refusal(consume("q"));
    assert_eq!(cause(&in_use), (403, 60, 20));
    assert!(in_use.reply_text.as_str().contains("exclusive"));
}

#[test]
fn springs_anonymous_queue_is_declared() {
    let trial = &mut Trial::start();
    trial.call::<queue::DeclareOk>(
        1,
        queue::Declare {
            queue: "spring.gen-1".into(),
            exclusive: true,
            auto_delete: true,
            arguments: table([("x-queue-leader-locator", string("client-local"))]),
            ..Default::default()
        },
    );
    assert_eq!(trial.depth("spring.gen-1"), 0);
}

#[test]
fn a_bad_argument_is_refused_with_its_name_and_what_is_allowed() {
    let trial = &mut Trial::start();
    for (name, value, allowed) in [
        ("x-message-ttl", (-1).into(), "from 0 to 315360000000"),
        ("x-message-ttl", string("5"), "an integer"),
        ("x-expires", 0.into(), "from 1 to"),
        ("x-max-length", (-1).into(), "from 0 to"),
        ("x-max-length-bytes", true.into(), "an integer"),
        ("x-max-priority", 256.into(), "from 0 to 255"),
        ("x-overflow", string("drop-tail"), "reject-publish-dlx"),
        ("x-single-active-consumer", 1.into(), "a boolean"),
        ("x-dead-letter-exchange", 1.into(), "string"),
        ("x-dead-letter-routing-key", string("key"), "x-dead-letter-exchange"),
        ("x-dead-letter-strategy", string("at-least-once"), "quorum"),
        ("x-queue-type", string("stream"), "'stream'; expected classic or quorum"),
        ("x-max-age", string("1D"), "streams are not supported"),
        ("x-delivery-limit", string("3"), "an integer"),
        ("x-retry-delay", 0.into(), "from 1 to"),
        ("x-retry-multiplier", 2.into(), "x-retry-delay"),
        ("x-deduplication-window", 0.into(), "from 1 to"),
        ("x-message-deduplication", true.into(), "x-deduplication-window"),
        ("x-consumer-timeout", 0.into(), "from 1 to"),
    ] {
        let arguments = table([(name, value)]);
        let refusal = trial.refusal(queue::Declare { arguments, ..durable_queue("q") });
        let text = refusal.reply_text.as_str();
        assert_eq!(cause(&refusal), (406, 50, 10), "{text}");
        assert!(text.contains(name) && text.contains(allowed), "{text}");
    }
    assert!(!trial.has_queue("q"));

    trial.declare("q");
    for name in ["x-priority", "x-consumer-timeout", "x-stream-offset"] {
        let arguments = table([(name, string("first"))]);
        let refusal = trial.refusal(basic::Consume { arguments, ..consume("q") });
        assert_eq!(cause(&refusal), (406, 60, 20));
        assert!(refusal.reply_text.as_str().contains(name));
    }
    assert_eq!(trial.publish_refusal("q", expiring(-1)).reply_code, 406);
    assert_eq!(trial.publish_refusal("q", with_header("CC", string("a"))).reply_code, 406);
}

#[test]
fn a_redeclaration_is_compared_in_the_arguments_of_the_queues_type() {
    let trial = &mut Trial::start();
    let quorum = || ("x-queue-type", string("quorum"));
    trial.queue("quorum", [quorum()]);
    trial.queue("quorum", [quorum(), ("x-queue-mode", string("lazy"))]);
    trial.queue("classic", []);
    trial.queue("classic", [("x-quorum-initial-group-size", 3.into())]);
    for (queue, arguments) in [
        ("quorum", table([quorum(), ("x-max-in-memory-length", 1.into())])),
        ("classic", table([("x-queue-master-locator", string("random"))])),
    ] {
        let refusal = trial.refusal(queue::Declare { arguments, ..durable_queue(queue) });
        assert!(refusal.reply_text.as_str().contains("inequivalent arg"), "{refusal:?}");
    }
}

#[test]
fn an_argument_for_mirrored_queues_may_have_any_type() {
    let trial = &mut Trial::start();
    trial.declare("q");
    let arguments = table([("x-cancel-on-ha-failover", string("true"))]);
    trial.call::<basic::ConsumeOk>(1, basic::Consume { arguments, ..consume("q") });
}
