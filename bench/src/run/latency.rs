//! Records how long after its due time each message was delivered or confirmed.

use hdrhistogram::Histogram;

const HIGHEST_NS: u64 = 3_600_000_000_000;

/// In nanoseconds, to three digits. Empty in a run that does not measure latency.
#[derive(Clone)]
pub struct Latency(pub Histogram<u64>);

impl Default for Latency {
    fn default() -> Self {
        Self(Histogram::new_with_max(HIGHEST_NS, 3).expect("the bounds are valid"))
    }
}

impl Latency {
    #[inline]
    pub fn record(&mut self, due_ns: u64, now_ns: u64, measure_from_ns: u64) {
        if due_ns >= measure_from_ns {
            self.0.saturating_record(now_ns.saturating_sub(due_ns));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.add(&other.0).expect("the bounds are the same");
    }
}
