//! What the tests share: the broker's process, a client library and a bare socket client.

mod broker;
mod client;
pub mod encode;
mod http;
mod process;
mod stored;
mod trial;
mod wire;

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

pub use broker::{Broker, Spread};
pub use client::{Channel, Client, Session, code, text, wait, within};
pub use encode::{string, table};
pub use http::Http;
pub use process::{Process, before_exec, failure, http_get, leveret, limit};
pub use stored::{
    data_dir, disk_bytes, files, fresh, heap_bytes, open_files, peak_bytes, segments, snapshot,
};
pub use trial::*;
pub use wire::Wire;

/// How long to wait for something that must happen.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// How long to watch for something that must not happen.
pub const QUIET: Duration = Duration::from_millis(150);

/// Polls until `read` gives something.
#[track_caller]
pub fn poll<T>(what: &str, mut read: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = read() {
            return value;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Polls until `read` gives `expected`.
#[track_caller]
pub fn eventually<T: PartialEq + Debug>(mut read: impl FnMut() -> T, expected: T) {
    poll(&format!("{expected:?}"), || (read() == expected).then_some(()));
}

/// Bytes with no repeating pattern, so that a misplaced part shows.
pub fn noise(size_bytes: usize) -> Vec<u8> {
    let mut bytes = vec![0; size_bytes];
    fastrand::Rng::with_seed(size_bytes as u64).fill(&mut bytes);
    bytes
}
