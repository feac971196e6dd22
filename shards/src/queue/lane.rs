//! One first-in, first-out run of messages, whose front is in memory and whose back may
//! be in the log alone.
//!
//! In order of key: `returned`, then `head`, then the paged keys from `cursor` on, then `tail`.
//! New messages go to the tail once little is paged; else reads would never quite catch up.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::browse::Part;
use super::context::{Context, Purpose};
use super::entry::{BOOKKEEPING_BYTES, Entry, Logged};
use super::stretch::Stretch;
use crate::message::Message;
use crate::store::{RecoveredLane, Run, Stored, Tally};
use crate::topology::Ttl;

const MAX_READ_BYTES: usize = 1 << 20;
/// What was just read is not paged out for this long. A consumer may first have to ask another
/// shard for credit, and would otherwise never find the message in memory.
const SPARED_MS: u64 = 100;

#[derive(Debug, Default)]
pub(crate) struct Lane {
    pub number: u16,
    /// Requeued entries. Those that were paged out while held have no message.
    returned: BTreeMap<u64, Entry>,
    /// What the memory budget has of those entries themselves.
    counted_bytes: usize,
    /// How many a page-out had to leave. Counting those would only bring on the next one.
    pinned: usize,
    /// It never starts with a gap.
    head: Stretch,
    cursor: u64,
    /// Empty unless some keys are paged.
    tail: Stretch,
    next_key: u64,
    paged: Tally,
    paged_durable: Tally,
    /// All four parts together.
    pub tally: Tally,
    reading: bool,
    /// Its turn to read a large message, or zero.
    booked_ms: u64,
    spared_until_ms: u64,
    /// Paged keys that were removed after the read under way began.
    removed_during_read: HashSet<u64>,
    /// Keys below this may have been delivered, before a restart or a page-out.
    delivered_below: u64,
    /// The delivery counts of paged messages.
    returns: HashMap<u64, u32>,
    pub expiry: LaneExpiry,
}

/// What expiry remembers of a lane.
#[derive(Debug, Default)]
pub(crate) struct LaneExpiry {
    /// When the first message expires, as last seen; zero if it has not been seen.
    pub front_deadline_ms: u64,
    /// No message in the lane expires later than this.
    pub latest_deadline_ms: u64,
    /// Messages from this key on have not been offered to consumers yet.
    pub fresh_from: u64,
    /// Messages below this key may expire after later ones that have no note in the schedule.
    pub ordered_from: u64,
    /// Whether any message has expired at its front.
    pub has_expired: bool,
    /// Like `front_deadline_ms`, for the first message behind the requeued ones.
    pub head_deadline_ms: u64,
    /// The deadline and key of requeued entries, some of which may have left again.
    pub returned: BTreeSet<(u64, u64)>,
}

impl Lane {
    pub fn new(number: u16) -> Self {
        Self { number, ..Self::default() }
    }

