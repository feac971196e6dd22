//! The topology as an operator reads it.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::catalog::{Catalog, Vhost};
use super::entry::{BindingEntry, Change, End, Entry};
use super::{Document, ExchangeEntry, QueueEntry, VhostEntry};
use crate::ids::VhostId;

/// One consistent state. A virtual host that has been deleted has nothing in it.
#[derive(Clone, Copy)]
pub struct View<'a>(pub(super) &'a Catalog);

impl<'a> View<'a> {
    /// By name.
    pub fn vhosts(self) -> impl Iterator<Item = &'a Arc<VhostEntry>> {
        self.0.vhosts().map(|vhost| &vhost.entry)
    }

    /// By name, without the queues that the broker keeps for itself.
    pub fn queues(
        self,
        vhost: VhostId,
    ) -> impl ExactSizeIterator<Item = &'a Arc<QueueEntry>> + DoubleEndedIterator {
        let queues = self.vhost(vhost).map(|vhost| vhost.queues.iter());
        queues.unwrap_or_default().map(|named| &named.0)
    }

    pub fn queue(self, vhost: VhostId, name: &str) -> Option<&'a Arc<QueueEntry>> {
        self.vhost(vhost)?.queue(name)
    }

    /// By name.
    pub fn exchanges(
        self,
        vhost: VhostId,
    ) -> impl ExactSizeIterator<Item = &'a Arc<ExchangeEntry>> {
        self.vhost(vhost).map(|vhost| vhost.exchanges.values()).unwrap_or_default()
    }

    pub fn exchange(self, vhost: VhostId, name: &str) -> Option<&'a Arc<ExchangeEntry>> {
        self.vhost(vhost)?.exchanges.get(name)
    }

    /// The hidden queue in which a delayed exchange's messages wait.
    pub fn holder(self, exchange: &ExchangeEntry) -> Option<&'a Arc<QueueEntry>> {
        self.0.queue(exchange.holder?)
    }

    /// Oldest first, like all bindings. The default exchange's are implicit, and not listed.
    pub fn bindings_from(
        self,
        source: &ExchangeEntry,
    ) -> impl Iterator<Item = &'a Arc<BindingEntry>> + use<'a> {
        self.0.bindings_from(source.id).map(|id| self.0.binding(id))
    }

    pub fn bindings_to(
        self,
        destination: &End,
    ) -> impl Iterator<Item = &'a Arc<BindingEntry>> + use<'a> {
        self.0.bindings_to(destination.id()).map(|id| self.0.binding(id))
    }

    /// By source.
    pub fn bindings(self, vhost: VhostId) -> impl Iterator<Item = &'a Arc<BindingEntry>> {
        self.exchanges(vhost).flat_map(move |exchange| self.bindings_from(exchange))
    }

    /// By name.
    pub fn documents(self, kind: &str) -> impl Iterator<Item = &'a Arc<Document>> + use<'a> {
        self.0.documents(kind)
    }

    pub fn document(self, kind: &str, name: &str) -> Option<&'a Arc<Document>> {
        self.0.document(kind, name)
    }

    fn vhost(self, vhost: VhostId) -> Option<&'a Vhost> {
        self.0.vhost(vhost).ok()
    }
}

/// A second index of the virtual hosts, for those who must not wait for the registry.
#[derive(Default)]
pub(super) struct Directory {
    pub by_name: BTreeMap<String, Arc<VhostEntry>>,
    pub by_id: HashMap<VhostId, Arc<VhostEntry>>,
}

impl Directory {
    pub fn put(&mut self, vhost: &Arc<VhostEntry>) {
        self.by_name.insert(vhost.name.clone(), vhost.clone());
        self.by_id.insert(vhost.vhost, vhost.clone());
    }

    pub fn follow(&mut self, change: &Change) {
        match change {
            Change::Added(Entry::Vhost(new)) | Change::Replaced { new: Entry::Vhost(new), .. } => {
                self.put(new);
            }
            Change::Removed(Entry::Vhost(old)) => {
                self.by_name.remove(&old.name);
                self.by_id.remove(&old.vhost);
            }
            _ => {}
        }
    }
}
