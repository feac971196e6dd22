//! Refuses additions that memory or the disk has no room for. What exists is never refused.

use std::sync::Arc;

use super::entry::{Change, Entry};
use super::registry::{Registry, Savepoint};
use super::room::Room;
use crate::refusal::Refusal;

/// An entry above this may only join while half of the allowance is free, which leaves that half
/// to ordinary ones.
const LARGE_BYTES: usize = 64 << 10;

pub(super) struct Growth {
    pub allowance_bytes: usize,
    /// `None` if nothing is stored.
    pub room: Option<Arc<Room>>,
}

impl Growth {
    /// Undoes what has changed since `savepoint`, if there is no room for it.
    pub fn check(&self, registry: &mut Registry, savepoint: Savepoint) -> Result<(), Refusal> {
        let Some(obstacle) = self.obstacle(registry, &savepoint) else { return Ok(()) };
        registry.roll_back(savepoint);
        Err(Refusal::precondition_failed(obstacle))
    }

    fn obstacle(&self, registry: &Registry, savepoint: &Savepoint) -> Option<String> {
        let (changes, weight_bytes) = (registry.since(savepoint), registry.catalog().weight_bytes);
        let added = || {
            changes.iter().filter_map(|change| match change {
                Change::Added(entry) => Some(entry),
                _ => None,
            })
        };
        if weight_bytes <= savepoint.weight_bytes || added().next().is_none() {
            return None;
        }
        let is_large =
            || added().any(|entry| weight(entry, registry.catalog().shards()) > LARGE_BYTES);
        let (mib, half_bytes) = (self.allowance_bytes >> 20, self.allowance_bytes / 2);
        if weight_bytes > self.allowance_bytes {
            Some(format!("queues, exchanges and bindings have used up their {mib} MiB of memory"))
        } else if weight_bytes > half_bytes && is_large() {
            Some(format!(
                "queues, exchanges and bindings have used half of their {mib} MiB of memory, and \
                 the rest is kept for those with smaller arguments"
            ))
        } else if added().any(Entry::is_stored) && self.room.as_deref().is_some_and(Room::is_full) {
            Some("the disk is full, so nothing durable can be added until it has room".into())
        } else {
            None
        }
    }
}

/// About what an entry takes, in the registry and on the shards. Each of those routes for itself.
pub(super) fn weight(entry: &Entry, shards: u16) -> usize {
    let (once, on_each_shard) = match entry {
        Entry::Vhost(_) => (2048, 256),
        Entry::Document(document) => (512 + 2 * document.bytes.len(), 0),
        Entry::Queue(queue) => (2048 + queue.arguments.memory_bytes(), 64),
        Entry::Exchange(exchange) => (512 + exchange.arguments.memory_bytes(), 256),
        Entry::Binding(binding) => {
            let arguments = binding.arguments.memory_bytes();
            let nodes = binding.key.split('.').count() + binding.arguments.0.len();
            (256 + binding.key.len() + arguments, binding.key.len() + 96 * nodes + arguments / 2)
        }
    };
    once + on_each_shard * usize::from(shards)
}
