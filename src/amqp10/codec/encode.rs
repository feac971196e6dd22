//! Writes values, each in its shortest form.

use super::{Item, code};

pub trait Encode {
    fn encode(&self, out: &mut Vec<u8>);

    /// Nulls at the end of a composite are left out.
    fn is_null(&self) -> bool {
        false
    }
}

pub struct Null;
pub struct Symbol<T>(pub T);
pub struct Binary<T>(pub T);
/// Milliseconds since 1970.
pub struct Timestamp(pub i64);
pub struct List<'a>(pub &'a [&'a dyn Encode]);
pub struct Map<'a>(pub &'a [(&'a dyn Encode, &'a dyn Encode)]);
/// Texts of one kind, whose short format code comes first.
pub struct Array<'a, T>(pub u8, pub &'a [T]);
pub struct Described<T>(pub u64, pub T);
/// A descriptor, and the fields of its list.
pub struct Composite<'a>(pub u64, pub &'a [&'a dyn Encode]);

/// Writes the format code and the size of a value whose short form has `code`.
#[inline]
pub fn sized_head(out: &mut Vec<u8>, code: u8, size: usize) {
    match u8::try_from(size) {
        Ok(size) => out.extend_from_slice(&[code, size]),
        Err(_) => fixed(out, code | code::WIDE, &(size as u32).to_be_bytes()),
    }
}

/// Writes a list, a map or an array whose short form has `code`. `write` counts what it adds.
pub fn compound(out: &mut Vec<u8>, code: u8, write: impl FnOnce(&mut Vec<u8>) -> usize) {
    let start = out.len();
    out.extend_from_slice(&[code, 0, 0]);
    let count = write(out);
    let size = out.len() - start - 3;
    if size < 255 && count < 256 {
        out[start + 1..start + 3].copy_from_slice(&[size as u8 + 1, count as u8]);
    } else {
        out[start] |= code::WIDE;
        let wide = [size as u32 + 4, count as u32].map(u32::to_be_bytes);
        out.splice(start + 1..start + 3, wide.into_iter().flatten());
    }
}

#[inline]
fn fixed(out: &mut Vec<u8>, code: u8, bytes: &[u8]) {
    out.push(code);
    out.extend_from_slice(bytes);
}

#[inline]
fn variable(out: &mut Vec<u8>, code: u8, bytes: &[u8]) {
    sized_head(out, code, bytes.len());
    out.extend_from_slice(bytes);
}

macro_rules! numbers {
    ($($type:ty: $code:ident $(or $small_code:ident as $small:ty)?,)*) => {$(
        impl Encode for $type {
            fn encode(&self, out: &mut Vec<u8>) {
                $(if let Ok(small) = <$small>::try_from(*self) {
                    return fixed(out, code::$small_code, &small.to_be_bytes());
                })?
                fixed(out, code::$code, &self.to_be_bytes());
            }
        }
    )*};
}

numbers! {
    u8: UBYTE,
    u16: USHORT,
    u32: UINT or UINT_8 as u8,
    u64: ULONG or ULONG_8 as u8,
    i8: BYTE,
    i16: SHORT,
    i32: INT or INT_8 as i8,
    i64: LONG or LONG_8 as i8,
    f32: FLOAT,
    f64: DOUBLE,
}

impl Encode for bool {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(if *self { code::TRUE } else { code::FALSE });
    }
}

impl Encode for str {
    fn encode(&self, out: &mut Vec<u8>) {
        variable(out, code::STRING_8, self.as_bytes());
    }
}

impl Encode for String {
    fn encode(&self, out: &mut Vec<u8>) {
        self.as_str().encode(out);
    }
}

impl<T: AsRef<[u8]>> Encode for Symbol<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        variable(out, code::SYMBOL_8, self.0.as_ref());
    }
}

impl<T: AsRef<[u8]>> Encode for Binary<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        variable(out, code::BINARY_8, self.0.as_ref());
    }
}

impl Encode for Timestamp {
    fn encode(&self, out: &mut Vec<u8>) {
        fixed(out, code::TIMESTAMP, &self.0.to_be_bytes());
    }
}

impl Encode for Null {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(code::NULL);
    }

    fn is_null(&self) -> bool {
        true
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.encode(out),
            None => Null.encode(out),
        }
    }

    fn is_null(&self) -> bool {
        self.as_ref().is_none_or(T::is_null)
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self, out: &mut Vec<u8>) {
        T::encode(self, out);
    }

    fn is_null(&self) -> bool {
        T::is_null(self)
    }
}

/// The very bytes that it was read from.
impl Encode for Item<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.code);
        match self.code {
            ..code::BINARY_8 => {}
            wide if wide & code::WIDE != 0 => out.extend((self.bytes.len() as u32).to_be_bytes()),
            _ => out.push(self.bytes.len() as u8),
        }
        out.extend_from_slice(self.bytes);
    }

    fn is_null(&self) -> bool {
        Item::is_null(*self)
    }
}

impl Encode for List<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        if self.0.is_empty() {
            return out.push(code::LIST_0);
        }
        compound(out, code::LIST_8, |out| {
            self.0.iter().for_each(|field| field.encode(out));
            self.0.len()
        });
    }
}

/// Entries whose value is null are left out.
impl Encode for Map<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        compound(out, code::MAP_8, |out| {
            let present = self.0.iter().filter(|(_, value)| !value.is_null());
            present.flat_map(|(key, value)| [key, value]).inspect(|item| item.encode(out)).count()
        });
    }
}

impl<T: AsRef<[u8]>> Encode for Array<'_, T> {
    fn encode(&self, out: &mut Vec<u8>) {
        compound(out, code::ARRAY_8, |out| {
            out.push(self.0 | code::WIDE);
            for text in self.1 {
                out.extend((text.as_ref().len() as u32).to_be_bytes());
                out.extend_from_slice(text.as_ref());
            }
            self.1.len()
        });
    }
}

impl<T: Encode> Encode for Described<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(code::DESCRIBED);
        self.0.encode(out);
        self.1.encode(out);
    }
}

impl Encode for Composite<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        let count = self.1.iter().rposition(|field| !field.is_null()).map_or(0, |last| last + 1);
        Described(self.0, List(&self.1[..count])).encode(out);
    }
}
