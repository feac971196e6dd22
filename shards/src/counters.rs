//! What is counted for operators.
//!
//! Each counter is a plain field with one owner, and is mostly added to once for each batch.
//! Nothing here is shared: a watcher asks a shard for a [`Report`] of what has changed.

use std::sync::Arc;

use foldhash::HashMap;

use crate::command::ConsumerSlot;
use crate::ids::{ConnectionId, VhostId};
use crate::topology::QueueEntry;

/// Declares structs of numbers that add and subtract field by field.
#[macro_export]
macro_rules! figures {
    ($($(#[$doc:meta])* pub struct $name:ident {
        $($(#[$field_doc:meta])* pub $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl std::ops::AddAssign for $name {
            #[inline]
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)*
            }
        }

        impl std::ops::SubAssign for $name {
            #[inline]
            fn sub_assign(&mut self, other: Self) {
                $(self.$field -= other.$field;)*
            }
        }
    )*};
}

figures! {
    /// What became of the messages that clients sent.
    pub struct PublishCounters {
        pub published: u64,
        pub confirmed: u64,
        /// They reached no queue, and the client was not told.
        pub dropped: u64,
        /// They reached no queue, and went back to the client.
        pub returned: u64,
    }

    pub struct DeliveryCounters {
        pub delivered: u64,
        pub delivered_no_ack: u64,
        pub got: u64,
        pub got_no_ack: u64,
        pub got_empty: u64,
        pub acked: u64,
        pub redelivered: u64,
    }

    /// What has happened in a queue since the broker started.
    pub struct QueueCounters {
        /// Taken from publishers and from other queues, duplicates too.
        pub enqueued: u64,
        /// Publishes that it was too full for.
        pub refused: u64,
        pub deliveries: DeliveryCounters,
        pub expired: u64,
        /// Dropped from its front by a length limit.
        pub overflowed: u64,
        /// By a consumer, or by the delivery limit.
        pub rejected: u64,
        pub dead_lettered: u64,
        /// Dead letters and delayed messages that had nowhere to go.
        pub unroutable: u64,
    }

    /// What a queue holds now.
    pub struct QueueLevels {
        pub ready: u64,
        pub ready_bytes: u64,
        pub unacked: u64,
        pub unacked_bytes: u64,
        /// They wait for a delay or a retry.
        pub delayed: u64,
        /// Dead letters and due messages that their targets do not have yet.
        pub outgoing: u64,
        pub consumers: u32,
        /// One while it cannot read its log.
        pub stalled: u32,
    }

    /// What clients have done in a virtual host, apart from what its queues count.
    pub struct ClientCounters {
        pub publishes: PublishCounters,
        pub connections_opened: u64,
        pub connections_closed: u64,
        /// From and to another shard.
        pub connections_arrived: u64,
        pub connections_left: u64,
        pub channels_opened: u64,
        pub channels_closed: u64,
        pub queues_created: u64,
        pub queues_deleted: u64,
        pub received_bytes: u64,
        pub sent_bytes: u64,
    }

    pub struct LogFigures {
        pub file_bytes: u64,
        pub syncs: u64,
        pub sync_ns: u64,
    }
}

impl DeliveryCounters {
    /// To consumers and to gets.
    pub fn total(&self) -> u64 {
        self.delivered + self.delivered_no_ack + self.got + self.got_no_ack
    }

    #[inline]
    pub fn count_batch(&mut self, count: usize, redelivered: u32, no_ack: bool) {
        *if no_ack { &mut self.delivered_no_ack } else { &mut self.delivered } += count as u64;
        self.redelivered += u64::from(redelivered);
    }

    /// `redelivered` is `None` if the queue was empty.
    pub fn count_get(&mut self, redelivered: Option<bool>, no_ack: bool) {
        *match redelivered {
            None => &mut self.got_empty,
            Some(_) if no_ack => &mut self.got_no_ack,
            Some(_) => &mut self.got,
        } += 1;
        self.redelivered += u64::from(redelivered == Some(true));
    }
}

/// A consumer's name, which holds when its connection moves.
pub type ConsumerName = (ConnectionId, u16, ConsumerSlot);

#[derive(Debug)]
pub struct QueueReport {
    pub definition: Arc<QueueEntry>,
    /// Rises with each report of this queue, whichever shard makes it.
    pub serial: u64,
    pub counters: QueueCounters,
    pub levels: QueueLevels,
    /// When a client or another queue last had to do with it.
    pub active_ms: u64,
    pub life: Life,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Declared,
    /// It is deleted, and still owes messages to other queues.
    Removed,
    /// This is its last report.
    Ended,
}

/// What a virtual host's totals gain, beyond the queues that are reported.
#[derive(Debug, Default)]
pub struct Increase {
    pub clients: ClientCounters,
    /// Of the queues that began and ended between two reports.
    pub fleeting_queues: QueueCounters,
}

/// What has changed on a shard since its last report.
#[derive(Debug)]
pub struct Report {
    pub queues: Vec<QueueReport>,
    /// After this many more reports, every change so far will have been told.
    pub slices_left: usize,
    pub increases: HashMap<VhostId, Increase>,
    pub logs: LogFigures,
}
