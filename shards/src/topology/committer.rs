//! The thread that puts changes on disk, and only then publishes them.
//!
//! Whatever arrives during one commit forms the next. While anything is with this thread, every
//! later outcome follows it there, durable or not, so none overtakes one that it may rest on.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{iter, process};

use super::board::{Board, Outcome};
use super::definitions::{Definitions, DefinitionsError};
use super::entry::Change;
use crate::ids::ShardId;

const RESTOCK_EVERY: Duration = Duration::from_secs(10);

pub(super) type Wake = Arc<dyn Fn(ShardId) + Send + Sync>;

enum Job {
    Publish(Outcome),
    /// Commits changes that are not for publishing, and reports once all before them are published.
    Write(Vec<Change>, flume::Sender<Result<(), DefinitionsError>>),
    Stop,
}

pub(super) struct Committer {
    jobs: flume::Sender<Job>,
    unpublished: Arc<AtomicUsize>,
    thread: Option<JoinHandle<()>>,
}

impl Committer {
    pub fn start(definitions: Definitions, board: Arc<Board>, wake: Wake) -> Self {
        let (jobs, inbox) = flume::unbounded();
        let unpublished = Arc::new(AtomicUsize::new(0));
        let worker = Worker { definitions, board, wake, unpublished: unpublished.clone() };
        let thread =
            thread::Builder::new().name("definitions".into()).spawn(move || worker.run(&inbox));
        Self { jobs, unpublished, thread: Some(thread.expect("a thread starts")) }
    }

    /// Whether `outcome` must pass through here instead of being published at once.
    pub fn must_take(&self, outcome: &Outcome) -> bool {
        self.unpublished.load(Ordering::Acquire) > 0
            || outcome.changes.iter().any(Change::is_stored)
    }

    pub fn take(&self, outcome: Outcome) {
        self.unpublished.fetch_add(1, Ordering::Relaxed);
        self.send(Job::Publish(outcome));
    }

    /// Waits until `changes` are on disk, and everything earlier is published.
    pub fn write(&self, changes: Vec<Change>) -> Result<(), DefinitionsError> {
        let (report, done) = flume::bounded(1);
        self.send(Job::Write(changes, report));
        done.recv().expect("the definitions thread reports")
    }

    fn send(&self, job: Job) {
        assert!(self.jobs.send(job).is_ok(), "the definitions thread runs until it is stopped");
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.send(Job::Stop);
        if let Some(thread) = self.thread.take() {
            thread.join().expect("the definitions thread ends cleanly");
        }
    }
}

struct Worker {
    definitions: Definitions,
    board: Arc<Board>,
    wake: Wake,
    unpublished: Arc<AtomicUsize>,
}

impl Worker {
    fn run(mut self, jobs: &flume::Receiver<Job>) {
        'jobs: loop {
            self.definitions.room.restock();
            let first = match jobs.recv_timeout(RESTOCK_EVERY) {
                Ok(first) => first,
                Err(flume::RecvTimeoutError::Timeout) => continue,
                Err(flume::RecvTimeoutError::Disconnected) => break,
            };
            let mut group = Vec::new();
            for job in iter::once(first).chain(jobs.drain()) {
                match job {
                    Job::Publish(outcome) => group.push(outcome),
                    Job::Write(changes, report) => {
                        self.publish(&mut group);
                        let _ = report.send(self.definitions.commit(&changes));
                    }
                    Job::Stop => {
                        self.publish(&mut group);
                        break 'jobs;
                    }
                }
            }
            self.publish(&mut group);
        }
        if let Err(error) = self.definitions.close() {
            tracing::error!("{error}");
        }
    }

    fn publish(&mut self, group: &mut Vec<Outcome>) {
        if group.is_empty() {
            return;
        }
        if let Err(error) =
            self.definitions.append(group.iter().flat_map(|outcome| &outcome.changes))
        {
            // The registry is ahead of the disk, and a failed sync cannot be tried again.
            tracing::error!("stopping, because {error}");
            process::exit(1);
        }
        let count = group.len();
        let concerned = self.board.publish(group.drain(..));
        self.unpublished.fetch_sub(count, Ordering::Release);
        concerned.into_iter().for_each(&*self.wake);
    }
}
