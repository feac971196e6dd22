//! The memory that the process really has, and getting the allocator to give back what is free.
//!
//! mimalloc keeps freed memory for seconds, which is faster. When one kind of allocation gives way
//! to another, that can be more than all that is in use.

use std::ffi::c_long;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use mimalloc::sys::mi_option_purge_delay as PURGE_DELAY;

/// How long the allocator keeps nothing, once memory has been short.
const THRIFT: Duration = Duration::from_secs(10);

pub struct Resident {
    /// Kept open, as there may be no descriptor to spare when it is needed.
    statm: Option<File>,
    usual_delay_ms: c_long,
    thrifty_until: Mutex<Option<Instant>>,
}

impl Resident {
    pub fn open() -> Self {
        Self {
            statm: File::open("/proc/self/statm").ok(),
            usual_delay_ms: mimalloc::option_get(PURGE_DELAY),
            thrifty_until: Mutex::default(),
        }
    }

    /// Whether it has more than this, even after giving back what is free.
    pub fn exceeds(&self, limit_bytes: usize) -> Option<bool> {
        if self.bytes()? <= limit_bytes {
            return Some(false);
        }
        if self.thrifty_until().replace(Instant::now() + THRIFT).is_some() {
            return Some(true);
        }
        mimalloc::option_set(PURGE_DELAY, 0);
        mimalloc::collect(true);
        Some(self.bytes()? > limit_bytes)
    }

    /// Call it now and then.
    pub fn relax(&self) {
        let mut until = self.thrifty_until();
        if until.take_if(|until| *until < Instant::now()).is_some() {
            mimalloc::option_set(PURGE_DELAY, self.usual_delay_ms);
        }
    }

    /// Without what files back.
    fn bytes(&self) -> Option<usize> {
        let mut text = [0; 160];
        let size = self.statm.as_ref()?.read_at(&mut text, 0).ok()?;
        let mut pages = str::from_utf8(&text[..size]).ok()?.split(' ').map(str::parse::<usize>);
        let (resident, backed) = (pages.nth(1)?.ok()?, pages.next()?.ok()?);
        Some(resident.saturating_sub(backed) * rustix::param::page_size())
    }

    fn thrifty_until(&self) -> MutexGuard<'_, Option<Instant>> {
        self.thrifty_until.lock().expect("a panic ends the process")
    }
}
