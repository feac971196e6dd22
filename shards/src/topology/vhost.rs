//! A virtual host's own facts: its description, its limits and its policies.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::QueueDeclaration;
use super::policy::{Policy, PolicyKind, Subject};
use super::settings::names_a_type;
use crate::ids::VhostId;
use crate::value::Value;

/// The order of the fields is part of the definitions' stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VhostDetails {
    pub description: String,
    pub tags: Vec<String>,
    /// Whether a queue that names no type, and could be a quorum queue, is one.
    pub defaults_to_quorum: bool,
    pub is_protected_from_deletion: bool,
}

/// The order of the variants is part of the definitions' stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    MaxConnections,
    MaxQueues,
}

impl Limit {
    pub const ALL: [Self; 2] = [Self::MaxConnections, Self::MaxQueues];

    pub fn name(self) -> &'static str {
        match self {
            Self::MaxConnections => "max-connections",
            Self::MaxQueues => "max-queues",
        }
    }
}

/// A change replaces it whole, under the same ids and name.
#[derive(Clone, Debug)]
pub struct VhostEntry {
    pub vhost: VhostId,
    pub name: String,
    pub details: VhostDetails,
    /// As they were set: a negative one means none.
    pub limits: BTreeMap<Limit, i64>,
    pub(super) id: u64,
    /// For its queues and exchanges to keep, which outlive this entry.
    pub(super) shared_name: Arc<str>,
    pub(super) policies: BTreeMap<(PolicyKind, String), Arc<Policy>>,
}

impl VhostEntry {
    pub(super) fn new(id: u64, vhost: VhostId, name: String, details: VhostDetails) -> Self {
        let (limits, policies) = Default::default();
        Self { vhost, shared_name: name.as_str().into(), name, details, limits, id, policies }
    }

    pub fn limit(&self, limit: Limit) -> Option<u64> {
        u64::try_from(*self.limits.get(&limit)?).ok()
    }

    /// By name.
    pub fn policies(&self, kind: PolicyKind) -> impl Iterator<Item = &Arc<Policy>> {
        self.policies.values().filter(move |policy| policy.kind == kind)
    }

    pub fn policy(&self, kind: PolicyKind, name: &str) -> Option<&Arc<Policy>> {
        self.policies.get(&(kind, name.to_owned()))
    }

    /// Gives the default queue type to a declaration that names none.
    pub fn complete(&self, declaration: &mut QueueDeclaration) {
        let QueueDeclaration { name, durable, exclusive, auto_delete, arguments } = declaration;
        let could_be_quorum = *durable && !*exclusive && !*auto_delete && !name.is_empty();
        if self.details.defaults_to_quorum && could_be_quorum && !names_a_type(arguments) {
            arguments.set("x-queue-type", Value::string("quorum"));
        }
    }

    /// Of the policies that match, the one with the highest priority, and then the first by name.
    pub(super) fn choose(&self, kind: PolicyKind, subject: Subject) -> Option<Arc<Policy>> {
        let mut best: Option<&Arc<Policy>> = None;
        for policy in self.policies(kind) {
            if best.is_none_or(|best| policy.priority > best.priority) && policy.matches(subject) {
                best = Some(policy);
            }
        }
        best.cloned()
    }
}
