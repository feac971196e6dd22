//! A message's properties. They stay encoded: these functions look at them or change a few.

use bytes::{BufMut, BytesMut};
use leveret_shards::message::{Envelope, PropertiesCodec, Property};
use leveret_shards::value::{Table, Value};

use super::reader::{Malformed, Reader, Result};
use super::table;

/// A property's bit in the flags. Properties follow the flags from the highest bit down.
pub type Flag = u16;

pub const CONTENT_TYPE: Flag = 1 << 15;
pub const CONTENT_ENCODING: Flag = 1 << 14;
pub const HEADERS: Flag = 1 << 13;
pub const DELIVERY_MODE: Flag = 1 << 12;
pub const PRIORITY: Flag = 1 << 11;
pub const CORRELATION_ID: Flag = 1 << 10;
pub const REPLY_TO: Flag = 1 << 9;
pub const EXPIRATION: Flag = 1 << 8;
pub const MESSAGE_ID: Flag = 1 << 7;
pub const TIMESTAMP: Flag = 1 << 6;
pub const TYPE: Flag = 1 << 5;
pub const USER_ID: Flag = 1 << 4;
pub const APP_ID: Flag = 1 << 3;
pub const CLUSTER_ID: Flag = 1 << 2;
const UNASSIGNED: Flag = 0b11;

/// What the broker acts on when a message is published.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary<'a> {
    pub persistent: bool,
    pub priority: u8,
    pub expiration: Option<&'a [u8]>,
    pub user_id: Option<&'a [u8]>,
    pub reply_to: Option<&'a [u8]>,
    pub copies: Copies,
}

/// What the `CC` and `BCC` headers are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Copies {
    pub has_any: bool,
    pub has_bcc: bool,
    /// Whether one of them is not an array.
    pub is_malformed: bool,
}

impl Copies {
    fn of(headers: &[u8]) -> Result<Self> {
        let mut copies = Self::default();
        table::visit(headers, |name, value| {
            if matches!(name, b"CC" | b"BCC") {
                copies.has_any = true;
                copies.has_bcc |= name == b"BCC";
                copies.is_malformed |= !matches!(value, Value::Array(_));
            }
        })?;
        Ok(copies)
    }
}

impl<'a> Summary<'a> {
    /// Also checks that all of the properties are well formed.
    #[inline(always)]
    pub fn of(properties: &'a [u8]) -> Result<Self> {
        let (mut summary, mut headers) = (Self::default(), None);
        visit(properties, |flag, encoded| match flag {
            HEADERS => headers = Some(&encoded[4..]),
            DELIVERY_MODE => summary.persistent = encoded == [2],
            PRIORITY => summary.priority = encoded[0],
            EXPIRATION => summary.expiration = Some(&encoded[1..]),
            USER_ID => summary.user_id = Some(&encoded[1..]),
            REPLY_TO => summary.reply_to = Some(&encoded[1..]),
            _ => {}
        })?;
        if let Some(headers) = headers {
            summary.copies = Copies::of(headers)?;
        }
        Ok(summary)
    }
}

/// Shows `visit` each property that is present, with its length if it has one.
#[inline(always)]
pub(super) fn visit<'a>(properties: &'a [u8], mut visit: impl FnMut(Flag, &'a [u8])) -> Result<()> {
    let mut reader = Reader(properties);
    let mut flags = reader.short()?;
    if flags & UNASSIGNED != 0 {
        return Err(Malformed::PropertyFlags);
    }
    while flags != 0 {
        let flag = 1 << flags.ilog2();
        flags ^= flag;
        let mut ahead = reader;
        let size = match flag {
            HEADERS => 4 + ahead.long()? as usize,
            DELIVERY_MODE | PRIORITY => 1,
            TIMESTAMP => 8,
            _ => 1 + usize::from(ahead.octet()?),
        };
        visit(flag, reader.bytes(size)?);
    }
    reader.finish()
}

/// One of a set of properties that was checked when it was published.
fn find(properties: &[u8], wanted: Flag) -> Option<&[u8]> {
    let mut found = None;
    let checked = visit(properties, |flag, encoded| {
        if flag == wanted {
            found = Some(encoded);
        }
    });
    checked.ok().and(found)
}

/// The headers of properties that were checked when they were published.
pub fn headers(properties: &[u8]) -> Table<'_> {
    find(properties, HEADERS).and_then(|table| Reader(table).table().ok()).unwrap_or_default()
}

/// A new value for one property.
#[derive(Clone, Copy, Debug)]
pub enum Edit<'a> {
    Headers(&'a Table<'a>),
    ReplyTo(&'a str),
    NoExpiration,
}

/// Checked properties with these edits made, and all else as it was.
pub fn edit(properties: &[u8], edits: &[Edit]) -> Vec<u8> {
    let mut old = [None; Flag::BITS as usize];
    visit(properties, |flag, encoded| old[flag.ilog2() as usize] = Some(encoded))
        .expect("they were checked when they were published");
    let mut out = BytesMut::with_capacity(properties.len() + 512);
    let mut flags: Flag = 0;
    out.put_u16(flags);
    for (bit, encoded) in old.into_iter().enumerate().rev() {
        let (flag, before) = (1 << bit, out.len());
        let applies = |edit: &&Edit| match edit {
            Edit::Headers(_) => flag == HEADERS,
            Edit::ReplyTo(_) => flag == REPLY_TO,
            Edit::NoExpiration => flag == EXPIRATION,
        };
        match edits.iter().find(applies) {
            Some(Edit::Headers(headers)) => table::encode(headers, &mut out),
            Some(Edit::ReplyTo(address)) => table::put_short_string(address.as_bytes(), &mut out),
            Some(Edit::NoExpiration) => {}
            None => out.put_slice(encoded.unwrap_or_default()),
        }
        flags |= if out.len() > before { flag } else { 0 };
    }
    out[..2].copy_from_slice(&flags.to_be_bytes());
    out.into()
}

/// Lets the engine work with properties in this encoding.
pub struct BasicProperties;

impl PropertiesCodec for BasicProperties {
    fn headers<'a>(&self, envelope: &Envelope<'a>) -> Table<'a> {
        headers(envelope.properties)
    }

    fn property<'a>(&self, envelope: &Envelope<'a>, property: Property) -> Option<Value<'a>> {
        let text = |flag| Some(Value::string(&find(envelope.properties, flag)?[1..]));
        match property {
            Property::MessageId => text(MESSAGE_ID),
            Property::CorrelationId => text(CORRELATION_ID),
            Property::Expiration => text(EXPIRATION),
            Property::Timestamp => {
                Reader(find(envelope.properties, TIMESTAMP)?).long_long().ok().map(Value::Timestamp)
            }
        }
    }

    fn rewrite(&self, envelope: &Envelope, headers: &Table, keep_expiration: bool) -> Vec<u8> {
        let edits = [Edit::Headers(headers), Edit::NoExpiration];
        edit(envelope.properties, if keep_expiration { &edits[..1] } else { &edits })
    }
}
