//! Single values, between 1.0's types and the engine's, which are those of 0-9-1.

use leveret_shards::value::{Table, Text, Value};
use uuid::Uuid;

use crate::amqp10::codec::{
    Binary, Encode, Item, Null, Scalar, Timestamp, code, compound, sized_head,
};

/// The longest name that a table can hold.
pub const MAX_NAME_BYTES: usize = 255;

/// `None` if 0-9-1 has nothing like it. The item must have been checked, which bounds its depth.
pub fn value(item: Item<'_>) -> Option<Value<'_>> {
    let Ok(scalar) = item.scalar() else {
        return if item.is_map() {
            Some(Value::Table(table(item)))
        } else {
            let elements = item.elements().ok()?.map_while(Result::ok);
            Some(Value::Array(elements.filter_map(value).collect()))
        };
    };
    Some(match scalar {
        Scalar::Null => Value::Void,
        Scalar::Bool(flag) => Value::Bool(flag),
        Scalar::U8(number) => Value::U8(number),
        Scalar::U16(number) => Value::U16(number),
        Scalar::U32(number) => Value::U32(number),
        Scalar::U64(number) => {
            number.try_into().map_or_else(|_| Value::String(digits(number)), Value::I64)
        }
        Scalar::I8(number) => Value::I8(number),
        Scalar::I16(number) => Value::I16(number),
        Scalar::I32(number) => Value::I32(number),
        Scalar::I64(number) => Value::I64(number),
        Scalar::F32(number) => Value::F32(number),
        Scalar::F64(number) => Value::F64(number),
        Scalar::Timestamp(_) => Value::Timestamp(seconds(item)?),
        Scalar::Binary(bytes) => Value::Bytes(bytes.into()),
        Scalar::Uuid(_) | Scalar::String(_) | Scalar::Symbol(_) => Value::String(id(item)?),
        Scalar::Opaque => return None,
    })
}

/// The entries of a map that a table can hold.
pub fn table(map: Item<'_>) -> Table<'_> {
    Table(map.entries().filter_map(|(key, item)| Some((name(key)?.into(), value(item)?))).collect())
}

pub fn name(key: Item<'_>) -> Option<&[u8]> {
    key.text().filter(|name| name.len() <= MAX_NAME_BYTES)
}

/// A message id or a correlation id as text.
pub fn id(item: Item<'_>) -> Option<Text<'_>> {
    match item.scalar().ok()? {
        Scalar::String(text) | Scalar::Symbol(text) | Scalar::Binary(text) => Some(text.into()),
        Scalar::U64(number) => Some(digits(number)),
        Scalar::Uuid(bytes) => Some(Uuid::from_bytes(bytes).urn().to_string().into_bytes().into()),
        _ => None,
    }
}

pub fn digits(number: u64) -> Text<'static> {
    number.to_string().into_bytes().into()
}

pub fn seconds(timestamp: Item) -> Option<u64> {
    Some(u64::try_from(timestamp.integer()?).ok()? / 1000)
}

pub fn timestamp(seconds: u64) -> Timestamp {
    Timestamp(seconds.saturating_mul(1000).try_into().unwrap_or(i64::MAX))
}

/// A string, or binary if it is not UTF-8.
pub struct Loose<'a>(pub &'a [u8]);

impl Encode for Loose<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        let is_text = self.0.is_ascii() || str::from_utf8(self.0).is_ok();
        sized_head(out, if is_text { code::STRING_8 } else { code::BINARY_8 }, self.0.len());
        out.extend_from_slice(self.0);
    }
}

/// An id that is a UUID if it is spelled as [`id`] spells one.
pub struct Id<'a>(pub &'a [u8]);

impl Encode for Id<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        let is_urn = self.0.starts_with(b"urn:uuid:");
        match is_urn.then(|| Uuid::try_parse_ascii(self.0).ok()).flatten() {
            Some(uuid) => Item { code: code::UUID, bytes: uuid.as_bytes() }.encode(out),
            None => Loose(self.0).encode(out),
        }
    }
}

impl Encode for Value<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Void => Null.encode(out),
            Self::Bool(flag) => flag.encode(out),
            Self::I8(number) => number.encode(out),
            Self::U8(number) => number.encode(out),
            Self::I16(number) => number.encode(out),
            Self::U16(number) => number.encode(out),
            Self::I32(number) => number.encode(out),
            Self::U32(number) => number.encode(out),
            Self::I64(number) => number.encode(out),
            Self::F32(number) => number.encode(out),
            Self::F64(number) => number.encode(out),
            Self::Decimal { scale, digits } => {
                (f64::from(*digits) / 10_f64.powi((*scale).into())).encode(out);
            }
            Self::Timestamp(seconds) => timestamp(*seconds).encode(out),
            Self::String(text) => Loose(text).encode(out),
            Self::Bytes(bytes) => Binary(bytes).encode(out),
            Self::Array(items) => compound(out, code::LIST_8, |out| {
                items.iter().for_each(|item| item.encode(out));
                items.len()
            }),
            Self::Table(table) => table.encode(out),
        }
    }
}

impl Encode for Table<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        compound(out, code::MAP_8, |out| {
            for (name, value) in &self.0 {
                Loose(name).encode(out);
                value.encode(out);
            }
            2 * self.0.len()
        });
    }
}
