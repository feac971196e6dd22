//! Writes method frames, one field after another.

use bytes::{BufMut, BytesMut};
use leveret_shards::value::Table;

use super::frame::{self, Head, Kind};
use super::ids::MethodId;
use super::table;

/// A method frame, which is finished when this is dropped.
pub struct MethodWriter<'a> {
    out: &'a mut BytesMut,
    start: usize,
    channel: u16,
}

impl<'a> MethodWriter<'a> {
    pub fn new(out: &'a mut BytesMut, channel: u16, id: MethodId) -> Self {
        // One allocation is then enough for most methods.
        out.reserve(64);
        let start = out.len();
        out.put_bytes(0, frame::HEAD_BYTES);
        out.put_u32(id.0);
        Self { out, start, channel }
    }

    pub fn octet(self, value: impl Into<u8>) -> Self {
        self.out.put_u8(value.into());
        self
    }

    pub fn short(self, value: u16) -> Self {
        self.out.put_u16(value);
        self
    }

    /// A count beyond the field's range shows as its largest value.
    pub fn long(self, value: impl TryInto<u32>) -> Self {
        self.out.put_u32(value.try_into().unwrap_or(u32::MAX));
        self
    }

    pub fn long_long(self, value: u64) -> Self {
        self.out.put_u64(value);
        self
    }

    pub fn short_string(self, text: impl AsRef<[u8]>) -> Self {
        table::put_short_string(text.as_ref(), self.out);
        self
    }

    pub fn long_string(self, text: &str) -> Self {
        table::sized(self.out, |out| out.put_slice(text.as_bytes()));
        self
    }

    pub fn table(self, fields: &Table) -> Self {
        table::encode(fields, self.out);
        self
    }
}

impl Drop for MethodWriter<'_> {
    fn drop(&mut self) {
        let payload = self.start + frame::HEAD_BYTES;
        let head =
            Head { kind: Kind::Method, channel: self.channel, size: self.out.len() - payload };
        self.out[self.start..payload].copy_from_slice(&head.to_bytes());
        self.out.put_u8(frame::END);
    }
}

pub fn heartbeat(out: &mut BytesMut) {
    out.put_slice(&Head { kind: Kind::Heartbeat, channel: 0, size: 0 }.to_bytes());
    out.put_u8(frame::END);
}
