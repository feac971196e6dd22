//! Finds frames in a stream of bytes.

use super::ids::MethodId;
use super::reader::{Malformed, Reader, Result};

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";
pub const HEAD_BYTES: usize = 7;
/// What a frame adds to its payload.
pub const OVERHEAD_BYTES: usize = HEAD_BYTES + 1;
pub const END: u8 = 0xCE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub kind: Kind,
    pub channel: u16,
    pub size: usize,
}

impl Head {
    /// The head at the start of `input`, once all of it is there.
    #[inline(always)]
    pub fn parse(input: &[u8], frame_max: u32) -> Result<Option<Self>> {
        let Some(&[kind, c0, c1, s0, s1, s2, s3]) = input.first_chunk() else { return Ok(None) };
        let kind = match kind {
            1 => Kind::Method,
            2 => Kind::Header,
            3 => Kind::Body,
            8 => Kind::Heartbeat,
            other => return Err(Malformed::FrameType(other)),
        };
        // Some clients leave the overhead out of their sums, and RabbitMQ lets them.
        let size = u32::from_be_bytes([s0, s1, s2, s3]);
        if size > frame_max {
            return Err(Malformed::FrameSize { size, max: frame_max });
        }
        Ok(Some(Self { kind, channel: u16::from_be_bytes([c0, c1]), size: size as usize }))
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; HEAD_BYTES] {
        let ([c0, c1], [s0, s1, s2, s3]) =
            (self.channel.to_be_bytes(), (self.size as u32).to_be_bytes());
        [self.kind as u8, c0, c1, s0, s1, s2, s3]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub kind: Kind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input` and what follows it, once all of the frame is there.
    #[inline(always)]
    pub fn parse(input: &'a [u8], frame_max: u32) -> Result<Option<(Self, &'a [u8])>> {
        let Some(Head { kind, channel, size }) = Head::parse(input, frame_max)? else {
            return Ok(None);
        };
        match input[HEAD_BYTES..].split_at_checked(size) {
            Some((payload, [END, rest @ ..])) => Ok(Some((Self { kind, channel, payload }, rest))),
            Some((_, [other, ..])) => Err(Malformed::FrameEnd(*other)),
            _ => Ok(None),
        }
    }

    /// [`MethodId::NONE`] unless this is a method frame.
    #[inline]
    pub fn method_id(&self) -> MethodId {
        let id = Reader(self.payload).long().ok().filter(|_| self.kind == Kind::Method);
        id.map_or(MethodId::NONE, MethodId)
    }
}
