//! What a shard may ask of the topology, and what it hears back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::QueueEntry;
use crate::ids::{LogId, QueueId};
use crate::refusal::Refusal;
use crate::value::Table;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueDeclaration {
    /// Empty for a name of the broker's choosing.
    pub name: String,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Table<'static>,
}

/// The order of the variants is part of the definitions' stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    #[default]
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    Delayed,
}

impl ExchangeKind {
    pub fn from_name(name: &str) -> Option<Self> {
        [
            Self::Direct,
            Self::Fanout,
            Self::Topic,
            Self::Headers,
            Self::ConsistentHash,
            Self::Delayed,
        ]
        .into_iter()
        .find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
            Self::Delayed => "x-delayed-message",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExchangeDeclaration {
    pub name: String,
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table<'static>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Queue(String),
    Exchange(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub source: String,
    pub destination: Destination,
    pub key: String,
    pub arguments: Table<'static>,
}

/// Line breaks are stripped from every name in a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// Of a queue that exists, this checks access and equivalence.
    DeclareQueue(QueueDeclaration),
    /// A new queue for direct reply-to, owned by the submitting connection.
    DeclareReplyQueue,
    /// Unconditional, and fine if the queue is gone. A stored queue with a dead-letter exchange
    /// leaves a [remnant](super::QueueRole::Remnant).
    DeleteQueue(QueueId),
    /// The same, for a queue that owes dead letters, whatever its settings are by now.
    DeleteOwingQueue(QueueId),
    /// Fine if the queue has left none.
    DeleteRemnant(QueueId),
    /// Records that the queue is in this log from now on. Fine if the queue is gone.
    RelocateQueue(QueueId, LogId),
    /// Every exclusive queue of the submitting connection.
    DeleteOwnedQueues,
    DeclareExchange(ExchangeDeclaration),
    DeleteExchange {
        name: String,
        if_unused: bool,
    },
    Bind(Binding),
    Unbind(Binding),
    /// The arguments of each binding that differs from this one in nothing else.
    ListBindings(Binding),
    /// Each in turn, up to the first that is refused. Whoever sends it has checked their permissions.
    Sequence(Vec<Request>),
}

#[derive(Clone, Debug)]
pub enum Answer {
    Done,
    Queue {
        entry: Arc<QueueEntry>,
        created: bool,
    },
    Bindings(Vec<Table<'static>>),
    /// A sequence took effect up to this place.
    Stopped {
        at: usize,
        refusal: Box<Refusal>,
    },
}

#[derive(Clone, Debug)]
pub enum Update {
    /// Only for a queue on this shard, like `QueueRemoved`.
    QueueAdded(Arc<QueueEntry>),
    QueueRemoved(Arc<QueueEntry>),
    QueueRemovedElsewhere(Arc<QueueEntry>),
    /// The same queue, with other settings or at another address. For the shards of both.
    QueueReplaced {
        old: Arc<QueueEntry>,
        new: Arc<QueueEntry>,
    },
    /// Comes after the request's own changes.
    Answered {
        ticket: u64,
        result: Result<Answer, Refusal>,
    },
}
