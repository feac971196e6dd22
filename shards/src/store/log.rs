//! A log: to its user, an ordered map from lane and key to message.
//!
//! It touches no file between [`Log::open`] and [`Log::close`]. It hands out jobs instead, and
//! learns what became of them through [`Log::complete`].

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::catalog::{Catalog, Segment};
use super::commit::{Commits, Writer};
use super::files::Folder;
use super::format::SegmentId;
use super::format::checkpoint::{self, Address};
use super::format::record::Change;
use super::job::{Finished, Task};
use super::read::{Reads, Request};
use super::upkeep::{IDLE_MS, Upkeep};
use super::{
    BLOCK_BYTES, Disk, Done, Job, LaneId, LogOptions, Outcome, Place, Position, RecoveredLane,
    Shortage, StoreError, Survey, Tally,
};
use crate::counters::LogFigures;
use crate::ids::QueueId;
use crate::message::Message;

/// What is logged between two calls of [`Log::poll_job`] survives a crash whole or not at all.
pub struct Log {
    pub(super) folder: Folder,
    pub(super) catalog: Catalog,
    pub(super) commits: Commits,
    options: LogOptions,
    reads: Reads,
    upkeep: Upkeep,
    outcomes: VecDeque<Outcome>,
    jobs_out: usize,
    /// The log is idle, and its active segment is large enough to be worth giving up.
    should_shrink: bool,
    has_failed: bool,
}

impl Log {
    /// Recovers the log in `dir`, without the queues that `is_live` denies. It blocks.
    ///
    /// A new log creates `dir`, whose parent must exist, only when it has something to write.
    pub fn open(
        disk: Arc<dyn Disk>,
        dir: &Path,
        options: LogOptions,
        is_live: &dyn Fn(QueueId) -> bool,
    ) -> Result<(Log, Vec<RecoveredLane>), StoreError> {
        Self::resume(Survey::take(disk, dir)?, options, is_live)
    }

    /// As [`Self::open`], for a log that has been read already.
    pub fn resume(
        Survey { folder, mut loaded }: Survey,
        options: LogOptions,
        is_live: &dyn Fn(QueueId) -> bool,
    ) -> Result<(Log, Vec<RecoveredLane>), StoreError> {
        loaded.secure(&folder)?;
        let (mut catalog, position) = (loaded.catalog, loaded.position);
        let may_hold_messages = loaded.has_crashed || !catalog.segments.is_empty();
        for queue in catalog.queues().filter(|&queue| !is_live(queue)).collect::<Vec<_>>() {
            catalog.apply(&Change::DropQueue(queue));
        }
        let dead = catalog.sweep_out_dead();
        let segment = catalog.take_segment_id();
        let opening = checkpoint::encode(&catalog, position, Some(Address { segment, offset: 0 }));
        let mut upkeep = Upkeep::new(options, segment, opening.len() as u64, &dead);
        let mut commits =
            Commits::new(Writer::new(position, segment, opening, options.segment_bytes));
        // Delivering writes nothing, so the disk must know beforehand that a run began.
        if may_hold_messages {
            commits.begin(&folder)?;
        }
        upkeep.note_space(folder.space());
        let lanes = catalog.recovered();
        let log = Self {
            folder,
            catalog,
            commits,
            options,
            reads: Reads::default(),
            upkeep,
            outcomes: VecDeque::new(),
            jobs_out: 0,
            should_shrink: false,
            has_failed: false,
        };
        Ok((log, lanes))
    }

    /// Stores the message once for all its places. No key of a lane is appended twice.
    #[inline]
    pub fn append(&mut self, message: &Message, places: &[Place]) {
        if places.is_empty() {
            return;
        }
        let location = self.commits.append(message, places);
        let body_bytes = message.body().len() as u64;
        for place in places {
            self.catalog.append(place, location, body_bytes);
        }
    }

    /// Removes whatever the lane has of `keys`. `removed` counts the durable messages among that.
    #[inline]
    pub fn settle(&mut self, lane: LaneId, keys: Range<u64>, removed: Tally) {
        let held = (!keys.is_empty()).then(|| self.catalog.settle(lane, keys.clone(), removed));
        let held = held.flatten();
        let Tally { count, body_bytes } = held.unwrap_or_default();
        assert!(
            removed.count <= count && removed.body_bytes <= body_bytes,
            "settled {removed:?} at {keys:?} of {lane:?}, which held {held:?}"
        );
        if held.is_some() {
            self.commits.settle(lane, keys, removed);
        }
    }

