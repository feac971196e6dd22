//! Looking keys up in a sealed segment's index, a page at a time.

use std::ops::Range;

use super::{File, Folder};
use crate::store::catalog::{Sealed, View};
use crate::store::format::Kind;
use crate::store::format::index::{self, Page, Posting, Postings};
use crate::store::{Access, Fault, LaneId, StoreError};

pub struct Index {
    is_inherited: bool,
    pages: Vec<Page>,
    /// The page that was read last, by its number.
    current: Option<(usize, Postings)>,
}

impl Index {
    pub fn read(folder: &Folder, file: &File, segment: Sealed) -> Result<Self, StoreError> {
        let damaged = || file.damaged(segment.seal_offset, Fault::Index);
        let seal = file
            .read_header(folder.stamp(segment.id), segment.seal_offset)?
            .filter(|header| matches!(header.kind, Kind::Seal { .. }))
            .ok_or_else(damaged)?;
        let table = file.read_control(&seal)?.ok_or_else(damaged)?;
        let pages = index::decode_table(&seal, &table).ok_or_else(damaged)?;
        Ok(Self { is_inherited: segment.is_inherited, pages, current: None })
    }

    /// Adds to `found` what one page has of `keys`, and gives the key at which to go on.
    pub fn find(
        &mut self,
        file: &File,
        lane: LaneId,
        keys: Range<u64>,
        found: &mut Vec<Posting>,
    ) -> Result<u64, StoreError> {
        let next = self.pages.partition_point(|page| page.first <= (lane, keys.start));
        if let Some(number) = next.checked_sub(1) {
            let keeps_paged = !self.is_inherited;
            let lanes = self.page(file, number)?;
            if let Ok(at) = lanes.binary_search_by_key(&lane, |(lane, _)| *lane) {
                let postings = &lanes[at].1;
                let at = |key| postings.partition_point(|posting| posting.key < key);
                let within = postings[at(keys.start)..at(keys.end)].iter();
                found.extend(within.filter(|posting| posting.durable || keeps_paged));
            }
        }
        let next_page = self.pages.get(next).filter(|page| page.first.0 == lane);
        Ok(next_page.map_or(keys.end, |page| page.first.1.min(keys.end)))
    }

    fn page(&mut self, file: &File, number: usize) -> Result<&Postings, StoreError> {
        let current = match self.current.take() {
            Some(current) if current.0 == number => current,
            _ => {
                let page = &self.pages[number];
                let postings = page.decode(&file.read(page.span.clone())?);
                (number, postings.ok_or_else(|| file.damaged(page.span.start, Fault::Index))?)
            }
        };
        Ok(&self.current.insert(current).1)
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
