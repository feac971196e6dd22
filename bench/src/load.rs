//! A load: a group of publishers, queues and consumers, and who is connected to whom.
//!
//! Clients and queues are paired off in turn until each has a partner, so either side may be the more numerous.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::Serialize;

/// Large enough to hide the cost of a write, small enough to stay in a core's cache.
const BATCH_BYTES: usize = 128 << 10;
const WINDOW_DELIVERIES: u64 = 100_000;
const WINDOW_BYTES: u64 = 64 << 20;
pub const HOUR_MS: u64 = 3_600_000;
pub const FAR_OFF_MS: (u64, u64) = (HOUR_MS, 2 * HOUR_MS);
pub const MAX_LENGTH: &str = "x-max-length";
const MAX_KEYS: u64 = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Exchange {
    Default,
    Direct,
    Fanout,
    Topic,
    Headers,
    /// A direct exchange that routes by the CC header alone
    Cc,
    /// An exchange without bindings, whose alternate is a direct one
    Alternate,
    ConsistentHash,
    /// An x-delayed-message exchange that routes as a direct one
    Delayed,
}

/// The property that differs from message to message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Vary {
    Priority,
    Expiration,
    Delay,
    MessageId,
}

/// What consumers do with a message's first delivery, which then does not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Reject {
    Requeue,
    DeadLetter,
}

/// How the messages that wait take part in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backlog {
    /// They are the head of the stream, and consumers stay that far behind.
    InLine,
    /// They are not due for an hour, and the stream passes them.
    Parked,
    /// They are the whole stream, and fall due from this time of the run on.
    DueAtMs(u64),
    /// They are the whole stream, and only their drain is timed.
    Drained,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Argument {
    Boolean(bool),
    Integer(i64),
    Text(String),
}

pub type Arguments = BTreeMap<String, Argument>;

#[derive(Clone, Debug, Serialize)]
pub struct Load {
    pub publishers: u16,
    pub consumers: u16,
    pub queues: u16,
    /// Only the first queue has consumers.
    pub sparse: bool,
    pub size_bytes: u32,
    pub headers: u16,
    pub persistent: bool,
    /// Messages a second over all publishers; `None` floods.
    pub rate: Option<u64>,
    /// Messages over all publishers; `None` runs for a time.
    pub count: Option<u64>,
    /// The most that each publisher leaves unconfirmed; 0 asks for no confirms.
    pub confirms: u32,
    /// Deliveries for each ack; 0 is auto-ack.
    pub ack_every: u16,
    pub prefetch: u16,
    pub exchange: Exchange,
    /// For each queue.
    pub bindings: u32,
    /// Different routing keys for each queue of a topic exchange.
    pub keys: u32,
    pub queue_arguments: Arguments,
    pub per_write: Option<u32>,
    /// The most deliveries that publishers may be ahead of consumers; `None` derives it from the size.
    pub window: Option<u64>,
    pub latency: bool,
    pub waiting: u64,
    pub backlog: Backlog,
    pub vary: Option<Vary>,
    /// The least and the greatest expiration or delay.
    pub due_ms: (u64, u64),
    /// Each queue dead-letters into a second one, whose deliveries are those that count.
    pub dead_letters: bool,
    pub reject: Option<Reject>,
    /// Consumers poll with basic.get.
    pub get: bool,
    /// A commit stands for the confirms of each write.
    pub transactions: bool,
    pub durable_exchange: bool,
    pub placement: Option<Placement>,
}

/// The shards of Leveret on which the first publisher and the first consumer sit. The others follow in turn.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Placement {
    pub shards: u16,
    pub publisher: u16,
    pub consumer: u16,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            publishers: 1,
            consumers: 1,
            queues: 1,
            sparse: false,
            size_bytes: 256,
            headers: 0,
            persistent: false,
            rate: None,
            count: None,
            confirms: 0,
            ack_every: 0,
            prefetch: 0,
            exchange: Exchange::Default,
            bindings: 1,
            keys: 1,
            queue_arguments: Arguments::new(),
            per_write: None,
            window: None,
            latency: false,
            waiting: 0,
            backlog: Backlog::InLine,
            vary: None,
            due_ms: FAR_OFF_MS,
            dead_letters: false,
            reject: None,
            get: false,
            transactions: false,
            durable_exchange: true,
            placement: None,
        }
    }
}

