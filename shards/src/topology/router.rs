//! One shard's index of the topology, and a message's walk through its exchanges.

use std::cell::Cell;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::entry::{BindingEntry, End, Entry};
use super::names::{QueueNames, Resource, vhost_deleted};
use super::{ExchangeEntry, QueueEntry, VhostEntry};
use crate::ids::{QueueAddress, QueueId, VhostId};
use crate::refusal::Refusal;
use crate::routing::{Found, Index, RouteMode, Routed, Rule, Scratch, Subject, Target, delay_ms};

struct Vhost {
    entry: Arc<VhostEntry>,
    queues: QueueNames,
    /// Places in [`Router::exchanges`].
    exchanges: HashMap<Box<[u8]>, usize>,
}

impl Vhost {
    #[inline]
    fn exchange_slot(&self, name: &[u8]) -> Result<usize, Refusal> {
        let missing = || Resource::exchange(name, &self.entry.name).not_found();
        self.exchanges.get(name).copied().ok_or_else(missing)
    }
}

struct Exchange {
    entry: Arc<ExchangeEntry>,
    index: Index,
    holder: Option<QueueAddress>,
    /// The last pass that it routed, which is what ends cycles.
    visited_in: Cell<u64>,
}

impl Exchange {
    #[inline]
    fn route(
        &self,
        subject: Subject,
        mode: RouteMode,
        scratch: &mut Scratch,
        found: &mut Found,
    ) -> Routed {
        if let Some(holder) = self.holder
            && mode != RouteMode::Due
        {
            let Some(headers) = subject.headers else { return Routed::NeedsHeaders };
            if delay_ms(headers).is_some() {
                found.add(Target::Queue(holder));
                return Routed::Done;
            }
        }
        self.index.route(subject, scratch, found)
    }
}

#[derive(Default)]
struct Vhosts(HashMap<VhostId, Vhost>);

impl Vhosts {
    /// A connection or a queue may outlive its virtual host for a moment.
    #[inline]
    fn get(&self, id: VhostId) -> Result<&Vhost, Refusal> {
        self.0.get(&id).ok_or_else(vhost_deleted)
    }

    fn get_mut(&mut self, id: VhostId) -> &mut Vhost {
        self.0.get_mut(&id).expect("an entry changes only while its virtual host exists")
    }
}

#[derive(Default)]
pub(super) struct Router {
    vhost_ids: HashMap<Box<str>, VhostId>,
    vhosts: Vhosts,
    exchanges: Slab<Exchange>,
    holders: HashMap<QueueId, QueueAddress>,
    /// Counts the messages routed.
    pass: u64,
    reached_exchanges: Vec<usize>,
    scratch: Scratch,
}

impl Router {
    pub fn vhost(&self, name: &str) -> Option<VhostId> {
        self.vhost_ids.get(name).copied()
    }

    pub fn vhost_entry(&self, vhost: VhostId) -> Option<&Arc<VhostEntry>> {
        Some(&self.vhosts.0.get(&vhost)?.entry)
    }

    pub fn queue(&self, vhost: VhostId, name: &[u8]) -> Result<&Arc<QueueEntry>, Refusal> {
        let vhost = self.vhosts.get(vhost)?;
        vhost.queues.get(name).ok_or_else(|| Resource::queue(name, &vhost.entry.name).not_found())
    }

    pub fn exchange(&self, vhost: VhostId, name: &[u8]) -> Result<&Arc<ExchangeEntry>, Refusal> {
        Ok(&self.exchanges[self.vhosts.get(vhost)?.exchange_slot(name)?].entry)
    }

