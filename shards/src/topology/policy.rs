//! Policies: settings for every queue or exchange whose name matches a pattern.
//!
//! A policy's keys are the queue arguments without their `x-`, and are read by the same code.
//! Which policy applies, and whether it or an argument wins, is as in RabbitMQ.

use std::sync::Arc;

use fancy_regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::arguments::Arguments;
use super::names::{Resource, check_given_name};
use super::settings::{QueueSettings, check_group_size, check_hints};
use crate::refusal::Refusal;
use crate::value::{Table, Value};

const MAX_PATTERN_BYTES: usize = 16 << 10;
/// A declare matches on its shard, so a pattern that needs more steps counts as no match.
const MAX_BACKTRACKS: usize = 4096;

const OPERATOR_KEYS: &[&str] = &[
    "delivery-limit",
    "expires",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "max-length",
    "max-length-bytes",
    "message-ttl",
    "overflow",
    "queue-master-locator",
    "queue-version",
    "target-group-size",
];
const OTHER_KEYS: &[&str] = &[
    "alternate-exchange",
    "consumer-timeout",
    "dead-letter-exchange",
    "dead-letter-routing-key",
    "dead-letter-strategy",
    "deduplication-max-ids",
    "deduplication-window",
    "queue-leader-locator",
    "queue-mode",
    "retry-delay",
    "retry-max-delay",
    "retry-multiplier",
    "track-delivery-count",
];
/// RabbitMQ passes over a whole policy that has a key which the queue's type does not take.
const NOT_FOR_CLASSIC: &[&str] =
    &["dead-letter-strategy", "max-in-memory-bytes", "max-in-memory-length", "target-group-size"];
const NOT_FOR_QUORUM: &[&str] = &["queue-master-locator", "queue-mode"];

/// The order of the variants is part of the definitions' stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PolicyKind {
    Regular,
    /// Caps what regular policies and arguments may set.
    Operator,
}

/// The order of the variants is part of the definitions' stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    /// There are none, so it matches nothing.
    Streams,
}

/// The order of the fields is part of the definitions' stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyDeclaration {
    pub kind: PolicyKind,
    pub name: String,
    pub pattern: String,
    pub apply_to: ApplyTo,
    pub priority: i64,
    pub definition: Table<'static>,
}

/// What a policy may apply to.
#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Queue { name: &'a str, quorum: bool },
    Exchange { name: &'a str },
}

/// A declaration that has been checked.
#[derive(Debug)]
pub struct Policy {
    declaration: PolicyDeclaration,
    regex: Regex,
    settings: QueueSettings,
    fits_classic: bool,
    fits_quorum: bool,
    pub(super) alternate: Option<Arc<str>>,
}

impl std::ops::Deref for Policy {
    type Target = PolicyDeclaration;

    fn deref(&self) -> &PolicyDeclaration {
        &self.declaration
    }
}

impl Policy {
    /// `vhost` is only for the words of a refusal.
    pub fn new(vhost: &str, declaration: PolicyDeclaration) -> Result<Self, Refusal> {
        let PolicyDeclaration { kind, name, pattern, apply_to, definition, .. } = &declaration;
        check_given_name("policy", name)?;
        let keys = Arguments { table: definition, of: Resource::policy(name, vhost) };
        check_keys(keys, *kind)?;
        check_hints(keys)?;
        check_group_size(keys, "target-group-size")?;
        let has_any = |names: &[&str]| names.iter().any(|name| definition.get(name).is_some());
        // Our classic queues take a delivery limit, but a policy from RabbitMQ does not mean them.
        let limits_quorum = has_any(&["delivery-limit"]) && *apply_to != ApplyTo::ClassicQueues;
        Ok(Self {
            regex: compile(pattern, keys.of)?,
            settings: QueueSettings::read(keys, false)?,
            fits_classic: !has_any(NOT_FOR_CLASSIC) && !limits_quorum,
            fits_quorum: !has_any(NOT_FOR_QUORUM),
            alternate: keys.short_text("alternate-exchange")?,
            declaration,
        })
    }

    pub(super) fn matches(&self, subject: Subject) -> bool {
        use ApplyTo::{All, ClassicQueues, Exchanges, Queues, QuorumQueues};
        let (name, applies) = match (subject, self.apply_to) {
            (Subject::Exchange { name }, All | Exchanges) => (name, !name.is_empty()),
            (Subject::Queue { name, quorum: false }, All | Queues | ClassicQueues) => {
                (name, self.fits_classic)
            }
            (Subject::Queue { name, quorum: true }, All | Queues | QuorumQueues) => {
                (name, self.fits_quorum)
            }
            _ => return false,
        };
        applies && self.regex.is_match(name).unwrap_or(false)
    }

