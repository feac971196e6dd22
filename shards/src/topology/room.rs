//! Disk space for the definitions, on a disk that something else may have filled.
//!
//! A reserve file holds room for a start, and for deletions. It is given up when a write finds
//! none, and after that the write waits. A failed sync is never tried again.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};
use rustix::fs::{FallocateFlags, fallocate};

use crate::store::{Disk, OsDisk};

const RESERVE_BYTES: u64 = 4 << 20;
/// With less than this, nothing durable is added.
const LEAST_BYTES: u64 = 1 << 20;
const RETRY: Duration = Duration::from_millis(100);
/// How often a start or a stop tries again.
const RETRIES: u32 = 30;

#[derive(Debug)]
pub(super) struct Room {
    reserve: PathBuf,
    /// Between the start and the stop, a write waits for as long as it takes.
    is_serving: AtomicBool,
    is_stocked: AtomicBool,
}

impl Room {
    pub fn beside(definitions: &Path) -> Arc<Self> {
        let reserve = definitions.with_file_name("reserve");
        let room = Self { reserve, is_serving: false.into(), is_stocked: false.into() };
        // The logs cannot start without writing either.
        if room.free_bytes() < RESERVE_BYTES {
            room.release();
        }
        room.into()
    }

    pub fn is_full(&self) -> bool {
        self.free_bytes() < LEAST_BYTES
    }

    pub fn set_serving(&self, is_serving: bool) {
        self.is_serving.store(is_serving, Ordering::Relaxed);
        self.restock();
    }

    /// Makes the reserve if it is missing, and the disk can spare it.
    pub fn restock(&self) {
        if self.is_serving.load(Ordering::Relaxed)
            && !self.is_stocked.load(Ordering::Relaxed)
            && self.free_bytes() > 2 * RESERVE_BYTES
        {
            let mut options = File::options();
            let file = options.write(true).create(true).mode(0o600).open(&self.reserve);
            let fill = |file| fallocate(file, FallocateFlags::empty(), 0, RESERVE_BYTES).is_ok();
            self.is_stocked.store(file.is_ok_and(fill), Ordering::Relaxed);
        }
    }

    /// Repeats `write` for as long as it lacks room.
    pub fn insist<T>(&self, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let (mut retries, mut is_reported) = (0, false);
        loop {
            let error = match write() {
                Err(error) if lacks_room(&error) && retries < RETRIES => error,
                outcome => return outcome,
            };
            if !self.release() {
                if !std::mem::replace(&mut is_reported, true) {
                    tracing::warn!(%error, "the definitions wait until they can be written");
                }
                retries += u32::from(!self.is_serving.load(Ordering::Relaxed));
                thread::sleep(RETRY);
            }
        }
    }

    /// Returns whether there was a reserve.
    fn release(&self) -> bool {
        self.is_stocked.store(false, Ordering::Relaxed);
        fs::remove_file(&self.reserve).is_ok()
    }

    fn free_bytes(&self) -> u64 {
        let space = OsDisk.space(&self.reserve.with_file_name("."));
        // Some file systems give no figures, and a full one then shows when a write fails.
        space.ok().filter(|space| space.total_bytes > 0).map_or(u64::MAX, |space| space.free_bytes)
    }
}

fn lacks_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// A database's file, whose writes insist. redb refuses all further work once one has failed.
#[derive(Debug)]
pub(super) struct PatientFile(pub FileBackend, pub Arc<Room>);

type Outcome<T = ()> = Result<T, BackendError>;

impl PatientFile {
    fn insist(&self, write: impl Fn() -> Outcome) -> Outcome {
        let plain = || match write() {
            Err(BackendError::Io(error)) => Err(error),
            other => Ok(other),
        };
        self.1.insist(plain).map_err(BackendError::Io)?
    }
}

impl StorageBackend for PatientFile {
    fn len(&self) -> Outcome<u64> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Outcome {
        self.0.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Outcome {
        self.insist(|| self.0.set_len(len))
    }

    fn sync_data(&self) -> Outcome {
        self.0.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Outcome {
        self.insist(|| self.0.write(offset, data))
    }

    fn close(&self) -> Outcome {
        self.0.close()
    }

    fn try_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Outcome<bool> {
        self.0.try_lock_range(start, end)
    }

    fn unlock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Outcome {
        self.0.unlock_range(start, end)
    }
}
