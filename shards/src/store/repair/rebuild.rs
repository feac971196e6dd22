//! Working out what a log should hold, even where start-up refuses it.
//!
//! In doubt a message is kept: one that comes back is flagged, and one that is dropped is gone.

use std::collections::{BTreeMap, BTreeSet};

use super::report::Damage;
use super::walk::{Walk, open_scanner};
use crate::store::catalog::Catalog;
use crate::store::files::Folder;
use crate::store::format::checkpoint::{Address, Checkpoint};
use crate::store::format::index::Postings;
use crate::store::format::{HEADER_BYTES, Header, Kind, SegmentId};
use crate::store::recovery::{self, inherited};
use crate::store::{BLOCK_BYTES, Fault, StoreError};

/// A log in which every segment counts as sealed, and whose tallies cannot be trusted.
#[derive(Default)]
pub struct Rebuilt {
    pub catalog: Catalog,
    pub position: u64,
    /// For replayed segments that lack a whole index.
    pub postings: BTreeMap<SegmentId, Postings>,
    /// The segment that rightly has no seal, because a crash left it open.
    pub open: Option<SegmentId>,
    /// By segment, and for the checkpoint at zero.
    pub damage: BTreeMap<SegmentId, Damage>,
    /// Why start-up refuses the log.
    pub refusal: Option<StoreError>,
}

fn is_damage(error: &StoreError) -> bool {
    matches!(error, StoreError::Damaged { .. }) || error.is_unreadable()
}

pub fn rebuild(folder: &mut Folder) -> Result<Rebuilt, StoreError> {
    let loaded = match recovery::load(folder) {
        Ok(loaded) => loaded,
        Err(error) if is_damage(&error) => {
            return Ok(Rebuilt { refusal: Some(error), ..force(folder)? });
        }
        Err(error) => return Err(error),
    };
    let mut log =
        Rebuilt { catalog: loaded.catalog, position: loaded.position, ..Rebuilt::default() };
    if let Some(Address { segment, offset }) = loaded.open_end {
        log.postings.insert(segment, log.catalog.seal(segment, inherited(offset, offset)));
        log.open = Some(segment);
    }
    if loaded.has_crashed {
        log.catalog.assume_delivered();
    }
    Ok(log)
}

fn force(folder: &mut Folder) -> Result<Rebuilt, StoreError> {
    let files = folder.segments()?;
    let mut log = Rebuilt::default();
    match folder.read_checkpoint() {
        Ok(Checkpoint { catalog, position, tail }) => {
            (log.catalog, log.position) = (catalog, position);
            log.replay_tail(folder, &files, tail)?;
        }
        Err(error) if is_damage(&error) => {
            let is_missing = matches!(error, StoreError::Damaged { fault: Fault::Missing, .. });
            let mut damage = Damage::new(folder.checkpoint_path());
            damage.spans.push((0..0, if is_missing { Fault::Missing } else { Fault::Checkpoint }));
            damage.may_revive = true;
            log.damage.insert(0, damage);
            folder.salt = find_salt(folder, &files)?.unwrap_or(folder.salt);
            log.replay_all(folder, &files)?;
        }
        Err(error) => return Err(error),
    }
    let last = files.iter().chain(log.catalog.segments.keys()).max().copied().unwrap_or(0);
    log.catalog.next_segment = log.catalog.next_segment.max(last + 1);
    Ok(log)
}

/// Looks at the starts of the files first, where no message's body can pose as a header.
fn find_salt(folder: &Folder, files: &[SegmentId]) -> Result<Option<u64>, StoreError> {
    for limit in [BLOCK_BYTES, u64::MAX] {
        for &id in files {
            let Some(mut scanner) = open_scanner(folder, id)? else { continue };
            for offset in (0..limit.min(scanner.size_bytes)).step_by(BLOCK_BYTES as usize) {
                let header = scanner.bytes(offset..offset + HEADER_BYTES)?.and_then(Header::decode);
                if let Some(header) = header.filter(|header| header.offset == offset) {
                    return Ok(Some(header.stamp.salt));
                }
            }
        }
    }
    Ok(None)
}

/// The first intact header of each segment that has one.
fn first_headers(
    folder: &Folder,
    ids: impl Iterator<Item = SegmentId>,
) -> Result<Vec<Header>, StoreError> {
    let first =
        |id| open_scanner(folder, id)?.map_or(Ok(None), |mut scanner| scanner.next_header(0));
    ids.filter_map(|id| first(id).transpose()).collect()
}

