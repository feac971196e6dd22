//! What a connection's channels share: who the client is, its output, and its budgets.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use leveret_shards::command::{ChannelAddress, Command, ConsumerSlot};
use leveret_shards::counters::ClientCounters;
use leveret_shards::ids::{ConnectionId, QueueAddress, VhostId};
use leveret_shards::message::MAX_PROPERTIES_BYTES;
use leveret_shards::publisher::{Confirmed, Publisher};
use leveret_shards::refusal::Refusal;
use leveret_shards::shard::Shard;
use leveret_shards::topology::Request;

use super::ending::Errand;
use super::view::Profile;
use super::{Input, TICK, ticks};
use crate::access::{Access, Action, Login, Pass};
use crate::affinity::Affinity;
use crate::allowances::Memory;
use crate::output::Output;
use crate::product::Product;
use crate::tls::TlsFacts;

pub const FRAME_MAX: u32 = 128 << 10;
pub const CHANNEL_MAX: u16 = 2047;
/// Publishes leave for their queues once this much has gathered.
pub const BATCH_BYTES: usize = 512 << 10;

/// How much a connection may have published that its queues, or the disk, have not taken.
const MAX_FLYING_BYTES: usize = 4 << 20;

/// The settings that a connection needs.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_message_bytes: u64,
    pub memory: Memory,
    pub max_connections: usize,
    pub heartbeat_seconds: u16,
    pub handshake_timeout: Duration,
    /// Whether an AMQP 1.0 address that could name a queue or a topic names a topic.
    pub bare_address_is_topic: bool,
    pub product: Product,
    pub access: &'static Access,
}

/// What the client said of itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// Whether it wants a close, and not a hang-up, if its login fails.
    pub hears_refusal: bool,
    pub hears_cancel: bool,
    pub hears_blocked: bool,
    /// Celery raises its prefetch while it holds countdown tasks, and needs that to count.
    pub adjusts_prefetch: bool,
}

#[derive(Debug)]
pub struct Peer {
    pub id: ConnectionId,
    /// The client's own, even behind a proxy that sends a PROXY header.
    pub address: SocketAddr,
    /// What the client connected to.
    pub local_address: SocketAddr,
    pub tls: Option<Box<TlsFacts>>,
    pub limits: Limits,
    pub pass: Pass,
    pub(super) login: Option<Login>,
    /// Whether a channel has yet to be held against the user's latest permissions.
    pub(super) is_review_due: bool,
    pub vhost: VhostId,
    pub frame_max: u32,
    pub traits: Traits,
    pub profile: Profile,
    pub output: Output,
    /// At most this much of the output is deliveries, which have their own flow control.
    pub delivery_bytes: usize,
    pub flying_bytes: usize,
    pub uncommitted_bytes: usize,
    /// Whether a publish waits for disk space.
    pub is_blocked: bool,
    /// Whether the client last heard that it is blocked, not that it is free again.
    pub heard_blocked: bool,
    pub(super) owns_queues: bool,
    pub consumers: usize,
    /// Consumers whose windows are to be refilled once the socket has taken their deliveries.
    pub(super) refills: Vec<(u16, ConsumerSlot)>,
    pub(super) published: u64,
    pub affinity: Affinity,
    pub input: Input,
    pub(super) errand: Option<Errand>,
    /// Once set, this is all that is left to write, and what channels write is dropped.
    pub(super) farewell: Option<Output>,
    /// How long the client may be silent, and how long we may. Zero for no limit.
    pub(super) patience_ticks: u32,
    pub(super) pulse_ticks: u32,
    /// How long the handshake or the closing may still take.
    pub(super) ticks_left: Option<u32>,
}

impl Peer {
    pub fn new(id: ConnectionId, address: SocketAddr, limits: Limits) -> Self {
        Self {
            id,
            address,
            local_address: (Ipv4Addr::UNSPECIFIED, 0).into(),
            tls: None,
            limits,
            pass: Pass::new(limits.access),
            login: None,
            is_review_due: false,
            vhost: VhostId(0),
            frame_max: FRAME_MAX,
            traits: Traits::default(),
            profile: Profile::default(),
            output: Output::default(),
            delivery_bytes: 0,
            flying_bytes: 0,
            uncommitted_bytes: 0,
            is_blocked: false,
            heard_blocked: false,
            owns_queues: false,
            consumers: 0,
            refills: Vec::new(),
            published: 0,
            affinity: Affinity::default(),
            input: Input::Handshake,
            errand: None,
            farewell: None,
            patience_ticks: 0,
            pulse_ticks: 0,
            ticks_left: Some(ticks(limits.handshake_timeout) + 1),
        }
    }

