//! The loads that are counted. Each has one publisher, one durable queue on shard 0, and one consumer.

use std::ops::Range;

use amq_protocol::protocol::{AMQPClass, basic, confirm, exchange, queue};
use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::broker::Broker;
use crate::client::Client;

pub const MEASURED_MESSAGES: u64 = 20_000;
/// Buffers and pools reach their size during these.
const WARM_UP_MESSAGES: u64 = 5_000;
/// Each batch comes in one read, and has gone all the way before the next.
const BATCH_MESSAGES: u64 = 200;
const MAX_TURNS_PER_BATCH: usize = 1_000;
const BINDINGS: u64 = 1_000;
/// Of the queue, and of any exchange.
const NAME: &str = "bench";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Case {
    /// 16 B, auto-ack
    Small,
    /// 256 B, each acked, prefetch 300
    Acked,
    /// As acked, with 1 KiB, persistent and confirmed
    Persistent,
    /// 256 B, 1,000 wildcard bindings, no key twice
    Topic,
    /// As small, with both clients on another shard than the queue
    TwoShards,
    /// As small, over AMQP 1.0
    Amqp10,
}

impl Case {
    pub fn run(self) -> Result<()> {
        let shard = usize::from(self == Self::TwoShards);
        let mut broker = Broker::open(shard + 1)?;
        let mut clients = self.connect(&mut broker, shard)?;
        self.pass(&mut broker, &mut clients, 0..WARM_UP_MESSAGES)?;
        broker.begin_counting();
        self.pass(&mut broker, &mut clients, WARM_UP_MESSAGES..WARM_UP_MESSAGES + MEASURED_MESSAGES)
    }

    fn size_bytes(self) -> usize {
        match self {
            Self::Small | Self::TwoShards | Self::Amqp10 => 16,
            Self::Acked | Self::Topic => 256,
            Self::Persistent => 1 << 10,
        }
    }

    /// Returns the publisher and the consumer.
    fn connect(self, broker: &mut Broker, shard: usize) -> Result<[Client; 2]> {
        let publisher = Client::amqp091(broker, shard)?;
        let declare = queue::Declare { queue: NAME.into(), durable: true, ..<_>::default() };
        publisher.call(broker, AMQPClass::Queue(queue::AMQPMethod::Declare(declare)))?;
        match self {
            Self::Amqp10 => {
                return Ok([
                    Client::amqp10(broker, shard, NAME, false)?,
                    Client::amqp10(broker, shard, NAME, true)?,
                ]);
            }
            Self::Topic => bind_topics(broker, &publisher)?,
            Self::Persistent => {
                let select = confirm::AMQPMethod::Select(confirm::Select { nowait: false });
                publisher.call(broker, AMQPClass::Confirm(select))?;
            }
            _ => {}
        }
        let mut consumer = Client::amqp091(broker, shard)?;
        consumer.acks = matches!(self, Self::Acked | Self::Persistent);
        if consumer.acks {
            let qos = basic::Qos { prefetch_count: 300, global: false };
            consumer.call(broker, AMQPClass::Basic(basic::AMQPMethod::Qos(qos)))?;
        }
        let (queue, consumer_tag, no_ack) = (NAME.into(), "0".into(), !consumer.acks);
        let consume = basic::Consume { queue, consumer_tag, no_ack, ..<_>::default() };
        consumer.call(broker, AMQPClass::Basic(basic::AMQPMethod::Consume(consume)))?;
        Ok([publisher, consumer])
    }

    fn route(self, number: u64) -> basic::Publish {
        let (exchange, key) = match self {
            Self::Topic => (NAME, format!("b{:03}.k{number:05}.event", number % BINDINGS)),
            _ => ("", NAME.to_owned()),
        };
        basic::Publish { exchange: exchange.into(), routing_key: key.into(), ..<_>::default() }
    }

    /// Fails unless every message arrives, once and in order, and is confirmed if that was asked for.
    fn pass(
        self,
        broker: &mut Broker,
        [publisher, consumer]: &mut [Client; 2],
        numbers: Range<u64>,
    ) -> Result<()> {
        let (size_bytes, is_persistent) = (self.size_bytes(), self == Self::Persistent);
        for start in numbers.step_by(BATCH_MESSAGES as usize) {
            let end = start + BATCH_MESSAGES;
            for number in start..end {
                publisher.publish(broker, number, size_bytes, self.route(number), is_persistent)?;
            }
            let mut turns = 0..MAX_TURNS_PER_BATCH;
            while consumer.received != end || is_persistent && publisher.confirmed != end {
                let (received, confirmed) = (consumer.received, publisher.confirmed);
                ensure!(
                    turns.next().is_some(),
                    "of {end} messages, {received} arrived and {confirmed} were confirmed"
                );
                broker.now_ms += 1;
                broker.turn();
                publisher.read(broker, size_bytes)?;
                consumer.read(broker, size_bytes)?;
            }
        }
        // For the last acks.
        broker.turn();
        consumer.read(broker, size_bytes)
    }
}

fn bind_topics(broker: &mut Broker, client: &Client) -> Result<()> {
    let declare =
        exchange::Declare { exchange: NAME.into(), kind: "topic".into(), ..<_>::default() };
    client.call(broker, AMQPClass::Exchange(exchange::AMQPMethod::Declare(declare)))?;
    for binding in 0..BINDINGS {
        let rest = if binding.is_multiple_of(2) { "*.event" } else { "#" };
        let routing_key = format!("b{binding:03}.{rest}").into();
        let bind = queue::Bind {
            queue: NAME.into(),
            exchange: NAME.into(),
            routing_key,
            ..<_>::default()
        };
        client.call(broker, AMQPClass::Queue(queue::AMQPMethod::Bind(bind)))?;
    }
    Ok(())
}
