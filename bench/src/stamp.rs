//! The first 16 bytes of every body: which stream the message belongs to, its place in it, and when it was due.

pub const STAMP_BYTES: usize = 16;

const LOW_48_BITS: u64 = (1 << 48) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The queue that the message is meant for, or 0 when it is meant for all of them.
    pub address: u16,
    /// Which of that queue's publishers sent it.
    pub source: u16,
    /// Counts from 0 for each address and source. 48 bits.
    pub sequence: u64,
    /// When it should have been sent, since the start of the run. 48 bits, which is 78 hours.
    pub due_ns: u64,
}

impl Stamp {
    #[inline]
    pub fn to_bytes(self) -> [u8; STAMP_BYTES] {
        let low = u64::from(self.address) << 48 | self.sequence & LOW_48_BITS;
        let high = u64::from(self.source) << 48 | self.due_ns & LOW_48_BITS;
        (u128::from(high) << 64 | u128::from(low)).to_le_bytes()
    }

    #[inline]
    pub fn from_bytes(bytes: [u8; STAMP_BYTES]) -> Self {
        let both = u128::from_le_bytes(bytes);
        let (low, high) = (both as u64, (both >> 64) as u64);
        Self {
            address: (low >> 48) as u16,
            source: (high >> 48) as u16,
            sequence: low & LOW_48_BITS,
            due_ns: high & LOW_48_BITS,
        }
    }
}
