//! Finds where encoded values begin and end, and reads them.

use super::{Fields, code, descriptor};

pub const MAX_DEPTH: usize = 64;
/// The elements of an array can take no bytes at all, so its size does not bound its count.
const MAX_EMPTY_ELEMENTS: usize = 16;
/// In all its arrays together, a value may have one such element for each of its bytes, or this many.
const FREE_EMPTY_ELEMENTS: usize = 64;
/// Decoded, a value of one byte takes 32 or more.
const MAX_VALUES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a value ends before its size or count says")]
    Truncated,
    #[error("a value goes on after its last element")]
    TrailingBytes,
    #[error("a string is not UTF-8")]
    NotUtf8,
    #[error("unknown format code {0:#04x}")]
    Code(u8),
    #[error("format code {0:#04x} is not of the type that is needed here")]
    Type(u8),
    #[error("values nest more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("an array has more than {MAX_EMPTY_ELEMENTS} elements that take no bytes")]
    EmptyElements,
    #[error("a value's arrays have more elements that take no bytes than the value has bytes")]
    EmptyElementsInAll,
    #[error("a value has more than {MAX_VALUES} others in it")]
    TooManyValues,
    #[error("a mandatory field is missing")]
    Missing,
    #[error("a frame, a section or a terminus is of a kind that is not expected here")]
    Descriptor,
}

pub(super) type Result<T> = std::result::Result<T, Malformed>;

#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

/// What is not inlined here takes and gives plain values, so that a reader stays in registers.
impl<'a> Reader<'a> {
    /// Takes the next value, without looking into it.
    #[inline(always)]
    pub fn item(&mut self) -> Result<Item<'a>> {
        let code = self.octet()?;
        self.item_of(code)
    }

    /// Takes a described value.
    #[inline(always)]
    pub fn described(&mut self) -> Result<(u64, Item<'a>)> {
        let (number, size) = match *self.0 {
            [code::DESCRIBED, code::ULONG_8, number, ..] => (number.into(), 3),
            [code::DESCRIBED, ref rest @ ..] => read_descriptor(rest).map(|it| (it.0, it.1 + 1))?,
            [code, ..] => return Err(Malformed::Type(code)),
            [] => return Err(Malformed::Truncated),
        };
        self.0 = &self.0[size..];
        Ok((number, self.item()?))
    }

    #[inline(always)]
    pub(super) fn item_of(&mut self, code: u8) -> Result<Item<'a>> {
        let size = match code >> 4 {
            0x4 => 0,
            width @ 0x5..=0x9 => 1 << (width - 5),
            0xa.. => self.size(code)?,
            _ if code == code::DESCRIBED => described_size(self.0)?,
            _ => return Err(Malformed::Code(code)),
        };
        Ok(Item { code, bytes: self.0.split_off(..size).ok_or(Malformed::Truncated)? })
    }

    /// A size or a count, as wide as `code` has them.
    #[inline(always)]
    fn size(&mut self, code: u8) -> Result<usize> {
        if code & code::WIDE == 0 {
            return self.octet().map(usize::from);
        }
        let (size, rest) = self.0.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.0 = rest;
        Ok(u32::from_be_bytes(*size) as usize)
    }

    #[inline(always)]
    fn octet(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or(Malformed::Truncated)
    }
}

/// The descriptor at the start of `bytes`, and its size.
#[inline(never)]
fn read_descriptor(bytes: &[u8]) -> Result<(u64, usize)> {
    let mut reader = Reader(bytes);
    let number = match reader.item()?.scalar()? {
        Scalar::U64(number) => number,
        Scalar::Symbol(name) => descriptor::by_name(name),
        _ => descriptor::UNKNOWN,
    };
    Ok((number, bytes.len() - reader.0.len()))
}

/// Of a descriptor and its value. Either may be described in turn, and counting those needs
/// no recursion.
#[inline(never)]
fn described_size(bytes: &[u8]) -> Result<usize> {
    let (mut reader, mut missing) = (Reader(bytes), 2_usize);
    while missing > 0 {
        match reader.octet()? {
            code::DESCRIBED => missing += 1,
            code => missing -= reader.item_of(code).map(|_| 1)?,
        }
    }
    Ok(bytes.len() - reader.0.len())
}

fn takes_no_bytes(code: u8) -> bool {
    code >> 4 == 0x4
}

/// One encoded value: its format code, and what follows its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item<'a> {
    pub code: u8,
    pub bytes: &'a [u8],
}

