//! What a queue's arguments mean. Those not named here are kept and have no effect.

use std::sync::Arc;

use super::arguments::{Arguments, check_property, plain};
use super::ttl::{Ttl, TtlPeriod};
use crate::refusal::Refusal;
use crate::value::{Table, Value};

/// Ten years, RabbitMQ's limit on a time to live. It keeps every deadline far from overflow.
const MAX_DURATION_MS: u64 = 315_360_000_000;
const MAX_COUNT: u64 = i64::MAX as u64;
const DEFAULT_RETRY_MAX_DELAY_MS: u64 = 3_600_000;
const DEFAULT_RETRY_MULTIPLIER: f64 = 2.0;
const DEFAULT_DEDUPLICATION_MAX_IDS: u32 = 1_000_000;

const ON_ANY_QUEUE: &[&str] = &[
    "x-expires",
    "x-message-ttl",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-max-length",
    "x-max-length-bytes",
    "x-overflow",
    "x-single-active-consumer",
    "x-queue-leader-locator",
    "x-delivery-limit",
    "x-track-delivery-count",
    "x-retry-delay",
    "x-retry-max-delay",
    "x-retry-multiplier",
    "x-deduplication-window",
    "x-deduplication-max-ids",
];
const ON_CLASSIC_QUEUES: &[&str] =
    &["x-max-priority", "x-queue-mode", "x-queue-version", "x-queue-master-locator"];
const ON_QUORUM_QUEUES: &[&str] = &[
    "x-dead-letter-strategy",
    "x-max-in-memory-length",
    "x-max-in-memory-bytes",
    "x-quorum-initial-group-size",
    "x-quorum-target-group-size",
];
const ON_STREAMS: &[&str] = &[
    "x-max-age",
    "x-stream-max-segment-size-bytes",
    "x-stream-filter-size-bytes",
    "x-initial-cluster-size",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retry {
    pub delay_ms: u64,
    /// At least `delay_ms`.
    pub max_delay_ms: u64,
    /// Finite, and at least 1.
    pub multiplier: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deduplication {
    pub window_ms: u64,
    pub max_ids: u32,
}

/// Every duration is at most ten years.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueSettings {
    /// For messages that come from now on; see [`Self::ttl`].
    pub message_ttl_ms: Option<u64>,
    pub earlier_ttls: Box<[TtlPeriod]>,
    pub expires_ms: Option<u64>,
    pub max_length: Option<u64>,
    pub max_length_bytes: Option<u64>,
    pub overflow: Overflow,
    /// Above zero.
    pub max_priority: Option<u8>,
    pub single_active_consumer: bool,
    pub dead_letter_exchange: Option<Arc<str>>,
    pub dead_letter_routing_key: Option<Arc<str>>,
    pub quorum: bool,
    pub delivery_limit: Option<u32>,
    pub stamp_delivery_count: bool,
    pub retry: Option<Retry>,
    pub deduplication: Option<Deduplication>,
    pub consumer_timeout_ms: Option<u64>,
}

impl QueueSettings {
    #[inline]
    pub fn ttl(&self) -> Ttl<'_> {
        Ttl { current_ms: self.message_ttl_ms, earlier: &self.earlier_ttls }
    }

    /// Which of the queue's priorities a message's counts as. A quorum queue has two.
    #[inline]
    pub(crate) fn rank(&self, priority: u8) -> u8 {
        const NORMAL_PRIORITY: u8 = 4;
        let high = u8::from(self.quorum && priority > NORMAL_PRIORITY);
        self.max_priority.map_or(high, |max| priority.min(max))
    }

    pub(super) fn parse(arguments: Arguments) -> Result<Self, Refusal> {
        let quorum = is_quorum(arguments)?;
        check_supported(arguments, quorum)?;
        check_hints(arguments)?;
        check_needs(arguments, "x-dead-letter-routing-key", "x-dead-letter-exchange")?;
        Self::read(arguments, quorum)
    }

    /// From a queue's arguments or a policy's keys.
    pub(super) fn read(arguments: Arguments, quorum: bool) -> Result<Self, Refusal> {
        let delivery_limit = arguments.read("x-delivery-limit", "an integer", Value::as_integer)?;
        let consumer_timeout_ms = arguments.integer("x-consumer-timeout", 1..=MAX_COUNT)?;
        Ok(Self {
            message_ttl_ms: arguments.integer("x-message-ttl", 0..=MAX_DURATION_MS)?,
            earlier_ttls: Box::default(),
            expires_ms: arguments.integer("x-expires", 1..=MAX_DURATION_MS)?,
            max_length: arguments.integer("x-max-length", 0..=MAX_COUNT)?,
            max_length_bytes: arguments.integer("x-max-length-bytes", 0..=MAX_COUNT)?,
            overflow: overflow(arguments)?,
            max_priority: arguments.integer("x-max-priority", 0..=u8::MAX)?.filter(|&max| max > 0),
            single_active_consumer: arguments.flag("x-single-active-consumer")?,
            dead_letter_exchange: arguments.short_text("x-dead-letter-exchange")?,
            dead_letter_routing_key: arguments.short_text("x-dead-letter-routing-key")?,
            quorum,
            // A negative limit means none, and so does one that no count reaches.
            delivery_limit: delivery_limit.and_then(|limit| limit.try_into().ok()),
            stamp_delivery_count: arguments.flag("x-track-delivery-count")? || quorum,
            retry: retry(arguments)?,
            deduplication: deduplication(arguments)?,
            // RabbitMQ's users switch the timeout off with a huge one.
            consumer_timeout_ms: consumer_timeout_ms.filter(|&timeout| timeout <= MAX_DURATION_MS),
        })
    }
}

