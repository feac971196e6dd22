//! A shard's dealings with its logs: their jobs, and what waits for them.

use smallvec::SmallVec;

use super::{Packet, Shard};
use crate::ids::{LogId, ShardId};
use crate::queue::Purpose;
use crate::store::{Done, Job, Log, Outcome, Position, Run, StoreError};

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
        self.watch_disk();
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
}
