//! The file of durable definitions: a redb database of [`Record`]s by id.
//!
//! Every checksum in it is verified when it is opened. It appears under its name only once it
//! is complete, so an empty or cut-off file is damage, never a fresh start.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};

use redb::backends::{FileBackend, InMemoryBackend};
use redb::{Builder, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};

use super::catalog::Catalog;
use super::entry::{Change, Entry};
use super::record::Record;

const FORMAT: u64 = 1;
pub(super) const FIRST_ID: u64 = 1;
/// Only the pages that a commit rewrites are worth keeping: all reading happens at start-up.
const CACHE_BYTES: usize = 1 << 20;

const RECORDS: TableDefinition<u64, &[u8]> = TableDefinition::new("records");
const FACTS: TableDefinition<&str, u64> = TableDefinition::new("facts");
const FORMAT_FACT: &str = "format";
const UNUSED_ID_FACT: &str = "unused id";
const NEWEST_QUEUE_FACT: &str = "newest queue";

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
}

impl Definitions {
    /// Opens or creates the file and loads it into `catalog`. Also returns the first unused id.
    pub fn open(path: &Path, catalog: &mut Catalog) -> Result<(Self, u64), DefinitionsError> {
        let mut open = || {
            if !path.try_exists()? {
                create(path)?;
            }
            let database = builder().open(path).map_err(redb::Error::from)?;
            let unused_id = read(&database, catalog)?;
            Ok((Self { database, path: path.into() }, unused_id))
        };
        open().map_err(|problem| DefinitionsError { path: path.into(), problem })
    }

    /// Loads the file into `catalog` from a copy in memory, because opening it would write to it.
    pub fn peek(path: &Path, catalog: &mut Catalog) -> Result<(), DefinitionsError> {
        let mut peek = || {
            let (bytes, copy) = (fs::read(path)?, InMemoryBackend::new());
            let copied = copy.set_len(bytes.len() as u64).and_then(|()| copy.write(0, &bytes));
            copied.expect("memory takes any write within its length");
            read(&builder().create_with_backend(copy).map_err(redb::Error::from)?, catalog)
        };
        peek().map(drop).map_err(|problem| DefinitionsError { path: path.into(), problem })
    }

    /// Writes the durable ones among `changes`, all or none, with one sync.
    pub fn commit<'a>(
        &self,
        changes: impl IntoIterator<Item = &'a Change>,
    ) -> Result<(), DefinitionsError> {
        let mut stored = changes.into_iter().filter(|change| change.is_stored()).peekable();
        if stored.peek().is_none() {
            return Ok(());
        }
        write(&self.database, stored).map_err(|error| failure(&self.path, error))
    }

    pub fn close(self) -> Result<(), DefinitionsError> {
        self.database.close().map_err(|error| failure(&self.path, error.into()))
    }
}

fn failure(path: &Path, error: redb::Error) -> DefinitionsError {
    DefinitionsError { path: path.into(), problem: error.into() }
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

fn create(path: &Path) -> Result<(), DefinitionsProblem> {
    let path = path::absolute(path)?;
    let draft = path.with_added_extension("new");
    let mut options = OpenOptions::new();
    initialise(
        options.read(true).write(true).create(true).truncate(true).mode(0o600).open(&draft)?,
    )?;
    fs::rename(&draft, &path)?;
    Ok(File::open(path.parent().expect("an absolute path to a file has a parent"))?.sync_all()?)
}

fn initialise(file: File) -> Result<(), redb::Error> {
    let database = builder().create_with_backend(FileBackend::new(file))?;
    let transaction = database.begin_write()?;
    transaction.open_table(RECORDS)?;
    for (name, value) in [(FORMAT_FACT, FORMAT), (UNUSED_ID_FACT, FIRST_ID), (NEWEST_QUEUE_FACT, 0)]
    {
        transaction.open_table(FACTS)?.insert(name, value)?;
    }
    transaction.commit()?;
    Ok(database.close()?)
}

/// Returns the first unused id.
fn read(database: &Database, catalog: &mut Catalog) -> Result<u64, DefinitionsProblem> {
    let format = fact(database, FORMAT_FACT)?;
    if format != FORMAT {
        return Err(DefinitionsProblem::Format(format));
    }
    catalog.newest_queue = fact(database, NEWEST_QUEUE_FACT)?;
    load(database, catalog)?;
    Ok(fact(database, UNUSED_ID_FACT)?)
}

fn fact(database: &Database, name: &str) -> Result<u64, redb::Error> {
    let value = database.begin_read()?.open_table(FACTS)?.get(name)?.map(|value| value.value());
    value.ok_or_else(|| redb::Error::Corrupted(format!("no {name}")))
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

fn write<'a>(
    database: &Database,
    changes: impl Iterator<Item = &'a Change>,
) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    let mut records = transaction.open_table(RECORDS)?;
    for change in changes {
        match change {
            Change::Added(entry) | Change::Replaced { new: entry, .. } => {
                let bytes = postcard::to_stdvec(&Record::of(entry))
                    .expect("every record has a stored form");
                records.insert(entry.id(), &*bytes)?;
            }
            Change::Removed(entry) => {
                records.remove(entry.id())?;
                // While a queue exists, its record tells as much.
                if let Entry::Queue(_) = entry {
                    let mut facts = transaction.open_table(FACTS)?;
                    let newest = facts.get(NEWEST_QUEUE_FACT)?.map_or(0, |id| id.value());
                    facts.insert(NEWEST_QUEUE_FACT, newest.max(entry.id()))?;
                }
            }
            Change::IdsReserved(below) => {
                transaction.open_table(FACTS)?.insert(UNUSED_ID_FACT, below)?;
            }
        }
    }
    drop(records);
    Ok(transaction.commit()?)
}
