//! Frames: split in place for the hot path, and through `amq-protocol` for everything else.

use std::fmt;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame, parse_frame};
use amq_protocol::protocol::{AMQPClass, basic, channel, connection};
use anyhow::{Error, Result, anyhow, ensure};

use crate::client::MAX_FRAME_BYTES;

/// The one channel that each connection uses.
pub const CHANNEL: u16 = 1;

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;
pub const END: u8 = 0xCE;
pub const PREFIX_BYTES: usize = 7;
pub const OVERHEAD_BYTES: usize = PREFIX_BYTES + 1;

pub const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];
pub const BASIC_GET_OK: [u8; 4] = [0, 60, 0, 71];
pub const BASIC_ACK: [u8; 4] = [0, 60, 0, 80];
pub const BASIC_REJECT: [u8; 4] = [0, 60, 0, 90];
pub const TX_COMMIT_OK: [u8; 4] = [0, 90, 0, 21];

pub struct Frame<'a> {
    pub kind: u8,
    pub payload: &'a [u8],
    /// The whole frame.
    pub bytes: &'a [u8],
}

#[derive(Debug)]
pub struct ChannelClosed(channel::Close);

impl ChannelClosed {
    /// PRECONDITION_FAILED, which brokers use for a message that is too large, or the standard's CONTENT_TOO_LARGE.
    pub fn may_refuse_size(&self) -> bool {
        matches!(self.0.reply_code, 406 | 311)
    }
}

impl fmt::Display for ChannelClosed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "the broker closed the channel: {} {:?}",
            self.0.reply_code,
            self.0.reply_text.as_str()
        )
    }
}

impl std::error::Error for ChannelClosed {}

/// The length of the whole frame that starts with `prefix`.
#[inline]
pub fn length(prefix: &[u8; PREFIX_BYTES]) -> Result<usize> {
    let length =
        u32::from_be_bytes([prefix[3], prefix[4], prefix[5], prefix[6]]) as usize + OVERHEAD_BYTES;
    ensure!(
        length <= MAX_FRAME_BYTES,
        "the answer is not AMQP 0-9-1, or its frame is larger than agreed"
    );
    Ok(length)
}

/// Takes the first frame off `input`, if all of it is there.
#[inline(always)]
pub fn take<'a>(input: &mut &'a [u8]) -> Result<Option<Frame<'a>>> {
    let Some(prefix) = input.first_chunk() else { return Ok(None) };
    let Some((bytes, rest)) = input.split_at_checked(length(prefix)?) else { return Ok(None) };
    ensure!(bytes[bytes.len() - 1] == END, "the broker sent a frame without its end marker");
    *input = rest;
    Ok(Some(Frame { kind: prefix[0], payload: &bytes[PREFIX_BYTES..bytes.len() - 1], bytes }))
}

pub fn encode(frame: &AMQPFrame) -> Result<Vec<u8>> {
    let written = gen_frame(frame)(WriteContext::from(Vec::new()));
    Ok(written.map_err(|error| anyhow!("cannot encode a frame: {error}"))?.into_inner().0)
}

pub fn encode_method(method: AMQPClass) -> Result<Vec<u8>> {
    let channel = if matches!(method, AMQPClass::Connection(_)) { 0 } else { CHANNEL };
    encode(&AMQPFrame::Method(channel, method))
}

/// The frames of one message, and where its body starts.
pub fn encode_message(
    publish: basic::Publish,
    properties: basic::AMQPProperties,
    body: &[u8],
    frame_max: usize,
) -> Result<(Vec<u8>, usize)> {
    let header =
        AMQPContentHeader { class_id: basic::CLASS_ID, body_size: body.len() as u64, properties };
    let header = encode(&AMQPFrame::Header(CHANNEL, header))?;
    ensure!(
        header.len() <= frame_max,
        "the headers do not fit the broker's frame_max of {frame_max}"
    );
    let mut message = encode_method(AMQPClass::Basic(basic::AMQPMethod::Publish(publish)))?;
    message.extend(header);
    let body_offset = message.len() + PREFIX_BYTES;
    for part in body.chunks(frame_max - OVERHEAD_BYTES) {
        message.extend(encode(&AMQPFrame::Body(CHANNEL, part.to_vec()))?);
    }
    Ok((message, body_offset))
}

pub fn goodbye() -> AMQPClass {
    let close =
        connection::Close { reply_code: 200, reply_text: "done".into(), class_id: 0, method_id: 0 };
    AMQPClass::Connection(connection::AMQPMethod::Close(close))
}

pub fn is_goodbye_answer(method: &AMQPClass) -> bool {
    matches!(method, AMQPClass::Connection(connection::AMQPMethod::CloseOk(_)))
}

/// Decodes a whole method frame. Methods with which a broker ends or spoils a run become errors.
pub fn decode_method(bytes: &[u8]) -> Result<AMQPClass> {
    let Ok((_, AMQPFrame::Method(_, method))) = parse_frame(bytes) else {
        return Err(anyhow!("the broker sent a malformed or misplaced frame of type {}", bytes[0]));
    };
    Err(match method {
        AMQPClass::Connection(connection::AMQPMethod::Close(close)) => {
            anyhow!(
                "the broker closed the connection: {} {:?}",
                close.reply_code,
                close.reply_text.as_str()
            )
        }
        AMQPClass::Channel(channel::AMQPMethod::Close(close)) => ChannelClosed(close).into(),
        AMQPClass::Connection(connection::AMQPMethod::Blocked(blocked)) => {
            anyhow!("the broker blocked publishing: {:?}", blocked.reason.as_str())
        }
        AMQPClass::Basic(basic::AMQPMethod::Cancel(_)) => {
            anyhow!("the broker cancelled a consumer")
        }
        AMQPClass::Basic(basic::AMQPMethod::Nack(_)) => {
            anyhow!("the broker refused a message with basic.nack")
        }
        method => return Ok(method),
    })
}

pub fn unexpected(method: &AMQPClass) -> Error {
    anyhow!("the broker sent an unexpected {method:?}")
}
