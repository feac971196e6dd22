//! Takes up to so many messages from a queue, and acknowledges only those that are safe.
//!
//! The broker is never given room for a message beyond the limit. It would count that as a
//! failed delivery, which can send a message to its death.

use std::time::Duration;

use super::{Connection, Delivery, Incoming};
use crate::amqp091::codec::{Reader, ids};
use crate::client::failure::{Kind, Result};

const CONSUMER_TAG: &str = "leveret";
/// How long to wait for a delivery that may be on its way, before cancelling.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(1);

pub struct Taker<'a> {
    connection: &'a mut Connection,
    queue: &'a str,
    limit: u64,
    /// Zero if messages are asked for one by one, with no consumer.
    prefetch: u16,
    /// These three count messages, and so are also the tags of a fresh channel.
    pub taken: u64,
    safe: u64,
    acknowledged: u64,
    /// Whether the latest wait for a message was in vain.
    is_dry: bool,
}

impl<'a> Taker<'a> {
    /// With a `prefetch` of zero there is no consumer, whose end would delete an auto-delete
    /// queue with all that is left in it.
    pub fn start(
        connection: &'a mut Connection,
        queue: &'a str,
        limit: u64,
        prefetch: u16,
    ) -> Result<Self> {
        let prefetch = limit.min(prefetch.into()) as u16;
        connection.open_channel()?;
        if prefetch > 0 {
            connection.send(ids::BASIC_QOS).long(0).short(prefetch).octet(0);
            connection.expect(ids::BASIC_QOS_OK)?;
            (connection.send(ids::BASIC_CONSUME).short(0).short_string(queue))
                .short_string(CONSUMER_TAG)
                .octet(0)
                .long(0);
            connection.expect(ids::BASIC_CONSUME_OK)?;
        }
        Ok(Self {
            connection,
            queue,
            limit,
            prefetch,
            taken: 0,
            safe: 0,
            acknowledged: 0,
            is_dry: false,
        })
    }

    pub fn is_done(&self) -> bool {
        self.taken == self.limit
    }

    /// The next message, unless none comes within `patience`.
    pub fn next(&mut self, patience: Duration) -> Result<Option<Delivery>> {
        let incoming = if self.prefetch > 0 {
            self.connection.receive(patience)?
        } else {
            self.connection.send(ids::BASIC_GET).short(0).short_string(self.queue).octet(0);
            Some(self.connection.answer()?)
        };
        self.is_dry = incoming.is_none();
        match incoming {
            Some(incoming) if matches!(incoming.id, ids::BASIC_DELIVER | ids::BASIC_GET_OK) => {
                self.taken += 1;
                delivery(incoming).map(Some)
            }
            Some(Incoming { id: ids::BASIC_CANCEL, .. }) => {
                self.is_dry = true;
                Err(Kind::NotFound.because(format_args!("queue '{}' has gone", self.queue)))
            }
            Some(_) => {
                std::thread::sleep(patience);
                Ok(None)
            }
            None => Ok(None),
        }
    }

    /// Notes that the broker may forget the next `count` messages.
    pub fn mark_safe(&mut self, count: u64) {
        self.safe += count;
        assert!(self.safe <= self.taken, "only a message that was taken can be safe");
        self.acknowledge(self.safe.min(self.limit - u64::from(self.prefetch)));
    }

    /// Acknowledges all that is safe, and gives the rest back.
    pub fn finish(mut self) -> Result {
        if !self.connection.has_channel {
            return Ok(());
        }
        if self.prefetch > 0 {
            self.await_stragglers()?;
            self.connection.send(ids::BASIC_CANCEL).short_string(CONSUMER_TAG).octet(0);
            self.connection.expect(ids::BASIC_CANCEL_OK)?;
        }
        self.acknowledge(self.safe);
        self.connection.close_channel()
    }

    /// A RabbitMQ quorum queue requeues what is on its way at a cancel ahead of what has already
    /// been delivered, which would change their order.
    fn await_stragglers(&mut self) -> Result {
        let due = self.acknowledged + u64::from(self.prefetch);
        self.is_dry &= self.taken == self.safe;
        while self.taken < due && !self.is_dry {
            match self.next(STRAGGLER_PATIENCE) {
                Err(failure) if failure.kind == Kind::NotFound => break,
                next => drop(next?),
            }
        }
        Ok(())
    }

    fn acknowledge(&mut self, up_to: u64) {
        if up_to > self.acknowledged {
            self.connection.send(ids::BASIC_ACK).long_long(up_to).octet(true);
            self.acknowledged = up_to;
        }
    }
}

fn delivery(Incoming { id, arguments, properties, body }: Incoming) -> Result<Delivery> {
    let mut reader = Reader(&arguments);
    if id == ids::BASIC_DELIVER {
        let _consumer_tag = reader.short_string()?;
    }
    let (_tag, [redelivered]) = (reader.long_long()?, reader.bits()?);
    let (exchange, routing_key) =
        (reader.short_string()?.to_vec(), reader.short_string()?.to_vec());
    Ok(Delivery { redelivered, exchange, routing_key, properties, body })
}
