//! The indexes against matchers that are too simple to be wrong.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::ids::{QueueAddress, QueueId, ShardId};

pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

pub(crate) fn topic_matches(pattern: &str, key: &str) -> bool {
    fn matches(pattern: &[&str], key: &[&str]) -> bool {
        match (pattern, key) {
            ([], _) => key.is_empty(),
            (["#", rest @ ..], _) => (0..=key.len()).any(|skip| matches(rest, &key[skip..])),
            (_, []) => false,
            ([wanted, rest @ ..], [word, key @ ..]) => {
                (*wanted == "*" || wanted == word) && matches(rest, key)
            }
        }
    }
    let [pattern, key] = [pattern, key].map(|text| match text {
        "" => Vec::new(),
        _ => text.split('.').collect(),
    });
    matches(&pattern, &key)
}

fn headers_match(binding: &Table, headers: &Table) -> bool {
    let mode = binding.get("x-match").and_then(Value::as_string).unwrap_or(b"all");
    let counts =
        |name: &[u8]| name != b"x-match" && (mode.ends_with(b"-x") || !name.starts_with(b"x-"));
    let mut met = binding.0.iter().filter(|(name, _)| counts(name)).map(|(name, wanted)| {
        headers.get(name).is_some_and(|value| {
            let same_integer =
                wanted.as_integer().is_some() && wanted.as_integer() == value.as_integer();
            *wanted == Value::Void || wanted == value || same_integer
        })
    });
    if mode.starts_with(b"all") { met.all(|met| met) } else { met.any(|met| met) }
}

/// A binding's queue, key and arguments.
type Bound = (u64, String, Table<'static>);

struct Exchange {
    index: Index,
    scratch: Scratch,
    pass: u64,
}

impl Exchange {
    fn new(matching: Matching, bindings: &[Bound]) -> Self {
        let mut exchange =
            Self { index: Index::new(&matching), scratch: Scratch::default(), pass: 0 };
        bindings.iter().for_each(|binding| exchange.change(Index::bind, binding));
        exchange
    }

    fn change(&mut self, change: fn(&mut Index, &Rule), (queue, key, arguments): &Bound) {
        let target = Target::Queue(QueueAddress { shard: ShardId(0), id: QueueId(*queue) });
        let target_name = &format!("queue-{queue}");
        change(&mut self.index, &Rule { id: *queue, key, arguments, target, target_name });
    }

    fn route(&mut self, key: &str, headers: &Table) -> Vec<u64> {
        self.pass += 1;
        let (mut queues, mut exchanges) = (Vec::new(), Vec::new());
        let mut found = Found::new(&mut queues, &mut exchanges, self.pass);
        let subject = Subject { routing_key: key.as_bytes(), headers: Some(headers) };
        assert_eq!(self.index.route(subject, &mut self.scratch, &mut found), Routed::Done);
        found.finish();
        queues.sort();
        queues.iter().map(|queue| queue.id.0).collect()
    }
}

/// Compares the routes of `messages` with all bindings in place, and again after each unbind.
fn check_against(
    matching: Matching,
    mut bindings: Vec<Bound>,
    messages: &[(String, Table)],
    matches: impl Fn(&Bound, &str, &Table) -> bool,
) {
    let mut exchange = Exchange::new(matching, &bindings);
    loop {
        for (key, headers) in messages {
            let matched = bindings.iter().filter(|binding| matches(binding, key, headers));
            let mut expected: Vec<_> = matched.map(|binding| binding.0).collect();
            expected.sort();
            expected.dedup();
            assert_eq!(exchange.route(key, headers), expected, "{key:?} {headers:?} {bindings:?}");
        }
        if bindings.is_empty() {
            return;
        }
        exchange.change(Index::unbind, &bindings.swap_remove(0));
    }
}

fn dotted(max_words: usize) -> impl Strategy<Value = String> {
    vec(select(&["a", "b", "", "*", "#", "a*"][..]), 0..=max_words)
        .prop_map(|words| words.join("."))
}

fn fields() -> impl Strategy<Value = Table<'static>> {
    let values = vec![
        Value::Void,
        Value::I8(1),
        Value::U32(1),
        Value::I64(2),
        Value::Bool(true),
        Value::F64(1.0),
        Value::string("1"),
        Value::Array(vec![Value::string("1")]),
    ];
    btree_map(select(&["a", "b", "c", "x-d"][..]), select(values), 0..4).prop_map(|fields| {
        Table(fields.into_iter().map(|(name, value)| (name.as_bytes().into(), value)).collect())
    })
}

