//! The publishing half of a shard: routes messages, and batches them for their queues' shards.

use std::borrow::Cow;
use std::mem;

use smallvec::SmallVec;

use super::{Packet, Shard};
use crate::command::ChannelAddress;
use crate::ids::{QueueAddress, ShardId, VhostId};
use crate::message::{Envelope, Message, PropertiesCodec, Property};
use crate::publisher::{Batch, Parcel, Publisher, Sender};
use crate::refusal::Refusal;
use crate::routing::{HashedProperties, ORIGIN, RouteMode, Routed};
use crate::value::{Table, Value};

/// What routing needs to know of a message.
#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    pub vhost: VhostId,
    pub envelope: Envelope<'a>,
    /// Whether its headers hold `CC` or `BCC`.
    pub has_copies: bool,
}

#[derive(Debug)]
pub(super) struct Outbound {
    /// Where the message that was routed last goes.
    targets: Vec<QueueAddress>,
    /// The virtual host and topology generation for which `targets` holds for any message
    /// with `exchange` and `routing_key`.
    valid_for: Option<(VhostId, u64)>,
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    /// One publisher's parcels, by shard, with the size of the last batch to each.
    staged: Vec<(Vec<Parcel>, usize)>,
    staged_shards: Vec<ShardId>,
    staged_bytes: usize,
}

impl Outbound {
    pub fn new(shards: usize) -> Self {
        Self {
            targets: Vec::new(),
            valid_for: None,
            // Never unallocated: comparing even no bytes at a dangling address costs about
            // 100 ns with AVX-512, and the default exchange's name has none.
            exchange: Vec::with_capacity(255),
            routing_key: Vec::with_capacity(255),
            staged: (0..shards).map(|_| (Vec::new(), 0)).collect(),
            staged_shards: Vec::new(),
            staged_bytes: 0,
        }
    }

    #[inline(always)]
    fn post(&mut self, queue: QueueAddress, number: u64, message: Message) {
        let (parcels, last_len) = &mut self.staged[queue.shard.index()];
        if parcels.is_empty() {
            self.staged_shards.push(queue.shard);
            parcels.reserve(*last_len);
        }
        parcels.push(Parcel { queue, number, message });
    }

    /// The targets, for a caller that knows better than routing.
    pub fn override_targets(&mut self) -> &mut Vec<QueueAddress> {
        self.valid_for = None;
        &mut self.targets
    }
}

impl Shard {
    /// Finds the queues that a client's message reaches. Returns whether there are any.
    #[inline(always)]
    pub fn route(&mut self, route: Route) -> Result<bool, Refusal> {
        self.route_from(None, route)
    }

    /// Like [`Self::route`], for a client that a binding may name as an origin to leave out.
    #[inline(always)]
    pub fn route_from(&mut self, origin: Option<&str>, route: Route) -> Result<bool, Refusal> {
        let cache = &self.outbound;
        if cache.valid_for == Some((route.vhost, self.replica.generation()))
            && !route.has_copies
            && cache.routing_key == route.envelope.routing_key
            && cache.exchange == route.envelope.exchange
        {
            return Ok(!cache.targets.is_empty());
        }
        self.route_as(RouteMode::Publish, origin, route)
    }

    /// Addresses a message to the queues that were just found. Only one publisher on a
    /// shard may have staged messages at a time.
    #[inline(always)]
    pub fn stage(&mut self, publisher: &mut Publisher, message: Message) {
        let (outbound, number) = (&mut self.outbound, publisher.take_number());
        let count = outbound.targets.len();
        outbound.staged_bytes += message.as_bytes().len() + count * size_of::<Parcel>();
        if let Some(&last) = outbound.targets.last() {
            for at in 0..count - 1 {
                outbound.post(outbound.targets[at], number, message.clone());
            }
            outbound.post(last, number, message);
        }
    }

    /// Like [`Self::stage`], for one queue that needs no routing.
    #[inline(always)]
    pub fn stage_for(&mut self, publisher: &mut Publisher, queue: QueueAddress, message: Message) {
        self.outbound.staged_bytes += message.as_bytes().len() + size_of::<Parcel>();
        self.outbound.post(queue, publisher.take_number(), message);
    }

