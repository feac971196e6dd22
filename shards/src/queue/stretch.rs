//! A stretch of a lane that is in memory, in order of key.

use std::collections::VecDeque;

use super::entry::Entry;

#[derive(Debug, Default)]
pub(super) struct Stretch {
    /// An entry with no message is a gap that expiry left.
    entries: VecDeque<Entry>,
    pub bytes: usize,
}

impl Stretch {
    #[inline(always)]
    pub fn first(&self) -> Option<&Entry> {
        self.entries.front()
    }

    #[inline(always)]
    pub fn push(&mut self, entry: Entry) {
        self.bytes += entry.resident_bytes();
        self.entries.push_back(entry);
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Entry> {
        let entry = self.entries.pop_front()?;
        self.bytes -= entry.resident_bytes();
        Some(entry)
    }

    pub fn entries_from(&self, key: u64) -> impl Iterator<Item = &Entry> {
        let at = self.entries.partition_point(|entry| entry.key < key);
        self.entries.range(at..).filter(|entry| entry.message.is_some())
    }

    /// Leaves a gap, since closing it would move all that lies to one side.
    pub fn remove(&mut self, key: u64) -> Option<Entry> {
        let at = self.entries.binary_search_by_key(&key, |entry| entry.key).ok()?;
        let gap = &mut self.entries[at];
        let entry = Entry { message: Some(gap.message.take()?), ..*gap };
        self.bytes -= entry.resident_bytes();
        Some(entry)
    }

    #[inline(always)]
    pub fn skip_gaps(&mut self) {
        while self.entries.pop_front_if(|entry| entry.message.is_none()).is_some() {}
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Entry> + use<> {
        std::mem::take(self).entries.into_iter().filter(|entry| entry.message.is_some())
    }

    /// Gives back the room that an earlier peak left.
    pub fn trim(&mut self) {
        self.entries.shrink_to(2 * self.entries.len());
    }
}
