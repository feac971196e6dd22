//! The one vocabulary in which front ends drive queues, and queues answer.
//!
//! Commands from one shard reach a queue in the order that they were sent, publishes
//! included, and a queue's notices reach a channel in the order that they were sent.

use std::ops::Range;
use std::sync::Arc;

use crate::credit::{CreditState, Grant};
use crate::ids::{ConnectionId, ShardId};
use crate::message::Message;
use crate::publisher::Receipt;
use crate::refusal::Refusal;
use crate::topology::Answer;
use crate::value::Table;

/// Where to send a channel's notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChannelAddress {
    pub shard: ShardId,
    pub connection: ConnectionId,
    pub channel: u16,
}

/// A channel's own number for one of its consumers.
pub type ConsumerSlot = u32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// The most unacknowledged deliveries, or zero for no limit.
    pub prefetch: u16,
    /// Whether each delivery also needs credit that the channel lends.
    pub borrows: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Subscription {
    pub no_ack: bool,
    pub exclusive: bool,
    pub priority: i32,
    pub limits: Limits,
    /// How much may be on its way to the consumer before [`Command::Refill`].
    pub window_bytes: u32,
    /// Takes the place of the queue's consumer timeout.
    pub timeout_ms: Option<u64>,
    /// Whether it gets only as many deliveries as [`Command::Grant`] allows.
    pub needs_credit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ack,
    /// Dead-letter it, or drop it.
    Reject,
    /// The consumer failed at it: count that, and retry it.
    Requeue,
    /// Like `Requeue`, and counted even by a queue that has no use for the count itself.
    Fail,
    /// Give it back as if it had not been looked at.
    Release,
}

/// Each says what it is answered with. Those that say nothing get no reply.
#[derive(Clone, Debug)]
pub enum Command {
    /// [`Reply::Status`]. Counts as a use of the queue.
    Status,
    /// [`Reply::Count`] of the messages removed.
    Purge,
    /// [`Reply::Count`] of the messages removed, once the queue is gone from every shard.
    Delete {
        if_unused: bool,
        if_empty: bool,
    },
    /// [`Reply::Done`], once all that was sent to the queue before is on disk.
    Sync,
    /// [`Reply::Got`]. Unless `no_ack`, the message is held for `slot` as delivery `number`.
    Get {
        slot: ConsumerSlot,
        number: u64,
        no_ack: bool,
    },
    /// [`Reply::Done`], before the first delivery. Deliveries are numbered from zero.
    Subscribe {
        slot: ConsumerSlot,
        subscription: Subscription,
    },
    /// [`Reply::Done`], after the last delivery. What is unacknowledged stays so.
    Cancel {
        slot: ConsumerSlot,
    },
    /// [`Reply::Done`], once the consumer is cancelled and all that it held is requeued.
    Release {
        slot: ConsumerSlot,
    },
    /// [`Reply::Done`]. Deliveries that needed no acknowledgement, and never left, rejoin the queue.
    GiveBack(Vec<Delivery>),
    /// [`Reply::Done`], after the last delivery under the old limits.
    Limit {
        slot: ConsumerSlot,
        limits: Limits,
    },
    /// [`Reply::Done`], the last that the consumer hears until [`Command::Resume`].
    Suspend {
        slot: ConsumerSlot,
    },
    /// Deliveries go on, to the shard that this comes from.
    Resume {
        slot: ConsumerSlot,
    },
    Settle {
        slot: ConsumerSlot,
        numbers: Range<u64>,
        outcome: Outcome,
    },
    /// Settles one delivery, whose message gains these headers first.
    Annotate {
        slot: ConsumerSlot,
        number: u64,
        annotations: Arc<Table<'static>>,
        outcome: Outcome,
    },
    /// Sets a consumer's standing credit. A drain or an echo leads to [`Notice::Credit`].
    Grant {
        slot: ConsumerSlot,
        grant: Grant,
    },
    /// Widens the consumer's window by what its socket has taken.
    Refill {
        slot: ConsumerSlot,
        bytes: u32,
    },
    /// Credit for deliveries that can be made at once, ended by [`Notice::Repaid`].
    Lend {
        slot: ConsumerSlot,
        count: u16,
    },
    /// Answers an urgent [`Notice::Wants`] if there is no credit. A loan follows when there is.
    Decline {
        slot: ConsumerSlot,
    },
    /// [`Reply::Page`]. With `hold`, no message leaves the queue until [`Command::Remove`].
    /// Only one holder at a time may ask for that.
    Browse {
        from: Mark,
        hold: bool,
    },
    /// [`Reply::Done`]. Removes ready messages of the page that was held, and ends the hold.
    Remove(Vec<Sighting>),
    /// [`Reply::Done`], once the queue is on this shard. Not while it is held.
    Relocate(ShardId),
}

