//! The last report of every queue, and the totals by shard and by virtual host.
//!
//! Totals follow each report by its difference from the last, so no request sums over queues.
//! What a deleted queue has counted stays in them.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use leveret_shards::counters::{
    ClientCounters, Life, LogFigures, QueueCounters, QueueLevels, QueueReport, Report,
};
use leveret_shards::figures;
use leveret_shards::ids::{QueueId, ShardId, VhostId};
use leveret_shards::topology::{QueueEntry, QueueRole};
use slab::Slab;

use super::history::History;
use crate::metered::{Metered, PERIOD_MS};

figures! {
    pub struct QueueFigures {
        pub counters: QueueCounters,
        pub levels: QueueLevels,
    }

    pub struct Totals {
        /// Of hidden queues too, but for their consumers.
        pub queues: QueueFigures,
        /// Without the hidden ones.
        pub queue_count: u64,
        pub clients: ClientCounters,
    }

    /// What a shard has apart from its totals.
    pub struct Machinery {
        pub busy_ns: u64,
        pub memory_bytes: u64,
        pub logs: LogFigures,
    }
}

impl Totals {
    pub fn connections(&self) -> u64 {
        let clients = &self.clients;
        (clients.connections_opened + clients.connections_arrived)
            .saturating_sub(clients.connections_closed + clients.connections_left)
    }

    /// Not for one shard, since a channel may close where it did not open.
    pub fn channels(&self) -> u64 {
        self.clients.channels_opened.saturating_sub(self.clients.channels_closed)
    }
}

pub struct ShardReport {
    pub report: Report,
    pub memory_bytes: u64,
    pub is_disk_nearly_full: bool,
}

pub struct QueueRow {
    pub definition: Arc<QueueEntry>,
    pub figures: Metered<QueueFigures>,
    pub active_ms: u64,
    pub shard: ShardId,
    serial: u64,
    is_listed: bool,
}

impl QueueRow {
    /// For a queue that the mirror does not have.
    pub fn blank(definition: Arc<QueueEntry>) -> Self {
        let (shard, figures) = (definition.address.shard, Metered::default());
        Self { definition, figures, active_ms: 0, shard, serial: 0, is_listed: false }
    }

    /// Its part of the totals that are no counters.
    fn share(&self) -> Totals {
        let mut levels = self.figures.value().levels;
        levels.consumers *= u32::from(self.is_listed);
        let queues = QueueFigures { levels, ..Default::default() };
        Totals { queues, queue_count: self.is_listed.into(), ..Default::default() }
    }
}

#[derive(Default)]
pub struct ShardRow {
    pub totals: Metered<Totals>,
    pub machinery: Metered<Machinery>,
}

#[derive(Default)]
struct VhostRow {
    totals: Metered<Totals>,
    /// The listed queues, with their places in [`Mirror::rows`].
    names: BTreeMap<Arc<str>, usize>,
    /// The hidden ones too.
    row_count: usize,
}

pub struct Mirror {
    pub broker: Metered<Totals>,
    pub shards: Vec<ShardRow>,
    pub history: History<Totals>,
    pub is_disk_nearly_full: bool,
    /// The time of the last report, held back until its period has ended with a complete round.
    pub now_ms: u64,
    vhosts: HashMap<VhostId, VhostRow>,
    rows: Slab<QueueRow>,
    places: HashMap<QueueId, usize>,
    holders: HashSet<usize>,
    /// The rows whose rates may not be zero.
    moving: HashSet<usize>,
}

impl Mirror {
    pub fn new(shards: usize, now_ms: u64) -> Self {
        Self {
            broker: Metered::default(),
            shards: (0..shards).map(|_| ShardRow::default()).collect(),
            history: History::default(),
            is_disk_nearly_full: false,
            now_ms,
            vhosts: HashMap::default(),
            rows: Slab::new(),
            places: HashMap::default(),
            holders: HashSet::default(),
            moving: HashSet::default(),
        }
    }

    pub fn queue(&self, id: QueueId) -> Option<&QueueRow> {
        Some(&self.rows[*self.places.get(&id)?])
    }

    /// The listed ones, by name.
    pub fn queues(&self, vhost: VhostId) -> impl ExactSizeIterator<Item = (&str, &QueueRow)> {
        let names = self.vhosts.get(&vhost).map(|vhost| vhost.names.iter()).unwrap_or_default();
        names.map(|(name, place)| (&**name, &self.rows[*place]))
    }

    /// The queues in which the messages of delayed exchanges wait.
    pub fn holders(&self) -> impl Iterator<Item = &QueueRow> {
        self.holders.iter().map(|place| &self.rows[*place])
    }

    pub fn vhost(&self, vhost: VhostId) -> Option<&Metered<Totals>> {
        self.vhosts.get(&vhost).map(|vhost| &vhost.totals)
    }

