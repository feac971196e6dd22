//! The destinations that share one binding key or pattern, and those that a message has reached.

use std::cell::Cell;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::ids::QueueAddress;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Queue(QueueAddress),
    /// By its place in this shard's table of exchanges.
    Exchange(usize),
    /// Stands for the target of the topic binding with this id, which has more to test.
    Guarded(u64),
}

/// Several bindings may lead to one target. It is listed once, until the last of them goes.
#[derive(Default)]
pub(crate) struct Targets {
    members: Members,
    /// The last pass that took these, so that many keys of one message take them only once.
    taken_in: Cell<u64>,
}

#[derive(Default)]
enum Members {
    #[default]
    None,
    One(Target),
    /// With the number of bindings to each. Never empty.
    Many(Box<IndexMap<Target, u32, RandomState>>),
}

impl Targets {
    pub fn is_empty(&self) -> bool {
        matches!(self.members, Members::None)
    }

    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(Target)) {
        match &self.members {
            Members::None => {}
            Members::One(target) => visit(*target),
            Members::Many(counts) => counts.keys().copied().for_each(visit),
        }
    }

    pub fn add(&mut self, target: Target) {
        match &mut self.members {
            Members::None => self.members = Members::One(target),
            Members::One(first) => {
                self.members = Members::Many(Box::new([(*first, 1)].into_iter().collect()));
                self.add(target);
            }
            Members::Many(counts) => *counts.entry(target).or_default() += 1,
        }
    }

    pub fn remove(&mut self, target: Target) {
        if let Members::Many(counts) = &mut self.members {
            let count = counts.get_mut(&target).expect("the target was bound");
            *count -= 1;
            if *count == 0 {
                counts.swap_remove(&target);
            }
            if !counts.is_empty() {
                return;
            }
        }
        self.members = Members::None;
    }
}

/// What one message has reached so far.
pub(crate) struct Found<'a> {
    queues: &'a mut Vec<QueueAddress>,
    exchanges: &'a mut Vec<usize>,
    pass: u64,
    matches: usize,
}

impl<'a> Found<'a> {
    /// `pass` is above zero, and differs for each message that the same indexes route.
    #[inline]
    pub fn new(
        queues: &'a mut Vec<QueueAddress>,
        exchanges: &'a mut Vec<usize>,
        pass: u64,
    ) -> Self {
        queues.clear();
        exchanges.clear();
        Self { queues, exchanges, pass, matches: 0 }
    }

    /// Marks something as met by this message, and says whether that is news.
    #[inline]
    pub fn first_visit(&self, mark: &Cell<u64>) -> bool {
        mark.replace(self.pass) != self.pass
    }

    /// Grows whenever a target is added.
    #[inline]
    pub fn matches(&self) -> usize {
        self.matches
    }

    #[inline]
    pub fn add(&mut self, target: Target) {
        self.matches += 1;
        self.push(target);
    }

    #[inline]
    pub fn add_all(&mut self, targets: &Targets) {
        if targets.is_empty() || !self.first_visit(&targets.taken_in) {
            return;
        }
        self.matches += 1;
        targets.for_each(|target| self.push(target));
    }

    /// An exchange that was reached and has not routed yet. It may come up more than once.
    #[inline]
    pub fn next_exchange(&mut self) -> Option<usize> {
        self.exchanges.pop()
    }

    /// Leaves each queue once. A single match cannot repeat one.
    #[inline]
    pub fn finish(self) {
        if self.matches > 1 && self.queues.len() > 1 {
            self.queues.sort_unstable_by_key(|queue| queue.id);
            self.queues.dedup_by_key(|queue| queue.id);
        }
    }

    #[inline]
    fn push(&mut self, target: Target) {
        match target {
            Target::Queue(address) => self.queues.push(address),
            Target::Exchange(slot) => self.exchanges.push(slot),
            Target::Guarded(_) => unreachable!("its topic exchange looks behind it"),
        }
    }
}
