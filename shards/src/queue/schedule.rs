//! Messages in order of when they are due, of which memory holds only the soonest.
//!
//! A key is the due time followed by a counter, so the log keeps them sorted. The
//! counter makes keys unique, and a lane whose counter has run out takes no more.

use std::collections::BTreeMap;
use std::ops::Range;

use super::browse;
use super::context::{Context, Purpose};
use super::entry::Entry;
use crate::message::Message;
use crate::store::{RecoveredLane, Run, Tally};

const COUNTER_BITS: u32 = 22;
const COUNTER_END: u64 = 1 << COUNTER_BITS;
const LATEST_DUE_MS: u64 = (u64::MAX >> COUNTER_BITS) - 1;
const NEAR_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(crate) struct Schedule {
    lane_numbers: Range<u16>,
    /// Oldest first.
    parts: Vec<Part>,
}

#[derive(Debug, Default)]
struct Part {
    lane: u16,
    counter: u64,
    /// Every entry whose key is below `horizon`. The rest are in the log alone.
    near: BTreeMap<u64, Entry>,
    near_bytes: usize,
    horizon: u64,
    paged: u64,
    /// Keys below these are settled, and those in them are taken but still in the log.
    taken_keys: Range<u64>,
    taken: Tally,
    /// Set during a read. Meanwhile nothing is paged, since the read could miss it.
    reading: bool,
}

impl Schedule {
    pub fn new(lane_numbers: Range<u16>) -> Self {
        Self { lane_numbers, parts: Vec::new() }
    }

    pub fn recover(&mut self, found: RecoveredLane) {
        let (lane, paged) = (found.lane.lane, found.tally.count);
        self.parts.push(Part { lane, paged, counter: COUNTER_END, ..Part::default() });
    }

    pub fn len(&self) -> u64 {
        self.parts.iter().map(Part::len).sum()
    }

    pub fn resident_bytes(&self) -> usize {
        self.parts.iter().map(|part| part.near_bytes).sum()
    }

    pub fn insert(&mut self, due_ms: u64, message: Message, cx: &mut Context) {
        if self.parts.last().is_none_or(|part| part.counter == COUNTER_END) {
            let is_free = |lane: &u16| self.parts.iter().all(|part| part.lane != *lane);
            let lane = self.lane_numbers.clone().find(is_free);
            let lane = lane.expect("a schedule has lanes for billions of messages");
            self.parts.push(Part { lane, horizon: u64::MAX, ..Part::default() });
        }
        let part = self.parts.last_mut().expect("one was just made sure of");
        // Always in the future, and so above every key that is settled.
        let key = due_ms.clamp(cx.now_ms() + 1, LATEST_DUE_MS) << COUNTER_BITS | part.counter;
        part.counter += 1;
        part.insert(cx.admit(part.lane, key, message), cx);
    }

    /// Takes the soonest message if it is due. The log keeps it until [`Self::settle_taken`].
    pub fn pop_due(&mut self, cx: &mut Context) -> Option<Message> {
        let part =
            self.parts.iter_mut().filter(|part| part.len() > 0).min_by_key(|p| p.due_ms())?;
        if part.due_ms() > cx.now_ms() || part.first_key() >= part.horizon {
            return None;
        }
        let (key, mut entry) = part.near.pop_first()?;
        part.near_bytes -= entry.resident_bytes();
        part.taken_keys.end = key + 1;
        part.taken += entry.durable_tally();
        cx.take_message(&mut entry)
    }

    /// Call it once what became of the taken messages is logged.
    pub fn settle_taken(&mut self, cx: &mut Context) {
        for part in self.parts.iter_mut().filter(|part| !part.taken_keys.is_empty()) {
            cx.settle(part.lane, part.taken_keys.clone(), std::mem::take(&mut part.taken));
            part.taken_keys.start = part.taken_keys.end;
        }
    }