    /// Takes one report from each shard.
    pub fn absorb(
        &mut self,
        reports: Vec<ShardReport>,
        busy_ns: impl Fn(ShardId) -> u64,
        now_ms: u64,
    ) {
        self.now_ms = now_ms.min((self.now_ms / PERIOD_MS + 1) * PERIOD_MS - 1);
        let mut ended = Vec::new();
        for (shard, from) in (0..).map(ShardId).zip(reports) {
            let ShardReport { report, memory_bytes, is_disk_nearly_full } = from;
            self.is_disk_nearly_full = is_disk_nearly_full;
            *self.shards[shard.index()].machinery.edit(self.now_ms) =
                Machinery { busy_ns: busy_ns(shard), memory_bytes, logs: report.logs };
            for (vhost, increase) in report.increases {
                let queues =
                    QueueFigures { counters: increase.fleeting_queues, ..Default::default() };
                let added = Totals { queues, queue_count: 0, clients: increase.clients };
                self.change_totals(shard, vhost, |totals| *totals += added);
            }
            for queue in report.queues {
                ended.extend((queue.life == Life::Ended).then_some(queue.definition.address.id));
                self.update(shard, queue);
            }
        }
        // Only now, since the shard that a queue has left may tell of it after its new one.
        ended.into_iter().for_each(|id| self.remove(id));
    }

    /// Call it after a complete round.
    pub fn end_period(&mut self, now_ms: u64, exists: impl Fn(VhostId) -> bool) {
        self.now_ms = now_ms;
        self.history.record(now_ms - now_ms % PERIOD_MS, self.broker.value());
        self.moving.retain(|place| !self.rows[*place].figures.rest(now_ms));
        self.moving.shrink_to(2 * self.moving.len());
        self.vhosts.retain(|id, vhost| vhost.row_count > 0 || exists(*id));
    }

    fn update(&mut self, shard: ShardId, report: QueueReport) {
        let QueueReport { definition, serial, counters, levels, active_ms, life } = report;
        let (vhost, place) = (definition.vhost, self.place_of(&definition));
        let row = &mut self.rows[place];
        if serial < row.serial {
            return;
        }
        let (old, old_share, old_shard) = (row.figures.value(), row.share(), row.shard);
        let figures = QueueFigures { counters, levels };
        if figures != old && row.serial == 0 && counters == old.counters {
            // A backlog that was found at the start did not arrive just now.
            row.figures = Metered::steady(figures);
        } else if figures != old {
            if row.figures.is_at_rest() {
                self.moving.insert(place);
            }
            *row.figures.edit(self.now_ms) = figures;
        }
        let was_listed = row.is_listed;
        row.is_listed = life == Life::Declared && definition.is_plain();
        (row.definition, row.serial, row.active_ms, row.shard) =
            (definition, serial, active_ms, shard);
        let mut added = row.share();
        added.queues.counters = counters;
        added.queues.counters -= old.counters;
        match (was_listed, row.is_listed) {
            (false, true) => self.list(place),
            (true, false) => self.unlist(place),
            _ => {}
        }
        self.change_totals(old_shard, vhost, |totals| *totals -= old_share);
        self.change_totals(shard, vhost, |totals| *totals += added);
    }

    fn place_of(&mut self, definition: &Arc<QueueEntry>) -> usize {
        *self.places.entry(definition.address.id).or_insert_with(|| {
            let place = self.rows.insert(QueueRow::blank(definition.clone()));
            self.vhosts.entry(definition.vhost).or_default().row_count += 1;
            if matches!(definition.role, QueueRole::Delay { .. }) {
                self.holders.insert(place);
            }
            place
        })
    }

    /// The news of a queue can come before the news that its namesake is deleted.
    fn list(&mut self, place: usize) {
        let definition = &self.rows[place].definition;
        let names = &mut self.vhosts.entry(definition.vhost).or_default().names;
        let listed = names.entry(definition.name.clone()).or_insert(place);
        if self.rows[*listed].definition.address.id < definition.address.id {
            *listed = place;
        }
    }

    fn unlist(&mut self, place: usize) {
        let definition = &self.rows[place].definition;
        let names = &mut self.vhosts.entry(definition.vhost).or_default().names;
        if names.get(&definition.name) == Some(&place) {
            names.remove(&definition.name);
        }
    }

    fn remove(&mut self, id: QueueId) {
        let place = self.places.remove(&id).expect("its last report has just been taken");
        let row = self.rows.remove(place);
        self.holders.remove(&place);
        self.moving.remove(&place);
        self.vhosts.entry(row.definition.vhost).or_default().row_count -= 1;
        self.change_totals(row.shard, row.definition.vhost, |totals| *totals -= row.share());
    }

    fn change_totals(&mut self, shard: ShardId, vhost: VhostId, change: impl Fn(&mut Totals)) {
        change(self.broker.edit(self.now_ms));
        change(self.shards[shard.index()].totals.edit(self.now_ms));
        change(self.vhosts.entry(vhost).or_default().totals.edit(self.now_ms));
    }
}
