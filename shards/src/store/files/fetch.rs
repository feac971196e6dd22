//! Reading and verifying messages whose locations are known.
//!
//! Messages that lie close together are read in long runs, past the page cache. Scattered ones
//! are read one by one through it, because the lanes between them will want the same pages.

use std::ops::Range;

use super::{Aligned, File, Folder, PIECE_BYTES};
use crate::message::Message;
use crate::store::format::record::Location;
use crate::store::format::{SegmentId, whole_blocks};
use crate::store::{Access, BLOCK_BYTES, Fault, StoreError};

const DIRECT_MIN_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub struct Pick {
    pub segment: SegmentId,
    pub location: Location,
}

/// Keeps one file open at a time, so that no backlog can exhaust file descriptors.
pub struct Fetcher<'a> {
    folder: &'a Folder,
    open: Option<(SegmentId, Access, File)>,
    buffer: Aligned,
}

/// What one call to the disk reads.
struct Group {
    pick_count: usize,
    spans: Vec<Range<u64>>,
    access: Access,
}

impl<'a> Fetcher<'a> {
    pub fn new(folder: &'a Folder) -> Self {
        Self { folder, open: None, buffer: Aligned::default() }
    }

    pub fn file(&mut self, segment: SegmentId) -> Result<&File, StoreError> {
        reopen(&mut self.open, self.folder, segment, Access::Read)
    }

    /// Hands `take` the message of each pick in turn. They go by segment, then by offset.
    pub fn fetch(
        &mut self,
        mut picks: &[Pick],
        mut take: impl FnMut(Message) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        while let Some(&Pick { segment, .. }) = picks.first() {
            let Group { pick_count, spans, access } = next_group(picks);
            let file = reopen(&mut self.open, self.folder, segment, access)?;
            spans.iter().try_for_each(|span| file.check_reach(span))?;
            let buffer = self.buffer.sized(spans.iter().map(size).sum());
            match spans.as_slice() {
                [span] => file.read_at(buffer, span.start)?,
                _ => file.inner.read_spans(buffer, &spans).map_err(|e| file.read_error(e))?,
            }
            let (mut rest, mut spans) = (&*buffer, spans.as_slice());
            for &Pick { location: Location { offset, bytes }, .. } in &picks[..pick_count] {
                if offset >= spans[0].end {
                    (rest, spans) = (&rest[size(&spans[0]) as usize..], &spans[1..]);
                }
                let stored = &rest[(offset - spans[0].start) as usize..][..bytes as usize];
                let intact = self.folder.stamp(segment).verify_message(offset, stored);
                let message = intact.and_then(Message::from_bytes);
                take(message.ok_or_else(|| file.damaged(offset, Fault::Message))?)?;
            }
            picks = &picks[pick_count..];
        }
        Ok(())
    }
}

fn reopen<'a>(
    open: &'a mut Option<(SegmentId, Access, File)>,
    folder: &Folder,
    segment: SegmentId,
    access: Access,
) -> Result<&'a File, StoreError> {
    let current = match open.take().filter(|open| (open.0, open.1) == (segment, access)) {
        Some(current) => current,
        None => (segment, access, folder.open_segment(segment, access)?),
    };
    Ok(&open.insert(current).2)
}

fn size(span: &Range<u64>) -> u64 {
    span.end - span.start
}

fn next_group(mut picks: &[Pick]) -> Group {
    let segment = picks[0].segment;
    let mut group = Group { pick_count: 0, spans: Vec::new(), access: Access::Read };
    let mut total_bytes = 0;
    while total_bytes < PIECE_BYTES && picks.first().is_some_and(|pick| pick.segment == segment) {
        let (pick_count, span, wanted_bytes) = next_span(picks);
        if size(&span) >= DIRECT_MIN_BYTES && wanted_bytes >= size(&span) / 2 {
            if group.spans.is_empty() {
                let blocks = span.start - span.start % BLOCK_BYTES..whole_blocks(span.end);
                return Group { pick_count, spans: vec![blocks], access: Access::ReadDirect };
            }
            break;
        }
        total_bytes += size(&span);
        group.pick_count += pick_count;
        group.spans.push(span);
        picks = &picks[pick_count..];
    }
    group
}

/// How many picks are worth reading in one piece, its span, and how many of its bytes they are.
fn next_span(picks: &[Pick]) -> (usize, Range<u64>, u64) {
    let mut span = picks[0].location.span();
    let (mut count, mut wanted_bytes) = (1, size(&span));
    for pick in picks[1..].iter().take_while(|pick| pick.segment == picks[0].segment) {
        let next = pick.location.span();
        // The gap between batches grows with them, and must not break up a dense run.
        let is_near = next.start <= span.end + BLOCK_BYTES.max(wanted_bytes / 2);
        let is_same_message = next.start < span.end;
        if !(is_same_message || is_near && size(&span) < PIECE_BYTES) {
            break;
        }
        (count, wanted_bytes) = (count + 1, wanted_bytes + size(&next));
        span.end = span.end.max(next.end);
    }
    (count, span, wanted_bytes)
}
