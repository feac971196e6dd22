//! The definitions file's part in a check or repair.
//!
//! Logs know a queue only by its id. So when the file is damaged or missing, the messages can be
//! saved, but names, arguments, exchanges and bindings cannot. A file that is only older than the
//! logs keeps all that it has, and gains the queues that it lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leveret_shards::ids::{LogId, QueueId};
use leveret_shards::lanes;
use leveret_shards::store::{self, DataDir, LaneId, Log, LogOptions, OsDisk, StoreError, Survey};
use leveret_shards::topology::salvage::{self, Contents};
use leveret_shards::topology::{DefinitionsError, DefinitionsProblem, QueueEntry};

use crate::data_error::DataError;

#[derive(Default)]
pub struct Definitions {
    pub queues: BTreeMap<QueueId, Arc<QueueEntry>>,
    pub damage: Option<DefinitionsDamage>,
    /// `None` unless the file is intact.
    contents: Option<Contents>,
}

pub struct DefinitionsDamage {
    pub file: PathBuf,
    /// What is wrong with it, such as "is missing".
    pub fault: String,
    /// For a file that is intact and worth keeping, the queues that it does not account for.
    pub unexplained: Option<BTreeSet<QueueId>>,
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
    let fault = match Contents::read(&file).map_err(|error| error.problem) {
        Ok(contents) => {
            let queues = contents.queues().map(|queue| (queue.address.id, queue.clone())).collect();
            return Ok(Definitions { queues, damage: None, contents: Some(contents) });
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
    let damage = Some(DefinitionsDamage { file, fault, unexplained: None, rebuilt: None });
    Ok(Definitions { damage, ..Definitions::default() })
}

impl Definitions {
    /// Notes it as damage if the file is older than the logs.
    pub fn compare_with_logs(&mut self, data_dir: &DataDir) -> Result<(), StoreError> {
        let Some(contents) = &self.contents else { return Ok(()) };
        let mut backlogs = Vec::new();
        for log in data_dir.logs()? {
            match Survey::take(Arc::new(OsDisk), &data_dir.log_dir(log)) {
                Ok(survey) => backlogs.extend(survey.backlogs().map(|queue| (queue, log))),
                // A check has reported it, and a repair compares once the logs are sound.
                Err(error) if error.is_damage() => return Ok(()),
                Err(error) => return Err(error),
            }
        }
        let queues: BTreeSet<_> =
            contents.homes().unexplained(&backlogs).into_iter().map(|(queue, _)| queue).collect();
        if !queues.is_empty() {
            self.damage = Some(DefinitionsDamage {
                file: data_dir.definitions_path(),
                fault: "is older than the message logs".into(),
                unexplained: queues.iter().all(|&id| contents.can_adopt(id)).then_some(queues),
                rebuilt: None,
            });
        }
        Ok(())
    }

    /// Makes the file account for every backlog. A new file puts its queues in `vhost`.
    pub fn repair(&mut self, data_dir: &DataDir, vhost: &str) -> Result<(), DataError> {
        let Some(damage) = &mut self.damage else { return Ok(()) };
        let mut found = find_queues(data_dir)?;
        match &damage.unexplained {
            Some(queues) => found.retain(|id, _| queues.contains(id)),
            None => self.queues.clear(),
        }
        let homes: Vec<_> = found.iter().map(|(&id, backlog)| (id, backlog.log)).collect();
        for log in data_dir.logs()? {
            let is_nameless = |id| !self.queues.contains_key(id);
            let queues = homes.iter().filter(|(id, home)| *home == log && is_nameless(id));
            recall_outgoing(data_dir, log, queues.map(|&(id, _)| id))?;
        }
        let original = if damage.unexplained.is_some() {
            salvage::adopt_queues(&damage.file, vhost, &homes)?;
            None
        } else {
            rebuild(data_dir, vhost, &homes)?
        };
        let counts = found.into_iter().map(|(id, backlog)| (id, backlog.count)).collect();
        damage.rebuilt = Some(Rebuilt { counts, original });
        self.queues = read(data_dir)?.queues;
        Ok(())
    }
}

/// Makes ready what these queues were passing on to others, as its route may be lost.
fn recall_outgoing(
    data_dir: &DataDir,
    log: LogId,
    queues: impl Iterator<Item = QueueId>,
) -> Result<(), StoreError> {
    let (mut log, _) = open_log(data_dir, log)?;
    for queue in queues {
        let outgoing = LaneId { queue, lane: lanes::OUTGOING };
        if log.tally(outgoing).count > 0 {
            store::merge_lane(&mut log, outgoing, LaneId { queue, lane: 0 })?;
        }
    }
    log.close()
}

fn open_log(
    data_dir: &DataDir,
    log: LogId,
) -> Result<(Log, Vec<store::RecoveredLane>), StoreError> {
    Log::open(Arc::new(OsDisk), &data_dir.log_dir(log), LogOptions::default(), &|_| true)
}

/// Replaces the file by one that has only these queues. Returns where the old one is kept.
fn rebuild(
    data_dir: &DataDir,
    vhost: &str,
    homes: &[(QueueId, LogId)],
) -> Result<Option<PathBuf>, DataError> {
    let file = data_dir.definitions_path();
    // The draft takes the file's name only when it is whole, or a start would drop messages.
    let draft = file.with_added_extension("rebuilt");
    let failed = |error: io::Error| DefinitionsError { path: file.clone(), problem: error.into() };
    if draft.exists() {
        fs::remove_file(&draft).map_err(failed)?;
    }
    salvage::adopt_queues(&draft, vhost, homes)?;
    Ok(replace(&file, &draft, data_dir.path()).map_err(failed)?)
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
        let (log, lanes) = open_log(data_dir, id)?;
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
