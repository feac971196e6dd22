//! The loads of the `features` group. Each differs from `plain` only in what its feature needs.

use super::Name;
use crate::cli::QUEUE_TYPE;
use crate::load::{Argument, Backlog, Exchange, HOUR_MS, Load, MAX_LENGTH, Reject, Vary};
use crate::vary::MAX_PRIORITY;

const TTL: &str = "x-message-ttl";
/// A backlog that is to fall due gets the time to fill at this rate.
const FILL_PER_MS: u64 = 200;
/// It then falls due at this rate, which is meant to be more than a broker can follow.
const DUE_PER_MS: u64 = 20_000;

fn number(value: u64) -> Argument {
    Argument::Integer(value.cast_signed())
}

fn with(arguments: &[(&str, Argument)], load: Load) -> Load {
    let named = arguments.iter().map(|(name, value)| ((*name).to_owned(), value.clone()));
    Load { queue_arguments: named.collect(), ..load }
}

pub fn load(name: Name, waiting: u64) -> Load {
    use Name::*;
    let plain = || Load {
        persistent: true,
        confirms: 1_000,
        prefetch: 1_000,
        ack_every: 100,
        window: Some(4_000),
        waiting,
        ..Load::default()
    };
    let varied = |property| Load { vary: Some(property), ..plain() };
    let through = |exchange| Load { exchange, ..plain() };
    let expiring = || Load { dead_letters: true, ..varied(Vary::Expiration) };
    let delayed = || Load { exchange: Exchange::Delayed, ..varied(Vary::Delay) };
    // The small window would make the delay the limit.
    let passing = |load| Load { backlog: Backlog::Parked, due_ms: (1, 10), window: None, ..load };
    let drained = || Load { backlog: Backlog::Drained, ..plain() };
    let fill_ms = 500 + waiting / FILL_PER_MS;
    let due = |load| Load {
        backlog: Backlog::DueAtMs(fill_ms),
        due_ms: (1, 2 + waiting / DUE_PER_MS),
        ..load
    };
    match name {
        Plain => plain(),
        Ttl => with(&[(TTL, number(HOUR_MS))], plain()),
        Expirations => varied(Vary::Expiration),
        Priorities => with(&[("x-max-priority", number(MAX_PRIORITY))], varied(Vary::Priority)),
        Quorum => with(
            &[(QUEUE_TYPE, Argument::Text("quorum".to_owned())), ("x-delivery-limit", number(20))],
            plain(),
        ),
        Deduplication => {
            with(&[("x-deduplication-window", number(HOUR_MS))], varied(Vary::MessageId))
        }
        SingleActive => with(
            &[("x-single-active-consumer", Argument::Boolean(true))],
            Load { consumers: 2, ..plain() },
        ),
        ConsumerTimeout => with(&[("x-consumer-timeout", number(HOUR_MS))], plain()),
        Alternate => through(Exchange::Alternate),
        Cc => through(Exchange::Cc),
        ConsistentHash => Load { keys: 1_000, ..through(Exchange::ConsistentHash) },
        PlainDrain => drained(),
        // A retried message joins the tail, so none would come again within a timed run.
        Retry => with(
            &[("x-retry-delay", number(1))],
            Load { reject: Some(Reject::Requeue), ..drained() },
        ),
        DeadLetterReject => {
            Load { reject: Some(Reject::DeadLetter), dead_letters: true, ..plain() }
        }
        ExpirePassing => passing(expiring()),
        DelayPassing => passing(delayed()),
        TtlDue => with(&[(TTL, number(fill_ms))], due(Load { dead_letters: true, ..plain() })),
        ExpireDue => due(expiring()),
        DelayDue => due(delayed()),
        PlainPublish => Load { consumers: 0, ..plain() },
        MaxLength => with(&[(MAX_LENGTH, number(waiting))], Load { consumers: 0, ..plain() }),
        _ => unreachable!("{name:?} is no feature"),
    }
}