fn match_arguments() -> impl Strategy<Value = Table<'static>> {
    let modes = proptest::option::of(select(&["all", "any", "all-with-x", "any-with-x"][..]));
    (fields(), modes).prop_map(|(mut arguments, mode)| {
        if let Some(mode) = mode {
            arguments.set("x-match", Value::string(mode));
        }
        arguments
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn topic_index_agrees_with_a_recursive_matcher(
        bindings in vec((0..8u64, dotted(5), Just(Table::default())), 0..16),
        messages in vec((dotted(6), Just(Table::default())), 12),
    ) {
        check_against(Matching::Topic, bindings, &messages, |bound, key, _| topic_matches(&bound.1, key));
    }

    #[test]
    fn direct_index_agrees_with_equality(
        bindings in vec((0..4u64, dotted(1), Just(Table::default())), 0..16),
        messages in vec((dotted(1), Just(Table::default())), 6),
    ) {
        check_against(Matching::Direct, bindings, &messages, |bound, key, _| bound.1 == key);
    }

    #[test]
    fn headers_index_agrees_with_a_scan(
        bindings in vec((0..8u64, Just(String::new()), match_arguments()), 0..16),
        messages in vec((Just(String::new()), fields()), 12),
    ) {
        check_against(Matching::Headers, bindings, &messages, |bound, _, headers| headers_match(&bound.2, headers));
    }
}

/// A matcher that backtracks would never finish this.
#[test]
fn the_longest_patterns_of_wildcards_match() {
    let patterns = ["#.".repeat(127) + "b", "#.a.".repeat(63) + "b", "#.*.".repeat(63) + "b"];
    let bindings: Vec<_> =
        (0..).zip(patterns).map(|(queue, key)| (queue, key, Table::default())).collect();
    let mut exchange = Exchange::new(Matching::Topic, &bindings);
    assert_eq!(exchange.route(&("a.".repeat(127) + "b"), &Table::default()), [0, 1, 2]);
    assert_eq!(exchange.route(&("*.".repeat(127) + "b"), &Table::default()), [0, 2]);
    assert_eq!(exchange.route(&("a.".repeat(127) + "c"), &Table::default()), [0; 0]);
}

#[test]
fn repeated_headers_count_once_and_conditions_are_limited() {
    let numbered = |count| {
        Table((0..count).map(|n: u32| (n.to_string().into_bytes().into(), Value::U32(n))).collect())
    };
    let mut exchange = Exchange::new(Matching::Headers, &[(7, String::new(), numbered(256))]);
    assert_eq!(exchange.route("", &Table([numbered(256).0, numbered(256).0].concat())), [7]);
    assert_eq!(exchange.route("", &numbered(255)), [0; 0]);
    let refusal = Matching::Headers.check_binding("", &numbered(257)).unwrap_err();
    assert_eq!(refusal.text, "a binding may require at most 256 headers, not 257");
}

fn spread(weights: &[(u64, u32)], keys: usize) -> Vec<u64> {
    let bindings: Vec<_> = weights
        .iter()
        .map(|&(queue, weight)| (queue, weight.to_string(), Table::default()))
        .collect();
    let mut exchange = Exchange::new(Matching::ConsistentHash(HashInput::RoutingKey), &bindings);
    (0..keys).flat_map(|key| exchange.route(&key.to_string(), &Table::default())).collect()
}

#[test]
fn consistent_hash_follows_weights_in_any_order_and_moves_keys_only_to_a_new_queue() {
    let before = spread(&[(1, 1), (2, 2), (3, 5)], 16_000);
    for (queue, expected) in [(1, 2_000), (2, 4_000), (3, 10_000)] {
        let count = before.iter().filter(|&&chosen| chosen == queue).count();
        assert!(count.abs_diff(expected) < 250, "queue {queue} got {count}");
    }
    assert_eq!(spread(&[(3, 5), (1, 1), (2, 2)], 16_000), before);
    let after = spread(&[(1, 1), (4, 2), (2, 2), (3, 5)], 16_000);
    let moved: Vec<_> = before.iter().zip(after).filter(|(old, new)| *old != new).collect();
    assert!(moved.iter().all(|(_, new)| *new == 4));
    assert!(moved.len().abs_diff(3_200) < 250, "{} keys moved", moved.len());
}

/// Users rely on a key keeping its queue when the broker is upgraded.
#[test]
fn consistent_hash_keeps_its_choices() {
    assert_eq!(spread(&[(1, 1), (2, 1), (3, 2)], 12), [1, 3, 3, 1, 2, 1, 3, 1, 3, 3, 2, 3]);
}

#[test]
fn only_a_positive_number_is_a_delay() {
    let delay = |value| delay_ms(&Table::from([("x-delay", value)]));
    for value in [Value::U8(5), Value::I64(5), Value::F64(5.5), Value::string("5")] {
        assert_eq!(delay(value), Some(5));
    }
    for value in
        [Value::I32(0), Value::I32(-5), Value::F64(f64::NAN), Value::string("soon"), Value::Void]
    {
        assert_eq!(delay(value), None);
    }
}
