//! A queue's ready messages: one lane for each priority in use, the highest first.

use super::context::Context;
use super::lane::Lane;
use crate::store::Tally;

#[derive(Debug, Default)]
pub(crate) struct Ready {
    /// Sorted by priority, lowest first.
    lanes: Vec<Lane>,
}

impl Ready {
    pub fn tally(&self) -> Tally {
        self.lanes.iter().fold(Tally::default(), |sum, lane| sum + lane.tally)
    }

    #[inline]
    pub fn lane(&mut self, priority: u16) -> &mut Lane {
        let at = self.lanes.binary_search_by_key(&priority, |lane| lane.number);
        let at = at.unwrap_or_else(|at| self.add_lane(at, priority));
        &mut self.lanes[at]
    }

    pub fn lanes(&mut self) -> impl DoubleEndedIterator<Item = &mut Lane> {
        self.lanes.iter_mut()
    }

    /// The lane to deliver from.
    #[inline]
    pub fn highest(&mut self) -> Option<&mut Lane> {
        self.lanes().rfind(|lane| !lane.is_empty())
    }

    /// The lane to drop from.
    pub fn lowest(&mut self) -> Option<&mut Lane> {
        self.lanes().find(|lane| !lane.is_empty())
    }

    pub fn purge(&mut self, cx: &mut Context) {
        self.lanes().for_each(|lane| lane.purge(cx));
    }

    #[cold]
    fn add_lane(&mut self, at: usize, priority: u16) -> usize {
        self.lanes.reserve_exact(1);
        self.lanes.insert(at, Lane::new(priority));
        at
    }
}
