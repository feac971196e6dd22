//! Publishing. A batch of messages is encoded once; sending it again only patches the stamps, the routing keys and the
//! property that varies.

use std::ops::Range;

use amq_protocol::protocol::{AMQPClass, basic, tx};
use amq_protocol::types::AMQPValue;
use anyhow::{Context, Result};

use super::frame;
use super::{ROUTE_HEADER, table, text};
use crate::client::{self, Link};
use crate::keys::Keys;
use crate::load::{Exchange, Load, Vary};
use crate::outbox::Outbox;
use crate::stamp::{STAMP_BYTES, Stamp};
use crate::topology::Topology;
use crate::vary;

pub struct Sender {
    outbox: Outbox,
    message_bytes: usize,
    stamp_offset: usize,
    keys: Option<Keys>,
    load: Load,
    /// Where the property that varies lies in a message.
    varied: Range<usize>,
    /// The length of the tx.commit that ends the batch, or 0.
    commit_bytes: usize,
    sent: u64,
    is_committing: bool,
    is_closed: bool,
}

/// One message, and where its body starts. Each byte of the property that varies is `filler`.
fn template(
    topology: &Topology,
    key: &str,
    filler: u8,
    frame_max: usize,
) -> Result<(Vec<u8>, usize)> {
    let load = &topology.load;
    let mut publish = basic::Publish::default();
    if load.exchange != Exchange::Default {
        publish.exchange = topology.name.as_str().into();
    }
    let names: Vec<_> = (0..load.headers).map(|index| format!("header-{index}")).collect();
    let mut headers: Vec<_> =
        names.iter().map(|name| (name.as_str(), text("some value"))).collect();
    match load.exchange {
        Exchange::Headers => headers.push((ROUTE_HEADER, text(key))),
        Exchange::Cc => headers.push(("CC", AMQPValue::FieldArray(vec![text(key)].into()))),
        _ => publish.routing_key = key.into(),
    }
    let mut properties = basic::AMQPProperties::default();
    let filled = |length| char::from(filler).to_string().repeat(length).into();
    match load.vary {
        Some(Vary::Priority) => properties = properties.with_priority(filler),
        Some(Vary::Expiration) => {
            properties = properties.with_expiration(filled(vary::EXPIRATION_DIGITS))
        }
        Some(Vary::MessageId) => {
            properties = properties.with_message_id(filled(vary::MESSAGE_ID_DIGITS))
        }
        Some(Vary::Delay) => {
            headers.push(("x-delay", AMQPValue::LongInt(i32::from_be_bytes([filler; 4]))))
        }
        None => {}
    }
    if !headers.is_empty() {
        properties = properties.with_headers(table(headers));
    }
    if load.persistent {
        properties = properties.with_delivery_mode(2);
    }
    frame::encode_message(publish, properties, &load.body(), frame_max)
}

impl Sender {
    pub fn new(topology: &Topology, publisher: u16, frame_max: usize) -> Result<Self> {
        let keys = topology.routing_keys(publisher);
        let (message, stamp_offset) = template(topology, &keys[0], b'0', frame_max)?;
        let difference = |key: &str, filler| -> Result<Range<usize>> {
            let (other, _) = template(topology, key, filler, frame_max)?;
            let differs = |&index: &usize| message[index] != other[index];
            let start = (0..stamp_offset).find(differs).unwrap_or(0);
            Ok(start..(0..stamp_offset).rfind(differs).map_or(0, |last| last + 1))
        };
        let varied = difference(&keys[0], b'1')?;
        let keys = Keys::new(&keys, difference(&Keys::stand_in(&keys), b'0')?);
        let mut batch = message.repeat(topology.load.batch_messages(message.len()));
        let mut commit = Vec::new();
        if topology.load.transactions {
            commit = frame::encode_method(AMQPClass::Tx(tx::AMQPMethod::Commit(tx::Commit {})))?;
        }
        batch.extend(&commit);
        Ok(Self {
            outbox: Outbox::keeping(batch),
            message_bytes: message.len(),
            stamp_offset,
            keys,
            load: topology.load.clone(),
            varied,
            commit_bytes: commit.len(),
            sent: 0,
            is_committing: false,
            is_closed: false,
        })
    }
}

