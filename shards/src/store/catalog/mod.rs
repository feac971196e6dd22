//! All that memory holds of a log's contents: its lanes and its sealed segments.
//!
//! Running and replaying change it through the same calls. An append or a settle touches only
//! its own lane; the work of noticing that segments have died waits for [`Catalog::sweep`].

mod key_set;
mod lane;
mod segment;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use foldhash::fast::FixedState;
pub use key_set::{KeySet, overlap};
pub use lane::{Extent, Lane};
pub use segment::{Built, Sealed, Segment, Survey, View};

use super::format::SegmentId;
use super::format::index::{Posting, Postings};
use super::format::record::{Change, Location, Record};
use super::{LaneId, Place, RecoveredLane, Tally};
use crate::ids::QueueId;

/// Each queue's lanes, in order. The broker chooses the ids, so the hash needs no secret.
#[derive(Default)]
struct Lanes(HashMap<QueueId, Vec<Lane>, FixedState>);

impl Lanes {
    #[inline]
    fn get_mut(&mut self, id: LaneId) -> Option<&mut Lane> {
        let lanes = self.0.get_mut(&id.queue)?;
        let at = position(lanes, id).ok()?;
        Some(&mut lanes[at])
    }

    #[inline]
    fn get_or_add(&mut self, id: LaneId) -> &mut Lane {
        let lanes = self.0.entry(id.queue).or_default();
        let at = position(lanes, id).unwrap_or_else(|at| add_lane(lanes, at, id));
        &mut lanes[at]
    }

    fn remove(&mut self, id: LaneId) -> Option<Lane> {
        let lanes = self.0.get_mut(&id.queue)?;
        let lane = lanes.remove(position(lanes, id).ok()?);
        if lanes.is_empty() {
            self.0.remove(&id.queue);
        }
        Some(lane)
    }
}

#[inline]
fn position(lanes: &[Lane], id: LaneId) -> Result<usize, usize> {
    lanes.binary_search_by_key(&id.lane, |lane| lane.id.lane)
}

#[cold]
fn add_lane(lanes: &mut Vec<Lane>, at: usize, id: LaneId) -> usize {
    lanes.reserve_exact(1);
    lanes.insert(at, Lane::new(id));
    at
}

#[derive(Default)]
pub struct Catalog {
    lanes: Lanes,
    pub segments: BTreeMap<SegmentId, Segment>,
    /// No id from here up has been used.
    pub next_segment: SegmentId,
    /// How many places went to the active segment.
    pub active_places: usize,
    pub now_ms: u64,
    active_lanes: Vec<LaneId>,
    unswept_lanes: Vec<LaneId>,
}

impl Catalog {
    #[inline]
    pub fn lane(&self, id: LaneId) -> Option<&Lane> {
        let lanes = self.lanes_of(id.queue);
        Some(&lanes[position(lanes, id).ok()?])
    }

    #[inline]
    pub fn lane_mut(&mut self, id: LaneId) -> Option<&mut Lane> {
        self.lanes.get_mut(id)
    }

    #[inline]
    pub fn lanes_of(&self, queue: QueueId) -> &[Lane] {
        self.lanes.0.get(&queue).map_or(&[], Vec::as_slice)
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.0.values().flatten()
    }

