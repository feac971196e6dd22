//! Where changes and answers wait for the shards, in one order for all of them.
//!
//! One lock covers every inbox and the version's bump. So by the time that one shard can see
//! a change or its answer, every other shard's next look at the version shows it too.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::entry::Change;
use super::{Answer, Verdict, lock};
use crate::ids::ShardId;
use crate::refusal::Refusal;

type Shards = smallvec::SmallVec<ShardId, 8>;

/// All that came of one request.
pub(super) struct Outcome {
    pub changes: Vec<Change>,
    pub asker: Asker,
}

/// Who waits, and for what news.
pub(super) enum Asker {
    Shard { shard: ShardId, ticket: u64, result: Result<Answer, Refusal> },
    Operator { report: flume::Sender<Verdict>, verdict: Verdict },
}

pub(super) enum Notice {
    Change(Change),
    Answer { ticket: u64, result: Result<Answer, Refusal> },
}

pub(super) struct Board {
    /// By shard; `None` until the shard has a replica.
    inboxes: Mutex<Vec<Option<VecDeque<Notice>>>>,
    version: AtomicU64,
}

impl Board {
    pub fn new(shards: u16) -> Self {
        Self {
            inboxes: Mutex::new((0..shards).map(|_| None).collect()),
            version: AtomicU64::new(0),
        }
    }

    pub fn subscribe(&self, shard: ShardId) {
        let earlier = lock(&self.inboxes)[shard.index()].replace(VecDeque::new());
        assert!(earlier.is_none(), "a shard has one replica");
    }

    pub fn has_subscribers(&self) -> bool {
        lock(&self.inboxes).iter().any(Option::is_some)
    }

    /// Returns the shards that have something to act on, each once.
    pub fn publish(&self, outcomes: impl IntoIterator<Item = Outcome>) -> Shards {
        let (mut concerned, mut reports) = (Shards::new(), Vec::new());
        let mut inboxes = lock(&self.inboxes);
        for Outcome { changes, asker } in outcomes {
            for inbox in inboxes.iter_mut().flatten() {
                inbox.extend(changes.iter().cloned().map(Notice::Change));
            }
            match asker {
                Asker::Shard { shard, ticket, result } => {
                    let inbox = inboxes[shard.index()].as_mut().expect("only a replica submits");
                    inbox.push_back(Notice::Answer { ticket, result });
                    concerned.push(shard);
                }
                Asker::Operator { report, verdict } => {
                    concerned.extend((0..).map(ShardId).take(inboxes.len()));
                    reports.push((report, verdict));
                }
            }
        }
        self.version.fetch_add(1, Ordering::SeqCst);
        drop(inboxes);
        // An operator may have stopped waiting.
        reports.into_iter().for_each(|(report, verdict)| _ = report.send(verdict));
        concerned.sort_unstable();
        concerned.dedup();
        concerned
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::SeqCst)
    }

    /// Empties a shard's inbox. Also returns the version that this brings it to.
    pub fn collect(&self, shard: ShardId) -> (VecDeque<Notice>, u64) {
        let mut inboxes = lock(&self.inboxes);
        let inbox = inboxes[shard.index()].as_mut().expect("only a replica collects");
        (std::mem::take(inbox), self.version())
    }
}
