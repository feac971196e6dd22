//! The way in for threads that are no shard.
//!
//! An operator may keep the registry for long. Meanwhile shards leave their requests at the gate
//! and go on with their messages, and the operator judges those before it lets go.

use std::sync::atomic::Ordering;
use std::sync::{Arc, RwLockReadGuard};
use std::thread;
use std::time::Duration;

use super::board::{Asker, Outcome};
use super::edit::{Applying, Document, Edit, Refused, Verdict};
use super::entry::{Change, Entry};
use super::registry::Origin;
use super::view::{Directory, View};
use super::{QueueEntry, Request, Topology, VhostEntry, Writer, batch, lock};
use crate::ids::VhostId;

/// The requests that wait for an operator, or `None` while there is no operator.
pub(super) type Gate = Option<Vec<(Origin, Request, u64)>>;

impl Topology {
    /// Makes all of the edits or none. They are judged before it returns, which takes time in
    /// proportion to their number, and to that of the queues if one is to a policy.
    pub fn apply(&self, edits: Vec<Edit>) -> Applying {
        let (report, verdict) = flume::bounded(1);
        self.hold(|writer| {
            let from_ms = self.now_ms() + 1;
            let verdict = match writer.check_open() {
                Ok(()) => writer.judge_batch(edits, from_ms),
                Err(refusal) => Err(vec![Refused { index: 0, refusal }]),
            };
            let changes = writer.registry.take_changes();
            // So that what is published after the verdict bears a time under the new TTL.
            if changes.iter().any(|it| matches!(it, Change::Replaced { new: Entry::Queue(_), .. }))
            {
                thread::sleep(Duration::from_millis(from_ms.saturating_sub(self.now_ms())));
            }
            let mut directory = self.shared.directory.write().expect("a panic ends the process");
            changes.iter().for_each(|change| directory.follow(change));
            drop(directory);
            self.dispatch(writer, Outcome { changes, asker: Asker::Operator { report, verdict } });
        });
        Applying(verdict)
    }

    /// What [`Self::apply`] would refuse. Nothing changes.
    pub fn check(&self, edits: Vec<Edit>) -> Vec<Refused> {
        self.hold(|writer| {
            let savepoint = writer.registry.savepoint();
            let verdict = writer.judge_batch(edits, 0);
            writer.registry.roll_back(savepoint);
            verdict.err().unwrap_or_default()
        })
    }

    /// Not for a shard, since it waits for other operators. It may show what is not on disk yet.
    pub fn read<T>(&self, look: impl FnOnce(View) -> T) -> T {
        self.hold(|writer| look(View(writer.registry.catalog())))
    }

    pub fn queue(&self, vhost: VhostId, name: &str) -> Option<Arc<QueueEntry>> {
        self.read(|view| view.queue(vhost, name).cloned())
    }

    /// By name.
    pub fn documents(&self, kind: &str) -> Vec<Arc<Document>> {
        self.read(|view| view.documents(kind).cloned().collect())
    }

    /// It waits for no operator, like the next three.
    pub fn vhost(&self, name: &str) -> Option<Arc<VhostEntry>> {
        self.directory().by_name.get(name).cloned()
    }

    pub fn vhost_by_id(&self, vhost: VhostId) -> Option<Arc<VhostEntry>> {
        self.directory().by_id.get(&vhost).cloned()
    }

    /// By name.
    pub fn vhosts(&self) -> Vec<Arc<VhostEntry>> {
        self.directory().by_name.values().cloned().collect()
    }

    /// Changes whenever what [`Self::read`] shows does.
    pub fn generation(&self) -> u64 {
        self.shared.generation.load(Ordering::Acquire)
    }

    fn directory(&self) -> RwLockReadGuard<'_, Directory> {
        self.shared.directory.read().expect("a panic ends the process")
    }

    fn now_ms(&self) -> u64 {
        let (opened, since_1970) = self.shared.clock;
        (since_1970 + opened.elapsed()).as_millis() as u64
    }

    fn hold<T>(&self, work: impl FnOnce(&mut Writer) -> T) -> T {
        let _turn = lock(&self.shared.operator);
        *lock(&self.shared.gate) = Some(Vec::new());
        let mut writer = lock(&self.shared.writer);
        let result = work(&mut writer);
        let mut judge = |requests: Gate| {
            for (origin, request, ticket) in requests.into_iter().flatten() {
                self.judge(&mut writer, origin, request, ticket);
                origin.shard.into_iter().for_each(&*self.shared.wake);
            }
        };
        // Shards wait only for the few that come while the many are judged.
        let many = lock(&self.shared.gate).replace(Vec::new());
        judge(many);
        judge(lock(&self.shared.gate).take());
        result
    }
}

impl Writer {
    fn judge_batch(&mut self, edits: Vec<Edit>, from_ms: u64) -> Verdict {
        let (savepoint, index) = (self.registry.savepoint(), edits.len().saturating_sub(1));
        let existed = batch::judge(&mut self.registry, edits, from_ms)?;
        let fits = self.growth.check(&mut self.registry, savepoint);
        fits.map(|()| existed).map_err(|refusal| vec![Refused { index, refusal }])
    }
}
