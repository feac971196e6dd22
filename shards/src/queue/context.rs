//! What a queue borrows from its shard while it works: the time, the log, the memory
//! budget and the post. Every entry is made and ended here, which keeps the log and
//! the budget true.

use std::ops::Range;

use slab::Slab;

use super::browse::PageRead;
use super::entry::{Entry, Logged};
use crate::command::{ChannelAddress, Event, Notice, Reply};
use crate::ids::QueueId;
use crate::mesh::Mesh;
use crate::message::{Message, PropertiesCodec};
use crate::shard::{Journal, Packet};
use crate::store::{LaneId, Place, Stored, Tally};
use crate::topology::QueueEntry;

/// Why the log is being read.
#[derive(Debug)]
pub(crate) enum Purpose {
    /// For the messages behind a lane's head, from this key on.
    Head {
        lane: u16,
        from: u64,
    },
    /// For requeued messages that were paged out while a consumer held them.
    Returned {
        lane: u16,
    },
    /// For the next messages of a schedule.
    Schedule {
        lane: u16,
    },
    /// For those of these keys that the lane still has, which have expired.
    Overdue {
        lane: u16,
        keys: Vec<u64>,
    },
    Errand {
        number: u64,
    },
    /// For someone who browses.
    Page(Box<PageRead>),
    /// For the copy that the queue's next shard gets.
    Relocation,
}

#[derive(Debug)]
pub(crate) struct Memory {
    pub resident_bytes: usize,
    pub budget_bytes: usize,
    /// Whether the process is short of memory, so that queues do with a quarter of the budget.
    pub is_frugal: bool,
    /// When the next read of a large message may begin, in microseconds since 1970.
    pub large_read_us: u64,
    /// The ids that deduplication has taken since the shard last counted them all.
    pub uncounted_ids: usize,
}

impl Memory {
    /// While a shard holds less than this, busy queues may cache and read ahead freely.
    const ROOMY_BYTES: usize = 24 << 20;

    pub fn is_short(&self) -> bool {
        self.resident_bytes > self.usable_bytes()
    }

    pub fn usable_bytes(&self) -> usize {
        if self.is_frugal { self.budget_bytes / 4 } else { self.budget_bytes }
    }

    /// When a read of this size may begin. A read takes a whole message, whatever its lane's
    /// allowance. So many queues of large ones take turns, at a pace that paging out can match.
    pub fn book_read(&mut self, bytes: u64, now_ms: u64) -> u64 {
        let bytes_per_100_ms = self.usable_bytes().max(16 << 20) as u64;
        let start_us = self.large_read_us.max(now_ms * 1000);
        self.large_read_us = start_us + bytes * 100_000 / bytes_per_100_ms;
        start_us / 1000
    }

    /// For one consumer, and above any prefetch. Each has a record that cannot be paged out.
    pub fn max_unacked(&self) -> usize {
        (self.budget_bytes >> 10).max(1 << 16)
    }

    /// For all of a shard's deduplicating queues together. Each id takes up to 100 bytes.
    pub fn max_ids(&self) -> usize {
        (self.budget_bytes >> 8).max(1 << 16)
    }

    /// How much a lane may keep in memory, of messages that the log has or has not.
    #[inline]
    pub fn allowance_bytes(&self, is_logged: bool, is_consumed: bool) -> usize {
        match (is_logged, is_consumed) {
            (_, false) if self.is_short() => 0,
            (_, true) if self.is_short() => 32 << 10,
            (false, _) => 48 << 20,
            (true, false) => 4 << 10,
            (true, true) if self.resident_bytes < Self::ROOMY_BYTES => 8 << 20,
            (true, true) => 256 << 10,
        }
    }
}

/// The part of a shard that all of its queues share.
pub(crate) struct Services {
    pub now_ms: u64,
    pub mesh: Mesh<Packet>,
    pub memory: Memory,
    /// The reads under way, by ticket.
    pub reads: Slab<(QueueId, Purpose)>,
    pub codec: &'static dyn PropertiesCodec,
    /// Set once the broker closes its clients, which is no fault of their messages.
    pub stopping: bool,
}

