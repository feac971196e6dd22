//! A sealed segment's index: its postings by lane and key, in pages that are read alone.
//!
//! The pages are the data of the segment's last batch, and a table of them is its control section.

use std::ops::Range;

use super::record::Location;
use super::varint::{Reader, put, put_all, put_lane};
use super::{Header, checksum};
use crate::ids::QueueId;
use crate::store::{LaneId, Place};

const PAGE_POSTINGS: usize = 512;
const TABLE_ENTRY_BYTES: usize = 48;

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

/// The list of pages. Its entries have one size, so that a search decodes few of them.
pub struct Table {
    entries: Vec<u8>,
    data_offset: u64,
    data_bytes: u64,
}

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
        key = key.checked_add(reader.number()?).filter(|key| *key < u64::MAX)?;
        let (jump, size) = (reader.number()?, reader.number()?);
        let offset = end.wrapping_add((jump >> 1) ^ (jump & 1).wrapping_neg());
        let location = Location::checked(offset, size >> 1)?;
        end = location.span().end;
        postings.push(Posting::new(key, size & 1 != 0, location));
    }
    Some(postings)
}

/// The pages and their table.
pub fn encode(lanes: &Postings) -> (Vec<u8>, Vec<u8>) {
    let (mut pages, mut table, mut run_bytes) = (Vec::new(), Vec::new(), Vec::new());
    let (mut start, mut room) = (0, PAGE_POSTINGS);
    let mut put_words =
        |words: &[u64]| table.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    for (number, (lane, postings)) in lanes.iter().enumerate() {
        let mut rest = postings.as_slice();
        while let Some(first) = rest.first() {
            if room == PAGE_POSTINGS {
                put_words(&[lane.queue.0, lane.lane.into(), first.key, start as u64]);
            }
            let (run, later) = rest.split_at(room.min(rest.len()));
            put_postings(&mut run_bytes, run);
            put_lane(&mut pages, *lane);
            put(&mut pages, run_bytes.len() as u64);
            pages.append(&mut run_bytes);
            (rest, room) = (later, room - run.len());
            if room == 0 || number + 1 == lanes.len() {
                put_words(&[pages.len() as u64, checksum(&pages[start..])]);
                (start, room) = (pages.len(), PAGE_POSTINGS);
            }
        }
    }
    (pages, table)
}

impl Table {
    /// `entries` is the control section of `seal`, and is verified.
    pub fn new(seal: &Header, entries: Vec<u8>) -> Self {
        Self { entries, data_offset: seal.data_offset(), data_bytes: seal.data_bytes }
    }

    pub fn page(&self, number: usize) -> Option<Page> {
        self.entries.as_chunks().0.get(number).map(|entry| self.decode(entry))
    }

    /// How many pages start at or before this key.
    pub fn pages_up_to(&self, key: (LaneId, u64)) -> usize {
        self.entries.as_chunks().0.partition_point(|entry| self.decode(entry).first <= key)
    }

    fn decode(&self, entry: &[u8; TABLE_ENTRY_BYTES]) -> Page {
        let word = |at: usize| u64::from_le_bytes(entry.as_chunks().0[at]);
        // A page that is said to lie outside the data then fails its checksum.
        let end = word(4).min(self.data_bytes);
        Page {
            first: (LaneId { queue: QueueId(word(0)), lane: word(1) as u16 }, word(2)),
            span: self.data_offset + word(3).min(end)..self.data_offset + end,
            checksum: word(5),
        }
    }
}

impl Page {
    pub fn is_intact(&self, bytes: &[u8]) -> bool {
        checksum(bytes) == self.checksum
    }

    /// The postings in `bytes`, if that is this page and intact.
    pub fn decode(&self, bytes: &[u8]) -> Option<Postings> {
        let mut reader = self.is_intact(bytes).then_some(Reader(bytes))?;
        let mut lanes = Vec::new();
        while !reader.is_empty() {
            let (lane, mut run) = take_run(&mut reader)?;
            lanes.push((lane, take_postings(&mut run)?));
        }
        Some(lanes)
    }
}

/// A page's next lane, and its postings, which are not decoded yet.
pub fn take_run<'a>(page: &mut Reader<'a>) -> Option<(LaneId, Reader<'a>)> {
    let (lane, bytes) = (page.lane()?, page.narrow::<usize>()?);
    Some((lane, Reader(page.0.split_off(..bytes)?)))
}
