//! Reads AMQP's primitive types from a slice.

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("cannot decode: the frame ends in the middle of a field")]
    Truncated,
    #[error("cannot decode: there are bytes after the last field")]
    TrailingBytes,
    #[error("Malformed UTF-8 in shortstr")]
    NotUtf8,
    #[error("cannot decode: unknown field type {:?}", char::from(*.0))]
    FieldType(u8),
    #[error("cannot decode: tables and arrays nest more than {} deep", super::table::MAX_DEPTH)]
    TooDeep,
    #[error("cannot decode: unknown property flags")]
    PropertyFlags,
    #[error("unknown method {0}.{1}")]
    Method(u16, u16),
    #[error("type {0}: unknown_frame")]
    FrameType(u8),
    #[error("invalid_frame_end_marker {0}")]
    FrameEnd(u8),
    #[error("frame_too_large: {size} bytes, and frame_max is {max}")]
    FrameSize { size: u32, max: u32 },
}

pub(super) type Result<T> = std::result::Result<T, Malformed>;

#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or(Malformed::Truncated)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.0 = rest;
        Ok(*first)
    }

    #[inline]
    pub fn octet(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn short(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn long(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn long_long(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Flags packed into one octet, lowest bit first.
    #[inline]
    pub fn bits<const N: usize>(&mut self) -> Result<[bool; N]> {
        let octet = self.octet()?;
        Ok(std::array::from_fn(|bit| octet >> bit & 1 == 1))
    }

    #[inline]
    pub fn short_string(&mut self) -> Result<&'a [u8]> {
        let length = self.octet()?;
        self.bytes(length.into())
    }

    pub fn name(&mut self) -> Result<&'a str> {
        str::from_utf8(self.short_string()?).map_err(|_| Malformed::NotUtf8)
    }

    #[inline]
    pub fn long_string(&mut self) -> Result<&'a [u8]> {
        let length = self.long()?;
        self.bytes(length as usize)
    }

    #[inline]
    pub fn finish(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(Malformed::TrailingBytes) }
    }
}
