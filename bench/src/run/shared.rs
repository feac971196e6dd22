//! What the threads of a run share. Counters are touched once for each read or write, never for each message.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use mio::Waker;

pub const NEVER: u64 = u64::MAX;
/// How soon a thread that only waits sees a change.
pub const LOOK_EVERY: Duration = Duration::from_millis(20);

/// The clock and the coordinator's orders.
pub struct Control {
    pub start: Instant,
    /// Latency counts for messages that fall due from here on.
    pub measure_from_ns: u64,
    /// No message falls due from here on.
    pub stop_ns: AtomicU64,
    /// Connections are to say goodbye.
    pub closing: AtomicBool,
    /// Threads are to end at once.
    pub aborted: AtomicBool,
}

impl Control {
    pub fn now_ns(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    /// Returns false if the run is aborted first.
    pub fn sleep_until(&self, time_ns: u64) -> bool {
        let end = self.start + Duration::from_nanos(time_ns);
        while !self.aborted.load(SeqCst) {
            let Some(left) = end.checked_duration_since(Instant::now()) else { return true };
            std::thread::sleep(left.min(LOOK_EVERY));
        }
        false
    }

    /// Whether the measured time has not ended yet.
    pub fn goes_on(&self) -> bool {
        !self.aborted.load(SeqCst) && self.now_ns() < self.stop_ns.load(SeqCst)
    }
}

/// How far one publisher's messages have come.
#[repr(align(128))]
pub struct Flow {
    pub published: AtomicU64,
    pub confirmed: AtomicU64,
    /// Distinct deliveries.
    pub delivered: AtomicU64,
    /// Reads by consumers that reject, which are progress even when no delivery counts. Kept in the first flow.
    pub rejecting_reads: AtomicU64,
    pub confirmed_at_ns: AtomicU64,
    pub delivered_at_ns: AtomicU64,
    /// All is written and, if confirms are on, confirmed.
    pub is_finished: AtomicBool,
    /// The publisher gave up on messages that were due.
    pub fell_behind: AtomicBool,
    /// The publisher sleeps until `delivered` reaches this.
    resume_at: AtomicU64,
    pub waker: OnceLock<Arc<Waker>>,
}

impl Flow {
    /// The flow of a publisher that has already left `backlog` messages.
    pub fn new(backlog: u64, is_finished: bool) -> Self {
        Self {
            published: backlog.into(),
            confirmed: backlog.into(),
            delivered: 0.into(),
            rejecting_reads: 0.into(),
            confirmed_at_ns: 0.into(),
            delivered_at_ns: 0.into(),
            is_finished: is_finished.into(),
            fell_behind: false.into(),
            resume_at: NEVER.into(),
            waker: OnceLock::new(),
        }
    }

    pub fn add_delivered(&self, count: u64, now_ns: u64) -> Result<()> {
        self.delivered_at_ns.fetch_max(now_ns, SeqCst);
        if self.delivered.fetch_add(count, SeqCst) + count >= self.resume_at.load(SeqCst) {
            // This may wipe out a newer request, but the publisher asks again when it wakes.
            self.resume_at.store(NEVER, SeqCst);
            self.waker.get().expect("only a running publisher asks to be woken").wake()?;
        }
        Ok(())
    }

    /// Returns whether `count` deliveries have been made. If not, the publisher's thread is woken when they have.
    pub fn has_delivered_or_wake(&self, count: u64) -> bool {
        if self.delivered.load(SeqCst) >= count {
            return true;
        }
        if self.resume_at.load(SeqCst) != count {
            self.resume_at.store(count, SeqCst);
        }
        self.delivered.load(SeqCst) >= count
    }
}
