//! A publisher's messages that await their confirm, which may come in any order.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::{Result, ensure};

const CONFIRMED: u64 = u64::MAX;

#[derive(Default)]
pub struct Unconfirmed {
    /// The number of the oldest unconfirmed message.
    first: u64,
    /// The due time of each message from `first` on, or `CONFIRMED`.
    due_ns: VecDeque<u64>,
    count: u64,
}

impl Unconfirmed {
    pub fn count(&self) -> u64 {
        self.count
    }

    #[inline]
    pub fn push(&mut self, due_ns: u64) {
        self.due_ns.push_back(due_ns);
        self.count += 1;
    }

    /// Calls `each` with the due time of every message in `numbers` that was not confirmed before.
    pub fn confirm(&mut self, numbers: Range<u64>, mut each: impl FnMut(u64)) -> Result<()> {
        let [start, end] =
            [numbers.start, numbers.end].map(|number| number.saturating_sub(self.first) as usize);
        ensure!(end <= self.due_ns.len(), "the broker confirmed a message that was not sent");
        for due_ns in self.due_ns.range_mut(start..end).filter(|due_ns| **due_ns != CONFIRMED) {
            each(std::mem::replace(due_ns, CONFIRMED));
            self.count -= 1;
        }
        let settled = self.due_ns.iter().take_while(|&&due_ns| due_ns == CONFIRMED).count();
        self.due_ns.drain(..settled);
        self.first += settled as u64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_each_message_once_in_any_order() {
        let (mut unconfirmed, mut confirmed) = (Unconfirmed::default(), Vec::new());
        (10..15).for_each(|due_ns| unconfirmed.push(due_ns));
        for numbers in [2..3, 0..1, 0..4, 1..2] {
            unconfirmed.confirm(numbers, |due_ns| confirmed.push(due_ns)).unwrap();
        }
        assert_eq!((confirmed, unconfirmed.count()), (vec![12, 10, 11, 13], 1));
        assert!(unconfirmed.confirm(0..6, drop).is_err());
    }
}
