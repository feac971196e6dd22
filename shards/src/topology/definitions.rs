//! The file of durable definitions: a redb database of [`Record`]s by id.
//!
//! Every checksum in it is verified when it is opened. It appears under its name only once it
//! is complete, so an empty or cut-off file is damage, never a fresh start.
//!
//! While the broker runs, the latest small changes are in a [`Journal`] instead. Opening and
//! closing both take those in, so after a clean stop this file stands alone.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use redb::backends::{FileBackend, InMemoryBackend};
use redb::{Builder, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};

use super::catalog::Catalog;
use super::entry::{Change, Entry};
use super::journal::{Journal, Operation};
use super::record::Record;
use super::room::{PatientFile, Room};

const FORMAT: u64 = 1;
pub(super) const FIRST_ID: u64 = 1;
/// Only the pages that a commit rewrites are worth keeping: all reading happens at start-up.
const CACHE_BYTES: usize = 1 << 20;

const RECORDS: TableDefinition<u64, &[u8]> = TableDefinition::new("records");
const FACTS: TableDefinition<&str, u64> = TableDefinition::new("facts");
const FORMAT_FACT: &str = "format";
const UNUSED_ID_FACT: &str = "unused id";
const NEWEST_QUEUE_FACT: &str = "newest queue";
/// Absent until the queues have first been spread.
const BALANCED_FACT: &str = "balanced shards";
/// Zero while there is no journal.
const ROUND_FACT: &str = "journal round";

#[derive(Debug, thiserror::Error)]
#[error("the definitions file {path:?} {problem}")]
pub struct DefinitionsError {
    pub path: PathBuf,
    pub problem: DefinitionsProblem,
}

#[derive(Debug, thiserror::Error)]
pub enum DefinitionsProblem {
    #[error("is in use by another process")]
    InUse,
    #[error("has format {0}, and this version reads format {FORMAT}; run a newer version")]
    Format(u64),
    #[error("is damaged ({0})")]
    Damaged(String),
    #[error("cannot be read or written: {0}")]
    Io(#[from] io::Error),
}

impl From<redb::Error> for DefinitionsProblem {
    fn from(error: redb::Error) -> Self {
        match error {
            redb::Error::DatabaseAlreadyOpen => Self::InUse,
            // redb reports a file that is too short, or not its own, as an I/O error.
            redb::Error::Io(error) if error.raw_os_error().is_some() => Self::Io(error),
            other => Self::Damaged(other.to_string()),
        }
    }
}

pub(super) struct Definitions {
    database: Database,
    path: PathBuf,
    /// Made when it is first needed.
    journal: Option<Journal>,
    pub room: Arc<Room>,
}

impl Definitions {
    /// Opens or creates the file and loads it into `catalog`. Also returns the first unused id.
    pub fn open(path: &Path, catalog: &mut Catalog) -> Result<(Self, u64), DefinitionsError> {
        let mut open = || -> Result<_, DefinitionsProblem> {
            if !path.try_exists()? {
                create(path)?;
            }
            let file = OpenOptions::new().read(true).write(true).open(path)?;
            if file.metadata()?.len() == 0 {
                return Err(DefinitionsProblem::Damaged("it is empty".into()));
            }
            let room = Room::beside(path);
            let file = PatientFile(FileBackend::new(file), room.clone());
            let database = builder().create_with_backend(file).map_err(redb::Error::from)?;
            let unused_id = read(&database, path, catalog)?;
            Ok((Self { database, path: path.into(), journal: None, room }, unused_id))
        };
        open().map_err(|problem| DefinitionsError { path: path.into(), problem })
    }

    /// Loads the file into `catalog` from a copy in memory, because opening it would write to it.
    pub fn peek(path: &Path, catalog: &mut Catalog) -> Result<(), DefinitionsError> {
        let mut peek = || {
            let (bytes, copy) = (fs::read(path)?, InMemoryBackend::new());
            let copied = copy.set_len(bytes.len() as u64).and_then(|()| copy.write(0, &bytes));
            copied.expect("memory takes any write within its length");
            read(&builder().create_with_backend(copy).map_err(redb::Error::from)?, path, catalog)
        };
        peek().map(drop).map_err(|problem| DefinitionsError { path: path.into(), problem })
    }

    /// Writes the durable ones among `changes`, all or none.
    pub fn commit(&mut self, changes: &[Change]) -> Result<(), DefinitionsError> {
        match operations(changes) {
            none if none.is_empty() => Ok(()),
            some => self.take_in(some).map_err(|problem| self.failure(problem)),
        }
    }

    /// Like [`Self::commit`], through the journal if they are small.
    pub fn append<'a>(
        &mut self,
        changes: impl IntoIterator<Item = &'a Change>,
    ) -> Result<(), DefinitionsError> {
        let mut operations = operations(changes);
        if operations.is_empty() {
            return Ok(());
        }
        let append = || {
            if self.journal.is_none() {
                let path = journal_path(&self.path);
                self.journal = Some(self.room.insist(|| Journal::create(&path))?);
                self.take_in(Vec::new())?;
            }
            let journal = self.journal.as_mut().expect("it was just made sure of");
            if journal.append(&mut operations, &self.room)? {
                Ok(())
            } else {
                self.take_in(operations)
            }
        };
        append().map_err(|problem| self.failure(problem))
    }

    pub fn close(self) -> Result<(), DefinitionsError> {
        let Self { database, path, journal, .. } = self;
        let close = || {
            if let Some(mut journal) = journal {
                write(&database, journal.turn(), 0)?;
            }
            // One from before a crash may be there too.
            if journal_path(&path).try_exists()? {
                fs::remove_file(journal_path(&path))?;
            }
            Ok(database.close().map_err(redb::Error::from)?)
        };
        close().map_err(|problem| DefinitionsError { path, problem })
    }

