//! A shard's view of the topology. It changes only within [`Replica::poll`].

use std::collections::VecDeque;
use std::sync::Arc;

use super::board::{Board, Notice};
use super::entry::{Change, Entry};
use super::registry::Origin;
use super::router::Router;
use super::{ExchangeEntry, QueueEntry, Request, Topology, Update, VhostEntry};
use crate::ids::{ConnectionId, QueueAddress, ShardId, VhostId};
use crate::refusal::Refusal;
use crate::routing::{RouteMode, Routed, Subject};
use crate::value::Table;

pub struct Replica {
    topology: Topology,
    board: Arc<Board>,
    shard: ShardId,
    /// Collected from the board at `version`, and not applied yet.
    notices: VecDeque<Notice>,
    version: u64,
    generation: u64,
    router: Router,
}

impl Replica {
    pub(super) fn new(topology: Topology, shard: ShardId, router: Router) -> Self {
        let board = topology.board.clone();
        Self { topology, board, shard, notices: VecDeque::new(), version: 0, generation: 0, router }
    }

    /// The answer comes from [`Self::poll`] with the same `ticket`: at once, or after a wake-up.
    pub fn submit(
        &mut self,
        vhost: VhostId,
        connection: Option<ConnectionId>,
        request: Request,
        ticket: u64,
    ) {
        self.topology.submit(
            Origin { shard: Some(self.shard), vhost, connection },
            request,
            ticket,
        );
    }

    /// Applies what has been published, up to the next thing that this shard must act on.
    /// Once it returns `None`, the replica shows whatever any shard was answered before the call.
    ///
    /// Nobody is woken for another shard's request, so an idle shard should poll now and then.
    #[inline]
    pub fn poll(&mut self) -> Option<Update> {
        if self.notices.is_empty() && self.board.version() == self.version {
            return None;
        }
        self.catch_up()
    }

    /// Changes whenever a route might.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn vhost(&self, name: &str) -> Option<VhostId> {
        self.router.vhost(name)
    }

    /// `None` once it has been deleted.
    pub fn vhost_entry(&self, vhost: VhostId) -> Option<&Arc<VhostEntry>> {
        self.router.vhost_entry(vhost)
    }

    /// Empty once it has been deleted.
    pub fn vhost_name(&self, vhost: VhostId) -> &str {
        self.vhost_entry(vhost).map_or("", |entry| &entry.name)
    }

    pub fn queue(&self, vhost: VhostId, name: &[u8]) -> Result<&Arc<QueueEntry>, Refusal> {
        self.router.queue(vhost, name)
    }

    pub fn exchange(&self, vhost: VhostId, name: &[u8]) -> Result<&Arc<ExchangeEntry>, Refusal> {
        self.router.exchange(vhost, name)
    }

    /// Replaces `targets` with the queues that a message reaches, each once.
    ///
    /// Pass `headers` at first only if the message has `CC` or `BCC`, and otherwise after
    /// [`Routed::NeedsHeaders`]. Add the message's
    /// [`HashedProperties`](crate::routing::HashedProperties) to them.
    #[inline]
    pub fn route(
        &mut self,
        vhost: VhostId,
        exchange: &[u8],
        routing_key: &[u8],
        headers: Option<&Table>,
        mode: RouteMode,
        targets: &mut Vec<QueueAddress>,
    ) -> Result<Routed, Refusal> {
        self.router.route(vhost, exchange, Subject { routing_key, headers }, mode, targets)
    }

    fn catch_up(&mut self) -> Option<Update> {
        loop {
            let update = match self.notices.pop_front() {
                Some(Notice::Change(change)) => self.apply(change),
                Some(Notice::Answer { ticket, result }) => {
                    Some(Update::Answered { ticket, result })
                }
                None if self.board.version() == self.version => {
                    self.notices = VecDeque::new();
                    return None;
                }
                None => {
                    (self.notices, self.version) = self.board.collect(self.shard);
                    None
                }
            };
            if update.is_some() {
                return update;
            }
        }
    }

    fn apply(&mut self, change: Change) -> Option<Update> {
        self.generation += 1;
        match &change {
            Change::Added(entry) => self.router.add(entry),
            Change::Removed(entry) => self.router.remove(entry),
            Change::Replaced { old, new } => self.router.replace(old, new),
            Change::IdsReserved(_) | Change::Balanced(_) => {}
        }
        let is_here = |queue: &QueueEntry| queue.address.shard == self.shard;
        match change {
            Change::Added(Entry::Queue(queue)) if is_here(&queue) => {
                Some(Update::QueueAdded(queue))
            }
            Change::Removed(Entry::Queue(queue)) if is_here(&queue) => {
                Some(Update::QueueRemoved(queue))
            }
            Change::Removed(Entry::Queue(queue)) => Some(Update::QueueRemovedElsewhere(queue)),
            Change::Replaced { old: Entry::Queue(old), new: Entry::Queue(new) }
                if is_here(&old) || is_here(&new) =>
            {
                Some(Update::QueueReplaced { old, new })
            }
            _ => None,
        }
    }
}
