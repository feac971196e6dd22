//! Reading and replacing the definitions file while no broker runs on it.

use std::path::Path;
use std::sync::Arc;

use super::QueueEntry;
use super::catalog::Catalog;
use super::definitions::{Definitions, DefinitionsError, FIRST_ID};
use super::registry::Registry;
use crate::ids::{LogId, QueueId};

/// Verifies the whole file and gives its queues, oldest first. It changes nothing.
pub fn read_queues(path: &Path) -> Result<Vec<Arc<QueueEntry>>, DefinitionsError> {
    let mut catalog = Catalog::new(1);
    Definitions::peek(path, &mut catalog)?;
    Ok(catalog.queues().cloned().collect())
}

/// Creates a file that holds only `vhost` and, in it, a plain durable queue for each of
/// `queues`, which are by ascending id. Each is named `recovered-` and its id.
pub fn write_stand_ins(
    path: &Path,
    vhost: &str,
    queues: &[(QueueId, LogId)],
) -> Result<(), DefinitionsError> {
    let (definitions, _) = Definitions::open(path, &mut Catalog::new(1))?;
    let mut registry = Registry::new(Catalog::new(1), FIRST_ID);
    registry.ensure_vhost(vhost);
    for &(id, log) in queues {
        registry.adopt_queue(id, log, format!("recovered-{}", id.0));
    }
    definitions.commit(&registry.take_changes())?;
    definitions.close()
}
