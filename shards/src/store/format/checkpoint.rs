//! A checkpoint: a log's whole catalog as of one position, and where the log goes on.

use super::SegmentId;
use super::index::{put_postings, take_postings};
use super::varint::{Reader, put, put_all, put_lane};
use crate::store::catalog::{Catalog, Extent, Lane, Segment};
use crate::store::{BLOCK_BYTES, Tally};

/// A place in the log's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub segment: SegmentId,
    pub offset: u64,
}

pub struct Checkpoint {
    pub catalog: Catalog,
    /// Of the last batch that it includes.
    pub position: u64,
    /// Where the next batch goes. A clean stop leaves none.
    pub tail: Option<Address>,
}

/// The catalog must be swept, or what it has yet to sweep is never reclaimed.
pub fn encode(catalog: &Catalog, position: u64, tail: Option<Address>) -> Vec<u8> {
    let mut out = Vec::new();
    let tail = tail.unwrap_or(Address { segment: 0, offset: 0 });
    put_all(&mut out, [position, tail.segment, tail.offset, catalog.next_segment]);
    put(&mut out, catalog.segments.len() as u64);
    for (&id, segment) in &catalog.segments {
        // Paged-out messages die with the process, which leaves the figures too high.
        let is_stale = segment.stale_since_ms.is_some() || segment.usage.has_paged;
        put_all(&mut out, [id, segment.seal_offset, segment.size_bytes.unwrap_or(0)]);
        put_all(&mut out, [segment.usage.bytes, segment.usage.places, is_stale.into()]);
    }
    for lane in catalog.lanes() {
        put_lane(&mut out, lane.id);
        encode_lane(&mut out, lane);
    }
    out
}

fn encode_lane(out: &mut Vec<u8>, lane: &Lane) {
    put_all(out, [lane.tally.count, lane.tally.body_bytes, lane.next_key, lane.delivered_below]);
    put(out, lane.extents.len() as u64);
    for extent in &lane.extents {
        put_all(out, [extent.segment, extent.keys.start, extent.keys.end - extent.keys.start]);
    }
    put(out, lane.settled.len() as u64);
    let mut end = 0;
    for keys in lane.settled.iter() {
        put_all(out, [keys.start - end, keys.end - keys.start]);
        end = keys.end;
    }
    put(out, lane.delivery_counts.len() as u64);
    for (&key, &count) in &lane.delivery_counts {
        put_all(out, [key, count.into()]);
    }
    let mut recent = lane.recent.to_sorted();
    recent.retain(|posting| posting.durable);
    put_postings(out, &recent);
}

pub fn decode(bytes: &[u8]) -> Option<Checkpoint> {
    let reader = &mut Reader(bytes);
    let position = reader.amount()?;
    let tail = Address { segment: reader.amount()?, offset: reader.amount()? };
    let mut catalog = Catalog::default();
    catalog.next_segment = reader.amount()?;
    for _ in 0..reader.number()? {
        let id = reader.amount()?;
        let mut segment = Segment::new(reader.amount()?);
        segment.size_bytes = Some(reader.amount()?).filter(|&size| size != 0);
        (segment.usage.bytes, segment.usage.places) = (reader.amount()?, reader.amount()?);
        segment.stale_since_ms = (reader.number()? != 0).then_some(0);
        segment.is_inherited = true;
        catalog.segments.insert(id, segment);
    }
    while !reader.is_empty() {
        catalog.restore(decode_lane(reader)?)?;
    }
    let tail = (tail.segment != 0).then_some(tail);
    // Recent postings lie in the segment of the tail.
    let is_sound = match tail {
        Some(tail) => tail.offset.is_multiple_of(BLOCK_BYTES),
        None => catalog.lanes().all(|lane| lane.recent.is_empty()),
    };
    is_sound.then_some(Checkpoint { catalog, position, tail })
}

fn decode_lane(reader: &mut Reader) -> Option<Lane> {
    let mut lane = Lane::new(reader.lane()?);
    lane.tally = Tally { count: reader.amount()?, body_bytes: reader.amount()? };
    (lane.next_key, lane.delivered_below) = (reader.number()?, reader.number()?);
    for _ in 0..reader.number()? {
        let (segment, start) = (reader.number()?, reader.number()?);
        lane.add_extent(Extent { segment, keys: start..start.checked_add(reader.number()?)? });
    }
    let mut end = 0u64;
    for _ in 0..reader.number()? {
        let start = end.checked_add(reader.number()?)?;
        end = start.checked_add(reader.number()?)?;
        lane.settled.insert(start..end);
    }
    for _ in 0..reader.number()? {
        lane.delivery_counts.insert(reader.number()?, reader.narrow()?);
    }
    for posting in take_postings(reader)? {
        lane.recent.push(posting);
    }
    Some(lane)
}
