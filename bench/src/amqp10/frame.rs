//! As much of the AMQP 1.0 encoding as a load needs.

use anyhow::{Context, Error, Result, anyhow, ensure};

use crate::client::MAX_FRAME_BYTES;

pub const HEAD_BYTES: usize = 8;
/// For our session's windows, and for credit without a prefetch.
pub const PLENTY: u32 = 1 << 30;

pub const OPEN: u8 = 0x10;
pub const BEGIN: u8 = 0x11;
pub const ATTACH: u8 = 0x12;
pub const FLOW: u8 = 0x13;
pub const TRANSFER: u8 = 0x14;
pub const DISPOSITION: u8 = 0x15;
pub const CLOSE: u8 = 0x18;
pub const ACCEPTED: u8 = 0x24;
pub const SOURCE: u8 = 0x28;
pub const TARGET: u8 = 0x29;
pub const SASL_MECHANISMS: u8 = 0x40;
pub const SASL_INIT: u8 = 0x41;
pub const SASL_OUTCOME: u8 = 0x44;
pub const HEADER: u8 = 0x70;
pub const PROPERTIES: u8 = 0x73;
pub const APPLICATION_PROPERTIES: u8 = 0x74;
pub const DATA: u8 = 0x75;

pub const NULL: &[u8] = &[0x40];
pub const TRUE: &[u8] = &[0x41];
pub const FALSE: &[u8] = &[0x42];
/// The short format codes of values that have a size.
pub const BINARY: u8 = 0xa0;
pub const STRING: u8 = 0xa1;
pub const SYMBOL: u8 = 0xa3;
pub const LIST: u8 = 0xc0;
pub const MAP: u8 = 0xc1;
const WIDE: u8 = 0x10;

pub fn boolean(value: bool) -> &'static [u8] {
    if value { TRUE } else { FALSE }
}

pub fn uint(number: u32) -> [u8; 5] {
    let [a, b, c, d] = number.to_be_bytes();
    [0x70, a, b, c, d]
}

pub fn sized(code: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    match u8::try_from(bytes.len()) {
        Ok(size) => [&[code, size], bytes].concat(),
        Err(_) => [&[code | WIDE][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat(),
    }
}

pub fn compound(code: u8, items: &[&[u8]]) -> Vec<u8> {
    let (bytes, count) = (items.concat(), (items.len() as u32).to_be_bytes());
    sized(code, [&count[if bytes.len() < 255 { 3 } else { 0 }..], &bytes].concat())
}

pub fn described(descriptor: u8, value: &[u8]) -> Vec<u8> {
    [&[0, 0x53, descriptor], value].concat()
}

pub fn composite(descriptor: u8, fields: &[&[u8]]) -> Vec<u8> {
    described(descriptor, &compound(LIST, fields))
}

/// A frame on the only channel.
pub fn encode(descriptor: u8, fields: &[&[u8]], payload: &[u8]) -> Vec<u8> {
    let (body, is_sasl) = (composite(descriptor, fields), descriptor >= SASL_MECHANISMS);
    let size = (HEAD_BYTES + body.len() + payload.len()) as u32;
    [&size.to_be_bytes()[..], &[2, is_sasl.into(), 0, 0], &body, payload].concat()
}

/// Without an address, the link is to the anonymous relay.
pub fn attach(handle: u32, receives: bool, settled: bool, address: Option<&str>) -> Vec<u8> {
    let address = address.map_or(NULL.to_vec(), |address| sized(STRING, address));
    let (source, target) = if receives { (&address[..], NULL) } else { (NULL, &address[..]) };
    let (name, mode) = (sized(STRING, handle.to_string()), [0x50, settled.into()]);
    let ends = [composite(SOURCE, &[source]), composite(TARGET, &[target])];
    let role = boolean(receives);
    encode(
        ATTACH,
        &[&name, &uint(handle), role, &mode, NULL, &ends[0], &ends[1], NULL, NULL, &uint(0)],
        &[],
    )
}

/// A value's format code, and what follows its size.
#[derive(Clone, Copy)]
pub struct Value<'a>(pub u8, pub &'a [u8]);

/// Takes a value that is not described.
#[inline(always)]
fn take_value<'a>(input: &mut &'a [u8]) -> Option<Value<'a>> {
    let code = *input.split_off_first()?;
    let size = match code >> 4 {
        0x4 => 0,
        width @ 0x5..=0x9 => 1 << (width - 5),
        0xa | 0xc | 0xe => usize::from(*input.split_off_first()?),
        0xb | 0xd | 0xf => u32::from_be_bytes(input.split_off(..4)?.try_into().ok()?) as usize,
        _ => return None,
    };
    Some(Value(code, input.split_off(..size)?))
}

