//! A user, and what it may do. Each change makes a new [`User`], and marks the old one replaced.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use leveret_shards::ids::VhostId;
use serde::{Deserialize, Serialize};

use super::action::Rights;
use super::password::Password;
use super::pattern::Pattern;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    Management,
    Policymaker,
    Monitoring,
    Administrator,
    Impersonator,
}

/// A negative limit is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct UserLimits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_channels: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_connections: Option<i64>,
}

#[derive(Debug)]
pub struct Permission {
    pub vhost: VhostId,
    pub vhost_name: Box<str>,
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

#[derive(Clone, Debug)]
pub struct TopicPermission {
    pub vhost_name: Box<str>,
    pub write: Pattern,
    pub read: Pattern,
}

/// What a user's connections hold. It lasts until the user is deleted, so it is its identity too.
#[derive(Debug, Default)]
pub(super) struct Account {
    pub connections: AtomicU64,
    pub channels: AtomicU64,
}

/// Shards read it all the time, so it has a cache line that no reference count is on.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(super) struct Replaced(AtomicBool);

impl Clone for Replaced {
    /// A copy is the start of a successor.
    fn clone(&self) -> Self {
        Self::default()
    }
}

#[derive(Clone, Debug)]
pub struct User {
    pub name: Arc<str>,
    pub password: Arc<Password>,
    /// Any words, of which some have a meaning.
    pub tags: Vec<String>,
    pub limits: UserLimits,
    pub permissions: BTreeMap<VhostId, Arc<Permission>>,
    /// By virtual host and exchange.
    pub topics: BTreeMap<VhostId, BTreeMap<Box<[u8]>, TopicPermission>>,
    pub(super) account: Arc<Account>,
    replaced: Replaced,
}

impl User {
    /// One who can do nothing.
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            password: Arc::new(Password::none()),
            tags: Vec::new(),
            limits: UserLimits::default(),
            permissions: BTreeMap::new(),
            topics: BTreeMap::new(),
            account: Arc::default(),
            replaced: Replaced::default(),
        }
    }

    /// Whether it has the tag, or one that includes it.
    pub fn has(&self, tag: Tag) -> bool {
        let names: &[&str] = match tag {
            Tag::Management => &["management", "policymaker", "monitoring", "administrator"],
            Tag::Policymaker => &["policymaker", "administrator"],
            Tag::Monitoring => &["monitoring", "administrator"],
            Tag::Administrator => &["administrator"],
            Tag::Impersonator => &["impersonator"],
        };
        self.tags.iter().any(|tag| names.contains(&tag.as_str()))
    }

    pub fn rights(&self, vhost: VhostId) -> Option<Rights<'_>> {
        Some(Rights { user: self, permission: self.permissions.get(&vhost)? })
    }

    #[inline]
    pub(super) fn is_replaced(&self) -> bool {
        self.replaced.0.load(Ordering::Acquire)
    }

    pub(super) fn mark_replaced(&self) {
        self.replaced.0.store(true, Ordering::Release);
    }
}