impl Command {
    /// Whether its result depends on what earlier publishes have led to.
    pub(crate) fn observes_queue(&self) -> bool {
        self.is_answered() && !matches!(self, Self::Lend { .. } | Self::Release { .. })
    }

    fn is_answered(&self) -> bool {
        use Command::{Annotate, Decline, Grant, Refill, Settle};
        !matches!(
            self,
            Settle { .. } | Refill { .. } | Grant { .. } | Annotate { .. } | Decline { .. }
        )
    }

    /// What its sender must hear if the queue no longer exists.
    pub(crate) fn answer_if_gone(&self) -> Option<Notice> {
        match *self {
            _ if !self.is_answered() => None,
            Self::Lend { count, .. } => Some(Notice::Repaid { count }),
            Self::Resume { slot } => Some(Notice::Cancelled { slot }),
            _ => Some(Notice::Reply(Reply::Gone)),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: Message,
    pub redelivered: bool,
    /// Earlier deliveries that were counted as failed.
    pub returns: u32,
    /// Whether there are any, and the queue wants a header to tell of them.
    pub is_stamped: bool,
}

impl Delivery {
    /// What it takes from a window: its bytes, and a share for the frames around them.
    #[inline]
    pub fn window_bytes(&self) -> usize {
        self.message.as_bytes().len() + 64
    }
}

/// A waiting message's place in its queue, for as long as it waits there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mark {
    pub lane: u16,
    pub key: u64,
}

impl Mark {
    /// Before every message.
    pub const START: Self = Self { lane: u8::MAX as u16, key: 0 };

    /// Whether the message waits for a delay or a retry, and is not ready.
    pub fn is_delayed(self) -> bool {
        self.lane > Self::START.lane
    }
}

#[derive(Clone, Debug)]
pub struct Sighting {
    pub mark: Mark,
    pub message: Message,
    pub redelivered: bool,
}

#[derive(Debug, Default)]
pub struct Page {
    pub sightings: Vec<Sighting>,
    /// Where to go on, unless the queue's end has been reached.
    pub next: Option<Mark>,
}

#[derive(Debug)]
pub enum Reply {
    Done,
    Page(Page),
    Status {
        messages: u64,
        body_bytes: u64,
        consumers: u32,
    },
    Count(u64),
    Got {
        delivery: Option<Delivery>,
        remaining: u64,
    },
    /// The answer to a change of topology.
    Changed(Answer),
    /// Another queue is moving, and only one may at a time.
    Busy,
    /// The queue has been deleted.
    Gone,
    Refused(Refusal),
}

#[derive(Debug)]
pub enum Notice {
    Reply(Reply),
    Receipt(Receipt),
    Deliveries {
        slot: ConsumerSlot,
        deliveries: Vec<Delivery>,
        window_bytes: usize,
    },
    /// The queue is gone, and this is the consumer's last notice.
    Cancelled {
        slot: ConsumerSlot,
    },
    /// The queue cannot read its next message.
    Failed(Refusal),
    /// A consumer that borrows has a message waiting.
    Wants {
        slot: ConsumerSlot,
        /// The queue would drop messages if the consumer has no room, and waits to hear.
        is_urgent: bool,
    },
    /// A consumer's standing credit, after the deliveries that came before this.
    Credit {
        slot: ConsumerSlot,
        state: CreditState,
    },
    /// A loan of `count` is over; the deliveries that it paid for came before this.
    Repaid {
        count: u16,
    },
}

#[derive(Debug)]
pub struct Event {
    pub to: ChannelAddress,
    pub notice: Notice,
}
