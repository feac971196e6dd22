//! Passes a queue's dead letters and due messages on to the queues that they are routed to.
//!
//! The source lets go of a message only once every target has it, on disk if it goes there.
//! A crash in between delivers it twice, never not at all. A full target is tried again.

use smallvec::SmallVec;

use super::{Route, Shard};
use crate::ids::{QueueAddress, QueueId};
use crate::message::Message;
use crate::publisher::{Publisher, Receipt, Sender};
use crate::queue::{Entry, cycle_queues};
use crate::routing::RouteMode;
use crate::topology::{QueueEntry, QueueRole};

const MAX_MESSAGES: usize = 8192;
const MAX_BYTES: usize = 4 << 20;
const RETRY_MS: u64 = 50;

/// One flight of messages at a time, so that they arrive in order.
#[derive(Debug, Default)]
pub(super) struct Transfer {
    publisher: Publisher,
    /// Each with the targets that have refused it, if it has been sent before.
    entries: Vec<(Entry, SmallVec<QueueAddress, 1>)>,
    retry_ms: u64,
}

impl Transfer {
    pub fn is_idle(&self) -> bool {
        self.publisher.is_idle()
    }

    pub fn resident_bytes(&self) -> usize {
        self.entries.iter().map(|(entry, _)| entry.resident_bytes()).sum()
    }
}

impl Shard {
    /// Sends the queue's next flight, if it may. Returns when to try again otherwise.
    pub(super) fn start_transfer(&mut self, id: QueueId) -> u64 {
        let mut transfer = match self.transfers.get(&id) {
            _ if self.services.stopping || self.is_leaving(id) => return u64::MAX,
            Some(transfer) if !transfer.is_idle() => return u64::MAX,
            Some(transfer) if transfer.retry_ms > self.now_ms() => return transfer.retry_ms,
            _ => self.transfers.remove(&id).unwrap_or_default(),
        };
        let (queue, _) = self.open(id).expect("only a hosted queue advances");
        let mut bytes = transfer.resident_bytes();
        while transfer.entries.len() < MAX_MESSAGES && bytes < MAX_BYTES {
            let Some(entry) = queue.pop_outgoing() else { break };
            bytes += entry.resident_bytes();
            transfer.entries.push((entry, SmallVec::new()));
        }
        if transfer.entries.is_empty() {
            return u64::MAX;
        }

        let source = self.queues[&id].definition.clone();
        let mut unroutable = 0;
        for (entry, refusers) in &mut transfer.entries {
            let message = entry.message.clone().expect("a message in flight stays in memory");
            if refusers.is_empty() {
                unroutable += u64::from(!self.route_onward(&source, &message));
            } else {
                *self.outbound.override_targets() = refusers.drain(..).collect();
            }
            self.stage(&mut transfer.publisher, message);
        }
        self.count_unroutable(id, unroutable);
        transfer.publisher.confirm = true;
        self.flush_as(
            Sender::Queue(QueueAddress { shard: self.id, id }),
            &mut transfer.publisher,
            |_, _| (),
        );
        self.transfers.insert(id, transfer);
        self.settle_transfer(id);
        u64::MAX
    }

    pub(super) fn finish_transfer(&mut self, id: QueueId, receipt: Receipt) {
        if let Some(transfer) = self.transfers.get_mut(&id) {
            transfer.publisher.receive(receipt);
            self.settle_transfer(id);
        }
    }

    /// Once the whole flight is answered, retires the messages that every target took.
    fn settle_transfer(&mut self, id: QueueId) {
        let now_ms = self.now_ms();
        let transfer = self.transfers.get_mut(&id).expect("the caller has one");
        let Some(confirmed) = transfer.publisher.poll_confirmed() else { return };
        for parcel in confirmed.refused {
            transfer.entries[(parcel.number - confirmed.numbers.start) as usize]
                .1
                .push(parcel.queue);
        }
        let taken: Vec<_> = transfer.entries.extract_if(.., |(_, to)| to.is_empty()).collect();
        if transfer.entries.is_empty() {
            self.transfers.remove(&id);
        } else if taken.is_empty() {
            transfer.retry_ms = now_ms + RETRY_MS;
        }
        let (queue, mut cx) = self.open(id).expect("a queue outlives its transfer");
        taken.into_iter().for_each(|(entry, _)| queue.retire_outgoing(entry, &mut cx));
        self.wake_at(id, now_ms);
    }

    /// Sets the targets of a message that leaves `source`. Returns whether it has any.
    fn route_onward(&mut self, source: &QueueEntry, message: &Message) -> bool {
        let is_delay = matches!(source.role, QueueRole::Delay { .. });
        let mode = if is_delay { RouteMode::Due } else { RouteMode::DeadLetter };
        let envelope = message.envelope();
        let headers = self.services.codec.headers(&envelope);
        let has_copies = headers.get("CC").is_some();
        let routed = self.route_as(mode, None, Route { vhost: source.vhost, envelope, has_copies });
        let targets = self.outbound.override_targets();
        if routed.is_err() {
            targets.clear();
        } else if !is_delay {
            for name in cycle_queues(&headers) {
                if let Ok(queue) = self.replica.queue(source.vhost, name) {
                    targets.retain(|target| *target != queue.address);
                }
            }
        }
        !targets.is_empty()
    }

    /// Logs the first such message, and again each time that their number has grown tenfold.
    fn count_unroutable(&mut self, id: QueueId, count: u64) {
        let hosted = self.queues.get_mut(&id).expect("only a hosted queue advances");
        let before = hosted.queue.record.counters.unroutable;
        let total = before + count;
        hosted.queue.record.counters.unroutable = total;
        if total.checked_ilog10() > before.checked_ilog10() {
            tracing::warn!(
                source = ?hosted.definition.to_string(),
                total,
                "dropped dead letters or delayed messages that had no route, or only a cycle"
            );
        }
    }
}
