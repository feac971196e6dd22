//! The flags that change a scenario's load.

use anyhow::{Context, Result};
use clap::{Args, value_parser};

use super::{QUEUE_TYPE, short_name};
use crate::load::{Argument, Exchange, Load, Reject, Vary};

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Changes to the scenarios")]
pub struct Changes {
    /// Publishing connections
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    publishers: Option<u16>,
    /// Consuming connections
    #[arg(short, long, value_name = "N")]
    consumers: Option<u16>,
    /// Durable queues
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    queues: Option<u16>,
    /// Size of a body, from 16 bytes to 512 MiB
    #[arg(short, long, value_name = "BYTES", value_parser = value_parser!(u32).range(16..=512 << 20))]
    size: Option<u32>,
    /// Messages a second over all publishers; measures latency
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    rate: Option<u64>,
    /// Run for this many messages (or declares, connections, queues) and not for a time
    #[arg(short = 'n', long, conflicts_with_all = ["duration", "warm_up"], value_name = "N", value_parser = value_parser!(u64).range(1..1 << 48))]
    count: Option<u64>,
    /// The most that each publisher leaves unconfirmed; 0 for no confirms
    #[arg(long, value_name = "N")]
    confirms: Option<u32>,
    /// auto, or one basic.ack for every N deliveries
    #[arg(long, value_name = "auto|N", value_parser = acks)]
    acks: Option<u16>,
    /// Prefetch of each consumer; 0 for no limit
    #[arg(long, value_name = "N")]
    prefetch: Option<u16>,
    /// Publish with delivery mode 2
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    persistent: Option<bool>,
    /// The exchange to publish to
    #[arg(long, value_name = "TYPE")]
    exchange: Option<Exchange>,
    /// Bindings of each queue
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    bindings: Option<u32>,
    /// Different routing keys for each queue of a topic exchange
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    keys: Option<u32>,
    /// The queues' x-queue-type
    #[arg(long, value_name = "TYPE")]
    queue_type: Option<String>,
    /// An argument of the queues: an integer, true, false or text. May be repeated
    #[arg(long = "queue-argument", value_name = "KEY=VALUE", value_parser = queue_argument)]
    queue_arguments: Vec<(String, Argument)>,
    /// Headers in each message
    #[arg(long, value_name = "N")]
    headers: Option<u16>,
    /// The most messages in one write [default: what fills 128 KiB]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    per_write: Option<u32>,
    /// The most deliveries that publishers may be ahead of consumers [default: 100,000, or 64 MiB if that is fewer]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 48))]
    window: Option<u64>,
    /// Measure latency without a rate too, from the time of each write
    #[arg(long)]
    latency: bool,
    /// Messages that wait in the queue during the run [default: 1,000 in the features group]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    pub waiting: Option<u64>,
    /// The property that differs from message to message
    #[arg(long, value_name = "PROPERTY")]
    vary: Option<Vary>,
    /// Reject each message once
    #[arg(long, value_name = "HOW")]
    reject: Option<Reject>,
    /// Poll with basic.get
    #[arg(long)]
    get: bool,
    /// Commit each write, of at most --confirms messages, instead of asking for confirms
    #[arg(long)]
    transactions: bool,
}

fn acks(text: &str) -> Result<u16> {
    if text == "auto" { Ok(0) } else { Ok(text.parse::<std::num::NonZeroU16>()?.get()) }
}

fn queue_argument(text: &str) -> Result<(String, Argument)> {
    let (key, value) = text.split_once('=').context("there is no equals sign")?;
    let typed =
        value.parse().map(Argument::Integer).ok().or(value.parse().map(Argument::Boolean).ok());
    Ok((short_name(key)?, typed.unwrap_or_else(|| Argument::Text(value.to_owned()))))
}

impl Changes {
    pub fn apply(&self, load: &Load) -> Load {
        let mut queue_arguments = load.queue_arguments.clone();
        queue_arguments.extend(
            self.queue_type.clone().map(|name| (QUEUE_TYPE.to_owned(), Argument::Text(name))),
        );
        queue_arguments.extend(self.queue_arguments.iter().cloned());
        Load {
            publishers: self.publishers.unwrap_or(load.publishers),
            consumers: self.consumers.unwrap_or(load.consumers),
            queues: self.queues.unwrap_or(load.queues),
            size_bytes: self.size.unwrap_or(load.size_bytes),
            headers: self.headers.unwrap_or(load.headers),
            persistent: self.persistent.unwrap_or(load.persistent),
            rate: self.rate.or(load.rate),
            count: self.count.or(load.count),
            confirms: self.confirms.unwrap_or(load.confirms),
            ack_every: self.acks.unwrap_or(load.ack_every),
            prefetch: self.prefetch.unwrap_or(if self.acks == Some(0) { 0 } else { load.prefetch }),
            exchange: self.exchange.unwrap_or(load.exchange),
            bindings: self.bindings.unwrap_or(load.bindings),
            keys: self.keys.unwrap_or(load.keys),
            queue_arguments,
            per_write: self.per_write.or(load.per_write),
            window: self.window.or(load.window),
            latency: self.latency || self.rate.is_some() || load.latency,
            waiting: self.waiting.unwrap_or(load.waiting),
            vary: self.vary.or(load.vary),
            reject: self.reject.or(load.reject),
            dead_letters: load.dead_letters || self.reject == Some(Reject::DeadLetter),
            get: self.get || load.get,
            transactions: self.transactions || load.transactions,
            ..*load
        }
    }

    pub fn concern_messages(&self) -> bool {
        Self { count: None, queue_type: None, queue_arguments: Vec::new(), ..self.clone() }
            != Self::default()
    }
}
