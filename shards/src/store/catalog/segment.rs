//! What memory holds of one sealed segment, and the forms in which jobs learn and report of it.

use std::ops::Range;

use crate::store::LaneId;
use crate::store::format::SegmentId;
use crate::store::format::index::Postings;

/// About what a place takes in its record and in the index. It is at least half of the most
/// that one can take, so a segment that was just compacted never looks half empty.
const PLACE_BYTES: u64 = 32;

#[derive(Debug)]
pub struct Segment {
    /// Where its index starts.
    pub seal_offset: u64,
    /// Known once its index is written, and not readable before.
    pub size_bytes: Option<u64>,
    /// It is from an earlier run, so what was only paged out to it is dead.
    pub is_inherited: bool,
    /// The lanes that have an extent here, and perhaps some that had.
    pub lanes: Vec<LaneId>,
    /// It is dead when this is zero.
    pub extent_count: usize,
    /// As of the last survey, so never too low.
    pub usage: Usage,
    /// Since when `usage` may be too high.
    pub stale_since_ms: Option<u64>,
    /// How many surveys in a row found little change.
    pub dull_surveys: u32,
    pub sparse_since_ms: Option<u64>,
    /// Upkeep met damage here and leaves it alone.
    pub is_damaged: bool,
}

impl Segment {
    pub fn new(seal_offset: u64) -> Self {
        Self {
            seal_offset,
            size_bytes: None,
            is_inherited: false,
            lanes: Vec::new(),
            extent_count: 0,
            usage: Usage { bytes: seal_offset, places: 0, has_paged: false },
            stale_since_ms: None,
            dull_surveys: 0,
            sparse_since_ms: None,
            is_damaged: false,
        }
    }

    pub(super) fn mark_stale(&mut self, now_ms: u64) {
        self.stale_since_ms.get_or_insert(now_ms);
    }

    pub fn sealed(&self, id: SegmentId) -> Sealed {
        Sealed { id, seal_offset: self.seal_offset, is_inherited: self.is_inherited }
    }
}

/// How much of a segment is live. A message counts once, however many places it has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub bytes: u64,
    pub places: u64,
    pub has_paged: bool,
}

/// What a job needs in order to read a segment's index.
#[derive(Clone, Copy, Debug)]
pub struct Sealed {
    pub id: SegmentId,
    pub seal_offset: u64,
    pub is_inherited: bool,
}

/// A segment, with the keys in it that were unsettled at one moment, by ascending lane.
#[derive(Debug)]
pub struct View {
    pub segment: Sealed,
    pub unsettled: Vec<(LaneId, Range<u64>)>,
}

impl View {
    pub fn is_unsettled(&self, lane: LaneId, key: u64) -> bool {
        let next = self.unsettled.partition_point(|(at, keys)| (*at, keys.end) <= (lane, key));
        self.unsettled.get(next).is_some_and(|(at, keys)| *at == lane && keys.contains(&key))
    }
}

/// What is live in a segment.
#[derive(Debug)]
pub struct Survey {
    pub usage: Usage,
    /// By ascending lane.
    pub extents: Vec<(LaneId, Range<u64>)>,
}

impl Survey {
    pub fn of(live: &Postings) -> Self {
        let postings = || live.iter().flat_map(|(_, postings)| postings);
        let mut messages: Vec<_> = postings().map(|posting| posting.location()).collect();
        let places = messages.len() as u64;
        messages.sort_unstable_by_key(|location| location.offset);
        messages.dedup();
        let bytes = messages.iter().map(|location| u64::from(location.bytes)).sum::<u64>();
        let has_paged = postings().any(|posting| !posting.durable);
        let usage = Usage { bytes: bytes + places * PLACE_BYTES, places, has_paged };
        Self { usage, extents: extents_of(live) }
    }

    pub(super) fn extent_of(&self, lane: LaneId) -> Option<&Range<u64>> {
        let at = self.extents.binary_search_by_key(&lane, |(lane, _)| *lane).ok()?;
        Some(&self.extents[at].1)
    }
}

pub(super) fn extents_of(lanes: &Postings) -> Vec<(LaneId, Range<u64>)> {
    lanes.iter().map(|(lane, all)| (*lane, all[0].key..all[all.len() - 1].key + 1)).collect()
}

/// A segment that compaction or repair has written and synced.
#[derive(Debug)]
pub struct Built {
    pub id: SegmentId,
    pub seal_offset: u64,
    pub size_bytes: u64,
    pub survey: Survey,
}
