//! Counters that know how fast they have changed lately.
//!
//! Time is cut into periods. The first change in a period notes the value at its start, so no
//! timer visits a counter, and one that has never changed takes no memory.

/// A rate covers the period before this one, and this one so far.
pub const PERIOD_MS: u64 = 5000;

#[derive(Clone, Debug, Default)]
pub struct Metered<T> {
    now: Option<Box<T>>,
    /// At the start of the period of the last change, and of the period before that.
    marks: Option<Box<[T; 2]>>,
    changed_ms: u64,
}

impl<T: Copy + Default> Metered<T> {
    /// As if it had always had this value.
    pub fn steady(value: T) -> Self {
        Self { now: Some(Box::new(value)), marks: None, changed_ms: 0 }
    }

    /// `now_ms` must never go back.
    #[inline]
    pub fn edit(&mut self, now_ms: u64) -> &mut T {
        if self.periods_since_change(now_ms) > 0 {
            self.mark(now_ms);
        }
        self.changed_ms = now_ms;
        self.now.get_or_insert_default()
    }

    /// `None` until it first changes.
    #[inline]
    pub fn peek(&self) -> Option<&T> {
        self.now.as_deref()
    }

    pub fn value(&self) -> T {
        self.peek().copied().unwrap_or_default()
    }

    pub fn changed_ms(&self) -> u64 {
        self.changed_ms
    }

    /// Per second.
    #[inline]
    pub fn rate(&self, now_ms: u64, figure: impl Fn(&T) -> u64) -> f64 {
        let before = match (self.marks.as_deref(), self.periods_since_change(now_ms)) {
            (Some([_, before]), 0) | (Some([before, _]), 1) => figure(before),
            _ => return 0.0,
        };
        let change = self.peek().map_or(0, figure).wrapping_sub(before) as i64;
        change as f64 * 1000.0 / (PERIOD_MS + now_ms % PERIOD_MS) as f64
    }

    /// Frees what a rate of zero does not need. Returns whether the rate is zero.
    pub fn rest(&mut self, now_ms: u64) -> bool {
        if self.periods_since_change(now_ms) > 1 {
            self.marks = None;
        }
        self.is_at_rest()
    }

    pub fn is_at_rest(&self) -> bool {
        self.marks.is_none()
    }

    #[inline]
    fn periods_since_change(&self, now_ms: u64) -> u64 {
        (now_ms / PERIOD_MS).saturating_sub(self.changed_ms / PERIOD_MS)
    }

    #[cold]
    fn mark(&mut self, now_ms: u64) {
        let (now, is_next) = (self.value(), self.periods_since_change(now_ms) == 1);
        let marks = self.marks.get_or_insert_with(|| Box::new([now; 2]));
        **marks = [now, if is_next { marks[0] } else { now }];
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_rate_counts_exactly_the_changes_in_its_window(
            steps in prop::collection::vec((0..12_000u64, 0..50u64, any::<bool>()), 1..40),
        ) {
            let (mut metered, mut changes, mut now_ms) = (Metered::default(), Vec::new(), 100_000);
            for (wait_ms, added, rests) in steps {
                now_ms += wait_ms;
                if added > 20 {
                    *metered.edit(now_ms) += added;
                    changes.push((now_ms, added));
                } else if rests {
                    metered.rest(now_ms);
                }
                let from_ms = (now_ms / PERIOD_MS - 1) * PERIOD_MS;
                let recent = changes.iter().filter(|(at_ms, _)| *at_ms >= from_ms);
                let sum: u64 = recent.map(|(_, added)| added).sum();
                let expected = sum as f64 * 1000.0 / (now_ms - from_ms) as f64;
                prop_assert_eq!(metered.rate(now_ms, |count: &u64| *count), expected);
            }
        }
    }
}