impl Default for Item<'_> {
    fn default() -> Self {
        Self { code: code::NULL, bytes: &[] }
    }
}

/// A value that holds no others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    U8(u8),
    U16(u16),
    U32(u32),
    U64(u64),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    F32(f32),
    F64(f64),
    /// Milliseconds since 1970.
    Timestamp(i64),
    Uuid([u8; 16]),
    Binary(&'a [u8]),
    String(&'a [u8]),
    Symbol(&'a [u8]),
    /// A character or a decimal, which the broker only passes on.
    Opaque,
}

impl<'a> Item<'a> {
    #[inline]
    pub fn is_null(self) -> bool {
        self.code == code::NULL
    }

    pub fn is_map(self) -> bool {
        self.code & !code::WIDE == code::MAP_8
    }

    #[inline(always)]
    pub fn scalar(self) -> Result<Scalar<'a>> {
        Ok(match self.code {
            code::NULL => Scalar::Null,
            code::TRUE | code::FALSE => Scalar::Bool(self.code == code::TRUE),
            code::BOOLEAN => Scalar::Bool(self.fixed() != [0]),
            code::UINT_0 => Scalar::U32(0),
            code::ULONG_0 => Scalar::U64(0),
            code::UBYTE => Scalar::U8(self.bytes[0]),
            code::UINT_8 => Scalar::U32(self.bytes[0].into()),
            code::ULONG_8 => Scalar::U64(self.bytes[0].into()),
            code::BYTE => Scalar::I8(i8::from_be_bytes(self.fixed())),
            code::INT_8 => Scalar::I32(i8::from_be_bytes(self.fixed()).into()),
            code::LONG_8 => Scalar::I64(i8::from_be_bytes(self.fixed()).into()),
            code::USHORT => Scalar::U16(u16::from_be_bytes(self.fixed())),
            code::SHORT => Scalar::I16(i16::from_be_bytes(self.fixed())),
            code::UINT => Scalar::U32(u32::from_be_bytes(self.fixed())),
            code::INT => Scalar::I32(i32::from_be_bytes(self.fixed())),
            code::FLOAT => Scalar::F32(f32::from_be_bytes(self.fixed())),
            code::ULONG => Scalar::U64(u64::from_be_bytes(self.fixed())),
            code::LONG => Scalar::I64(i64::from_be_bytes(self.fixed())),
            code::DOUBLE => Scalar::F64(f64::from_be_bytes(self.fixed())),
            code::TIMESTAMP => Scalar::Timestamp(i64::from_be_bytes(self.fixed())),
            code::UUID => Scalar::Uuid(self.fixed()),
            code::BINARY_8 | code::BINARY_32 => Scalar::Binary(self.bytes),
            code::STRING_8 | code::STRING_32 => Scalar::String(self.bytes),
            code::SYMBOL_8 | code::SYMBOL_32 => Scalar::Symbol(self.bytes),
            code::CHAR | code::DECIMAL_32 | code::DECIMAL_64 | code::DECIMAL_128 => Scalar::Opaque,
            other => return Err(Malformed::Type(other)),
        })
    }

    /// The bytes of a string or a symbol.
    #[inline]
    pub fn text(self) -> Option<&'a [u8]> {
        matches!(self.code & !code::WIDE, code::STRING_8 | code::SYMBOL_8).then_some(self.bytes)
    }

    #[inline]
    pub fn binary(self) -> Option<&'a [u8]> {
        (self.code & !code::WIDE == code::BINARY_8).then_some(self.bytes)
    }

    /// A whole number or a time, whichever type the peer chose for it.
    pub fn integer(self) -> Option<i64> {
        match self.scalar().ok()? {
            Scalar::U8(number) => Some(number.into()),
            Scalar::U16(number) => Some(number.into()),
            Scalar::U32(number) => Some(number.into()),
            Scalar::U64(number) => number.try_into().ok(),
            Scalar::I8(number) => Some(number.into()),
            Scalar::I16(number) => Some(number.into()),
            Scalar::I32(number) => Some(number.into()),
            Scalar::I64(number) | Scalar::Timestamp(number) => Some(number),
            _ => None,
        }
    }

    /// The descriptor and the value behind it.
    pub fn described(self) -> Result<(u64, Item<'a>)> {
        if self.code != code::DESCRIBED {
            return Err(Malformed::Type(self.code));
        }
        let (number, size) = read_descriptor(self.bytes)?;
        Ok((number, Reader(&self.bytes[size..]).item()?))
    }

    /// The fields of a list.
    #[inline(always)]
    pub fn list(self) -> Result<Fields<'a>> {
        match self.code {
            code::LIST_8 | code::LIST_32 => self.counted(),
            code::LIST_0 => Ok(Fields::default()),
            other => Err(Malformed::Type(other)),
        }
    }

    /// The keys and values of a map, in turn. Null is an empty map.
    pub fn map(self) -> Result<Fields<'a>> {
        match self.code {
            code::MAP_8 | code::MAP_32 => self.counted().and_then(|all| match all.remaining % 2 {
                0 => Ok(all),
                _ => Err(Malformed::Truncated),
            }),
            code::NULL => Ok(Fields::default()),
            other => Err(Malformed::Type(other)),
        }
    }

    /// The entries of a map, as far as it is well formed.
    pub fn entries(self) -> impl Iterator<Item = (Item<'a>, Item<'a>)> {
        let mut items = self.map().unwrap_or_default().map_while(Result::ok);
        std::iter::from_fn(move || items.next().zip(items.next()))
    }

    /// The value that a map has for a string or a symbol.
    pub fn get(self, name: &str) -> Option<Item<'a>> {
        self.entries().find(|(key, _)| key.text() == Some(name.as_bytes())).map(|entry| entry.1)
    }

    /// The elements of a list or an array. A descriptor of an array's elements is passed over.
    pub fn elements(self) -> Result<Fields<'a>> {
        if self.code & !code::WIDE != code::ARRAY_8 {
            return self.list();
        }
        let mut elements = self.counted()?;
        if elements.remaining == 0 {
            return Ok(Fields::default());
        }
        let mut code = elements.reader.octet()?;
        while code == code::DESCRIBED {
            elements.reader.item()?;
            code = elements.reader.octet()?;
        }
        if takes_no_bytes(code) && elements.remaining > MAX_EMPTY_ELEMENTS {
            return Err(Malformed::EmptyElements);
        }
        Ok(Fields { shared_code: Some(code), ..elements })
    }

    /// Whether this is the symbol `name`, or an array that has it.
    pub fn has_symbol(self, name: &str) -> bool {
        let is_it = |item: Item| item.text() == Some(name.as_bytes());
        is_it(self) || self.elements().is_ok_and(|all| all.map_while(Result::ok).any(is_it))
    }

    /// Checks the value and all within it.
    pub fn check(self) -> Result<()> {
        self.check_at(0, &mut self.bytes.len().max(FREE_EMPTY_ELEMENTS), &mut 0)
    }

    fn check_at(
        self,
        depth: usize,
        empty_elements_left: &mut usize,
        values: &mut usize,
    ) -> Result<()> {
        let mut inner = match self.code {
            code::DESCRIBED => {
                Fields { reader: Reader(self.bytes), remaining: 2, shared_code: None }
            }
            code::MAP_8 | code::MAP_32 => self.map()?,
            code::LIST_0 | code::LIST_8 | code::LIST_32 => self.list()?,
            code::ARRAY_8 | code::ARRAY_32 => {
                let elements = self.elements()?;
                if elements.shared_code.is_some_and(takes_no_bytes) {
                    *empty_elements_left = (empty_elements_left.checked_sub(elements.remaining))
                        .ok_or(Malformed::EmptyElementsInAll)?;
                }
                elements
            }
            code => return self.scalar().map(drop).map_err(|_| Malformed::Code(code)),
        };
        if depth == MAX_DEPTH {
            return Err(Malformed::TooDeep);
        }
        *values += inner.remaining;
        for item in &mut inner {
            match item? {
                Item { code: code::NULL | code::STRING_8 | code::SYMBOL_8, .. } => {}
                item => item.check_at(depth + 1, empty_elements_left, values)?,
            }
        }
        match inner.reader.0 {
            _ if *values > MAX_VALUES => Err(Malformed::TooManyValues),
            [] => Ok(()),
            _ => Err(Malformed::TrailingBytes),
        }
    }

    #[inline(always)]
    fn counted(self) -> Result<Fields<'a>> {
        let mut reader = Reader(self.bytes);
        Ok(Fields { remaining: reader.size(self.code)?, reader, shared_code: None })
    }

    #[inline(always)]
    fn fixed<const N: usize>(self) -> [u8; N] {
        self.bytes.try_into().expect("the format code fixes the width")
    }
}
