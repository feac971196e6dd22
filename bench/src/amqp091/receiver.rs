//! Consuming. Deliveries are read where they lie: only the two tags, the body's size and the stamp are looked at.

use amq_protocol::protocol::{AMQPClass, basic};
use anyhow::{Context, Result, bail, ensure};

use super::frame::{self, CHANNEL, Frame};
use crate::client::{self, Link};
use crate::load::Reject;
use crate::outbox::Outbox;
use crate::stamp::{STAMP_BYTES, Stamp};
use crate::topology::Topology;

pub struct Receiver {
    outbox: Outbox,
    subscriptions: usize,
    size_bytes: usize,
    ack_every: u16,
    unacked: u16,
    /// The last delivery that was not rejected.
    kept_tag: u64,
    reject: Option<Reject>,
    /// The basic.get that follows each answer to one, or nothing.
    get: Vec<u8>,
    /// The delivery that the last input ended in.
    partial: Delivery,
    is_closed: bool,
}

#[derive(Clone, Copy, Default)]
struct Delivery {
    awaits: Awaits,
    subscription: usize,
    tag: u64,
    is_rejected: bool,
    body_bytes: usize,
    stamp: [u8; STAMP_BYTES],
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Awaits {
    #[default]
    Method,
    Header,
    Body,
}

/// The subscription, delivery tag and redelivered flag of a basic.deliver. A consumer tag is the subscription's number.
#[inline(always)]
fn parse_tags(fields: &[u8]) -> Option<(usize, u64, bool)> {
    let (&length, rest) = fields.split_first()?;
    let (digits, rest) = rest.split_at_checked(length.into())?;
    let add_digit = |number: usize, digit: &u8| {
        number.wrapping_mul(10).wrapping_add(digit.wrapping_sub(b'0').into())
    };
    let subscription = match digits {
        [digit] => add_digit(0, digit),
        _ => digits.iter().fold(0, add_digit),
    };
    Some((subscription, u64::from_be_bytes(*rest.first_chunk()?), rest.get(8)? & 1 == 1))
}

#[inline(always)]
fn parse_body_size(header: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(*header.get(4..)?.first_chunk()?))
}

/// The stamp so far, with a body frame that holds only part of it.
#[cold]
fn extend_stamp(mut stamp: [u8; STAMP_BYTES], offset: usize, part: &[u8]) -> [u8; STAMP_BYTES] {
    stamp[offset..].iter_mut().zip(part).for_each(|(to, from)| *to = *from);
    stamp
}

impl Receiver {
    pub fn new(topology: &Topology, consumer: u16) -> Result<Self> {
        let load = &topology.load;
        let queues = load.subscriptions(consumer);
        let no_ack = load.ack_every == 0;
        let encode = |method| frame::encode_method(AMQPClass::Basic(method));
        let consume = |queue: String, tag: usize| {
            let (queue, consumer_tag) = (queue.into(), tag.to_string().into());
            encode(basic::AMQPMethod::Consume(basic::Consume {
                queue,
                consumer_tag,
                no_ack,
                ..<_>::default()
            }))
        };
        let (mut output, mut get) = (Vec::new(), Vec::new());
        if load.reject == Some(Reject::DeadLetter) {
            // Their tags follow those of the subscriptions that count.
            for (tag, &queue) in (queues.len()..).zip(&queues) {
                output.extend(consume(topology.queue(queue), tag)?);
            }
            // With a prefetch of its own, the second queue could come to hold the backlog.
            output.extend(encode(basic::AMQPMethod::Qos(basic::Qos::default()))?);
        }
        for (tag, &queue) in queues.iter().enumerate() {
            let queue = topology.consumed_queue(queue);
            if load.get {
                get = encode(basic::AMQPMethod::Get(basic::Get { queue: queue.into(), no_ack }))?;
                output.extend(&get);
            } else {
                output.extend(consume(queue, tag)?);
            }
        }
        Ok(Self {
            outbox: Outbox::new(output),
            subscriptions: queues.len(),
            size_bytes: load.size_bytes as usize,
            ack_every: load.ack_every,
            unacked: 0,
            kept_tag: 0,
            reject: load.reject,
            get,
            partial: Delivery::default(),
            is_closed: false,
        })
    }