    pub fn route(
        &mut self,
        vhost: VhostId,
        exchange: &[u8],
        subject: Subject,
        mode: RouteMode,
        queues: &mut Vec<QueueAddress>,
    ) -> Result<Routed, Refusal> {
        self.pass += 1;
        let vhost = self.vhosts.get(vhost)?;
        let mut found = Found::new(queues, &mut self.reached_exchanges, self.pass);
        if exchange.is_empty() {
            subject.for_each_key(|key| {
                if let Some(queue) = vhost.queues.get(key) {
                    found.add(Target::Queue(queue.address));
                }
            });
            found.finish();
            return Ok(Routed::Done);
        }
        let first = vhost.exchange_slot(exchange)?;
        if mode == RouteMode::Publish {
            self.exchanges[first].entry.check_public()?;
        }
        let mut next = Some(first);
        while let Some(slot) = next.take().or_else(|| found.next_exchange()) {
            let exchange = &self.exchanges[slot];
            if !found.first_visit(&exchange.visited_in) {
                continue;
            }
            let matches = found.matches();
            if exchange.route(subject, mode, &mut self.scratch, &mut found) == Routed::NeedsHeaders
            {
                queues.clear();
                return Ok(Routed::NeedsHeaders);
            }
            if found.matches() == matches
                && let Some(alternate) = &exchange.entry.alternate
            {
                next = vhost.exchanges.get(alternate.as_bytes()).copied();
            }
        }
        found.finish();
        Ok(Routed::Done)
    }

    pub fn add(&mut self, entry: &Entry) {
        match entry {
            Entry::Vhost(entry) => {
                self.vhost_ids.insert(entry.name.as_str().into(), entry.vhost);
                let (queues, exchanges) = Default::default();
                self.vhosts
                    .0
                    .insert(entry.vhost, Vhost { entry: entry.clone(), queues, exchanges });
            }
            Entry::Queue(queue) if queue.is_holder() => {
                self.holders.insert(queue.address.id, queue.address);
            }
            Entry::Queue(queue) => self.vhosts.get_mut(queue.vhost).queues.insert(queue),
            Entry::Exchange(entry) => {
                let slot = self.exchanges.insert(Exchange {
                    entry: entry.clone(),
                    index: Index::new(&entry.matching),
                    holder: entry.holder.map(|holder| self.holders[&holder]),
                    visited_in: Cell::new(0),
                });
                self.vhosts
                    .get_mut(entry.vhost)
                    .exchanges
                    .insert(entry.name.as_bytes().into(), slot);
            }
            Entry::Binding(binding) => {
                let (index, rule) = self.rule(binding);
                index.bind(&rule);
            }
            Entry::Document(_) => {}
        }
    }

    pub fn remove(&mut self, entry: &Entry) {
        match entry {
            Entry::Vhost(entry) => {
                self.vhost_ids.remove(entry.name.as_str());
                self.vhosts.0.remove(&entry.vhost);
            }
            Entry::Queue(queue) if queue.is_holder() => {
                self.holders.remove(&queue.address.id);
            }
            Entry::Queue(queue) => self.vhosts.get_mut(queue.vhost).queues.remove(queue),
            Entry::Exchange(entry) => {
                let slot = self.vhosts.get_mut(entry.vhost).exchanges.remove(entry.name.as_bytes());
                self.exchanges.remove(slot.expect("the exchange was added"));
            }
            Entry::Binding(binding) => {
                let (index, rule) = self.rule(binding);
                index.unbind(&rule);
            }
            Entry::Document(_) => {}
        }
    }

    pub fn replace(&mut self, old: &Entry, new: &Entry) {
        match new {
            Entry::Vhost(entry) => self.vhosts.get_mut(entry.vhost).entry = entry.clone(),
            Entry::Exchange(entry) => {
                let slot = self.vhosts.get_mut(entry.vhost).exchanges[entry.name.as_bytes()];
                self.exchanges[slot].entry = entry.clone();
            }
            _ => {
                self.remove(old);
                self.add(new);
            }
        }
    }

    /// The index that a binding belongs in, and its form there.
    fn rule<'a>(&mut self, binding: &'a BindingEntry) -> (&mut Index, Rule<'a>) {
        let slots = &self.vhosts.get_mut(binding.source.vhost).exchanges;
        let slot = |exchange: &ExchangeEntry| slots[exchange.name.as_bytes()];
        let (target, target_name) = match &binding.destination {
            End::Queue(queue) => (Target::Queue(queue.address), &*queue.name),
            End::Exchange(exchange) => (Target::Exchange(slot(exchange)), &*exchange.name),
        };
        let BindingEntry { id, key, arguments, .. } = binding;
        let rule = Rule { id: *id, key, arguments, target, target_name };
        (&mut self.exchanges[slot(&binding.source)].index, rule)
    }
}
