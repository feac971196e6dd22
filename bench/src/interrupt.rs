//! Ctrl-C and SIGTERM. The first ends the run by way of its clean-up, the second ends the process.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};

pub const EXIT_CODE: u8 = 130;

static REQUESTED: AtomicBool = AtomicBool::new(false);

pub fn install() -> Result<()> {
    Ok(ctrlc::set_handler(|| {
        if REQUESTED.swap(true, Ordering::Relaxed) {
            std::process::exit(EXIT_CODE.into());
        }
    })?)
}

pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

pub fn check() -> Result<()> {
    ensure!(!requested(), "interrupted");
    Ok(())
}
