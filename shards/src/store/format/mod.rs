//! The bytes on disk, which `docs/storage.md` describes. Nothing here touches a file.
//!
//! Every file is a series of batches: a header, data, a control section, then zeros up to a
//! block boundary. The header has a checksum of itself and of the control section, and each
//! piece of data has its own, so that it can be read alone.

pub mod checkpoint;
pub mod index;
pub mod record;
pub mod varint;

use twox_hash::XxHash3_64;

use super::{BLOCK_BYTES, FORMAT};

pub const HEADER_BYTES: u64 = 88;
/// The checksum in front of each message.
pub const CHECKSUM_BYTES: u64 = 4;
/// No size, offset, position or total comes near this. Decoding refuses any that does, so that
/// sums of them cannot overflow even if a checksum has let damage through.
pub const MAX_AMOUNT: u64 = 1 << 56;
const MAGIC: [u8; 3] = *b"LVR";

/// Segments count from one, in the order in which they were planned.
pub type SegmentId = u64;

pub fn checksum(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

pub fn whole_blocks(bytes: u64) -> u64 {
    bytes.next_multiple_of(BLOCK_BYTES)
}

/// What ties bytes to one file of one log.
///
/// A recycled file is full of old batches, and of bodies that publishers chose. The segment's
/// id tells the former from new batches, and the log's random salt the latter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub salt: u64,
    pub segment: SegmentId,
}

impl Stamp {
    /// The checksum of a message, which holds only at this offset of this segment.
    #[inline]
    pub fn message_checksum(self, offset: u64, message: &[u8]) -> [u8; CHECKSUM_BYTES as usize] {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let place = (self.salt ^ self.segment).wrapping_mul(ODD) ^ offset;
        (((checksum(message) ^ place).wrapping_mul(ODD) >> 32) as u32).to_le_bytes()
    }

    /// The message in `stored`, which was read from `offset`, if it is intact.
    #[inline]
    pub fn verify_message(self, offset: u64, stored: &[u8]) -> Option<&[u8]> {
        let (expected, message) = stored.split_first_chunk()?;
        (*expected == self.message_checksum(offset, message)).then_some(message)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// What the log was told. The file was `file_bytes` long, on disk, before this was written.
    Records {
        file_bytes: u64,
    },
    /// Messages that compaction or repair copied while the log was writing `during`.
    Copies {
        during: SegmentId,
    },
    /// A segment's index, which ends it. `next` existed before this was written.
    Seal {
        next: Option<SegmentId>,
    },
    Checkpoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub stamp: Stamp,
    pub offset: u64,
    /// One more than that of the batch before it in the log.
    pub position: u64,
    /// The last position that was synced before this was written.
    pub synced: u64,
    pub data_bytes: u64,
    pub control_bytes: u64,
    pub control_checksum: u64,
}

impl Header {
    pub fn data_offset(&self) -> u64 {
        self.offset + HEADER_BYTES
    }

    pub fn control_offset(&self) -> u64 {
        self.data_offset() + self.data_bytes
    }

    /// Where the next batch starts.
    pub fn end(&self) -> u64 {
        whole_blocks(self.control_offset() + self.control_bytes)
    }

    pub fn encode(&self) -> [u8; HEADER_BYTES as usize] {
        let (kind, detail) = match self.kind {
            Kind::Records { file_bytes } => (1, file_bytes),
            Kind::Copies { during } => (2, during),
            Kind::Seal { next } => (3, next.unwrap_or(0)),
            Kind::Checkpoint => (4, 0),
        };
        let words = [
            self.stamp.salt,
            self.stamp.segment,
            self.offset,
            self.position,
            self.synced,
            detail,
            self.data_bytes,
            self.control_bytes,
            self.control_checksum,
        ];
        let mut bytes = [0; HEADER_BYTES as usize];
        bytes[..3].copy_from_slice(&MAGIC);
        bytes[3] = kind;
        bytes[4..8].copy_from_slice(&FORMAT.to_le_bytes());
        bytes[8..80].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        let sum = checksum(&bytes[..80]);
        bytes[80..].copy_from_slice(&sum.to_le_bytes());
        bytes
    }

    /// The header that starts `bytes`, if it is intact. It may belong to another segment.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; HEADER_BYTES as usize] = bytes.first_chunk()?;
        let word = |at: usize| u64::from_le_bytes(bytes.as_chunks().0[at]);
        let is_ours = bytes[..3] == MAGIC && bytes[4..8] == FORMAT.to_le_bytes();
        if !is_ours || word(10) != checksum(&bytes[..80]) {
            return None;
        }
        if (2..=8).any(|at| word(at) > MAX_AMOUNT) {
            return None;
        }
        let kind = match (bytes[3], word(6)) {
            (1, file_bytes) => Kind::Records { file_bytes },
            (2, during) => Kind::Copies { during },
            (3, next) => Kind::Seal { next: (next != 0).then_some(next) },
            (4, _) => Kind::Checkpoint,
            _ => return None,
        };
        Some(Self {
            kind,
            stamp: Stamp { salt: word(1), segment: word(2) },
            offset: word(3),
            position: word(4),
            synced: word(5),
            data_bytes: word(7),
            control_bytes: word(8),
            control_checksum: word(9),
        })
    }

    /// As [`Self::decode`], if it was written to this very place.
    pub fn decode_at(bytes: &[u8], stamp: Stamp, offset: u64) -> Option<Self> {
        Self::decode(bytes).filter(|header| header.stamp == stamp && header.offset == offset)
    }
}
