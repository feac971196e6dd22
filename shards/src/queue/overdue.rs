//! Messages that have expired in the middle of a backlog that only the log holds.
//!
//! Their keys fall due in no order, and a read for each would be slow. So the keys gather
//! and are swept in order, neighbours in one read: the more that wait, the less each costs.

use std::collections::BTreeSet;

use super::Queue;
use super::context::{Context, Purpose};
use super::death::Reason;
use crate::store::Run;

const MAX_KEYS: usize = 1 << 20;
const MAX_READS: usize = 16;
const READ_KEYS: u64 = 2048;
const READ_BYTES: usize = 1 << 20;
/// Reading past this many messages costs about as much as another read.
const MAX_GAP_KEYS: u64 = 48;

#[derive(Debug, Default)]
pub(super) struct Overdue {
    /// Lanes and keys that no read has been started for.
    waiting: BTreeSet<(u16, u64)>,
    /// Where the sweep goes on.
    next: (u16, u64),
    reads: usize,
    /// Since it last had none. A limit on these makes every sweep end.
    pushed: usize,
}

impl Overdue {
    pub fn is_full(&self) -> bool {
        self.pushed >= MAX_KEYS
    }

    /// Returns whether every key has been dealt with, and if so makes room for more.
    pub fn end_sweep(&mut self) -> bool {
        let is_over = self.waiting.is_empty() && !self.is_reading();
        if is_over {
            self.pushed = 0;
        }
        is_over
    }

    pub fn is_reading(&self) -> bool {
        self.reads > 0
    }

    pub fn push(&mut self, lane: u16, key: u64) {
        self.waiting.insert((lane, key));
        self.pushed += 1;
    }

    pub fn clear(&mut self) {
        self.waiting.clear();
    }

    pub fn start_reads(&mut self, cx: &mut Context) {
        while self.reads < MAX_READS
            && let Some(&(lane, first)) =
                self.waiting.range(self.next..).next().or(self.waiting.first())
        {
            let mut keys = vec![first];
            for &(_, key) in self.waiting.range((lane, first + 1)..(lane, first + READ_KEYS)) {
                if key - keys[keys.len() - 1] > MAX_GAP_KEYS {
                    break;
                }
                keys.push(key);
            }
            let end = keys[keys.len() - 1] + 1;
            self.waiting.extract_if((lane, first)..(lane, end), |_| true).for_each(drop);
            (self.next, self.reads) = ((lane, end), self.reads + 1);
            cx.read(lane, first..end, READ_BYTES, Purpose::Overdue { lane, keys });
        }
    }
}

impl Queue {
    /// With no run the read has failed, and will be tried again.
    pub(super) fn finish_overdue_read(
        &mut self,
        lane: u16,
        keys: Vec<u64>,
        run: Option<Run>,
        cx: &mut Context,
    ) {
        self.extras().overdue.reads -= 1;
        let Run { messages, next_key } = run.unwrap_or(Run { messages: Vec::new(), next_key: 0 });
        let mut messages = messages.into_iter().peekable();
        for key in keys {
            while messages.next_if(|stored| stored.key < key).is_some() {}
            if key >= next_key || !self.ready.lane(lane).is_paged(key) {
                self.expire(lane, key, cx);
            } else if let Some(stored) = messages.next_if(|stored| stored.key == key) {
                let entry = self.ready.lane(lane).remove_paged(stored, cx);
                self.kill(entry, Reason::Expired, cx);
            }
        }
    }
}
