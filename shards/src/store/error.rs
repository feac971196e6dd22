//! Why the store could not do something.

use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {path:?}: {source}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    /// The kernel may have dropped the data, so a second sync would prove nothing.
    #[error("cannot sync {path:?}: {source}; check the disk, then start the broker again")]
    Sync { path: PathBuf, source: io::Error },
    #[error(
        "{path:?} is damaged at byte {offset}: {fault}; stop the broker and run \
         `leveret store repair`, which saves all that is intact"
    )]
    Damaged { path: PathBuf, offset: u64, fault: Fault },
    #[error("another process is using the data folder {path:?}; stop it, or choose another folder")]
    Locked { path: PathBuf },
    #[error("{path:?} has format {found}, and this Leveret reads format {FORMAT}; use a newer one")]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("{path:?} does not name a Leveret format; restore it, or choose another folder")]
    UnknownFormat { path: PathBuf },
    #[error("the log in {path:?} stopped after an earlier failure")]
    Stopped { path: PathBuf },
}

/// The kinds of damage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the file is missing")]
    Missing,
    #[error("the file is cut short")]
    Truncated,
    #[error("a message fails its checksum")]
    Message,
    #[error("a batch of records fails its checksum")]
    Batch,
    #[error("the index fails its checksum")]
    Index,
    #[error("the checkpoint fails its checksum")]
    Checkpoint,
    #[error("the segment holds records that the log does not lead to")]
    Unreachable,
}

impl StoreError {
    pub(super) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.into(), source }
    }

    /// Whether a call lacked space or file descriptors, so that it may safely be tried again.
    pub(super) fn is_shortage(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { source, .. }
            if matches!(source.kind(), StorageFull | QuotaExceeded) || lacks_descriptors(source))
    }

    /// Whether it is something that a check reports and a repair mends.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. }) || self.is_unreadable()
    }

    /// Whether the disk itself failed the call, as it does for a bad sector.
    pub(super) fn is_unreadable(&self) -> bool {
        matches!(self, Self::Io { source, .. } if Errno::from_io_error(source) == Some(Errno::IO))
    }
}

pub(super) fn lacks_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}
