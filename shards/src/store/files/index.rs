//! Looking keys up in a sealed segment's index, a page at a time.

use std::cmp::Ordering;
use std::ops::Range;

use super::{File, Folder};
use crate::store::catalog::{Sealed, View};
use crate::store::format::Kind;
use crate::store::format::index::{self, Posting, Postings, Table};
use crate::store::format::varint::Reader;
use crate::store::{Access, Fault, LaneId, StoreError};

/// Every so many pages, twice as many are asked for, so that a long read seldom waits for one.
const PREFETCH_PAGES: usize = 16;

/// Lookups must come by ascending lane.
pub struct Index {
    is_inherited: bool,
    table: Table,
    current: Option<OpenPage>,
}

/// The page that was read last.
struct OpenPage {
    number: usize,
    bytes: Vec<u8>,
    /// Where the lanes after `lane` start.
    rest_offset: usize,
    /// The lane that was asked for last, and its postings on this page.
    lane: Option<LaneId>,
    postings: Vec<Posting>,
}

impl Index {
    pub fn read(folder: &Folder, file: &File, segment: Sealed) -> Result<Self, StoreError> {
        let damaged = || file.damaged(segment.seal_offset, Fault::Index);
        let seal = file
            .read_header(folder.stamp(segment.id), segment.seal_offset)?
            .filter(|header| matches!(header.kind, Kind::Seal { .. }))
            .ok_or_else(damaged)?;
        let table = Table::new(&seal, file.read_control(&seal)?.ok_or_else(damaged)?);
        Ok(Self { is_inherited: segment.is_inherited, table, current: None })
    }

    /// Adds to `found` what one page has of `keys`, and gives the key at which to go on.
    pub fn find(
        &mut self,
        file: &File,
        lane: LaneId,
        keys: Range<u64>,
        found: &mut Vec<Posting>,
    ) -> Result<u64, StoreError> {
        let next = self.table.pages_up_to((lane, keys.start));
        if let Some(number) = next.checked_sub(1) {
            let keeps_paged = !self.is_inherited;
            let postings = self.postings(file, number, lane)?;
            let at = |key| postings.partition_point(|posting| posting.key < key);
            let within = postings[at(keys.start)..at(keys.end)].iter();
            found.extend(within.filter(|posting| posting.durable || keeps_paged));
        }
        let next_page = self.table.page(next).filter(|page| page.first.0 == lane);
        Ok(next_page.map_or(keys.end, |page| page.first.1.min(keys.end)))
    }

    fn postings(
        &mut self,
        file: &File,
        number: usize,
        lane: LaneId,
    ) -> Result<&[Posting], StoreError> {
        let page = self.table.page(number).expect("the table gave the number");
        let damaged = || file.damaged(page.span.start, Fault::Index);
        let open = match self.current.take().filter(|open| open.number == number) {
            Some(open) => open,
            None => {
                if number.is_multiple_of(PREFETCH_PAGES) {
                    let ahead = (number + 1..number + 2 * PREFETCH_PAGES).rev();
                    let last = ahead.filter_map(|number| self.table.page(number)).next();
                    last.inspect(|last| file.inner.prefetch(page.span.start..last.span.end));
                }
                let bytes =
                    Some(file.read(page.span.clone())?).filter(|bytes| page.is_intact(bytes));
                let bytes = bytes.ok_or_else(damaged)?;
                OpenPage { number, bytes, rest_offset: 0, lane: None, postings: Vec::new() }
            }
        };
        self.current.insert(open).seek(lane).ok_or_else(damaged)
    }
}

impl OpenPage {
    fn seek(&mut self, lane: LaneId) -> Option<&[Posting]> {
        if self.lane.replace(lane) != Some(lane) {
            self.postings.clear();
            let mut rest = Reader(&self.bytes[self.rest_offset..]);
            while !rest.is_empty() {
                let (other, mut run) = index::take_run(&mut rest)?;
                match other.cmp(&lane) {
                    Ordering::Less => {}
                    Ordering::Equal => self.postings = index::take_postings(&mut run)?,
                    Ordering::Greater => break,
                }
                self.rest_offset = self.bytes.len() - rest.0.len();
            }
        }
        Some(&self.postings)
    }
}

pub fn live_postings(folder: &Folder, view: &View) -> Result<Postings, StoreError> {
    let file = folder.open_segment(view.segment.id, Access::Read)?;
    let mut index = Index::read(folder, &file, view.segment)?;
    let mut live = Vec::new();
    for ranges in view.unsettled.chunk_by(|one, next| one.0 == next.0) {
        let mut found = Vec::new();
        for (lane, mut keys) in ranges.iter().cloned() {
            while !keys.is_empty() {
                keys.start = index.find(&file, lane, keys.clone(), &mut found)?;
            }
        }
        live.extend((!found.is_empty()).then_some((ranges[0].0, found)));
    }
    Ok(live)
}
