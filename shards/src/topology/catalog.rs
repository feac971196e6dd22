//! Every entry of the topology, indexed so that no change has to scan. It knows no rules.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::entry::{BindingEntry, End, Entry};
use super::growth::weight;
use super::names::vhost_deleted;
use super::{Document, ExchangeEntry, QueueEntry, VhostEntry};
use crate::ids::{ConnectionId, LogId, QueueId, VhostId};
use crate::refusal::Refusal;

/// Orders queues by name, at one pointer each.
pub(super) struct Named(pub Arc<QueueEntry>);

impl Borrow<str> for Named {
    fn borrow(&self) -> &str {
        &self.0.name
    }
}

impl Ord for Named {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.name.cmp(&other.0.name)
    }
}

impl PartialOrd for Named {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Named {
    fn eq(&self, other: &Self) -> bool {
        self.0.name == other.0.name
    }
}

impl Eq for Named {}

pub(super) struct Vhost {
    pub entry: Arc<VhostEntry>,
    /// Only the plain ones.
    pub queues: BTreeSet<Named>,
    pub exchanges: BTreeMap<Arc<str>, Arc<ExchangeEntry>>,
}

impl Vhost {
    pub fn queue(&self, name: &str) -> Option<&Arc<QueueEntry>> {
        self.queues.get(name).map(|named| &named.0)
    }

    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueEntry>> {
        self.queues.iter().map(|named| &named.0)
    }
}

pub(super) struct Catalog {
    /// The highest id that a stored queue has had, even one that has been deleted since.
    pub newest_queue: u64,
    /// How many shards the queues were last spread over, or zero if that is not finished.
    pub balanced_shards: u16,
    /// The sum of its entries' [`weight`]s.
    pub weight_bytes: usize,
    entries: BTreeMap<u64, Entry>,
    vhosts: HashMap<VhostId, Vhost>,
    vhost_ids: BTreeMap<String, VhostId>,
    /// Above every virtual host that it has ever held.
    pub unused_vhost: VhostId,
    /// By kind and name.
    documents: BTreeMap<String, BTreeMap<String, Arc<Document>>>,
    queues_per_shard: Vec<usize>,
    owned: BTreeSet<(ConnectionId, u64)>,
    remnants: BTreeSet<(VhostId, u64)>,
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
            balanced_shards: 0,
            weight_bytes: 0,
            entries: BTreeMap::new(),
            vhosts: HashMap::default(),
            vhost_ids: BTreeMap::new(),
            unused_vhost: VhostId(0),
            documents: BTreeMap::new(),
            queues_per_shard: vec![0; shards.into()],
            owned: BTreeSet::new(),
            remnants: BTreeSet::new(),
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

    /// By name.
    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.vhost_ids.values().map(|id| &self.vhosts[id])
    }

    pub fn vhost_id(&self, name: &str) -> Option<VhostId> {
        self.vhost_ids.get(name).copied()
    }

    pub fn vhost(&self, id: VhostId) -> Result<&Vhost, Refusal> {
        self.vhosts.get(&id).ok_or_else(vhost_deleted)
    }

    /// A virtual host's queues, exchanges and documents, some twice, and no holders.
    pub fn contents(&self, id: VhostId) -> impl Iterator<Item = u64> {
        let vhost = &self.vhosts[&id];
        let owned = self.owned.iter().filter_map(|&(_, queue)| self.queue(QueueId(queue)));
        let queues = vhost.queues().chain(owned.filter(move |queue| queue.vhost == id));
        let documents = self.documents.values().flat_map(BTreeMap::values);
        (queues.map(|queue| queue.address.id.0))
            .chain(paired_with(&self.remnants, id))
            .chain(vhost.exchanges.values().map(|exchange| exchange.id))
            .chain(documents.filter(move |it| it.vhost == Some(id)).map(|it| it.id))
    }

