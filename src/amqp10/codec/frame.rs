//! Protocol headers and frames.

use super::Encode;

pub const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
pub const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
pub const HEAD_BYTES: usize = 8;
/// No peer may ask for smaller frames than this.
pub const MIN_MAX_BYTES: u32 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Amqp = 0,
    Sasl = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadFrame {
    #[error("a frame has {size} bytes, and max-frame-size is {max}")]
    TooLarge { size: u32, max: u32 },
    #[error("a frame of {size} bytes cannot have its body at byte {offset}")]
    Offset { size: u32, offset: usize },
    #[error("a frame of type {0} is not expected here")]
    Kind(u8),
}

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub channel: u16,
    /// Empty in a frame that only keeps the connection alive.
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input` and what follows it, or `None` if it is not all there.
    #[inline(always)]
    pub fn parse(
        input: &'a [u8],
        kind: Kind,
        max: u32,
    ) -> Result<Option<(Self, &'a [u8])>, BadFrame> {
        let Some(&[a, b, c, d, words, found, high, low]) = input.first_chunk() else {
            return Ok(None);
        };
        let (size, offset) = (u32::from_be_bytes([a, b, c, d]), usize::from(words) * 4);
        if size > max {
            return Err(BadFrame::TooLarge { size, max });
        } else if offset < HEAD_BYTES || offset > size as usize {
            return Err(BadFrame::Offset { size, offset });
        } else if found != kind as u8 {
            return Err(BadFrame::Kind(found));
        }
        let channel = u16::from_be_bytes([high, low]);
        let split = input.split_at_checked(size as usize);
        Ok(split.map(|(frame, rest)| (Self { channel, body: &frame[offset..] }, rest)))
    }
}

/// What goes before a frame's body. `size` counts both.
#[inline]
pub fn head(kind: Kind, channel: u16, size: usize) -> [u8; HEAD_BYTES] {
    ((size as u64) << 32 | 2 << 24 | (kind as u64) << 16 | u64::from(channel)).to_be_bytes()
}

pub fn encode(kind: Kind, channel: u16, body: &dyn Encode) -> Vec<u8> {
    let mut frame = Vec::with_capacity(64);
    frame.extend_from_slice(&[0; HEAD_BYTES]);
    body.encode(&mut frame);
    let head = head(kind, channel, frame.len());
    frame[..HEAD_BYTES].copy_from_slice(&head);
    frame
}