    pub fn recovered(found: RecoveredLane) -> Self {
        // Transient messages were delivered under keys that the log never heard of.
        let next_key = found.next_key.max(found.delivered_below);
        Self {
            next_key,
            cursor: if found.tally.count == 0 { next_key } else { 0 },
            paged: found.tally,
            paged_durable: found.tally,
            tally: found.tally,
            delivered_below: found.delivered_below,
            returns: found.delivery_counts.into_iter().collect(),
            expiry: LaneExpiry {
                latest_deadline_ms: u64::MAX,
                fresh_from: next_key,
                ..LaneExpiry::default()
            },
            ..Self::new(found.lane.lane)
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tally.count == 0
    }

    pub fn next_key(&self) -> u64 {
        self.next_key
    }

    #[inline(always)]
    pub fn push(&mut self, message: Message, is_consumed: bool, cx: &mut Context) {
        let entry = cx.admit(self.number, self.next_key, message);
        self.next_key += 1;
        self.tally += entry.tally();
        let allowance = cx.services.memory.allowance_bytes(entry.logged != Logged::No, is_consumed);
        let has_room = self.head.bytes + self.tail.bytes < allowance;
        if has_room && self.cursor == entry.key {
            self.cursor = self.next_key;
            self.head.push(entry);
        } else if has_room && is_consumed && self.paged_bytes() < allowance {
            self.tail.push(entry);
        } else {
            if self.tail.first().is_some() {
                self.tail.take_all().for_each(|entry| self.page(entry, cx));
            }
            self.page(entry, cx);
        }
    }

    /// The first entry, if its message is in memory.
    #[inline(always)]
    pub fn front(&self) -> Option<(&Entry, &Message)> {
        let entry = match self.returned.first_key_value() {
            None => self.head.first()?,
            Some((_, entry)) => entry,
        };
        Some((entry, entry.message.as_ref()?))
    }

    /// Takes what [`Self::front`] showed.
    #[inline(always)]
    pub fn pop(&mut self) -> Entry {
        let entry = if self.returned.is_empty() {
            let entry = self.head.pop().expect("the front is in memory");
            self.head.skip_gaps();
            entry
        } else {
            self.returned.pop_first().expect("it is not empty").1
        };
        self.tally -= entry.tally();
        entry
    }

    /// Puts a delivered entry back in its old place.
    pub fn requeue(&mut self, entry: Entry, ttl: Ttl) {
        self.tally += entry.tally();
        (self.expiry.front_deadline_ms, self.expiry.head_deadline_ms) = (0, 0);
        if self.expiry.returned.len() > 2 * self.returned.len() {
            self.expiry.returned.retain(|(_, key)| self.returned.contains_key(key));
        }
        let deadline_ms = entry.message.as_ref().map(|message| ttl.deadline_ms(message));
        if let Some(deadline_ms) = deadline_ms.filter(|&deadline_ms| deadline_ms < u64::MAX) {
            self.expiry.returned.insert((deadline_ms, entry.key));
        }
        self.returned.insert(entry.key, entry);
    }

    /// Brings the memory budget up to date with the requeued entries.
    #[inline]
    pub fn count_returned(&mut self, cx: &mut Context) {
        self.pinned = self.pinned.min(self.returned.len());
        let bytes = (self.returned.len() - self.pinned) * BOOKKEEPING_BYTES;
        let old_bytes = mem::replace(&mut self.counted_bytes, bytes);
        cx.services.memory.resident_bytes += self.counted_bytes;
        cx.services.memory.resident_bytes -= old_bytes;
    }

    pub fn has_returned(&self) -> bool {
        !self.returned.is_empty()
    }

    /// Whether requeued entries wait ahead of others.
    #[inline]
    pub fn hides_head(&self) -> bool {
        !self.returned.is_empty() && self.tally.count > self.returned.len() as u64
    }

    /// The key and message of the first entry that was not requeued, if that is in memory.
    pub fn head_front(&self) -> Option<(u64, &Message)> {
        self.head.first().and_then(|entry| Some((entry.key, entry.message.as_ref()?)))
    }

    /// Whether only the log can tell if `key` is still in the lane.
    pub fn is_paged(&self, key: u64) -> bool {
        self.paged_keys().contains(&key)
    }

    /// The first of its four parts that may have something from `key` on.
    pub(super) fn part_from(&self, key: u64) -> Option<Part<'_>> {
        let paged = self.paged_keys();
        Part::of(self.returned.range(key..).map(|(_, entry)| entry))
            .or_else(|| Part::of(self.head.entries_from(key)))
            .or_else(|| Part::paged(paged.start.max(key)..paged.end))
            .or_else(|| Part::of(self.tail.entries_from(key)))
    }

    /// Takes an entry out of the middle, if it is there and is not paged.
    pub fn remove(&mut self, key: u64) -> Option<Entry> {
        let entry = self.returned.remove(&key);
        let entry = entry.or_else(|| self.head.remove(key)).or_else(|| self.tail.remove(key))?;
        self.head.skip_gaps();
        self.tally -= entry.tally();
        Some(entry)
    }

    /// Takes out a paged message that was just read by its key.
    pub fn remove_paged(&mut self, stored: Stored, cx: &mut Context) -> Entry {
        if self.reading {
            self.removed_during_read.insert(stored.key);
        }
        let entry = self.unpage(stored, cx);
        self.tally -= entry.tally();
        entry
    }

    /// Starts a read if memory holds too little of the front. Consumers get long runs.
    /// Returns when to call it again, if it must wait its turn.
    pub fn read_ahead(&mut self, is_consumed: bool, cx: &mut Context) -> u64 {
        if self.reading {
            return u64::MAX;
        }
        let allowance = cx.services.memory.allowance_bytes(true, is_consumed);
        let max_bytes = (allowance / 2).min(MAX_READ_BYTES);
        let lane = self.number;
        let (keys, purpose, message_bytes) = match self.returned.first_key_value() {
            Some((&first, entry)) if entry.message.is_none() => {
                let last = self.returned.keys().take(4096).fold(first, |_, key| *key);
                (first..last + 1, Purpose::Returned { lane }, entry.body_bytes.into())
            }
            _ if self.cursor < self.next_key && self.head.bytes <= max_bytes => {
                let mean_bytes = self.paged.body_bytes / self.paged.count.max(1);
                (self.paged_keys(), Purpose::Head { lane, from: self.cursor }, mean_bytes)
            }
            _ => return u64::MAX,
        };
        if self.booked_ms == 0 && message_bytes > MAX_READ_BYTES as u64 / 4 {
            self.booked_ms = cx.services.memory.book_read(message_bytes, cx.services.now_ms);
        }
        if self.booked_ms > cx.now_ms() {
            return self.booked_ms;
        }
        (self.reading, self.booked_ms) = (true, 0);
        cx.read(lane, keys, max_bytes, purpose);
        u64::MAX
    }

    pub fn abandon_read(&mut self) {
        self.reading = false;
        self.removed_during_read = HashSet::default();
    }