    pub fn lanes_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.lanes.0.values_mut().flatten()
    }

    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        self.lanes.0.keys().copied()
    }

    pub fn recovered(&self) -> Vec<RecoveredLane> {
        let mut lanes: Vec<_> = self.lanes().map(Lane::recovered).collect();
        lanes.sort_unstable_by_key(|lane| lane.lane);
        lanes
    }

    pub fn take_segment_id(&mut self) -> SegmentId {
        let id = self.next_segment.max(1);
        self.next_segment = id + 1;
        id
    }

    /// Adds a lane from a checkpoint, or gives `None` if it comes twice, or names a segment that is
    /// unknown or that it has named before.
    pub fn restore(&mut self, mut lane: Lane) -> Option<()> {
        let id = self.lane(lane.id).is_none().then_some(lane.id)?;
        for extent in &lane.extents {
            let segment = self.segments.get_mut(&extent.segment);
            let segment = segment.filter(|segment| segment.lanes.last() != Some(&id))?;
            segment.lanes.push(id);
            segment.extent_count += 1;
        }
        lane.is_active = !lane.recent.is_empty();
        self.active_lanes.extend(lane.is_active.then_some(id));
        *self.lanes.get_or_add(id) = lane;
        Some(())
    }

    #[inline]
    pub fn append(&mut self, place: &Place, location: Location, body_bytes: u64) {
        let lane = self.lanes.get_or_add(place.lane);
        if place.key < lane.next_key {
            // A settle that ran ahead of the keys in use must not swallow a later message.
            lane.settled.remove(place.key);
        } else {
            lane.next_key = place.key.checked_add(1).expect("a key is below the largest number");
        }
        if place.durable {
            lane.tally += Tally { count: 1, body_bytes };
        }
        lane.recent.push(Posting::new(place.key, place.durable, location));
        if !std::mem::replace(&mut lane.is_active, true) {
            self.active_lanes.push(place.lane);
        }
        self.active_places += 1;
    }

    /// Gives the lane's tally from before, if a restart would have found something in the lane.
    #[inline]
    pub fn settle(&mut self, id: LaneId, keys: Range<u64>, removed: Tally) -> Option<Tally> {
        let lane = self.lanes.get_mut(id)?;
        let (before, has_counts) = (lane.tally, !lane.delivery_counts.is_empty());
        // Repair replays settles whose appends it has lost.
        lane.tally.count = before.count.saturating_sub(removed.count);
        lane.tally.body_bytes = before.body_bytes.saturating_sub(removed.body_bytes);
        lane.next_key = lane.next_key.max(keys.end);
        if has_counts {
            lane.delivery_counts.extract_if(keys.clone(), |_, _| true).for_each(drop);
        }
        if !lane.is_empty() {
            if lane.unswept.is_empty() {
                self.unswept_lanes.push(id);
                lane.unswept = keys.clone();
            }
            lane.unswept = lane.unswept.start.min(keys.start)..lane.unswept.end.max(keys.end);
            lane.settled.insert(keys);
        }
        (before.count > 0 || has_counts).then_some(before)
    }

    pub fn apply(&mut self, change: &Change) {
        match *change {
            Change::Settle { lane, ref keys, removed } => {
                self.settle(lane, keys.clone(), removed);
            }
            Change::DeliveryCount { lane, key, count } => {
                self.lanes.get_or_add(lane).delivery_counts.insert(key, count);
            }
            Change::NextKey { lane, key } => {
                let lane = self.lanes.get_or_add(lane);
                lane.next_key = lane.next_key.max(key);
            }
            Change::DropQueue(queue) => {
                let lanes = self.lanes.0.remove(&queue).unwrap_or_default();
                lanes.into_iter().for_each(|lane| self.forget(lane));
            }
            Change::DropLane(id) => {
                self.lanes.remove(id).into_iter().for_each(|lane| self.forget(lane))
            }
        }
    }

    fn forget(&mut self, lane: Lane) {
        for extent in lane.extents {
            let segment = segment_of(&mut self.segments, extent.segment);
            segment.extent_count -= 1;
            segment.mark_stale(self.now_ms);
        }
    }

    /// Applies a record of an earlier run.
    pub fn replay(&mut self, record: &Record) {
        match record {
            Record::Change(change) => self.apply(change),
            Record::Append { location, body_bytes, places } => {
                for place in places {
                    if place.durable {
                        self.append(place, *location, *body_bytes);
                    } else {
                        self.apply(&Change::NextKey { lane: place.lane, key: place.key + 1 });
                    }
                }
            }
        }
    }

    /// Ends the active segment, and gives the postings for its index.
    pub fn seal(&mut self, id: SegmentId, mut segment: Segment) -> Postings {
        let mut ids = std::mem::take(&mut self.active_lanes);
        ids.sort_unstable();
        let postings: Postings = ids
            .into_iter()
            .filter_map(|id| Some((id, self.lanes.get_mut(id)?.take_recent())))
            .filter(|(_, postings)| !postings.is_empty())
            .collect();
        self.active_places = 0;
        segment.usage.places = postings.iter().map(|(_, postings)| postings.len() as u64).sum();
        self.add_segment(id, segment, segment::extents_of(&postings));
        postings
    }

    /// Notes that a segment's index is written. The segment may have died meanwhile.
    pub fn note_sealed(&mut self, id: SegmentId, size_bytes: u64) {
        self.segments.entry(id).and_modify(|segment| segment.size_bytes = Some(size_bytes));
    }

    /// Marks every key as perhaps delivered, since deliveries are not logged.
    pub fn assume_delivered(&mut self) {
        self.lanes_mut().for_each(|lane| lane.delivered_below = lane.next_key);
    }

    /// Puts `built`, if anything was live, in the place of the segments that it was copied from.
    /// No sweep may have run since their views were taken, or settled messages would return.
    pub fn replace(&mut self, inputs: &[SegmentId], built: Option<Built>) {
        let mut survivors = Vec::new();
        for &input in inputs {
            let segment = segment_of(&mut self.segments, input);
            segment.extent_count = 0;
            for id in std::mem::take(&mut segment.lanes) {
                if let Some(lane) = self.lanes.get_mut(id)
                    && let Some(at) = lane.extent_in(input)
                {
                    lane.extents.swap_remove(at);
                    survivors.push(id);
                }
            }
        }
        survivors.sort_unstable();
        survivors.dedup();
        if let Some(Built { id, seal_offset, size_bytes, survey }) = built {
            let mut extents = survey.extents;
            extents.retain(|(lane, _)| survivors.binary_search(lane).is_ok());
            let (size_bytes, usage) = (Some(size_bytes), survey.usage);
            self.add_segment(
                id,
                Segment { size_bytes, usage, ..Segment::new(seal_offset) },
                extents,
            );
        }
        for id in survivors {
            self.lanes.get_or_add(id).tidy();
        }
    }

    fn add_segment(&mut self, id: SegmentId, mut new: Segment, extents: Vec<(LaneId, Range<u64>)>) {
        new.lanes = extents.iter().map(|(lane, _)| *lane).collect();
        new.extent_count = extents.len();
        new.mark_stale(self.now_ms);
        self.segments.insert(id, new);
        for (lane, keys) in extents {
            self.lanes.get_or_add(lane).add_extent(Extent { segment: id, keys });
        }
    }

    /// Narrows the extents of the lanes that have had settles, and drops those that are dead.
    pub fn sweep(&mut self) {
        for id in self.unswept_lanes.drain(..) {
            let Some(lane) = self.lanes.get_mut(id) else { continue };
            let unswept = std::mem::take(&mut lane.unswept);
            lane.extents.retain_mut(|extent| {
                if !overlap(&extent.keys, &unswept).is_empty() {
                    extent.keys = lane.settled.trim(extent.keys.clone());
                    let segment = segment_of(&mut self.segments, extent.segment);
                    segment.mark_stale(self.now_ms);
                    segment.extent_count -= usize::from(extent.keys.is_empty());
                }
                !extent.keys.is_empty()
            });
            lane.tidy();
        }
    }

    pub fn view(&self, id: SegmentId) -> View {
        let segment = &self.segments[&id];
        let mut unsettled = Vec::new();
        for lane in segment.lanes.iter().filter_map(|&lane| self.lane(lane)) {
            if let Some(at) = lane.extent_in(id) {
                let gaps = lane.settled.gaps(lane.extents[at].keys.clone());
                unsettled.extend(gaps.map(|keys| (lane.id, keys)));
            }
        }
        unsettled.sort_by_key(|(lane, _)| *lane);
        View { segment: segment.sealed(id), unsettled }
    }

    /// Narrows a segment's extents to the messages that a survey found live in it.
    pub fn narrow(&mut self, id: SegmentId, survey: &Survey) {
        let segment = segment_of(&mut self.segments, id);
        segment.lanes.retain(|&lane| {
            let Some(lane) = self.lanes.get_mut(lane) else { return false };
            let Some(at) = lane.extent_in(id) else { return false };
            let keys = &mut lane.extents[at].keys;
            let live = survey.extent_of(lane.id).map_or(0..0, |live| overlap(live, keys));
            let is_live = !live.is_empty();
            if *keys != live {
                *keys = live;
                lane.extents.retain(|extent| !extent.keys.is_empty());
                lane.tidy();
            }
            is_live
        });
        segment.extent_count = segment.lanes.len();
        let is_dull = survey.usage.bytes > segment.usage.bytes / 8 * 7;
        segment.dull_surveys = if is_dull { segment.dull_surveys.saturating_add(1) } else { 0 };
        segment.usage = survey.usage;
    }

    /// Takes out the segments in which nothing is live.
    pub fn take_dead(&mut self) -> Vec<(SegmentId, Segment)> {
        self.segments.extract_if(.., |_, segment| segment.extent_count == 0).collect()
    }

    pub fn sweep_out_dead(&mut self) -> Vec<SegmentId> {
        self.sweep();
        self.take_dead().into_iter().map(|(id, _)| id).collect()
    }
}

fn segment_of(segments: &mut BTreeMap<SegmentId, Segment>, id: SegmentId) -> &mut Segment {
    segments.get_mut(&id).expect("a segment outlives its extents and the upkeep on it")
}