/// One of the streams that a publisher feeds in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane {
    pub address: u16,
    pub source: u16,
}

/// How many of `total` things taker number `taker` gets when they are dealt in turn to `takers`.
pub fn share(total: u64, taker: u64, takers: u64) -> u64 {
    (total + takers - 1 - taker) / takers
}

/// The pairings of number `index` among `own` things with `other` things, as numbers that both sides agree on.
fn pairings(index: u16, own: u16, other: u16) -> impl ExactSizeIterator<Item = u16> {
    (index..own.max(other)).step_by(own.into())
}

impl Load {
    pub fn validate(&self) -> Result<()> {
        let acks = self.ack_every;
        ensure!(
            self.prefetch == 0 || acks > 0,
            "--prefetch has no effect with auto-ack: add --acks"
        );
        ensure!(
            self.prefetch == 0 || acks <= self.prefetch,
            "--acks {acks} is above the prefetch and would stall"
        );
        ensure!(
            self.consumers > 0 || self.confirms > 0,
            "a run without consumers counts confirms: add --confirms"
        );
        ensure!(
            self.keys == 1 || matches!(self.exchange, Exchange::Topic | Exchange::ConsistentHash),
            "--keys needs --exchange topic or consistent-hash"
        );
        ensure!(
            self.bindings == 1
                || !matches!(
                    self.exchange,
                    Exchange::Default | Exchange::Fanout | Exchange::ConsistentHash
                ),
            "--bindings needs --exchange direct, topic or headers"
        );
        let keys =
            u64::from(self.keys.max(self.bindings)) * u64::from(self.queues.max(self.publishers));
        ensure!(keys <= MAX_KEYS, "{keys} routing keys in all is above the limit of {MAX_KEYS}");
        self.validate_features()
    }

    fn validate_features(&self) -> Result<()> {
        ensure!(
            self.queues == 1
                || self.waiting == 0 && !self.get && self.exchange != Exchange::ConsistentHash,
            "--waiting, --get and --exchange consistent-hash need a single queue"
        );
        ensure!(
            self.waiting == 0 || self.count.is_none() && !self.latency,
            "--waiting does not go with --count, --rate or --latency"
        );
        ensure!(
            self.lead() == 0 || self.consumers == 0 || self.prefetch > 0,
            "only a prefetch keeps messages waiting: add --acks and --prefetch"
        );
        ensure!(
            self.reject.is_none() || self.ack_every > 0 && !self.get,
            "--reject needs --acks, and does not go with --get"
        );
        ensure!(!self.get || self.prefetch == 0, "--prefetch has no effect with --get");
        ensure!(
            !self.transactions || self.confirms > 0,
            "--transactions needs --confirms for their size"
        );
        ensure!(
            self.vary != Some(Vary::Delay) || self.exchange == Exchange::Delayed,
            "--vary delay needs --exchange delayed"
        );
        Ok(())
    }

    pub fn connections(&self) -> u64 {
        u64::from(self.publishers) + u64::from(self.consumers)
    }

    /// A body without its stamp.
    pub fn body(&self) -> Vec<u8> {
        let size = self.size_bytes as usize;
        let mut body = Vec::from_iter(0..=u8::MAX).repeat(size.div_ceil(256));
        body.truncate(size);
        body
    }

    /// How many encoded messages of this size a publisher writes at once, at most.
    pub fn batch_messages(&self, message_bytes: usize) -> usize {
        BATCH_BYTES
            .div_ceil(message_bytes)
            .min(self.per_write.map_or(usize::MAX, |count| count as usize))
    }

    /// Whether a correct broker may deliver one publisher's messages out of order.
    pub fn reorders(&self) -> bool {
        match self.vary {
            Some(Vary::Priority | Vary::Delay) => true,
            Some(Vary::Expiration) if self.dead_letters => true,
            _ => self.reject == Some(Reject::Requeue),
        }
    }

    /// How many of `published` messages the queues hold when nobody consumes.
    pub fn kept(&self, published: u64) -> u64 {
        match self.queue_arguments.get(MAX_LENGTH) {
            _ if self.vary == Some(Vary::Delay) => 0,
            Some(&Argument::Integer(limit)) => (published * self.copies())
                .min(limit.unsigned_abs().saturating_mul(self.queues.into())),
            _ => published * self.copies(),
        }
    }

