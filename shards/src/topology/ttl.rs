//! A queue's time to live over the years.
//!
//! As in RabbitMQ, a message keeps the TTL that its queue had when it came, so a new policy never
//! expires what already waits. Messages do not store it: the queue remembers when it changed.

use serde::{Deserialize, Serialize};

use crate::message::Message;

const MAX_PERIODS: usize = 16;

/// A TTL that held for messages published before `until_ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TtlPeriod {
    until_ms: u64,
    ttl_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Ttl<'a> {
    pub(super) current_ms: Option<u64>,
    /// Oldest first.
    pub(super) earlier: &'a [TtlPeriod],
}

impl Ttl<'_> {
    /// When the message expires, by its own TTL or the queue's. `u64::MAX` for never.
    #[inline(always)]
    pub fn deadline_ms(self, message: &Message) -> u64 {
        if self.earlier.is_empty() {
            return message.deadline_ms(self.current_ms);
        }
        self.deadline_after_a_change_ms(message)
    }

    #[cold]
    fn deadline_after_a_change_ms(self, message: &Message) -> u64 {
        message.deadline_ms(self.at(message.envelope().published_ms))
    }

    pub(super) fn at(self, published_ms: u64) -> Option<u64> {
        let period = self.earlier.iter().find(|period| published_ms < period.until_ms);
        period.map_or(self.current_ms, |period| period.ttl_ms)
    }

    /// The earlier periods once the current one has ended. When there are too many, the
    /// oldest two become one with the longer TTL, so that no message expires early.
    pub(super) fn ended_at(self, until_ms: u64) -> Box<[TtlPeriod]> {
        let mut periods = self.earlier.to_vec();
        periods.push(TtlPeriod { until_ms, ttl_ms: self.current_ms });
        if periods.len() > MAX_PERIODS {
            let oldest = periods.remove(0);
            periods[0].ttl_ms = oldest.ttl_ms.zip(periods[0].ttl_ms).map(|(a, b)| a.max(b));
        }
        periods.into()
    }
}
