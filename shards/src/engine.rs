//! Builds the shards from what is stored.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use slab::Slab;

use crate::ids::{LogId, ShardId};
use crate::mesh::{Doorbell, Mesh};
use crate::message::PropertiesCodec;
use crate::queue::{Memory, Services};
use crate::rebalance::rebalance;
use crate::shard::{Common, DiskAlarm, Journal, Shard};
use crate::store::{Disk, Log, LogOptions, RecoveredLane, StoreError, Survey};
use crate::topology::{DefinitionsError, Topology};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Definitions(#[from] DefinitionsError),
    #[error(
        "the definitions file is older than the log {log:?}, which has messages of a queue that \
         was declared or moved since"
    )]
    OlderDefinitions { log: PathBuf },
}

/// Where the logs are.
pub struct Logs<'a> {
    pub disk: Arc<dyn Disk>,
    pub dir_of: &'a (dyn Fn(LogId) -> PathBuf + Sync),
    pub options: LogOptions,
}

pub struct Config {
    /// One for each shard.
    pub doorbells: Vec<Doorbell>,
    /// For all shards together.
    pub memory_budget_bytes: usize,
    pub codec: &'static dyn PropertiesCodec,
    pub now_ms: u64,
}

/// A log as start-up found it.
pub(crate) struct OpenLog {
    pub log: Log,
    pub lanes: Vec<RecoveredLane>,
}

/// Recovers the logs, spreads the queues over the shards, and returns those ready to run.
/// `known_logs` is one more than the highest log that exists.
pub fn open(
    topology: &Topology,
    logs: &Logs,
    known_logs: u16,
    config: Config,
) -> Result<Vec<Shard>, OpenError> {
    let count = config.doorbells.len() as u16;
    let space = (0..known_logs).find_map(|id| logs.disk.space(&(logs.dir_of)(LogId(id))).ok());
    let mut logs = open_logs(topology, logs, known_logs.max(count))?;
    rebalance(topology, &mut logs, count, space.map_or(u64::MAX, |space| space.free_bytes))?;

    let mut journals: Vec<Vec<Journal>> = (0..count).map(|_| Vec::new()).collect();
    let mut recovered = Vec::new();
    for (id, OpenLog { log, lanes }) in (0..).map(LogId).zip(logs) {
        journals[id.host(count).index()].push(Journal::new(id, log));
        recovered.push((id.host(count), lanes));
    }
    let mut shards = assemble(topology, journals, config);
    let queues = topology.queues();
    for queue in &queues {
        shards[queue.address.shard.index()].host(queue.clone());
    }
    for (shard, lanes) in recovered {
        lanes.into_iter().try_for_each(|lane| shards[shard.index()].recover(lane))?;
    }
    for remnant in queues.iter().filter(|queue| queue.is_remnant()) {
        shards[remnant.address.shard.index()].unhost(remnant.address.id, true);
    }
    Ok(shards)
}

/// No log is changed until it is sure that the definitions account for all of them.
fn open_logs(topology: &Topology, logs: &Logs, count: u16) -> Result<Vec<OpenLog>, OpenError> {
    let homes = topology.homes();
    let ids = (0..count.max(homes.log_count())).map(LogId);
    let surveys =
        side_by_side(ids, |id| Ok((id, Survey::take(logs.disk.clone(), &(logs.dir_of)(id))?)))?;
    let backlogs: Vec<_> = surveys
        .iter()
        .flat_map(|(id, survey)| survey.backlogs().map(|queue| (queue, *id)))
        .collect();
    if let Some(&(_, log)) = homes.unexplained(&backlogs).first() {
        return Err(OpenError::OlderDefinitions { log: (logs.dir_of)(log) });
    }
    Ok(side_by_side(surveys, |(id, survey)| {
        let is_live = |queue| homes.log_of(queue) == Some(id);
        let (log, lanes) = Log::resume(survey, logs.options, &is_live)?;
        Ok(OpenLog { log, lanes })
    })?)
}

/// Each log replays and seals its own tail, so each gets a thread.
fn side_by_side<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<U, StoreError> + Sync,
) -> Result<Vec<U>, StoreError> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a panic ends the process")).collect()
    })
}

fn assemble(topology: &Topology, journals: Vec<Vec<Journal>>, config: Config) -> Vec<Shard> {
    let count = config.doorbells.len();
    let meshes = Mesh::connect(&config.doorbells);
    let common = Arc::new(Common {
        doorbells: config.doorbells,
        disk_alarm: DiskAlarm::default(),
        running: AtomicUsize::new(count),
        is_relocating: AtomicBool::new(false),
    });
    let build = |(id, (mesh, journals))| {
        let services = Services {
            now_ms: config.now_ms,
            mesh,
            memory: Memory {
                resident_bytes: 0,
                budget_bytes: config.memory_budget_bytes / count,
                is_frugal: false,
                large_read_us: 0,
                uncounted_ids: 0,
            },
            reads: Slab::new(),
            codec: config.codec,
            stopping: false,
        };
        Shard::new(id, common.clone(), services, topology.replica(id), journals)
    };
    (0..).map(ShardId).zip(meshes.into_iter().zip(journals)).map(build).collect()
}
