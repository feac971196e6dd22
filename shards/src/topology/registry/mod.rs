//! The authority on the topology: it judges each request, and records the changes that follow.
//!
//! A refused request changes nothing.

mod bindings;
mod exchanges;
mod queues;

use std::sync::Arc;

use super::catalog::Catalog;
use super::entry::{Change, Entry};
use super::names::strip_line_breaks;
use super::{
    Answer, ExchangeDeclaration, ExchangeEntry, ExchangeKind, Request, VhostDetails, VhostEntry,
};
use crate::ids::{ConnectionId, ShardId, VhostId};
use crate::refusal::Refusal;

/// How many ids one write to disk reserves.
pub(super) const ID_BLOCK: u64 = 1 << 20;

const BUILT_IN_EXCHANGES: [(&str, ExchangeKind); 6] = [
    ("", ExchangeKind::Direct),
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
];

/// Who asks.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// `None` for an operator.
    pub shard: Option<ShardId>,
    pub vhost: VhostId,
    pub connection: Option<ConnectionId>,
}

pub(super) struct Savepoint {
    next_id: u64,
    reserved_below: u64,
    changes: usize,
    pub weight_bytes: usize,
}

pub(super) struct Registry {
    catalog: Catalog,
    next_id: u64,
    reserved_below: u64,
    changes: Vec<Change>,
}

impl Registry {
    /// No id from `next_id` up has ever been used.
    pub fn new(catalog: Catalog, next_id: u64) -> Self {
        let mut registry = Self { catalog, next_id, reserved_below: next_id, changes: Vec::new() };
        registry.reserve_ids();
        registry
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// What changed since the last call, in order.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub fn change_count(&self) -> usize {
        self.changes.len()
    }

    pub fn next_id(&self) -> u64 {
        self.next_id
    }

    pub fn savepoint(&self) -> Savepoint {
        let Self { next_id, reserved_below, .. } = *self;
        let weight_bytes = self.catalog.weight_bytes;
        Savepoint { next_id, reserved_below, changes: self.changes.len(), weight_bytes }
    }

    pub fn since(&self, savepoint: &Savepoint) -> &[Change] {
        &self.changes[savepoint.changes..]
    }

    /// Undoes the changes since `savepoint`, of which none has been taken.
    pub fn roll_back(&mut self, savepoint: Savepoint) {
        (self.next_id, self.reserved_below) = (savepoint.next_id, savepoint.reserved_below);
        for change in self.changes.split_off(savepoint.changes).into_iter().rev() {
            match change {
                Change::Added(entry) => drop(self.catalog.remove(entry.id())),
                Change::Removed(entry) => self.catalog.insert(entry),
                Change::Replaced { old, .. } => drop(self.catalog.replace(old)),
                Change::IdsReserved(_) => {}
                Change::Balanced(_) => unreachable!("no edit moves a queue"),
            }
        }
    }

    pub fn ensure_vhost(&mut self, name: &str) -> VhostId {
        let found = self.catalog.vhost_id(name);
        found.unwrap_or_else(|| self.create_vhost(name.into(), VhostDetails::default()))
    }

    pub fn create_vhost(&mut self, name: String, details: VhostDetails) -> VhostId {
        let host =
            Arc::new(VhostEntry::new(self.next_id, self.catalog.unused_vhost, name, details));
        self.create(Entry::Vhost(host.clone()));
        for (name, kind) in BUILT_IN_EXCHANGES {
            let declaration = ExchangeDeclaration {
                name: name.into(),
                kind,
                durable: true,
                ..Default::default()
            };
            let exchange = ExchangeEntry::new(&host, self.next_id, None, declaration);
            self.create(Entry::Exchange(exchange.expect("it has no arguments").into()));
        }
        host.vhost
    }

    pub fn handle(&mut self, origin: Origin, request: Request) -> Result<Answer, Refusal> {
        match request {
            Request::DeclareQueue(declaration) => return self.declare_queue(origin, declaration),
            Request::DeclareReplyQueue => return self.declare_reply_queue(origin),
            Request::DeleteQueue(id) => self.delete_queue(origin, id, false),
            Request::DeleteOwingQueue(id) => self.delete_queue(origin, id, true),
            Request::DeleteRemnant(id) => {
                let remnant = self.catalog.queue(id).filter(|queue| queue.is_remnant());
                self.delete(remnant.map(|_| id.0).into_iter().collect());
            }
            Request::RelocateQueue(id, log) => {
                self.relocate(id, log);
                // No start may undo an operator's choice.
                if self.catalog.queue(id).is_some_and(|queue| queue.is_plain()) {
                    self.set_balanced(true);
                }
            }
            Request::DeleteOwnedQueues => {
                let owned =
                    origin.connection.iter().flat_map(|&owner| self.catalog.owned_by(owner));
                self.delete(owned.collect());
            }
            Request::DeclareExchange(declaration) => self.declare_exchange(origin, declaration)?,
            Request::DeleteExchange { name, if_unused } => {
                self.delete_exchange(origin, &strip_line_breaks(&name), if_unused)?;
            }
            Request::Bind(binding) => self.bind(origin, binding)?,
            Request::Unbind(binding) => self.unbind(origin, binding)?,
            Request::Sequence(requests) => {
                for (at, request) in requests.into_iter().enumerate() {
                    if let Err(refusal) = self.handle(origin, request) {
                        return Ok(Answer::Stopped { at, refusal: refusal.into() });
                    }
                }
            }
            Request::ListBindings(like) => return self.list_bindings(origin, like),
        }
        Ok(Answer::Done)
    }

    fn is_in_use(&self, exchange: &ExchangeEntry) -> bool {
        self.catalog.bindings_from(exchange.id).next().is_some()
    }

    /// Removes entries with their bindings, and whatever then has no reason to stay.
    /// A list instead of recursion lets a chain of auto-delete exchanges have any length.
    pub fn delete(&mut self, mut doomed: Vec<u64>) {
        while let Some(id) = doomed.pop() {
            let bindings = self.catalog.bindings_from(id).chain(self.catalog.bindings_to(id));
            for id in bindings.chain([id]).collect::<Vec<_>>() {
                let Some(entry) = self.catalog.remove(id) else { continue };
                match &entry {
                    Entry::Binding(binding) => {
                        if binding.source.auto_delete && !self.is_in_use(&binding.source) {
                            doomed.push(binding.source.id);
                        }
                    }
                    Entry::Exchange(exchange) => {
                        doomed.extend(exchange.holder.map(|holder| holder.0))
                    }
                    Entry::Vhost(_) | Entry::Queue(_) | Entry::Document(_) => {}
                }
                self.changes.push(Change::Removed(entry));
            }
        }
    }

    /// Adds an entry that bears the next id.
    pub fn create(&mut self, entry: Entry) {
        assert_eq!(entry.id(), self.next_id, "ids are taken in turn");
        if self.next_id == self.reserved_below {
            self.reserve_ids();
        }
        self.next_id += 1;
        self.add(entry);
    }

    pub fn replace(&mut self, new: Entry) {
        let old = self.catalog.replace(new.clone());
        self.changes.push(Change::Replaced { old, new });
    }

    fn add(&mut self, entry: Entry) {
        self.catalog.insert(entry.clone());
        self.changes.push(Change::Added(entry));
    }

    #[cfg(test)]
    pub fn skip_ids(&mut self, count: u64) {
        self.next_id += count;
    }

    fn reserve_ids(&mut self) {
        self.reserved_below += ID_BLOCK;
        self.changes.push(Change::IdsReserved(self.reserved_below));
    }
}
