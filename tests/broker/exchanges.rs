//! Exchanges, and how each kind routes.

use lapin::BasicProperties;
use lapin::options::*;
use lapin::types::{AMQPValue, FieldTable};

use crate::support::*;

const NONE: [&str; 0] = [];

fn link(channel: &Channel, source: &str, destination: &str, key: &str) {
    let (to, from, none) = (destination.into(), source.into(), FieldTable::default());
    wait(channel.exchange_bind(to, from, key.into(), Default::default(), none)).unwrap();
}

fn delete(channel: &Channel, name: &str, if_unused: bool) -> u16 {
    let options = ExchangeDeleteOptions { if_unused, nowait: false };
    code(wait(channel.exchange_delete(name.into(), options)))
}

#[test]
fn the_default_exchange_routes_by_queue_name() {
    let Session { channel, .. } = &Session::start();
    channel.queue("a", &["for a"]);
    channel.queue("b", &[]);
    channel.publish("", "absent", "for nobody");
    assert_eq!(channel.drain("a"), ["for a"]);
    assert_eq!(channel.drain("b"), NONE);
}

#[test]
fn the_built_in_exchanges_exist_with_their_kinds() {
    let Session { client, channel, .. } = &Session::start();
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    for name in ["direct", "fanout", "topic", "headers", "match"] {
        let (exchange, kind) = (format!("amq.{name}"), name.replace("match", "headers"));
        assert_eq!(client.find_exchange(&exchange), 200);
        channel.exchange_with(&exchange, &kind, durable).unwrap();
    }
}

#[test]
fn direct_matches_the_whole_key() {
    let Session { channel, .. } = &Session::start();
    channel.exchange("x", "direct");
    for (queue, key) in [("a", "k"), ("b", "k"), ("b", ""), ("c", "#")] {
        channel.bound_queue(queue, "x", key);
    }
    for key in ["k", "K", "k.k", "", "#"] {
        channel.publish("x", key, key);
    }
    assert_eq!(channel.drain("a"), ["k"]);
    assert_eq!(channel.drain("b"), ["k", ""]);
    assert_eq!(channel.drain("c"), ["#"]);
}

#[test]
fn fanout_gives_each_queue_one_copy() {
    let Session { channel, .. } = &Session::start();
    channel.exchange("x", "fanout");
    let queues = ["a", "b", "c", "d", "e", "f"];
    for queue in queues {
        channel.bound_queue(queue, "x", "one");
        channel.bound_queue(queue, "x", "two");
    }
    channel.publish("x", "any", "m");
    for queue in queues {
        assert_eq!(channel.drain(queue), ["m"]);
    }
}

#[test]
fn topic_wildcards_match_words() {
    const KEYS: [&str; 8] = ["", "a", "b", "a.b", "a.c", "a.b.c", "a..c", "a.b.b.c"];
    let cases: [(&str, &[&str]); 11] = [
        ("#", &KEYS),
        ("#.#", &KEYS),
        ("", &[""]),
        ("*", &["a", "b"]),
        ("a.b", &["a.b"]),
        ("a.*", &["a.b", "a.c"]),
        ("a.*.c", &["a.b.c", "a..c"]),
        ("a.#.c", &["a.c", "a.b.c", "a..c", "a.b.b.c"]),
        ("#.b.#", &["b", "a.b", "a.b.c", "a.b.b.c"]),
        ("*.*.*.#", &["a.b.c", "a..c", "a.b.b.c"]),
        ("a*", &[]),
    ];
    let Session { channel, .. } = &Session::start();
    for (pattern, _) in cases {
        channel.bound_queue(&format!("q{pattern}"), "amq.topic", pattern);
    }
    for key in KEYS {
        channel.publish("amq.topic", key, key);
    }
    for (pattern, matched) in cases {
        assert_eq!(channel.drain(&format!("q{pattern}")), matched, "{pattern:?}");
    }
}

/// A matcher that backtracks would need longer than the age of the universe.
#[test]
fn a_topic_pattern_full_of_wildcards_still_matches() {
    let Session { channel, .. } = &Session::start();
    channel.bound_queue("q", "amq.topic", &("#.a.".repeat(50) + "z"));
    channel.publish("amq.topic", &("a.".repeat(120) + "y"), "miss");
    channel.publish("amq.topic", &("a.".repeat(120) + "z"), "hit");
    assert_eq!(channel.drain("q"), ["hit"]);
}

