//! Declaring, moving and deleting queues.

use std::sync::Arc;

use super::{Origin, Registry};
use crate::ids::{LogId, QueueAddress, QueueId, VhostId};
use crate::refusal::Refusal;
use crate::topology::entry::{Change, Entry, Placement};
use crate::topology::names::{self, SERVER_NAMED_PREFIX, strip_line_breaks};
use crate::topology::{Answer, Limit, QueueDeclaration, QueueEntry, QueueRole};

impl Registry {
    pub(super) fn declare_queue(
        &mut self,
        origin: Origin,
        mut declaration: QueueDeclaration,
    ) -> Result<Answer, Refusal> {
        declaration.name = strip_line_breaks(&declaration.name).into();
        // An export has the shared queues that a broker named, and they must import.
        if origin.shard.is_none() && declaration.name.starts_with(SERVER_NAMED_PREFIX) {
            names::check_length("name", &declaration.name)?;
        } else {
            names::check_new_name("queue", &declaration.name)?;
        }
        let vhost = self.catalog.vhost(origin.vhost)?;
        vhost.entry.complete(&mut declaration);
        let is_server_named = declaration.name.is_empty();
        if is_server_named {
            declaration.name = names::unguessable_name(SERVER_NAMED_PREFIX);
        }
        if let Some(queue) = vhost.queue(&declaration.name) {
            queue.check_owner(origin.connection)?;
            queue.check_equivalent(&declaration)?;
            return Ok(Answer::Queue { entry: queue.clone(), created: false });
        }
        let limit = vhost.entry.limit(Limit::MaxQueues);
        if let Some(limit) = limit.filter(|&limit| vhost.queues.len() as u64 >= limit) {
            return Err(Refusal::precondition_failed(format!(
                "cannot declare queue '{}': queue limit in vhost '{}' ({limit}) is reached",
                declaration.name, vhost.entry.name
            )));
        }
        let queue = self.new_queue(origin, QueueRole::Plain, declaration)?;
        if is_server_named && queue.settings().quorum {
            let text = "Cannot declare a server-named queue for type quorum";
            return Err(Refusal::precondition_failed(text));
        }
        Ok(self.create_queue(queue))
    }

    pub(super) fn declare_reply_queue(&mut self, origin: Origin) -> Result<Answer, Refusal> {
        let name = names::unguessable_name("amq.rabbitmq.reply-to.");
        let declaration =
            QueueDeclaration { name, exclusive: true, auto_delete: true, ..Default::default() };
        let queue = self.new_queue(origin, QueueRole::Reply, declaration)?;
        Ok(self.create_queue(queue))
    }

    /// The entry that would take the next id.
    pub(super) fn new_queue(
        &self,
        origin: Origin,
        role: QueueRole,
        declaration: QueueDeclaration,
    ) -> Result<QueueEntry, Refusal> {
        let owner = origin.connection.filter(|_| declaration.exclusive);
        if declaration.exclusive && owner.is_none() {
            return Err(Refusal::precondition_failed(
                "an exclusive queue needs a connection to own it",
            ));
        }
        let is_local = declaration.exclusive || declaration.auto_delete;
        let local = origin.shard.filter(|_| is_local);
        let log = local.map_or_else(|| self.catalog.emptiest_log(), |shard| LogId(shard.0));
        let placement =
            Placement { id: QueueId(self.next_id), log, shards: self.catalog.shards(), owner };
        QueueEntry::new(&self.catalog.vhost(origin.vhost)?.entry, placement, role, declaration)
    }

    pub(super) fn create_queue(&mut self, queue: QueueEntry) -> Answer {
        let entry = Arc::new(queue);
        self.create(Entry::Queue(entry.clone()));
        Answer::Queue { entry, created: true }
    }

    pub(super) fn delete_queue(&mut self, origin: Origin, id: QueueId, is_owing: bool) {
        let Some(queue) = self.catalog.queue(id) else { return };
        // A holder goes only with its exchange.
        if queue.vhost != origin.vhost || queue.is_holder() || queue.is_remnant() {
            return;
        }
        // Its messages can go on dying until its shard hears of this.
        if queue.is_stored() && (is_owing || queue.settings().dead_letter_exchange.is_some()) {
            let remnant = queue.remnant();
            self.delete(self.catalog.bindings_to(id.0).collect());
            self.replace(Entry::Queue(remnant.into()));
        } else {
            self.delete(vec![id.0]);
        }
    }

    /// Gives a queue another log, and with it perhaps another shard.
    pub fn relocate(&mut self, id: QueueId, log: LogId) {
        let Some(old) = self.catalog.queue(id) else { return };
        let mut queue = QueueEntry::clone(old);
        queue.log = log;
        queue.address = QueueAddress { shard: log.host(self.catalog.shards()), id };
        let bindings = self.catalog.bindings_to(id.0);
        let bindings: Vec<_> = bindings.map(|id| self.catalog.binding(id).clone()).collect();
        self.replace(Entry::Queue(queue.into()));
        // A router knows a binding's queue by its address.
        for old in bindings {
            let new = Entry::Binding(self.catalog.binding(old.id).clone());
            self.changes.push(Change::Replaced { old: Entry::Binding(old), new });
        }
    }

    /// If so, the queues stay where they are until the number of shards changes.
    pub fn set_balanced(&mut self, is_balanced: bool) {
        let shards = if is_balanced { self.catalog.shards() } else { 0 };
        if std::mem::replace(&mut self.catalog.balanced_shards, shards) != shards {
            self.changes.push(Change::Balanced(shards));
        }
    }

    /// Makes a plain durable queue, for an id that only a log knows.
    pub fn adopt_queue(&mut self, vhost: VhostId, id: QueueId, log: LogId, name: String) {
        assert!(self.catalog.get(id.0).is_none(), "an adopted id is free");
        self.next_id = self.next_id.max(id.0 + 1);
        if self.reserved_below < self.next_id {
            self.reserved_below = self.next_id;
            self.reserve_ids();
        }
        let placement = Placement { id, log, shards: self.catalog.shards(), owner: None };
        let declaration = QueueDeclaration { name, durable: true, ..Default::default() };
        let host = &self.catalog.vhost(vhost).expect("the caller made sure of it").entry;
        let queue = QueueEntry::new(host, placement, QueueRole::Plain, declaration);
        self.add(Entry::Queue(queue.expect("it has no arguments").into()));
    }
}
