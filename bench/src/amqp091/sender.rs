//! Publishing. A batch of messages is encoded once; sending it again only patches the stamps and routing keys.

use std::ops::Range;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame};
use amq_protocol::protocol::{AMQPClass, basic};
use anyhow::{Context, Result, ensure};

use super::frame::{self, CHANNEL};
use super::{ROUTE_HEADER, table, text};
use crate::client::{self, Link};
use crate::load::Exchange;
use crate::stamp::{STAMP_BYTES, Stamp};
use crate::topology::Topology;

/// Large enough to hide the cost of a write, small enough to stay in a core's cache.
const BATCH_BYTES: usize = 128 << 10;

pub struct Sender {
    batch: Vec<u8>,
    unwritten: Range<usize>,
    message_bytes: usize,
    stamp_offset: usize,
    keys: Option<Keys>,
    is_closed: bool,
}

/// Routing keys of one length, end to end.
struct Keys {
    bytes: Vec<u8>,
    next: usize,
    place: Range<usize>,
}

/// One message, and where its body starts.
fn template(topology: &Topology, key: &str, frame_max: usize) -> Result<(Vec<u8>, usize)> {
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
        _ => publish.routing_key = key.into(),
    }
    let mut properties = basic::AMQPProperties::default();
    if !headers.is_empty() {
        properties = properties.with_headers(table(headers));
    }
    if load.persistent {
        properties = properties.with_delivery_mode(2);
    }
    let header = AMQPContentHeader {
        class_id: basic::CLASS_ID,
        body_size: load.size_bytes.into(),
        properties,
    };
    let header = frame::encode(&AMQPFrame::Header(CHANNEL, header))?;
    ensure!(
        header.len() <= frame_max,
        "{} headers do not fit the broker's frame_max of {frame_max}",
        load.headers
    );

    let mut message = frame::encode_method(AMQPClass::Basic(basic::AMQPMethod::Publish(publish)))?;
    message.extend(header);
    let body_offset = message.len() + frame::PREFIX_BYTES;
    let body: Vec<u8> = (0..load.size_bytes).map(|index| index as u8).collect();
    for part in body.chunks(frame_max - frame::OVERHEAD_BYTES) {
        message.extend(frame::encode(&AMQPFrame::Body(CHANNEL, part.to_vec()))?);
    }
    Ok((message, body_offset))
}

impl Sender {
    pub fn new(topology: &Topology, publisher: u16, frame_max: usize) -> Result<Self> {
        let keys = topology.routing_keys(publisher);
        let (message, stamp_offset) = template(topology, &keys[0], frame_max)?;
        let keys = if keys.len() > 1 {
            let (other, _) = template(topology, &"~".repeat(keys[0].len()), frame_max)?;
            let start = message
                .iter()
                .zip(other)
                .position(|(a, b)| *a != b)
                .expect("no key starts with a tilde");
            Some(Keys {
                bytes: keys.concat().into_bytes(),
                next: 0,
                place: start..start + keys[0].len(),
            })
        } else {
            None
        };
        let count = topology
            .load
            .per_write
            .map_or(BATCH_BYTES.div_ceil(message.len()), |count| count as usize);
        let batch = message.repeat(count.min(BATCH_BYTES.div_ceil(message.len())));
        Ok(Self {
            batch,
            unwritten: 0..0,
            message_bytes: message.len(),
            stamp_offset,
            keys,
            is_closed: false,
        })
    }
}

impl Link for Sender {
    fn output(&self) -> &[u8] {
        &self.batch[self.unwritten.clone()]
    }

    fn advance(&mut self, written: usize) {
        self.unwritten.start += written;
    }

    fn close(&mut self) {
        let goodbye = frame::encode_method(frame::goodbye()).expect("a constant method encodes");
        self.batch = [self.output(), &goodbye].concat();
        self.unwritten = 0..self.batch.len();
    }

    fn is_closed(&self) -> bool {
        self.is_closed
    }
}

impl client::Sender for Sender {
    fn room(&self) -> u64 {
        (self.batch.len() / self.message_bytes) as u64
    }

    #[inline]
    fn encode(&mut self, count: u64, mut stamp: impl FnMut() -> Stamp) {
        assert!(self.unwritten.is_empty());
        self.unwritten = 0..count as usize * self.message_bytes;
        for message in self.batch[self.unwritten.clone()].chunks_exact_mut(self.message_bytes) {
            message[self.stamp_offset..][..STAMP_BYTES].copy_from_slice(&stamp().to_bytes());
            if let Some(keys) = &mut self.keys {
                let end = keys.next + keys.place.len();
                message[keys.place.clone()].copy_from_slice(&keys.bytes[keys.next..end]);
                keys.next = if end == keys.bytes.len() { 0 } else { end };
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
    use amq_protocol::frame::parse_frame;

    use super::*;
    use crate::client::Sender as _;
    use crate::load::Load;

    #[test]
    fn patched_batches_are_valid_frames_with_the_right_keys_and_stamps() {
        let load = Load { queues: 3, size_bytes: 5000, headers: 2, ..Load::default() };
        let mut sender = Sender::new(&Topology::new(load, Some("t")), 0, 4096).unwrap();
        let stamp = |sequence| Stamp { address: 1, source: 2, sequence, due_ns: 3 };
        let (mut stamps, mut wire) = ((0..).map(stamp), Vec::new());
        for _ in 0..2 {
            sender.encode(2, || stamps.next().unwrap());
            wire.extend(sender.output());
            sender.advance(sender.output().len());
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
