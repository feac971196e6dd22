//! Checkpoints, and getting disk space back. One job is out at a time.
//!
//! A segment leaves in three stages, and skipping any would lose messages:
//! 1. A checkpoint that omits it is taken, and held until all that it reflects is synced.
//! 2. The checkpoint is written, so that no restart looks for the segment.
//! 3. The reads that were planned before it finish. Then the file is reused or removed.

mod choice;
mod job;

use job::Found;
pub use job::{UpkeepDone, UpkeepJob};

use super::catalog::Catalog;
use super::commit::Commits;
use super::files::Folder;
use super::format::{SegmentId, checkpoint};
use super::read::Reads;
use super::{LogOptions, Space, StoreError};

/// A log with nothing new for this long gives up the room that it keeps for speed.
pub const IDLE_MS: u64 = 2000;
const SPARE_LIMIT: usize = 2;
/// A checkpoint is due when the log has grown, or could shrink, by this many times its size.
const CHECKPOINT_RATIO: u64 = 8;
/// Dead segments wait no longer for one, however small they are.
const CHECKPOINT_AFTER_MS: u64 = 2000;
const RETRY_MS: u64 = 500;

pub struct Upkeep {
    options: LogOptions,
    /// Whether anything has happened that may call for a job.
    pub is_due: bool,
    is_busy: bool,
    /// The catalog must not be swept meanwhile.
    pub is_compacting: bool,
    may_survey: bool,
    paused_until_ms: u64,
    last: LastCheckpoint,
    /// A checkpoint, and the position that must be synced before it is written.
    held: Option<(u64, Vec<u8>)>,
    /// Omitted from the checkpoint that is under way.
    retiring: Vec<Retired>,
    retired: Vec<Retired>,
    spares: Vec<SegmentId>,
    pub is_low_on_space: bool,
    /// Until the shard has heard of it.
    pub free_bytes: Option<u64>,
    pub wants_measure: bool,
    measured_ms: u64,
}

struct LastCheckpoint {
    size_bytes: u64,
    taken_ms: u64,
    logged_bytes: u64,
    segment: SegmentId,
}

struct Retired {
    id: SegmentId,
    bytes: u64,
    /// Reads with this serial number or a higher one cannot know of it.
    read_serial: u64,
}

impl Upkeep {
    /// `dead` are the segments that the run's first checkpoint, of `size_bytes`, omits.
    pub fn new(
        options: LogOptions,
        segment: SegmentId,
        size_bytes: u64,
        dead: &[SegmentId],
    ) -> Self {
        Self {
            options,
            is_due: true,
            is_busy: false,
            is_compacting: false,
            may_survey: false,
            paused_until_ms: 0,
            last: LastCheckpoint { size_bytes, taken_ms: 0, logged_bytes: 0, segment },
            held: None,
            retiring: Vec::new(),
            retired: dead.iter().map(|&id| Retired { id, bytes: 0, read_serial: 0 }).collect(),
            spares: Vec::new(),
            is_low_on_space: false,
            free_bytes: None,
            wants_measure: false,
            measured_ms: 0,
        }
    }

    pub fn tick(&mut self) {
        (self.is_due, self.may_survey) = (true, true);
    }

    pub fn note_space(&mut self, space: Option<Space>) {
        let Some(Space { free_bytes, .. }) = space else { return };
        let reserve = self.options.reserve_bytes;
        let limit =
            if self.is_low_on_space { reserve.saturating_add(reserve / 4) } else { reserve };
        (self.is_low_on_space, self.free_bytes) = (free_bytes < limit, Some(free_bytes));
    }

    pub fn take_spare(&mut self) -> Option<SegmentId> {
        self.spares.pop()
    }

    /// Every file that waits to leave, for a log that is closing.
    pub fn leftovers(&self) -> impl Iterator<Item = SegmentId> {
        let retired = self.retiring.iter().chain(&self.retired).map(|retired| retired.id);
        retired.chain(self.spares.iter().copied())
    }

    pub fn note_commit(&mut self, synced: u64) {
        self.is_due |= self.held.as_ref().is_some_and(|(position, _)| *position <= synced);
    }

    /// Only between turns.
    pub fn poll_job(
        &mut self,
        catalog: &mut Catalog,
        commits: &mut Commits,
        reads: &Reads,
    ) -> Option<UpkeepJob> {
        self.is_due = false;
        if self.is_busy {
            return None;
        }
        let job = self.removal(catalog.now_ms, commits, reads).or_else(|| {
            if catalog.now_ms < self.paused_until_ms {
                return None;
            }
            catalog.sweep();
            if self.held.is_none() && self.needs_checkpoint(catalog, commits) {
                self.take_checkpoint(catalog, commits, reads);
            }
            if self.held.is_none() {
                return self.compaction(catalog, commits).or_else(|| self.survey(catalog));
            }
            let (_, content) = self.held.take_if(|held| held.0 <= commits.progress.synced)?;
            Some(UpkeepJob::Checkpoint(content))
        });
        self.is_busy = job.is_some();
        job
    }

