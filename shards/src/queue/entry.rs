//! A message's place in one queue.

use crate::message::Message;
use crate::store::Tally;

/// A queue keeps its messages in lanes. Numbers up to 255 are its priorities.
pub mod lanes {
    /// Dead letters and due messages on their way to other queues.
    pub const OUTGOING: u16 = 256;
    /// The message ids that deduplication remembers.
    pub const SEEN_IDS: u16 = 257;
    /// Messages that wait for their delay or their retry.
    pub const DELAYED: std::ops::Range<u16> = 0x1000..0x2000;
    /// The deadlines of messages that expire before those ahead of them.
    pub const DEADLINES: std::ops::Range<u16> = 0x2000..0x3000;
}

/// What a message in memory costs beyond its own bytes.
pub(super) const BOOKKEEPING_BYTES: usize = 96;

/// Whether the log has a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Logged {
    No,
    /// Only to save memory: it does not come back after a restart.
    Paged,
    Durable,
}

#[derive(Debug)]
pub(crate) struct Entry {
    /// Its order within the lane.
    pub key: u64,
    /// `None` while only the log has it.
    pub message: Option<Message>,
    pub body_bytes: u32,
    /// How often consumers have given it back.
    pub returns: u32,
    pub lane: u16,
    pub logged: Logged,
    pub redelivered: bool,
}

impl Entry {
    #[inline]
    pub fn tally(&self) -> Tally {
        Tally { count: 1, body_bytes: self.body_bytes.into() }
    }

    /// What it adds to the totals that the log keeps.
    #[inline]
    pub fn durable_tally(&self) -> Tally {
        if self.logged == Logged::Durable { self.tally() } else { Tally::default() }
    }

    /// What it counts for in the memory budget. Each queue counts a shared message anew.
    #[inline]
    pub fn resident_bytes(&self) -> usize {
        self.message.as_ref().map_or(0, |message| message.as_bytes().len() + BOOKKEEPING_BYTES)
    }
}