    /// Commits what the journal holds, and then `latest`.
    fn take_in(&mut self, latest: Vec<Operation>) -> Result<(), DefinitionsProblem> {
        let turned = self.journal.as_mut().map(|journal| (journal.turn(), journal.round));
        let (earlier, round) = turned.unwrap_or_default();
        Ok(write(&self.database, earlier.into_iter().chain(latest), round)?)
    }

    fn failure(&self, problem: DefinitionsProblem) -> DefinitionsError {
        DefinitionsError { path: self.path.clone(), problem }
    }
}

fn journal_path(definitions: &Path) -> PathBuf {
    definitions.with_extension("journal")
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

fn create(path: &Path) -> Result<(), DefinitionsProblem> {
    let draft = path.with_added_extension("new");
    let mut options = OpenOptions::new();
    initialise(
        options.read(true).write(true).create(true).truncate(true).mode(0o600).open(&draft)?,
    )?;
    fs::rename(&draft, path)?;
    Ok(sync_folder_of(path)?)
}

pub(super) fn sync_folder_of(path: &Path) -> io::Result<()> {
    let path = path::absolute(path)?;
    File::open(path.parent().expect("an absolute path to a file has a parent"))?.sync_all()
}

fn initialise(file: File) -> Result<(), redb::Error> {
    let database = builder().create_with_backend(FileBackend::new(file))?;
    let transaction = database.begin_write()?;
    transaction.open_table(RECORDS)?;
    for (name, value) in
        [(FORMAT_FACT, FORMAT), (UNUSED_ID_FACT, FIRST_ID), (NEWEST_QUEUE_FACT, 0), (ROUND_FACT, 0)]
    {
        transaction.open_table(FACTS)?.insert(name, value)?;
    }
    transaction.commit()?;
    Ok(database.close()?)
}

/// Takes in the journal of the file at `path`. Returns the first unused id.
fn read(
    database: &Database,
    path: &Path,
    catalog: &mut Catalog,
) -> Result<u64, DefinitionsProblem> {
    let format = fact(database, FORMAT_FACT)?;
    if format != FORMAT {
        return Err(DefinitionsProblem::Format(format));
    }
    let round = fact(database, ROUND_FACT)?;
    if round != 0 {
        write(database, Journal::read(&journal_path(path), round)?, 0)?;
    }
    catalog.newest_queue = fact(database, NEWEST_QUEUE_FACT)?;
    catalog.balanced_shards = find_fact(database, BALANCED_FACT)?.unwrap_or(0) as u16;
    load(database, catalog)?;
    Ok(fact(database, UNUSED_ID_FACT)?)
}

fn fact(database: &Database, name: &str) -> Result<u64, redb::Error> {
    find_fact(database, name)?.ok_or_else(|| redb::Error::Corrupted(format!("no {name}")))
}

fn find_fact(database: &Database, name: &str) -> Result<Option<u64>, redb::Error> {
    Ok(database.begin_read()?.open_table(FACTS)?.get(name)?.map(|value| value.value()))
}

fn load(database: &Database, catalog: &mut Catalog) -> Result<(), redb::Error> {
    let records = database.begin_read()?.open_table(RECORDS)?;
    for row in records.iter()? {
        let (id, bytes) = row?;
        let id = id.value();
        let record = postcard::from_bytes::<Record>(bytes.value()).map_err(Box::from);
        let entry = record.and_then(|record| record.into_entry(id, catalog));
        catalog.insert(
            entry.map_err(|error| redb::Error::Corrupted(format!("record {id}: {error}")))?,
        );
    }
    Ok(())
}

fn operations<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Vec<Operation> {
    let operation = |change: &Change| match change {
        Change::Added(entry) | Change::Replaced { new: entry, .. } => {
            let record = postcard::to_vec(&Record::of(entry));
            Operation::Put { id: entry.id(), record: record.expect("it has a stored form") }
        }
        Change::Removed(entry) => {
            Operation::Remove { id: entry.id(), is_queue: matches!(entry, Entry::Queue(_)) }
        }
        Change::IdsReserved(below) => Operation::ReserveIds { below: *below },
        Change::Balanced(shards) => Operation::Balance { shards: *shards },
    };
    changes.into_iter().filter(|change| change.is_stored()).map(operation).collect()
}

/// `round` is the journal's that follows these operations.
fn write(
    database: &Database,
    operations: impl IntoIterator<Item = Operation>,
    round: u64,
) -> Result<(), redb::Error> {
    let mut transaction = database.begin_write()?;
    // Or redb would take damage to this commit for a crash in it, and go back to the one before.
    transaction.set_two_phase_commit(true);
    let (mut records, mut facts) =
        (transaction.open_table(RECORDS)?, transaction.open_table(FACTS)?);
    let mut newest_queue = facts.get(NEWEST_QUEUE_FACT)?.map_or(0, |id| id.value());
    for operation in operations {
        match operation {
            Operation::Put { id, record } => drop(records.insert(id, &*record)?),
            Operation::Remove { id, is_queue } => {
                records.remove(id)?;
                // While a queue exists, its record tells as much.
                if is_queue {
                    newest_queue = newest_queue.max(id);
                }
            }
            Operation::ReserveIds { below } => drop(facts.insert(UNUSED_ID_FACT, below)?),
            Operation::Balance { shards } => drop(facts.insert(BALANCED_FACT, u64::from(shards))?),
        }
    }
    facts.insert(NEWEST_QUEUE_FACT, newest_queue)?;
    facts.insert(ROUND_FACT, round)?;
    drop((records, facts));
    Ok(transaction.commit()?)
}
