//! The definitions file's part in a check or repair.
//!
//! Logs know a queue only by its id. So when the file is damaged or missing, the messages can be
//! saved, but names, arguments, exchanges and bindings cannot.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leveret_shards::ids::{LogId, QueueId};
use leveret_shards::store::{DataDir, Log, LogOptions, OsDisk, StoreError};
use leveret_shards::topology::{DefinitionsError, DefinitionsProblem, QueueEntry, salvage};

use crate::data_error::DataError;

#[derive(Default)]
pub struct Definitions {
    pub queues: BTreeMap<QueueId, Arc<QueueEntry>>,
    pub damage: Option<DefinitionsDamage>,
}

pub struct DefinitionsDamage {
    pub file: PathBuf,
    /// What is wrong with it, such as "is missing".
    pub fault: String,
    pub rebuilt: Option<Rebuilt>,
}

pub struct Rebuilt {
    /// How many messages each queue has.
    pub counts: BTreeMap<QueueId, u64>,
    /// Where the damaged file is now.
    pub original: Option<PathBuf>,
}

pub fn read(data_dir: &DataDir) -> Result<Definitions, DataError> {
    let file = data_dir.definitions_path();
    let fault = match salvage::read_queues(&file).map_err(|error| error.problem) {
        Ok(queues) => {
            let queues = queues.into_iter().map(|queue| (queue.address.id, queue)).collect();
            return Ok(Definitions { queues, damage: None });
        }
        Err(DefinitionsProblem::Io(error)) if error.kind() == io::ErrorKind::NotFound => {
            if data_dir.logs()?.is_empty() {
                return Ok(Definitions::default());
            }
            "is missing".to_owned()
        }
        Err(problem @ DefinitionsProblem::Damaged(_)) => problem.to_string(),
        Err(DefinitionsProblem::Io(error)) if error.raw_os_error() == Some(libc::EIO) => {
            format!("cannot be read ({error})")
        }
        Err(problem) => return Err(DefinitionsError { path: file, problem }.into()),
    };
    let damage = Some(DefinitionsDamage { file, fault, rebuilt: None });
    Ok(Definitions { damage, ..Definitions::default() })
}

/// Replaces the file by one with a queue in `vhost` for each id that has messages.
pub fn rebuild(data_dir: &DataDir, vhost: &str) -> Result<Rebuilt, DataError> {
    let found = find_queues(data_dir)?;
    let homes: Vec<_> = found.iter().map(|(&id, backlog)| (id, backlog.log)).collect();
    let file = data_dir.definitions_path();
    // The draft takes the file's name only when it is whole, or a start would drop messages.
    let draft = file.with_added_extension("rebuilt");
    let failed = |error: io::Error| DefinitionsError { path: file.clone(), problem: error.into() };
    if draft.exists() {
        fs::remove_file(&draft).map_err(failed)?;
    }
    salvage::write_stand_ins(&draft, vhost, &homes)?;
    let original = replace(&file, &draft, data_dir.path()).map_err(failed)?;
    let counts = found.into_iter().map(|(id, backlog)| (id, backlog.count)).collect();
    Ok(Rebuilt { counts, original })
}

/// What one log has of a queue. The greater of two is the later or more complete copy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Backlog {
    /// The sum of its lanes' next keys.
    progress: u128,
    count: u64,
    log: LogId,
}

fn find_queues(data_dir: &DataDir) -> Result<BTreeMap<QueueId, Backlog>, StoreError> {
    let mut best = BTreeMap::<QueueId, Backlog>::new();
    for id in data_dir.logs()? {
        let dir = data_dir.log_dir(id);
        let (log, lanes) = Log::open(Arc::new(OsDisk), &dir, LogOptions::default(), &|_| true)?;
        log.close()?;
        let mut here = BTreeMap::new();
        for found in lanes {
            let empty = Backlog { progress: 0, count: 0, log: id };
            let backlog = here.entry(found.lane.queue).or_insert(empty);
            backlog.progress += u128::from(found.next_key);
            backlog.count += found.tally.count;
        }
        // A crash while a queue moved leaves it in two logs.
        for (queue, backlog) in here {
            best.entry(queue).and_modify(|best| *best = backlog.max(*best)).or_insert(backlog);
        }
    }
    best.retain(|_, backlog| backlog.count > 0);
    Ok(best)
}

/// Returns the name under which the old file is kept, if there was one.
fn replace(file: &Path, draft: &Path, folder: &Path) -> io::Result<Option<PathBuf>> {
    let mut names = (1..).map(|copy| file.with_added_extension(format!("damaged.{copy}")));
    let kept = names.find(|name| !name.exists()).filter(|_| file.exists());
    kept.iter().try_for_each(|kept| fs::rename(file, kept))?;
    fs::rename(draft, file)?;
    File::open(folder)?.sync_all()?;
    Ok(kept)
}
