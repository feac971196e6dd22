//! Reading and replacing the definitions file while no broker runs on it.

use std::path::Path;
use std::sync::Arc;

use super::catalog::Catalog;
use super::definitions::{Definitions, DefinitionsError};
use super::registry::Registry;
use super::{Homes, QueueEntry};
use crate::ids::{LogId, QueueId};

/// What an intact file holds.
pub struct Contents(Catalog);

impl Contents {
    /// Verifies the whole file, and changes nothing.
    pub fn read(path: &Path) -> Result<Self, DefinitionsError> {
        let mut catalog = Catalog::new(1);
        Definitions::peek(path, &mut catalog)?;
        Ok(Self(catalog))
    }

    /// Oldest first.
    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueEntry>> {
        self.0.queues()
    }

    pub fn homes(&self) -> Homes {
        Homes::of(&self.0)
    }

    /// False if the id has gone to something other than a queue.
    pub fn can_adopt(&self, id: QueueId) -> bool {
        self.0.queue(id).is_some() || self.0.get(id.0).is_none()
    }
}

/// Makes the file, which may be new, place each of `queues` in its log. One that it does not
/// know becomes a plain durable queue of `vhost`, named `recovered-` and its id.
pub fn adopt_queues(
    path: &Path,
    vhost: &str,
    queues: &[(QueueId, LogId)],
) -> Result<(), DefinitionsError> {
    let mut catalog = Catalog::new(1);
    let (mut definitions, unused_id) = Definitions::open(path, &mut catalog)?;
    let mut registry = Registry::new(catalog, unused_id);
    let vhost = registry.ensure_vhost(vhost);
    for &(id, log) in queues {
        if registry.catalog().queue(id).is_some() {
            registry.relocate(id, log);
            continue;
        }
        let taken = registry.catalog().vhost(vhost).expect("it was made sure of");
        let mut name = format!("recovered-{}", id.0);
        while taken.queue(&name).is_some() {
            name.push('+');
        }
        registry.adopt_queue(vhost, id, log, name);
    }
    definitions.commit(&registry.take_changes())?;
    definitions.close()
}