impl Services {
    #[inline]
    pub fn notify(&mut self, to: ChannelAddress, notice: Notice) {
        self.mesh.send(to.shard, Packet::Event(Event { to, notice }));
    }

    pub fn reply(&mut self, to: ChannelAddress, reply: Reply) {
        self.notify(to, Notice::Reply(reply));
    }
}

pub(crate) struct Context<'a> {
    pub definition: &'a QueueEntry,
    pub journal: &'a mut Journal,
    pub services: &'a mut Services,
    /// Whether the log has ever held anything of this queue.
    pub has_logged: &'a mut bool,
}

impl Context<'_> {
    #[inline]
    pub fn now_ms(&self) -> u64 {
        self.services.now_ms
    }

    #[inline]
    pub fn lane_id(&self, lane: u16) -> LaneId {
        LaneId { queue: self.definition.address.id, lane }
    }

    /// Makes the entry for a new message, and logs it if it must survive a restart.
    #[inline(always)]
    pub fn admit(&mut self, lane: u16, key: u64, message: Message) -> Entry {
        let durable = self.definition.keeps(message.is_persistent());
        if durable {
            self.append(lane, key, &message, true);
        }
        self.make_entry(lane, key, message, if durable { Logged::Durable } else { Logged::No })
    }

    /// Makes the entry for a message that was read back.
    #[inline(always)]
    pub fn restore(&mut self, lane: u16, stored: Stored) -> Entry {
        let logged = if stored.durable { Logged::Durable } else { Logged::Paged };
        self.make_entry(lane, stored.key, stored.message, logged)
    }

    /// Gives a paged-out entry its message again.
    pub fn page_in(&mut self, entry: &mut Entry, message: Message) {
        entry.message = Some(message);
        self.services.memory.resident_bytes += entry.resident_bytes();
    }

    /// Leaves the entry's message to the log alone.
    #[inline]
    pub fn page_out(&mut self, entry: &mut Entry) {
        let Some(message) = self.take_message(entry) else { return };
        if entry.logged == Logged::No {
            self.append(entry.lane, entry.key, &message, false);
            entry.logged = Logged::Paged;
        }
    }

    /// Ends the entry for good. Returns its message, if that was in memory.
    #[inline(always)]
    pub fn retire(&mut self, mut entry: Entry) -> Option<Message> {
        self.settle(entry.lane, entry.key..entry.key + 1, entry.durable_tally());
        self.take_message(&mut entry)
    }

    /// Keys that were never logged are settled too, so that the log's ranges join up.
    #[inline]
    pub fn settle(&mut self, lane: u16, keys: Range<u64>, removed: Tally) {
        if *self.has_logged {
            self.journal.settle(self.lane_id(lane), keys, removed);
        }
    }

    /// Makes the log forget the lane, so that its number and keys can be used again.
    pub fn drop_lane(&mut self, lane: u16) {
        if *self.has_logged {
            let lane = self.lane_id(lane);
            self.journal.log().drop_lane(lane);
        }
    }

    pub fn read(&mut self, lane: u16, keys: Range<u64>, max_bytes: usize, purpose: Purpose) {
        let lane = self.lane_id(lane);
        let ticket = self.services.reads.insert((lane.queue, purpose));
        self.journal.log().read(lane, keys, max_bytes, ticket as u64);
    }

    #[inline(always)]
    pub fn take_message(&mut self, entry: &mut Entry) -> Option<Message> {
        self.services.memory.resident_bytes -= entry.resident_bytes();
        entry.message.take()
    }

    #[inline]
    fn append(&mut self, lane: u16, key: u64, message: &Message, durable: bool) {
        *self.has_logged = true;
        self.journal.append(message, Place { lane: self.lane_id(lane), key, durable });
    }

    #[inline(always)]
    fn make_entry(&mut self, lane: u16, key: u64, message: Message, logged: Logged) -> Entry {
        let (returns, redelivered) = (message.returns(), message.is_redelivered());
        let entry = Entry {
            key,
            body_bytes: message.body().len() as u32,
            message: Some(message),
            returns,
            lane,
            logged,
            redelivered,
        };
        self.services.memory.resident_bytes += entry.resident_bytes();
        entry
    }
}
