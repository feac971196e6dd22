//! What an operator sees of a connection, its channels, links and consumers.
//!
//! Views are plain copies, made on the shard and put into words elsewhere.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::BytesMut;
use leveret_shards::command::ConsumerSlot;
use leveret_shards::counters::{DeliveryCounters, PublishCounters};
use leveret_shards::figures;
use leveret_shards::ids::{ConnectionId, ShardId, VhostId};
use leveret_shards::shard::Shard;
use leveret_shards::topology::QueueEntry;
use leveret_shards::value::Table;

use super::{Connection, Peer};
use crate::amqp091::codec::table;
use crate::metered::Metered;
use crate::tls::TlsFacts;

figures! {
    pub struct Traffic {
        pub received_bytes: u64,
        pub sent_bytes: u64,
    }

    pub struct ChannelCounters {
        pub publishes: PublishCounters,
        pub deliveries: DeliveryCounters,
    }
}

/// A table that is only kept to be shown, in a fraction of the memory that a decoded one takes.
#[derive(Clone, Debug, Default)]
pub struct PackedTable(Option<Arc<[u8]>>);

impl PackedTable {
    pub fn new(table: &Table) -> Self {
        Self((!table.0.is_empty()).then(|| {
            let mut bytes = BytesMut::new();
            table::encode(table, &mut bytes);
            bytes[size_of::<u32>()..].into()
        }))
    }

    pub fn size_bytes(&self) -> usize {
        self.0.as_deref().map_or(0, <[u8]>::len)
    }

    pub fn unpack(&self) -> Table<'_> {
        table::decode(self.0.as_deref().unwrap_or_default()).unwrap_or_default()
    }
}

/// What a connection keeps for operators alone.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub properties: PackedTable,
    pub heartbeat_seconds: u16,
    /// Zero before it is open, and once it has closed.
    pub opened_ms: u64,
    pub traffic: Metered<Traffic>,
}

#[derive(Debug)]
pub struct ProtocolView {
    pub name: &'static str,
    /// Or sessions.
    pub channels: usize,
    pub channel_max: u16,
    pub container: Option<Arc<str>>,
}

#[derive(Debug)]
pub struct ConnectionView {
    pub id: ConnectionId,
    pub shard: ShardId,
    pub seen_ms: u64,
    pub address: SocketAddr,
    pub local_address: SocketAddr,
    pub tls: Option<Box<TlsFacts>>,
    pub user: Box<str>,
    pub mechanism: &'static str,
    pub vhost: VhostId,
    pub state: &'static str,
    pub frame_max: u32,
    pub unwritten_bytes: usize,
    pub profile: Profile,
    pub protocol: ProtocolView,
}

#[derive(Debug)]
pub struct ChannelView {
    pub number: u16,
    pub is_open: bool,
    pub confirms: bool,
    /// The publishes and the settlements of its transaction.
    pub uncommitted: Option<(usize, usize)>,
    pub unconfirmed: u64,
    pub unacked: usize,
    pub consumers: usize,
    pub prefetch: u16,
    pub shared_prefetch: u16,
    pub counters: Metered<ChannelCounters>,
}

#[derive(Debug)]
pub struct ConsumerView {
    /// What its queue knows it by.
    pub key: (u16, ConsumerSlot),
    /// Or its session.
    pub channel: u16,
    /// Or its link's name.
    pub tag: Box<str>,
    pub queue: Arc<QueueEntry>,
    pub no_ack: bool,
    pub exclusive: bool,
    pub prefetch: u16,
    pub unacked: usize,
    pub arguments: PackedTable,
}

#[derive(Debug)]
pub struct SessionView {
    pub number: u16,
    pub unsettled: usize,
    pub links: Vec<LinkView>,
}

#[derive(Debug)]
pub struct LinkView {
    pub handle: u32,
    pub name: Box<str>,
    /// `None` for the relay.
    pub address: Option<Box<str>>,
    pub is_presettled: bool,
    pub delivery_count: u32,
    pub direction: Direction,
}

#[derive(Debug)]
pub enum Direction {
    Incoming { credit: u32, unconfirmed: u64 },
    Outgoing { queue: Option<Arc<QueueEntry>> },
}

impl Connection {
    /// `None` unless it is open.
    pub fn view(&self, shard: &Shard) -> Option<ConnectionView> {
        let peer = &self.peer;
        (peer.profile.opened_ms > 0).then(|| ConnectionView {
            id: peer.id,
            shard: shard.id(),
            seen_ms: shard.now_ms(),
            address: peer.address,
            local_address: peer.local_address,
            tls: peer.tls.clone(),
            user: peer.user().into(),
            mechanism: peer.mechanism(),
            vhost: peer.vhost,
            state: peer.state(shard),
            frame_max: peer.frame_max,
            unwritten_bytes: peer.output.len(),
            profile: peer.profile.clone(),
            protocol: self.protocol.view(),
        })
    }

    pub fn channels(&self) -> Vec<ChannelView> {
        self.protocol.channels()
    }

    pub fn consumers(&self, wanted: &dyn Fn(&QueueEntry) -> bool) -> Vec<ConsumerView> {
        self.protocol.consumers(wanted)
    }

    pub fn sessions(&self) -> Vec<SessionView> {
        self.protocol.sessions()
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    pub fn vhost(&self) -> VhostId {
        self.peer.vhost
    }
}

impl Peer {
    /// Counts bytes from and to the client, but not those of the handshake.
    #[inline]
    pub(super) fn count_traffic(&mut self, received: usize, sent: usize, shard: &mut Shard) {
        if self.profile.opened_ms > 0 {
            let (received_bytes, sent_bytes) = (received as u64, sent as u64);
            *self.profile.traffic.edit(shard.now_ms()) += Traffic { received_bytes, sent_bytes };
            let counters = shard.counters(self.vhost);
            counters.received_bytes += received_bytes;
            counters.sent_bytes += sent_bytes;
        }
    }

    pub(super) fn count_close(&mut self, shard: &mut Shard) {
        if std::mem::take(&mut self.profile.opened_ms) > 0 {
            shard.counters(self.vhost).connections_closed += 1;
        }
    }

    fn state(&self, shard: &Shard) -> &'static str {
        if self.is_closing() {
            "closing"
        } else if self.is_blocked {
            "blocked"
        } else if shard.is_disk_nearly_full() {
            "blocking"
        } else if self.is_throttled() {
            "flow"
        } else {
            "running"
        }
    }
}
