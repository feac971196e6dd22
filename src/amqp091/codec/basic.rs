//! A message's properties all at once, for conversion from and to another protocol.

use bytes::{BufMut, BytesMut};
use leveret_shards::value::{Table, Text, Value};

use super::properties::*;
use super::{Reader, table};

/// Room for a header in which the broker counts something.
pub const COUNT_HEADER_BYTES: usize = 32;

pub const TEXTS: [(&str, Flag); 10] = [
    ("content_type", CONTENT_TYPE),
    ("content_encoding", CONTENT_ENCODING),
    ("correlation_id", CORRELATION_ID),
    ("reply_to", REPLY_TO),
    ("expiration", EXPIRATION),
    ("message_id", MESSAGE_ID),
    ("type", TYPE),
    ("user_id", USER_ID),
    ("app_id", APP_ID),
    ("cluster_id", CLUSTER_ID),
];

#[derive(Debug, Default)]
pub struct Basic<'a> {
    pub content_type: Option<&'a [u8]>,
    pub content_encoding: Option<&'a [u8]>,
    pub headers: Table<'a>,
    pub delivery_mode: Option<u8>,
    pub priority: Option<u8>,
    pub correlation_id: Option<&'a [u8]>,
    pub reply_to: Option<&'a [u8]>,
    pub expiration: Option<&'a [u8]>,
    pub message_id: Option<&'a [u8]>,
    pub timestamp: Option<u64>,
    pub kind: Option<&'a [u8]>,
    pub user_id: Option<&'a [u8]>,
    pub app_id: Option<&'a [u8]>,
    pub cluster_id: Option<&'a [u8]>,
}

impl<'a> Basic<'a> {
    /// For properties that were checked when they were published.
    pub fn parse(properties: &'a [u8]) -> Self {
        let mut basic = Self::default();
        let checked = visit(properties, |flag, encoded| match flag {
            HEADERS => basic.headers = Reader(encoded).table().unwrap_or_default(),
            DELIVERY_MODE => basic.delivery_mode = Some(encoded[0]),
            PRIORITY => basic.priority = Some(encoded[0]),
            TIMESTAMP => basic.timestamp = Reader(encoded).long_long().ok(),
            _ => basic.text(flag).into_iter().for_each(|text| *text = Some(&encoded[1..])),
        });
        checked.map_or_else(|_| Self::default(), |()| basic)
    }

    /// Leaves out the largest headers, and says how many, if all would not fit in `max_bytes`.
    pub fn encode_within(mut self, max_bytes: usize) -> BytesMut {
        let whole = self.encode();
        if whole.len() <= max_bytes {
            return whole;
        }
        let mut excess = whole.len() - max_bytes + COUNT_HEADER_BYTES;
        let mut scratch = BytesMut::new();
        let mut size = |(name, value): &(Text, Value)| {
            scratch.clear();
            table::encode_value(value, &mut scratch);
            1 + name.len() + scratch.len()
        };
        self.headers.0.sort_by_cached_key(&mut size);
        let mut omitted = 0;
        while let Some(largest) = self.headers.0.pop_if(|_| excess > 0) {
            excess = excess.saturating_sub(size(&largest));
            omitted += 1;
        }
        self.headers.set("x-omitted-headers", Value::I64(omitted));
        self.encode()
    }

    /// Text of more than 255 bytes is left out.
    pub fn encode(&mut self) -> BytesMut {
        let (mut out, mut flags): (_, Flag) = (BytesMut::with_capacity(256), 0);
        out.put_u16(flags);
        for flag in (0..Flag::BITS).rev().map(|bit| 1 << bit) {
            let before = out.len();
            match (flag, self.text(flag).and_then(|text| *text)) {
                (_, Some(text)) if text.len() <= u8::MAX.into() => {
                    table::put_short_string(text, &mut out)
                }
                (HEADERS, _) if !self.headers.0.is_empty() => {
                    table::encode(&self.headers, &mut out)
                }
                (DELIVERY_MODE, _) => out.extend(self.delivery_mode),
                (PRIORITY, _) => out.extend(self.priority),
                (TIMESTAMP, _) => out.extend(self.timestamp.into_iter().flat_map(u64::to_be_bytes)),
                _ => {}
            }
            flags |= if out.len() > before { flag } else { 0 };
        }
        out[..2].copy_from_slice(&flags.to_be_bytes());
        out
    }

    /// One of the properties in [`TEXTS`].
    pub fn text_named(&mut self, name: &str) -> Option<&mut Option<&'a [u8]>> {
        self.text(TEXTS.iter().find(|(known, _)| *known == name)?.1)
    }

    fn text(&mut self, flag: Flag) -> Option<&mut Option<&'a [u8]>> {
        Some(match flag {
            CONTENT_TYPE => &mut self.content_type,
            CONTENT_ENCODING => &mut self.content_encoding,
            CORRELATION_ID => &mut self.correlation_id,
            REPLY_TO => &mut self.reply_to,
            EXPIRATION => &mut self.expiration,
            MESSAGE_ID => &mut self.message_id,
            TYPE => &mut self.kind,
            USER_ID => &mut self.user_id,
            APP_ID => &mut self.app_id,
            CLUSTER_ID => &mut self.cluster_id,
            _ => return None,
        })
    }
}