/// Refuses a redeclaration whose arguments differ from `current` in one that matters.
/// Those of another type do not: an application for classic queues may find a quorum queue.
pub(super) fn check_equivalent(current: Arguments, received: &Table) -> Result<(), Refusal> {
    check_property(current.of, "x-queue-type", queue_type(received), queue_type(current.table))?;
    let of_its_type = if is_quorum(current)? { ON_QUORUM_QUEUES } else { ON_CLASSIC_QUEUES };
    ON_ANY_QUEUE.iter().chain(of_its_type).try_for_each(|name| current.check_same(name, received))
}

/// Definitions exported from some RabbitMQ versions say "undefined" for the default.
pub(super) fn names_a_type(arguments: &Table) -> bool {
    arguments.get("x-queue-type").is_some_and(|name| name.as_string() != Some(b"undefined"))
}

fn queue_type(arguments: &Table) -> String {
    let given = arguments.get("x-queue-type").filter(|_| names_a_type(arguments));
    given.map_or_else(|| "classic".into(), plain)
}

fn is_quorum(arguments: Arguments) -> Result<bool, Refusal> {
    match &*queue_type(arguments.table) {
        "classic" => Ok(false),
        "quorum" => Ok(true),
        other => Err(arguments.invalid(
            "x-queue-type",
            format_args!("unsupported queue type '{other}'; expected classic or quorum"),
        )),
    }
}

fn check_supported(arguments: Arguments, quorum: bool) -> Result<(), Refusal> {
    let refuse_any = |names: &[&str], reason: &str| {
        let given = names.iter().find(|name| arguments.table.get(name).is_some());
        given.map_or(Ok(()), |name| Err(arguments.invalid(name, reason)))
    };
    refuse_any(ON_STREAMS, "streams are not supported")?;
    if quorum {
        refuse_any(ON_CLASSIC_QUEUES, "only a classic queue takes it")?;
    } else {
        refuse_any(ON_QUORUM_QUEUES, "only a quorum queue takes it")?;
    }
    check_group_size(arguments, "x-quorum-initial-group-size")?;
    check_group_size(arguments, "x-quorum-target-group-size")?;
    let is_off = |value: &Value| (*value == Value::Bool(false)).then_some(());
    arguments.read("x-message-deduplication", "x-deduplication-window instead", is_off)?;
    Ok(())
}

