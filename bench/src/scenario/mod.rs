//! The named scenarios.

mod disturbance;
mod features;

use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

pub use self::disturbance::{Disturbance, PURGES};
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
    /// As quiet, beside one 100 MiB message after another
    #[value(name = "quiet-100mib")]
    Quiet100Mib,
    /// As quiet, beside four purges of 500,000 persistent messages
    QuietPurge,
    /// As quiet, beside persistent traffic of which one message in eleven stays
    QuietCompaction,
    /// As quiet, while 10,000 clients drop and reconnect
    QuietReconnect,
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
    /// A direct exchange with 100,000 bindings to 10 queues
    #[value(name = "bindings-100k")]
    Bindings100k,
    /// 7,500 publishers and 7,500 consumers on 750 queues
    #[value(name = "connections-15k")]
    Connections15k,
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
    /// From quiet to quiet-reconnect
    Fairness,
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
    pub background: Vec<Load>,
    pub disturbance: Option<Disturbance>,
    /// Added to the warm-up.
    pub lead_in: Duration,
    /// RabbitMQ's classic queues confirm without syncing, so it gets quorum queues here.
    pub needs_sync: bool,
}

impl Scenario {
    pub fn new(name: &str, kind: Kind, load: Load) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            load,
            background: Vec::new(),
            disturbance: None,
            lead_in: Duration::ZERO,
            needs_sync: false,
        }
    }

    /// How many it holds open at once, apart from a few that set things up.
    pub fn connections(&self) -> u64 {
        let crowd = match (self.kind, self.disturbance) {
            (Kind::IdleConnections, _) => self.load.count.unwrap_or(0),
            (_, Some(Disturbance::Reconnects { clients })) => clients.into(),
            _ => 0,
        };
        crowd + self.background.iter().chain([&self.load]).map(Load::connections).sum::<u64>()
    }
}

impl Name {
    pub fn scenarios(self, waiting: Option<u64>, disturbance_size: Option<u32>) -> Vec<Scenario> {
        use Name::*;
        let group = |names: &[Name]| {
            names.iter().flat_map(|name| name.scenarios(waiting, disturbance_size)).collect()
        };
        let span = |first, last| {
            let names = Self::value_variants().iter().filter(|name| (first..=last).contains(*name));
            names.flat_map(|name| name.scenarios(waiting, disturbance_size)).collect()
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
            Fairness => return span(Quiet, QuietReconnect),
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
            Quiet | Quiet100Mib | QuietPurge | QuietCompaction | QuietReconnect => {
                (Kind::Flow, paced(1_000))
            }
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
                // LavinMQ would sync after each binding of a durable exchange.
                let direct = Load { exchange: Exchange::Direct, durable_exchange: false, ..base() };
                // RabbitMQ times out deleting a queue that has all of them.
                (Kind::Flow, Load { queues: 10, bindings: 10_000, ..direct })
            }
            Connections15k => (
                Kind::Flow,
                Load {
                    publishers: 7_500,
                    consumers: 7_500,
                    queues: 750,
                    per_write: Some(10),
                    ..base()
                },
            ),
            ConnectionChurn => (Kind::Repeat(Operation::Connection), counted(2_000)),
            ChannelChurn => (Kind::Repeat(Operation::Channel), counted(20_000)),
            QueueChurn => (Kind::Repeat(Operation::ExclusiveQueue), counted(5_000)),
            feature => (Kind::Flow, features::load(feature, waiting.unwrap_or(1_000))),
        };
        let name = self.to_possible_value().expect("no name is hidden");
        let needs_sync = matches!(self, Synced | SyncedMany | OneConfirmSynced | Transactions);
        let disturbance = Disturbance::of(self, disturbance_size);
        let (background, lead_in) = match (self, disturbance) {
            (_, Some(disturbance)) => (disturbance.background(), disturbance.lead_in()),
            (Quiet, _) => (vec![base()], Duration::ZERO),
            // Its consumers subscribe as the clock starts.
            (Connections15k, _) => (Vec::new(), Duration::from_secs(2)),
            _ => (Vec::new(), Duration::ZERO),
        };
        vec![Scenario {
            background,
            disturbance,
            lead_in,
            needs_sync,
            ..Scenario::new(name.get_name(), kind, load)
        }]
    }
}
