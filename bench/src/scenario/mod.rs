//! The named scenarios.

mod features;

use clap::ValueEnum;
use serde::Serialize;

use crate::load::{Exchange, Load};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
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
    /// The base of the features: persistent, confirmed and acked, behind --waiting messages
    Plain,
    /// x-message-ttl, not reached
    Ttl,
    /// Mixed expirations, not reached
    Expirations,
    /// Ten mixed priorities
    Priorities,
    /// A quorum queue with a delivery limit
    Quorum,
    /// x-deduplication-window, with unique message ids
    Deduplication,
    /// x-single-active-consumer, with two consumers
    SingleActive,
    /// x-consumer-timeout, not reached
    ConsumerTimeout,
    /// Through an alternate exchange
    Alternate,
    /// Routed by the CC header
    Cc,
    /// Through a consistent-hash exchange, with 1,000 keys
    ConsistentHash,
    /// The base of retry: the drain of plain's backlog
    PlainDrain,
    /// x-retry-delay of 1 ms, each message rejected once
    Retry,
    /// Each message rejected into a second queue
    DeadLetterReject,
    /// Expirations of 1 to 10 ms, behind messages that stay
    ExpirePassing,
    /// Delays of 1 to 10 ms, beside messages that stay
    DelayPassing,
    /// The whole backlog reaches its x-message-ttl, into a second queue
    TtlDue,
    /// The whole backlog expires in no order, into a second queue
    ExpireDue,
    /// The whole backlog of delayed messages falls due in no order
    DelayDue,
    /// The base of max-length: plain without a consumer
    PlainPublish,
    /// x-max-length, with each message dropping the head
    MaxLength,
    /// One message in each write
    OnePerWrite,
    /// One confirm at a time
    OneConfirm,
    /// One confirm at a time, persistent
    OneConfirmSynced,
    /// Prefetch 1
    #[value(name = "prefetch-1")]
    Prefetch1,
    /// 20,000 requests with direct reply-to, one at a time
    RequestReply,
    /// basic.get, one at a time
    Get,
    /// Transactions of 10 persistent messages
    Transactions,
    /// 100 consumers on one queue, prefetch 100, ack per 10
    #[value(name = "consumers-100")]
    Consumers100,
    /// 100 publishers into one queue
    #[value(name = "publishers-100")]
    Publishers100,
    /// 1,000 queues on 10 connections, deliveries counted
    #[value(name = "fanout-1000")]
    Fanout1000,
    /// 20 headers in each message
    #[value(name = "headers-20")]
    Headers20,
    /// A headers exchange with 100 bindings
    HeadersExchange,
    /// A direct exchange with 100,000 bindings
    #[value(name = "bindings-100k")]
    Bindings100k,
    /// 2,000 connections, each opened and closed
    ConnectionChurn,
    /// 20,000 channels, each opened and closed
    ChannelChurn,
    /// 5,000 exclusive queues, each declared and deleted
    QueueChurn,
    /// From plain to max-length
    Features,
    /// From one-per-write to queue-churn
    Wide,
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
    Repeat(Operation),
    IdleConnections,
    EmptyQueues,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operation {
    Connection,
    Channel,
    ExclusiveQueue,
    Request,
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
    pub fn scenarios(self, waiting: Option<u64>) -> Vec<Scenario> {
        use Name::*;
        let group =
            |names: &[Name]| names.iter().flat_map(|name| name.scenarios(waiting)).collect();
        let span = |first, last| {
            let names = Self::value_variants().iter().filter(|name| (first..=last).contains(*name));
            names.flat_map(|name| name.scenarios(waiting)).collect()
        };
        // A full window would take long to drain at one round trip a message.
        let slow = |load| Load { window: Some(1_000), ..load };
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
            Features => return span(Plain, MaxLength),
            Wide => return span(OnePerWrite, QueueChurn),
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
            OnePerWrite => (Kind::Flow, Load { per_write: Some(1), ..base() }),
            OneConfirm => (Kind::Flow, Load { confirms: 1, ..base() }),
            OneConfirmSynced => (Kind::Flow, Load { confirms: 1, persistent: true, ..base() }),
            Prefetch1 => (Kind::Flow, slow(Load { ack_every: 1, prefetch: 1, ..base() })),
            RequestReply => (Kind::Repeat(Operation::Request), counted(20_000)),
            Get => (Kind::Flow, slow(Load { get: true, ..base() })),
            Transactions => {
                (Kind::Flow, Load { transactions: true, confirms: 10, persistent: true, ..base() })
            }
            Consumers100 => {
                (Kind::Flow, Load { consumers: 100, prefetch: 100, ack_every: 10, ..base() })
            }
            Publishers100 => (Kind::Flow, Load { publishers: 100, ..base() }),
            Fanout1000 => (
                Kind::Flow,
                Load { exchange: Exchange::Fanout, queues: 1_000, consumers: 10, ..base() },
            ),
            Headers20 => (Kind::Flow, Load { headers: 20, ..base() }),
            HeadersExchange => {
                (Kind::Flow, Load { exchange: Exchange::Headers, bindings: 100, ..base() })
            }
            Bindings100k => {
                (Kind::Flow, Load { exchange: Exchange::Direct, bindings: 100_000, ..base() })
            }
            ConnectionChurn => (Kind::Repeat(Operation::Connection), counted(2_000)),
            ChannelChurn => (Kind::Repeat(Operation::Channel), counted(20_000)),
            QueueChurn => (Kind::Repeat(Operation::ExclusiveQueue), counted(5_000)),
            feature => (Kind::Flow, features::load(feature, waiting.unwrap_or(1_000))),
        };
        let name = self.to_possible_value().expect("no name is hidden").get_name().to_owned();
        let needs_sync = matches!(self, Synced | SyncedMany | OneConfirmSynced | Transactions);
        vec![Scenario { name, kind, load, background: (self == Quiet).then(base), needs_sync }]
    }
}
