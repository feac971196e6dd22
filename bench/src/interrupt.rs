//! Ctrl-C and SIGTERM. The first ends the run by way of its clean-up, the second ends the process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

pub const EXIT_CODE: u8 = 130;

static REQUESTED: AtomicBool = AtomicBool::new(false);

pub fn install() -> Result<()> {
    Ok(ctrlc::set_handler(|| {
        if REQUESTED.swap(true, Ordering::Relaxed) {
            crate::launch::stop_all();
            std::process::exit(EXIT_CODE.into());
        }
    })?)
}

pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

/// Ends early, with an error, if interrupted.
pub fn sleep(length: Duration) -> Result<()> {
    let end = Instant::now() + length;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        check()?;
        std::thread::sleep(left.min(Duration::from_millis(20)));
    }
    Ok(())
}

pub fn check() -> Result<()> {
    ensure!(!requested(), "interrupted");
    Ok(())
}
