//! Decides when a connection moves to the shard that its messages come from or go to,
//! which spares each of them a hop.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use leveret_shards::ids::ShardId;

use crate::affinity::Affinity;

/// A connection is judged on at least this many messages, over at least this long.
const SAMPLE_MESSAGES: usize = 64;
const SAMPLE_MS: u64 = 50;
/// A connection that has moved stays this long, and twice as long after each further move.
const FIRST_STAY_MS: u64 = 1000;
const MAX_DOUBLINGS: u32 = 8;

const METER_PERIOD: Duration = Duration::from_millis(100);
/// A shard this busy takes in connections only from shards that are nearly as busy.
const BUSY_PERCENT: u8 = 80;
const NEARLY_PERCENT: u8 = 30;

/// How busy each shard has been lately, in percent. Each writes its own ten times a second.
pub struct Loads(Vec<Load>);

#[derive(Default)]
struct Load {
    percent: AtomicU8,
    /// Since the start.
    busy_ns: AtomicU64,
}

impl Loads {
    pub fn new(shards: usize) -> Self {
        Self((0..shards).map(|_| Load::default()).collect())
    }

    pub fn busy_ns(&self, shard: ShardId) -> u64 {
        self.0[shard.index()].busy_ns.load(Ordering::Relaxed)
    }

    fn has_room(&self, from: ShardId, to: ShardId) -> bool {
        let [own, other] =
            [from, to].map(|shard| self.0[shard.index()].percent.load(Ordering::Relaxed));
        other < BUSY_PERCENT || other.saturating_sub(own) < NEARLY_PERCENT
    }
}

/// Measures one shard's load.
pub struct Meter {
    since: Instant,
    busy: Duration,
}

impl Meter {
    pub fn new() -> Self {
        Self { since: Instant::now(), busy: Duration::ZERO }
    }

    pub fn record_turn(&mut self, busy: Duration, now: Instant, shard: ShardId, loads: &Loads) {
        self.busy += busy;
        if now - self.since >= METER_PERIOD {
            let percent = self.busy.div_duration_f32(now - self.since) * 100.0;
            let load = &loads.0[shard.index()];
            load.percent.store(percent as u8, Ordering::Relaxed);
            load.busy_ns.fetch_add(self.busy.as_nanos() as u64, Ordering::Relaxed);
            *self = Self { since: now, busy: Duration::ZERO };
        }
    }
}

/// One connection's history of moves.
#[derive(Debug, Default)]
pub struct Residence {
    next_review_ms: u64,
    moves: u32,
}

impl Residence {
    /// The shard that the connection should move to now, if any.
    #[inline]
    pub fn review(
        &mut self,
        affinity: &mut Affinity,
        here: ShardId,
        now_ms: u64,
        loads: &Loads,
    ) -> Option<ShardId> {
        if affinity.messages() < SAMPLE_MESSAGES || now_ms < self.next_review_ms {
            return None;
        }
        self.next_review_ms = now_ms + SAMPLE_MS;
        let favourite = std::mem::take(affinity).favourite();
        let to = favourite.filter(|&to| to != here && loads.has_room(here, to))?;
        self.next_review_ms = now_ms + (FIRST_STAY_MS << self.moves.min(MAX_DOUBLINGS));
        self.moves += 1;
        Some(to)
    }
}
