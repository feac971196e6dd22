//! Past values, for charts: one for each period of the last ten minutes, and one for each
//! minute of the last day.

use std::collections::VecDeque;

pub const FINE_SECONDS: u64 = 600;
pub const KEPT_SECONDS: u64 = 86_400;
const COARSE_STEP_MS: u64 = 60_000;

#[derive(Default)]
pub struct History<T> {
    /// Oldest first. A value holds until the next.
    samples: VecDeque<(u64, T)>,
}

impl<T: PartialEq> History<T> {
    pub fn record(&mut self, at_ms: u64, value: T) {
        if self.samples.back().is_some_and(|(_, last)| *last == value) {
            return;
        }
        self.samples.push_back((at_ms, value));
        let mut next_ms = self.samples.iter().skip(1).map(|(ms, _)| *ms).collect::<VecDeque<_>>();
        self.samples.retain(|(sample_ms, _)| {
            next_ms.pop_front().is_none_or(|until_ms| match at_ms - until_ms {
                age_ms if age_ms < FINE_SECONDS * 1000 => true,
                age_ms if age_ms > KEPT_SECONDS * 1000 => false,
                _ => sample_ms.next_multiple_of(COARSE_STEP_MS) < until_ms,
            })
        });
    }

    /// `None` for a time before the first sample.
    pub fn at(&self, at_ms: u64) -> Option<&T> {
        let after = self.samples.partition_point(|(sample_ms, _)| *sample_ms <= at_ms);
        Some(&self.samples[after.checked_sub(1)?].1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_exact_at_the_steps_that_it_promises_and_stays_small() {
        let (mut history, end) = (History::default(), 100_020);
        let value_at = |second: u64| second / 35;
        for second in (0..=end).step_by(5) {
            history.record(second * 1000, value_at(second));
        }
        let fine = (end - FINE_SECONDS..=end).step_by(5);
        for second in fine.chain((end - KEPT_SECONDS..=end).step_by(60)) {
            assert_eq!(history.at(second * 1000), Some(&value_at(second)), "{second}");
        }
        assert!(history.samples.len() < 1500);
    }
}