#[inline(always)]
pub fn take_descriptor(input: &mut &[u8]) -> Option<u8> {
    let [0, 0x53, descriptor, ref rest @ ..] = **input else { return None };
    *input = rest;
    Some(descriptor)
}

/// The size of the data section in a message's first frame, and as much of it as is there.
#[inline(always)]
pub fn data(mut message: &[u8]) -> Option<(usize, &[u8])> {
    while take_descriptor(&mut message)? != DATA {
        take_value(&mut message)?;
    }
    match *message {
        [BINARY, size, ref rest @ ..] => Some((size.into(), rest)),
        [_, a, b, c, d, ref rest @ ..] => Some((u32::from_be_bytes([a, b, c, d]) as usize, rest)),
        _ => None,
    }
}

impl<'a> Value<'a> {
    /// What a list or a map holds.
    #[inline(always)]
    pub fn items(self) -> Fields<'a> {
        Fields(self.1.get(if self.0 & WIDE == 0 { 1 } else { 4 }..).unwrap_or_default())
    }
}

/// A field that is missing reads as null.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    /// A descriptor is passed over.
    #[inline(always)]
    pub fn value(&mut self) -> Value<'a> {
        take_descriptor(&mut self.0);
        take_value(&mut self.0).unwrap_or(Value(NULL[0], &[]))
    }

    /// An unsigned number or a boolean.
    #[inline(always)]
    pub fn number(&mut self) -> Option<u32> {
        match self.value() {
            Value(0x42 | 0x43, _) => Some(0),
            Value(0x41, _) => Some(1),
            Value(_, &[number]) => Some(number.into()),
            Value(_, &[a, b, c, d]) => Some(u32::from_be_bytes([a, b, c, d])),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn pass(&mut self, count: usize) -> &mut Self {
        for _ in 0..count {
            self.value();
        }
        self
    }
}

pub struct Frame<'a> {
    /// `None` for an empty frame.
    pub descriptor: Option<u8>,
    pub fields: Fields<'a>,
    pub payload: &'a [u8],
}

#[inline(always)]
pub fn length(head: &[u8; HEAD_BYTES]) -> Result<usize> {
    let (size, offset) =
        (u32::from_be_bytes([head[0], head[1], head[2], head[3]]) as usize, head[4]);
    let is_sane = offset >= 2 && (usize::from(offset) * 4..=MAX_FRAME_BYTES).contains(&size);
    ensure!(is_sane, "the broker sent something that is not AMQP 1.0");
    Ok(size)
}

/// Takes the next frame, if it is all there.
#[inline(always)]
pub fn take<'a>(input: &mut &'a [u8]) -> Result<Option<Frame<'a>>> {
    let Some(head) = input.first_chunk() else { return Ok(None) };
    let offset = usize::from(head[4]) * 4;
    let Some(bytes) = input.split_off(..length(head)?) else { return Ok(None) };
    let mut payload = &bytes[offset..];
    if payload.is_empty() {
        return Ok(Some(Frame { descriptor: None, fields: Fields(payload), payload }));
    }
    let body = take_descriptor(&mut payload).zip(take_value(&mut payload));
    let (descriptor, list) = body.context("the broker sent a malformed frame")?;
    Ok(Some(Frame { descriptor: Some(descriptor), fields: list.items(), payload }))
}

/// For a frame that ends something or refuses a message: shows the texts of its error.
#[cold]
pub fn unexpected(descriptor: u8, fields: Fields) -> Error {
    fn texts(mut fields: Fields, depth: u8, found: &mut Vec<String>) {
        for _ in 0..8 {
            match fields.value() {
                Value(code, text) if matches!(code & !WIDE, STRING | SYMBOL) => {
                    found.push(String::from_utf8_lossy(text).into())
                }
                list @ Value(code, _) if code & !WIDE == LIST && depth < 2 => {
                    texts(list.items(), depth + 1, found)
                }
                _ => {}
            }
        }
    }
    let mut found = Vec::new();
    texts(fields, 0, &mut found);
    let what = match descriptor {
        DISPOSITION => "did not accept a message",
        0x16 => "closed a link",
        0x17 => "ended the session",
        CLOSE => "closed the connection",
        _ => "sent an unexpected frame",
    };
    anyhow!("the broker {what}: {:?}", found.join(": "))
}
