//! A checkpoint: a log's whole catalog as of one position, and where the log goes on.

use super::SegmentId;
use super::index::{put_postings, take_postings};
use super::varint::{Reader, put, put_all, put_lane};
use crate::store::Tally;
use crate::store::catalog::{Catalog, Extent, Lane, Segment};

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
    let position = reader.number()?;
    let tail = Address { segment: reader.number()?, offset: reader.number()? };
    let mut catalog = Catalog::default();
    catalog.next_segment = reader.number()?;
    for _ in 0..reader.number()? {
        let id = reader.number()?;
        let mut segment = Segment::new(reader.number()?);
        segment.size_bytes = Some(reader.number()?).filter(|&size| size != 0);
        (segment.usage.bytes, segment.usage.places) = (reader.number()?, reader.number()?);
        segment.stale_since_ms = (reader.number()? != 0).then_some(0);
        segment.is_inherited = true;
        catalog.segments.insert(id, segment);
    }
    while !reader.is_empty() {
        catalog.restore(decode_lane(reader)?)?;
    }
    Some(Checkpoint { catalog, position, tail: (tail.segment != 0).then_some(tail) })
}

fn decode_lane(reader: &mut Reader) -> Option<Lane> {
    let mut lane = Lane::new(reader.lane()?);
    lane.tally = Tally { count: reader.number()?, body_bytes: reader.number()? };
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
