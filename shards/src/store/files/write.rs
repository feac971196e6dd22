//! Gathering a batch, and writing batches of every kind.
//!
//! A shard only takes a reference to each message. The copy and the checksums happen here, on
//! the thread that writes.

use std::ops::Range;

use super::{Aligned, File, PIECE_BYTES};
use crate::message::Message;
use crate::store::format::index::{self, Postings};
use crate::store::format::record::{self, Change, Location};
use crate::store::format::{HEADER_BYTES, Header, Kind, SegmentId, Stamp, checksum, whole_blocks};
use crate::store::{BLOCK_BYTES, Place, StoreError};

#[derive(Default)]
pub struct Batch {
    messages: Vec<Message>,
    data_bytes: u64,
    control: Vec<u8>,
}

impl Batch {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.control.is_empty()
    }

    /// Without the header and the padding.
    #[inline]
    pub fn content_bytes(&self) -> u64 {
        self.data_bytes + self.control.len() as u64
    }

    pub fn file_bytes(&self) -> u64 {
        whole_blocks(HEADER_BYTES + self.content_bytes())
    }

    /// Gives the message's location, for a batch that will be written at `batch_offset`.
    #[inline]
    pub fn append(&mut self, batch_offset: u64, message: &Message, places: &[Place]) -> Location {
        let location = Location::of(message, batch_offset + HEADER_BYTES + self.data_bytes);
        record::put_append(&mut self.control, location.bytes, message.body().len() as u64, places);
        self.data_bytes += u64::from(location.bytes);
        self.messages.push(message.clone());
        location
    }

    pub fn change(&mut self, change: &Change) {
        record::put_change(&mut self.control, change);
    }

    pub fn clear(&mut self) {
        self.messages.clear();
        self.control.clear();
        self.data_bytes = 0;
    }
}

/// Where a batch goes, in its file and in the log. Each write gives the offset of the next.
#[derive(Clone, Copy)]
pub struct Slot {
    pub stamp: Stamp,
    pub offset: u64,
    pub position: u64,
    pub synced: u64,
}

impl Slot {
    pub fn write_batch(self, file: &File, kind: Kind, batch: &Batch) -> Result<u64, StoreError> {
        let mut stream = self.start(file, kind, batch.data_bytes, &batch.control)?;
        for message in batch.messages.iter().map(Message::as_bytes) {
            stream.put(&self.stamp.message_checksum(stream.offset(), message))?;
            stream.put(message)?;
        }
        stream.finish(&batch.control)
    }

    pub fn write_seal(
        self,
        file: &File,
        postings: &Postings,
        next: Option<SegmentId>,
    ) -> Result<u64, StoreError> {
        let (pages, table) = index::encode(postings);
        self.write(file, Kind::Seal { next }, &pages, &table)
    }

    pub(super) fn write(
        self,
        file: &File,
        kind: Kind,
        data: &[u8],
        control: &[u8],
    ) -> Result<u64, StoreError> {
        let mut stream = self.start(file, kind, data.len() as u64, control)?;
        stream.put(data)?;
        stream.finish(control)
    }

    fn start<'a>(
        self,
        file: &'a File,
        kind: Kind,
        data_bytes: u64,
        control: &[u8],
    ) -> Result<Stream<'a>, StoreError> {
        let Self { stamp, offset, position, synced } = self;
        let header = Header {
            kind,
            stamp,
            offset,
            position,
            synced,
            data_bytes,
            control_bytes: control.len() as u64,
            control_checksum: checksum(control),
        };
        let capacity = PIECE_BYTES.min(header.end() - offset) as usize;
        let buffer = Aligned::with_capacity(capacity);
        let mut stream = Stream { file, buffer_offset: offset, buffer, capacity };
        stream.put(&header.encode())?;
        Ok(stream)
    }
}

impl File {
    /// `span` is of whole blocks.
    pub fn write_zeros(&self, span: Range<u64>) -> Result<(), StoreError> {
        let mut buffer = Aligned::default();
        let zeros = buffer.sized(span.end - span.start);
        zeros.fill(0);
        self.write_at(zeros, span.start)
    }
}

/// Writes whole blocks, a buffer at a time.
struct Stream<'a> {
    file: &'a File,
    buffer_offset: u64,
    buffer: Aligned,
    capacity: usize,
}

impl Stream<'_> {
    #[inline]
    fn offset(&self) -> u64 {
        self.buffer_offset + self.buffer.filled().len() as u64
    }

    #[inline]
    fn put(&mut self, mut bytes: &[u8]) -> Result<(), StoreError> {
        while let room = self.capacity - self.buffer.filled().len()
            && room < bytes.len()
        {
            self.buffer.bytes.extend_from_slice(&bytes[..room]);
            bytes = &bytes[room..];
            self.flush()?;
        }
        self.buffer.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), StoreError> {
        self.file.write_at(self.buffer.filled(), self.buffer_offset)?;
        self.buffer_offset = self.offset();
        self.buffer.bytes.truncate(self.buffer.start);
        Ok(())
    }

    fn finish(mut self, control: &[u8]) -> Result<u64, StoreError> {
        self.put(control)?;
        let padding = whole_blocks(self.offset()) - self.offset();
        self.put(&[0; BLOCK_BYTES as usize][..padding as usize])?;
        self.flush()?;
        Ok(self.buffer_offset)
    }
}
