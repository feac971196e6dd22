//! Finds lost, duplicated, reordered and foreign messages.
//!
//! A stream is what one publisher sends to one queue. All consumers of a queue share its [`QueueCheck`], so loss and
//! duplicates are exact. Order is judged for each consumer alone, as consumers that compete have no common order.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use serde::Serialize;

use crate::stamp::Stamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Faults {
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    /// Delivered from a queue to which nobody sent it.
    pub unexpected: u64,
}

impl Faults {
    pub fn any(&self) -> bool {
        *self != Self::default()
    }
}

impl AddAssign for Faults {
    fn add_assign(&mut self, other: Self) {
        self.lost += other.lost;
        self.duplicated += other.duplicated;
        self.reordered += other.reordered;
        self.unexpected += other.unexpected;
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lost, duplicated, reordered, unexpected } = self;
        write!(
            f,
            "{lost} lost, {duplicated} duplicated, {reordered} reordered, {unexpected} unexpected"
        )
    }
}

/// The sequence numbers seen of one stream. Takes no memory while there is no gap.
#[derive(Clone, Default)]
struct Seen {
    /// Everything below this has arrived, and this has not.
    next: u64,
    /// What arrived beyond the gap, as the non-zero words of a bitmap.
    ahead: BTreeMap<u64, u64>,
    uncounted: u64,
}

impl Seen {
    /// Returns whether the number is new.
    #[inline]
    fn insert(&mut self, sequence: u64) -> bool {
        if sequence == self.next && self.ahead.is_empty() {
            self.next += 1;
            return true;
        }
        self.insert_around_gap(sequence)
    }

    #[inline(never)]
    fn insert_around_gap(&mut self, sequence: u64) -> bool {
        if sequence < self.next {
            return false;
        }
        let word = self.ahead.entry(sequence / 64).or_default();
        let bit = 1 << (sequence % 64);
        let is_new = *word & bit == 0;
        *word |= bit;
        if sequence == self.next {
            self.close_gap();
        }
        is_new
    }

    fn close_gap(&mut self) {
        while let Some(mut word) =
            self.ahead.first_entry().filter(|word| *word.key() == self.next / 64)
        {
            let offset = (self.next % 64) as u32;
            let run = (*word.get() >> offset).trailing_ones();
            self.next += u64::from(run);
            *word.get_mut() &= u64::MAX.unbounded_shl(offset + run);
            if *word.get() != 0 {
                return;
            }
            word.remove();
        }
    }

    /// Judges the stream, given that its publisher sent the numbers below `sent`.
    fn faults(&self, sent: u64) -> Faults {
        let (mut arrived, mut unexpected) = (self.next.min(sent), self.next.saturating_sub(sent));
        for (index, word) in &self.ahead {
            let sent_bits = sent.saturating_sub(index * 64).min(64) as u32;
            let beyond = word.unbounded_shr(sent_bits).count_ones();
            unexpected += u64::from(beyond);
            arrived += u64::from(word.count_ones() - beyond);
        }
        Faults { lost: sent - arrived, unexpected, ..Faults::default() }
    }
}

/// One past the highest sequence number that one consumer has had from each stream of a queue.
pub struct Order(Vec<u64>);

pub struct QueueCheck {
    address: u16,
    streams: Vec<Seen>,
    faults: Faults,
}

impl QueueCheck {
    pub fn new(address: u16, sources: usize) -> Self {
        Self { address, streams: vec![Seen::default(); sources], faults: Faults::default() }
    }

    pub fn new_consumer(&self) -> Order {
        Order(vec![0; self.streams.len()])
    }

    #[inline]
    pub fn record(&mut self, order: &mut Order, stamp: Stamp) {
        let source = usize::from(stamp.source);
        let Some(stream) = self.streams.get_mut(source).filter(|_| stamp.address == self.address)
        else {
            self.faults.unexpected += 1;
            return;
        };
        if !stream.insert(stamp.sequence) {
            self.faults.duplicated += 1;
            return;
        }
        stream.uncounted += 1;
        if stamp.sequence < order.0[source] {
            self.faults.reordered += 1;
        } else {
            order.0[source] = stamp.sequence + 1;
        }
    }

