//! The metrics' names, meanings and sources.

use crate::http::watch::mirror::{Machinery, QueueFigures, Totals};

/// One that ends in `_total` is a counter, and any other a gauge.
pub struct Family<T, V = u64> {
    pub name: &'static str,
    pub help: &'static str,
    pub value: fn(&T) -> V,
}

/// Which queues have a series. All series for all of 100,000 queues would be over 100 MB.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Always,
    /// Once the queue has had a message or a consumer.
    OnceUsed,
    NonZero,
}

const fn family<T, V>(name: &'static str, help: &'static str, value: fn(&T) -> V) -> Family<T, V> {
    Family { name, help, value }
}

/// Each is there by shard as `leveret_NAME`, and by queue as `leveret_queue_NAME`.
#[rustfmt::skip]
pub const OF_QUEUES: [(Presence, Family<QueueFigures>); 16] = {
    use Presence::{Always, NonZero, OnceUsed};
    [
        (Always, family("messages_ready", "Messages that wait for a consumer", |it| it.levels.ready)),
        (OnceUsed, family("messages_unacknowledged", "Messages that consumers hold", |it| it.levels.unacked)),
        (OnceUsed, family("consumers", "Consumers", |it| it.levels.consumers.into())),
        (OnceUsed, family("message_bytes", "Bodies of ready and unacknowledged messages", |it| it.levels.ready_bytes + it.levels.unacked_bytes)),
        (OnceUsed, family("messages_enqueued_total", "Messages that queues took", |it| it.counters.enqueued)),
        (OnceUsed, family("messages_delivered_total", "Deliveries to consumers and gets", |it| it.counters.deliveries.total())),
        (OnceUsed, family("messages_acknowledged_total", "Deliveries that were acknowledged", |it| it.counters.deliveries.acked)),
        (NonZero, family("messages_delayed", "Messages that wait for a delay or a retry", |it| it.levels.delayed)),
        (NonZero, family("messages_outgoing", "Dead letters and due messages that wait for their targets", |it| it.levels.outgoing)),
        (NonZero, family("messages_refused_total", "Publishes that a queue was too full for", |it| it.counters.refused)),
        (NonZero, family("messages_redelivered_total", "Deliveries that were flagged as redelivered", |it| it.counters.deliveries.redelivered)),
        (NonZero, family("messages_expired_total", "Messages whose time to live ran out", |it| it.counters.expired)),
        (NonZero, family("messages_overflowed_total", "Messages that a length limit pushed out", |it| it.counters.overflowed)),
        (NonZero, family("messages_rejected_total", "Messages that a consumer or the delivery limit gave up on", |it| it.counters.rejected)),
        (NonZero, family("messages_dead_lettered_total", "Messages that left for a dead-letter exchange", |it| it.counters.dead_lettered)),
        (NonZero, family("dead_letters_dropped_total", "Dead letters and delayed messages that had no route", |it| it.counters.unroutable)),
    ]
};

pub const STALLED: (Presence, Family<QueueFigures>) = (
    Presence::NonZero,
    family("stalled", "Whether the queue cannot read its log", |it| it.levels.stalled.into()),
);

#[rustfmt::skip]
pub const OF_TOTALS: [Family<Totals>; 15] = [
    family("connections", "Open connections", Totals::connections),
    family("queues", "Queues", |it| it.queue_count),
    family("queues_stalled", "Queues that cannot read their log", |it| it.queues.levels.stalled.into()),
    family("messages_published_total", "Messages that clients sent", |it| it.clients.publishes.published),
    family("messages_confirmed_total", "Publishes that were confirmed", |it| it.clients.publishes.confirmed),
    family("messages_unroutable_dropped_total", "Publishes that reached no queue, unknown to the client", |it| it.clients.publishes.dropped),
    family("messages_unroutable_returned_total", "Publishes that reached no queue, and went back", |it| it.clients.publishes.returned),
    family("connections_opened_total", "Connections that were opened", |it| it.clients.connections_opened),
    family("connections_closed_total", "Connections that were closed", |it| it.clients.connections_closed),
    family("channels_opened_total", "AMQP 0-9-1 channels that were opened", |it| it.clients.channels_opened),
    family("channels_closed_total", "AMQP 0-9-1 channels that were closed", |it| it.clients.channels_closed),
    family("queues_created_total", "Queues that were created", |it| it.clients.queues_created),
    family("queues_deleted_total", "Queues that were deleted", |it| it.clients.queues_deleted),
    family("received_bytes_total", "AMQP frames from clients", |it| it.clients.received_bytes),
    family("sent_bytes_total", "AMQP frames to clients", |it| it.clients.sent_bytes),
];

#[rustfmt::skip]
pub const OF_MACHINERY: [Family<Machinery, f64>; 5] = [
    family("shard_busy_seconds_total", "Time that the shard has worked", |it| it.busy_ns as f64 / 1e9),
    family("shard_memory_bytes", "What messages take of the memory budget", |it| it.memory_bytes as f64),
    family("shard_log_bytes", "Segment files of the shard's logs", |it| it.logs.file_bytes as f64),
    family("shard_syncs_total", "Syncs that commits waited for", |it| it.logs.syncs as f64),
    family("shard_sync_seconds_total", "Time that those syncs took", |it| it.logs.sync_ns as f64 / 1e9),
];
