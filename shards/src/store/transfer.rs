//! Moving a queue from one log to another, or a lane into another.

use std::ops::Range;

use super::catalog::Lane;
use super::format::record::Change;
use super::read::{self, Request};
use super::{LaneId, Log, Place, RecoveredLane, Run, StoreError, Stored};
use crate::ids::QueueId;

const STEP_BYTES: usize = 1 << 20;

/// Copies a queue's lanes to `to`, with their marks and counts, and syncs it. It blocks, and
/// both logs must be idle.
///
/// `from` keeps the queue. The caller records the queue's new log, then drops it from the old.
/// After a crash or an error, the next start drops whichever copy the definitions do not name.
pub fn move_queue(
    from: &mut Log,
    to: &mut Log,
    queue: QueueId,
) -> Result<Vec<RecoveredLane>, StoreError> {
    from.sync_now()?;
    to.drop_queue(queue);
    for source in from.lanes_of(queue) {
        copy_messages(from, to, source.lane)?;
        to.adopt_lane(&source);
    }
    to.sync_now()?;
    Ok(to.lanes_of(queue))
}

impl Log {
    pub fn lanes_of(&self, queue: QueueId) -> Vec<RecoveredLane> {
        self.catalog.lanes_of(queue).iter().map(Lane::recovered).collect()
    }

    /// Appends messages that another log has, under the same keys.
    pub fn append_copies(&mut self, lane: LaneId, messages: &[Stored]) {
        for &Stored { key, durable, ref message } in messages {
            self.append(message, &[Place { lane, key, durable }]);
        }
    }

    /// Takes over the marks and counts of a lane whose messages have been copied.
    pub fn adopt_lane(&mut self, source: &RecoveredLane) {
        let lane = source.lane;
        self.change(&Change::NextKey { lane, key: source.next_key });
        self.mark_delivered(lane, source.delivered_below);
        for &(key, count) in &source.delivery_counts {
            self.set_delivery_count(lane, key, count);
        }
    }
}

fn copy_messages(from: &Log, to: &mut Log, lane: LaneId) -> Result<(), StoreError> {
    let mut keys = 0..u64::MAX;
    while !keys.is_empty() {
        let run = read_step(from, lane, keys.clone())?;
        to.append_copies(lane, &run.messages);
        to.work_now()?;
        keys.start = run.next_key;
    }
    Ok(())
}

/// Puts the durable messages of `from` at the end of `to`, and drops `from`. It blocks, and the
/// log must be idle. A crash can leave messages in both.
pub fn merge_lane(log: &mut Log, from: LaneId, to: LaneId) -> Result<(), StoreError> {
    let mut key = log.catalog.lane(to).map_or(0, |lane| lane.next_key);
    let mut keys = 0..u64::MAX;
    while !keys.is_empty() {
        let run = read_step(log, from, keys.clone())?;
        for stored in run.messages.iter().filter(|stored| stored.durable) {
            log.append(&stored.message, &[Place { lane: to, key, durable: true }]);
            key += 1;
        }
        log.work_now()?;
        keys.start = run.next_key;
    }
    log.drop_lane(from);
    log.sync_now()
}

fn read_step(log: &Log, lane: LaneId, keys: Range<u64>) -> Result<Run, StoreError> {
    let request = Request { lane, keys, max_bytes: STEP_BYTES, ticket: 0 };
    let (job, _) = read::plan(request, 0, &log.catalog, &log.commits);
    job.run(&log.folder).result
}
