//! Verifying every segment of one log, and copying what is intact out of the damaged ones.
//!
//! The new checkpoint is the one step that changes the log, so a repair that is interrupted
//! can simply be run again.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::rebuild::{Rebuilt, rebuild};
use super::report::{Damage, Lost, Report};
use super::walk::Walk;
use crate::message::Message;
use crate::store::catalog::{KeySet, View};
use crate::store::files::{Folder, SegmentBuilder};
use crate::store::format::index::Postings;
use crate::store::format::record::{Change, Location, Record};
use crate::store::format::{SegmentId, checkpoint};
use crate::store::{Access, Fault, LaneId, Place, StoreError, Tally};

struct Examiner<'a> {
    folder: &'a Folder,
    log: Rebuilt,
    repairs: bool,
    /// The keys of the intact messages so far, and their totals.
    intact: BTreeMap<LaneId, (KeySet, Tally)>,
}

/// `advance` is told the size of each segment that is done.
pub fn examine(
    mut folder: Folder,
    repairs: bool,
    advance: &mut dyn FnMut(u64),
) -> Result<Report, StoreError> {
    let log = rebuild(&mut folder)?;
    // The newest first, so that it wins if a key turns up twice.
    let ids: Vec<_> = log.catalog.segments.keys().rev().copied().collect();
    let mut examiner = Examiner { folder: &folder, log, repairs, intact: BTreeMap::new() };
    for id in ids {
        advance(examiner.segment(id)?);
    }
    let mut report = examiner.report()?;
    if repairs {
        examiner.commit(&mut report)?;
    }
    Ok(report)
}