    /// Adds a frame to `delivery`, and returns whether that made it whole.
    #[inline(always)]
    fn accept(&mut self, delivery: &mut Delivery, frame: &Frame) -> Result<bool> {
        match (delivery.awaits, frame.kind) {
            (Awaits::Method, frame::METHOD) if frame.payload.starts_with(&frame::BASIC_DELIVER) => {
                let malformed = "the broker sent a malformed basic.deliver";
                let is_redelivered;
                (delivery.subscription, delivery.tag, is_redelivered) =
                    parse_tags(&frame.payload[4..]).context(malformed)?;
                delivery.is_rejected = match self.reject {
                    None => false,
                    Some(Reject::Requeue) => !is_redelivered,
                    Some(Reject::DeadLetter) => delivery.subscription >= self.subscriptions,
                };
                ensure!(
                    delivery.is_rejected || delivery.subscription < self.subscriptions,
                    malformed
                );
                delivery.awaits = Awaits::Header;
            }
            (Awaits::Method, frame::METHOD) if frame.payload.starts_with(&frame::BASIC_GET_OK) => {
                let tag = frame.payload[4..]
                    .first_chunk()
                    .context("the broker sent a malformed basic.get-ok")?;
                (delivery.tag, delivery.awaits) = (u64::from_be_bytes(*tag), Awaits::Header);
                self.outbox.push(&self.get);
            }
            (Awaits::Header, frame::HEADER) => {
                let (size, sent) = (parse_body_size(frame.payload).unwrap_or(0), self.size_bytes);
                ensure!(
                    size == sent as u64,
                    "a message of {size} bytes arrived, where {sent} were sent"
                );
                (delivery.awaits, delivery.body_bytes) = (Awaits::Body, 0);
            }
            (Awaits::Body, frame::BODY) => {
                match (delivery.body_bytes, frame.payload.first_chunk()) {
                    (0, Some(stamp)) => delivery.stamp = *stamp,
                    (STAMP_BYTES.., _) => {}
                    (offset, _) => {
                        delivery.stamp = extend_stamp(delivery.stamp, offset, frame.payload)
                    }
                }
                delivery.body_bytes += frame.payload.len();
                ensure!(
                    delivery.body_bytes <= self.size_bytes,
                    "the broker sent a body longer than its header says"
                );
                if delivery.body_bytes == self.size_bytes {
                    delivery.awaits = Awaits::Method;
                    return Ok(true);
                }
            }
            (awaits, _) => self.accept_control(awaits, frame.bytes)?,
        }
        Ok(false)
    }

    #[cold]
    fn accept_control(&mut self, awaits: Awaits, bytes: &[u8]) -> Result<()> {
        if bytes[0] == frame::HEARTBEAT {
            return Ok(());
        }
        match frame::decode_method(bytes)? {
            method if frame::is_goodbye_answer(&method) => self.is_closed = true,
            _ if awaits != Awaits::Method => {
                bail!("the broker sent a method in the middle of a message")
            }
            AMQPClass::Basic(basic::AMQPMethod::ConsumeOk(_) | basic::AMQPMethod::QosOk(_)) => {}
            AMQPClass::Basic(basic::AMQPMethod::GetEmpty(_)) => {
                self.outbox.push(&self.get);
            }
            method => return Err(frame::unexpected(&method)),
        }
        Ok(())
    }

    /// Adds a basic.ack or a basic.reject, which have one layout.
    #[inline(always)]
    fn settle(&mut self, method: [u8; 4], tag: u64, flag: bool) {
        let mut bytes = [frame::END; 21];
        bytes[..7].copy_from_slice(&[frame::METHOD, 0, CHANNEL as u8, 0, 0, 0, 13]);
        bytes[7..11].copy_from_slice(&method);
        bytes[11..19].copy_from_slice(&tag.to_be_bytes());
        bytes[19] = flag.into();
        self.outbox.push(&bytes);
    }

    #[inline(always)]
    fn acknowledge(&mut self) {
        self.settle(frame::BASIC_ACK, self.kept_tag, self.ack_every > 1);
        self.unacked = 0;
    }
}

impl Link for Receiver {
    fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    fn close(&mut self) {
        if self.unacked > 0 {
            self.acknowledge();
        }
        // Nothing may follow connection.close.
        (self.ack_every, self.reject, self.get) = (0, None, Vec::new());
        self.outbox
            .push(&frame::encode_method(frame::goodbye()).expect("a constant method encodes"));
    }

    fn is_closed(&self) -> bool {
        self.is_closed
    }
}

impl client::Receiver for Receiver {
    #[inline]
    fn decode(&mut self, input: &[u8], mut deliver: impl FnMut(usize, Stamp)) -> Result<usize> {
        // A local copy can live in registers.
        let (mut delivery, mut rest) = (self.partial, input);
        while let Some(frame) = frame::take(&mut rest)? {
            if !self.accept(&mut delivery, &frame)? {
                continue;
            }
            if delivery.is_rejected {
                self.settle(
                    frame::BASIC_REJECT,
                    delivery.tag,
                    self.reject == Some(Reject::Requeue),
                );
                continue;
            }
            deliver(delivery.subscription, Stamp::from_bytes(delivery.stamp));
            if self.ack_every > 0 {
                (self.unacked, self.kept_tag) = (self.unacked + 1, delivery.tag);
                if self.unacked == self.ack_every {
                    self.acknowledge();
                }
            }
        }
        self.partial = delivery;
        Ok(input.len() - rest.len())
    }
}

#[cfg(test)]
mod tests {
    use amq_protocol::frame::{AMQPContentHeader, AMQPFrame};
    use amq_protocol::protocol::channel;
    use proptest::prelude::*;

