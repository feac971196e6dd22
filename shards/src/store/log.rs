//! A log's interface, over memory alone: nothing here survives a restart yet.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::job::Finished;
use super::*;
use crate::ids::QueueId;
use crate::message::Message;

#[derive(Default)]
pub struct Log {
    lanes: BTreeMap<LaneId, (Tally, BTreeMap<u64, Stored>)>,
    requested: Position,
    committed: Position,
    jobs: VecDeque<Finished>,
    jobs_out: usize,
    outcomes: VecDeque<Outcome>,
}

impl Log {
    pub fn open(
        _disk: Arc<dyn Disk>,
        _dir: &Path,
        _options: LogOptions,
        _is_live: &dyn Fn(QueueId) -> bool,
    ) -> Result<(Log, Vec<RecoveredLane>), StoreError> {
        Ok((Self::default(), Vec::new()))
    }

    pub fn append(&mut self, message: &Message, places: &[Place]) {
        for &Place { lane, key, durable } in places {
            let (tally, messages) = self.lanes.entry(lane).or_default();
            messages.insert(key, Stored { key, durable, message: message.clone() });
            if durable {
                *tally += Tally::of(message);
            }
        }
    }

    pub fn settle(&mut self, lane: LaneId, keys: Range<u64>, removed: Tally) {
        if let Some((tally, messages)) = self.lanes.get_mut(&lane) {
            *tally -= removed;
            messages.extract_if(keys, |_, _| true).for_each(drop);
        }
    }

    pub fn tally(&self, lane: LaneId) -> Tally {
        self.lanes.get(&lane).map(|lane| lane.0).unwrap_or_default()
    }

    pub fn set_delivery_count(&mut self, _lane: LaneId, _key: u64, _count: u32) {}

    pub fn mark_delivered(&mut self, _lane: LaneId, _below: u64) {}

    pub fn drop_queue(&mut self, queue: QueueId) {
        self.lanes.retain(|lane, _| lane.queue != queue);
    }

    pub fn read(&mut self, lane: LaneId, keys: Range<u64>, max_bytes: usize, ticket: u64) {
        let mut run = Run { messages: Vec::new(), next_key: keys.end };
        let mut bytes = 0;
        for (&key, stored) in self.lanes.entry(lane).or_default().1.range(keys) {
            if bytes >= max_bytes.max(1) {
                run.next_key = key;
                break;
            }
            bytes += stored.message.as_bytes().len();
            run.messages.push(stored.clone());
        }
        self.jobs.push_back(Finished::Read(ticket, run));
    }

    pub fn request_commit(&mut self) -> Position {
        self.requested.0 += 1;
        self.jobs.push_back(Finished::Commit(self.requested));
        self.requested
    }

    pub fn committed(&self) -> Position {
        self.committed
    }

    pub fn unwritten_bytes(&self) -> usize {
        0
    }

    pub fn is_nearly_full(&self) -> bool {
        false
    }

    pub fn tick(&mut self, _now_ms: u64) {}

    pub fn poll_job(&mut self) -> Option<Job> {
        let job = self.jobs.pop_front()?;
        self.jobs_out += 1;
        Some(Job(Done(job)))
    }

    pub fn complete(&mut self, done: Done) {
        self.jobs_out -= 1;
        match done.0 {
            Finished::Commit(position) => self.committed = self.committed.max(position),
            Finished::Read(ticket, run) => {
                self.outcomes.push_back(Outcome::Read { ticket, result: Ok(run) });
            }
        }
    }

    pub fn poll_outcome(&mut self) -> Option<Outcome> {
        self.outcomes.pop_front()
    }

    pub fn is_idle(&self) -> bool {
        self.jobs_out == 0
    }

    pub fn close(self) -> Result<(), StoreError> {
        Ok(())
    }
}

pub fn move_queue(
    _from: &mut Log,
    _to: &mut Log,
    _queue: QueueId,
) -> Result<Vec<RecoveredLane>, StoreError> {
    Ok(Vec::new())
}
