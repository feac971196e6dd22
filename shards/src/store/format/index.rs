//! A sealed segment's index: its postings by lane and key, in pages that are read alone.
//!
//! The pages are the data of the segment's last batch, and a table of them is its control section.

use std::ops::Range;

use super::record::Location;
use super::varint::{Reader, put, put_all, put_lane};
use super::{Header, checksum};
use crate::store::{LaneId, Place};

const PAGE_POSTINGS: usize = 512;

/// One key of a lane, and where its message lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Posting {
    pub key: u64,
    offset: u64,
    bytes: u32,
    pub durable: bool,
}

impl Posting {
    #[inline]
    pub fn new(key: u64, durable: bool, location: Location) -> Self {
        Self { key, offset: location.offset, bytes: location.bytes, durable }
    }

    pub fn place(&self, lane: LaneId) -> Place {
        Place { lane, key: self.key, durable: self.durable }
    }

    #[inline]
    pub fn location(&self) -> Location {
        Location { offset: self.offset, bytes: self.bytes }
    }
}

/// Postings by ascending lane, and within it by ascending key. No lane's list is empty.
pub type Postings = Vec<(LaneId, Vec<Posting>)>;

#[derive(Clone, Debug)]
pub struct Page {
    pub first: (LaneId, u64),
    pub span: Range<u64>,
    checksum: u64,
}

/// Writes the count, then each posting as its distance from the one before.
pub fn put_postings(out: &mut Vec<u8>, postings: &[Posting]) {
    put(out, postings.len() as u64);
    let (mut key, mut end) = (0, 0);
    for posting in postings {
        let jump = posting.offset.wrapping_sub(end) as i64;
        let size = u64::from(posting.bytes) << 1 | u64::from(posting.durable);
        put_all(out, [posting.key - key, ((jump << 1) ^ (jump >> 63)) as u64, size]);
        (key, end) = (posting.key, posting.location().span().end);
    }
}

pub fn take_postings(reader: &mut Reader) -> Option<Vec<Posting>> {
    let count: usize = reader.narrow()?;
    let mut postings = Vec::with_capacity(count.min(reader.0.len()));
    let (mut key, mut end) = (0u64, 0u64);
    for _ in 0..count {
        key = key.checked_add(reader.number()?)?;
        let (jump, size) = (reader.number()?, reader.number()?);
        let offset = end.wrapping_add((jump >> 1) ^ (jump & 1).wrapping_neg());
        let bytes = (size >> 1).try_into().ok()?;
        end = offset.checked_add(size >> 1)?;
        postings.push(Posting { key, offset, bytes, durable: size & 1 != 0 });
    }
    Some(postings)
}

/// The pages and their table.
pub fn encode(lanes: &Postings) -> (Vec<u8>, Vec<u8>) {
    let (mut pages, mut table) = (Vec::new(), Vec::new());
    let (mut start, mut room) = (0, PAGE_POSTINGS);
    for (number, (lane, postings)) in lanes.iter().enumerate() {
        let mut rest = postings.as_slice();
        while let Some(first) = rest.first() {
            if room == PAGE_POSTINGS {
                put_lane(&mut table, *lane);
                put(&mut table, first.key);
            }
            let (run, later) = rest.split_at(room.min(rest.len()));
            put_lane(&mut pages, *lane);
            put_postings(&mut pages, run);
            (rest, room) = (later, room - run.len());
            if room == 0 || number + 1 == lanes.len() {
                let page = &pages[start..];
                put_all(&mut table, [page.len() as u64, checksum(page)]);
                (start, room) = (pages.len(), PAGE_POSTINGS);
            }
        }
    }
    (pages, table)
}

pub fn decode_table(seal: &Header, table: &[u8]) -> Option<Vec<Page>> {
    let mut reader = Reader(table);
    let mut pages = Vec::new();
    let mut offset = seal.data_offset();
    while !reader.is_empty() {
        let first = (reader.lane()?, reader.number()?);
        let span = offset..offset.checked_add(reader.number()?)?;
        offset = span.end;
        pages.push(Page { first, span, checksum: reader.number()? });
    }
    (offset == seal.control_offset()).then_some(pages)
}

impl Page {
    /// The postings in `bytes`, if that is this page and intact.
    pub fn decode(&self, bytes: &[u8]) -> Option<Postings> {
        if checksum(bytes) != self.checksum {
            return None;
        }
        let mut reader = Reader(bytes);
        let mut lanes = Vec::new();
        while !reader.is_empty() {
            lanes.push((reader.lane()?, take_postings(&mut reader)?));
        }
        Some(lanes)
    }
}
