//! Work on single messages that must first be read from the log.

use std::collections::VecDeque;

use super::Queue;
use super::context::{Context, Purpose};
use super::death::Reason;
use super::entry::Entry;
use crate::store::Stored;

const MAX_READS: usize = 128;

#[derive(Debug)]
pub(crate) enum Errand {
    /// Expire the message with this key, if the lane still has it.
    Expire { lane: u16, key: u64 },
    /// The entry has left its lane, and its message is needed for what comes next.
    Finish { entry: Entry, fate: Fate },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fate {
    Die(Reason),
    Retry,
}

#[derive(Debug, Default)]
pub(super) struct Errands {
    waiting: VecDeque<Errand>,
    reading: usize,
}

impl Errands {
    /// Whether there are enough to keep the log busy.
    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_READS
    }

    pub fn push(&mut self, errand: Errand) {
        self.waiting.push_back(errand);
    }

    pub fn start_reads(&mut self, cx: &mut Context) {
        while self.reading < MAX_READS {
            let Some(errand) = self.waiting.pop_front() else { break };
            let (lane, key) = match &errand {
                Errand::Expire { lane, key } => (*lane, *key),
                Errand::Finish { entry, .. } => (entry.lane, entry.key),
            };
            self.reading += 1;
            cx.read(lane, key..key + 1, 0, Purpose::Errand(errand));
        }
    }

    /// Keeps an errand whose read failed for another try.
    pub fn put_back(&mut self, errand: Errand) {
        self.reading -= 1;
        self.push(errand);
    }
}

impl Queue {
    pub(super) fn finish_errand(&mut self, errand: Errand, read: Option<Stored>, cx: &mut Context) {
        self.extras().errands.reading -= 1;
        match errand {
            Errand::Expire { lane, key } if !self.ready.lane(lane).is_paged(key) => {
                self.expire(lane, key, cx);
            }
            Errand::Expire { lane, .. } => {
                if let Some(stored) = read {
                    let entry = self.ready.lane(lane).remove_paged(stored, cx);
                    self.kill(entry, Reason::Expired, cx);
                }
            }
            Errand::Finish { mut entry, fate } => {
                cx.page_in(&mut entry, read.expect("the log has what is not settled").message);
                match fate {
                    Fate::Die(reason) => self.kill(entry, reason, cx),
                    Fate::Retry => self.retry(entry, cx),
                }
            }
        }
    }
}
