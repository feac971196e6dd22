//! A shard's dealings with its logs: their jobs, what waits for them, and the memory budget.

use std::mem;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use super::{Journal, Packet, Shard};
use crate::ids::{LogId, QueueId, ShardId};
use crate::queue::Purpose;
use crate::store::{Done, Job, Log, Outcome, Position, Run, StoreError};

/// The most that one round of paging out aims to free, and may leave waiting for the disk.
const PAGE_OUT_BYTES: usize = 32 << 20;
const PAGE_OUT_PAUSE_MS: u64 = 10;

/// A packet that tells someone that their data is on disk.
#[derive(Debug)]
pub(super) struct Waiter {
    /// For each journal that it waits for.
    positions: SmallVec<(usize, Position), 1>,
    to: ShardId,
    packet: Packet,
}

impl Shard {
    /// The next piece of file work, to be run on another thread.
    pub fn poll_job(&mut self) -> Option<(LogId, Job)> {
        self.journals.iter_mut().find_map(|journal| Some((journal.id, journal.log().poll_job()?)))
    }

    pub fn complete(&mut self, log: LogId, done: Done) {
        self.log(log).complete(done);
    }

    /// Acts on what the logs have done. An error means that nothing more can be made safe.
    pub fn poll_logs(&mut self) -> Result<(), StoreError> {
        for journal in 0..self.journals.len() {
            while let Some(outcome) = self.journals[journal].log().poll_outcome() {
                match outcome {
                    Outcome::Failed(error) => return Err(error),
                    Outcome::Read { ticket, result } => {
                        self.finish_read(ticket, result);
                    }
                }
            }
        }
        self.share_disk_alarms();
        if self.now_ms() >= self.give_up_ms {
            self.journals.iter_mut().try_for_each(|journal| journal.log().give_up_waiting())?;
        }
        // The committed position alone releases a confirm.
        let journals = &mut self.journals;
        let mut is_safe = |waiter: &mut Waiter| {
            waiter
                .positions
                .iter()
                .all(|&(at, position)| journals[at].log().committed() >= position)
        };
        while let Some(waiter) = self.waiters.pop_front_if(&mut is_safe) {
            self.services.mesh.send(waiter.to, waiter.packet);
        }
        Ok(())
    }

    /// Ends a shard that has wound down, and leaves its logs ready for a quick start.
    pub fn close(mut self) -> Result<(), StoreError> {
        for id in self.queue_ids() {
            if let Some((queue, mut cx)) = self.open(id).filter(|(_, cx)| *cx.has_logged) {
                queue.mark_delivered(&mut cx);
            }
        }
        self.journals.into_iter().try_for_each(|journal| journal.into_log().close())
    }

    /// Sends `packet` once all that these logs hold now is on disk.
    pub(super) fn send_after_commit(&mut self, logs: &[LogId], to: ShardId, packet: Packet) {
        let mut positions = SmallVec::new();
        for &log in logs {
            let journal = self.journal_index(log);
            let log = self.journals[journal].log();
            let position = log.request_commit();
            if position > log.committed() {
                positions.push((journal, position));
            }
        }
        if positions.is_empty() {
            self.services.mesh.send(to, packet);
        } else {
            self.waiters.push_back(Waiter { positions, to, packet });
        }
    }

    /// A shard hosts every log whose number leaves its own as the remainder.
    #[inline]
    pub(super) fn journal_index(&self, log: LogId) -> usize {
        usize::from(log.0) / self.common.doorbells.len()
    }

    pub(super) fn log(&mut self, id: LogId) -> &mut Log {
        let journal = self.journal_index(id);
        self.journals[journal].log()
    }

    pub(super) fn logs_are_idle(&mut self) -> bool {
        self.journals.iter_mut().all(|journal| journal.log().is_idle())
    }

    pub(super) fn tick_logs(&mut self) {
        self.journals.iter_mut().for_each(|journal| journal.log().tick(self.services.now_ms));
    }

    fn finish_read(&mut self, ticket: u64, result: Result<Run, StoreError>) {
        match self.services.reads.remove(ticket as usize) {
            (_, Purpose::Page(page)) => page.finish(result, &mut self.services),
            (_, Purpose::Relocation) => self.finish_relocation_read(result),
            (id, purpose) => {
                if let Some((queue, mut cx)) = self.touch(id) {
                    queue.finish_read(purpose, result, &mut cx);
                }
            }
        }
    }

    /// On every turn, since publishers can fill much of the reserve within one tick.
    fn share_disk_alarms(&mut self) {
        let is_alarmed = |journal: &mut Journal| usize::from(journal.log().is_nearly_full());
        let alarms: usize = self.journals.iter_mut().map(is_alarmed).sum();
        if alarms != self.disk_alarms {
            let change = alarms.wrapping_sub(mem::replace(&mut self.disk_alarms, alarms));
            let before = self.common.disk_alarms.fetch_add(change, Ordering::Relaxed);
            match (before, before.wrapping_add(change)) {
                (0, _) => tracing::warn!("the disk is nearly full, so publishers are blocked"),
                (_, 0) => tracing::info!("the disk has room again, so publishers may go on"),
                _ => {}
            }
        }
    }

    /// Pages out whole queues while memory is short, those that nobody consumes first.
    pub(super) fn relieve_memory(&mut self) {
        if !self.services.memory.is_short() || self.now_ms() < self.next_page_out_ms {
            return;
        }
        self.next_page_out_ms = self.now_ms() + PAGE_OUT_PAUSE_MS;
        let budget_bytes = self.services.memory.usable_bytes();
        let goal_bytes = budget_bytes - PAGE_OUT_BYTES.min(budget_bytes / 4);
        let unwritten_bytes = (budget_bytes / 4).clamp(PAGE_OUT_BYTES / 4, PAGE_OUT_BYTES);
        let ids = self.queue_ids();
        for consumed in [false, true] {
            for &id in &ids {
                let before = self.services.memory.resident_bytes;
                if before <= goal_bytes {
                    return;
                }
                // Messages are offered once before they can expire, which takes them in memory.
                self.advance(id);
                let Some((queue, mut cx)) = self.open(id) else { continue };
                if queue.is_consumed(&cx) == consumed
                    && cx.journal.unwritten_bytes() < unwritten_bytes
                {
                    queue.page_out(&mut cx);
                }
                if self.services.memory.resident_bytes < before {
                    // Whatever it was about to do now needs a read.
                    self.touch(id);
                }
            }
        }
    }

    /// In the same order on every run, which a simulation needs.
    fn queue_ids(&self) -> Vec<QueueId> {
        let mut ids: Vec<_> = self.queues.keys().copied().collect();
        ids.sort_unstable();
        ids
    }
}