    /// Adds its settings to those from a queue's `arguments`, and from an earlier policy.
    /// Of two limits the lower holds, and otherwise the argument does.
    pub(super) fn impose(&self, settings: &mut QueueSettings, arguments: &Table) {
        let ours = &self.settings;
        lower(&mut settings.message_ttl_ms, ours.message_ttl_ms);
        lower(&mut settings.expires_ms, ours.expires_ms);
        lower(&mut settings.max_length, ours.max_length);
        lower(&mut settings.max_length_bytes, ours.max_length_bytes);
        lower(&mut settings.delivery_limit, ours.delivery_limit);
        lower(&mut settings.consumer_timeout_ms, ours.consumer_timeout_ms);
        fill(&mut settings.dead_letter_exchange, &ours.dead_letter_exchange);
        fill(&mut settings.dead_letter_routing_key, &ours.dead_letter_routing_key);
        fill(&mut settings.retry, &ours.retry);
        fill(&mut settings.deduplication, &ours.deduplication);
        if arguments.get("x-track-delivery-count").is_none() {
            settings.stamp_delivery_count |= ours.stamp_delivery_count;
        }
        // The one key in which RabbitMQ's quorum queues put the policy first.
        let argument_wins = arguments.get("x-overflow").is_some() && !settings.quorum;
        if self.definition.get("overflow").is_some() && !argument_wins {
            settings.overflow = ours.overflow;
        }
    }
}

/// Both definitions as one, for people to read: the operator's keys win, unless they are higher.
pub(super) fn merged(regular: Option<&Policy>, operator: Option<&Policy>) -> Table<'static> {
    let mut table = regular.map(|policy| policy.definition.clone()).unwrap_or_default();
    // A negative limit is none.
    let limit = |value: &Value| value.as_integer().map(i64::cast_unsigned);
    for (key, value) in operator.iter().flat_map(|policy| &policy.definition.0) {
        match table.0.iter_mut().find(|(other, _)| other == key) {
            Some((_, old)) if limit(old) < limit(value) => {}
            Some((_, old)) => *old = value.clone(),
            None => table.0.push((key.clone(), value.clone())),
        }
    }
    table
}

fn lower<T: Ord + Copy>(limit: &mut Option<T>, other: Option<T>) {
    *limit = limit.iter().copied().chain(other).min();
}

fn fill<T: Clone>(setting: &mut Option<T>, other: &Option<T>) {
    if setting.is_none() {
        setting.clone_from(other);
    }
}

fn compile(pattern: &str, of: Resource) -> Result<Regex, Refusal> {
    let refuse =
        |reason| Refusal::precondition_failed(format!("invalid pattern for {of}: {reason}"));
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(refuse(format!("it may have at most {MAX_PATTERN_BYTES} bytes")));
    }
    let regex = RegexBuilder::new(pattern).backtrack_limit(MAX_BACKTRACKS).build();
    regex.map_err(|error| refuse(error.to_string()))
}

/// Names every key that is not taken.
fn check_keys(keys: Arguments, kind: PolicyKind) -> Result<(), Refusal> {
    let names = keys.table.0.iter().map(|(key, _)| String::from_utf8_lossy(key));
    let faults = names.filter_map(|key| Some(format!("'{key}' {}", objection(&key, kind)?)));
    let faults = match faults.collect::<Vec<_>>().join("; ") {
        _ if keys.table.0.is_empty() => "it has no keys".to_owned(),
        faults if faults.is_empty() => return Ok(()),
        faults => faults,
    };
    Err(Refusal::precondition_failed(format!("invalid definition of {}: {faults}", keys.of)))
}

fn objection(key: &str, kind: PolicyKind) -> Option<&'static str> {
    Some(match key {
        _ if OPERATOR_KEYS.contains(&key) => return None,
        _ if OTHER_KEYS.contains(&key) && kind == PolicyKind::Regular => return None,
        _ if OTHER_KEYS.contains(&key) => "is not for an operator policy",
        _ if key.starts_with("ha-") => "asks for mirroring, and queues are not replicated",
        _ if key.starts_with("federation-") => "asks for federation, which is not supported",
        _ if key.starts_with("stream-") || ["max-age", "initial-cluster-size"].contains(&key) => {
            "is for streams, which are not supported"
        }
        "max-priority" | "single-active-consumer" | "queue-type" => {
            "is fixed when a queue is declared, by its argument"
        }
        _ => "is not a recognised policy setting",
    })
}