    fn removal(&mut self, now_ms: u64, commits: &Commits, reads: &Reads) -> Option<UpkeepJob> {
        let is_tight = self.is_low_on_space || commits.stall.is_some();
        let spare_limit = if is_tight || commits.quiet_ms() >= IDLE_MS { 0 } else { SPARE_LIMIT };
        let reusable = self.options.segment_bytes / 8..2 * self.options.segment_bytes;
        let mut doomed = Vec::new();
        for file in self.retired.extract_if(.., |file| file.read_serial <= reads.oldest_serial()) {
            if reusable.contains(&file.bytes) { &mut self.spares } else { &mut doomed }
                .push(file.id);
        }
        doomed.extend(self.spares.drain(spare_limit.min(self.spares.len())..));
        let must_measure =
            (self.is_low_on_space || self.wants_measure) && now_ms >= self.measured_ms + RETRY_MS;
        (must_measure || !doomed.is_empty()).then_some(UpkeepJob::Remove(doomed))
    }

    fn needs_checkpoint(&self, catalog: &Catalog, commits: &Commits) -> bool {
        let worth_bytes = self.last.size_bytes * CHECKPOINT_RATIO;
        let has_grown = commits.tail.segment != self.last.segment
            && commits.logged_bytes - self.last.logged_bytes >= worth_bytes;
        let dead = catalog.segments.values().filter(|segment| segment.extent_count == 0);
        let dead_bytes = dead.map(|segment| segment.seal_offset).reduce(|sum, bytes| sum + bytes);
        let is_overdue = catalog.now_ms >= self.last.taken_ms + CHECKPOINT_AFTER_MS;
        has_grown || dead_bytes.is_some_and(|bytes| bytes >= worth_bytes || is_overdue)
    }

    fn take_checkpoint(&mut self, catalog: &mut Catalog, commits: &mut Commits, reads: &Reads) {
        commits.cut_and_sync();
        self.retiring.extend(catalog.take_dead().into_iter().map(|(id, segment)| {
            // A damaged segment's file may be missing, so it is never reused.
            let bytes = if segment.is_damaged { 0 } else { segment.seal_offset };
            Retired { id, bytes, read_serial: reads.next_serial }
        }));
        let content = checkpoint::encode(catalog, commits.position, Some(commits.tail));
        self.last = LastCheckpoint {
            size_bytes: content.len() as u64,
            taken_ms: catalog.now_ms,
            logged_bytes: commits.logged_bytes,
            segment: commits.tail.segment,
        };
        self.held = Some((commits.position, content));
    }

    fn compaction(&mut self, catalog: &mut Catalog, commits: &Commits) -> Option<UpkeepJob> {
        let ids = choice::to_compact(catalog, &self.options, self.is_low_on_space);
        self.is_compacting = !ids.is_empty();
        self.is_compacting.then(|| UpkeepJob::Compact {
            inputs: ids.into_iter().map(|id| catalog.view(id)).collect(),
            output: catalog.take_segment_id(),
            during: commits.tail.segment,
        })
    }

    fn survey(&mut self, catalog: &mut Catalog) -> Option<UpkeepJob> {
        if !std::mem::take(&mut self.may_survey) {
            return None;
        }
        let ids = choice::to_survey(catalog, &self.options, self.is_low_on_space);
        let views: Vec<_> = ids.iter().map(|&id| catalog.view(id)).collect();
        for id in ids {
            catalog.segments.entry(id).and_modify(|segment| segment.stale_since_ms = None);
        }
        (!views.is_empty()).then_some(UpkeepJob::Survey(views))
    }

    /// An error is final.
    pub fn complete(
        &mut self,
        UpkeepDone { job, result, space }: UpkeepDone,
        catalog: &mut Catalog,
        folder: &Folder,
    ) -> Result<(), StoreError> {
        (self.is_busy, self.is_compacting, self.is_due) = (false, false, true);
        self.note_space(space);
        (self.measured_ms, self.wants_measure) = (catalog.now_ms, false);
        match result {
            Ok(Found::Nothing) => {
                if let UpkeepJob::Checkpoint(_) = job {
                    self.retired.append(&mut self.retiring);
                }
            }
            Ok(Found::Surveys(all)) => {
                all.iter().for_each(|(id, found)| catalog.narrow(*id, found))
            }
            Ok(Found::Copies(built)) => catalog.replace(&job.inputs(), built),
            Err(error) => return self.put_off(job, error, catalog, folder),
        }
        Ok(())
    }

    fn put_off(
        &mut self,
        job: UpkeepJob,
        error: StoreError,
        catalog: &mut Catalog,
        folder: &Folder,
    ) -> Result<(), StoreError> {
        let culprit = match &error {
            StoreError::Damaged { path, .. } => Some(path),
            StoreError::Io { path, action: "read", .. } if error.is_unreadable() => Some(path),
            _ if error.is_shortage() && !matches!(job, UpkeepJob::Remove(_)) => None,
            _ => return Err(error),
        };
        // The other segments' queues can carry on. A read that meets the damage fails.
        if culprit.is_some() {
            tracing::error!(%error, "a segment cannot be compacted");
        }
        for id in job.inputs() {
            catalog.segments.entry(id).and_modify(|segment| {
                segment.is_damaged |= culprit == Some(&folder.segment_path(id));
                segment.stale_since_ms = Some(catalog.now_ms);
            });
        }
        if let UpkeepJob::Checkpoint(content) = job {
            self.held = Some((0, content));
        }
        self.paused_until_ms = catalog.now_ms + RETRY_MS;
        Ok(())
    }
}
