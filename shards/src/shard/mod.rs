//! One shard: its queues, its logs, and its end of the mesh.
//!
//! A driver runs it in turns, on one thread:
//!
//! 1. [`Shard::begin_turn`] takes in what other shards have sent, and [`Shard::poll_logs`]
//!    what the disk has done.
//! 2. Front ends publish and send commands, and act on [`Shard::poll_event`] until it is dry.
//! 3. [`Shard::end_turn`] sends what has gathered, and the driver runs [`Shard::poll_job`]'s jobs.
//!
//! The shard owns every operation in progress, so a connection that vanishes strands nothing.

mod detours;
mod disk;
mod disk_alarm;
mod hosting;
mod journal;
mod memory;
mod outbound;
mod relocation;
mod reports;
mod transfer;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use foldhash::HashMap;
use slab::Slab;

use self::detours::Detours;
use self::disk::Waiter;
pub(crate) use self::disk_alarm::DiskAlarm;
use self::hosting::Hosted;
pub(crate) use self::journal::Journal;
use self::outbound::Outbound;
pub use self::outbound::Route;
use self::relocation::{Order, Relocation};
use self::reports::Changes;
use self::transfer::Transfer;
use crate::command::{ChannelAddress, Command, Event, Reply};
use crate::ids::{QueueAddress, QueueId, ShardId, VhostId};
use crate::mesh::Doorbell;
use crate::publisher::{Batch, Receipt};
use crate::queue::Services;
use crate::topology::{Replica, Request, Update};

const TICK_MS: u64 = 100;
const TRIM_MS: u64 = 5000;
const PAUSE_MS: u64 = 10;
/// How long a stop waits for room on a full disk.
const STOP_PATIENCE_MS: u64 = 3000;

/// What travels between shards.
#[derive(Debug)]
pub(crate) enum Packet {
    Command {
        queue: QueueId,
        from: ChannelAddress,
        command: Command,
    },
    Batch(Batch),
    /// For a queue that passed messages on.
    Receipt {
        queue: QueueId,
        receipt: Receipt,
    },
    Event(Event),
    /// Answered once all that was sent before it has been done.
    Fence(ChannelAddress),
    /// A step in a queue's move, and its answer.
    Order {
        leader: ShardId,
        order: Box<Order>,
    },
    Obeyed,
}

/// The little that all shards share. None of it is written for a message, or for a batch.
#[derive(Debug)]
pub(crate) struct Common {
    pub doorbells: Vec<Doorbell>,
    pub disk_alarm: DiskAlarm,
    /// How many shards have yet to finish their part of a stop.
    pub running: AtomicUsize,
    /// Whether a queue is moving between shards.
    pub is_relocating: AtomicBool,
}

/// Who waits for a change of topology.
enum Ticket {
    /// With the reply, if it is not the topology's own.
    Channel(ChannelAddress, Option<Reply>),
    Relocation,
    Nobody,
}

pub struct Shard {
    id: ShardId,
    common: Arc<Common>,
    services: Services,
    replica: Replica,
    tickets: Slab<Ticket>,
    journals: Vec<Journal>,
    /// What may be sent once the logs have committed, oldest first.
    waiters: VecDeque<Waiter>,
    disk_share: disk_alarm::Share,
    queues: HashMap<QueueId, Box<Hosted>>,
    /// Queues that have changed since they last advanced.
    dirty: VecDeque<QueueId>,
    /// When queues have something to do by themselves.
    timers: BTreeSet<(u64, QueueId)>,
    /// Channels that have asked for a pause, with when it ends.
    pauses: VecDeque<(u64, ChannelAddress)>,
    /// Queues that have been used since the last trim.
    used: Vec<QueueId>,
    changes: Changes,
    outbound: Outbound,
    transfers: HashMap<QueueId, Transfer>,
    detours: Detours,
    /// The move that this shard leads.
    relocation: Option<Box<Relocation>>,
    next_tick_ms: u64,
    next_trim_ms: u64,
    next_page_out_ms: u64,
    /// From then on, a log that cannot write ends the process.
    give_up_ms: u64,
    has_wound_down: bool,
}

