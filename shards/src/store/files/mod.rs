//! Blocking access to one log's files, with errors that name them.

mod builder;
mod fetch;
mod index;
mod scan;
mod write;

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use builder::SegmentBuilder;
pub use fetch::{Fetcher, Pick};
pub use index::{Index, live_postings};
pub use scan::Scanner;
pub use write::{Batch, Slot};

use super::format::checkpoint::{self, Checkpoint};
use super::format::{HEADER_BYTES, Header, Kind, SegmentId, Stamp, checksum};
use super::{Access, BLOCK_BYTES, Disk, DiskFile, Fault, Space, StoreError};

const SEGMENT_SUFFIX: &str = ".segment";
/// Large transfers go in pieces of this size, which bounds their buffers.
const PIECE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Folder {
    disk: Arc<dyn Disk>,
    pub dir: Arc<Path>,
    pub salt: u64,
}

impl Folder {
    /// The salt is fit for a new log. Reading a checkpoint replaces it.
    pub fn new(disk: Arc<dyn Disk>, dir: &Path) -> Self {
        use std::hash::{BuildHasher, RandomState};
        Self { disk, dir: dir.into(), salt: RandomState::new().hash_one(dir) }
    }

    pub fn stamp(&self, segment: SegmentId) -> Stamp {
        Stamp { salt: self.salt, segment }
    }

    pub fn segment_path(&self, id: SegmentId) -> PathBuf {
        self.dir.join(format!("{id:012}{SEGMENT_SUFFIX}"))
    }

    pub fn checkpoint_path(&self) -> PathBuf {
        self.dir.join("checkpoint")
    }

