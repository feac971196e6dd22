//! All that a log asks of a file system, so that tests can fail any call and cut the power.

mod os;
mod simulated;

use std::io;
use std::ops::Range;
use std::path::Path;

pub use os::OsDisk;
pub use simulated::{Mishap, SimulatedDisk};

/// Writes and direct reads are multiples of this, at such offsets and addresses. So a write
/// never shares a sector with synced data, which a power cut could tear.
pub const BLOCK_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Reads of any size, through the page cache.
    Read,
    /// Reads of whole blocks, past the page cache.
    ReadDirect,
    /// Writes of whole blocks to a file that exists.
    Write,
    /// As `Write`, to a file that is created or emptied.
    Create,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

/// A change to a folder may be lost in a power cut until [`Disk::sync_dir`] returns.
pub trait Disk: Send + Sync {
    /// Succeeds if the folder exists already.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    fn space(&self, dir: &Path) -> io::Result<Space>;
}

/// A change to a file may be lost or torn in a power cut until [`DiskFile::sync`] returns.
pub trait DiskFile: Send {
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer`, or fails with [`io::ErrorKind::UnexpectedEof`].
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Makes the file at least this long, and reserves the space if the file system can.
    fn allocate(&self, size: u64) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;

    /// Says that `span` will soon be read.
    fn prefetch(&self, _span: Range<u64>) {}

    /// Fills `buffer` with `spans`, one after another.
    fn read_spans(&self, buffer: &mut [u8], spans: &[Range<u64>]) -> io::Result<()> {
        split(buffer, spans).try_for_each(|(piece, offset)| self.read_at(piece, offset))
    }
}

/// Each span's piece of `buffer`, with its offset in the file.
fn split<'a>(
    mut buffer: &'a mut [u8],
    spans: &[Range<u64>],
) -> impl Iterator<Item = (&'a mut [u8], u64)> {
    spans.iter().map(move |span| {
        let piece = buffer.split_off_mut(..(span.end - span.start) as usize);
        (piece.expect("the buffer has room for every span"), span.start)
    })
}
