//! Lets the socket of a publisher that floods it with small writes rest between reads.
//!
//! While the broker reads at once, each write is a packet, and the client's kernel is what limits
//! it. Left unread, the writes join up. That delays them, so it goes on only for as long as the
//! client gets faster for it, and each trial that fails makes the next one rarer.

use std::time::{Duration, Instant};

/// In half of this, a client does not fill even a [narrow window](super::receive_window).
pub const REST: Duration = Duration::from_millis(2);

/// A sample of this many reads shows a flood if it took less than [`FLOOD`].
const SAMPLE_READS: u32 = 64;
const FLOOD: Duration = Duration::from_micros(40 * SAMPLE_READS as u64);
const SMALL_BYTES: usize = 16 << 10;
/// Until this many reads in a row were small, what gathered during a rest is still coming in.
const DRAINED_READS: u8 = 6;
const TRIAL: Duration = Duration::from_millis(6);
const WORTHWHILE_GAIN: f32 = 1.25;
const MAX_FAILURES: u8 = 7;

#[derive(Debug, Default)]
pub struct Trickle {
    since: Option<Instant>,
    reads: u32,
    messages: u32,
    /// While the socket rests: messages a second before it began to.
    plain_rate: Option<f32>,
    /// How many more samples must show a flood before the next trial.
    samples_to_skip: u16,
    failures: u8,
    small_reads: u8,
}

impl Trickle {
    /// Takes note of a read with this many publishes. Returns whether the socket should rest now.
    #[inline]
    pub fn note_read(&mut self, now: Instant, bytes: usize, messages: u32) -> bool {
        self.small_reads = if bytes < SMALL_BYTES { self.small_reads.saturating_add(1) } else { 0 };
        self.judge(now, messages);
        self.is_on() && self.small_reads >= DRAINED_READS
    }

    /// Whether rests are being tried, or have proved their worth.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.plain_rate.is_some()
    }

    #[inline]
    fn judge(&mut self, now: Instant, messages: u32) {
        let Some(since) = self.since else { return self.begin_sample(now) };
        (self.reads, self.messages) = (self.reads + 1, self.messages + messages);
        let (elapsed, total) = (now - since, self.messages);
        let rate = || total as f32 / elapsed.as_secs_f32();
        match self.plain_rate {
            None if self.small_reads == 0 => {}
            None if self.reads < SAMPLE_READS => return,
            // A client that waits for each answer sends one message to a read.
            None if elapsed >= FLOOD || total < 2 * self.reads => {}
            None if self.samples_to_skip > 0 => self.samples_to_skip -= 1,
            None => self.plain_rate = Some(rate()),
            Some(_) if elapsed < TRIAL => return,
            Some(plain_rate) if rate() > plain_rate * WORTHWHILE_GAIN => self.failures = 0,
            Some(_) => {
                self.samples_to_skip = 4u16.pow(self.failures.into());
                (self.plain_rate, self.failures) = (None, MAX_FAILURES.min(self.failures + 1));
            }
        }
        self.begin_sample(now);
    }

    pub fn begin_sample(&mut self, now: Instant) {
        (self.since, self.reads, self.messages) = (Some(now), 0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of ten seconds for which a client rests. It is read every `gap_us` otherwise,
    /// and sends this many messages in that time, and in a rest.
    fn rested_share(gap_us: u64, per_read: u32, per_rest: u32) -> f32 {
        let (mut trickle, start) = (Trickle::default(), Instant::now());
        let (mut now, mut rested, mut rests) = (start, Duration::ZERO, false);
        while now - start < Duration::from_secs(10) {
            now += if rests { REST } else { Duration::from_micros(gap_us) };
            rested += if rests { REST } else { Duration::ZERO };
            let messages = if rests { per_rest } else { per_read };
            rests = trickle.note_read(now, messages as usize * 100, messages);
        }
        rested.div_duration_f32(now - start)
    }

    #[test]
    fn a_flood_that_gains_rests_and_one_that_does_not_hardly_ever() {
        assert!(rested_share(15, 4, 1000) > 0.9);
        let paced = rested_share(20, 2, 200);
        assert!(paced > 0.0 && paced < 0.005, "{paced}");
    }

    #[test]
    fn round_trips_batches_and_slow_publishers_never_rest() {
        for (gap_us, per_read) in [(20, 1), (20, 500), (50, 25), (1000, 5)] {
            assert_eq!(rested_share(gap_us, per_read, 1_000_000), 0.0);
        }
    }
}
