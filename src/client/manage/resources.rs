//! The kinds of thing that can be listed, with the columns that a person sees.

use crate::client::listing::{Resource, Scope};
use crate::client::print::Column;

const NAME: Column = ("name", "name");
const VHOST: Column = ("vhost", "vhost");
const USER: Column = ("user", "user");
const ARGUMENTS: Column = ("arguments", "arguments");
const READY: Column = ("ready", "messages_ready");
const UNACKED: Column = ("unacked", "messages_unacknowledged");
const IN: Column = ("in/s", "message_stats.publish_details.rate");
const OUT: Column = ("out/s", "message_stats.deliver_get_details.rate");

const fn paged(plural: &'static str, scope: Scope, columns: &'static [Column]) -> Resource {
    Resource { plural, scope, is_paged: true, columns }
}

const fn whole(plural: &'static str, scope: Scope, columns: &'static [Column]) -> Resource {
    Resource { plural, scope, is_paged: false, columns }
}

pub const QUEUES: Resource = paged(
    "queues",
    Scope::Before,
    &[
        VHOST,
        NAME,
        READY,
        UNACKED,
        ("consumers", "consumers"),
        IN,
        OUT,
        ("durable", "durable"),
        ("policy", "policy"),
        ("shard", "shard"),
    ],
);

pub const EXCHANGES: Resource = paged(
    "exchanges",
    Scope::Before,
    &[VHOST, NAME, ("type", "type"), ("durable", "durable"), ("internal", "internal"), ARGUMENTS],
);

pub const BINDINGS: Resource = whole(
    "bindings",
    Scope::Before,
    &[
        VHOST,
        ("source", "source"),
        ("destination", "destination"),
        ("kind", "destination_type"),
        ("key", "routing_key"),
        ARGUMENTS,
    ],
);

pub const CONNECTIONS: Resource = paged(
    "connections",
    Scope::After,
    &[
        NAME,
        VHOST,
        USER,
        ("protocol", "protocol"),
        ("tls", "ssl"),
        ("state", "state"),
        ("channels", "channels"),
        ("shard", "shard"),
        ("client", "client_properties.connection_name"),
    ],
);

pub const CHANNELS: Resource = paged(
    "channels",
    Scope::After,
    &[
        NAME,
        VHOST,
        USER,
        ("consumers", "consumer_count"),
        ("prefetch", "prefetch_count"),
        UNACKED,
        ("confirms", "confirm"),
    ],
);

pub const CONSUMERS: Resource = whole(
    "consumers",
    Scope::Before,
    &[
        ("vhost", "queue.vhost"),
        ("queue", "queue.name"),
        ("tag", "consumer_tag"),
        ("channel", "channel_details.name"),
        ("prefetch", "prefetch_count"),
        ("acks", "ack_required"),
        ("active", "active"),
    ],
);

pub const SHARDS: Resource = whole(
    "shards",
    Scope::Broker,
    &[
        ("shard", "id"),
        ("core", "core"),
        ("load", "load"),
        ("queues", "queues"),
        ("connections", "connections"),
        ("consumers", "consumers"),
        ("messages", "messages"),
        ("memory", "memory_bytes"),
        IN,
        OUT,
    ],
);

pub const VHOSTS: Resource =
    whole("vhosts", Scope::Broker, &[NAME, READY, UNACKED, ("description", "description")]);

pub const LIMITS: Resource = whole(
    "vhost-limits",
    Scope::Before,
    &[VHOST, ("max-connections", "value.max-connections"), ("max-queues", "value.max-queues")],
);

pub const POLICIES: Resource = whole(
    "policies",
    Scope::Before,
    &[
        VHOST,
        NAME,
        ("pattern", "pattern"),
        ("apply-to", "apply-to"),
        ("priority", "priority"),
        ("definition", "definition"),
    ],
);

pub const OPERATOR_POLICIES: Resource = Resource { plural: "operator-policies", ..POLICIES };

pub const USER_LIMITS: Resource = whole(
    "user-limits",
    Scope::Broker,
    &[USER, ("max-connections", "value.max-connections"), ("max-channels", "value.max-channels")],
);

pub const USERS: Resource = whole("users", Scope::Broker, &[NAME, ("tags", "tags")]);

pub const PERMISSIONS: Resource = whole(
    "permissions",
    Scope::After,
    &[VHOST, USER, ("configure", "configure"), ("write", "write"), ("read", "read")],
);

pub const TOPIC_PERMISSIONS: Resource = whole(
    "topic-permissions",
    Scope::After,
    &[VHOST, USER, ("exchange", "exchange"), ("write", "write"), ("read", "read")],
);
