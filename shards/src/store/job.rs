//! Blocking work that a log hands out, and its results.

use super::commit::{CommitDone, CommitJob};
use super::files::Folder;
use super::read::{ReadDone, ReadJob};
use super::upkeep::{UpkeepDone, UpkeepJob};

#[derive(Clone, Copy)]
pub(super) enum JobKind {
    Commit,
    Read,
    Upkeep,
}

/// Run it on any thread, and give its result to the log that it came from.
#[must_use]
pub struct Job {
    pub(super) folder: Folder,
    pub(super) task: Task,
}

pub(super) enum Task {
    Commit(CommitJob),
    Read(ReadJob),
    Upkeep(UpkeepJob),
}

#[must_use]
pub struct Done(pub(super) Finished);

pub(super) enum Finished {
    Commit(CommitDone),
    Read(ReadDone),
    Upkeep(UpkeepDone),
}

impl Job {
    pub fn run(self) -> Done {
        Done(match self.task {
            Task::Commit(job) => Finished::Commit(job.run(&self.folder)),
            Task::Read(job) => Finished::Read(job.run(&self.folder)),
            Task::Upkeep(job) => Finished::Upkeep(job.run(&self.folder)),
        })
    }

    pub(super) fn kind(&self) -> JobKind {
        match self.task {
            Task::Commit(_) => JobKind::Commit,
            Task::Read(_) => JobKind::Read,
            Task::Upkeep(_) => JobKind::Upkeep,
        }
    }
}
