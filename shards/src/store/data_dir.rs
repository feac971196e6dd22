//! The data folder: its lock, its format version and the names in it.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::catalog::Catalog;
use super::files::Folder;
use super::format::checkpoint;
use super::{FORMAT, OsDisk, StoreError, workers};
use crate::ids::LogId;

const FORMAT_FILE: &str = "format";
const FORMAT_PREFIX: &str = "leveret ";
const LOG_PREFIX: &str = "log-";

/// A data folder that no other process can open while this value lives.
#[derive(Debug)]
pub struct DataDir {
    path: PathBuf,
    /// The lock is on the folder itself, so there is no lock file to lose or leave behind.
    folder: File,
}

impl DataDir {
    /// Opens the folder, and creates it if need be. A folder that is refused stays untouched.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let path = path.as_ref();
        workers::remember_affinity();
        create_folders(path).map_err(StoreError::io("create", path))?;
        let dir = Self::lock(path)?;
        if !dir.path.join(FORMAT_FILE).exists() && dir.logs()?.is_empty() {
            dir.write_format().map_err(StoreError::io("write to", path))?;
        }
        dir.check_format()?;
        Ok(dir)
    }

    /// Opens a folder that a broker has used, and changes nothing in it.
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let dir = Self::lock(path.as_ref())?;
        dir.check_format()?;
        Ok(dir)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn definitions_path(&self) -> PathBuf {
        self.path.join("definitions.redb")
    }

    pub fn log_dir(&self, log: LogId) -> PathBuf {
        self.path.join(format!("{LOG_PREFIX}{}", log.0))
    }

    /// The logs that have a folder, in order.
    pub fn logs(&self) -> Result<Vec<LogId>, StoreError> {
        let entries = fs::read_dir(&self.path)
            .and_then(Iterator::collect::<io::Result<Vec<_>>>)
            .map_err(StoreError::io("list", &self.path))?;
        let mut logs: Vec<_> = entries
            .iter()
            .filter_map(|entry| entry.file_name().to_str()?.strip_prefix(LOG_PREFIX)?.parse().ok())
            .map(LogId)
            .collect();
        logs.sort_unstable();
        Ok(logs)
    }

    /// Gives those of `logs` that are missing a folder and a checkpoint. No queue is put in a log
    /// before that, so a queue whose log is missing has lost it.
    pub fn create_logs(&self, logs: impl IntoIterator<Item = LogId>) -> Result<(), StoreError> {
        for folder in self.missing_logs(logs)?.into_iter().map(|log| self.log_folder(log)) {
            folder.create()?;
            folder.write_checkpoint(&checkpoint::encode(&Catalog::default(), 0, None))?;
        }
        Ok(())
    }

    /// Those of `logs` that have neither a checkpoint nor a segment.
    pub fn missing_logs(
        &self,
        logs: impl IntoIterator<Item = LogId>,
    ) -> Result<BTreeSet<LogId>, StoreError> {
        let mut missing = BTreeSet::new();
        for log in BTreeSet::from_iter(logs) {
            let folder = self.log_folder(log);
            let path = folder.checkpoint_path();
            let has_checkpoint = path.try_exists().map_err(StoreError::io("open", &path))?;
            if !has_checkpoint && folder.segments()?.is_empty() {
                missing.insert(log);
            }
        }
        Ok(missing)
    }

    fn log_folder(&self, log: LogId) -> Folder {
        Folder::new(Arc::new(OsDisk), &self.log_dir(log))
    }

    fn lock(path: &Path) -> Result<Self, StoreError> {
        let folder = File::open(path).map_err(StoreError::io("open", path))?;
        match folder.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), folder }),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked { path: path.into() }),
            Err(TryLockError::Error(error)) => Err(StoreError::io("lock", path)(error)),
        }
    }

    fn write_format(&self) -> io::Result<()> {
        let draft = self.path.join("format.new");
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        writeln!(file, "{FORMAT_PREFIX}{FORMAT}")?;
        file.sync_all()?;
        fs::rename(draft, self.path.join(FORMAT_FILE))?;
        self.folder.sync_all()
    }

    fn check_format(&self) -> Result<(), StoreError> {
        let path = self.path.join(FORMAT_FILE);
        let text = fs::read(&path).map_err(StoreError::io("read", &path))?;
        let text = String::from_utf8_lossy(&text);
        match text.trim_end().strip_prefix(FORMAT_PREFIX).and_then(|number| number.parse().ok()) {
            Some(FORMAT) => Ok(()),
            Some(found) if found > FORMAT => {
                Err(StoreError::NewerFormat { path: self.path.clone(), found })
            }
            _ => Err(StoreError::UnknownFormat { path }),
        }
    }
}

/// Creates what is missing of `path`, each folder private and safe from a power cut.
fn create_folders(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}
