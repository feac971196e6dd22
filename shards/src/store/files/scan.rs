//! Reading a segment from end to end, for recovery, checking and repair.

use std::ops::Range;

use super::{Aligned, File, Folder, PIECE_BYTES};
use crate::store::format::index::{Postings, Table};
use crate::store::format::record::{self, Location, Record};
use crate::store::format::{HEADER_BYTES, Header, Kind, SegmentId, Stamp, checksum, whole_blocks};
use crate::store::{Access, BLOCK_BYTES, Fault, StoreError};

const WINDOW_BYTES: u64 = 4 * PIECE_BYTES;

pub struct Scanner {
    pub file: File,
    pub size_bytes: u64,
    stamp: Stamp,
    salvages: bool,
    buffer: Aligned,
    window: Range<u64>,
}

/// What could be read of a batch.
#[derive(Default)]
pub struct Content {
    /// Those of damaged messages too.
    pub records: Vec<Record>,
    /// Of a seal's intact pages. A lane may come once for each page that it is on.
    pub postings: Postings,
    pub damage: Vec<(Range<u64>, Fault)>,
}

impl Scanner {
    pub fn open(folder: &Folder, segment: SegmentId) -> Result<Self, StoreError> {
        let file = folder.open_segment(segment, Access::ReadDirect)?;
        let (size_bytes, stamp) = (file.size()?, folder.stamp(segment));
        let buffer = Aligned::default();
        Ok(Self { file, size_bytes, stamp, salvages: false, buffer, window: 0..0 })
    }

    /// Makes blocks that the disk cannot read count as damage, not as a failure.
    pub fn salvaging(self) -> Self {
        Self { salvages: true, ..self }
    }

    /// `None` if the file's whole blocks end before `span` does.
    pub fn bytes(&mut self, span: Range<u64>) -> Result<Option<&[u8]>, StoreError> {
        let limit = self.size_bytes - self.size_bytes % BLOCK_BYTES;
        if span.end > limit {
            return Ok(None);
        }
        if span.start < self.window.start || span.end > self.window.end {
            let start = span.start - span.start % BLOCK_BYTES;
            // Some callers want only the first header.
            let ahead = if self.window.is_empty() { BLOCK_BYTES } else { WINDOW_BYTES };
            let end = whole_blocks(span.end).max(start + ahead).min(limit);
            self.window = 0..0;
            let buffer = self.buffer.sized(end - start);
            match self.salvages {
                true => self.file.salvage_at(buffer, start)?,
                false => self.file.read_at(buffer, start)?,
            }
            self.window = start..end;
        }
        let from = (span.start - self.window.start) as usize;
        Ok(Some(&self.buffer.filled()[from..][..(span.end - span.start) as usize]))
    }

    pub fn header(&mut self, offset: u64) -> Result<Option<Header>, StoreError> {
        let stamp = self.stamp;
        let bytes = self.bytes(offset..offset + HEADER_BYTES)?;
        Ok(bytes.and_then(|bytes| Header::decode_at(bytes, stamp, offset)))
    }

    /// The first intact header at or after `offset`.
    pub fn next_header(&mut self, offset: u64) -> Result<Option<Header>, StoreError> {
        let mut offsets = (offset..self.size_bytes).step_by(BLOCK_BYTES as usize);
        offsets.find_map(|offset| self.header(offset).transpose()).transpose()
    }

    /// The message's bytes, if they are intact.
    pub fn message(&mut self, location: Location) -> Result<Option<&[u8]>, StoreError> {
        let stamp = self.stamp;
        let stored = self.bytes(location.span())?;
        Ok(stored.and_then(|stored| stamp.verify_message(location.offset, stored)))
    }

    pub fn content(&mut self, header: &Header) -> Result<Content, StoreError> {
        // Its end is needed first, so take in the whole batch unless it is huge.
        self.bytes(header.offset..header.end().min(header.offset + 2 * WINDOW_BYTES))?;
        let start = header.control_offset();
        let control = self.bytes(start..start + header.control_bytes)?;
        let control = control.filter(|control| checksum(control) == header.control_checksum);
        let mut content = Content::default();
        let mut blame = |fault| content.damage.push((header.offset..header.end(), fault));
        if let Kind::Seal { .. } = header.kind {
            let entries = control.ok_or_else(|| blame(Fault::Index)).unwrap_or_default();
            let table = Table::new(header, entries.to_vec());
            for page in (0..).map_while(|number| table.page(number)) {
                match self.bytes(page.span.clone())?.and_then(|bytes| page.decode(bytes)) {
                    Some(postings) => content.postings.extend(postings),
                    None => content.damage.push((page.span, Fault::Index)),
                }
            }
            return Ok(content);
        }
        let records = control.and_then(|control| record::decode(header, control));
        content.records = records.ok_or_else(|| blame(Fault::Batch)).unwrap_or_default();
        for record in &content.records {
            if let Record::Append { location, .. } = *record
                && self.message(location)?.is_none()
            {
                content.damage.push((location.span(), Fault::Message));
            }
        }
        Ok(content)
    }
}
