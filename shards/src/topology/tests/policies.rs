//! Which policy applies, and what wins. The expected values are RabbitMQ 4.2's.

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::routing::tests::seeded;
use PolicyKind::{Operator, Regular};

pub fn terms<const N: usize>(
    kind: PolicyKind,
    name: &str,
    pattern: &str,
    keys: Fields<N>,
) -> PolicyDeclaration {
    let (name, pattern, definition) = (name.into(), pattern.into(), keys.into());
    PolicyDeclaration { kind, name, pattern, apply_to: ApplyTo::All, priority: 0, definition }
}

pub fn put(vhost: &str, terms: PolicyDeclaration) -> Edit {
    Edit::PutPolicy { vhost: vhost.into(), policy: Policy::new(vhost, terms).unwrap().into() }
}

/// The queue under these policies, which must not depend on what came first.
fn under<const N: usize>(policies: &[PolicyDeclaration], arguments: Fields<N>) -> Arc<QueueEntry> {
    let mut broker = Broker::in_memory();
    broker.declare(queue("old-q", arguments.clone()));
    let edits = policies.iter().map(|terms| put("/", terms.clone())).collect();
    broker.topology.apply(edits).wait().unwrap();
    let new = broker.declare(queue("new-q", arguments));
    let old = broker.topology.queue(VHOST, "old-q").unwrap().settings().clone();
    assert_eq!(&QueueSettings { earlier_ttls: Box::default(), ..old }, new.settings());
    new
}

fn quorum() -> (&'static str, Value<'static>) {
    ("x-queue-type", text("quorum"))
}

#[test]
fn only_the_matching_policy_of_highest_priority_applies() {
    let policy = |name, pattern, priority, key| PolicyDeclaration {
        priority,
        ..terms(Regular, name, pattern, [(key, Value::I32(7))])
    };
    let policies = [
        policy("low", "", 0, "expires"),
        policy("high", "^(?!amq).*q$", 2, "max-length"),
        policy("tied", "q", 2, "message-ttl"),
        policy("elsewhere", "^q", 9, "message-ttl"),
        PolicyDeclaration { apply_to: ApplyTo::Exchanges, ..policy("x", "", 9, "expires") },
        PolicyDeclaration { apply_to: ApplyTo::QuorumQueues, ..policy("y", "", 9, "expires") },
    ];
    let expected = QueueSettings { max_length: Some(7), ..Default::default() };
    assert_eq!(under(&policies, []).settings(), &expected);
    assert_eq!(under(&policies, [quorum()]).policy().unwrap().name, "y");
}

#[test]
fn the_lowest_limit_wins_and_otherwise_the_argument() {
    let number = Value::I32;
    let regular = [
        ("max-length", number(5)),
        ("expires", number(5)),
        ("message-ttl", number(9)),
        ("dead-letter-exchange", text("policy")),
        ("dead-letter-routing-key", text("key")),
        ("overflow", text("reject-publish")),
    ];
    let operator = [("max-length", number(9)), ("message-ttl", number(5))];
    let policies = [terms(Regular, "p", "", regular), terms(Operator, "p", "", operator)];
    let arguments = |kind| {
        [
            ("x-queue-type", text(kind)),
            ("x-expires", number(2)),
            ("x-max-length", number(7)),
            ("x-dead-letter-exchange", text("own")),
            ("x-overflow", text("drop-head")),
        ]
    };
    let queue = under(&policies, arguments("classic"));
    let expected = QueueSettings {
        max_length: Some(5),
        expires_ms: Some(2),
        message_ttl_ms: Some(5),
        dead_letter_exchange: Some("own".into()),
        dead_letter_routing_key: Some("key".into()),
        ..Default::default()
    };
    assert_eq!(queue.settings(), &expected);
    let merged = queue.effective_policy();
    assert_eq!([merged.get("max-length"), merged.get("message-ttl")], [Some(&number(5)); 2]);
    assert_eq!(under(&policies, arguments("quorum")).settings().overflow, Overflow::RejectPublish);
}

#[test]
fn a_policy_with_a_key_of_the_other_queue_type_is_passed_over() {
    let with = |key| [terms(Regular, "p", "", [key, ("max-length", Value::I32(1))])];
    let [limited] = with(("delivery-limit", Value::I32(3)));
    assert!(under(std::slice::from_ref(&limited), []).policy().is_none());
    assert_eq!(
        under(std::slice::from_ref(&limited), [quorum()]).settings().delivery_limit,
        Some(3)
    );
    let meant = PolicyDeclaration { apply_to: ApplyTo::ClassicQueues, ..limited };
    assert_eq!(under(&[meant], []).settings().delivery_limit, Some(3));
    assert!(under(&with(("queue-mode", text("lazy"))), [quorum()]).policy().is_none());
    assert!(under(&with(("queue-mode", text("lazy"))), []).policy().is_some());
}

#[test]
fn a_key_that_cannot_be_honoured_is_refused_by_name() {
    for (kind, key, value) in [
        (Regular, "ha-mode", text("all")),
        (Regular, "federation-upstream-set", text("all")),
        (Regular, "max-age", text("1D")),
        (Regular, "target-group-size", Value::I32(3)),
        (Regular, "max-priority", Value::I32(3)),
        (Regular, "x-max-length", Value::I32(3)),
        (Regular, "max-length", text("3")),
        (Regular, "retry-multiplier", Value::I32(3)),
        (Operator, "dead-letter-exchange", text("e")),
    ] {
        let refusal = Policy::new("/", terms(kind, "p", "", [(key, value)])).unwrap_err();
        assert!(refusal.text.contains(&format!("'{key}'")), "{refusal}");
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn no_message_gets_a_shorter_ttl_than_it_came_under(
        ttls in vec(proptest::option::of(0..5u64), 1..40),
    ) {
        let mut earlier: Box<[_]> = Box::default();
        for (at, &current_ms) in (0..).zip(&ttls) {
            earlier = Ttl { current_ms, earlier: &earlier }.ended_at(at + 1);
        }
        for (at, &then) in ttls.iter().enumerate() {
            let now = Ttl { current_ms: Some(0), earlier: &earlier }.at(at as u64);
            assert!(now.unwrap_or(u64::MAX) >= then.unwrap_or(u64::MAX));
            assert!(now == then || at + 16 <= ttls.len());
        }
    }
}
