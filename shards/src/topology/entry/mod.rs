//! The immutable facts about virtual hosts, queues, exchanges and bindings that all shards share.
//!
//! All take their ids from one counter, so an entry's id is above those of all it refers to.

mod exchange;
mod queue;

use std::sync::Arc;

pub use self::exchange::ExchangeEntry;
pub(super) use self::queue::Placement;
pub use self::queue::{QueueEntry, QueueRole};
use super::{Document, VhostEntry};
use crate::routing::canonical_fields;
use crate::value::Table;

/// What a binding leads to.
#[derive(Clone, Debug)]
pub enum End {
    Queue(Arc<QueueEntry>),
    Exchange(Arc<ExchangeEntry>),
}

impl End {
    pub fn name(&self) -> &Arc<str> {
        match self {
            Self::Queue(queue) => &queue.name,
            Self::Exchange(exchange) => &exchange.name,
        }
    }

    pub(super) fn id(&self) -> u64 {
        match self {
            Self::Queue(queue) => queue.address.id.0,
            Self::Exchange(exchange) => exchange.id,
        }
    }

    fn is_stored(&self) -> bool {
        match self {
            Self::Queue(queue) => queue.is_stored(),
            Self::Exchange(exchange) => exchange.durable,
        }
    }
}

#[derive(Clone, Debug)]
pub struct BindingEntry {
    pub(super) id: u64,
    pub source: Arc<ExchangeEntry>,
    pub destination: End,
    pub key: Box<str>,
    /// Sorted by name.
    pub arguments: Table<'static>,
    canonical_arguments: Box<[u8]>,
}

/// Equal for two bindings' arguments, sorted by name, if they mean the same.
pub fn canonical_arguments(arguments: &Table) -> Vec<u8> {
    let mut canonical = Vec::new();
    canonical_fields(arguments, &mut canonical);
    canonical
}

impl BindingEntry {
    pub(super) fn new(
        id: u64,
        source: Arc<ExchangeEntry>,
        destination: End,
        key: String,
        mut arguments: Table<'static>,
    ) -> Self {
        arguments.0.sort_by(|(one, _), (other, _)| one.cmp(other));
        let canonical_arguments = canonical_arguments(&arguments).into();
        Self { id, source, destination, key: key.into(), arguments, canonical_arguments }
    }

    /// Two requests mean the same binding if this is equal.
    pub(super) fn identity(&self) -> (u64, u64, &str, &[u8]) {
        (self.source.id, self.destination.id(), &self.key, &self.canonical_arguments)
    }
}

/// One step from a consistent topology to the next: an entry is added after all that it
/// refers to, and removed before them.
#[derive(Clone, Debug)]
pub(super) enum Change {
    Added(Entry),
    Removed(Entry),
    /// Both have the same id and name.
    Replaced {
        old: Entry,
        new: Entry,
    },
    /// Ids below this may be in use.
    IdsReserved(u64),
    /// The queues are where they should be for this many shards.
    Balanced(u16),
}

impl Change {
    pub fn is_stored(&self) -> bool {
        match self {
            Self::Added(entry) | Self::Removed(entry) => entry.is_stored(),
            Self::Replaced { old: Entry::Queue(old), new: Entry::Queue(new) } => {
                let has_new_ttl = old.settings().earlier_ttls != new.settings().earlier_ttls;
                new.is_stored() && (old.log != new.log || old.role != new.role || has_new_ttl)
            }
            // The others' records say nothing that can change.
            Self::Replaced { new, .. } => matches!(new, Entry::Vhost(_)),
            Self::IdsReserved(_) | Self::Balanced(_) => true,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Entry {
    Vhost(Arc<VhostEntry>),
    Queue(Arc<QueueEntry>),
    Exchange(Arc<ExchangeEntry>),
    Binding(Arc<BindingEntry>),
    Document(Arc<Document>),
}

impl Entry {
    pub fn id(&self) -> u64 {
        match self {
            Self::Vhost(vhost) => vhost.id,
            Self::Queue(queue) => queue.address.id.0,
            Self::Exchange(exchange) => exchange.id,
            Self::Binding(binding) => binding.id,
            Self::Document(document) => document.id,
        }
    }

    pub fn is_stored(&self) -> bool {
        match self {
            Self::Vhost(_) | Self::Document(_) => true,
            Self::Queue(queue) => queue.is_stored(),
            Self::Exchange(exchange) => exchange.durable,
            Self::Binding(binding) => binding.source.durable && binding.destination.is_stored(),
        }
    }
}
