//! What checking or repairing a data folder found.

use std::fmt;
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

/// A line for the file, then an indented line for each finding.
impl fmt::Display for Damage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?} is damaged", self.file)?;
        for (bytes, fault) in &self.spans {
            match fault {
                Fault::Missing => write!(out, "\n  {fault}")?,
                _ if bytes.is_empty() => write!(out, "\n  at byte {}: {fault}", bytes.start)?,
                _ => write!(out, "\n  bytes {} to {}: {fault}", bytes.start, bytes.end - 1)?,
            }
        }
        for Lost { lane: LaneId { queue, lane }, keys, is_exact } in &self.lost {
            let which = if *is_exact { "the messages" } else { "any messages" };
            let (queue, first, last) = (queue.0, keys.start, keys.end - 1);
            write!(out, "\n  lost: {which} of queue {queue}, lane {lane}, keys {first} to {last}")?;
        }
        if self.has_unnamed_losses {
            write!(out, "\n  messages may be lost whose queues and keys are not known")?;
        } else if self.lost.is_empty() {
            write!(out, "\n  no message is lost")?;
        }
        if self.may_revive {
            write!(out, "\n  acknowledged messages may come back, flagged as redelivered")?;
        }
        self.copy.iter().try_for_each(|copy| write!(out, "\n  the original is kept as {copy:?}"))
    }
}
