//! Writing a whole segment of copies, for compaction and repair.
//!
//! It is no part of the log until a checkpoint names it, so a crash leaves only a stray file.

use std::collections::BTreeMap;

use super::{Batch, File, Folder, PIECE_BYTES, Slot};
use crate::message::Message;
use crate::store::catalog::{Built, Survey};
use crate::store::format::index::{Posting, Postings};
use crate::store::format::{Kind, SegmentId};
use crate::store::{Access, LaneId, Place, StoreError};

pub struct SegmentBuilder<'a> {
    folder: &'a Folder,
    file: File,
    kind: Kind,
    slot: Slot,
    batch: Batch,
    postings: BTreeMap<LaneId, Vec<Posting>>,
}

impl<'a> SegmentBuilder<'a> {
    /// The copies must reflect every record in the log before the segment `during`.
    pub fn new(folder: &'a Folder, id: SegmentId, during: SegmentId) -> Result<Self, StoreError> {
        Ok(Self {
            folder,
            file: folder.open_segment(id, Access::Create)?,
            kind: Kind::Copies { during },
            slot: Slot { stamp: folder.stamp(id), offset: 0, position: 0, synced: 0 },
            batch: Batch::default(),
            postings: BTreeMap::new(),
        })
    }

    pub fn add(&mut self, message: &Message, places: &[Place]) -> Result<(), StoreError> {
        let location = self.batch.append(self.slot.offset, message, places);
        for place in places {
            let posting = Posting::new(place.key, place.durable, location);
            self.postings.entry(place.lane).or_default().push(posting);
        }
        if self.batch.content_bytes() >= PIECE_BYTES { self.flush() } else { Ok(()) }
    }

    /// Seals and syncs the segment, or removes it if it holds nothing.
    pub fn finish(mut self) -> Result<Option<Built>, StoreError> {
        let id = self.slot.stamp.segment;
        if self.postings.is_empty() {
            return self.folder.remove_segment(id).map(|()| None);
        }
        self.flush()?;
        let mut postings: Postings = self.postings.into_iter().collect();
        for (_, postings) in &mut postings {
            postings.sort_unstable_by_key(|posting| posting.key);
        }
        let size_bytes = self.slot.write_seal(&self.file, &postings, None)?;
        self.file.sync()?;
        self.folder.sync()?;
        let survey = Survey::of(&postings);
        Ok(Some(Built { id, seal_offset: self.slot.offset, size_bytes, survey }))
    }

    fn flush(&mut self) -> Result<(), StoreError> {
        if !self.batch.is_empty() {
            self.slot.offset = self.slot.write_batch(&self.file, self.kind, &self.batch)?;
            self.slot.position += 1;
            self.batch.clear();
        }
        Ok(())
    }
}