impl Shard {
    pub(crate) fn new(
        id: ShardId,
        common: Arc<Common>,
        services: Services,
        replica: Replica,
        journals: Vec<Journal>,
    ) -> Self {
        Self {
            id,
            outbound: Outbound::new(common.doorbells.len()),
            common,
            services,
            replica,
            tickets: Slab::new(),
            journals,
            waiters: VecDeque::new(),
            disk_share: disk_alarm::Share::default(),
            queues: HashMap::default(),
            dirty: VecDeque::new(),
            timers: BTreeSet::new(),
            pauses: VecDeque::new(),
            used: Vec::new(),
            changes: Changes::default(),
            transfers: HashMap::default(),
            detours: Detours::default(),
            relocation: None,
            next_tick_ms: 0,
            next_trim_ms: 0,
            next_page_out_ms: 0,
            give_up_ms: u64::MAX,
            has_wound_down: false,
        }
    }

    pub fn id(&self) -> ShardId {
        self.id
    }

    /// Milliseconds since 1970, as of the start of this turn.
    #[inline]
    pub fn now_ms(&self) -> u64 {
        self.services.now_ms
    }

    pub fn topology(&self) -> &Replica {
        &self.replica
    }

    /// `now_ms` must never go back.
    pub fn begin_turn(&mut self, now_ms: u64) {
        self.begin_turn_hearing(now_ms, |_| true);
    }

    /// For a simulation, in which the mail from some shards takes longer.
    pub fn begin_turn_hearing(&mut self, now_ms: u64, is_heard: impl FnMut(ShardId) -> bool) {
        self.services.now_ms = now_ms;
        self.services.mesh.receive(is_heard);
        // After the mesh, so that this shard knows every queue that its mail can name.
        self.refresh_topology();
        self.fire_timers();
        while let Some((_, to)) = self.pauses.pop_front_if(|(end_ms, _)| *end_ms <= now_ms) {
            self.services.reply(to, Reply::Done);
        }
        if now_ms >= self.next_tick_ms {
            self.next_tick_ms = now_ms + TICK_MS;
            self.tick_logs();
        }
        if now_ms >= self.next_trim_ms {
            self.next_trim_ms = now_ms + TRIM_MS;
            self.trim_queues();
        }
    }

    /// Call it right after [`Self::begin_turn`] if the process has stood still. What clients sent
    /// meanwhile is still unread, so no queue expires and no delivery times out for that.
    pub fn excuse_clients(&mut self) {
        for id in self.queues.keys().copied().collect::<Vec<_>>() {
            let (queue, cx) = self.open(id).expect("it was just listed");
            queue.excuse_clients(&cx);
        }
    }

    /// Call it after reading a socket: the client may have heard of a change elsewhere.
    #[inline]
    pub fn refresh_topology(&mut self) {
        while let Some(update) = self.replica.poll() {
            match update {
                Update::QueueAdded(definition) => {
                    self.counters(definition.vhost).queues_created +=
                        u64::from(definition.is_plain());
                    self.host(definition);
                }
                Update::QueueRemoved(definition) => {
                    self.counters(definition.vhost).queues_deleted +=
                        u64::from(definition.is_plain());
                    self.unhost(definition.address.id, false);
                    self.detours.note_removed(&definition);
                }
                Update::QueueRemovedElsewhere(definition) => self.detours.note_removed(&definition),
                Update::QueueReplaced { old, new } if new.is_remnant() => {
                    self.counters(old.vhost).queues_deleted += u64::from(old.is_plain());
                    self.unhost(new.address.id, true);
                }
                Update::QueueReplaced { new, .. } => self.redefine(new),
                Update::Answered { ticket, result } => match self.tickets.remove(ticket as usize) {
                    Ticket::Channel(to, reply) => {
                        let answered = |answer| reply.unwrap_or(Reply::Changed(answer));
                        self.services.reply(to, result.map_or_else(Reply::Refused, answered));
                    }
                    Ticket::Relocation => {
                        result.expect("the topology stays open until every move is over");
                        self.count_answer();
                    }
                    Ticket::Nobody => {}
                },
            }
        }
    }

    /// Publishes that `from` has staged must be flushed first, to keep their order.
    #[inline]
    pub fn send(&mut self, queue: QueueAddress, from: ChannelAddress, command: Command) {
        self.post(self.detours.way_to(queue), Packet::Command { queue: queue.id, from, command });
    }

    /// Asks for a change of topology. The reply comes once every shard would see it.
    pub fn change(&mut self, vhost: VhostId, from: ChannelAddress, request: Request) {
        let ticket = self.tickets.insert(Ticket::Channel(from, None));
        self.replica.submit(vhost, Some(from.connection), request, ticket as u64);
        self.refresh_topology();
    }

