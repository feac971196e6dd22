//! Which segments are worth surveying or compacting.
//!
//! Memory does not know which of a segment's messages are live, only that some were settled.
//! A survey reads the index and counts exactly, whatever the sizes, gaps and fan-out.

use crate::store::catalog::{Catalog, Segment};
use crate::store::format::SegmentId;
use crate::store::{BLOCK_BYTES, LogOptions};

/// Most segments die of themselves within these times, and need no work at all.
const SURVEY_AFTER_MS: u64 = 1000;
const COMPACT_AFTER_MS: u64 = 2000;
/// The wait for a survey doubles, up to this many times, while surveys find little change.
const SURVEY_DOUBLINGS: u32 = 3;
/// Small segments are merged once there are this many.
const MERGE_COUNT: usize = 8;
const MAX_INPUTS: usize = 32;

fn is_workable(segment: &Segment) -> bool {
    segment.size_bytes.is_some() && segment.extent_count > 0 && !segment.is_damaged
}

/// Those that have been stale the longest, with about one full index between them.
pub fn to_survey(catalog: &Catalog, options: &LogOptions, is_urgent: bool) -> Vec<SegmentId> {
    let due = |(&id, segment): (&SegmentId, &Segment)| {
        let since_ms = segment.stale_since_ms.filter(|_| is_workable(segment))?;
        let wait_ms = SURVEY_AFTER_MS << segment.dull_surveys.min(SURVEY_DOUBLINGS);
        (is_urgent || catalog.now_ms >= since_ms + wait_ms).then_some((since_ms, id))
    };
    let mut due: Vec<_> = catalog.segments.iter().filter_map(due).collect();
    due.sort_unstable();
    let mut places = 0;
    let fits = |id: &SegmentId| {
        let fits = places < options.segment_places as u64;
        places += catalog.segments[id].usage.places;
        fits
    };
    due.into_iter().map(|(_, id)| id).take(MAX_INPUTS).take_while(fits).collect()
}

/// Those that are less than half live, and small ones if there are many, the oldest first.
pub fn to_compact(catalog: &mut Catalog, options: &LogOptions, is_urgent: bool) -> Vec<SegmentId> {
    let (mut chosen, mut small) = (Vec::new(), Vec::new());
    for (&id, segment) in catalog.segments.iter_mut().filter(|(_, segment)| is_workable(segment)) {
        // Even a segment of one tiny message takes two blocks.
        let size = segment.size_bytes.unwrap_or(0).saturating_sub(2 * BLOCK_BYTES);
        if size > 2 * segment.usage.bytes {
            let since_ms = *segment.sparse_since_ms.get_or_insert(catalog.now_ms);
            let is_due = is_urgent || catalog.now_ms >= since_ms + COMPACT_AFTER_MS;
            chosen.extend(is_due.then_some(id));
        } else if size <= options.segment_bytes / 8
            && segment.usage.places <= options.segment_places as u64 / 8
        {
            small.push(id);
        }
    }
    if small.len() >= MERGE_COUNT {
        chosen.append(&mut small);
    }
    let (mut count, mut bytes, mut places) = (0, 0, 0);
    let fits = |id: &SegmentId| {
        let has_room =
            bytes < options.segment_bytes / 2 && places < options.segment_places as u64 / 2;
        let usage = catalog.segments[id].usage;
        (count, bytes, places) = (count + 1, bytes + usage.bytes, places + usage.places);
        // Merging one small segment alone would gain nothing, and never end.
        has_room || count <= 2
    };
    chosen.into_iter().take(MAX_INPUTS).take_while(fits).collect()
}