    /// The segments that have a file, in order.
    pub fn segments(&self) -> Result<Vec<SegmentId>, StoreError> {
        let names = match self.disk.list(&self.dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            names => names.map_err(StoreError::io("list", &self.dir))?,
        };
        let id_of = |name: &String| name.strip_suffix(SEGMENT_SUFFIX)?.parse().ok();
        let mut ids: Vec<_> = names.iter().filter_map(id_of).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    pub fn open_segment(&self, id: SegmentId, access: Access) -> Result<File, StoreError> {
        self.open(self.segment_path(id), access)
    }

    fn open(&self, path: PathBuf, access: Access) -> Result<File, StoreError> {
        match self.disk.open(&path, access) {
            Ok(inner) => Ok(File { inner, path }),
            Err(error) if error.kind() == ErrorKind::NotFound && access != Access::Create => {
                Err(StoreError::Damaged { path, offset: 0, fault: Fault::Missing })
            }
            Err(error) => Err(StoreError::io("open", &path)(error)),
        }
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Result<(), StoreError> {
        self.disk.rename(from, to).map_err(StoreError::io("rename", from))
    }

    pub fn remove_segment(&self, id: SegmentId) -> Result<(), StoreError> {
        let path = self.segment_path(id);
        match self.disk.remove(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result.map_err(StoreError::io("remove", &path)),
        }
    }

    pub fn create(&self) -> Result<(), StoreError> {
        self.disk.create_dir(&self.dir).map_err(StoreError::io("create", &self.dir))?;
        self.sync_dir(self.parent())
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        self.sync_dir(&self.dir)
    }

    fn sync_dir(&self, dir: &Path) -> Result<(), StoreError> {
        self.disk.sync_dir(dir).map_err(|source| match super::error::lacks_descriptors(&source) {
            true => StoreError::io("open", dir)(source),
            false => StoreError::Sync { path: dir.into(), source },
        })
    }

    fn parent(&self) -> &Path {
        self.dir.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
    }

    /// `None` if the file system does not say. A full disk then shows when a write fails.
    pub fn space(&self) -> Option<Space> {
        self.disk.space(&self.dir).or_else(|_| self.disk.space(self.parent())).ok()
    }

    /// Replaces the checkpoint in one step. Every file that it names must be synced already.
    pub fn write_checkpoint(&self, content: &[u8]) -> Result<(), StoreError> {
        let draft = self.open(self.dir.join("checkpoint.new"), Access::Create)?;
        let slot = Slot { stamp: self.stamp(0), offset: 0, position: 0, synced: 0 };
        slot.write(&draft, Kind::Checkpoint, &[], content)?;
        draft.sync()?;
        self.rename(&draft.path, &self.checkpoint_path())?;
        self.sync()
    }

    pub fn read_checkpoint(&mut self) -> Result<Checkpoint, StoreError> {
        let file = self.open(self.checkpoint_path(), Access::Read)?;
        let damaged = || file.damaged(0, Fault::Checkpoint);
        let header = Header::decode(&file.read(0..HEADER_BYTES)?)
            .filter(|header| header.kind == Kind::Checkpoint)
            .ok_or_else(damaged)?;
        let content = file.read_control(&header)?.ok_or_else(damaged)?;
        self.salt = header.stamp.salt;
        checkpoint::decode(&content).ok_or_else(damaged)
    }

    /// Copies `span` of a file to `aside/`, where nothing reads or removes it.
    pub fn set_aside(&self, path: &Path, span: Range<u64>) -> Result<PathBuf, StoreError> {
        let source = self.open(path.into(), Access::Read)?;
        let dir = self.dir.join("aside");
        self.disk.create_dir(&dir).map_err(StoreError::io("create", &dir))?;
        let earlier = self.disk.list(&dir).map_err(StoreError::io("list", &dir))?;
        let stem =
            format!("{}.from-{}", path.file_name().unwrap_or_default().display(), span.start);
        let mut names = (1..).map(|copy| format!("{stem}.{copy}"));
        let name = names.find(|name| !earlier.contains(name)).expect("the names never run out");
        let copy = self.open(dir.join(name), Access::Create)?;
        let (end, mut buffer) = (span.end.min(source.size()?), Aligned::default());
        for offset in (span.start..end).step_by(PIECE_BYTES as usize) {
            let bytes = PIECE_BYTES.min(end - offset);
            let piece = buffer.sized(bytes.next_multiple_of(BLOCK_BYTES));
            source.salvage_at(&mut piece[..bytes as usize], offset)?;
            copy.write_at(piece, offset - span.start)?;
        }
        copy.truncate(end.saturating_sub(span.start))?;
        copy.sync()?;
        self.sync_dir(&dir)?;
        self.sync()?;
        Ok(copy.path)
    }
}

pub struct File {
    inner: Box<dyn DiskFile>,
    pub path: PathBuf,
}

impl File {
    pub fn damaged(&self, offset: u64, fault: Fault) -> StoreError {
        StoreError::Damaged { path: self.path.clone(), offset, fault }
    }

    pub fn size(&self) -> Result<u64, StoreError> {
        self.inner.size().map_err(StoreError::io("measure", &self.path))
    }

    pub fn allocate(&self, size: u64) -> Result<(), StoreError> {
        self.inner.allocate(size).map_err(StoreError::io("extend", &self.path))
    }

    pub fn truncate(&self, size: u64) -> Result<(), StoreError> {
        self.inner.truncate(size).map_err(StoreError::io("shorten", &self.path))
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        self.inner.sync().map_err(|source| StoreError::Sync { path: self.path.clone(), source })
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<(), StoreError> {
        self.inner.write_at(bytes, offset).map_err(StoreError::io("write to", &self.path))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), StoreError> {
        self.inner.read_at(buffer, offset).map_err(|error| self.read_error(error))
    }

    /// As [`Self::read_at`], with zeros for the blocks that the disk cannot read.
    fn salvage_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), StoreError> {
        if self.inner.read_at(buffer, offset).is_ok() {
            return Ok(());
        }
        let offsets = (offset..).step_by(BLOCK_BYTES as usize);
        for (block, offset) in buffer.chunks_mut(BLOCK_BYTES as usize).zip(offsets) {
            match self.read_at(block, offset) {
                Err(error) if error.is_unreadable() => block.fill(0),
                result => result?,
            }
        }
        Ok(())
    }

    fn read_error(&self, error: io::Error) -> StoreError {
        match error.kind() {
            ErrorKind::UnexpectedEof => self.damaged(self.size().unwrap_or(0), Fault::Truncated),
            _ => StoreError::io("read", &self.path)(error),
        }
    }

    /// Keeps a damaged length from deciding a large allocation.
    fn check_reach(&self, span: &Range<u64>) -> Result<(), StoreError> {
        if span.end - span.start <= 2 * PIECE_BYTES {
            return Ok(());
        }
        let size = self.size()?;
        if span.end > size { Err(self.damaged(size, Fault::Truncated)) } else { Ok(()) }
    }

    /// For a file opened with [`Access::Read`], like the two that follow.
    pub fn read(&self, span: Range<u64>) -> Result<Vec<u8>, StoreError> {
        self.check_reach(&span)?;
        let mut bytes = vec![0; (span.end - span.start) as usize];
        self.read_at(&mut bytes, span.start)?;
        Ok(bytes)
    }

    pub fn read_header(&self, stamp: Stamp, offset: u64) -> Result<Option<Header>, StoreError> {
        Ok(Header::decode_at(&self.read(offset..offset + HEADER_BYTES)?, stamp, offset))
    }

    fn read_control(&self, header: &Header) -> Result<Option<Vec<u8>>, StoreError> {
        let start = header.control_offset();
        let control = self.read(start..start + header.control_bytes)?;
        Ok((checksum(&control) == header.control_checksum).then_some(control))
    }
}

/// A buffer that starts on a block boundary, as direct reads and writes need.
#[derive(Default)]
struct Aligned {
    bytes: Vec<u8>,
    start: usize,
}

impl Aligned {
    fn with_capacity(capacity: usize) -> Self {
        let mut bytes = Vec::<u8>::with_capacity(capacity + BLOCK_BYTES as usize);
        let start = bytes.as_ptr().addr().wrapping_neg() % BLOCK_BYTES as usize;
        bytes.resize(start, 0);
        Self { bytes, start }
    }

    fn filled(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    /// Room for `size` bytes, which hold anything.
    fn sized(&mut self, size: u64) -> &mut [u8] {
        let size = size as usize;
        if self.start + size > self.bytes.capacity() {
            *self = Self::with_capacity(size);
        }
        self.bytes.resize(self.bytes.len().max(self.start + size), 0);
        &mut self.bytes[self.start..][..size]
    }
}
