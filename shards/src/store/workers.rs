//! The blocking threads that run one shard's jobs.
//!
//! Commits, reads and upkeep have threads of their own, so that none waits behind another.
//! A thread starts only when a job finds all the others of its kind busy.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::job::{Done, Job, JobKind};
use crate::ids::LogId;
use crate::slices::{Slices, ask_for_slices};

/// The cores that the process had before any shard pinned itself.
static AFFINITY: OnceLock<Option<CpuSet>> = OnceLock::new();

/// Notes the main thread's cores, the first time that it is called.
pub(super) fn remember_affinity() -> Option<&'static CpuSet> {
    AFFINITY.get_or_init(|| sched_getaffinity(Some(rustix::process::getpid())).ok()).as_ref()
}

/// Dropping it waits for the jobs that were submitted, and discards their results.
pub struct Workers {
    name: String,
    /// By [`JobKind`].
    pools: [Pool; 3],
    finished: flume::Receiver<(JobKind, LogId, Done)>,
    shared: Arc<Shared>,
}

struct Pool {
    label: &'static str,
    thread_limit: usize,
    /// Jobs submitted and not yet polled.
    out: usize,
    sender: flume::Sender<(LogId, Job)>,
    receiver: flume::Receiver<(LogId, Job)>,
    threads: Threads,
}

/// Joins when dropped, which in a [`Pool`] is after its sender has hung up.
#[derive(Default)]
struct Threads(Vec<JoinHandle<()>>);

struct Shared {
    finished: flume::Sender<(JobKind, LogId, Done)>,
    /// Never more than `finished` holds, so that polling an empty one takes no lock.
    finished_count: AtomicUsize,
    wake: Box<dyn Fn() + Send + Sync>,
}

impl Workers {
    /// `wake` is called on a worker thread whenever [`Self::poll`] has something new.
    pub fn new(name: &str, wake: impl Fn() + Send + Sync + 'static) -> Self {
        remember_affinity();
        let (sender, finished) = flume::unbounded();
        let shared = Shared { finished: sender, finished_count: 0.into(), wake: Box::new(wake) };
        let pools = [Pool::new("commit", 4), Pool::new("read", 2), Pool::new("upkeep", 1)];
        Self { name: name.into(), pools, finished, shared: Arc::new(shared) }
    }

    pub fn submit(&mut self, log: LogId, job: Job) {
        let kind = job.kind();
        let pool = &mut self.pools[kind as usize];
        pool.out += 1;
        if pool.threads.0.len() < pool.out.min(pool.thread_limit) {
            let (jobs, shared) = (pool.receiver.clone(), self.shared.clone());
            let builder = thread::Builder::new().name(format!("{}-{}", self.name, pool.label));
            match builder.spawn(move || work(kind, &jobs, &shared)) {
                Ok(thread) => pool.threads.0.push(thread),
                Err(error) if pool.threads.0.is_empty() => panic!("cannot start a thread: {error}"),
                Err(_) => {}
            }
        }
        assert!(pool.sender.send((log, job)).is_ok(), "the pool holds a receiver");
    }

    #[inline]
    pub fn poll(&mut self) -> Option<(LogId, Done)> {
        if self.shared.finished_count.load(Ordering::Acquire) == 0 {
            return None;
        }
        self.shared.finished_count.fetch_sub(1, Ordering::Relaxed);
        let (kind, log, done) = self.finished.try_recv().expect("results are counted once sent");
        self.pools[kind as usize].out -= 1;
        Some((log, done))
    }
}

impl Pool {
    fn new(label: &'static str, thread_limit: usize) -> Self {
        let (sender, receiver) = flume::unbounded();
        Self { label, thread_limit, out: 0, sender, receiver, threads: Threads::default() }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        for thread in self.0.drain(..) {
            // A worker's panic has been printed already, and outside tests it aborts.
            let _ = thread.join();
        }
    }
}

fn work(kind: JobKind, jobs: &flume::Receiver<(LogId, Job)>, shared: &Shared) {
    // A thread inherits the one core of the shard that started it.
    if let Some(Err(error)) = remember_affinity().map(|cores| sched_setaffinity(None, cores)) {
        tracing::warn!(%error, "a disk thread has to share its shard's core");
    }
    ask_for_slices(if matches!(kind, JobKind::Upkeep) { Slices::Usual } else { Slices::Short });
    for (log, job) in jobs {
        if shared.finished.send((kind, log, job.run())).is_ok() {
            shared.finished_count.fetch_add(1, Ordering::Release);
            (shared.wake)();
        }
    }
}
