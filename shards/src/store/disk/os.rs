//! The real file system.
//!
//! Writes go past the page cache where the file system allows: that takes a fraction of the
//! CPU, and most messages are never read back.

use std::fs::{self, DirBuilder, File};
use std::io::{self, IoSliceMut};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{Advice, FallocateFlags, OFlags, fadvise, fallocate, fcntl_setfl};
use rustix::io::{Errno, ReadWriteFlags, preadv2, retry_on_intr};

use super::{Access, BLOCK_BYTES, Disk, DiskFile, Space, split};

#[derive(Clone, Copy, Debug, Default)]
pub struct OsDisk;

struct OsFile(File);

impl Disk for OsDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let (writes, creates) = (access == Access::Write, access == Access::Create);
        let mut options = File::options();
        options.read(true).write(writes || creates).create(creates).truncate(creates).mode(0o600);
        let file = options.open(path)?;
        if access == Access::Read {
            // Read-ahead would fetch other queues' messages, and blocks that are being written.
            fadvise(&file, 0, None, Advice::Random)?;
        } else if !go_direct(&file)? && access == Access::ReadDirect {
            // After a failed sync, the cache may show data that the disk never got.
            fadvise(&file, 0, None, Advice::DontNeed)?;
        }
        Ok(Box::new(OsFile(file)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let stats = rustix::fs::statvfs(dir)?;
        Ok(Space {
            free_bytes: stats.f_bavail.saturating_mul(stats.f_frsize),
            total_bytes: stats.f_blocks.saturating_mul(stats.f_frsize),
        })
    }
}

/// Whether the file now bypasses the page cache.
fn go_direct(file: &File) -> io::Result<bool> {
    // With larger pages, a cached read could race a direct write to the same page.
    if rustix::param::page_size() as u64 != BLOCK_BYTES {
        return Ok(false);
    }
    match fcntl_setfl(file, OFlags::DIRECT) {
        Err(Errno::INVAL) => Ok(false),
        result => Ok(result.map(|()| true)?),
    }
}

impl OsFile {
    /// Some file systems accept `O_DIRECT` and then refuse its calls, having done nothing.
    fn direct_or_cached(&self, mut call: impl FnMut() -> io::Result<()>) -> io::Result<()> {
        match call() {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => {
                fcntl_setfl(&self.0, OFlags::empty())?;
                call()
            }
            result => result,
        }
    }
}

impl DiskFile for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.direct_or_cached(|| self.0.read_exact_at(buffer, offset))
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.direct_or_cached(|| self.0.write_all_at(bytes, offset))
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        match retry_on_intr(|| fallocate(&self.0, FallocateFlags::empty(), 0, size)) {
            Err(Errno::OPNOTSUPP) => self.0.set_len(size.max(self.size()?)),
            result => Ok(result?),
        }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn prefetch(&self, span: Range<u64>) {
        // It is only advice, and the read that follows reports any trouble.
        let _ =
            fadvise(&self.0, span.start, NonZeroU64::new(span.end - span.start), Advice::WillNeed);
    }

    /// Asks for every span that is not cached before waiting for any, so the disk overlaps them.
    fn read_spans(&self, buffer: &mut [u8], spans: &[Range<u64>]) -> io::Result<()> {
        let mut missed = Vec::new();
        for (piece, offset) in split(buffer, spans) {
            let size = piece.len();
            let pieces = &mut [IoSliceMut::new(piece)];
            if preadv2(&self.0, pieces, offset, ReadWriteFlags::NOWAIT) != Ok(size) {
                self.prefetch(offset..offset + size as u64);
                missed.push((piece, offset));
            }
        }
        missed.into_iter().try_for_each(|(piece, offset)| self.read_at(piece, offset))
    }
}