    #[inline]
    pub(super) fn scope<'a>(&'a mut self, shard: &'a mut Shard, channel: u16) -> Scope<'a> {
        Scope { shard, peer: self, channel }
    }

    /// The client may be silent for `patience`, and we for `pulse`. Zero is no limit.
    pub fn set_heartbeats(&mut self, patience: Duration, pulse: Duration) {
        self.patience_ticks = ticks(patience);
        self.pulse_ticks = pulse.div_duration_f32(TICK) as u32;
    }

    /// Whether the client must wait before any more of its frames are acted on.
    pub fn is_throttled(&self) -> bool {
        self.is_blocked
            || self.flying_bytes > MAX_FLYING_BYTES
            || self.output.len() > self.delivery_bytes + self.limits.memory.reply_bytes()
    }

    /// Counts bytes that the broker holds for the client outside any queue.
    pub fn hold_uncommitted(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.uncommitted_bytes += bytes;
        let one_message = self.limits.max_message_bytes as usize + 2 * MAX_PROPERTIES_BYTES;
        let max_bytes = self.limits.memory.uncommitted_bytes().max(one_message);
        if self.uncommitted_bytes > max_bytes {
            return Err(Refusal::precondition_failed(format!(
                "open transactions and unfinished messages may hold at most {} MiB per connection",
                max_bytes >> 20
            )));
        }
        Ok(())
    }
}

/// One channel's reach: its connection and its shard.
pub struct Scope<'a> {
    pub shard: &'a mut Shard,
    pub peer: &'a mut Peer,
    pub channel: u16,
}

impl Scope<'_> {
    #[inline]
    pub fn address(&self) -> ChannelAddress {
        ChannelAddress { shard: self.shard.id(), connection: self.peer.id, channel: self.channel }
    }

    /// The same reach, for another channel.
    #[inline]
    pub fn on(&mut self, channel: u16) -> Scope<'_> {
        self.peer.scope(self.shard, channel)
    }

    /// Those of the connection's virtual host, on this shard.
    #[inline]
    pub fn counters(&mut self) -> &mut ClientCounters {
        self.shard.counters(self.peer.vhost)
    }

    /// Ends the handshake.
    pub fn open(&mut self, vhost: &str) -> Result<(), Refusal> {
        let missing = || Refusal::not_found(format!("vhost {vhost} not found"));
        let topology = self.shard.topology();
        let entry =
            topology.vhost(vhost).and_then(|id| topology.vhost_entry(id)).ok_or_else(missing)?;
        self.peer.pass.open(entry, self.peer.limits.max_connections)?;
        self.peer.vhost = entry.vhost;
        (self.peer.input, self.peer.ticks_left) = (Input::Frames, None);
        self.peer.profile.opened_ms = self.shard.now_ms();
        self.counters().connections_opened += 1;
        let (client, user, shard) = (self.peer.address, self.peer.user(), self.shard.id().0);
        tracing::debug!(%client, ?user, ?vhost, shard, "opened a connection");
        Ok(())
    }

    #[inline]
    pub fn tell(&mut self, queue: QueueAddress, command: Command) {
        self.shard.send(queue, self.address(), command);
    }

    /// Asks for a change of topology, if the user may.
    pub fn change(&mut self, request: Request) -> Result<(), Refusal> {
        Action::of(&request).map_or(Ok(()), |action| self.check(action))?;
        self.peer.owns_queues |= match &request {
            Request::DeclareQueue(declaration) => declaration.exclusive,
            other => matches!(other, Request::DeclareReplyQueue),
        };
        self.shard.change(self.peer.vhost, self.address(), request);
        Ok(())
    }

    /// Sends what the publisher has staged. It counts against the connection until it is taken.
    #[inline]
    pub fn flush(&mut self, publisher: &mut Publisher) {
        self.peer.published += publisher.staged_count();
        let (from, affinity) = (self.address(), &mut self.peer.affinity);
        self.peer.flying_bytes += self.shard.staged_bytes();
        self.shard.flush(publisher, from, |to, count| affinity.observe(to, count));
    }

    /// The publisher's oldest messages whose fate has become known.
    #[inline]
    pub fn poll_confirmed(&mut self, publisher: &mut Publisher) -> Option<Confirmed> {
        let before = publisher.flying_bytes();
        let confirmed = publisher.poll_confirmed();
        self.peer.flying_bytes -= before - publisher.flying_bytes();
        confirmed
    }
}
