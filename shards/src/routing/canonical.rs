//! One byte string for all the ways to write the same value, so that values compare and hash.
//!
//! Integers of any width are alike, as are floats of either width, and strings and byte arrays.
//! No form is a prefix of another. Consistent hashing reads these bytes: changing them moves keys.

use crate::value::{Table, Value};

pub(crate) fn canonical_value(value: &Value, out: &mut Vec<u8>) {
    let mut put = |tag: u8, number: u64| {
        out.push(tag);
        out.extend_from_slice(&number.to_le_bytes());
    };
    match value {
        Value::Void => put(b'V', 0),
        Value::Bool(flag) => put(b't', u64::from(*flag)),
        Value::F32(number) => put(b'd', f64::from(*number).to_bits()),
        Value::F64(number) => put(b'd', number.to_bits()),
        Value::Decimal { scale, digits } => put(b'D', u64::from(*scale) << 32 | u64::from(*digits)),
        Value::Timestamp(seconds) => put(b'l', *seconds),
        Value::String(text) | Value::Bytes(text) => canonical_text(text, out),
        Value::Array(items) => {
            put(b'A', items.len() as u64);
            items.iter().for_each(|item| canonical_value(item, out));
        }
        Value::Table(table) => {
            put(b'F', table.0.len() as u64);
            canonical_fields(table, out);
        }
        integer => put(b'l', integer.as_integer().expect("only integers are left") as u64),
    }
}

/// The fields in the order given. An empty table adds nothing.
pub(crate) fn canonical_fields(table: &Table, out: &mut Vec<u8>) {
    for (name, value) in &table.0 {
        canonical_text(name, out);
        canonical_value(value, out);
    }
}

pub(super) fn canonical_text(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'S');
    out.extend_from_slice(&(text.len() as u32).to_le_bytes());
    out.extend_from_slice(text);
}
