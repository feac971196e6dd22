//! What a shard tells the one who watches it.
//!
//! A queue lists itself when it first changes after a report, so a report costs nothing for
//! the queues that are idle, however many they are.

use std::collections::VecDeque;
use std::mem;

use foldhash::HashMap;

use super::Shard;
use super::hosting::Hosted;
use crate::counters::{
    ClientCounters, ConsumerName, Increase, Life, LogFigures, QueueReport, Report,
};
use crate::ids::{QueueId, VhostId};

#[derive(Debug, Default)]
pub(super) struct Changes {
    /// Some may have left the shard since.
    pub queues: VecDeque<QueueId>,
    /// The last reports of queues that the watcher knows.
    ended: VecDeque<QueueReport>,
    increases: HashMap<VhostId, Increase>,
}

impl Changes {
    #[inline]
    pub fn note(&mut self, hosted: &mut Hosted) {
        if !mem::replace(&mut hosted.is_unreported, true) {
            self.queues.push_back(hosted.definition.address.id);
        }
    }

    pub fn note_end(&mut self, hosted: &mut Hosted) {
        let report = QueueReport { life: Life::Ended, ..hosted.report() };
        if report.serial > 1 {
            self.ended.push_back(report);
        } else {
            let increase = self.increases.entry(report.definition.vhost).or_default();
            increase.fleeting_queues += report.counters;
        }
    }
}

impl Hosted {
    fn report(&mut self) -> QueueReport {
        self.is_unreported = false;
        self.queue
            .report(&self.definition, if self.is_removed { Life::Removed } else { Life::Declared })
    }
}

impl Shard {
    /// For front ends to add to.
    #[inline]
    pub fn counters(&mut self, vhost: VhostId) -> &mut ClientCounters {
        &mut self.changes.increases.entry(vhost).or_default().clients
    }

    /// Tells of up to `max_queues` changed queues and as many that have ended, the oldest
    /// news first. Each change is told once, so a shard can have only one watcher.
    pub fn report(&mut self, max_queues: usize) -> Report {
        let Changes { queues: changed, ended, increases } = &mut self.changes;
        let mut queues: Vec<_> = ended.drain(..ended.len().min(max_queues)).collect();
        let count = changed.len().min(max_queues);
        queues.reserve(count);
        for id in changed.drain(..count) {
            queues.extend(self.queues.get_mut(&id).map(|hosted| hosted.report()));
        }
        let slices_left = changed.len().max(ended.len()).div_ceil(max_queues);
        if slices_left == 0 {
            changed.shrink_to(max_queues);
            ended.shrink_to_fit();
        }
        let mut logs = LogFigures::default();
        self.journals.iter_mut().for_each(|journal| logs += journal.log().figures());
        Report { queues, slices_left, increases: mem::take(increases), logs }
    }

    /// Puts a queue first in the next report.
    pub fn hasten_report(&mut self, id: QueueId) {
        self.changes.queues.push_front(id);
    }

    /// `None` too if the queue is not on this shard.
    pub fn single_active_consumer(&self, id: QueueId) -> Option<ConsumerName> {
        self.queues.get(&id)?.queue.single_active_consumer()
    }
}
