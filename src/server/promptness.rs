//! Knows a client whose next bytes come within microseconds, which is worth staying awake for.
//!
//! Parking and waking a shard takes longer than such a client does. Polling its socket instead
//! halves a message's latency, and costs nothing for clients that are slower or farther away.

use std::time::{Duration, Instant};

/// How soon input must follow a read or a write, and so how long to poll for it.
const PROMPT: Duration = Duration::from_micros(100);
const TRUSTED: u8 = 4;
const MAX_TRUST: u8 = 8;

#[derive(Debug)]
pub struct Promptness {
    /// Of the last read or write.
    active_at: Instant,
    /// Whether that was a write.
    is_unanswered: bool,
    trust: u8,
}

impl Promptness {
    /// Trusted at first, as a handshake is over before anything could be learnt from it.
    pub fn new(now: Instant) -> Self {
        Self { active_at: now, is_unanswered: true, trust: TRUSTED }
    }

    pub fn is_prompt(&self) -> bool {
        self.trust >= TRUSTED
    }

    pub fn expects_input(&self, now: Instant) -> bool {
        self.is_prompt() && now - self.active_at < PROMPT
    }

    pub fn note_write(&mut self, now: Instant) {
        self.trust = self.trust.saturating_sub(self.is_unanswered.into());
        (self.active_at, self.is_unanswered) = (now, true);
    }

    /// A flood is better read in large pieces, so only its answers count for it.
    pub fn note_read(&mut self, now: Instant, is_flooding: bool) {
        self.trust = match now - self.active_at < PROMPT {
            true if self.is_unanswered || !is_flooding => MAX_TRUST.min(self.trust + 1),
            true => self.trust.saturating_sub(1),
            false => self.trust.saturating_sub(2),
        };
        (self.active_at, self.is_unanswered) = (now, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the shard polls after each of 20 writes, each answered after this long, or never.
    fn polls(answer_us: Option<u64>) -> Vec<bool> {
        let mut now = Instant::now();
        let mut client = Promptness::new(now);
        client.note_read(now, false);
        let exchange = |_| {
            client.note_write(now);
            let polls = client.expects_input(now);
            assert!(!client.expects_input(now + PROMPT));
            now += Duration::from_micros(answer_us.unwrap_or(10));
            answer_us.inspect(|_| client.note_read(now, false));
            polls
        };
        (0..20).map(exchange).collect()
    }

    /// After how many of 30 reads the shard polls, for a client that is sent nothing.
    fn polls_of_stream(gap_us: u64, is_flooding: bool) -> usize {
        let mut now = Instant::now();
        let mut client = Promptness::new(now);
        let polls = |_: &u32| {
            now += Duration::from_micros(gap_us);
            client.note_read(now, is_flooding);
            client.expects_input(now)
        };
        (0..30).filter(polls).count()
    }

    #[test]
    fn only_a_client_that_keeps_answering_at_once_is_polled_for() {
        assert_eq!(polls(Some(30)), [true; 20]);
        assert_eq!(polls(Some(500))[1..], [false; 19]);
        assert_eq!(polls(None)[2..], [false; 18]);
    }

    #[test]
    fn a_light_stream_is_polled_for_if_its_gaps_are_short() {
        assert_eq!(polls_of_stream(50, false), 30);
        assert_eq!(polls_of_stream(200, false), 0);
        assert_eq!(polls_of_stream(50, true), 2);
    }
}
