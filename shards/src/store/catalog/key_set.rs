//! A set of keys, kept as ranges that neither overlap nor touch.

use std::collections::BTreeMap;
use std::ops::Range;

/// Each range's end, by its start.
#[derive(Clone, Debug, Default)]
pub struct KeySet(BTreeMap<u64, u64>);

/// The keys that both ranges have. If there are none, it is empty and may be reversed.
pub fn overlap(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

impl KeySet {
    /// The number of ranges.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    #[inline]
    pub fn insert(&mut self, mut keys: Range<u64>) {
        if let Some(mut last) = self.0.last_entry()
            && *last.get() == keys.start
        {
            *last.get_mut() = keys.end.max(keys.start);
        } else if !keys.is_empty() {
            while let Some((&start, &end)) = self.0.range(..=keys.end).next_back()
                && end >= keys.start
            {
                keys = start.min(keys.start)..end.max(keys.end);
                self.0.remove(&start);
            }
            self.0.insert(keys.start, keys.end);
        }
    }

    pub fn remove(&mut self, key: u64) {
        if let Some(keys) = self.range_of(key) {
            self.0.remove(&keys.start);
            self.insert(keys.start..key);
            self.insert(key + 1..keys.end);
        }
    }

    pub fn range_of(&self, key: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.0.range(..=key).next_back()?;
        (key < end).then_some(start..end)
    }

    pub fn overlaps(&self, keys: &Range<u64>) -> bool {
        self.0.range(..keys.end).next_back().is_some_and(|(_, &end)| end > keys.start)
    }

    /// `keys` without the members at either end of it.
    pub fn trim(&self, keys: Range<u64>) -> Range<u64> {
        let start = self.range_of(keys.start).map_or(keys.start, |held| held.end);
        if start >= keys.end {
            return keys.end..keys.end;
        }
        start..self.range_of(keys.end - 1).map_or(keys.end, |held| held.start)
    }

    /// The parts of `keys` that are not in the set, in order.
    pub fn gaps(&self, keys: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let Range { mut start, end } = self.trim(keys);
        let inside = self.0.range(start..end).map(|(&start, &end)| (start, end));
        inside.chain((start < end).then_some((end, end))).map(move |held| {
            let gap = start..held.0;
            start = held.1;
            gap
        })
    }

    /// Drops the ranges that lie wholly below `key`.
    pub fn forget_below(&mut self, key: u64) {
        while self.0.first_key_value().is_some_and(|(_, &end)| end <= key) {
            self.0.pop_first();
        }
        if self.0.is_empty() {
            // An emptied map keeps its root node.
            self.0 = BTreeMap::new();
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&Range<u64>) -> bool) {
        self.0.retain(|&start, &mut end| keep(&(start..end)));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn agrees_with_a_set_of_single_keys(
            steps in prop::collection::vec((0..60u64, 0..8u64, prop::bool::weighted(0.8)), 0..30),
            (start, count) in (0..70u64, 0..40u64),
        ) {
            let (mut set, mut model) = (KeySet::default(), BTreeSet::new());
            for (key, count, inserts) in steps {
                if inserts {
                    set.insert(key..key + count);
                    model.extend(key..key + count);
                } else {
                    set.remove(key);
                    model.remove(&key);
                }
            }
            prop_assert!(set.iter().flatten().eq(model.iter().copied()));
            prop_assert!(set.iter().zip(set.iter().skip(1)).all(|(one, next)| one.end < next.start));
            let keys = start..start + count;
            let missing = keys.clone().filter(|key| !model.contains(key));
            prop_assert!(set.gaps(keys.clone()).flatten().eq(missing));
            prop_assert!(set.gaps(keys.clone()).all(|gap| !gap.is_empty()));
            prop_assume!(count > 0);
            prop_assert_eq!(set.overlaps(&keys), model.range(keys).next().is_some());
        }
    }
}