    #[inline]
    pub fn tally(&self, lane: LaneId) -> Tally {
        self.catalog.lane(lane).map_or_else(Tally::default, |lane| lane.tally)
    }

    /// The count is forgotten when the key is settled.
    pub fn set_delivery_count(&mut self, lane: LaneId, key: u64, count: u32) {
        self.change(&Change::DeliveryCount { lane, key, count });
    }

    /// Notes, for a clean stop to keep, that keys below this may have been delivered.
    pub fn mark_delivered(&mut self, lane: LaneId, below: u64) {
        if let Some(lane) = self.catalog.lane_mut(lane) {
            lane.delivered_below = lane.delivered_below.max(below);
        }
    }

    /// Forgets all about the lane, so that its keys may be used again.
    pub fn drop_lane(&mut self, lane: LaneId) {
        if self.catalog.lane(lane).is_some() {
            self.change(&Change::DropLane(lane));
        }
    }

    pub fn drop_queue(&mut self, queue: QueueId) {
        if !self.catalog.lanes_of(queue).is_empty() {
            self.change(&Change::DropQueue(queue));
        }
    }

    pub(super) fn change(&mut self, change: &Change) {
        self.catalog.apply(change);
        self.commits.change(change);
    }

    /// Asks for the first unsettled messages of `keys`: about `max_bytes`, and at least one.
    ///
    /// The [`Outcome`] reflects every earlier append and settle. Of those that come while the
    /// read is under way, it may reflect any or none.
    pub fn read(&mut self, lane: LaneId, keys: Range<u64>, max_bytes: usize, ticket: u64) {
        let request = Request { lane, keys, max_bytes, ticket };
        self.reads.start(request, &self.catalog, &mut self.commits);
    }

    /// All that is logged so far and must survive is synced once [`Self::committed`] reaches this.
    #[inline]
    pub fn request_commit(&mut self) -> Position {
        Position(self.commits.request_commit())
    }

    /// Makes the next [`Self::request_commit`] cover what need not survive too.
    pub fn widen_commit(&mut self) {
        self.commits.widen_commit();
    }

    #[inline]
    pub fn committed(&self) -> Position {
        Position(self.commits.progress.synced)
    }

    /// Up to 256 KiB may wait for a tick, so a limit on this should be well above that.
    #[inline]
    pub fn unwritten_bytes(&self) -> usize {
        self.commits.unwritten_bytes() as usize
    }

    pub fn figures(&self) -> LogFigures {
        let progress = &self.commits.progress;
        let sealed = self.catalog.segments.values().filter_map(|segment| segment.size_bytes);
        let file_bytes = progress.file_bytes + sealed.sum::<u64>();
        LogFigures { file_bytes, syncs: progress.syncs, sync_ns: progress.sync_ns }
    }

    /// It clears by itself.
    pub fn is_nearly_full(&self) -> bool {
        self.shortage(u64::MAX) > Shortage::None
    }

    /// The disk's free space, if it has been measured since the last call.
    #[inline]
    pub fn take_free_bytes(&mut self) -> Option<u64> {
        self.upkeep.free_bytes.take()
    }

    pub fn measure_soon(&mut self) {
        self.upkeep.wants_measure = true;
    }

    /// `free_bytes` is what the disk will have left once it has caught up.
    #[inline]
    pub fn shortage(&self, free_bytes: u64) -> Shortage {
        if self.commits.stall.is_some() || free_bytes < self.options.reserve_bytes / 2 {
            Shortage::Dire
        } else if self.upkeep.is_low_on_space || free_bytes < self.options.reserve_bytes {
            Shortage::InReserve
        } else {
            Shortage::None
        }
    }

    /// Fails with what a write is waiting for, such as room on the disk, if one is.
    pub fn give_up_waiting(&mut self) -> Result<(), StoreError> {
        self.commits.stall.take().map_or(Ok(()), Err)
    }

    /// To be called about every 100 ms, with a clock that never goes back.
    pub fn tick(&mut self, now_ms: u64) {
        self.catalog.now_ms = now_ms;
        self.commits.tick(now_ms);
        self.reads.tick(&self.catalog, &mut self.commits);
        self.upkeep.tick();
        if !self.upkeep.is_compacting {
            self.catalog.sweep();
        }
        let progress = &self.commits.progress;
        self.should_shrink = self.commits.quiet_ms() >= IDLE_MS
            && progress.end == self.commits.tail
            && progress.file_bytes > (self.options.segment_bytes / 64).max(2 * BLOCK_BYTES);
    }

