//! What memory holds of one lane.
//!
//! A key is live if it is not in `settled`, and either `recent` has a posting for it, or a
//! segment's index has one that lies within the lane's extent in that segment. So a settled
//! range may be forgotten once no extent and no recent posting reaches into it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::key_set::KeySet;
use crate::store::format::SegmentId;
use crate::store::format::index::Posting;
use crate::store::{LaneId, RecoveredLane, Tally};

/// The keys between which a sealed segment may hold live messages of a lane.
#[derive(Clone, Debug)]
pub struct Extent {
    pub segment: SegmentId,
    pub keys: Range<u64>,
}

#[derive(Debug)]
pub struct Lane {
    pub id: LaneId,
    pub tally: Tally,
    pub next_key: u64,
    pub delivered_below: u64,
    pub delivery_counts: BTreeMap<u64, u32>,
    pub settled: KeySet,
    /// At most one for each segment, in no order.
    pub extents: Vec<Extent>,
    pub recent: Recent,
    /// Whether the catalog lists it among the lanes of the active segment.
    pub(super) is_active: bool,
    /// Spans the keys that were settled since the last sweep.
    pub(super) unswept: Range<u64>,
    /// How many settled ranges the last full search for needless ones left.
    settled_kept: u32,
}

impl Lane {
    pub fn new(id: LaneId) -> Self {
        Self {
            id,
            tally: Tally::default(),
            next_key: 0,
            delivered_below: 0,
            delivery_counts: BTreeMap::new(),
            settled: KeySet::default(),
            extents: Vec::new(),
            recent: Recent::default(),
            is_active: false,
            unswept: 0..0,
            settled_kept: 0,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.extents.is_empty() && self.recent.is_empty()
    }

    pub fn add_extent(&mut self, extent: Extent) {
        // Extents are most of a large backlog's heap, so their room grows by little.
        if self.extents.len() == self.extents.capacity() {
            self.extents.reserve_exact(self.extents.len() / 8 + 1);
        }
        self.extents.push(extent);
    }

    pub fn extent_in(&self, segment: SegmentId) -> Option<usize> {
        self.extents.iter().position(|extent| extent.segment == segment)
    }

    pub fn recovered(&self) -> RecoveredLane {
        RecoveredLane {
            lane: self.id,
            tally: self.tally,
            next_key: self.next_key,
            delivered_below: self.delivered_below,
            delivery_counts: self.delivery_counts.iter().map(|(&key, &n)| (key, n)).collect(),
        }
    }

    /// Takes the recent postings that are live, by ascending key.
    pub(super) fn take_recent(&mut self) -> Vec<Posting> {
        let mut postings = std::mem::take(&mut self.recent).into_sorted();
        let mut settled = self.settled.iter().peekable();
        postings.retain(|posting| {
            while settled.next_if(|keys| keys.end <= posting.key).is_some() {}
            settled.peek().is_none_or(|keys| posting.key < keys.start)
        });
        self.is_active = false;
        postings
    }

    /// Frees what no longer hides or holds anything.
    pub(super) fn tidy(&mut self) {
        self.recent.drop_settled_front(&self.settled);
        if self.extents.len() < self.extents.capacity() / 2 {
            self.extents.shrink_to_fit();
        }
        let held = self.extents.iter().map(|extent| extent.keys.clone()).chain(self.recent.spans());
        self.settled.forget_below(held.clone().map(|keys| keys.start).min().unwrap_or(u64::MAX));
        // Behind one old message, ranges pile up. Searching only when they double stays linear.
        if self.settled.len() > 2 * self.settled_kept as usize + 8 {
            let mut reachable = KeySet::default();
            held.for_each(|keys| reachable.insert(keys));
            self.settled.retain(|keys| reachable.overlaps(keys));
            self.settled_kept = u32::MAX;
        }
        self.settled_kept = self.settled.len().min(self.settled_kept as usize) as u32;
    }
}

/// A lane's postings in the active segment. Some may be settled.
#[derive(Clone, Debug, Default)]
pub struct Recent {
    ascending: VecDeque<Posting>,
    /// Those that came after a higher key.
    late: BTreeMap<u64, Posting>,
}

impl Recent {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ascending.is_empty() && self.late.is_empty()
    }

    #[inline]
    pub fn push(&mut self, posting: Posting) {
        if self.ascending.back().is_none_or(|last| last.key < posting.key) {
            self.ascending.push_back(posting);
        } else {
            self.late.insert(posting.key, posting);
        }
    }

    pub fn ascending(&self, keys: Range<u64>) -> impl Iterator<Item = &Posting> {
        let at = |key| self.ascending.partition_point(|posting| posting.key < key);
        self.ascending.range(at(keys.start)..at(keys.end))
    }

    pub fn late(&self, keys: Range<u64>) -> impl Iterator<Item = &Posting> {
        self.late.range(keys).map(|(_, posting)| posting)
    }

    pub fn to_sorted(&self) -> Vec<Posting> {
        self.clone().into_sorted()
    }

    fn into_sorted(self) -> Vec<Posting> {
        let mut postings = Vec::from(self.ascending);
        if !self.late.is_empty() {
            postings.extend(self.late.into_values());
            postings.sort_by_key(|posting| posting.key);
        }
        postings
    }

    fn spans(&self) -> impl Iterator<Item = Range<u64>> + Clone {
        let ascending = self.ascending.front().zip(self.ascending.back());
        let late = self.late.values().next().zip(self.late.values().next_back());
        ascending.into_iter().chain(late).map(|(first, last)| first.key..last.key + 1)
    }

    fn drop_settled_front(&mut self, settled: &KeySet) {
        while let Some(keys) = self.ascending.front().and_then(|first| settled.range_of(first.key))
        {
            self.ascending.drain(..self.ascending.partition_point(|next| next.key < keys.end));
        }
        while let Some(keys) = self.late.keys().next().and_then(|&first| settled.range_of(first)) {
            self.late = self.late.split_off(&keys.end);
        }
        if self.is_empty() {
            *self = Self::default();
        }
    }
}
