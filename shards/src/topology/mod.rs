//! Virtual hosts, exchanges, queues and bindings: what exists, and on which shard.
//!
//! One registry judges every request, behind a lock that makes the submitting shard the one
//! writer for a moment. Its changes are published in one order to each shard's [`Replica`].
//!
//! - A shard that polls after reading a socket sees everything that was answered before the read.
//! - A durable change is published only once it is on disk, and nothing overtakes it.
//! - No entry's id is used twice, even across restarts, and no virtual host's within a run.

mod arguments;
mod batch;
mod board;
mod catalog;
mod committer;
mod definitions;
mod edit;
mod entry;
mod growth;
mod homes;
mod journal;
mod names;
mod operator;
mod policy;
mod record;
mod registry;
mod replica;
mod request;
mod room;
mod router;
pub mod salvage;
mod settings;
#[cfg(test)]
mod tests;
mod trace;
mod ttl;
mod vhost;
mod view;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::time::{Duration, Instant, SystemTime};

use crate::ids::{LogId, QueueId, ShardId};
use crate::refusal::{Refusal, RefusalKind};
use board::{Asker, Board, Outcome};
use catalog::Catalog;
use committer::{Committer, Wake};
use definitions::{Definitions, FIRST_ID};
pub use definitions::{DefinitionsError, DefinitionsProblem};
pub use edit::{Applying, Document, Edit, Refused, Verdict};
pub use entry::{BindingEntry, End, ExchangeEntry, QueueEntry, QueueRole, canonical_arguments};
use growth::Growth;
pub use homes::Homes;
pub use names::{check_new_name, check_not_default, strip_line_breaks, unguessable_name};
use operator::Gate;
pub use policy::{ApplyTo, Policy, PolicyDeclaration, PolicyKind};
use registry::{Origin, Registry};
pub use replica::Replica;
pub use request::{
    Answer, Binding, Destination, ExchangeDeclaration, ExchangeKind, QueueDeclaration, Request,
    Update,
};
use room::Room;
use router::Router;
pub use settings::{Deduplication, Overflow, QueueSettings, Retry};
pub use trace::{Step, Trace};
pub use ttl::Ttl;
pub use vhost::{Limit, VhostDetails, VhostEntry};
use view::Directory;
pub use view::View;

#[derive(Clone)]
pub struct Topology {
    shared: Arc<Shared>,
    board: Arc<Board>,
}

struct Shared {
    /// Held by the one operator at work.
    operator: Mutex<()>,
    gate: Mutex<Gate>,
    writer: Mutex<Writer>,
    directory: RwLock<Directory>,
    generation: AtomicU64,
    /// `None` if nothing is stored.
    room: Option<Arc<Room>>,
    wake: Wake,
    /// When it opened. From there it counts as the shards do, whatever the system's clock is set to.
    clock: (Instant, Duration),
}

struct Writer {
    registry: Registry,
    backing: Backing,
    growth: Growth,
}

impl Writer {
    fn check_open(&self) -> Result<(), Refusal> {
        match self.backing {
            Backing::Closed => {
                Err(Refusal::new(RefusalKind::Internal, "the broker is shutting down"))
            }
            _ => Ok(()),
        }
    }
}

enum Backing {
    Memory,
    Disk(Committer),
    Closed,
}