    pub fn finish_head_read(&mut self, from: u64, run: Run, cx: &mut Context) {
        self.spared_until_ms = cx.now_ms() + SPARED_MS;
        // A purge or a page-out moves the cursor, and then the run is no longer next.
        if from == self.cursor {
            for stored in run.messages {
                self.skip_to(stored.key, cx);
                self.cursor += 1;
                if self.removed_during_read.is_empty()
                    || !self.removed_during_read.contains(&stored.key)
                {
                    let entry = self.unpage(stored, cx);
                    self.head.push(entry);
                }
            }
            self.skip_to(run.next_key, cx);
            if self.paged_keys().is_empty() {
                let lacking = self.paged.count;
                assert!(lacking == 0, "the log lacks {lacking} messages of {}", cx.definition);
                self.tail.take_all().for_each(|entry| self.head.push(entry));
                self.cursor = self.next_key;
            }
        }
        self.abandon_read();
    }

    pub fn finish_returned_read(&mut self, run: Run, cx: &mut Context) {
        self.spared_until_ms = cx.now_ms() + SPARED_MS;
        for stored in run.messages {
            let entry = self.returned.get_mut(&stored.key);
            if let Some(entry) = entry.filter(|entry| entry.message.is_none()) {
                cx.page_in(entry, stored.message);
            }
        }
        self.abandon_read();
    }

    /// Leaves every message to the log, unless some have only just come from there.
    pub fn page_out(&mut self, cx: &mut Context) {
        self.page_out_from(u64::MAX, cx);
    }

    /// Also forgets the requeued entries from `key` on, which become plain paged keys. Of all the
    /// keys from there on, the log must have only those that are in this lane.
    pub fn page_out_from(&mut self, key: u64, cx: &mut Context) {
        if cx.now_ms() < self.spared_until_ms {
            return;
        }
        self.returned.values_mut().for_each(|entry| cx.page_out(entry));
        self.cursor = self.head.first().map_or(self.cursor, |entry| entry.key);
        // Nothing but these entries would tell that one of them is overdue.
        let is_overdue = self.expiry.returned.first().is_some_and(|at| at.0 <= cx.now_ms());
        let key = if is_overdue { u64::MAX } else { key.max(self.expiry.ordered_from) };
        let returned = self.returned.split_off(&key);
        if let Some((&first, _)) = returned.first_key_value() {
            (self.delivered_below, self.cursor) = (self.delivered_below(), first);
            self.expiry.returned.retain(|&(_, key)| key < first);
            self.expiry.head_deadline_ms = 0;
        }
        if key < u64::MAX {
            self.pinned = self.returned.len();
        }
        self.count_returned(cx);
        for entry in returned.into_values().chain(self.head.take_all()).chain(self.tail.take_all())
        {
            if entry.returns > 0 {
                self.returns.insert(entry.key, entry.returns);
            }
            self.page(entry, cx);
        }
    }

    /// Removes everything, at a cost that follows only what is in memory.
    pub fn purge(&mut self, cx: &mut Context) {
        cx.settle(self.number, self.paged_keys(), self.paged_durable);
        let returned = mem::take(&mut self.returned).into_values();
        self.count_returned(cx);
        for entry in returned.chain(self.head.take_all()).chain(self.tail.take_all()) {
            cx.retire(entry);
        }
        *self = Self {
            cursor: self.next_key,
            next_key: self.next_key,
            reading: self.reading,
            expiry: LaneExpiry { ordered_from: self.next_key, ..LaneExpiry::default() },
            ..Self::new(self.number)
        };
    }

    /// Keys below this have been delivered, or may have been.
    pub fn delivered_below(&self) -> u64 {
        self.head.first().map_or(self.cursor, |entry| entry.key).max(self.delivered_below)
    }

    pub fn resident_bytes(&self) -> usize {
        self.head.bytes
            + self.tail.bytes
            + self.counted_bytes
            + self.returned.values().map(Entry::resident_bytes).sum::<usize>()
    }

    /// Gives back the room that an earlier peak left.
    pub fn trim(&mut self) {
        self.head.trim();
    }

    fn paged_keys(&self) -> Range<u64> {
        self.cursor..self.tail.first().map_or(self.next_key, |entry| entry.key)
    }

    /// About what the paged messages would hold in memory.
    #[inline]
    fn paged_bytes(&self) -> usize {
        self.paged.body_bytes as usize + self.paged.count as usize * BOOKKEEPING_BYTES
    }

    #[inline]
    fn page(&mut self, mut entry: Entry, cx: &mut Context) {
        cx.page_out(&mut entry);
        self.paged += entry.tally();
        self.paged_durable += entry.durable_tally();
    }

    #[inline(always)]
    fn unpage(&mut self, stored: Stored, cx: &mut Context) -> Entry {
        let mut entry = cx.restore(self.number, stored);
        self.paged -= entry.tally();
        self.paged_durable -= entry.durable_tally();
        entry.redelivered |= entry.key < self.delivered_below;
        if !self.returns.is_empty() {
            entry.returns = self.returns.remove(&entry.key).unwrap_or(entry.returns);
        }
        entry
    }

    /// Passes keys that the log does not have, such as transient messages lost in a restart.
    #[inline]
    fn skip_to(&mut self, key: u64, cx: &mut Context) {
        if self.cursor < key {
            cx.settle(self.number, self.cursor..key, Tally::default());
            self.cursor = key;
        }
    }
}
