//! What a connection has yet to write: one buffer, with large bodies spliced in uncopied.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};

#[derive(Debug, Default)]
pub struct Output {
    /// Goes out before `buffer`.
    pieces: VecDeque<Bytes>,
    pieces_bytes: usize,
    pub buffer: BytesMut,
}

impl Output {
    /// From this size, a slot in a vectored write costs less than a copy.
    pub const SPLICE_BYTES: usize = 16 << 10;

    #[inline]
    pub fn len(&self) -> usize {
        self.pieces_bytes + self.buffer.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds the parts, with one check for room.
    #[inline(always)]
    pub fn put<const N: usize>(&mut self, parts: [&[u8]; N]) {
        let mut size = 0;
        for part in parts {
            size += part.len();
        }
        self.buffer.reserve(size);
        let mut room = self.buffer.spare_capacity_mut();
        for part in parts {
            let target;
            (target, room) = room.split_at_mut(part.len());
            target.write_copy_of_slice(part);
        }
        // SAFETY: the `size` bytes after the old end have just been written.
        unsafe { self.buffer.set_len(self.buffer.len() + size) };
    }

    pub fn splice(&mut self, bytes: Bytes) {
        self.pieces_bytes += self.buffer.len() + bytes.len();
        self.pieces.extend([self.buffer.split().freeze(), bytes]);
    }

    /// The bytes in order, in as many slices as they lie in.
    pub fn slices(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let slices = self.pieces.iter().map(|piece| &piece[..]).chain([&self.buffer[..]]);
        slices.filter(|slice| !slice.is_empty()).map(IoSlice::new)
    }

    /// Drops what has been written. An idle connection keeps no buffer.
    pub fn advance(&mut self, mut written: usize) {
        if written == self.len() {
            *self = Self::default();
            return;
        }
        while let Some(piece) = self.pieces.front_mut() {
            let taken = written.min(piece.len());
            piece.advance(taken);
            (written, self.pieces_bytes) = (written - taken, self.pieces_bytes - taken);
            if !piece.is_empty() {
                return;
            }
            self.pieces.pop_front();
        }
        self.buffer.advance(written);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spliced_bytes_keep_their_place_through_partial_writes() {
        for step in 1..12 {
            let mut output = Output::default();
            output.buffer.extend_from_slice(b"ab");
            output.splice(Bytes::from_static(b"cde"));
            output.splice(Bytes::from_static(b"f"));
            output.buffer.extend_from_slice(b"ghi");
            let mut written = Vec::new();
            while !output.is_empty() {
                let next: Vec<u8> = output.slices().flat_map(|s| s.to_vec()).take(step).collect();
                output.advance(next.len());
                written.extend(next);
            }
            assert_eq!(written, b"abcdefghi");
        }
    }
}
