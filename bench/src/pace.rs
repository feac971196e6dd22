//! The fixed schedule of a paced publisher.
//!
//! The schedule never looks at what the broker does, so a stall counts against every message that fell due during it.
//! Messages fall due on ticks, so that a high rate costs one write for each tick and not a whole core.

use crate::load::share;

const TICK_NS: u64 = 50_000;
const TICKS_PER_SECOND: u64 = 1_000_000_000 / TICK_NS;

/// One publisher's turns in a schedule of `rate` messages a second, which all publishers share.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub rate: u64,
    pub publisher: u64,
    pub publishers: u64,
}

impl Pace {
    /// When this publisher's message number `index` falls due.
    #[inline]
    pub fn due_ns(&self, index: u64) -> u64 {
        (index * self.publishers + self.publisher) * TICKS_PER_SECOND / self.rate * TICK_NS
    }

    /// How many of this publisher's messages are due at `now_ns`.
    pub fn due_count(&self, now_ns: u64) -> u64 {
        let all = ((now_ns / TICK_NS + 1) * self.rate).div_ceil(TICKS_PER_SECOND);
        share(all, self.publisher, self.publishers)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_low_rate_is_evenly_spaced_and_a_high_one_comes_in_ticks() {
        let pace = |rate| Pace { rate, publisher: 0, publishers: 1 };
        assert_eq!([0, 1, 2].map(|index| pace(1_000).due_ns(index)), [0, 1_000_000, 2_000_000]);
        assert_eq!([0, 24, 25].map(|index| pace(500_000).due_ns(index)), [0, 0, 50_000]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn exactly_the_counted_messages_are_due(
            rate in 1..50_000_000u64, publishers in 1..100u64, pick in 0..100u64, now_ns in 0..86_400_000_000_000u64,
        ) {
            let pace = Pace { rate, publisher: pick % publishers, publishers };
            let count = pace.due_count(now_ns);
            prop_assert!(pace.due_ns(count) > now_ns);
            prop_assert!(count == 0 || pace.due_ns(count - 1) <= now_ns);
        }

        #[test]
        fn publishers_together_keep_the_rate(rate in 1..50_000_000u64, publishers in 1..100u64, seconds in 1..1_000u64) {
            let due = |publisher| Pace { rate, publisher, publishers }.due_count(seconds * 1_000_000_000 - 1);
            prop_assert_eq!((0..publishers).map(due).sum::<u64>(), rate * seconds);
        }
    }
}
