//! Reading all that can be read of a segment, past any damage.

use std::ops::Range;

use crate::store::files::{Folder, Scanner};
use crate::store::format::index::Postings;
use crate::store::format::record::Record;
use crate::store::format::{Header, Kind, SegmentId};
use crate::store::{BLOCK_BYTES, Fault, StoreError};

#[derive(Default)]
pub struct Walk {
    /// `None` if the file is missing.
    pub scanner: Option<Scanner>,
    pub records: Vec<Record>,
    /// From the intact pages of the index.
    pub postings: Postings,
    pub seal: Option<Header>,
    pub damage: Vec<(Range<u64>, Fault)>,
    /// Where the records end, as far as headers tell.
    pub end: u64,
    /// That of the last header.
    pub position: u64,
    /// The least that the file's length should be, unless it is sealed.
    pub promised_bytes: u64,
}

pub fn open_scanner(folder: &Folder, id: SegmentId) -> Result<Option<Scanner>, StoreError> {
    match Scanner::open(folder, id) {
        Ok(scanner) => Ok(Some(scanner.salvaging())),
        Err(StoreError::Damaged { fault: Fault::Missing, .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

impl Walk {
    /// Reads the batches that start within `span`, up to the seal.
    pub fn over(folder: &Folder, id: SegmentId, span: Range<u64>) -> Result<Self, StoreError> {
        let promised_bytes = span.start + BLOCK_BYTES;
        let mut walk = Self { end: span.start, promised_bytes, ..Self::default() };
        let Some(mut scanner) = open_scanner(folder, id)? else {
            walk.damage.push((0..0, Fault::Missing));
            return Ok(walk);
        };
        while walk.seal.is_none()
            && let Some(header) = scanner.next_header(walk.end)?.filter(|at| at.offset < span.end)
        {
            if header.offset > walk.end {
                walk.damage.push((walk.end..header.offset, Fault::Batch));
            }
            let content = scanner.content(&header)?;
            walk.records.extend(content.records);
            walk.postings.extend(content.postings);
            walk.damage.extend(content.damage);
            (walk.end, walk.position) = (header.end(), header.position);
            match header.kind {
                Kind::Seal { .. } => (walk.seal, walk.end) = (Some(header), header.offset),
                Kind::Records { file_bytes } => walk.promised_bytes = file_bytes,
                Kind::Copies { .. } | Kind::Checkpoint => {}
            }
        }
        walk.scanner = Some(scanner);
        Ok(walk)
    }

    pub fn size_bytes(&self) -> u64 {
        self.scanner.as_ref().map_or(0, |scanner| scanner.size_bytes)
    }

    pub fn has_whole_index(&self) -> bool {
        self.seal.is_some() && self.damage.iter().all(|(_, fault)| *fault != Fault::Index)
    }

    pub fn has_all_records(&self) -> bool {
        self.damage.iter().all(|(_, fault)| matches!(fault, Fault::Message | Fault::Index))
    }

    /// Notes that records should have gone on up to `end`, or for who knows how long.
    pub fn expect_records(&mut self, end: Option<u64>) {
        let size = self.size_bytes();
        if self.scanner.is_some() && end.is_none_or(|end| self.end < end) {
            self.damage.push(match end.unwrap_or(size) {
                end if self.end < end && end <= size => (self.end..end, Fault::Batch),
                end => (self.end.min(size)..end.max(size), Fault::Truncated),
            });
        }
    }
}
