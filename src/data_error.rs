//! Why the data folder cannot be used: one line, which ends with what to do.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use leveret_shards::engine::OpenError;
use leveret_shards::store::StoreError;
use leveret_shards::topology::{DefinitionsError, DefinitionsProblem};

#[derive(Debug, thiserror::Error)]
pub enum DataError {
    #[error("{0}{advice}", advice = store_advice(.0))]
    Store(#[from] StoreError),
    #[error("{0}{advice}", advice = definitions_advice(&.0.problem))]
    Definitions(#[from] DefinitionsError),
    #[error("the definitions file {0:?} is missing beside the message logs{REBUILD_ADVICE}")]
    MissingDefinitions(PathBuf),
    #[error(
        "the message log {0:?} is missing or empty; put it back, restore the whole data folder \
         from a backup, or run `leveret store repair`, which goes on without its messages"
    )]
    MissingLog(PathBuf),
    #[error("{0}{REBUILD_ADVICE}")]
    OlderDefinitions(OpenError),
}

/// An older definitions file beside newer logs would disown the queues declared or moved since.
const REBUILD_ADVICE: &str = "; restore the whole data folder from a backup, or run \
    `leveret store repair`, which saves the messages in queues with new names";

impl From<OpenError> for DataError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Store(error) => error.into(),
            OpenError::Definitions(error) => error.into(),
            OpenError::OlderDefinitions { .. } => Self::OlderDefinitions(error),
        }
    }
}

/// Empty for the errors that bring their own.
fn store_advice(error: &StoreError) -> &'static str {
    match error {
        StoreError::Io { source, .. } => io_advice(source),
        _ => "",
    }
}

fn definitions_advice(problem: &DefinitionsProblem) -> &'static str {
    match problem {
        DefinitionsProblem::Io(source) => io_advice(source),
        DefinitionsProblem::Damaged(_) => REBUILD_ADVICE,
        DefinitionsProblem::InUse => "; stop it, or choose another folder with --data-dir",
        DefinitionsProblem::Format(_) => "",
    }
}

fn io_advice(error: &io::Error) -> &'static str {
    match (error.kind(), error.raw_os_error()) {
        (ErrorKind::StorageFull | ErrorKind::QuotaExceeded, _) => "; free some space on its disk",
        (ErrorKind::NotFound, _) => "; restore it, or name the right folder with --data-dir",
        (_, Some(libc::EMFILE | libc::ENFILE)) => "; raise the limit on open files (ulimit -n)",
        (_, Some(libc::EIO)) => "; check the disk, then run `leveret store check`",
        _ => "; let this user read and write there, or choose another folder with --data-dir",
    }
}
