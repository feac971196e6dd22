//! Start-up: load the checkpoint, replay what followed it, and seal what a crash left open.
//!
//! [`load`] only reads, so a log that is refused stays untouched. No run appends to a segment
//! of an earlier run, so an offset never holds two different batches of records.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::catalog::{Catalog, Segment};
use super::files::{Folder, Scanner, Slot};
use super::format::checkpoint::{Address, Checkpoint};
use super::format::{HEADER_BYTES, Kind, SegmentId};
use super::{Access, BLOCK_BYTES, Disk, Fault, StoreError};
use crate::ids::QueueId;

/// A log that has been read, and not yet changed.
pub struct Survey {
    pub(super) folder: Folder,
    pub(super) loaded: Loaded,
}

impl Survey {
    /// It blocks.
    pub fn take(disk: Arc<dyn Disk>, dir: &Path) -> Result<Self, StoreError> {
        let mut folder = Folder::new(disk, dir);
        let loaded = load(&mut folder)?;
        Ok(Self { folder, loaded })
    }

    /// The queues that have durable messages here. What was only paged out does not count.
    pub fn backlogs(&self) -> impl Iterator<Item = QueueId> {
        let catalog = &self.loaded.catalog;
        catalog
            .queues()
            .filter(|&queue| catalog.lanes_of(queue).iter().any(|lane| lane.tally.count > 0))
    }
}

#[derive(Default)]
pub struct Loaded {
    pub catalog: Catalog,
    /// That of the last batch.
    pub position: u64,
    pub has_crashed: bool,
    /// The end of the segment that a crash left without a seal.
    pub open_end: Option<Address>,
    /// What follows `open_end` and was never synced.
    pub torn: Option<Range<u64>>,
    /// The sealed segments that were replayed.
    replayed: Vec<SegmentId>,
    /// Files that the log does not need.
    strays: Vec<SegmentId>,
}

pub fn load(folder: &mut Folder) -> Result<Loaded, StoreError> {
    let files = folder.segments()?;
    let Checkpoint { catalog, position, mut tail } = match folder.read_checkpoint() {
        Err(StoreError::Damaged { fault: Fault::Missing, .. }) if is_new(folder, &files)? => {
            return Ok(Loaded::default());
        }
        checkpoint => checkpoint?,
    };
    let first_unknown = catalog.next_segment;
    let mut loaded = Loaded { catalog, position, has_crashed: tail.is_some(), ..Loaded::default() };
    for (&id, segment) in &mut loaded.catalog.segments {
        check_size(folder, id, segment)?;
    }
    while let Some(start) = tail {
        tail = loaded.replay(folder, start)?;
    }
    for id in files {
        let is_open = loaded.open_end.is_some_and(|end| end.segment == id);
        if !is_open && !loaded.catalog.segments.contains_key(&id) {
            if id >= first_unknown {
                loaded.check_stray(folder, id)?;
            }
            loaded.strays.push(id);
        }
        loaded.catalog.next_segment = loaded.catalog.next_segment.max(id + 1);
    }
    Ok(loaded)
}

/// Whether the log never got as far as its first checkpoint, which comes before any batch.
fn is_new(folder: &Folder, files: &[SegmentId]) -> Result<bool, StoreError> {
    let [1] = files else { return Ok(files.is_empty()) };
    let mut scanner = Scanner::open(folder, 1)?;
    let start = scanner.bytes(0..HEADER_BYTES)?;
    Ok(start.is_none_or(|bytes| bytes.iter().all(|&byte| byte == 0)))
}

fn check_size(folder: &Folder, id: SegmentId, segment: &mut Segment) -> Result<(), StoreError> {
    let file = folder.open_segment(id, Access::Read)?;
    // The checkpoint may have been taken while the seal was waiting to be written.
    if segment.size_bytes.is_none() {
        let seal = file.read_header(folder.stamp(id), segment.seal_offset)?;
        let seal = seal.ok_or_else(|| file.damaged(segment.seal_offset, Fault::Index))?;
        segment.size_bytes = Some(seal.end());
    }
    let size = file.size()?;
    if Some(size) < segment.size_bytes { Err(file.damaged(size, Fault::Truncated)) } else { Ok(()) }
}

pub fn inherited(seal_offset: u64, size_bytes: u64) -> Segment {
    Segment { size_bytes: Some(size_bytes), is_inherited: true, ..Segment::new(seal_offset) }
}