impl Examiner<'_> {
    fn segment(&mut self, id: SegmentId) -> Result<u64, StoreError> {
        let view = self.log.catalog.view(id);
        let mut walk = self.walk(&view)?;
        let replayed = self.log.postings.remove(&id);
        let knows_all = walk.has_whole_index() || walk.has_all_records() || replayed.is_some();
        let mut live = live_places(&walk, replayed, &view);
        let count = live.len();
        // Without a checkpoint, a compaction's copies turn up beside their originals.
        live.retain(|(_, place)| !self.has(place));
        let is_sound = walk.damage.is_empty() && live.len() == count;
        let lost = match walk.seal.filter(|_| is_sound) {
            None if self.repairs => self.rewrite(id, &mut walk, &live)?,
            seal => {
                seal.inspect(|seal| self.log.catalog.note_sealed(id, seal.end()));
                self.verify(&mut walk, &live, None)?
            }
        };
        if !walk.damage.is_empty() || !lost.is_empty() {
            let path = self.folder.segment_path(id);
            let damage = self.log.damage.entry(id).or_insert_with(|| Damage::new(path));
            damage.spans.append(&mut walk.damage);
            damage.lost = lost;
            let suspects = view.unsettled.into_iter().filter(|_| !knows_all);
            damage.lost.extend(suspects.map(|(lane, keys)| Lost { lane, keys, is_exact: false }));
        }
        Ok(walk.size_bytes())
    }

    fn walk(&self, View { segment, .. }: &View) -> Result<Walk, StoreError> {
        // What follows the records of the open segment is a torn tail, not damage.
        let is_open = self.log.open == Some(segment.id);
        let end = segment.seal_offset;
        let mut walk = Walk::over(self.folder, segment.id, 0..end + u64::from(!is_open))?;
        walk.expect_records(Some(end));
        if !is_open && walk.seal.is_none() && walk.scanner.is_some() {
            walk.damage.push((end..walk.size_bytes().max(end), Fault::Index));
        }
        Ok(walk)
    }

    fn has(&self, place: &Place) -> bool {
        self.intact.get(&place.lane).is_some_and(|(keys, _)| keys.range_of(place.key).is_some())
    }

    fn rewrite(
        &mut self,
        id: SegmentId,
        walk: &mut Walk,
        live: &[(Location, Place)],
    ) -> Result<Vec<Lost>, StoreError> {
        let output = self.log.catalog.take_segment_id();
        let mut builder = SegmentBuilder::new(self.folder, output, output)?;
        let lost = self.verify(walk, live, Some(&mut builder))?;
        self.log.catalog.replace(&[id], builder.finish()?);
        Ok(lost)
    }

    /// Counts, and perhaps copies, the messages that are intact, and gives the others.
    fn verify(
        &mut self,
        walk: &mut Walk,
        live: &[(Location, Place)],
        mut builder: Option<&mut SegmentBuilder>,
    ) -> Result<Vec<Lost>, StoreError> {
        let mut lost = BTreeMap::<LaneId, KeySet>::new();
        for same in live.chunk_by(|one, next| one.0 == next.0) {
            let (location, places) = (same[0].0, same.iter().map(|(_, place)| *place));
            let bytes = walk.scanner.as_mut().map(|file| file.message(location)).transpose()?;
            let Some(message) = bytes.flatten().and_then(Message::from_bytes) else {
                places.for_each(|at| lost.entry(at.lane).or_default().insert(at.key..at.key + 1));
                continue;
            };
            for place in places.clone() {
                let (keys, tally) = self.intact.entry(place.lane).or_default();
                keys.insert(place.key..place.key + 1);
                *tally += Tally::of(&message);
            }
            if let Some(builder) = &mut builder {
                builder.add(&message, &places.collect::<Vec<_>>())?;
            }
        }
        let ranges =
            lost.iter().flat_map(|(&lane, keys)| keys.iter().map(move |keys| (lane, keys)));
        Ok(ranges.map(|(lane, keys)| Lost { lane, keys, is_exact: true }).collect())
    }

    fn report(&mut self) -> Result<Report, StoreError> {
        let mut damage: Vec<_> = std::mem::take(&mut self.log.damage).into_values().collect();
        let none = KeySet::default();
        for file in &mut damage {
            file.spans.sort_by_key(|(span, _)| (span.start, span.end));
            file.spans.dedup();
            // A key is not lost if some other part of the log has it.
            let remains = |lost: Lost| {
                let intact = self.intact.get(&lost.lane).map_or(&none, |(keys, _)| keys);
                intact.gaps(lost.keys.clone()).map(move |keys| Lost { keys, ..lost })
            };
            file.lost = std::mem::take(&mut file.lost).into_iter().flat_map(remains).collect();
        }
        match self.log.refusal.take().filter(|_| damage.is_empty()) {
            Some(StoreError::Damaged { path, offset, fault }) => damage.push(Damage {
                spans: vec![(offset..offset, fault)],
                has_unnamed_losses: true,
                may_revive: true,
                ..Damage::new(path)
            }),
            Some(error) => return Err(error),
            None => {}
        }
        let intact_messages = self.intact.values().map(|(_, tally)| tally.count).sum();
        Ok(Report { intact_messages, damage })
    }

    fn commit(&mut self, report: &mut Report) -> Result<(), StoreError> {
        let (folder, catalog) = (self.folder, &mut self.log.catalog);
        for damage in &mut report.damage {
            if damage.spans.iter().all(|(_, fault)| *fault != Fault::Missing) {
                damage.copy = Some(folder.set_aside(&damage.file, 0..u64::MAX)?);
            }
        }
        for lane in catalog.lanes_mut() {
            let (keys, tally) = self.intact.remove(&lane.id).unwrap_or_default();
            lane.tally = tally;
            lane.delivery_counts.retain(|&key, _| keys.range_of(key).is_some());
        }
        catalog.sweep_out_dead();
        for &id in catalog.segments.keys() {
            folder.open_segment(id, Access::Write)?.sync()?;
        }
        folder.sync()?;
        folder.write_checkpoint(&checkpoint::encode(catalog, self.log.position, None))?;
        let mut unused = folder.segments()?;
        unused.retain(|id| !catalog.segments.contains_key(id));
        unused.into_iter().try_for_each(|id| folder.remove_segment(id))
    }
}

/// The segment's durable, unsettled places, by offset.
fn live_places(walk: &Walk, replayed: Option<Postings>, view: &View) -> Vec<(Location, Place)> {
    let mut live = Vec::new();
    for record in walk.records.iter().filter(|_| !walk.has_whole_index() && replayed.is_none()) {
        match *record {
            Record::Append { location, ref places, .. } => {
                live.extend(places.iter().map(|place| (location, *place)));
            }
            Record::Change(Change::DropLane(lane)) => live.retain(|(_, at)| at.lane != lane),
            Record::Change(Change::DropQueue(id)) => live.retain(|(_, at)| at.lane.queue != id),
            Record::Change(_) => {}
        }
    }
    for &(lane, ref postings) in walk.postings.iter().chain(replayed.iter().flatten()) {
        live.extend(postings.iter().map(|posting| (posting.location(), posting.place(lane))));
    }
    live.retain(|(_, place)| place.durable && view.is_unsettled(place.lane, place.key));
    live.sort_by_key(|(location, place)| (place.lane, place.key, Reverse(location.offset)));
    live.dedup_by_key(|(_, place)| (place.lane, place.key));
    live.sort_by_key(|(location, _)| location.offset);
    live
}
