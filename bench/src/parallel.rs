//! Blocking work on many connections at once.

use std::thread;

use anyhow::Result;

const MAX_THREADS: usize = 32;
const MIN_PER_THREAD: usize = 100;

/// Gives each item a thread of its own, and waits for them all.
pub fn map<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a worker panicked")).collect()
    })
}

/// Does `work` for each number below `count`, on more threads the more there are. The results are in order.
pub fn each<T: Send>(count: u16, work: impl Fn(u16) -> Result<T> + Sync) -> Result<Vec<T>> {
    let numbers = Vec::from_iter(0..count);
    let parts = numbers.chunks(numbers.len().div_ceil(MAX_THREADS).max(MIN_PER_THREAD));
    let results =
        map(parts, |part| part.iter().map(|&number| work(number)).collect::<Result<Vec<_>>>())?;
    Ok(results.into_iter().flatten().collect())
}
