//! The named scenarios.

use clap::ValueEnum;
use serde::Serialize;

use crate::load::{Exchange, Load};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Name {
    /// One publisher, queue and consumer, 256 B, auto-ack: a base for the flags
    Custom,
    /// 16 B, auto-ack
    Small,
    /// 1 KiB, auto-ack
    Kib,
    /// 64 KiB, auto-ack
    Large,
    /// 256 B, each acked, prefetch 300
    Acked,
    /// 1 KiB persistent, 1,000 unconfirmed, prefetch 1,000, ack per 100
    Synced,
    /// 50 queues, 1 KiB persistent, 20 unconfirmed, prefetch 20, ack per 10
    SyncedMany,
    /// 50 queues, 256 B, prefetch 100, ack per 10
    Many,
    /// 10 queues, 256 B, deliveries counted
    Fanout,
    /// 1,000 wildcard bindings, 65,536 different keys, 256 B
    Topic,
    /// 2M × 256 B persistent, 1,000 unconfirmed, no consumer
    Fill,
    /// The backlog of fill, auto-ack
    Drain,
    /// As fill, dealt in turn to 1,001 queues
    SparseFill,
    /// One queue of sparse-fill's backlog
    SparseDrain,
    /// Latency with one message in flight
    Ping,
    /// Latency at 20,000 messages a second
    #[value(name = "latency-20k")]
    Latency20k,
    /// Latency at 500,000 messages a second
    #[value(name = "latency-500k")]
    Latency500k,
    /// Latency at 1,000 messages a second, beside a flood on another queue
    Quiet,
    /// 1,000 durable queue declares, one after another
    Declares,
    /// Memory for each of 2,000 idle connections (needs --pid)
    IdleConnections,
    /// Memory for each of 5,000 empty queues (needs --pid)
    EmptyQueues,
    /// From small to topic
    Throughput,
    /// From ping to quiet
    Latency,
    /// throughput, fill, drain, sparse-drain, latency and declares
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Flow,
    Fill,
    Drain,
    Declares,
    IdleConnections,
    EmptyQueues,
}

impl Kind {
    pub fn measures_memory(self) -> bool {
        matches!(self, Self::IdleConnections | Self::EmptyQueues)
    }

    pub fn sends_messages(self) -> bool {
        matches!(self, Self::Flow | Self::Fill | Self::Drain)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Scenario {
    pub name: String,
    pub kind: Kind,
    /// Where no messages are sent, only its count and queue arguments matter.
    pub load: Load,
    pub background: Option<Load>,
    /// RabbitMQ's classic queues confirm without syncing, so it gets quorum queues here.
    pub needs_sync: bool,
}

impl Name {
    pub fn scenarios(self) -> Vec<Scenario> {
        use Name::*;
        let group = |names: &[Name]| names.iter().flat_map(|name| name.scenarios()).collect();
        let base = Load::default;
        let fifty = || Load { publishers: 50, consumers: 50, queues: 50, ack_every: 10, ..base() };
        let backlog =
            || Load { persistent: true, confirms: 1_000, count: Some(2_000_000), ..base() };
        let sparse = || Load { queues: 1_001, sparse: true, ..backlog() };
        let paced = |rate| Load { rate: Some(rate), latency: true, ..base() };
        let counted = |count| Load { count: Some(count), ..base() };
        let synced = |confirms: u16, load| Load {
            size_bytes: 1 << 10,
            persistent: true,
            confirms: confirms.into(),
            prefetch: confirms,
            ..load
        };
        let (kind, load) = match self {
            Throughput => {
                return group(&[Small, Kib, Large, Acked, Synced, SyncedMany, Many, Fanout, Topic]);
            }
            Latency => return group(&[Ping, Latency20k, Latency500k, Quiet]),
            All => return group(&[Throughput, Fill, Drain, SparseDrain, Latency, Declares]),
            Custom => (Kind::Flow, base()),
            Small => (Kind::Flow, Load { size_bytes: 16, ..base() }),
            Kib => (Kind::Flow, Load { size_bytes: 1 << 10, ..base() }),
            Large => (Kind::Flow, Load { size_bytes: 64 << 10, ..base() }),
            Acked => (Kind::Flow, Load { ack_every: 1, prefetch: 300, ..base() }),
            Synced => (Kind::Flow, synced(1_000, Load { ack_every: 100, ..base() })),
            SyncedMany => (Kind::Flow, synced(20, fifty())),
            Many => (Kind::Flow, Load { prefetch: 100, ..fifty() }),
            Fanout => (
                Kind::Flow,
                Load { exchange: Exchange::Fanout, queues: 10, consumers: 10, ..base() },
            ),
            Topic => (
                Kind::Flow,
                Load { exchange: Exchange::Topic, bindings: 1_000, keys: 65_536, ..base() },
            ),
            Fill => (Kind::Fill, Load { consumers: 0, ..backlog() }),
            Drain => (Kind::Drain, backlog()),
            SparseFill => (Kind::Fill, Load { consumers: 0, ..sparse() }),
            SparseDrain => (Kind::Drain, sparse()),
            Ping => (Kind::Flow, Load { window: Some(1), latency: true, ..base() }),
            Latency20k => (Kind::Flow, paced(20_000)),
            Latency500k => (Kind::Flow, paced(500_000)),
            Quiet => (Kind::Flow, paced(1_000)),
            Declares => (Kind::Declares, counted(1_000)),
            IdleConnections => (Kind::IdleConnections, counted(2_000)),
            EmptyQueues => (Kind::EmptyQueues, counted(5_000)),
        };
        let name = self.to_possible_value().expect("no name is hidden").get_name().to_owned();
        let needs_sync = matches!(self, Synced | SyncedMany);
        vec![Scenario { name, kind, load, background: (self == Quiet).then(base), needs_sync }]
    }
}