    pub fn documents<'a>(
        &'a self,
        kind: &str,
    ) -> impl Iterator<Item = &'a Arc<Document>> + use<'a> {
        self.documents.get(kind).map(BTreeMap::values).unwrap_or_default()
    }

    pub fn document(&self, kind: &str, name: &str) -> Option<&Arc<Document>> {
        self.documents.get(kind)?.get(name)
    }

    pub fn binding(&self, id: u64) -> &Arc<BindingEntry> {
        let Some(Entry::Binding(binding)) = self.get(id) else { panic!("{id} is no binding") };
        binding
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
        self.weight_bytes += weight(&entry, self.shards());
        match &entry {
            Entry::Vhost(entry) => {
                let (queues, exchanges) = Default::default();
                self.vhosts.insert(entry.vhost, Vhost { entry: entry.clone(), queues, exchanges });
                self.vhost_ids.insert(entry.name.clone(), entry.vhost);
                self.unused_vhost = self.unused_vhost.max(VhostId(entry.vhost.0 + 1));
            }
            Entry::Document(document) => {
                let of_kind = self.documents.entry(document.kind.clone()).or_default();
                of_kind.insert(document.name.clone(), document.clone());
            }
            Entry::Queue(queue) => {
                if queue.is_plain() {
                    self.vhost_mut(queue.vhost).queues.insert(Named(queue.clone()));
                }
                self.queues_per_shard[queue.address.shard.index()] += 1;
                self.owned.extend(queue.owner.map(|owner| (owner, id)));
                self.remnants.extend(queue.is_remnant().then_some((queue.vhost, id)));
                if queue.is_stored() {
                    self.newest_queue = self.newest_queue.max(id);
                }
            }
            Entry::Exchange(exchange) => {
                let exchanges = &mut self.vhost_mut(exchange.vhost).exchanges;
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
        self.weight_bytes -= weight(&entry, self.shards());
        match &entry {
            Entry::Vhost(entry) => {
                self.vhosts.remove(&entry.vhost);
                self.vhost_ids.remove(&entry.name);
            }
            Entry::Document(document) => {
                let of_kind = self.documents.get_mut(&document.kind);
                of_kind.expect("every document is indexed").remove(&document.name);
            }
            Entry::Queue(queue) => {
                if queue.is_plain() {
                    self.vhost_mut(queue.vhost).queues.remove(&*queue.name);
                }
                self.queues_per_shard[queue.address.shard.index()] -= 1;
                if let Some(owner) = queue.owner {
                    self.owned.remove(&(owner, id));
                }
                self.remnants.remove(&(queue.vhost, id));
            }
            Entry::Exchange(exchange) => {
                self.vhost_mut(exchange.vhost).exchanges.remove(&exchange.name);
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

    /// Puts `new` in the place of the entry with its id, which it returns.
    pub fn replace(&mut self, new: Entry) -> Entry {
        let id = new.id();
        if let Entry::Vhost(entry) = &new {
            self.vhost_mut(entry.vhost).entry = entry.clone();
            return self.entries.insert(id, new).expect("it replaces one");
        }
        let old = self.remove(id).expect("it replaces one");
        // An exchange's bindings keep its old entry, of which they use only what cannot change.
        if let Entry::Queue(queue) = &new {
            for binding in self.bindings_to(id).collect::<Vec<_>>() {
                if let Some(Entry::Binding(mut binding)) = self.remove(binding) {
                    Arc::make_mut(&mut binding).destination = End::Queue(queue.clone());
                    self.insert(Entry::Binding(binding));
                }
            }
        }
        self.insert(new);
        old
    }

    fn vhost_mut(&mut self, id: VhostId) -> &mut Vhost {
        self.vhosts.get_mut(&id).expect("an entry exists only while its virtual host does")
    }
}

fn paired_with<K: Ord + Copy>(pairs: &BTreeSet<(K, u64)>, key: K) -> impl Iterator<Item = u64> {
    pairs.range((key, 0)..=(key, u64::MAX)).map(|&(_, id)| id)
}