#[test]
fn headers_match_all_or_any_with_or_without_x_fields() {
    let (a, b, x) = (("a", string("1")), ("b", AMQPValue::LongInt(2)), ("x-c", string("3")));
    let messages = [
        ("none", table([])),
        ("a", table([a.clone()])),
        ("ab", table([a.clone(), b.clone()])),
        ("abx", table([a.clone(), b.clone(), x.clone(), ("extra", true.into())])),
        ("x", table([x.clone()])),
        ("other", table([("a", string("2")), ("b", string("2"))])),
    ];
    let modes: [(&str, &[&str]); 5] = [
        ("unsaid", &["ab", "abx"]),
        ("all", &["ab", "abx"]),
        ("any", &["a", "ab", "abx"]),
        ("all-with-x", &["abx"]),
        ("any-with-x", &["a", "ab", "abx", "x"]),
    ];
    let Session { channel, .. } = &Session::start();
    for (mode, _) in modes {
        let mut binding = table([a.clone(), b.clone(), x.clone()]);
        if mode != "unsaid" {
            binding.insert("x-match".into(), string(mode));
        }
        channel.queue(mode, &[]);
        channel.bind(mode, "amq.headers", "ignored", binding);
    }
    for (body, headers) in messages {
        let properties = BasicProperties::default().with_headers(headers);
        channel.publish_with("amq.headers", "", body.as_bytes(), properties);
    }
    channel.publish("amq.headers", "", "no table");
    for (mode, matched) in modes {
        assert_eq!(channel.drain(mode), matched, "{mode}");
    }
}

#[test]
fn exchanges_bound_in_a_cycle_deliver_once() {
    let Session { channel, .. } = &Session::start();
    for (name, kind) in [("a", "fanout"), ("b", "topic"), ("c", "direct")] {
        channel.exchange(name, kind);
        channel.bound_queue(name, name, "k");
        channel.bound_queue("all", name, "k");
    }
    for (source, destination) in [("a", "b"), ("b", "c"), ("c", "a"), ("a", "a")] {
        link(channel, source, destination, "k");
    }
    channel.publish("b", "k", "m");
    assert_eq!(channel.get("a").exchange.as_str(), "b");
    for queue in ["b", "c", "all"] {
        assert_eq!(channel.drain(queue), ["m"]);
    }
    assert_eq!(channel.drain("a"), NONE);

    let (options, none) = (Default::default(), FieldTable::default());
    wait(channel.exchange_unbind("c".into(), "b".into(), "k".into(), options, none)).unwrap();
    channel.publish("b", "k", "after");
    assert_eq!(["a", "b", "c"].map(|queue| channel.depth(queue)), [0, 1, 0]);
}

#[test]
fn an_internal_exchange_is_reached_through_another() {
    let Session { channel, .. } = &Session::start();
    let internal = ExchangeDeclareOptions { internal: true, ..Default::default() };
    channel.exchange_with("inner", "fanout", internal).unwrap();
    channel.bound_queue("q", "inner", "");
    link(channel, "amq.direct", "inner", "k");
    channel.publish("amq.direct", "k", "m");
    assert_eq!(channel.drain("q"), ["m"]);
}

#[test]
fn an_auto_delete_exchange_goes_with_its_last_binding() {
    let Session { client, channel, .. } = &Session::start();
    let auto_delete = ExchangeDeclareOptions { auto_delete: true, ..Default::default() };
    for name in ["outer", "inner", "never bound"] {
        channel.exchange_with(name, "direct", auto_delete).unwrap();
    }
    link(channel, "outer", "inner", "");
    channel.bound_queue("a", "inner", "k");
    channel.bound_queue("b", "inner", "k");
    channel.unbind("a", "inner", "k", FieldTable::default());
    assert_eq!(client.find_exchange("inner"), 200);

    wait(channel.queue_delete("b".into(), Default::default())).unwrap();
    let found = ["outer", "inner", "never bound"].map(|name| client.find_exchange(name));
    assert_eq!(found, [404, 404, 200]);
}

#[test]
fn deleting_an_exchange_takes_its_bindings() {
    let Session { client, channel, .. } = &Session::start();
    channel.exchange("x", "fanout");
    channel.bound_queue("q", "x", "");
    link(channel, "amq.fanout", "x", "");
    assert_eq!(delete(&client.channel(), "x", true), 406);
    assert_eq!(delete(channel, "x", false), 200);
    assert_eq!(client.find_exchange("x"), 404);
    assert_eq!(delete(channel, "x", false), 200);

    channel.exchange("x", "fanout");
    channel.publish("x", "", "by the old binding");
    channel.bound_queue("q", "x", "");
    channel.publish("amq.fanout", "", "by the old link");
    assert_eq!(channel.drain("q"), NONE);
}