    /// Asks for a change of topology on no client's behalf.
    fn submit(&mut self, vhost: VhostId, request: Request, ticket: Ticket) {
        let ticket = self.tickets.insert(ticket) as u64;
        self.replica.submit(vhost, None, request, ticket);
    }

    /// Asks every shard for a reply that follows all that this one has sent it. After those,
    /// a connection may move without overtaking itself. Returns how many will come.
    pub fn fence(&mut self, from: ChannelAddress) -> usize {
        let shards = self.common.doorbells.len();
        for shard in (0..).map(ShardId).take(shards) {
            self.post_last(Some(shard), Packet::Fence(from));
        }
        shards
    }

    /// Asks for a reply in a few milliseconds.
    pub fn pause(&mut self, from: ChannelAddress) {
        self.pauses.push_back((self.now_ms() + PAUSE_MS, from));
    }

    /// Works through the shard's mail, and then lets its queues act on it, up to the next event
    /// for one of its channels.
    pub fn poll_event(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.poll_mail() {
                return Some(event);
            }
            match self.dirty.pop_front() {
                Some(queue) => self.advance(queue),
                None if self.relocation.is_some() && self.pursue_relocation() => {}
                None => return None,
            }
        }
    }

    /// As [`Self::poll_event`], but queues keep what they could deliver until that is called.
    pub fn poll_mail(&mut self) -> Option<Event> {
        loop {
            match self.services.mesh.pop()? {
                Packet::Event(event) => return Some(event),
                Packet::Command { queue, from, command } => self.execute(queue, from, command),
                Packet::Batch(batch) => self.take_batch(batch),
                Packet::Receipt { queue, receipt } => self.finish_transfer(queue, receipt),
                Packet::Fence(from) => self.services.reply(from, Reply::Done),
                Packet::Order { leader, order } => self.obey(leader, *order),
                Packet::Obeyed => self.count_answer(),
            }
        }
    }

    pub fn end_turn(&mut self) {
        self.relieve_memory();
        self.limit_seen_ids();
        self.services.mesh.flush();
    }

    /// How long its queues can do without another turn, if no mail comes.
    pub fn idle_ms(&self) -> u64 {
        if self.services.mesh.has_mail() || !self.dirty.is_empty() {
            return 0;
        }
        self.timers.first().map_or(u64::MAX, |(at_ms, _)| at_ms.saturating_sub(self.now_ms()))
    }

    /// A move goes on only once [`Self::poll_event`] has nothing else to do.
    pub fn is_moving_a_queue(&self) -> bool {
        self.relocation.is_some()
    }

    /// Whether someone waits for a sync, of a log or of the definitions.
    pub fn awaits_disk(&self) -> bool {
        !self.waiters.is_empty() || !self.tickets.is_empty()
    }

    /// What its queues' messages count for in the memory budget.
    pub fn resident_bytes(&self) -> usize {
        self.services.memory.resident_bytes
    }

    /// While it is frugal, its queues have a quarter of their memory budget.
    pub fn set_frugal(&mut self, is_frugal: bool) {
        self.services.memory.is_frugal = is_frugal;
    }

    /// From here on, clients that leave cost their messages no delivery and their queues no life.
    pub fn begin_stop(&mut self) {
        self.services.stopping = true;
        self.give_up_ms = self.now_ms() + STOP_PATIENCE_MS;
        let held = self.queues.iter().filter(|(_, hosted)| hosted.queue.held_until_ms > 0);
        for id in held.map(|(id, _)| *id).collect::<BTreeSet<_>>() {
            self.touch(id);
        }
    }

    /// Call it each turn once the shard has no clients. Returns whether every shard is done,
    /// so that no more mail can come and [`Self::close`] may follow.
    pub fn wind_down(&mut self) -> bool {
        let is_quiet = self.services.mesh.is_flushed()
            && self.relocation.is_none()
            && self.transfers.values().all(Transfer::is_idle);
        if !self.has_wound_down && is_quiet {
            self.has_wound_down = true;
            if self.common.running.fetch_sub(1, Ordering::AcqRel) == 1 {
                self.common.doorbells.iter().for_each(Doorbell::ring);
            }
        }
        if self.common.running.load(Ordering::Acquire) > 0 {
            return false;
        }
        self.services.mesh.receive(|_| true);
        !self.services.mesh.has_mail() && self.logs_are_idle()
    }
}
