//! Field tables, with RabbitMQ's type letters.

use bytes::{BufMut, BytesMut};
use leveret_shards::value::{Table, Value};

use super::reader::{Malformed, Reader, Result};

pub const MAX_DEPTH: usize = 128;

impl<'a> Reader<'a> {
    pub fn table(&mut self) -> Result<Table<'a>> {
        decode(self.long_string()?)
    }
}

/// Decodes a table's fields, which have no length before them.
pub fn decode(fields: &[u8]) -> Result<Table<'_>> {
    decode_at(fields, 0)
}

/// Checks each of a table's fields and shows it to `visit`, without gathering them.
#[inline]
pub fn visit<'a>(fields: &'a [u8], visit: impl FnMut(&'a [u8], Value<'a>)) -> Result<()> {
    visit_at(fields, 0, visit)
}

fn decode_at(fields: &[u8], depth: usize) -> Result<Table<'_>> {
    let mut table = Table::default();
    visit_at(fields, depth, |name, value| table.0.push((name.into(), value)))?;
    Ok(table)
}

#[inline]
fn visit_at<'a>(
    fields: &'a [u8],
    depth: usize,
    mut visit: impl FnMut(&'a [u8], Value<'a>),
) -> Result<()> {
    let mut reader = Reader(fields);
    while !reader.0.is_empty() {
        visit(reader.short_string()?, value(&mut reader, depth)?);
    }
    Ok(())
}

#[inline]
fn value<'a>(reader: &mut Reader<'a>, depth: usize) -> Result<Value<'a>> {
    Ok(match reader.octet()? {
        b'S' => Value::String(reader.long_string()?.into()),
        b'x' => Value::Bytes(reader.long_string()?.into()),
        b'V' => Value::Void,
        b't' => Value::Bool(reader.octet()? != 0),
        b'b' => Value::I8(i8::from_be_bytes(reader.array()?)),
        b'B' => Value::U8(reader.octet()?),
        b's' => Value::I16(i16::from_be_bytes(reader.array()?)),
        b'u' => Value::U16(reader.short()?),
        b'I' => Value::I32(i32::from_be_bytes(reader.array()?)),
        b'i' => Value::U32(reader.long()?),
        b'l' | b'L' => Value::I64(i64::from_be_bytes(reader.array()?)),
        b'f' => Value::F32(f32::from_be_bytes(reader.array()?)),
        b'd' => Value::F64(f64::from_be_bytes(reader.array()?)),
        b'D' => Value::Decimal { scale: reader.octet()?, digits: reader.long()? },
        b'T' => Value::Timestamp(reader.long_long()?),
        b'F' | b'A' if depth == MAX_DEPTH => return Err(Malformed::TooDeep),
        b'F' => Value::Table(decode_at(reader.long_string()?, depth + 1)?),
        b'A' => Value::Array(array(reader.long_string()?, depth + 1)?),
        letter => return Err(Malformed::FieldType(letter)),
    })
}

fn array(items: &[u8], depth: usize) -> Result<Vec<Value<'_>>> {
    let mut reader = Reader(items);
    std::iter::from_fn(|| (!reader.0.is_empty()).then(|| value(&mut reader, depth))).collect()
}

pub fn encode(table: &Table, out: &mut BytesMut) {
    sized(out, |out| {
        for (name, value) in &table.0 {
            put_short_string(name, out);
            encode_value(value, out);
        }
    });
}

/// `text` must have at most 255 bytes.
#[inline]
pub fn put_short_string(text: &[u8], out: &mut BytesMut) {
    out.put_u8(u8::try_from(text.len()).expect("a short string has at most 255 bytes"));
    out.put_slice(text);
}

/// Writes a length of four bytes, then whatever `write` does.
pub fn sized(out: &mut BytesMut, write: impl FnOnce(&mut BytesMut)) {
    let start = out.len();
    out.put_u32(0);
    write(out);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

pub(super) fn encode_value(value: &Value, out: &mut BytesMut) {
    let mut put = |letter: u8, bytes: &[u8]| {
        out.put_u8(letter);
        out.put_slice(bytes);
    };
    match value {
        Value::Void => put(b'V', &[]),
        Value::Bool(flag) => put(b't', &[u8::from(*flag)]),
        Value::I8(number) => put(b'b', &number.to_be_bytes()),
        Value::U8(number) => put(b'B', &number.to_be_bytes()),
        Value::I16(number) => put(b's', &number.to_be_bytes()),
        Value::U16(number) => put(b'u', &number.to_be_bytes()),
        Value::I32(number) => put(b'I', &number.to_be_bytes()),
        Value::U32(number) => put(b'i', &number.to_be_bytes()),
        Value::I64(number) => put(b'l', &number.to_be_bytes()),
        Value::F32(number) => put(b'f', &number.to_be_bytes()),
        Value::F64(number) => put(b'd', &number.to_be_bytes()),
        Value::Timestamp(seconds) => put(b'T', &seconds.to_be_bytes()),
        Value::Decimal { scale, digits } => {
            put(b'D', &[*scale]);
            out.put_u32(*digits);
        }
        Value::String(bytes) | Value::Bytes(bytes) => {
            put(if matches!(value, Value::String(_)) { b'S' } else { b'x' }, &[]);
            sized(out, |out| out.put_slice(bytes));
        }
        Value::Array(items) => {
            put(b'A', &[]);
            sized(out, |out| items.iter().for_each(|item| encode_value(item, out)));
        }
        Value::Table(table) => {
            put(b'F', &[]);
            encode(table, out);
        }
    }
}
