//! What an operator may ask of the topology, and what comes of it.

use std::pin::Pin;
use std::sync::Arc;

use super::{Limit, Policy, PolicyKind, Request, VhostDetails};
use crate::ids::VhostId;
use crate::refusal::Refusal;

#[derive(Clone, Debug)]
pub enum Edit {
    Request {
        vhost: String,
        request: Request,
    },
    PutVhost {
        name: String,
        details: VhostDetails,
    },
    /// With all that is in it.
    DeleteVhost(String),
    SetLimit {
        vhost: String,
        limit: Limit,
        value: Option<i64>,
    },
    PutPolicy {
        vhost: String,
        policy: Arc<Policy>,
    },
    DeletePolicy {
        vhost: String,
        kind: PolicyKind,
        name: String,
    },
    /// `vhost` is no part of its key. The document is deleted with that virtual host.
    PutDocument {
        kind: &'static str,
        name: String,
        vhost: Option<String>,
        bytes: Vec<u8>,
    },
    DeleteDocument {
        kind: &'static str,
        name: String,
    },
}

/// Bytes that mean nothing to the engine, stored in the same commits as the topology.
#[derive(Debug)]
pub struct Document {
    pub kind: String,
    pub name: String,
    pub vhost: Option<VhostId>,
    pub bytes: Vec<u8>,
    pub(super) id: u64,
}

#[derive(Clone, Debug)]
pub struct Refused {
    /// The edit's place in its batch.
    pub index: usize,
    pub refusal: Refusal,
}

/// For each edit, whether its subject existed before. Or every refusal, and nothing has changed.
pub type Verdict = Result<Vec<bool>, Vec<Refused>>;

/// A verdict that comes once the edits are on disk, and any shard would see them.
#[must_use = "the edits may have been refused"]
pub struct Applying(pub(super) flume::Receiver<Verdict>);

impl Applying {
    pub fn wait(self) -> Verdict {
        self.0.recv().expect("every outcome is published")
    }
}

impl IntoFuture for Applying {
    type Output = Verdict;
    type IntoFuture = Pin<Box<dyn Future<Output = Verdict> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.0.recv_async().await.expect("every outcome is published") })
    }
}