impl Loaded {
    /// Replays one segment, and gives the start of the next.
    fn replay(&mut self, folder: &Folder, mut at: Address) -> Result<Option<Address>, StoreError> {
        let mut scanner = Scanner::open(folder, at.segment)?;
        if self.catalog.segments.contains_key(&at.segment) {
            return Err(scanner.file.damaged(at.offset, Fault::Unreachable));
        }
        let mut promised_bytes = at.offset + BLOCK_BYTES;
        let mut flaw = None;
        while let Some(header) = scanner.header(at.offset)? {
            let content = scanner.content(&header)?;
            if let Kind::Records { file_bytes } = header.kind {
                promised_bytes = file_bytes;
            }
            flaw = content.damage.first().map(|(span, fault)| (span.start, *fault));
            if flaw.is_some() {
                break;
            }
            if header.position != self.position + 1 {
                return Err(scanner.file.damaged(at.offset, Fault::Unreachable));
            }
            self.position = header.position;
            if let Kind::Seal { next } = header.kind {
                self.catalog.seal(at.segment, inherited(at.offset, header.end()));
                self.replayed.push(at.segment);
                return Ok(next.map(|segment| Address { segment, offset: 0 }));
            }
            content.records.iter().for_each(|record| self.catalog.replay(record));
            at.offset = header.end();
        }
        let (is_synced, end) = self.look_beyond(&mut scanner, at.offset)?;
        let is_short = scanner.size_bytes < promised_bytes;
        // Only a seal that was synced lets the file shrink, so a cut file is never a torn one.
        if is_synced || is_short {
            let cut = (is_short && end.is_none_or(|end| end > scanner.size_bytes))
                .then_some((scanner.size_bytes, Fault::Truncated));
            let (offset, fault) = cut.or(flaw).unwrap_or((at.offset, Fault::Batch));
            return Err(scanner.file.damaged(offset, fault));
        }
        (self.open_end, self.torn) = (Some(at), end.map(|end| at.offset..end));
        Ok(None)
    }

    /// Whether a header from `offset` on says that the batch there was synced, and where the
    /// last of them ends.
    fn look_beyond(
        &self,
        scanner: &mut Scanner,
        offset: u64,
    ) -> Result<(bool, Option<u64>), StoreError> {
        let (mut is_synced, mut end) = (false, None);
        while let Some(header) = scanner.next_header(end.unwrap_or(offset))? {
            is_synced |= header.synced > self.position;
            end = Some(header.end());
        }
        Ok((is_synced, end))
    }

    /// A segment gets records only after the one before it is sealed and synced.
    fn check_stray(&self, folder: &Folder, id: SegmentId) -> Result<(), StoreError> {
        let mut scanner = Scanner::open(folder, id)?;
        if !scanner.header(0)?.is_some_and(|first| matches!(first.kind, Kind::Records { .. })) {
            return Ok(());
        }
        Err(match self.open_end {
            Some(Address { segment, offset }) => {
                let path = folder.segment_path(segment);
                StoreError::Damaged { path, offset, fault: Fault::Batch }
            }
            None => scanner.file.damaged(0, Fault::Unreachable),
        })
    }

    /// Makes all that was loaded safe from a power cut: a killed process may have synced none of it.
    pub fn secure(&mut self, folder: &Folder) -> Result<(), StoreError> {
        if self.has_crashed || !self.strays.is_empty() {
            folder.sync()?;
        }
        for &id in &self.replayed {
            folder.open_segment(id, Access::Write)?.sync()?;
        }
        self.strays.iter().try_for_each(|&id| folder.remove_segment(id))?;
        if let Some(end) = self.open_end.take() {
            self.seal(folder, end)?;
        }
        if self.has_crashed {
            self.catalog.assume_delivered();
        }
        Ok(())
    }

    fn seal(&mut self, folder: &Folder, end: Address) -> Result<(), StoreError> {
        let Address { segment: id, offset } = end;
        let file = folder.open_segment(id, Access::Write)?;
        if let Some(torn) = self.torn.clone() {
            let copy = folder.set_aside(&file.path, torn.clone())?;
            tracing::warn!(file = ?file.path, bytes = ?torn, ?copy, "set aside a torn tail, past the last sync");
        }
        file.sync()?;
        let postings = self.catalog.seal(id, inherited(offset, offset));
        let (position, synced) = (self.position + 1, self.position);
        let slot = Slot { stamp: folder.stamp(id), offset, position, synced };
        let size = slot.write_seal(&file, &postings, None)?;
        file.sync()?;
        file.truncate(size)?;
        self.catalog.note_sealed(id, size);
        self.position = position;
        Ok(())
    }
}
