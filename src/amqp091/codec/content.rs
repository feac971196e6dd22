//! Content: the header and body frames that carry a message, and the method that delivers one.

use bytes::{Bytes, BytesMut};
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
    /// Writes a `basic.deliver`. This is the hot path, so it goes without a method writer.
    #[inline]
    pub fn deliver(&mut self, consumer_tag: &[u8], tag: u64, redelivered: bool, to: &Envelope) {
        let size = 16 + consumer_tag.len() + to.exchange.len() + to.routing_key.len();
        let head = Head { kind: Kind::Method, channel: self.channel, size }.to_bytes();
        let out = &mut self.output.buffer;
        put::<12>(out, [&head, &ids::BASIC_DELIVER.0.to_be_bytes(), &[consumer_tag.len() as u8]]);
        out.extend_from_slice(consumer_tag);
        put::<10>(out, [&tag.to_be_bytes(), &[redelivered.into()], &[to.exchange.len() as u8]]);
        out.extend_from_slice(to.exchange);
        out.extend_from_slice(&[to.routing_key.len() as u8]);
        out.extend_from_slice(to.routing_key);
        out.extend_from_slice(&[frame::END]);
    }

    /// Writes the message's body, after a header with these properties.
    #[inline]
    pub fn content(&mut self, message: &Message, properties: &[u8]) {
        let body = message.body();
        let size = HEADER_BYTES + properties.len();
        let head = Head { kind: Kind::Header, channel: self.channel, size }.to_bytes();
        let class_and_weight = (u32::from(ids::BASIC_CLASS) << 16).to_be_bytes();
        let out = &mut self.output.buffer;
        put::<19>(out, [&head, &class_and_weight, &(body.len() as u64).to_be_bytes()]);
        out.extend_from_slice(properties);
        out.extend_from_slice(&[frame::END]);

        let mut rest = body;
        while !rest.is_empty() {
            let size = rest.len().min(self.frame_max as usize - frame::OVERHEAD_BYTES);
            let piece;
            (piece, rest) = rest.split_at(size);
            let head = Head { kind: Kind::Body, channel: self.channel, size };
            self.output.buffer.extend_from_slice(&head.to_bytes());
            if size < Output::SPLICE_BYTES {
                self.output.buffer.extend_from_slice(piece);
            } else {
                self.output.splice(Bytes::from_owner(message.clone()).slice_ref(piece));
            }
            self.output.buffer.extend_from_slice(&[frame::END]);
        }
    }
}

/// Joins fields whose sizes add up to `N`, so that they cost one check for room.
#[inline(always)]
fn put<const N: usize>(out: &mut BytesMut, fields: [&[u8]; 3]) {
    let (mut joined, mut at) = ([0; N], 0);
    for field in fields {
        joined[at..at + field.len()].copy_from_slice(field);
        at += field.len();
    }
    debug_assert_eq!(at, N);
    out.extend_from_slice(&joined);
}
