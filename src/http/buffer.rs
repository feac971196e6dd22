//! The bodies of requests and of answers with messages, which share a bound on their memory.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use bytes::Bytes;
use bytesize::ByteSize;
use futures_lite::StreamExt;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::error::{ApiError, Result};
use crate::allowances::Memory;

/// So much of each body is not counted, which keeps ordinary requests clear of the bound.
const SMALL_BYTES: usize = 64 << 10;
/// A slower request would keep its memory, and one of the listener's seats, for any time.
const MIN_BYTES_PER_SECOND: f64 = 4096.0;

static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);
/// A body may not grow while the others hold this much.
static SHARED_BYTES: AtomicUsize = AtomicUsize::new(512 << 20);
/// Turns at working on a large body, which takes many times its size.
static TURNS: Semaphore = Semaphore::const_new(0);

/// Call it once, before the first request.
pub fn allow(memory: Memory) {
    SHARED_BYTES.store(memory.http_bodies_bytes(), Ordering::Relaxed);
    TURNS.add_permits(memory.heavy_tasks());
}

#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    /// Its part of [`HELD_BYTES`].
    counted_bytes: usize,
}

impl Buffer {
    pub fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes.extend_from_slice(bytes);
        self.count()
    }

    pub fn put_json(&mut self, value: &impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.bytes, value).expect("memory takes any JSON");
        self.count()
    }

    /// It counts until the last clone is dropped.
    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }

    fn count(&mut self) -> Result<()> {
        let own = self.bytes.len().saturating_sub(SMALL_BYTES);
        let before = std::mem::replace(&mut self.counted_bytes, own);
        let others = HELD_BYTES.fetch_add(own - before, Ordering::Relaxed) - before;
        if own > before && others >= SHARED_BYTES.load(Ordering::Relaxed) {
            let reason = "too many large requests and answers are under way; try again";
            return Err(ApiError::unavailable(reason));
        }
        Ok(())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.counted_bytes, Ordering::Relaxed);
    }
}

/// A request's body. It may fall behind the least rate by `patience`.
pub async fn receive(body: Body, max_bytes: usize, patience: Duration) -> Result<Bytes> {
    let check_size = |size_bytes: u64| {
        if size_bytes <= max_bytes as u64 {
            return Ok(());
        }
        let reason = format!("the body may have at most {}", ByteSize(max_bytes as u64));
        Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "bad_request", reason))
    };
    let stalled =
        |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "bad_request", "the body comes too slowly");
    check_size(body.size_hint().lower())?;
    let (mut chunks, mut buffer) = (body.into_data_stream(), Buffer::default());
    let mut deadline = Instant::now() + patience;
    while let Some(chunk) = timeout_at(deadline, chunks.next()).await.map_err(stalled)? {
        let chunk = chunk.map_err(ApiError::bad_request)?;
        check_size((buffer.bytes.len() + chunk.len()) as u64)?;
        buffer.put(&chunk)?;
        let earned = Duration::from_secs_f64(chunk.len() as f64 / MIN_BYTES_PER_SECOND);
        deadline = (deadline + earned).min(Instant::now() + patience);
    }
    Ok(buffer.freeze())
}

/// Does work that grows with a body: here if that is small, and otherwise off the HTTP thread.
pub async fn work_on<T: Send + 'static>(
    size_bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if size_bytes <= SMALL_BYTES {
        return work();
    }
    // The turn lasts as long as the work, even if the client leaves.
    let turn = TURNS.acquire().await;
    tokio::task::spawn_blocking(move || (work(), turn).0).await.expect("a panic ends the process")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_body_is_refused_while_others_hold_the_memory_and_a_small_one_never() {
        let put = |size_bytes| Buffer::default().put(&vec![0; size_bytes]).is_ok();
        let counted_bytes = SHARED_BYTES.load(Ordering::Relaxed);
        HELD_BYTES.fetch_add(counted_bytes, Ordering::Relaxed);
        let others = Buffer { bytes: Vec::new(), counted_bytes }.freeze();
        assert_eq!([SMALL_BYTES, SMALL_BYTES + 1].map(put), [true, false]);
        drop(others);
        assert!(put(SMALL_BYTES + 1));
        assert_eq!(HELD_BYTES.load(Ordering::Relaxed), 0);
    }
}
