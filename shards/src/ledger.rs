//! Unsettled deliveries by number: added in rising order, removed in any.
//!
//! Removal leaves a gap, and gaps are swept out once they outnumber the items, so
//! memory follows what is unsettled even when one old delivery stays for ever.

use std::collections::VecDeque;
use std::ops::Range;

#[derive(Debug)]
pub struct Ledger<T> {
    /// Sorted by number. The first slot is never a gap.
    slots: VecDeque<(u64, Option<T>)>,
    len: usize,
}

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), len: 0 }
    }
}

impl<T> Ledger<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// `number` must be above every number added before.
    #[inline(always)]
    pub fn push(&mut self, number: u64, item: T) {
        debug_assert!(self.slots.back().is_none_or(|(last, _)| *last < number));
        self.slots.push_back((number, Some(item)));
        self.len += 1;
    }

    #[inline]
    pub fn contains(&self, number: u64) -> bool {
        let slot = self.slots.get(self.seek(number));
        slot.is_some_and(|(found, item)| *found == number && item.is_some())
    }

    /// Removes the items in `numbers`, and hands them to `take` in order.
    #[inline(always)]
    pub fn remove(&mut self, numbers: Range<u64>, mut take: impl FnMut(u64, T)) {
        let start = self.seek(numbers.start);
        let mut hand_over = |number, item: Option<T>| {
            if let Some(item) = item {
                self.len -= 1;
                take(number, item);
            }
        };
        if start == 0 {
            let is_done = |slot: &mut (u64, Option<T>)| slot.0 < numbers.end || slot.1.is_none();
            while let Some((number, item)) = self.slots.pop_front_if(is_done) {
                hand_over(number, item);
            }
        } else {
            for slot in self.slots.range_mut(start..).take_while(|slot| slot.0 < numbers.end) {
                hand_over(slot.0, slot.1.take());
            }
        }
        if self.slots.len() > 2 * self.len + 16 {
            self.slots.retain(|(_, item)| item.is_some());
        }
    }

    /// The items in `numbers`, in order.
    pub fn range_mut(&mut self, numbers: Range<u64>) -> impl Iterator<Item = (u64, &mut T)> {
        let slots = self.slots.range_mut(self.seek(numbers.start)..);
        let slots = slots.take_while(move |slot| slot.0 < numbers.end);
        slots.filter_map(|(number, item)| Some((*number, item.as_mut()?)))
    }

    /// Gives back the room that an earlier peak left.
    pub fn trim(&mut self) {
        self.slots.shrink_to(2 * self.slots.len());
    }

    /// The index of the first slot whose number is `number` or more.
    #[inline]
    fn seek(&self, number: u64) -> usize {
        match self.slots.front() {
            Some((first, _)) if *first < number => {
                self.slots.partition_point(|(found, _)| *found < number)
            }
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_a_set(steps in prop::collection::vec((0..20u64, 0..400u64, 0..30u64), 0..60)) {
            let (mut ledger, mut model, mut next) = (Ledger::default(), BTreeSet::new(), 0);
            for (added, start, span) in steps {
                for number in next..next + added {
                    ledger.push(number, number);
                    model.insert(number);
                }
                next += added;
                prop_assert_eq!(ledger.contains(start), model.contains(&start));
                let mut taken = Vec::new();
                ledger.remove(start..start + span, |_, item| taken.push(item));
                let expected: Vec<_> = model.extract_if(start..start + span, |_| true).collect();
                prop_assert_eq!(taken, expected);
                prop_assert_eq!(ledger.len(), model.len());
            }
        }
    }

    #[test]
    fn one_old_item_does_not_keep_the_gaps_behind_it() {
        let mut ledger = Ledger::default();
        ledger.push(0, ());
        for number in 1..10_000 {
            ledger.push(number, ());
            ledger.remove(number..number + 1, |_, ()| ());
        }
        assert!(ledger.contains(0));
        assert!(ledger.slots.len() < 20);
    }
}
