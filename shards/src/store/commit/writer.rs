//! The blocking half of a commit: the only code that writes to the active segment.
//!
//! A step that fails for lack of space leaves the writer as it was, and is tried again with the
//! same content at the same place. Any other failure, and above all a failed sync, is final.

use std::collections::VecDeque;
use std::time::Instant;

use crate::store::files::{Batch, File, Folder, Slot};
use crate::store::format::checkpoint::Address;
use crate::store::format::index::Postings;
use crate::store::format::{Kind, SegmentId, whole_blocks};
use crate::store::{Access, BLOCK_BYTES, Space, StoreError};

/// A file grows by this factor, by at most [`GROWTH_MAX_BYTES`], and each time costs a sync.
const GROWTH_FACTOR: u64 = 8;
const GROWTH_MAX_BYTES: u64 = 16 << 20;

/// A write to a block that was only allocated also changes metadata, which makes a small commit
/// take half as long again. So once this many in a row were small, zeros are written ahead of them.
const SMALL_STREAK: u8 = 8;
const SMALL_BYTES: u64 = 16 << 10;
const ZEROS_BYTES: u64 = 256 << 10;

pub enum Step {
    Write(Batch),
    /// Makes the file that the next seal names, out of a dead segment's if there is one.
    Create {
        segment: SegmentId,
        spare: Option<SegmentId>,
    },
    Seal(Postings),
}

/// How far a writer has come.
#[derive(Clone, Copy)]
pub struct Progress {
    pub written: u64,
    pub synced: u64,
    /// The highest position that a written header says was synced.
    pub witnessed: u64,
    /// Where the next batch goes.
    pub end: Address,
    /// The length of the active segment's file.
    pub file_bytes: u64,
    /// The syncs that commits have waited for, and how long they took together.
    pub syncs: u64,
    pub sync_ns: u64,
}

pub struct Writer {
    pub progress: Progress,
    /// The checkpoint that starts this run, until it is written.
    opening: Option<Vec<u8>>,
    file: Option<File>,
    next: Option<Prepared>,
    /// A file is not grown beyond this unless a batch needs it.
    full_bytes: u64,
    /// No block of the file below this is only allocated.
    written_bytes: u64,
    small_streak: u8,
}

struct Prepared {
    segment: SegmentId,
    file: File,
    file_bytes: u64,
    written_bytes: u64,
}

pub struct CommitJob {
    pub(super) writer: Box<Writer>,
    pub(super) steps: VecDeque<Step>,
    pub(super) syncs: bool,
    pub(super) measures_space: bool,
}

pub struct CommitDone {
    pub(super) writer: Box<Writer>,
    /// What a failure left undone.
    pub(super) steps: VecDeque<Step>,
    /// Their messages go back, to be freed by the thread that allocated them.
    pub(super) written: Vec<Batch>,
    /// Segments and their sizes.
    pub sealed: Vec<(SegmentId, u64)>,
    pub space: Option<Space>,
    pub(super) error: Option<StoreError>,
}

impl CommitJob {
    pub fn run(self, folder: &Folder) -> CommitDone {
        let Self { writer, steps, syncs, measures_space } = self;
        let (written, sealed) = (Vec::new(), Vec::new());
        let mut done = CommitDone { writer, steps, written, sealed, space: None, error: None };
        done.error = done.take_steps(folder).err();
        // What was written before the disk filled up can still commit.
        if syncs && done.error.as_ref().is_none_or(StoreError::is_shortage) {
            done.error = done.writer.sync().err().or(done.error);
        }
        done.space = measures_space.then(|| folder.space()).flatten();
        done
    }
}

impl CommitDone {
    fn take_steps(&mut self, folder: &Folder) -> Result<(), StoreError> {
        self.writer.begin(folder)?;
        while let Some(step) = self.steps.front_mut() {
            match step {
                Step::Write(batch) => self.writer.write(folder, batch)?,
                Step::Create { segment, spare } => {
                    self.writer.next = Some(prepare(folder, *segment, spare)?);
                }
                Step::Seal(postings) => self.sealed.push(self.writer.seal(folder, postings)?),
            }
            if let Some(Step::Write(batch)) = self.steps.pop_front() {
                self.written.push(batch);
            }
        }
        Ok(())
    }
}

impl Writer {
    /// `opening` is a checkpoint as of `position`, which names `segment` as the log's tail.
    pub fn new(position: u64, segment: SegmentId, opening: Vec<u8>, segment_bytes: u64) -> Self {
        let progress = Progress {
            written: position,
            synced: position,
            witnessed: position,
            end: Address { segment, offset: 0 },
            file_bytes: 0,
            syncs: 0,
            sync_ns: 0,
        };
        let full_bytes = whole_blocks(segment_bytes + segment_bytes / 16);
        Self {
            progress,
            opening: Some(opening),
            file: None,
            next: None,
            full_bytes,
            written_bytes: 0,
            small_streak: 0,
        }
    }

