//! A trace finds the queues that a publish does.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::routing::tests::seeded;

const EXCHANGES: [(&str, ExchangeKind); 5] = [
    ("direct", ExchangeKind::Direct),
    ("topic", ExchangeKind::Topic),
    ("headers", ExchangeKind::Headers),
    ("hash", ExchangeKind::ConsistentHash),
    ("fanout", ExchangeKind::Fanout),
];
const NAMES: &[&str] = &["direct", "topic", "headers", "hash", "fanout", ""];
const KEYS: &[&str] = &["1", "2", "1.2", "*", "1.#"];

fn headers() -> impl Strategy<Value = Table<'static>> {
    let fields = vec![
        ("a", Value::I32(1)),
        ("b", text("x")),
        ("x-match", text("any")),
        ("CC", Value::Array(vec![text("2")])),
    ];
    let field = |(name, value): (&'static str, _)| (name.as_bytes().into(), value);
    let chosen = proptest::sample::subsequence(fields, 0..=3);
    chosen.prop_map(move |fields| Table(fields.into_iter().map(field).collect()))
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_trace_reaches_what_a_publish_does_by_unbroken_paths(
        alternates in vec(select(NAMES), 5),
        bindings in vec((select(NAMES), select(NAMES), 0..5, select(KEYS), headers()), 0..25),
        messages in vec((select(NAMES), select(KEYS), headers()), 10),
    ) {
        let mut broker = Broker::in_memory();
        for (((name, kind), alternate), key) in EXCHANGES.into_iter().zip(alternates).zip(KEYS) {
            broker.ask(exchange(name, kind, [("alternate-exchange", text(alternate))]));
            broker.declare(queue(key, []));
        }
        for (source, to, choice, key, arguments) in bindings {
            let to = match choice {
                0..3 => Destination::Queue(KEYS[choice as usize].into()),
                _ => Destination::Exchange(to.into()),
            };
            let _ = broker.ask_as(0, Request::Bind(Binding { arguments, ..binding(source, to, key) }));
        }
        let vhost = broker.topology.vhost("/").unwrap();
        for (first, key, headers) in messages {
            let trace = broker.topology.trace(&vhost, first, key, &headers).unwrap();
            let mut reached = Vec::new();
            for path in trace.paths {
                reached.push(path.iter().fold(first.to_owned(), |at, step| {
                    assert_eq!(*step.source.name, at);
                    step.destination.name().to_string()
                }));
            }
            reached.sort();
            assert_eq!(reached, broker.route(first, key, &headers, RouteMode::Publish).unwrap());
        }
    }
}
