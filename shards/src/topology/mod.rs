//! Virtual hosts, exchanges, queues and bindings: what exists, and on which shard.
//!
//! One registry judges every request, behind a lock that makes the submitting shard the one
//! writer for a moment. Its changes are published in one order to each shard's [`Replica`].
//!
//! - A shard that polls after reading a socket sees everything that was answered before the read.
//! - A durable change is published only once it is on disk, and nothing overtakes it.
//! - No id is used twice, even across restarts.

mod arguments;
mod board;
mod catalog;
mod committer;
mod definitions;
mod entry;
mod homes;
mod names;
mod record;
mod registry;
mod replica;
mod request;
mod router;
pub mod salvage;
mod settings;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::ids::{LogId, QueueId, ShardId};
use crate::refusal::{Refusal, RefusalKind};
pub use crate::routing::{HashedProperties, RouteMode, Routed, delay_ms};
use board::{Board, Outcome};
use catalog::Catalog;
use committer::Committer;
use definitions::{Definitions, FIRST_ID};
pub use definitions::{DefinitionsError, DefinitionsProblem};
pub use entry::{ExchangeEntry, QueueEntry, QueueRole};
pub use homes::Homes;
pub use names::{check_not_default, strip_line_breaks, unguessable_name};
use registry::{Origin, Registry};
pub use replica::Replica;
pub use request::{
    Answer, Binding, Destination, ExchangeDeclaration, ExchangeKind, QueueDeclaration, Request,
    Update,
};
use router::Router;
pub use settings::{Deduplication, Overflow, QueueSettings, Retry};

#[derive(Clone)]
pub struct Topology {
    writer: Arc<Mutex<Writer>>,
    board: Arc<Board>,
}

struct Writer {
    registry: Registry,
    backing: Backing,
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
        vhosts.iter().for_each(|name| registry.ensure_vhost(name));
        let changes = registry.take_changes();
        let board = Arc::new(Board::new(shards));
        let backing = match opened {
            None => Backing::Memory,
            Some((definitions, _)) => {
                definitions.commit(&changes)?;
                Backing::Disk(Committer::start(definitions, board.clone(), Box::new(wake)))
            }
        };
        Ok(Self { writer: Arc::new(Mutex::new(Writer { registry, backing })), board })
    }

    /// Every queue, the holders of delayed exchanges too, oldest first.
    pub fn queues(&self) -> Vec<Arc<QueueEntry>> {
        lock(&self.writer).registry.catalog().queues().cloned().collect()
    }

    pub fn homes(&self) -> Homes {
        Homes::of(lock(&self.writer).registry.catalog())
    }

    /// Makes the changes in the first virtual host, before there is a replica to ask for them.
    #[cfg(test)]
    pub(crate) fn preload(&self, requests: Vec<Request>) {
        let registry = &mut lock(&self.writer).registry;
        let origin = Origin { shard: ShardId(0), vhost: crate::ids::VhostId(0), connection: None };
        requests.into_iter().for_each(|request| drop(registry.handle(origin, request).unwrap()));
        registry.take_changes();
    }

    /// Moves queues to other logs, all or none, and waits for the disk. Only for start-up,
    /// before there is a replica.
    pub fn relocate(&self, moves: &[(QueueId, LogId)]) -> Result<(), DefinitionsError> {
        let mut writer = lock(&self.writer);
        assert!(!self.board.has_subscribers(), "queues are relocated before any replica exists");
        moves.iter().for_each(|&(queue, log)| writer.registry.relocate(queue, log));
        let changes = writer.registry.take_changes();
        match &writer.backing {
            Backing::Memory => Ok(()),
            Backing::Disk(committer) => committer.write(changes),
            Backing::Closed => panic!("queues are relocated before the topology is closed"),
        }
    }

    /// The one replica of `shard`. It holds everything so far, and gives no [`Update`] for that.
    pub fn replica(&self, shard: ShardId) -> Replica {
        let writer = lock(&self.writer);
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
        lock(&self.writer).backing = Backing::Closed;
    }

    fn submit(&self, origin: Origin, request: Request, ticket: u64) {
        let mut writer = lock(&self.writer);
        let result = match writer.backing {
            Backing::Closed => {
                Err(Refusal::new(RefusalKind::Internal, "the broker is shutting down"))
            }
            _ => writer.registry.handle(origin, request),
        };
        let changes = writer.registry.take_changes();
        let outcome = Outcome { changes, submitter: origin.shard, ticket, result };
        // Still under the lock, so that outcomes go out in the order that they were decided.
        match &writer.backing {
            Backing::Disk(committer) if committer.must_take(&outcome) => committer.take(outcome),
            _ => self.board.publish([outcome]),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}