impl Topology {
    /// Loads or creates the definitions file at `path`, in a folder that exists. Without a path,
    /// nothing is stored and every answer comes at once. Missing `vhosts` are created.
    ///
    /// `wake` is called, on another thread, for a shard that has an answer to poll for.
    pub fn open(
        path: Option<&Path>,
        shards: u16,
        vhosts: &[String],
        wake: impl Fn(ShardId) + Send + Sync + 'static,
    ) -> Result<Self, DefinitionsError> {
        let mut catalog = Catalog::new(shards);
        let opened = path.map(|path| Definitions::open(path, &mut catalog)).transpose()?;
        let mut registry = Registry::new(catalog, opened.as_ref().map_or(FIRST_ID, |(_, id)| *id));
        vhosts.iter().for_each(|name| _ = registry.ensure_vhost(name));
        let changes = registry.take_changes();
        let board = Arc::new(Board::new(shards));
        let wake: Wake = Arc::new(wake);
        let room = opened.as_ref().map(|(definitions, _)| definitions.room.clone());
        let growth = Growth { allowance_bytes: usize::MAX, room: room.clone() };
        let backing = match opened {
            None => Backing::Memory,
            Some((mut definitions, _)) => {
                definitions.commit(&changes)?;
                Backing::Disk(Committer::start(definitions, board.clone(), wake.clone()))
            }
        };
        let mut directory = Directory::default();
        registry.catalog().vhosts().for_each(|vhost| directory.put(&vhost.entry));
        let shared = Shared {
            operator: Mutex::new(()),
            gate: Mutex::new(None),
            writer: Mutex::new(Writer { registry, backing, growth }),
            room,
            directory: RwLock::new(directory),
            generation: AtomicU64::new(0),
            wake,
            clock: (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
        };
        Ok(Self { shared: Arc::new(shared), board })
    }

    /// From now on, additions are refused once its entries take about this much memory.
    pub fn limit_memory(&self, allowance_bytes: usize) {
        lock(&self.shared.writer).growth.allowance_bytes = allowance_bytes;
    }

    /// While the broker serves, a change waits for room on a full disk. Before and after, it
    /// fails after a few seconds.
    pub fn set_serving(&self, is_serving: bool) {
        self.shared.room.iter().for_each(|room| room.set_serving(is_serving));
    }

    /// Every queue, the holders of delayed exchanges too, oldest first.
    pub fn queues(&self) -> Vec<Arc<QueueEntry>> {
        lock(&self.shared.writer).registry.catalog().queues().cloned().collect()
    }

    pub fn homes(&self) -> Homes {
        Homes::of(lock(&self.shared.writer).registry.catalog())
    }

    /// Makes the changes in the first virtual host, before there is a replica to ask for them.
    #[cfg(test)]
    pub(crate) fn preload(&self, requests: Vec<Request>) {
        let registry = &mut lock(&self.shared.writer).registry;
        let origin = Origin { shard: None, vhost: crate::ids::VhostId(0), connection: None };
        requests.into_iter().for_each(|request| drop(registry.handle(origin, request).unwrap()));
        registry.take_changes();
    }

    /// Whether the queues have been spread over as many shards as there are now.
    pub(crate) fn is_balanced(&self) -> bool {
        let registry = &lock(&self.shared.writer).registry;
        registry.catalog().balanced_shards == registry.catalog().shards()
    }

    /// Moves queues to other logs, all or none, and waits for the disk. `is_balanced` says that no
    /// more need to move. Only for start-up, before there is a replica.
    pub(crate) fn relocate(
        &self,
        moves: &[(QueueId, LogId)],
        is_balanced: bool,
    ) -> Result<(), DefinitionsError> {
        let mut writer = lock(&self.shared.writer);
        assert!(!self.board.has_subscribers(), "queues are relocated before any replica exists");
        moves.iter().for_each(|&(queue, log)| writer.registry.relocate(queue, log));
        writer.registry.set_balanced(is_balanced);
        let changes = writer.registry.take_changes();
        match &writer.backing {
            Backing::Memory => Ok(()),
            Backing::Disk(committer) => committer.write(changes),
            Backing::Closed => panic!("queues are relocated before the topology is closed"),
        }
    }

    /// The one replica of `shard`. It holds everything so far, and gives no [`Update`] for that.
    pub fn replica(&self, shard: ShardId) -> Replica {
        let writer = lock(&self.shared.writer);
        if let Backing::Disk(committer) = &writer.backing {
            // What is still on its way to disk would otherwise arrive a second time.
            committer.write(Vec::new()).expect("writing nothing cannot fail");
        }
        self.board.subscribe(shard);
        let entries: Vec<_> = writer.registry.catalog().entries().cloned().collect();
        drop(writer);
        let mut router = Router::default();
        entries.iter().for_each(|entry| router.add(entry));
        Replica::new(self.clone(), shard, router)
    }

    /// Waits for pending commits and closes the file. Later requests are refused.
    pub fn close(&self) {
        lock(&self.shared.writer).backing = Backing::Closed;
    }

    fn submit(&self, origin: Origin, request: Request, ticket: u64) {
        match &mut *lock(&self.shared.gate) {
            Some(waiting) => waiting.push((origin, request, ticket)),
            None => self.judge(&mut lock(&self.shared.writer), origin, request, ticket),
        }
    }

    fn judge(&self, writer: &mut Writer, origin: Origin, request: Request, ticket: u64) {
        let savepoint = writer.registry.savepoint();
        let result = writer.check_open().and_then(|()| writer.registry.handle(origin, request));
        let result = writer.growth.check(&mut writer.registry, savepoint).and(result);
        let shard = origin.shard.expect("only a shard submits");
        let changes = writer.registry.take_changes();
        self.dispatch(writer, Outcome { changes, asker: Asker::Shard { shard, ticket, result } });
    }

    /// Under the writer's lock, so that outcomes go out in the order that they were decided.
    fn dispatch(&self, writer: &Writer, outcome: Outcome) {
        if !outcome.changes.is_empty() {
            self.shared.generation.fetch_add(1, Ordering::Release);
        }
        match (&writer.backing, &outcome.asker) {
            (Backing::Disk(committer), _) if committer.must_take(&outcome) => {
                committer.take(outcome);
            }
            // The shard polls next, or is woken by the operator that judged for it.
            (_, Asker::Shard { .. }) => drop(self.board.publish([outcome])),
            _ => self.board.publish([outcome]).into_iter().for_each(&*self.shared.wake),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}