impl Link for Sender {
    fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    fn close(&mut self) {
        let goodbye = frame::encode_method(frame::goodbye()).expect("a constant method encodes");
        self.outbox.push(&goodbye);
    }

    fn is_closed(&self) -> bool {
        self.is_closed
    }
}

impl client::Sender for Sender {
    fn room(&self) -> u64 {
        if self.is_committing { 0 } else { (self.outbox.batch_bytes() / self.message_bytes) as u64 }
    }

    #[inline]
    fn encode(&mut self, count: u64, mut stamp: impl FnMut() -> Stamp) {
        let batch = self.outbox.resend(count as usize * self.message_bytes + self.commit_bytes);
        (self.sent, self.is_committing) = (self.sent + count, self.commit_bytes > 0);
        for message in batch.chunks_exact_mut(self.message_bytes) {
            let stamp = stamp();
            message[self.stamp_offset..][..STAMP_BYTES].copy_from_slice(&stamp.to_bytes());
            if let Some(property) = self.load.vary {
                vary::write(property, &self.load, stamp, &mut message[self.varied.clone()]);
            }
            if let Some(keys) = &mut self.keys {
                keys.patch(message);
            }
        }
    }

    fn decode(
        &mut self,
        input: &[u8],
        mut confirm: impl FnMut(Range<u64>) -> Result<()>,
    ) -> Result<usize> {
        let mut rest = input;
        while let Some(frame) = frame::take(&mut rest)? {
            match (frame.kind, frame.payload.strip_prefix(&frame::BASIC_ACK)) {
                (frame::METHOD, Some(&[ref tag @ .., multiple])) => {
                    let tag = tag.try_into().map(u64::from_be_bytes).ok().filter(|&tag| tag > 0);
                    let tag = tag.context("the broker sent a malformed basic.ack")?;
                    confirm(if multiple & 1 == 1 { 0..tag } else { tag - 1..tag })?;
                }
                (frame::METHOD, _) if frame.payload == frame::TX_COMMIT_OK => {
                    self.is_committing = false;
                    confirm(0..self.sent)?;
                }
                (frame::HEARTBEAT, _) => {}
                _ => match frame::decode_method(frame.bytes)? {
                    method if frame::is_goodbye_answer(&method) => self.is_closed = true,
                    method => return Err(frame::unexpected(&method)),
                },
            }
        }
        Ok(input.len() - rest.len())
    }
}

#[cfg(test)]
mod tests {
    use amq_protocol::frame::{AMQPFrame, parse_frame};

    use super::*;
    use crate::client::Sender as _;

    #[test]
    fn patched_batches_are_valid_frames_with_the_right_keys_and_stamps() {
        let load = Load { queues: 3, size_bytes: 5000, headers: 2, ..Load::default() };
        let mut sender = Sender::new(&Topology::new(load, Some("t")), 0, 4096).unwrap();
        let stamp = |sequence| Stamp { address: 1, source: 2, sequence, due_ns: 3 };
        let (mut stamps, mut wire) = ((0..).map(stamp), Vec::new());
        for _ in 0..2 {
            sender.encode(2, || stamps.next().unwrap());
            wire.extend(sender.outbox.unwritten());
            let length = sender.outbox.unwritten().len();
            sender.outbox.advance(length);
        }
        let (mut rest, mut keys, mut bodies) = (wire.as_slice(), Vec::new(), Vec::new());
        while !rest.is_empty() {
            let frame;
            (rest, frame) = parse_frame(rest).unwrap();
            match frame {
                AMQPFrame::Method(_, AMQPClass::Basic(basic::AMQPMethod::Publish(publish))) => {
                    keys.push(publish.routing_key.to_string());
                    bodies.push(Vec::new());
                }
                AMQPFrame::Body(_, part) => bodies.last_mut().unwrap().extend(part),
                _ => {}
            }
        }
        assert_eq!(keys, ["bench.t.0", "bench.t.1", "bench.t.2", "bench.t.0"]);
        for (body, sequence) in bodies.iter().zip(0..) {
            assert_eq!(
                (body.len(), Stamp::from_bytes(*body.first_chunk().unwrap())),
                (5000, stamp(sequence))
            );
        }
    }
}