    /// How many distinct messages each source has delivered since the last call.
    pub fn take_counts(&mut self) -> impl Iterator<Item = u64> {
        self.streams.iter_mut().map(|stream| std::mem::take(&mut stream.uncounted))
    }

    /// The verdict, given how many messages each source sent.
    pub fn finish(&self, sent: impl Iterator<Item = u64>) -> Faults {
        let mut faults = self.faults;
        self.streams.iter().zip(sent).for_each(|(stream, sent)| faults += stream.faults(sent));
        faults
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn stamp(sequence: u64) -> Stamp {
        Stamp { address: 3, source: 0, sequence, due_ns: 0 }
    }

    /// Runs `(consumer, sequence)` deliveries through a check.
    fn judge(deliveries: &[(usize, u64)], sent: u64) -> (Faults, QueueCheck) {
        let mut check = QueueCheck::new(3, 1);
        let mut orders = [check.new_consumer(), check.new_consumer(), check.new_consumer()];
        deliveries
            .iter()
            .for_each(|&(consumer, sequence)| check.record(&mut orders[consumer], stamp(sequence)));
        (check.finish([sent].into_iter()), check)
    }

    #[test]
    fn names_each_fault() {
        let none = Faults::default();
        let of =
            |sequences: &[u64]| judge(&sequences.iter().map(|&s| (0, s)).collect::<Vec<_>>(), 3).0;
        assert_eq!(of(&[0, 1, 2]), none);
        assert_eq!(of(&[0, 2]), Faults { lost: 1, ..none });
        assert_eq!(of(&[0]), Faults { lost: 2, ..none });
        assert_eq!(of(&[0, 1, 1, 2]), Faults { duplicated: 1, ..none });
        assert_eq!(of(&[0, 2, 1]), Faults { reordered: 1, ..none });
        assert_eq!(of(&[0, 1, 1 << 47]), Faults { lost: 1, unexpected: 1, ..none });
    }

    #[test]
    fn a_message_of_another_queue_or_publisher_is_unexpected() {
        let mut check = QueueCheck::new(3, 1);
        let mut order = check.new_consumer();
        check.record(&mut order, Stamp { address: 4, ..stamp(0) });
        check.record(&mut order, Stamp { source: 1, ..stamp(0) });
        assert_eq!(
            check.finish([1].into_iter()),
            Faults { lost: 1, unexpected: 2, ..Faults::default() }
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn agrees_with_a_plain_set(deliveries in prop::collection::vec((0..3usize, 0..200u64), 0..900), sent in 0..220u64) {
            let (mut seen, mut highest, mut expected) = (BTreeSet::new(), [0; 3], Faults::default());
            for &(consumer, sequence) in &deliveries {
                if seen.insert(sequence) {
                    expected.reordered += u64::from(sequence < highest[consumer]);
                    highest[consumer] = highest[consumer].max(sequence);
                } else {
                    expected.duplicated += 1;
                }
            }
            expected.lost = sent - seen.range(..sent).count() as u64;
            expected.unexpected = seen.range(sent..).count() as u64;
            let (faults, mut check) = judge(&deliveries, sent);
            prop_assert_eq!(faults, expected);
            prop_assert_eq!(check.take_counts().sum::<u64>(), seen.len() as u64);
        }

        #[test]
        fn competing_consumers_are_no_fault_and_leave_no_memory(owners in prop::collection::vec(0..3usize, 0..500)) {
            let mut deliveries: Vec<_> = owners.iter().copied().zip(0..).collect();
            deliveries.sort();
            let (faults, check) = judge(&deliveries, owners.len() as u64);
            prop_assert!(!faults.any());
            prop_assert!(check.streams[0].ahead.is_empty());
        }
    }
}
