//! What a connection's channels share: who the client is, its output, and its budgets.

use std::mem;
use std::net::SocketAddr;
use std::time::Duration;

use leveret_shards::command::{ChannelAddress, ConsumerSlot};
use leveret_shards::ids::{ConnectionId, VhostId};
use leveret_shards::shard::Shard;

use super::codec::content::ContentWriter;
use super::codec::ids::{self, MethodId};
use super::codec::writer::MethodWriter;
use super::exception::{Code, Exception, Result};
use crate::affinity::Affinity;
use crate::output::Output;

pub const FRAME_MIN: u32 = 4096;
pub const FRAME_MAX: u32 = 128 << 10;
pub const CHANNEL_MAX: u16 = 2047;

/// How much a connection may have published that its queues, or the disk, have not taken.
const MAX_FLYING_BYTES: usize = 4 << 20;
/// How much a connection may hold in open transactions and half-sent messages.
const MAX_UNCOMMITTED_BYTES: usize = 512 << 20;
/// How much may wait to be written, beyond deliveries, before the client's requests wait too.
const MAX_REPLY_BYTES: usize = 16 << 20;

/// The settings that a connection needs.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_message_bytes: u64,
    pub heartbeat_seconds: u16,
    pub handshake_timeout: Duration,
}

/// What the client said of itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    pub hears_cancel: bool,
    pub hears_blocked: bool,
    /// Celery raises its prefetch while it holds countdown tasks, and needs that to count.
    pub adjusts_prefetch: bool,
}

#[derive(Debug)]
pub struct Peer {
    pub id: ConnectionId,
    pub address: SocketAddr,
    pub limits: Limits,
    pub user: &'static str,
    pub vhost: VhostId,
    pub frame_max: u32,
    pub traits: Traits,
    pub output: Output,
    /// At most this much of the output is deliveries, which have their own flow control.
    pub delivery_bytes: usize,
    pub flying_bytes: usize,
    pub uncommitted_bytes: usize,
    /// Whether a publish waits for disk space.
    pub is_blocked: bool,
    /// Whether the client last heard `connection.blocked`, not `connection.unblocked`.
    heard_blocked: bool,
    pub owns_queues: bool,
    pub consumers: usize,
    /// Consumers whose windows are to be refilled once the socket has taken their deliveries.
    pub refills: Vec<(u16, ConsumerSlot)>,
    pub affinity: Affinity,
}

impl Peer {
    pub fn new(id: ConnectionId, address: SocketAddr, limits: Limits) -> Self {
        Self {
            id,
            address,
            limits,
            user: "",
            vhost: VhostId(0),
            frame_max: FRAME_MAX,
            traits: Traits::default(),
            output: Output::default(),
            delivery_bytes: 0,
            flying_bytes: 0,
            uncommitted_bytes: 0,
            is_blocked: false,
            heard_blocked: false,
            owns_queues: false,
            consumers: 0,
            refills: Vec::new(),
            affinity: Affinity::default(),
        }
    }

    /// Whether the client must wait before any more of its frames are acted on.
    pub fn is_throttled(&self) -> bool {
        self.is_blocked
            || self.flying_bytes > MAX_FLYING_BYTES
            || self.output.len() > self.delivery_bytes + MAX_REPLY_BYTES
    }

    /// Tells the client whether its publishes wait for disk space, if that is news to it.
    pub fn announce_blocked(&mut self, blocked: bool) {
        if !self.traits.hears_blocked || mem::replace(&mut self.heard_blocked, blocked) == blocked {
            return;
        }
        if blocked {
            MethodWriter::new(&mut self.output.buffer, 0, ids::CONNECTION_BLOCKED)
                .short_string("low on disk");
        } else {
            MethodWriter::new(&mut self.output.buffer, 0, ids::CONNECTION_UNBLOCKED);
        }
    }

    /// Counts bytes that the broker holds for the client outside any queue.
    pub fn hold_uncommitted(&mut self, bytes: usize) -> Result {
        self.uncommitted_bytes += bytes;
        if self.uncommitted_bytes > MAX_UNCOMMITTED_BYTES {
            return Err(Code::PreconditionFailed.because(format_args!(
                "open transactions and unfinished messages may hold at most {} MiB per connection",
                MAX_UNCOMMITTED_BYTES >> 20
            )));
        }
        Ok(())
    }

    /// Writes a `channel.close` or a `connection.close`.
    pub fn send_close(&mut self, channel: u16, id: MethodId, exception: &Exception) {
        let text = exception.to_string();
        MethodWriter::new(&mut self.output.buffer, channel, id)
            .short(exception.code as u16)
            .short_string(&text[..text.floor_char_boundary(255)])
            .long(exception.method.0);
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

    /// Starts a method frame to the client.
    pub fn send(&mut self, id: MethodId) -> MethodWriter<'_> {
        MethodWriter::new(&mut self.peer.output.buffer, self.channel, id)
    }

    #[inline]
    pub fn content_writer(&mut self) -> ContentWriter<'_> {
        let (channel, frame_max) = (self.channel, self.peer.frame_max);
        ContentWriter { output: &mut self.peer.output, channel, frame_max }
    }
}
