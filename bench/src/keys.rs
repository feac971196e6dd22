//! The routing keys that a publisher patches into its encoded messages in turn.

use std::ops::Range;

/// Keys of one length, end to end.
pub struct Keys {
    bytes: Vec<u8>,
    next: usize,
    place: Range<usize>,
}

impl Keys {
    /// `place` is where a message has its key. A single key needs no patching.
    pub fn new(keys: &[String], place: Range<usize>) -> Option<Self> {
        (keys.len() > 1).then(|| Self { bytes: keys.concat().into_bytes(), next: 0, place })
    }

    /// A key that differs from the real ones in every byte, to find their place with.
    pub fn stand_in(keys: &[String]) -> String {
        "~".repeat(keys[0].len())
    }

    #[inline(always)]
    pub fn patch(&mut self, message: &mut [u8]) {
        let end = self.next + self.place.len();
        message[self.place.clone()].copy_from_slice(&self.bytes[self.next..end]);
        self.next = if end == self.bytes.len() { 0 } else { end };
    }
}