    /// The first lane from `first_lane` on that may have something from `key_in` it on.
    pub(super) fn part_from(
        &self,
        first_lane: u16,
        key_in: impl Fn(u16) -> u64,
    ) -> Option<(u16, browse::Part<'_>)> {
        let parts = self.parts.iter().filter(|part| part.lane >= first_lane && part.len() > 0);
        let found = parts.filter_map(|part| {
            let (key, horizon) = (key_in(part.lane), part.horizon);
            let near = part.near.range(key.min(horizon)..horizon).map(|(_, entry)| entry);
            let far = || browse::Part::paged(key.max(horizon)..u64::MAX);
            Some((part.lane, browse::Part::of(near).or_else(far)?))
        });
        found.min_by_key(|(lane, _)| *lane)
    }

    /// Reads ahead and drops empty lanes. Returns when there will be more to do.
    pub fn tend(&mut self, cx: &mut Context) -> u64 {
        self.parts.retain_mut(|part| {
            let is_spent = part.len() == 0 && !part.reading && part.taken_keys.is_empty();
            if is_spent {
                cx.drop_lane(part.lane);
            }
            !is_spent
        });
        self.parts.iter_mut().for_each(|part| part.read_ahead(cx));
        let soonest = self.parts.iter().filter(|part| part.len() > 0).min_by_key(|p| p.due_ms());
        // The end of a read wakes the queue by itself.
        let waits = soonest.filter(|part| !part.reading || part.first_key() < part.horizon);
        waits.map_or(u64::MAX, Part::due_ms)
    }

    pub fn finish_read(&mut self, lane: u16, run: Option<Run>, cx: &mut Context) {
        let part = self.parts.iter_mut().find(|part| part.lane == lane);
        let part = part.expect("a lane is kept until its read ends");
        part.reading = false;
        // A purge leaves nothing paged.
        if let Some(run) = run.filter(|_| part.paged > 0) {
            for stored in run.messages {
                if !part.near.contains_key(&stored.key) {
                    part.paged -= 1;
                    part.keep(cx.restore(lane, stored));
                }
            }
            part.horizon = if part.paged == 0 { u64::MAX } else { run.next_key };
        }
        part.page_from(part.horizon, cx);
    }

    pub fn page_out(&mut self, cx: &mut Context) {
        for part in self.parts.iter_mut().filter(|part| !part.reading && !part.near.is_empty()) {
            part.page_from(part.first_key(), cx);
        }
    }

    pub fn purge(&mut self, cx: &mut Context) {
        for part in &mut self.parts {
            part.near.values_mut().for_each(|entry| drop(cx.take_message(entry)));
            cx.drop_lane(part.lane);
            let (lane, reading) = (part.lane, part.reading);
            *part = Part { lane, reading, counter: COUNTER_END, ..Part::default() };
        }
    }
}

impl Part {
    fn len(&self) -> u64 {
        self.near.len() as u64 + self.paged
    }

    /// No key is lower than this.
    fn first_key(&self) -> u64 {
        self.near.first_key_value().map_or(u64::MAX, |(key, _)| *key).min(self.horizon)
    }

    fn due_ms(&self) -> u64 {
        self.first_key() >> COUNTER_BITS
    }

    fn insert(&mut self, mut entry: Entry, cx: &mut Context) {
        if entry.key >= self.horizon && !self.reading {
            cx.page_out(&mut entry);
            self.paged += 1;
            return;
        }
        self.keep(entry);
        if self.near_bytes > NEAR_BYTES && !self.reading {
            let middle = self.near.keys().nth(self.near.len() / 2).copied();
            self.page_from(middle.expect("it is not empty"), cx);
        }
    }

    fn keep(&mut self, entry: Entry) {
        self.near_bytes += entry.resident_bytes();
        self.near.insert(entry.key, entry);
    }

    fn page_from(&mut self, key: u64, cx: &mut Context) {
        self.horizon = key;
        for (_, mut entry) in self.near.split_off(&key) {
            self.near_bytes -= entry.resident_bytes();
            self.paged += 1;
            cx.page_out(&mut entry);
        }
    }

    fn read_ahead(&mut self, cx: &mut Context) {
        let is_near = self.horizon >> COUNTER_BITS <= cx.now_ms() + 100;
        if self.paged > 0 && !self.reading && is_near && self.near_bytes < NEAR_BYTES / 4 {
            self.reading = true;
            let purpose = Purpose::Schedule { lane: self.lane };
            cx.read(self.lane, self.horizon..u64::MAX, NEAR_BYTES / 4, purpose);
        }
    }
}
