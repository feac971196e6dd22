//! What checking or repairing a data folder found.

use std::ops::Range;
use std::path::PathBuf;

use crate::store::{Fault, LaneId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// A repair first checks every log, then starts over on those that are damaged.
    pub is_repairing: bool,
    pub done_bytes: u64,
    pub total_bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The unacknowledged messages that are intact, counted once for each queue.
    pub intact_messages: u64,
    /// Empty if all is well.
    pub damage: Vec<Damage>,
}

/// All that is wrong with one file.
#[derive(Clone, Debug)]
pub struct Damage {
    pub file: PathBuf,
    /// Byte ranges, in order.
    pub spans: Vec<(Range<u64>, Fault)>,
    pub lost: Vec<Lost>,
    /// Messages may be lost besides, whose queues and keys nothing records.
    pub has_unnamed_losses: bool,
    /// Acknowledgements may be lost, so their messages come back, flagged as redelivered.
    pub may_revive: bool,
    /// Where repair put a copy of the file as it was.
    pub copy: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lost {
    pub lane: LaneId,
    pub keys: Range<u64>,
    /// Whether each of the keys was a message. If not, any of them may have been.
    pub is_exact: bool,
}

impl Damage {
    pub(super) fn new(file: PathBuf) -> Self {
        let (spans, lost) = Default::default();
        Self { file, spans, lost, has_unnamed_losses: false, may_revive: false, copy: None }
    }
}