/// A segment with no header of its own is unused if it starts with zeros or an old header.
fn judge_headless(folder: &Folder, id: SegmentId) -> Result<Option<Damage>, StoreError> {
    let Some(mut scanner) = open_scanner(folder, id)? else { return Ok(None) };
    let is_unused = scanner.bytes(0..HEADER_BYTES)?.is_some_and(|start| {
        start.iter().all(|&byte| byte == 0) || Header::decode(start).is_some()
    });
    Ok((!is_unused).then(|| Damage {
        spans: vec![(0..scanner.size_bytes, Fault::Batch)],
        has_unnamed_losses: true,
        ..Damage::new(folder.segment_path(id))
    }))
}

fn is_copy(header: &Header) -> bool {
    matches!(header.kind, Kind::Copies { .. })
}

impl Rebuilt {
    /// Follows the seals from the checkpoint on, and steps over any break in them.
    fn replay_tail(
        &mut self,
        folder: &Folder,
        files: &[SegmentId],
        tail: Option<Address>,
    ) -> Result<(), StoreError> {
        let unknown = files.iter().copied().filter(|&id| id >= self.catalog.next_segment);
        let mut headers = first_headers(folder, unknown)?;
        headers.retain(|header| !is_copy(header) && header.position > self.position);
        let start = |segment| Address { segment, offset: 0 };
        let mut starts: BTreeSet<_> =
            headers.iter().map(|first| start(first.stamp.segment)).collect();
        starts.extend(tail);
        while let Some(at) = starts.pop_first() {
            starts.extend(self.replay(folder, at, starts.is_empty())?.map(start));
            self.catalog.assume_delivered();
        }
        Ok(())
    }

    /// Without a checkpoint, takes every segment to be part of the log.
    fn replay_all(&mut self, folder: &Folder, files: &[SegmentId]) -> Result<(), StoreError> {
        let mut headers = first_headers(folder, files.iter().copied())?;
        // Copies go before every record that their compaction may not have known of.
        headers.sort_by_key(|first| match first.kind {
            Kind::Copies { during } => (during, false),
            _ => (first.stamp.segment, true),
        });
        let last = headers.iter().rposition(|first| !is_copy(first));
        for (number, first) in headers.iter().enumerate() {
            let start = Address { segment: first.stamp.segment, offset: 0 };
            self.replay(folder, start, Some(number) == last)?;
        }
        for &id in files.iter().filter(|id| !self.catalog.segments.contains_key(id)) {
            self.damage.extend(judge_headless(folder, id)?.map(|damage| (id, damage)));
        }
        self.catalog.assume_delivered();
        Ok(())
    }

    /// Replays what is left of one segment, and gives the one that its seal names.
    fn replay(
        &mut self,
        folder: &Folder,
        Address { segment: id, offset }: Address,
        is_last: bool,
    ) -> Result<Option<SegmentId>, StoreError> {
        let mut walk = Walk::over(folder, id, offset..u64::MAX)?;
        if walk.seal.is_none() {
            if !is_last {
                walk.expect_records(None);
            } else if walk.size_bytes() < walk.promised_bytes {
                walk.expect_records(Some(walk.promised_bytes));
            } else {
                self.open = Some(id);
            }
        }
        walk.records.iter().for_each(|record| self.catalog.replay(record));
        if !walk.has_all_records() {
            self.fill_from_index(&walk);
            let mut damage = Damage::new(folder.segment_path(id));
            damage.spans.clone_from(&walk.damage);
            (damage.may_revive, damage.has_unnamed_losses) = (true, !walk.has_whole_index());
            self.damage.insert(id, damage);
        }
        self.position = self.position.max(walk.position);
        let postings = self.catalog.seal(id, inherited(walk.end, walk.end));
        if !walk.has_whole_index() {
            self.postings.insert(id, postings);
        }
        Ok(walk.seal.and_then(|seal| if let Kind::Seal { next } = seal.kind { next } else { None }))
    }

    /// Appends the messages whose records are lost, as far as the index has them.
    fn fill_from_index(&mut self, walk: &Walk) {
        let lost: Vec<_> = walk.damage.iter().filter(|(_, fault)| *fault == Fault::Batch).collect();
        for &(lane, ref postings) in &walk.postings {
            for posting in postings.iter().filter(|posting| posting.durable) {
                let location = posting.location();
                if lost.iter().any(|(span, _)| span.contains(&location.offset)) {
                    self.catalog.append(&posting.place(lane), location, 0);
                }
            }
        }
    }
}
