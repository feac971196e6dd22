//! The lanes between shards: one lock-free ring of batches for each ordered pair.
//!
//! Nothing is dropped and nobody waits: what a full ring cannot take stays in the
//! sender's outbox, which publishers' and consumers' byte windows keep bounded.

use std::collections::VecDeque;
use std::mem;

use crate::ids::ShardId;

const RING_BATCHES: usize = 64;

/// Wakes a shard. Rings that come before it wakes count as one.
#[derive(Clone, Debug)]
pub struct Doorbell(flume::Sender<()>);

impl Doorbell {
    pub fn new() -> (Self, flume::Receiver<()>) {
        let (sender, receiver) = flume::bounded(1);
        (Self(sender), receiver)
    }

    pub fn ring(&self) {
        // It fails only if a ring is already waiting, or the shard has stopped.
        let _ = self.0.try_send(());
    }
}

/// One shard's ends of the lanes to and from one other.
struct Peer<T> {
    outbox: Vec<T>,
    outgoing: rtrb::Producer<Vec<T>>,
    incoming: rtrb::Consumer<Vec<T>>,
    doorbell: Doorbell,
}

pub(crate) struct Mesh<T> {
    /// By shard; a shard is not its own peer.
    peers: Vec<Option<Peer<T>>>,
    /// What has arrived, and what this shard sent to itself.
    inbox: VecDeque<T>,
    /// The peers whose outbox holds something.
    unsent: Vec<ShardId>,
}

impl<T> Mesh<T> {
    /// Joins as many shards as there are doorbells.
    pub fn connect(doorbells: &[Doorbell]) -> Vec<Self> {
        let unjoined = |_| Self {
            peers: doorbells.iter().map(|_| None).collect(),
            inbox: VecDeque::new(),
            unsent: Vec::new(),
        };
        let mut meshes: Vec<Self> = doorbells.iter().map(unjoined).collect();
        for a in 0..meshes.len() {
            for b in 0..a {
                let (a_sends, b_receives) = rtrb::RingBuffer::new(RING_BATCHES);
                let (b_sends, a_receives) = rtrb::RingBuffer::new(RING_BATCHES);
                for (own, other, outgoing, incoming) in
                    [(a, b, a_sends, a_receives), (b, a, b_sends, b_receives)]
                {
                    let doorbell = doorbells[other].clone();
                    meshes[own].peers[other] =
                        Some(Peer { outbox: Vec::new(), outgoing, incoming, doorbell });
                }
            }
        }
        meshes
    }

    #[inline]
    pub fn send(&mut self, to: ShardId, item: T) {
        let Some(peer) = &mut self.peers[to.index()] else { return self.inbox.push_back(item) };
        if peer.outbox.is_empty() {
            self.unsent.push(to);
        }
        peer.outbox.push(item);
    }

    /// Puts each outbox on its ring as one batch, and wakes the receiver.
    pub fn flush(&mut self) {
        self.unsent.retain(|to| {
            let peer = self.peers[to.index()].as_mut().expect("only a peer has an outbox");
            if let Err(rtrb::PushError::Full(batch)) =
                peer.outgoing.push(mem::take(&mut peer.outbox))
            {
                peer.outbox = batch;
                return true;
            }
            peer.doorbell.ring();
            false
        });
    }

    /// Moves the batches that have arrived from these shards to the inbox.
    pub fn receive(&mut self, mut is_heard: impl FnMut(ShardId) -> bool) {
        for (peer, from) in self.peers.iter_mut().zip((0..).map(ShardId)) {
            let Some(peer) = peer.as_mut().filter(|_| is_heard(from)) else { continue };
            let batches = peer.incoming.slots();
            for _ in 0..batches {
                self.inbox.extend(peer.incoming.pop().expect("the batches were just counted"));
            }
            // A full ring is emptied in at most two goes, so this wakes any sender that met one.
            if batches >= RING_BATCHES / 2 {
                peer.doorbell.ring();
            }
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        self.inbox.pop_front()
    }

    pub fn is_flushed(&self) -> bool {
        self.unsent.is_empty()
    }

    pub fn has_mail(&self) -> bool {
        !self.inbox.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_ring_loses_nothing_keeps_order_and_wakes_the_sender() {
        let (doorbells, rung): (Vec<_>, Vec<_>) = (0..2).map(|_| Doorbell::new()).unzip();
        let mut meshes = Mesh::connect(&doorbells);
        for item in 0..200 {
            meshes[0].send(ShardId(1), item);
            meshes[0].flush();
        }
        assert!(rung[1].try_recv().is_ok());
        meshes[1].receive(|_| true);
        assert!(rung[0].try_recv().is_ok());
        meshes[0].flush();
        meshes[1].receive(|_| true);
        let received: Vec<_> = std::iter::from_fn(|| meshes[1].pop()).collect();
        assert_eq!(received, (0..200).collect::<Vec<_>>());
    }
}
