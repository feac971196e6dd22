//! How a thread that is no shard reaches the shards: by a visit, or as a client of the engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use leveret_shards::command::{ChannelAddress, Command, Event, Notice, Reply};
use leveret_shards::ids::{ConnectionId, QueueAddress, ShardId};
use leveret_shards::shard::Shard;
use slab::Slab;

use super::Shared;
use super::event_loop::Control;
use super::socket::Socket;
use crate::connection::Connection;

/// Above the id of every socket's connection.
const FIRST_SESSION_ID: u64 = 1 << 63;

#[derive(Debug, thiserror::Error)]
#[error("the broker is stopping")]
pub struct Stopping;

pub(super) type Job = Box<dyn FnOnce(&mut Visit) + Send>;

/// Where the events of a shard's sessions go.
#[derive(Default)]
pub(super) struct Sessions(HashMap<ConnectionId, flume::Sender<Notice>>);

impl Sessions {
    pub fn pass(&self, event: Event) {
        assert!(event.to.connection.0 >= FIRST_SESSION_ID, "a connection outlasts its events");
        // A session may have ended without its answers.
        let _ = self.0.get(&event.to.connection).map(|session| session.send(event.notice));
    }
}

/// A shard between two turns. Its clients wait meanwhile, so a visit must be short.
pub struct Visit<'a> {
    pub shard: &'a mut Shard,
    pub(super) sockets: &'a mut Slab<Socket>,
    pub(super) slots: &'a HashMap<ConnectionId, usize>,
    pub(super) sessions: &'a mut Sessions,
    /// The slots of the connections that may have changed.
    pub(super) touched: Vec<usize>,
}

impl Visit<'_> {
    pub fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.sockets.iter().map(|(_, socket)| &socket.client.connection)
    }

    /// One slot's connection, for a walk that takes several visits.
    pub fn connection_at(&self, slot: usize) -> Option<&Connection> {
        self.sockets.get(slot).map(|socket| &socket.client.connection)
    }

    /// Every connection's slot is below this.
    pub fn slot_end(&self) -> usize {
        self.sockets.capacity()
    }

    /// Returns `None` if the connection is not on this shard.
    pub fn with_connection<T>(
        &mut self,
        id: ConnectionId,
        change: impl FnOnce(&mut Connection, &mut Shard) -> T,
    ) -> Option<T> {
        let slot = *self.slots.get(&id)?;
        self.touched.push(slot);
        Some(change(&mut self.sockets[slot].client.connection, self.shard))
    }
}

#[derive(Clone)]
pub struct Remote {
    shared: Arc<Shared>,
    next_session_id: Arc<AtomicU64>,
}

impl Remote {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, next_session_id: Arc::new(FIRST_SESSION_ID.into()) }
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..).map(ShardId).take(self.shared.doorbells.len())
    }

    /// How long the shard has worked since the start.
    pub fn busy_ns(&self, shard: ShardId) -> u64 {
        self.shared.loads.busy_ns(shard)
    }

    /// The time as the shards have it.
    pub fn now_ms(&self) -> u64 {
        self.shared.clock.ms_at(std::time::Instant::now())
    }

    /// Sends the job at once, whether or not its result is awaited. Jobs for one shard run in order.
    pub fn visit<T: Send + 'static, F: FnOnce(&mut Visit) -> T + Send + 'static>(
        &self,
        shard: ShardId,
        job: F,
    ) -> impl Future<Output = Result<T, Stopping>> + Send + use<T, F> {
        let (report, result) = tokio::sync::oneshot::channel();
        self.shared.send(shard, Control::Visit(Box::new(|visit| drop(report.send(job(visit))))));
        async { result.await.map_err(|_| Stopping) }
    }

    /// Runs the job on all shards side by side, and gives the results by shard.
    pub async fn visit_all<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Visit) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>, Stopping> {
        let visits: Vec<_> = self.shards().map(|shard| self.visit(shard, job.clone())).collect();
        let mut results = Vec::new();
        for visit in visits {
            results.push(visit.await?);
        }
        Ok(results)
    }

    pub fn session(&self, shard: ShardId) -> Session {
        let connection = ConnectionId(self.next_session_id.fetch_add(1, Ordering::Relaxed));
        let (sender, notices) = flume::unbounded();
        drop(self.visit(shard, move |visit| visit.sessions.0.insert(connection, sender)));
        let address = ChannelAddress { shard, connection, channel: 1 };
        Session { remote: self.clone(), address, notices }
    }
}

/// What the engine takes for a channel of a connection on one shard.
pub struct Session {
    remote: Remote,
    address: ChannelAddress,
    notices: flume::Receiver<Notice>,
}

impl Session {
    /// Runs a job on the session's shard, with the address to which notices should go.
    pub fn with_shard<
        T: Send + 'static,
        F: FnOnce(&mut Shard, ChannelAddress) -> T + Send + 'static,
    >(
        &self,
        job: F,
    ) -> impl Future<Output = Result<T, Stopping>> + Send + use<T, F> {
        let address = self.address;
        self.remote.visit(address.shard, move |visit| job(visit.shard, address))
    }

    pub fn connection(&self) -> ConnectionId {
        self.address.connection
    }

    pub fn tell(&self, queue: QueueAddress, command: Command) {
        drop(self.with_shard(move |shard, from| shard.send(queue, from, command)));
    }

    /// For a command that is answered.
    pub async fn ask(&self, queue: QueueAddress, command: Command) -> Result<Reply, Stopping> {
        self.tell(queue, command);
        loop {
            if let Notice::Reply(reply) = self.notice().await? {
                return Ok(reply);
            }
        }
    }

    pub async fn notice(&self) -> Result<Notice, Stopping> {
        self.notices.recv_async().await.map_err(|_| Stopping)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let ChannelAddress { shard, connection, .. } = self.address;
        drop(self.remote.visit(shard, move |visit| visit.sessions.0.remove(&connection)));
    }
}
