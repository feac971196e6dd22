//! Every entry of the topology, indexed so that no change has to scan. It knows no rules.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::entry::{BindingEntry, Entry, VhostEntry};
use super::names::QueueNames;
use super::{ExchangeEntry, QueueEntry};
use crate::ids::{ConnectionId, LogId, QueueId, VhostId};

pub(super) struct Vhost {
    pub entry: Arc<VhostEntry>,
    pub queues: QueueNames,
    pub exchanges: HashMap<Arc<str>, Arc<ExchangeEntry>>,
}

pub(super) struct Catalog {
    /// The highest id that a stored queue has had, even one that has been deleted since.
    pub newest_queue: u64,
    entries: BTreeMap<u64, Entry>,
    vhosts: Vec<Vhost>,
    queues_per_shard: Vec<usize>,
    owned: BTreeSet<(ConnectionId, u64)>,
    /// By [`BindingEntry::identity`].
    bindings: HashTable<Arc<BindingEntry>>,
    hasher: RandomState,
    /// Pairs of a source's id and a binding's.
    outgoing: BTreeSet<(u64, u64)>,
    /// Pairs of a destination's id and a binding's.
    incoming: BTreeSet<(u64, u64)>,
}

impl Catalog {
    pub fn new(shards: u16) -> Self {
        Self {
            newest_queue: 0,
            entries: BTreeMap::new(),
            vhosts: Vec::new(),
            queues_per_shard: vec![0; shards.into()],
            owned: BTreeSet::new(),
            bindings: HashTable::new(),
            hasher: RandomState::default(),
            outgoing: BTreeSet::new(),
            incoming: BTreeSet::new(),
        }
    }

    pub fn shards(&self) -> u16 {
        self.queues_per_shard.len() as u16
    }

    /// Oldest first, so each comes after all that it refers to.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// Oldest first.
    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueEntry>> {
        self.entries().filter_map(|entry| match entry {
            Entry::Queue(queue) => Some(queue),
            _ => None,
        })
    }

    pub fn get(&self, id: u64) -> Option<&Entry> {
        self.entries.get(&id)
    }

    pub fn vhosts(&self) -> &[Vhost] {
        &self.vhosts
    }

    pub fn vhost(&self, id: VhostId) -> &Vhost {
        &self.vhosts[id.0 as usize]
    }

    pub fn queue(&self, id: QueueId) -> Option<&Arc<QueueEntry>> {
        match self.get(id.0)? {
            Entry::Queue(queue) => Some(queue),
            _ => None,
        }
    }

    /// The log of the shard with the fewest queues.
    pub fn emptiest_log(&self) -> LogId {
        let shard =
            (0..self.shards()).min_by_key(|&shard| self.queues_per_shard[usize::from(shard)]);
        LogId(shard.expect("there is a shard"))
    }

    pub fn owned_by(&self, connection: ConnectionId) -> impl Iterator<Item = u64> {
        paired_with(&self.owned, connection)
    }

    pub fn bindings_from(&self, source: u64) -> impl Iterator<Item = u64> {
        paired_with(&self.outgoing, source)
    }

    pub fn bindings_to(&self, destination: u64) -> impl Iterator<Item = u64> {
        paired_with(&self.incoming, destination)
    }

    /// The id of the binding that means the same as this one.
    pub fn find_binding(&self, binding: &BindingEntry) -> Option<u64> {
        let identity = binding.identity();
        let found = self
            .bindings
            .find(self.hasher.hash_one(identity), |other| other.identity() == identity);
        found.map(|found| found.id)
    }

    pub fn insert(&mut self, entry: Entry) {
        let id = entry.id();
        match &entry {
            Entry::Vhost(entry) => self.vhosts.push(Vhost {
                entry: entry.clone(),
                queues: QueueNames::default(),
                exchanges: HashMap::default(),
            }),
            Entry::Queue(queue) => {
                self.vhosts[queue.vhost.0 as usize].queues.insert(queue);
                self.queues_per_shard[queue.address.shard.index()] += 1;
                self.owned.extend(queue.owner.map(|owner| (owner, id)));
                if queue.is_stored() {
                    self.newest_queue = self.newest_queue.max(id);
                }
            }
            Entry::Exchange(exchange) => {
                let exchanges = &mut self.vhosts[exchange.vhost.0 as usize].exchanges;
                exchanges.insert(exchange.name.clone(), exchange.clone());
            }
            Entry::Binding(binding) => {
                let hash = |binding: &Arc<BindingEntry>| self.hasher.hash_one(binding.identity());
                self.bindings.insert_unique(hash(binding), binding.clone(), hash);
                self.outgoing.insert((binding.source.id, id));
                self.incoming.insert((binding.destination.id(), id));
            }
        }
        self.entries.insert(id, entry);
    }

    pub fn remove(&mut self, id: u64) -> Option<Entry> {
        let entry = self.entries.remove(&id)?;
        match &entry {
            Entry::Vhost(_) => unreachable!("no request removes a virtual host"),
            Entry::Queue(queue) => {
                self.vhosts[queue.vhost.0 as usize].queues.remove(queue);
                self.queues_per_shard[queue.address.shard.index()] -= 1;
                if let Some(owner) = queue.owner {
                    self.owned.remove(&(owner, id));
                }
            }
            Entry::Exchange(exchange) => {
                self.vhosts[exchange.vhost.0 as usize].exchanges.remove(&exchange.name);
            }
            Entry::Binding(binding) => {
                let hash = self.hasher.hash_one(binding.identity());
                let found = self.bindings.find_entry(hash, |other| other.id == id);
                found.expect("every binding is indexed").remove();
                self.outgoing.remove(&(binding.source.id, id));
                self.incoming.remove(&(binding.destination.id(), id));
            }
        }
        Some(entry)
    }
}

fn paired_with<K: Ord + Copy>(pairs: &BTreeSet<(K, u64)>, key: K) -> impl Iterator<Item = u64> {
    pairs.range((key, 0)..=(key, u64::MAX)).map(|&(_, id)| id)
}
