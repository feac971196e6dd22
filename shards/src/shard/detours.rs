//! Where a shard sends the mail for queues that have moved, or are moving.
//!
//! Channels keep the address that a queue had when they met it, so none needs to hear of a move.

use std::{iter, mem};

use foldhash::HashMap;

use super::{Packet, Shard};
use crate::ids::{QueueAddress, QueueId, ShardId};
use crate::publisher::Parcel;
use crate::topology::{QueueEntry, QueueRole};

#[derive(Debug, Default)]
pub(super) struct Detours {
    /// Kept even for a deleted queue: an answer from elsewhere could overtake its last notices.
    hosts: HashMap<QueueId, ShardId>,
    /// The queue that is moving, and the mail that waits for it.
    paused: Option<(QueueId, Mail)>,
}

/// A fence names its own shard.
type Mail = Vec<(Option<ShardId>, Packet)>;

impl Detours {
    /// Whether any of the parcels must not go by `way`.
    #[inline]
    pub fn divert(&self, way: Option<ShardId>, parcels: &[Parcel]) -> bool {
        let mut runs = parcels.chunk_by(|one, next| one.queue == next.queue);
        (!self.hosts.is_empty() || self.paused.is_some())
            && runs.any(|run| self.way_to(run[0].queue) != way)
    }

    /// The shard to send to, or `None` if the mail must wait.
    #[inline]
    pub fn way_to(&self, queue: QueueAddress) -> Option<ShardId> {
        match &self.paused {
            Some((paused, _)) if *paused == queue.id => None,
            _ => Some(self.host_of(queue)),
        }
    }

    /// Reply queues move by themselves, and come and go without end. Their one consumer learns
    /// the new address, so only messages that would be dropped anyway can still bear the old one.
    pub fn note_removed(&mut self, queue: &QueueEntry) {
        if queue.role == QueueRole::Reply {
            self.hosts.remove(&queue.address.id);
        }
    }

    /// Sorts one publisher's parcels by [`Self::way_to`], and those for each queue by number.
    pub fn sort(
        &self,
        staged: impl ExactSizeIterator<Item = Vec<Parcel>>,
    ) -> Vec<(Option<ShardId>, Vec<Parcel>)> {
        let mut batches: Vec<(_, Vec<_>)> = Vec::new();
        // A queue may be there under its old address and its new one.
        let may_be_split = staged.len() > 1;
        let mut parcels = staged.flatten().peekable();
        while let Some(queue) = parcels.peek().map(|parcel| parcel.queue) {
            let way = self.way_to(queue);
            let run = iter::from_fn(|| parcels.next_if(|parcel| parcel.queue == queue));
            match batches.iter_mut().find(|(other, _)| *other == way) {
                Some((_, batch)) => batch.extend(run),
                None => batches.push((way, run.collect())),
            }
        }
        if may_be_split {
            batches.iter_mut().for_each(|(_, batch)| batch.sort_by_key(|parcel| parcel.number));
        }
        batches
    }

    #[inline]
    fn host_of(&self, queue: QueueAddress) -> ShardId {
        if self.hosts.is_empty() {
            queue.shard
        } else {
            *self.hosts.get(&queue.id).unwrap_or(&queue.shard)
        }
    }
}

impl Shard {
    /// The shard that has the queue now, which need not be the one in its address.
    #[inline]
    pub fn host_of(&self, queue: QueueAddress) -> ShardId {
        self.detours.host_of(queue)
    }

    /// Whether a fence would have to wait for a queue to move.
    pub fn is_holding_mail(&self) -> bool {
        self.detours.paused.is_some()
    }

    /// `way` comes from [`Detours::way_to`].
    #[inline]
    pub(super) fn post(&mut self, way: Option<ShardId>, packet: Packet) {
        match way {
            Some(to) => self.services.mesh.send(to, packet),
            None => self.post_last(None, packet),
        }
    }

    /// Sends the packet behind all the mail that waits.
    pub(super) fn post_last(&mut self, to: Option<ShardId>, packet: Packet) {
        match &mut self.detours.paused {
            Some((_, mail)) => mail.push((to, packet)),
            None => self.services.mesh.send(to.expect("only a paused queue has no way"), packet),
        }
    }

    pub(super) fn pause_mail(&mut self, queue: QueueId) {
        let earlier = self.detours.paused.replace((queue, Vec::new()));
        assert!(earlier.is_none(), "one queue moves at a time");
    }

    pub(super) fn resume_mail(&mut self, queue: QueueId, host: ShardId) {
        self.detours.hosts.insert(queue, host);
        for (to, packet) in mem::take(&mut self.detours.paused).into_iter().flat_map(|it| it.1) {
            self.services.mesh.send(to.unwrap_or(host), packet);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Envelope, Message};

    #[test]
    fn parcels_keep_their_order_across_two_addresses_of_one_queue() {
        let detours =
            Detours { hosts: [(QueueId(7), ShardId(1))].into_iter().collect(), paused: None };
        let parcel = |number, shard, id| Parcel {
            queue: QueueAddress { shard: ShardId(shard), id: QueueId(id) },
            number,
            message: Message::new(&Envelope::default(), b""),
        };
        let staged = [vec![parcel(0, 1, 8), parcel(2, 1, 7)], vec![parcel(1, 0, 7)]];
        let [(way, parcels)] = &detours.sort(staged.into_iter())[..] else { panic!("two ways") };
        assert_eq!(*way, Some(ShardId(1)));
        assert!(parcels.iter().map(|parcel| parcel.number).eq(0..3));
    }
}
