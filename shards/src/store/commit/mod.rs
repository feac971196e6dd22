//! Group commit: one job is out at a time, and whatever is logged meanwhile is the next batch.
//!
//! A batch is the unit of atomicity, so it is cut only between a shard's turns. Its position
//! and its place in the files are fixed from its first record on.

mod writer;

use std::collections::VecDeque;
use std::ops::Range;

pub use writer::{CommitDone, CommitJob, Writer};
use writer::{Progress, Step};

use super::files::{Batch, Folder};
use super::format::SegmentId;
use super::format::checkpoint::Address;
use super::format::index::Postings;
use super::format::record::{Change, Location};
use super::{BLOCK_BYTES, LaneId, Place, StoreError, Tally};
use crate::message::Message;

/// This much is written even though nobody waits for it.
const EAGER_BYTES: u64 = 256 << 10;
/// A batch or a job takes no more once it has this much, so that a backlog commits in stages.
const STAGE_BYTES: u64 = 4 << 20;
/// What one tick finds unwritten is written on the first tick at least this much later.
const LINGER_MS: u64 = 50;
const WITNESS_AFTER_MS: u64 = 200;
const MEASURE_EVERY_BYTES: u64 = 1 << 20;
const MEASURE_EVERY_MS: u64 = 1000;

/// The shard's half of committing.
pub struct Commits {
    open: Batch,
    /// Kept out of `open` while the next settle may extend it.
    last_settle: Option<(LaneId, Range<u64>, Tally)>,
    /// Where `open` goes.
    pub tail: Address,
    /// That of the batch before `open`.
    pub position: u64,
    /// The position of the last record that a restart must find.
    durable: u64,
    steps: VecDeque<Step>,
    /// Of the batches in `steps` and in the job that is out.
    queued_bytes: u64,
    /// Of all the batches cut in this run.
    pub logged_bytes: u64,
    spare_batch: Batch,
    /// `None` while a job has it.
    writer: Option<Box<Writer>>,
    pub progress: Progress,
    wanted: Wanted,
    /// What the last tick found logged, and when.
    lingering: (Wanted, u64),
    /// The shortage that stopped the last job.
    pub stall: Option<StoreError>,
    pub waits_for_tick: bool,
    now_ms: u64,
    /// When records were last cut into a batch.
    busy_ms: u64,
    /// What jobs were given to write since free space was last measured, and when that was.
    unmeasured_bytes: u64,
    measured_ms: u64,
}

/// Positions to reach.
#[derive(Clone, Copy, Default)]
struct Wanted {
    written: u64,
    synced: u64,
}

impl Commits {
    pub fn new(writer: Writer) -> Self {
        let progress = writer.progress;
        Self {
            open: Batch::default(),
            last_settle: None,
            tail: progress.end,
            position: progress.written,
            durable: progress.written,
            steps: VecDeque::new(),
            queued_bytes: 0,
            logged_bytes: 0,
            spare_batch: Batch::default(),
            writer: Some(Box::new(writer)),
            progress,
            wanted: Wanted::default(),
            lingering: (Wanted::default(), 0),
            stall: None,
            waits_for_tick: false,
            now_ms: 0,
            busy_ms: 0,
            unmeasured_bytes: 0,
            measured_ms: 0,
        }
    }

    #[inline]
    pub fn append(&mut self, message: &Message, places: &[Place]) -> Location {
        for place in places {
            if place.durable {
                self.durable = self.position + 1;
            }
            // Replay must meet a settle before a later append of one of its keys.
            if let Some((lane, keys, _)) = &self.last_settle
                && keys.contains(&place.key)
                && *lane == place.lane
            {
                self.flush_settle();
            }
        }
        self.open.append(self.tail.offset, message, places)
    }

    #[inline]
    pub fn settle(&mut self, lane: LaneId, keys: Range<u64>, removed: Tally) {
        self.durable = self.position + 1;
        match &mut self.last_settle {
            Some(last) if last.0 == lane && last.1.end == keys.start => {
                last.1.end = keys.end;
                last.2 += removed;
            }
            _ => {
                self.flush_settle();
                self.last_settle = Some((lane, keys, removed));
            }
        }
    }

    pub fn change(&mut self, change: &Change) {
        self.durable = self.position + 1;
        self.flush_settle();
        self.open.change(change);
    }

    fn flush_settle(&mut self) {
        if let Some((lane, keys, removed)) = self.last_settle.take() {
            self.open.change(&Change::Settle { lane, keys, removed });
        }
    }

    #[inline]
    fn has_open_records(&self) -> bool {
        !self.open.is_empty() || self.last_settle.is_some()
    }

    fn last_position(&self) -> u64 {
        self.position + u64::from(self.has_open_records())
    }

    /// Asks for a sync of all that must survive, and gives the position that it will reach.
    #[inline]
    pub fn request_commit(&mut self) -> u64 {
        self.wanted.synced = self.wanted.synced.max(self.durable);
        self.durable
    }

    pub fn widen_commit(&mut self) {
        self.durable = self.durable.max(self.last_position());
    }

    /// Asks for everything to be written, and gives the position that this will reach.
    pub fn request_write(&mut self) -> u64 {
        self.wanted.written = self.wanted.written.max(self.last_position());
        self.last_position()
    }

    /// Cuts the open batch, and asks for a sync of everything, as a checkpoint needs.
    pub fn cut_and_sync(&mut self) {
        if self.has_open_records() {
            self.cut();
        }
        self.wanted.synced = self.position;
    }