    /// Marks the log as running, so that from here on a crash is seen as one.
    pub fn begin(&mut self, folder: &Folder) -> Result<(), StoreError> {
        if let Some(checkpoint) = &self.opening {
            folder.create()?;
            let first = prepare(folder, self.progress.end.segment, &mut None)?;
            folder.write_checkpoint(checkpoint)?;
            self.opening = None;
            self.switch_to(first);
        }
        Ok(())
    }

    fn write(&mut self, folder: &Folder, batch: &Batch) -> Result<(), StoreError> {
        // The header vouches for a block beyond its batch, so a cut at any byte shows.
        let end = self.progress.end.offset + batch.file_bytes();
        self.grow_to(end + BLOCK_BYTES)?;
        let is_small = batch.file_bytes() <= SMALL_BYTES;
        self.small_streak = if is_small { self.small_streak.saturating_add(1) } else { 0 };
        if self.small_streak > SMALL_STREAK && end > self.written_bytes {
            let ahead =
                (end + ZEROS_BYTES).min(self.progress.file_bytes / BLOCK_BYTES * BLOCK_BYTES);
            self.file().write_zeros(end..ahead)?;
            self.written_bytes = ahead;
        }
        let (slot, kind) =
            (self.slot(folder), Kind::Records { file_bytes: self.progress.file_bytes });
        self.progress.end.offset = slot.write_batch(self.file(), kind, batch)?;
        (self.progress.written, self.progress.witnessed) = (slot.position, slot.synced);
        Ok(())
    }

    fn grow_to(&mut self, needed: u64) -> Result<(), StoreError> {
        if needed > self.progress.file_bytes {
            let ample = (needed * GROWTH_FACTOR).min(needed + GROWTH_MAX_BYTES);
            let ample = ample.min(self.full_bytes).max(needed);
            let file = self.file();
            let size = match file.allocate(ample) {
                Err(error) if error.is_shortage() => file.allocate(needed).map(|()| needed),
                result => result.map(|()| ample),
            }?;
            file.sync()?;
            self.progress.file_bytes = size;
        }
        Ok(())
    }

    /// Syncs before the next segment gets a batch, so only the last one can have a torn tail.
    fn seal(
        &mut self,
        folder: &Folder,
        postings: &Postings,
    ) -> Result<(SegmentId, u64), StoreError> {
        let slot = self.slot(folder);
        let next = self.next.as_ref().map(|next| next.segment);
        let size = slot.write_seal(self.file(), postings, next)?;
        self.file().sync()?;
        if self.progress.file_bytes > size + size / 8 {
            self.file().truncate(size)?;
        }
        (self.progress.written, self.progress.synced) = (slot.position, slot.position);
        self.file = None;
        if let Some(next) = self.next.take() {
            self.switch_to(next);
        }
        Ok((slot.stamp.segment, size))
    }

    fn sync(&mut self) -> Result<(), StoreError> {
        if self.progress.synced < self.progress.written {
            let began = Instant::now();
            self.file().sync()?;
            self.progress.syncs += 1;
            self.progress.sync_ns += began.elapsed().as_nanos() as u64;
            self.progress.synced = self.progress.written;
        }
        Ok(())
    }

    fn switch_to(&mut self, Prepared { segment, file, file_bytes, written_bytes }: Prepared) {
        (self.file, self.written_bytes) = (Some(file), written_bytes);
        self.progress.end = Address { segment, offset: 0 };
        self.progress.file_bytes = file_bytes;
    }

    fn slot(&self, folder: &Folder) -> Slot {
        let Progress { written, synced, end, .. } = self.progress;
        Slot { stamp: folder.stamp(end.segment), offset: end.offset, position: written + 1, synced }
    }

    fn file(&self) -> &File {
        self.file.as_ref().expect("steps come after the opening and before the last seal")
    }
}

/// Makes a segment's file, and its name, safe from a power cut.
///
/// Overwriting a spare changes no metadata, which nearly halves the time of a small commit.
fn prepare(
    folder: &Folder,
    segment: SegmentId,
    spare: &mut Option<SegmentId>,
) -> Result<Prepared, StoreError> {
    let file = if let Some(old) = *spare {
        folder.rename(&folder.segment_path(old), &folder.segment_path(segment))?;
        *spare = None;
        folder.open_segment(segment, Access::Write)?
    } else {
        folder.open_segment(segment, Access::Create)?
    };
    let written_bytes = file.size()?;
    let mut file_bytes = written_bytes;
    if file_bytes < 2 * BLOCK_BYTES {
        file_bytes = 2 * BLOCK_BYTES;
        file.allocate(file_bytes)?;
    }
    file.sync()?;
    folder.sync()?;
    Ok(Prepared { segment, file, file_bytes, written_bytes })
}