    /// How many messages of its stream `publisher` has left in the queue before the run.
    pub fn head_start(&self, publisher: u16) -> u64 {
        let in_line = if self.backlog == Backlog::InLine { self.waiting } else { 0 };
        share(in_line, publisher.into(), self.publishers.into())
    }

    /// How far consumers stay behind publishers: the messages that wait, and all that may be on their way.
    pub fn lead(&self) -> u64 {
        if self.head_start(0) == 0 {
            return 0;
        }
        self.waiting
            + u64::from(self.prefetch) * u64::from(self.consumers)
            + u64::from(self.confirms) * u64::from(self.publishers)
    }

    pub fn lanes(&self, publisher: u16) -> Vec<Lane> {
        if self.exchange == Exchange::Fanout {
            return vec![Lane { address: 0, source: publisher }];
        }
        let lane = |pairing| Lane { address: pairing % self.queues, source: pairing / self.queues };
        pairings(publisher, self.publishers, self.queues).map(lane).collect()
    }

    /// The address that messages for `queue` carry.
    pub fn address(&self, queue: u16) -> u16 {
        if self.exchange == Exchange::Fanout { 0 } else { queue }
    }

    /// The publisher behind each source of `queue`.
    pub fn sources(&self, queue: u16) -> Vec<u16> {
        if self.exchange == Exchange::Fanout {
            return (0..self.publishers).collect();
        }
        pairings(queue, self.queues, self.publishers)
            .map(|pairing| pairing % self.publishers)
            .collect()
    }

    /// How many messages each source of `queue` sent to it, given each publisher's total.
    pub fn sent_to(&self, queue: u16, published: &[u64]) -> impl Iterator<Item = u64> {
        self.sources(queue).into_iter().map(move |publisher| {
            let total = published[usize::from(publisher)];
            if self.exchange == Exchange::Fanout {
                return total;
            }
            let lanes = pairings(publisher, self.publishers, self.queues).len();
            share(total, (queue / self.publishers).into(), lanes as u64)
        })
    }

    /// The queues below this number have consumers.
    pub fn consumed_queues(&self) -> u16 {
        match self.consumers {
            0 => 0,
            _ if self.sparse => 1,
            _ => self.queues,
        }
    }

    pub fn subscriptions(&self, consumer: u16) -> Vec<u16> {
        let queues = self.consumed_queues();
        pairings(consumer, self.consumers, queues).map(|pairing| pairing % queues).collect()
    }

    /// Deliveries for each message published.
    pub fn copies(&self) -> u64 {
        if self.exchange == Exchange::Fanout { self.queues.into() } else { 1 }
    }

    /// How many messages one publisher may be ahead of the consumers.
    pub fn publisher_window(&self) -> u64 {
        let deliveries =
            self.window.unwrap_or(WINDOW_DELIVERIES.min(WINDOW_BYTES / u64::from(self.size_bytes)));
        (deliveries / self.copies() / u64::from(self.publishers)).max(1)
    }

    /// How many messages `publisher` sends in a counted run.
    pub fn quota(&self, publisher: u16) -> Option<u64> {
        self.count.map(|count| share(count, publisher.into(), self.publishers.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn queues_expect_what_publishers_send(
            published in prop::collection::vec(0..40u64, 1..9), queues in 1..9u16, fanout in any::<bool>(),
        ) {
            let exchange = if fanout { Exchange::Fanout } else { Exchange::Direct };
            let load = Load { publishers: published.len() as u16, queues, exchange, ..Load::default() };
            for queue in 0..queues {
                let sources = load.sources(queue);
                let mut sent = vec![0; sources.len()];
                for (publisher, &total) in (0..).zip(&published) {
                    let lanes = load.lanes(publisher);
                    for lane in lanes.iter().cycle().take(total as usize).filter(|l| l.address == load.address(queue)) {
                        prop_assert_eq!(sources[usize::from(lane.source)], publisher);
                        sent[usize::from(lane.source)] += 1;
                    }
                }
                prop_assert_eq!(load.sent_to(queue, &published).collect::<Vec<_>>(), sent);
            }
        }
    }
}
