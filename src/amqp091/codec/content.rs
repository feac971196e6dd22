//! Content: the header and body frames that carry a message, and the method that delivers one.

use bytes::Bytes;
use leveret_shards::message::{Envelope, Message};

use super::frame::{self, Head, Kind};
use super::ids;
use super::reader::{Reader, Result};
use crate::output::Output;

/// A content header's payload before its properties.
const HEADER_BYTES: usize = 12;

#[derive(Clone, Copy, Debug)]
pub struct Header<'a> {
    pub class: u16,
    pub body_size: u64,
    pub properties: &'a [u8],
}

impl<'a> Header<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self> {
        let mut reader = Reader(payload);
        let (class, _weight, body_size) = (reader.short()?, reader.short()?, reader.long_long()?);
        Ok(Self { class, body_size, properties: reader.0 })
    }
}

/// Writes one channel's frames.
pub struct ContentWriter<'a> {
    pub output: &'a mut Output,
    pub channel: u16,
    pub frame_max: u32,
}

impl ContentWriter<'_> {
    /// Properties cannot span frames.
    pub fn max_properties_bytes(&self) -> usize {
        max_properties_bytes(self.frame_max)
    }

    /// Writes a `basic.deliver`. This is the hot path, so it goes without a method writer.
    #[inline(always)]
    pub fn deliver(&mut self, consumer_tag: &[u8], tag: u64, redelivered: bool, to: &Envelope) {
        let size = 16 + consumer_tag.len() + to.exchange.len() + to.routing_key.len();
        self.output.put([
            &Head { kind: Kind::Method, channel: self.channel, size }.to_bytes(),
            &ids::BASIC_DELIVER.0.to_be_bytes(),
            &[consumer_tag.len() as u8],
            consumer_tag,
            &tag.to_be_bytes(),
            &[redelivered.into(), to.exchange.len() as u8],
            to.exchange,
            &[to.routing_key.len() as u8],
            to.routing_key,
            &[frame::END],
        ]);
    }

    /// Writes the message's body, after a header with these properties.
    #[inline(always)]
    pub fn content(&mut self, message: &Message, properties: &[u8]) {
        let mut body = message.body();
        let size = HEADER_BYTES + properties.len();
        let class_and_weight = u32::from(ids::BASIC_CLASS) << 16;
        self.output.put([
            &Head { kind: Kind::Header, channel: self.channel, size }.to_bytes(),
            &class_and_weight.to_be_bytes(),
            &(body.len() as u64).to_be_bytes(),
            properties,
            &[frame::END],
        ]);
        while !body.is_empty() {
            let size = body.len().min(self.frame_max as usize - frame::OVERHEAD_BYTES);
            let piece;
            (piece, body) = body.split_at(size);
            let head = Head { kind: Kind::Body, channel: self.channel, size }.to_bytes();
            if size < Output::SPLICE_BYTES {
                self.output.put([&head, piece, &[frame::END]]);
            } else {
                self.output.put([&head]);
                self.output.splice(Bytes::from_owner(message.clone()).slice_ref(piece));
                self.output.put([&[frame::END]]);
            }
        }
    }
}

/// Properties cannot span frames.
pub fn max_properties_bytes(frame_max: u32) -> usize {
    frame_max as usize - frame::OVERHEAD_BYTES - HEADER_BYTES
}
