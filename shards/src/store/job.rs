//! Blocking work that a log hands out, and its results.

use super::{Position, Run};

#[derive(Clone, Copy)]
pub(super) enum JobKind {
    Commit,
    Read,
}

pub struct Job(pub(super) Done);

pub struct Done(pub(super) Finished);

pub(super) enum Finished {
    Commit(Position),
    Read(u64, Run),
}

impl Job {
    pub fn run(self) -> Done {
        self.0
    }

    pub(super) fn kind(&self) -> JobKind {
        match self.0.0 {
            Finished::Commit(_) => JobKind::Commit,
            Finished::Read(..) => JobKind::Read,
        }
    }
}
