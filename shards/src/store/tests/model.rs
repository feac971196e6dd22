//! What a log should hold, and a seeded workload that keeps to the log's contract.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fastrand::Rng;

use super::*;

#[derive(Clone, Debug)]
pub enum Operation {
    Append(Message, Vec<Place>),
    Settle(LaneId, Range<u64>),
    Count(LaneId, u64, u32),
    DropLane(LaneId),
    Drop(QueueId),
}

#[derive(Clone, Default)]
pub struct Model {
    pub messages: BTreeMap<(LaneId, u64), Stored>,
    pub counts: BTreeMap<(LaneId, u64), u32>,
}

impl Model {
    pub fn within(&self, lane: LaneId, keys: Range<u64>) -> impl Iterator<Item = &Stored> {
        self.messages.range((lane, keys.start)..(lane, keys.end)).map(|(_, stored)| stored)
    }

    /// Gives the durable messages that it removed.
    pub fn apply(&mut self, operation: &Operation) -> Tally {
        let mut removed = Tally::default();
        match *operation {
            Operation::Append(ref message, ref places) => {
                for &Place { lane, key, durable } in places {
                    let stored = Stored { key, durable, message: message.clone() };
                    assert!(self.messages.insert((lane, key), stored).is_none());
                }
            }
            Operation::Settle(lane, ref keys) => {
                let range = (lane, keys.start)..(lane, keys.end);
                self.counts.extract_if(range.clone(), |_, _| true).for_each(drop);
                for (_, stored) in self.messages.extract_if(range, |_, _| true) {
                    removed +=
                        if stored.durable { Tally::of(&stored.message) } else { tally(0, 0) };
                }
            }
            Operation::DropLane(lane) => return self.apply(&Operation::Settle(lane, 0..u64::MAX)),
            Operation::Count(lane, key, count) => drop(self.counts.insert((lane, key), count)),
            Operation::Drop(queue) => {
                self.messages.retain(|(lane, _), _| lane.queue != queue);
                self.counts.retain(|(lane, _), _| lane.queue != queue);
            }
        }
        removed
    }

    /// Applies it to both.
    pub fn perform(&mut self, operation: &Operation, log: &mut Log) {
        let removed = self.apply(operation);
        match *operation {
            Operation::Append(ref message, ref places) => log.append(message, places),
            Operation::Settle(lane, ref keys) => log.settle(lane, keys.clone(), removed),
            Operation::Count(lane, key, count) => log.set_delivery_count(lane, key, count),
            Operation::DropLane(lane) => log.drop_lane(lane),
            Operation::Drop(queue) => log.drop_queue(queue),
        }
    }

    pub fn restart(&mut self) {
        self.messages.retain(|_, stored| stored.durable);
    }

    /// Whether a restart may find this.
    pub fn is_recovered_as(&self, found: &Contents, lanes: &[RecoveredLane]) -> bool {
        let durable = self.messages.iter().filter(|(_, stored)| stored.durable);
        let counts = lanes.iter().flat_map(|lane| {
            lane.delivery_counts.iter().map(|&(key, count)| ((lane.lane, key), count))
        });
        let bodies = found.iter().map(|(at, body)| (at, body.as_slice()));
        durable.map(|(at, stored)| (at, stored.message.body())).eq(bodies)
            && counts.eq(self.counts.iter().map(|(&at, &count)| (at, count)))
    }
}

/// Lane 0 of each queue takes ascending keys, with gaps that may be filled late. Lane 1 is
/// keyed by deadline.
pub struct Workload {
    pub rng: Rng,
    pub queues: Vec<QueueId>,
    next_keys: BTreeMap<LaneId, u64>,
    skipped: BTreeSet<(LaneId, u64)>,
    pub serial: u64,
    /// Of a hundred operations, about how many are appends.
    append_share: u8,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let queues = (0..rng.u64(1..5)).map(QueueId).collect();
        let (next_keys, skipped) = Default::default();
        Self { append_share: rng.u8(45..80), rng, queues, next_keys, skipped, serial: 10 }
    }

    /// Goes on as a broker does, so keys that the crash lost are used again.
    pub fn restart(&mut self, lanes: &[RecoveredLane]) {
        self.next_keys = lanes.iter().map(|lane| (lane.lane, lane.next_key)).collect();
        self.skipped.clear();
    }

    pub fn lane(&mut self) -> LaneId {
        let queue = self.queues[self.rng.usize(..self.queues.len())];
        LaneId { queue, lane: u16::from(self.rng.u8(..4) == 0) }
    }

    pub fn next(&mut self, model: &Model) -> Operation {
        self.serial += 1;
        let lane = self.lane();
        let live: Vec<_> = model.within(lane, 0..u64::MAX).take(12).collect();
        if live.is_empty() || self.rng.u8(..100) < self.append_share {
            return self.append();
        }
        let some = live[self.rng.usize(..live.len())];
        let keys = match self.rng.u8(..100) {
            0 => {
                self.queues.retain(|&queue| queue != lane.queue);
                self.queues.push(QueueId(self.serial));
                return Operation::Drop(lane.queue);
            }
            1..10 if some.durable => return Operation::Count(lane, some.key, self.rng.u32(1..9)),
            13..15 => {
                self.next_keys.remove(&lane);
                self.skipped.retain(|(other, _)| *other != lane);
                return Operation::DropLane(lane);
            }
            10..13 if lane.lane == 0 => 0..self.next_keys[&lane],
            15..35 => live[0].key..live[0].key + 1,
            35..45 => 0..live[live.len().min(3) - 1].key + 1,
            _ => some.key..some.key + self.rng.u64(1..4),
        };
        let next_key = self.next_keys.entry(lane).or_default();
        *next_key = keys.end.max(*next_key);
        self.skipped.retain(|(other, key)| *other != lane || !keys.contains(key));
        Operation::Settle(lane, keys)
    }

    fn append(&mut self) -> Operation {
        let size_limit = [60, 60, 400, 400, 400, 1500, 1500, 9000][self.rng.usize(..8)];
        let message = message(self.serial, self.rng.usize(8..size_limit));
        let count = if self.rng.u8(..5) == 0 { 3 } else { 1 };
        let places = (0..count).map(|number| {
            let lane = self.lane();
            Place { lane, key: self.key(lane, number), durable: self.rng.u8(..6) != 0 }
        });
        Operation::Append(message, places.collect())
    }

    fn key(&mut self, lane: LaneId, number: u64) -> u64 {
        if lane.lane == 1 {
            return self.rng.u64(..1 << 20) << 32 | self.serial << 4 | number;
        }
        let late = self.skipped.range((lane, 0)..(lane, u64::MAX)).next().copied();
        if let Some(late) = late.filter(|_| self.rng.u8(..10) == 0) {
            self.skipped.remove(&late);
            return late.1;
        }
        let next_key = self.next_keys.entry(lane).or_default();
        if self.rng.u8(..5) == 0 {
            self.skipped.insert((lane, *next_key));
            *next_key += 1;
        }
        *next_key += 1;
        *next_key - 1
    }
}