    /// Addresses a message to the queues that were just found, but for `except`. It shares its
    /// number and its fate with the next message that is staged.
    pub fn stage_copy(&mut self, publisher: &Publisher, message: &Message, except: QueueAddress) {
        let (outbound, number) = (&mut self.outbound, publisher.next_number());
        outbound.staged_bytes +=
            message.as_bytes().len() + outbound.targets.len() * size_of::<Parcel>();
        for at in 0..outbound.targets.len() {
            if outbound.targets[at].id != except.id {
                outbound.post(outbound.targets[at], number, message.clone());
            }
        }
    }

    /// What is staged, with the bookkeeping that a wide fan-out needs.
    #[inline]
    pub fn staged_bytes(&self) -> usize {
        self.outbound.staged_bytes
    }

    /// Sends what is staged, and tells `observe` how many parcels went to each shard.
    pub fn flush(
        &mut self,
        publisher: &mut Publisher,
        from: ChannelAddress,
        observe: impl FnMut(ShardId, usize),
    ) {
        self.flush_as(Sender::Channel(from), publisher, observe);
    }

    pub(super) fn flush_as(
        &mut self,
        sender: Sender,
        publisher: &mut Publisher,
        mut observe: impl FnMut(ShardId, usize),
    ) {
        let outbound = &mut self.outbound;
        let bytes = mem::take(&mut outbound.staged_bytes);
        let staged = outbound.staged_shards.drain(..).map(|shard| {
            let (parcels, last_len) = &mut outbound.staged[shard.index()];
            *last_len = parcels.len();
            (Some(shard), mem::take(parcels))
        });
        let mut batches: SmallVec<_, 2> = staged.collect();
        if batches.iter().any(|(way, parcels)| self.detours.divert(*way, parcels)) {
            batches = self.detours.sort(batches.into_iter().map(|it| it.1)).into();
        }
        let serial = publisher.take_off(batches.len(), bytes);
        let Publisher { confirm, needs_room, .. } = *publisher;
        for (way, parcels) in batches {
            way.inspect(|&shard| observe(shard, parcels.len()));
            self.post(way, Packet::Batch(Batch { sender, serial, confirm, needs_room, parcels }));
        }
    }

    pub(super) fn route_as(
        &mut self,
        mode: RouteMode,
        origin: Option<&str>,
        route: Route,
    ) -> Result<bool, Refusal> {
        let (exchange, key) = (route.envelope.exchange, route.envelope.routing_key);
        let cache = &mut self.outbound;
        cache.valid_for = None;
        let mut route_with = |headers: Option<&Table>| {
            self.replica.route(route.vhost, exchange, key, headers, mode, &mut cache.targets)
        };
        if route.has_copies || route_with(None)? == Routed::NeedsHeaders {
            let mut headers = routing_headers(&route.envelope, self.services.codec);
            headers.set(ORIGIN, origin.map_or(Value::Void, Value::string));
            route_with(Some(&headers))?;
        } else if mode == RouteMode::Publish {
            cache.valid_for = Some((route.vhost, self.replica.generation()));
            exchange.clone_into(&mut cache.exchange);
            key.clone_into(&mut cache.routing_key);
        }
        Ok(!cache.targets.is_empty())
    }
}

fn routing_headers<'a>(envelope: &Envelope<'a>, codec: &dyn PropertiesCodec) -> Table<'a> {
    let mut headers = codec.headers(envelope);
    let text = |property| match codec.property(envelope, property) {
        Some(Value::String(Cow::Borrowed(text))) => Some(text),
        _ => None,
    };
    let timestamp = match codec.property(envelope, Property::Timestamp) {
        Some(Value::Timestamp(seconds)) => Some(seconds),
        _ => None,
    };
    let (message_id, correlation_id) = (text(Property::MessageId), text(Property::CorrelationId));
    HashedProperties { message_id, correlation_id, timestamp }.add_to(&mut headers);
    headers
}
