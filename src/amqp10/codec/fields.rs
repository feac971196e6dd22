//! Reads the values within a list, a map or an array.

use super::code;
use super::item::{Item, Malformed, Reader, Result, Scalar};

/// The values within a compound one. A list's missing fields read as null.
#[derive(Clone, Copy, Debug)]
pub struct Fields<'a> {
    pub(super) reader: Reader<'a>,
    pub(super) remaining: usize,
    /// An array's elements have no code of their own.
    pub(super) shared_code: Option<u8>,
}

impl Default for Fields<'_> {
    fn default() -> Self {
        Self { reader: Reader(&[]), remaining: 0, shared_code: None }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<Item<'a>>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        let item = match self.shared_code {
            None => self.reader.item(),
            Some(code) => self.reader.item_of(code),
        };
        Some(item.inspect_err(|_| self.remaining = 0))
    }
}

macro_rules! typed_fields {
    ($($name:ident: $variant:ident($type:ty),)*) => {$(
        #[inline(always)]
        pub fn $name(&mut self) -> Result<Option<$type>> {
            let item = self.item()?;
            match (!item.is_null()).then(|| item.scalar()) {
                None => Ok(None),
                Some(Ok(Scalar::$variant(value))) => Ok(Some(value)),
                _ => Err(Malformed::Type(item.code)),
            }
        }
    )*};
}

/// These are for the fields of a list.
impl<'a> Fields<'a> {
    #[inline(always)]
    pub fn item(&mut self) -> Result<Item<'a>> {
        if self.remaining == 0 {
            return Ok(Item::default());
        }
        self.remaining -= 1;
        self.reader.item()
    }

    #[inline(always)]
    pub fn uint(&mut self) -> Result<Option<u32>> {
        self.short_field(|bytes| match *bytes {
            [code::UINT, a, b, c, d, ..] => Some((u32::from_be_bytes([a, b, c, d]), 5)),
            [code::UINT_8, number, ..] => Some((number.into(), 2)),
            [code::UINT_0, ..] => Some((0, 1)),
            _ => None,
        })
    }

    #[inline(always)]
    pub fn boolean(&mut self) -> Result<Option<bool>> {
        self.short_field(|bytes| match *bytes {
            [code @ (code::TRUE | code::FALSE), ..] => Some((code == code::TRUE, 1)),
            [code::BOOLEAN, flag, ..] => Some((flag != 0, 2)),
            _ => None,
        })
    }

    /// For the fields of every transfer. `read` gives the value and its size.
    #[inline(always)]
    fn short_field<T>(
        &mut self,
        read: impl FnOnce(&[u8]) -> Option<(T, usize)>,
    ) -> Result<Option<T>> {
        if self.remaining == 0 {
            return Ok(None);
        }
        let (value, size) = match (read(self.reader.0), self.reader.0.first()) {
            (Some((value, size)), _) => (Some(value), size),
            (None, Some(&code::NULL)) => (None, 1),
            (None, Some(&code)) => return Err(Malformed::Type(code)),
            (None, None) => return Err(Malformed::Truncated),
        };
        (self.remaining, self.reader.0) = (self.remaining - 1, &self.reader.0[size..]);
        Ok(value)
    }

    typed_fields! {
        ubyte: U8(u8),
        ushort: U16(u16),
        ulong: U64(u64),
        binary: Binary(&'a [u8]),
    }

    #[inline(always)]
    pub fn described(&mut self) -> Result<Option<(u64, Item<'a>)>> {
        if self.remaining == 0 || self.reader.0.first() == Some(&code::NULL) {
            return self.item().map(|_| None);
        }
        self.remaining -= 1;
        self.reader.described().map(Some)
    }

    /// A boolean that is false by default.
    #[inline(always)]
    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.boolean()? == Some(true))
    }

    /// A string or a symbol.
    pub fn text(&mut self) -> Result<Option<&'a str>> {
        let item = self.item()?;
        let text = (!item.is_null()).then(|| item.text().ok_or(Malformed::Type(item.code)));
        text.map(|text| str::from_utf8(text?).map_err(|_| Malformed::NotUtf8)).transpose()
    }

    /// Passes over fields that the broker has no use for.
    #[inline(always)]
    pub fn pass(&mut self, count: usize) -> Result<&mut Self> {
        for _ in 0..count {
            self.item()?;
        }
        Ok(self)
    }
}