    use super::*;
    use crate::client::Receiver as _;
    use crate::load::Load;

    fn receiver(size_bytes: u32, ack_every: u16) -> Receiver {
        let load = Load { queues: 12, size_bytes, ack_every, ..Load::default() };
        let mut receiver = Receiver::new(&Topology::new(load, None), 0).unwrap();
        let length = receiver.outbox.unwritten().len();
        receiver.outbox.advance(length);
        receiver
    }

    fn basic(method: basic::AMQPMethod) -> Vec<u8> {
        frame::encode_method(AMQPClass::Basic(method)).unwrap()
    }

    /// A delivery as `amq-protocol` encodes it, with a heartbeat after its header.
    fn delivery(
        subscription: usize,
        tag: u64,
        stamp: Stamp,
        size: usize,
        part_bytes: usize,
    ) -> Vec<u8> {
        let consumer_tag = subscription.to_string().into();
        let deliver = basic::Deliver {
            consumer_tag,
            delivery_tag: tag,
            routing_key: "key".into(),
            ..<_>::default()
        };
        let header =
            AMQPContentHeader { class_id: 60, body_size: size as u64, properties: <_>::default() };
        let mut body = stamp.to_bytes().to_vec();
        body.resize(size, frame::END);
        let content = [AMQPFrame::Header(CHANNEL, header), AMQPFrame::Heartbeat]
            .into_iter()
            .chain(body.chunks(part_bytes).map(|part| AMQPFrame::Body(CHANNEL, part.to_vec())))
            .flat_map(|frame| frame::encode(&frame).unwrap());
        basic(basic::AMQPMethod::Deliver(deliver)).into_iter().chain(content).collect()
    }

    fn error_of(input: &[u8]) -> String {
        receiver(16, 0).decode(input, |_, _| {}).unwrap_err().to_string()
    }

    const STAMP: Stamp = Stamp { address: 0, source: 0, sequence: 0, due_ns: 0 };

    #[test]
    fn says_what_is_wrong() {
        assert!(
            error_of(&delivery(0, 1, STAMP, 17, 99))
                .contains("17 bytes arrived, where 16 were sent")
        );
        assert!(error_of(&delivery(12, 1, STAMP, 16, 99)).contains("malformed basic.deliver"));
        assert!(error_of(b"HTTP/1.1 400 Bad Request").contains("not AMQP"));
        let close = channel::Close {
            reply_code: 404,
            reply_text: "NOT_FOUND\n".into(),
            class_id: 0,
            method_id: 0,
        };
        let close =
            frame::encode_method(AMQPClass::Channel(channel::AMQPMethod::Close(close))).unwrap();
        assert_eq!(error_of(&close), r#"the broker closed the channel: 404 "NOT_FOUND\n""#);
    }

    fn stamps() -> impl Strategy<Value = Stamp> {
        (any::<u16>(), any::<u16>(), 0..1u64 << 48, 0..1u64 << 48).prop_map(
            |(address, source, sequence, due_ns)| Stamp { address, source, sequence, due_ns },
        )
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn reads_and_acks_deliveries_however_they_are_cut(
            sent in prop::collection::vec((0..12usize, stamps()), 0..20),
            size in 16..80usize, part_bytes in 1..100usize, read_bytes in 1..400usize, ack_every in 0..4u16,
        ) {
            let wire: Vec<u8> = sent.iter().zip(1..)
                .flat_map(|(&(subscription, stamp), tag)| delivery(subscription, tag, stamp, size, part_bytes))
                .collect();
            let (mut receiver, mut buffer, mut received) = (receiver(size as u32, ack_every), Vec::new(), Vec::new());
            for read in wire.chunks(read_bytes) {
                buffer.extend(read);
                let used = receiver.decode(&buffer, |subscription, stamp| received.push((subscription, stamp)));
                buffer.drain(..used.unwrap());
            }
            let acks: Vec<u8> = (1..=sent.len() as u64)
                .filter(|tag| tag.is_multiple_of(ack_every.into()))
                .flat_map(|tag| basic(basic::AMQPMethod::Ack(basic::Ack { delivery_tag: tag, multiple: ack_every > 1 })))
                .collect();
            prop_assert_eq!(received, sent);
            prop_assert_eq!(receiver.outbox.unwritten(), acks);
            prop_assert!(buffer.is_empty());
        }

        #[test]
        fn a_damaged_byte_never_panics_or_adds_a_delivery(place in any::<prop::sample::Index>(), byte in any::<u8>()) {
            let mut wire = [delivery(0, 1, STAMP, 20, 7), delivery(11, 2, STAMP, 20, 99)].concat();
            *place.get_mut(&mut wire) = byte;
            let mut deliveries = 0;
            let _ = receiver(20, 1).decode(&wire, |_, _| deliveries += 1);
            prop_assert!(deliveries <= 2);
        }
    }
}
