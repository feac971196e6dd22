//! Knows a client that answers within microseconds, which is worth staying awake for.
//!
//! Parking and waking a shard takes longer than such a client does. Polling its socket instead
//! doubles the rate of round trips, and costs nothing for clients that are slower or farther away.

use std::time::{Duration, Instant};

/// How long to poll for an answer.
const POLL: Duration = Duration::from_micros(60);
/// An answer that had to wake the shard seems slower than it was.
const PROMPT: Duration = Duration::from_micros(100);
const TRUSTED: u8 = 4;
const MAX_TRUST: u8 = 8;

#[derive(Debug)]
pub struct Promptness {
    /// Of the last write, until the client sends something.
    wrote_at: Option<Instant>,
    trust: u8,
}

impl Default for Promptness {
    /// A handshake is over before anything could be learnt from it.
    fn default() -> Self {
        Self { wrote_at: None, trust: TRUSTED }
    }
}

impl Promptness {
    pub fn is_prompt(&self) -> bool {
        self.trust >= TRUSTED
    }

    pub fn expects_answer(&self, now: Instant) -> bool {
        self.is_prompt() && self.wrote_at.is_some_and(|at| now - at < POLL)
    }

    pub fn note_write(&mut self, now: Instant) {
        let was_unanswered = self.wrote_at.replace(now).is_some();
        self.trust = self.trust.saturating_sub(was_unanswered.into());
    }

    pub fn note_read(&mut self, now: Instant) {
        self.trust = match self.wrote_at.take() {
            Some(at) if now - at < PROMPT => MAX_TRUST.min(self.trust + 1),
            Some(_) => self.trust.saturating_sub(2),
            None => self.trust.saturating_sub(1),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the shard polls after each of 20 writes, each answered after this long, or never.
    fn polls(answer_us: Option<u64>) -> Vec<bool> {
        let (mut client, mut now) = (Promptness::default(), Instant::now());
        let exchange = |_| {
            client.note_write(now);
            let polls = client.expects_answer(now);
            assert!(!client.expects_answer(now + POLL));
            now += Duration::from_micros(answer_us.unwrap_or(10));
            answer_us.inspect(|_| client.note_read(now));
            polls
        };
        (0..20).map(exchange).collect()
    }

    #[test]
    fn only_a_client_that_keeps_answering_at_once_is_polled_for() {
        assert_eq!(polls(Some(30)), [true; 20]);
        assert_eq!(polls(Some(500))[1..], [false; 19]);
        assert_eq!(polls(None)[1..], [false; 19]);
    }
}
