//! What a queue tells of itself.

use std::sync::Arc;

use super::Queue;
use super::death::Reason;
use crate::counters::{ConsumerName, Life, QueueCounters, QueueLevels, QueueReport};
use crate::topology::QueueEntry;

/// All that a queue counts. It belongs to the queue, and goes where the queue goes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Record {
    pub counters: QueueCounters,
    pub active_ms: u64,
    reports: u64,
}

impl Record {
    pub(super) fn new(now_ms: u64) -> Self {
        Self { active_ms: now_ms, ..Self::default() }
    }

    pub(super) fn count_death(&mut self, reason: Reason) {
        *match reason {
            Reason::Expired => &mut self.counters.expired,
            Reason::MaxLength => &mut self.counters.overflowed,
            Reason::Rejected | Reason::DeliveryLimit => &mut self.counters.rejected,
        } += 1;
    }
}

impl Queue {
    pub fn report(&mut self, definition: &Arc<QueueEntry>, life: Life) -> QueueReport {
        self.record.reports += 1;
        let Record { counters, active_ms, reports: serial } = self.record;
        let (definition, levels) = (definition.clone(), self.levels());
        QueueReport { definition, serial, counters, levels, active_ms, life }
    }

    pub fn single_active_consumer(&self) -> Option<ConsumerName> {
        self.consumers.only()
    }

    fn levels(&self) -> QueueLevels {
        let (ready, unacked) = (self.ready.tally(), self.consumers.unacked);
        let extras = self.extras.as_deref();
        QueueLevels {
            ready: ready.count,
            ready_bytes: ready.body_bytes,
            unacked: unacked.count,
            unacked_bytes: unacked.body_bytes,
            delayed: extras.map_or(0, |it| it.delayed.len() + it.errands.retrying),
            outgoing: extras
                .map_or(0, |it| it.outgoing.tally.count + it.in_transit as u64 + it.errands.dying),
            consumers: self.consumers.count() as u32,
            stalled: extras.is_some_and(|it| it.fault.is_some()).into(),
        }
    }
}
