//! The authority on the topology: it judges each request, and records the changes that follow.
//!
//! A refused request changes nothing.

use std::sync::Arc;

use super::catalog::Catalog;
use super::entry::{BindingEntry, Change, End, Entry, Placement};
use super::names::{
    self, RESERVED_PREFIX, Resource, SERVER_NAMED_PREFIX, check_not_default, strip_line_breaks,
};
use super::{
    Answer, Binding, Destination, ExchangeDeclaration, ExchangeEntry, ExchangeKind, Limit,
    QueueDeclaration, QueueEntry, QueueRole, Request, VhostDetails, VhostEntry,
};
use crate::ids::{ConnectionId, LogId, QueueAddress, QueueId, ShardId, VhostId};
use crate::refusal::{Refusal, RefusalKind};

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
        Savepoint { next_id, reserved_below, changes: self.changes.len() }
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

    pub fn handle(&mut self, origin: Origin, request: Request) -> Result<Answer, Refusal> {
        match request {
            Request::DeclareQueue(declaration) => return self.declare_queue(origin, declaration),
            Request::DeclareReplyQueue => {
                let name = names::unguessable_name("amq.rabbitmq.reply-to.");
                let declaration = QueueDeclaration {
                    name,
                    exclusive: true,
                    auto_delete: true,
                    ..Default::default()
                };
                let queue = self.new_queue(origin, QueueRole::Reply, declaration)?;
                return Ok(self.create_queue(queue));
            }
            Request::DeleteQueue(id) => self.delete_queue(origin, id, false),
            Request::DeleteOwingQueue(id) => self.delete_queue(origin, id, true),
            Request::DeleteRemnant(id) => {
                let remnant = self.catalog.queue(id).filter(|queue| queue.is_remnant());
                self.delete(remnant.map(|_| id.0).into_iter().collect());
            }
            Request::RelocateQueue(id, log) => self.relocate(id, log),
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

    fn declare_queue(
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

    /// The entry that would take the next id.
    fn new_queue(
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

    fn create_queue(&mut self, queue: QueueEntry) -> Answer {
        let entry = Arc::new(queue);
        self.create(Entry::Queue(entry.clone()));
        Answer::Queue { entry, created: true }
    }

    fn delete_queue(&mut self, origin: Origin, id: QueueId, is_owing: bool) {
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

    fn declare_exchange(
        &mut self,
        origin: Origin,
        mut declaration: ExchangeDeclaration,
    ) -> Result<(), Refusal> {
        declaration.name = strip_line_breaks(&declaration.name).into();
        check_not_default(&declaration.name)?;
        let vhost = self.catalog.vhost(origin.vhost)?;
        if let Some(exchange) = vhost.exchanges.get(&*declaration.name) {
            return exchange.check_equivalent(&declaration);
        }
        names::check_new_name("exchange", &declaration.name)?;
        let holder = (declaration.kind == ExchangeKind::Delayed).then_some(QueueId(self.next_id));
        let id = self.next_id + u64::from(holder.is_some());
        let exchange = ExchangeEntry::new(&vhost.entry, id, holder, declaration)?;
        if holder.is_some() {
            let name = exchange.name.to_string();
            let declaration =
                QueueDeclaration { name, durable: exchange.durable, ..Default::default() };
            let role = QueueRole::Delay { exchange: exchange.name.clone() };
            self.create_queue(self.new_queue(origin, role, declaration)?);
        }
        self.create(Entry::Exchange(exchange.into()));
        Ok(())
    }

    fn delete_exchange(
        &mut self,
        origin: Origin,
        name: &str,
        if_unused: bool,
    ) -> Result<(), Refusal> {
        check_not_default(name)?;
        let vhost = self.catalog.vhost(origin.vhost)?;
        let resource = Resource::exchange(name, &vhost.entry.name);
        if name.starts_with(RESERVED_PREFIX) {
            return Err(Refusal::access_refused(format!(
                "deletion of system {resource} not allowed"
            )));
        }
        let Some(exchange) = vhost.exchanges.get(name) else { return Ok(()) };
        if if_unused && self.is_in_use(exchange) {
            return Err(Refusal::precondition_failed(format!("{resource} in use")));
        }
        self.delete(vec![exchange.id]);
        Ok(())
    }

    fn bind(&mut self, origin: Origin, binding: Binding) -> Result<(), Refusal> {
        let binding = self.new_binding(origin, binding)?;
        names::check_length("binding key", &binding.key)?;
        binding.source.matching.check_binding(&binding.key, &binding.arguments)?;
        if self.catalog.find_binding(&binding).is_none() {
            self.create(Entry::Binding(binding.into()));
        }
        Ok(())
    }

    fn unbind(&mut self, origin: Origin, binding: Binding) -> Result<(), Refusal> {
        match self.new_binding(origin, binding) {
            Ok(binding) => self.delete(self.catalog.find_binding(&binding).into_iter().collect()),
            Err(refusal) if refusal.kind == RefusalKind::NotFound => {}
            Err(refusal) => return Err(refusal),
        }
        Ok(())
    }

    fn list_bindings(&self, origin: Origin, like: Binding) -> Result<Answer, Refusal> {
        let like = match self.new_binding(origin, like) {
            Err(refusal) if refusal.kind == RefusalKind::NotFound => {
                return Ok(Answer::Bindings(Vec::new()));
            }
            like => like?,
        };
        let arguments = |id| match self.catalog.get(id)? {
            Entry::Binding(it) if it.source.id == like.source.id && it.key == like.key => {
                Some(it.arguments.clone())
            }
            _ => None,
        };
        Ok(Answer::Bindings(
            self.catalog.bindings_to(like.destination.id()).filter_map(arguments).collect(),
        ))
    }

    /// The entry that would take the next id.
    fn new_binding(&self, origin: Origin, binding: Binding) -> Result<BindingEntry, Refusal> {
        let vhost = self.catalog.vhost(origin.vhost)?;
        let exchange = |name: &str| {
            let missing = || Resource::exchange(name, &vhost.entry.name).not_found();
            vhost.exchanges.get(name).cloned().ok_or_else(missing)
        };
        let source = strip_line_breaks(&binding.source);
        check_not_default(&source)?;
        // Refusals of access come first, then a missing source, then a missing destination.
        let destination = match &binding.destination {
            Destination::Exchange(name) => {
                let name = strip_line_breaks(name);
                check_not_default(&name)?;
                exchange(&name).map(End::Exchange)
            }
            Destination::Queue(name) => {
                let name = strip_line_breaks(name);
                match vhost.queue(&name) {
                    Some(queue) => {
                        queue.check_owner(origin.connection)?;
                        Ok(End::Queue(queue.clone()))
                    }
                    None => Err(Resource::queue(&*name, &vhost.entry.name).not_found()),
                }
            }
        };
        Ok(BindingEntry::new(
            self.next_id,
            exchange(&source)?,
            destination?,
            binding.key,
            binding.arguments,
        ))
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