pub(super) fn check_group_size(arguments: Arguments, name: &str) -> Result<(), Refusal> {
    let is_one = |value: &Value| value.as_integer().filter(|&size| size == 1);
    arguments.read(name, "1, as queues are not replicated", is_one).map(drop)
}

/// These choose among RabbitMQ's mechanisms, where one of ours serves every choice.
pub(super) fn check_hints(arguments: Arguments) -> Result<(), Refusal> {
    arguments.one_of("x-queue-mode", &["default", "lazy"])?;
    arguments.integer("x-queue-version", 1..=2)?;
    let locators = ["client-local", "balanced", "random", "least-leaders", "min-masters"];
    arguments.one_of("x-queue-leader-locator", &locators)?;
    arguments.one_of("queue-master-locator", &locators)?;
    arguments.one_of("x-dead-letter-strategy", &["at-most-once", "at-least-once"])?;
    arguments.integer("x-max-in-memory-length", 0..=MAX_COUNT)?;
    arguments.integer("x-max-in-memory-bytes", 0..=MAX_COUNT)?;
    Ok(())
}

fn check_needs(arguments: Arguments, name: &str, needed: &str) -> Result<(), Refusal> {
    if arguments.get(name).is_some() && arguments.get(needed).is_none() {
        let needed = arguments.spell(needed);
        return Err(arguments.invalid(name, format_args!("it needs '{needed}' too")));
    }
    Ok(())
}

fn overflow(arguments: Arguments) -> Result<Overflow, Refusal> {
    let modes = ["drop-head", "reject-publish", "reject-publish-dlx"];
    Ok(match arguments.one_of("x-overflow", &modes)? {
        Some("reject-publish") => Overflow::RejectPublish,
        Some("reject-publish-dlx") => Overflow::RejectPublishDlx,
        _ => Overflow::DropHead,
    })
}

fn retry(arguments: Arguments) -> Result<Option<Retry>, Refusal> {
    check_needs(arguments, "x-retry-max-delay", "x-retry-delay")?;
    check_needs(arguments, "x-retry-multiplier", "x-retry-delay")?;
    let Some(delay_ms) = arguments.integer("x-retry-delay", 1..=MAX_DURATION_MS)? else {
        return Ok(None);
    };
    let max_delay_ms = arguments.integer("x-retry-max-delay", delay_ms..=MAX_DURATION_MS)?;
    let multiplier = arguments.read("x-retry-multiplier", "a number of at least 1", |value| {
        as_number(value).filter(|number| number.is_finite() && *number >= 1.0)
    })?;
    Ok(Some(Retry {
        delay_ms,
        max_delay_ms: max_delay_ms.unwrap_or(DEFAULT_RETRY_MAX_DELAY_MS.max(delay_ms)),
        multiplier: multiplier.unwrap_or(DEFAULT_RETRY_MULTIPLIER),
    }))
}

fn as_number(value: &Value) -> Option<f64> {
    match *value {
        Value::F32(number) => Some(number.into()),
        Value::F64(number) => Some(number),
        Value::Decimal { scale, digits } => {
            Some(f64::from(digits.cast_signed()) / 10f64.powi(scale.into()))
        }
        _ => value.as_integer().map(|number| number as f64),
    }
}

fn deduplication(arguments: Arguments) -> Result<Option<Deduplication>, Refusal> {
    check_needs(arguments, "x-deduplication-max-ids", "x-deduplication-window")?;
    let window_ms = arguments.integer("x-deduplication-window", 1..=MAX_DURATION_MS)?;
    let max_ids = arguments.integer("x-deduplication-max-ids", 1..=u32::MAX)?;
    let max_ids = max_ids.unwrap_or(DEFAULT_DEDUPLICATION_MAX_IDS);
    Ok(window_ms.map(|window_ms| Deduplication { window_ms, max_ids }))
}
