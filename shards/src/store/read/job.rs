//! The blocking half of a read: merge a lane's postings by key, then fetch their messages.
//!
//! An index is opened only when the merge reaches its extent, and read a page at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::Request;
use crate::store::catalog::{Sealed, overlap};
use crate::store::files::{Fetcher, Folder, Index, Pick};
use crate::store::format::SegmentId;
use crate::store::format::index::Posting;
use crate::store::{Run, StoreError, Stored};

pub struct ReadJob {
    pub(super) request: Request,
    serial: u64,
    /// The plan holds all that the lane has below this key.
    pub(super) end: u64,
    /// In order.
    pub(super) unsettled: Vec<Range<u64>>,
    pub(super) extents: Vec<(Sealed, Range<u64>)>,
    /// The live postings in the segment `active`.
    pub(super) recent: Vec<Posting>,
    pub(super) active: SegmentId,
}

pub struct ReadDone {
    pub(super) request: Request,
    pub(super) serial: u64,
    pub result: Result<Run, StoreError>,
}

/// One segment's part in a merge.
struct Source {
    segment: Sealed,
    index: Option<Index>,
    /// Looked up and not yet taken, the lowest key last.
    found: Vec<Posting>,
    /// Not yet looked up.
    keys: Range<u64>,
}

impl Source {
    /// It has no key below this.
    fn bound(&self) -> Option<u64> {
        self.found.last().map(|posting| posting.key).or(self.keys.clone().next())
    }
}

impl ReadJob {
    pub(super) fn new(request: Request, serial: u64, active: SegmentId) -> Self {
        let (unsettled, extents, recent) = Default::default();
        Self { end: request.keys.end, request, serial, unsettled, extents, recent, active }
    }

    /// Leaves the keys from `end` on, if there is one, to a later plan.
    pub(super) fn end_at(&mut self, end: Option<u64>) {
        let Some(end) = end.filter(|&end| end < self.end) else { return };
        self.end = end;
        self.recent.retain(|posting| posting.key < end);
        self.extents.retain(|(_, keys)| keys.start < end);
    }

    pub fn run(mut self, folder: &Folder) -> ReadDone {
        let mut fetcher = Fetcher::new(folder);
        let result = self.merge(folder, &mut fetcher).and_then(|(picked, next_key)| {
            Ok(Run { messages: fetch(&mut fetcher, picked)?, next_key })
        });
        ReadDone { request: self.request, serial: self.serial, result }
    }

    /// The postings to fetch, by key, and the key at which the next read should start.
    fn merge(
        &mut self,
        folder: &Folder,
        fetcher: &mut Fetcher,
    ) -> Result<(Vec<(SegmentId, Posting)>, u64), StoreError> {
        let mut sources = self.take_sources();
        let bounds = sources.iter().enumerate();
        let mut heap: BinaryHeap<_> =
            bounds.filter_map(|(at, source)| Some(Reverse((source.bound()?, at)))).collect();
        let (mut picked, mut bytes) = (Vec::<(_, Posting)>::new(), 0);
        let max_bytes = self.request.max_bytes.max(1);
        while let Some(Reverse((bound, at))) = heap.pop().filter(|next| next.0.0 < self.end) {
            if bytes >= max_bytes {
                // Another source may have held the very key that bounds this one.
                let next_key = picked.last().map_or(bound, |(_, last)| bound.max(last.key + 1));
                return Ok((picked, next_key));
            }
            let source = &mut sources[at];
            let rival = heap.peek().map_or(u64::MAX, |next| next.0.0);
            if source.found.is_empty() {
                self.look_up(source, folder, fetcher)?;
            }
            while let Some(posting) =
                source.found.pop_if(|next| next.key <= rival && bytes < max_bytes)
            {
                bytes += posting.location().bytes as usize;
                picked.push((source.segment.id, posting));
            }
            heap.extend(source.bound().map(|bound| Reverse((bound, at))));
        }
        Ok((picked, self.end))
    }

    fn take_sources(&mut self) -> Vec<Source> {
        let mut found = std::mem::take(&mut self.recent);
        found.sort_by_key(|posting| Reverse(posting.key));
        let segment = Sealed { id: self.active, seal_offset: 0, is_inherited: false };
        let mut sources = vec![Source { segment, index: None, found, keys: 0..0 }];
        sources.extend(self.extents.drain(..).map(|(segment, keys)| {
            let keys = keys.start..keys.end.min(self.end);
            Source { segment, index: None, found: Vec::new(), keys }
        }));
        sources
    }

    /// Looks up the source's next unsettled keys, as far as one page has them.
    fn look_up(
        &self,
        source: &mut Source,
        folder: &Folder,
        fetcher: &mut Fetcher,
    ) -> Result<(), StoreError> {
        let next = self.unsettled.partition_point(|keys| keys.end <= source.keys.start);
        let keys = self.unsettled.get(next).map(|keys| overlap(keys, &source.keys));
        source.keys.start = match keys.filter(|keys| !keys.is_empty()) {
            None => source.keys.end,
            Some(keys) => {
                let file = fetcher.file(source.segment.id)?;
                let index = match &mut source.index {
                    Some(index) => index,
                    none => none.insert(Index::read(folder, file, source.segment)?),
                };
                let keys = keys.start..source.keys.end;
                index.find(file, self.request.lane, keys, &mut source.found)?
            }
        };
        let mut unsettled = self.unsettled[next..].iter().peekable();
        source.found.retain(|posting| {
            while unsettled.next_if(|keys| keys.end <= posting.key).is_some() {}
            unsettled.peek().is_some_and(|keys| keys.start <= posting.key)
        });
        source.found.reverse();
        if source.keys.is_empty() {
            source.index = None;
        }
        Ok(())
    }
}

/// Reads in the order of the files, and gives the messages in the order of their keys.
fn fetch(
    fetcher: &mut Fetcher,
    mut picked: Vec<(SegmentId, Posting)>,
) -> Result<Vec<Stored>, StoreError> {
    picked.sort_unstable_by_key(|(segment, posting)| (*segment, posting.location().offset));
    let pick = |&(segment, posting): &(_, Posting)| Pick { segment, location: posting.location() };
    let picks: Vec<_> = picked.iter().map(pick).collect();
    let mut messages = Vec::with_capacity(picks.len());
    fetcher.fetch(&picks, |message| {
        let Posting { key, durable, .. } = picked[messages.len()].1;
        messages.push(Stored { key, durable, message });
        Ok(())
    })?;
    messages.sort_unstable_by_key(|stored| stored.key);
    Ok(messages)
}
