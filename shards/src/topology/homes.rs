//! Which log each queue is in, and whether the definitions are as new as the logs.

use foldhash::{HashMap, HashSet};

use super::catalog::Catalog;
use crate::ids::{LogId, QueueId};

pub struct Homes {
    logs: HashMap<QueueId, LogId>,
    newest_queue: u64,
}

impl Homes {
    pub(super) fn of(catalog: &Catalog) -> Self {
        let logs = catalog.queues().map(|queue| (queue.address.id, queue.log)).collect();
        Self { logs, newest_queue: catalog.newest_queue }
    }

    pub fn log_of(&self, queue: QueueId) -> Option<LogId> {
        self.logs.get(&queue).copied()
    }

    /// One more than the highest log that has a queue.
    pub fn log_count(&self) -> u16 {
        self.logs.values().map(|log| log.0 + 1).max().unwrap_or(0)
    }

    /// Of the durable backlogs that the logs hold, those that only later definitions explain.
    ///
    /// Ids rise, so an unknown queue was deleted only if it is no newer than the newest that was
    /// stored. An interrupted move leaves a second copy, but never without one in the queue's log.
    pub fn unexplained(&self, backlogs: &[(QueueId, LogId)]) -> Vec<(QueueId, LogId)> {
        let held: HashSet<_> = backlogs.iter().copied().collect();
        let is_unexplained = |&(queue, _): &(QueueId, LogId)| match self.log_of(queue) {
            Some(home) => !held.contains(&(queue, home)),
            None => queue.0 > self.newest_queue,
        };
        backlogs.iter().copied().filter(is_unexplained).collect()
    }
}
