//! What the store's users hand to a log, and what they get back.

use std::ops::{Add, AddAssign, Sub, SubAssign};

use super::StoreError;
use crate::ids::QueueId;
use crate::message::Message;

/// One ordered run of a queue's messages, such as a priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LaneId {
    pub queue: QueueId,
    pub lane: u16,
}

/// Where a message went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub lane: LaneId,
    pub key: u64,
    /// If not, it is only paged out, and never comes back after a restart.
    pub durable: bool,
}

/// Totals over durable places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    pub body_bytes: u64,
}

impl Tally {
    /// The tally of one message.
    #[inline]
    pub fn of(message: &Message) -> Self {
        Self { count: 1, body_bytes: message.body().len() as u64 }
    }
}

impl Add for Tally {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { count: self.count + other.count, body_bytes: self.body_bytes + other.body_bytes }
    }
}

impl Sub for Tally {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self { count: self.count - other.count, body_bytes: self.body_bytes - other.body_bytes }
    }
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Tally {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// A point in one log. It only grows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Position(pub(super) u64);

/// A lane as start-up found it. It may hold no message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecoveredLane {
    pub lane: LaneId,
    pub tally: Tally,
    /// Above every key of the lane that the log knows of, settled or not.
    pub next_key: u64,
    /// Keys below this may have been delivered. After a crash it is `next_key`.
    pub delivered_below: u64,
    /// By ascending key.
    pub delivery_counts: Vec<(u64, u32)>,
}

#[derive(Clone, Debug)]
pub struct Stored {
    pub key: u64,
    pub durable: bool,
    pub message: Message,
}

/// What a read found, by ascending key.
#[derive(Clone, Debug)]
pub struct Run {
    /// Empty only if the range is exhausted.
    pub messages: Vec<Stored>,
    /// The range holds nothing else below this. Once it is exhausted, this is its end.
    pub next_key: u64,
}

#[derive(Debug)]
pub enum Outcome {
    Read {
        ticket: u64,
        result: Result<Run, StoreError>,
    },
    /// Nothing more will commit, and the broker must exit.
    Failed(StoreError),
}

#[derive(Clone, Copy, Debug)]
pub struct LogOptions {
    /// A segment is sealed once it is this long.
    pub segment_bytes: u64,
    /// A segment is also sealed once it has this many places, which are in memory till then.
    pub segment_places: usize,
    /// The disk alarm rises when less than this is free.
    pub reserve_bytes: u64,
}

impl Default for LogOptions {
    fn default() -> Self {
        Self { segment_bytes: 64 << 20, segment_places: 125_000, reserve_bytes: 512 << 20 }
    }
}

/// How short of space the disk is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortage {
    #[default]
    None,
    /// Publishers must begin no further message.
    InReserve,
    /// Half of the reserve is gone, so they must stop wherever they are. A log that fills the disk
    /// cannot record acknowledgements, and so never frees any of it.
    Dire,
}