    /// To be called at the end of each turn, until it gives `None`.
    #[inline]
    pub fn poll_job(&mut self) -> Option<Job> {
        if self.has_failed {
            return None;
        }
        let is_full = self.commits.segment_bytes() >= self.options.segment_bytes
            || self.catalog.active_places >= self.options.segment_places;
        if is_full || self.should_shrink {
            let spare = is_full.then(|| self.upkeep.take_spare()).flatten();
            let next = self.catalog.take_segment_id();
            self.seal(Some(next), spare);
        }
        // Upkeep goes first, because a checkpoint may ask for a commit.
        let task = if self.upkeep.is_due
            && let Some(job) =
                self.upkeep.poll_job(&mut self.catalog, &mut self.commits, &self.reads)
        {
            Task::Upkeep(job)
        } else if let Some(job) = self.commits.poll_job() {
            Task::Commit(job)
        } else {
            Task::Read(self.reads.poll_job(self.commits.progress.written)?)
        };
        self.jobs_out += 1;
        Some(Job { folder: self.folder.clone(), task })
    }

    #[cold]
    fn seal(&mut self, next: Option<SegmentId>, spare: Option<SegmentId>) {
        self.commits.cut_and_sync();
        let Address { segment, offset } = self.commits.tail;
        let postings = self.catalog.seal(segment, Segment::new(offset));
        self.commits.seal(postings, next, spare);
        (self.should_shrink, self.upkeep.is_due) = (false, true);
    }

    pub fn complete(&mut self, done: Done) {
        self.jobs_out -= 1;
        let result = match done.0 {
            Finished::Commit(done) => {
                done.sealed.iter().for_each(|&(id, size)| self.catalog.note_sealed(id, size));
                self.upkeep.note_space(done.space);
                let result = self.commits.complete(done);
                self.upkeep.note_commit(self.commits.progress.synced);
                result
            }
            Finished::Read(done) => {
                self.outcomes.extend(self.reads.complete(done, &self.catalog, &mut self.commits));
                Ok(())
            }
            Finished::Upkeep(done) => self.upkeep.complete(done, &mut self.catalog, &self.folder),
        };
        if let Err(error) = result
            && !std::mem::replace(&mut self.has_failed, true)
        {
            self.outcomes.push_front(Outcome::Failed(error));
        }
    }

    #[inline]
    pub fn poll_outcome(&mut self) -> Option<Outcome> {
        self.outcomes.pop_front()
    }

    /// Whether no job is out.
    pub fn is_idle(&self) -> bool {
        self.jobs_out == 0
    }

    /// Syncs everything, and leaves nothing for the next start to replay. It blocks, and the log
    /// must be idle. After an error, the next start recovers as from a crash.
    pub fn close(mut self) -> Result<(), StoreError> {
        if self.commits.is_untouched() {
            return Ok(());
        }
        self.seal(None, None);
        self.sync_now()?;
        let dead = self.catalog.sweep_out_dead();
        let content = checkpoint::encode(&self.catalog, self.commits.position, None);
        self.folder.write_checkpoint(&content)?;
        self.upkeep.leftovers().chain(dead).try_for_each(|id| self.folder.remove_segment(id))
    }

    /// Runs the jobs that are ready on this thread.
    pub(super) fn work_now(&mut self) -> Result<(), StoreError> {
        while let Some(job) = self.poll_job() {
            self.complete(job.run());
        }
        match self.outcomes.pop_front_if(|outcome| matches!(outcome, Outcome::Failed(_))) {
            Some(Outcome::Failed(error)) => Err(error),
            _ => self.give_up_waiting(),
        }
    }

    /// Commits everything on this thread, and does no other work.
    pub(crate) fn sync_now(&mut self) -> Result<(), StoreError> {
        assert!(self.is_idle(), "a log blocks only while no job is out");
        if self.has_failed {
            return Err(StoreError::Stopped { path: self.folder.dir.to_path_buf() });
        }
        self.commits.cut_and_sync();
        self.commits.waits_for_tick = false;
        while self.commits.progress.synced < self.commits.position {
            let job = self.commits.poll_job().expect("a sync is wanted");
            let done = job.run(&self.folder);
            done.sealed.iter().for_each(|&(id, size)| self.catalog.note_sealed(id, size));
            self.commits.complete(done).inspect_err(|_| self.has_failed = true)?;
            self.give_up_waiting()?;
        }
        Ok(())
    }
}
