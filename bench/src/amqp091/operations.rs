//! What is timed one at a time, with blocking calls: churn, purges, and requests with direct reply-to.

use std::io::Write;

use amq_protocol::frame::{AMQPFrame, parse_frame};
use amq_protocol::protocol::{AMQPClass, basic, channel, queue};
use anyhow::{Context, Result, bail, ensure};

use super::{Amqp091, explain, frame};
use crate::broker::Broker;
use crate::client::Client;
use crate::topology::Topology;

const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";
const REQUEST_BYTES: usize = 256;

impl Amqp091 {
    pub(super) fn reopen_channel(&mut self) -> Result<()> {
        let close = channel::Close { reply_code: 200, ..<_>::default() };
        call!(self, Channel, channel::Close(close) -> CloseOk)?;
        call!(self, Channel, channel::Open(channel::Open {}) -> OpenOk).map(drop)
    }

    pub(super) fn use_exclusive_queue(&mut self) -> Result<()> {
        let declare = queue::Declare { exclusive: true, ..<_>::default() };
        let declared = call!(self, Queue, queue::Declare(declare) -> DeclareOk)?;
        self.delete_queue(declared.queue.as_str())
    }

    /// Returns how many messages went.
    pub fn purge(&mut self, queue: &str) -> Result<u64> {
        let purge = queue::Purge { queue: queue.into(), nowait: false };
        Ok(call!(self, Queue, queue::Purge(purge) -> PurgeOk)?.message_count.into())
    }

    /// Returns the connection that answers.
    pub(super) fn prepare_requests(
        &mut self,
        broker: &Broker,
        topology: &Topology,
    ) -> Result<Self> {
        let mut responder = Self::connect(broker)?;
        responder.consume(&topology.queue(0))?;
        self.consume(REPLY_QUEUE)?;
        Ok(responder)
    }

    pub(super) fn request(
        &mut self,
        responder: &mut Self,
        topology: &Topology,
        number: u64,
    ) -> Result<()> {
        let body = number.to_le_bytes().repeat(REQUEST_BYTES / size_of::<u64>());
        let properties = basic::AMQPProperties::default().with_reply_to(REPLY_QUEUE.into());
        self.publish(&topology.queue(0), properties, &body)?;
        let (properties, request) = responder.receive_message()?;
        let reply_to = properties.reply_to().as_ref().context("a request lost its reply-to")?;
        responder.publish(reply_to.as_str(), <_>::default(), &request)?;
        ensure!(self.receive_message()?.1 == body, "request {number} got the wrong reply");
        Ok(())
    }

    fn consume(&mut self, queue: &str) -> Result<()> {
        let consume = basic::Consume { queue: queue.into(), no_ack: true, ..<_>::default() };
        call!(self, Basic, basic::Consume(consume) -> ConsumeOk).map(drop)
    }

    fn publish(&mut self, key: &str, properties: basic::AMQPProperties, body: &[u8]) -> Result<()> {
        let publish = basic::Publish { routing_key: key.into(), ..<_>::default() };
        let (message, _) = frame::encode_message(publish, properties, body, self.frame_max)?;
        self.stream.write_all(&message).map_err(explain)
    }

    fn receive_message(&mut self) -> Result<(basic::AMQPProperties, Vec<u8>)> {
        expect!(self, Basic, basic::Deliver)?;
        let (header, body) = (self.receive_frame()?, self.receive_frame()?);
        match (parse_frame(header.as_slice()), parse_frame(body.as_slice())) {
            (Ok((_, AMQPFrame::Header(_, header))), Ok((_, AMQPFrame::Body(_, body)))) => {
                Ok((header.properties, body))
            }
            _ => bail!("the broker sent a malformed message"),
        }
    }
}