    #[inline]
    pub fn unwritten_bytes(&self) -> u64 {
        self.queued_bytes + self.open.content_bytes()
    }

    /// How long the active segment is with all that has been logged.
    #[inline]
    pub fn segment_bytes(&self) -> u64 {
        self.tail.offset + self.open.content_bytes()
    }

    pub fn quiet_ms(&self) -> u64 {
        if self.has_open_records() { 0 } else { self.now_ms.saturating_sub(self.busy_ms) }
    }

    /// Whether this run has left no trace on disk, and has none to leave.
    pub fn is_untouched(&self) -> bool {
        self.progress.file_bytes == 0 && self.logged_bytes == 0 && !self.has_open_records()
    }

    /// Starts the run on disk now, not with the first batch. It blocks.
    pub fn begin(&mut self, folder: &Folder) -> Result<(), StoreError> {
        let writer = self.writer.as_mut().expect("no job is out yet");
        writer.begin(folder)?;
        self.progress = writer.progress;
        Ok(())
    }

    /// Ends the active segment, whose open batch is cut already. The log ends unless there is a
    /// `next`, which may take over the file of `spare`.
    pub fn seal(&mut self, postings: Postings, next: Option<SegmentId>, spare: Option<SegmentId>) {
        assert!(!self.has_open_records(), "a batch was left open across a seal");
        if let Some(segment) = next {
            self.steps.push_back(Step::Create { segment, spare });
            self.tail = Address { segment, offset: 0 };
        }
        self.steps.push_back(Step::Seal(postings));
        self.position += 1;
        self.wanted.synced = self.position;
    }

    fn cut(&mut self) {
        self.flush_settle();
        let batch = std::mem::replace(&mut self.open, std::mem::take(&mut self.spare_batch));
        if !batch.is_empty() {
            self.busy_ms = self.now_ms;
        }
        self.position += 1;
        self.tail.offset += batch.file_bytes();
        self.logged_bytes += batch.file_bytes();
        self.queued_bytes += batch.content_bytes();
        self.steps.push_back(Step::Write(batch));
        self.wanted.written = self.position;
    }

    pub fn tick(&mut self, now_ms: u64) {
        (self.now_ms, self.waits_for_tick) = (now_ms, false);
        let (old, seen_ms) = self.lingering;
        if now_ms >= seen_ms + LINGER_MS {
            self.wanted.written = self.wanted.written.max(old.written);
            self.wanted.synced = self.wanted.synced.max(old.synced);
            let logged = Wanted { written: self.last_position(), synced: self.durable };
            self.lingering = (logged, now_ms);
        }
        if self.quiet_ms() >= WITNESS_AFTER_MS && self.progress.written == self.position {
            (self.open, self.spare_batch) = Default::default();
            // Damage to the last batch would pass for a torn tail, until a later header, even of
            // an empty batch, says that it was synced.
            if self.progress.witnessed < self.durable && self.durable <= self.progress.synced {
                self.wanted.written = self.position + 1;
            }
        }
    }

    /// Only between turns.
    #[inline]
    pub fn poll_job(&mut self) -> Option<CommitJob> {
        let open_bytes = self.open.content_bytes();
        let is_wanted = self.wanted.synced > self.progress.synced
            || self.wanted.written > self.progress.written
            || open_bytes >= EAGER_BYTES;
        if is_wanted && self.writer.is_some() && !self.waits_for_tick {
            return self.next_job();
        }
        if open_bytes >= STAGE_BYTES {
            self.cut();
        }
        None
    }

    fn next_job(&mut self) -> Option<CommitJob> {
        // Each retry would pad another small batch, just when there is no room.
        let may_cut = self.stall.is_none() || self.steps.is_empty();
        if may_cut && (self.has_open_records() || self.wanted.written > self.position) {
            self.cut();
        }
        let mut bytes = 0;
        let fits = |step: &&Step| {
            let fits = bytes < STAGE_BYTES;
            bytes += if let Step::Write(batch) = step { batch.content_bytes() } else { 0 };
            fits
        };
        let count = self.steps.iter().take_while(fits).count();
        // A step takes at least a block.
        self.unmeasured_bytes += bytes + count as u64 * BLOCK_BYTES;
        let measures_space = self.unmeasured_bytes >= MEASURE_EVERY_BYTES
            || self.now_ms >= self.measured_ms + MEASURE_EVERY_MS;
        if measures_space {
            (self.unmeasured_bytes, self.measured_ms) = (0, self.now_ms);
        }
        Some(CommitJob {
            writer: self.writer.take()?,
            steps: self.steps.drain(..count).collect(),
            syncs: self.wanted.synced > self.progress.synced,
            measures_space,
        })
    }

    /// An error is final: the writer is dropped, so nothing more is written or committed.
    pub fn complete(&mut self, done: CommitDone) -> Result<(), StoreError> {
        match done.error {
            Some(error) if !error.is_shortage() => return Err(error),
            Some(error) => {
                if self.stall.is_none() {
                    tracing::warn!(%error, "the log waits until it can write again");
                }
                (self.stall, self.waits_for_tick) = (Some(error), true);
            }
            None => self.stall = None,
        }
        for mut batch in done.written {
            self.queued_bytes -= batch.content_bytes();
            batch.clear();
            self.spare_batch = batch;
        }
        done.steps.into_iter().rev().for_each(|step| self.steps.push_front(step));
        self.progress = done.writer.progress;
        self.writer = Some(done.writer);
        Ok(())
    }
}
