//! How users and permissions are stored: a document of JSON for each.

use std::collections::BTreeMap;
use std::sync::Arc;

use leveret_shards::topology::{Document, Edit, Topology};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::password::{Hashing, Password};
use super::user::Permission;
use super::{Access, AccessError, Patterns, TopicPatterns, User, UserLimits};

const USER: &str = "user";
const PERMISSION: &str = "permission";
const TOPIC_PERMISSION: &str = "topic permission";

/// Names a document. Users sort before what they are granted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum Key {
    User { user: String },
    Permission { user: String, vhost: String },
    Topic { user: String, vhost: String, exchange: String },
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredUser {
    pub password_hash: String,
    pub hashing_algorithm: String,
    pub tags: Vec<String>,
    pub limits: UserLimits,
}

impl StoredUser {
    pub fn new(password: &Password, tags: Vec<String>, limits: UserLimits) -> Self {
        let hashing_algorithm = password.hashing.name().into();
        Self { password_hash: password.encode(), hashing_algorithm, tags, limits }
    }

    pub fn put(&self, name: &str) -> Edit {
        Key::User { user: name.into() }.put(self)
    }
}

impl Key {
    /// The user, and all that it has been granted.
    pub fn all_of(user: &User) -> Vec<Self> {
        let name = || user.name.to_string();
        let permissions = user.permissions.values();
        let permissions = permissions
            .map(|it| Self::Permission { user: name(), vhost: it.vhost_name.to_string() });
        let topics = user.topics.values().flatten().map(|(exchange, topic)| Self::Topic {
            user: name(),
            vhost: topic.vhost_name.to_string(),
            exchange: String::from_utf8_lossy(exchange).into(),
        });
        permissions.chain(topics).chain([Self::User { user: name() }]).collect()
    }

    pub fn delete(&self) -> Edit {
        Edit::DeleteDocument { kind: self.kind(), name: self.name() }
    }

    pub fn vhost(&self) -> Option<&String> {
        match self {
            Self::User { .. } => None,
            Self::Permission { vhost, .. } | Self::Topic { vhost, .. } => Some(vhost),
        }
    }

    pub(super) fn put(&self, content: &impl Serialize) -> Edit {
        let bytes = serde_json::to_vec(content).expect("it has only text for keys");
        Edit::PutDocument {
            kind: self.kind(),
            name: self.name(),
            vhost: self.vhost().cloned(),
            bytes,
        }
    }

    pub(super) fn of_edit(edit: &Edit) -> Option<Self> {
        match edit {
            Edit::PutDocument { kind: USER | PERMISSION | TOPIC_PERMISSION, name, .. }
            | Edit::DeleteDocument { kind: USER | PERMISSION | TOPIC_PERMISSION, name } => {
                Some(Self::from_name(name))
            }
            _ => None,
        }
    }

    pub(super) fn all_stored(topology: &Topology) -> Vec<Self> {
        let documents = [USER, PERMISSION, TOPIC_PERMISSION].map(|kind| topology.documents(kind));
        documents.iter().flatten().map(|document| Self::from_name(&document.name)).collect()
    }

    fn from_name(name: &str) -> Self {
        serde_json::from_str(name).expect("only a key names such a document")
    }

    fn name(&self) -> String {
        serde_json::to_string(self).expect("it is all text")
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::User { .. } => USER,
            Self::Permission { .. } => PERMISSION,
            Self::Topic { .. } => TOPIC_PERMISSION,
        }
    }

    fn user(&self) -> &String {
        let (Self::User { user } | Self::Permission { user, .. } | Self::Topic { user, .. }) = self;
        user
    }
}

impl Access {
    /// Brings the users up to date with these documents, of which some may be gone.
    pub(super) fn load(&self, mut keys: Vec<Key>) -> Result<(), AccessError> {
        keys.sort();
        keys.dedup();
        let documents: Vec<_> = self.topology.read(|view| {
            keys.iter().map(|key| view.document(key.kind(), &key.name()).cloned()).collect()
        });
        let (mut changed, mut orphans) = (BTreeMap::new(), Vec::new());
        for (key, document) in keys.iter().zip(documents) {
            let user = changed.entry(key.user().clone());
            let user = user.or_insert_with(|| self.user(key.user()).as_deref().cloned());
            let mut result = Ok(());
            match (key, user.as_mut(), document) {
                (Key::User { .. }, _, None) => *user = None,
                (Key::User { user: name }, _, Some(document)) => {
                    result = read_user(user.get_or_insert_with(|| User::new(name)), &document);
                }
                (_, Some(user), Some(document)) => result = read_grant(user, key, &document),
                (_, Some(user), None) => forget_grant(user, key),
                (_, None, document) => orphans.extend(document.map(|_| key.delete())),
            }
            result.map_err(|problem| AccessError::Stored {
                kind: key.kind(),
                name: key.name(),
                problem,
            })?;
        }
        self.publish(changed);
        // An import can cross the deletion of a user, whose next namesake must not inherit.
        if !orphans.is_empty() {
            // It is refused only while the broker stops, and the next start tries again.
            let _ = self.topology.apply(orphans).wait();
        }
        Ok(())
    }
}

fn parse<T: DeserializeOwned>(document: &Document) -> Result<T, String> {
    serde_json::from_slice(&document.bytes).map_err(|error| error.to_string())
}

fn read_user(user: &mut User, document: &Document) -> Result<(), String> {
    let stored: StoredUser = parse(document)?;
    let password =
        Password::decode(Hashing::from_name(&stored.hashing_algorithm)?, &stored.password_hash)?;
    if (password.hashing, &password.hash) != (user.password.hashing, &user.password.hash) {
        user.password = Arc::new(password);
    }
    (user.tags, user.limits) = (stored.tags, stored.limits);
    Ok(())
}

fn read_grant(user: &mut User, key: &Key, document: &Document) -> Result<(), String> {
    let (vhost, vhost_name) = document.vhost.zip(key.vhost()).ok_or("it has no virtual host")?;
    if let Key::Topic { exchange, .. } = key {
        let topic = parse::<TopicPatterns>(document)?.compile(&user.name, vhost_name)?;
        user.topics.entry(vhost).or_default().insert(exchange.as_bytes().into(), topic);
    } else {
        let [configure, write, read] = parse::<Patterns>(document)?.compile()?;
        let vhost_name = vhost_name.as_str().into();
        user.permissions
            .insert(vhost, Arc::new(Permission { vhost, vhost_name, configure, write, read }));
    }
    Ok(())
}

/// By name, since the virtual host may have gone with it.
fn forget_grant(user: &mut User, key: &Key) {
    match key {
        Key::User { .. } => {}
        Key::Permission { vhost, .. } => user.permissions.retain(|_, it| *it.vhost_name != **vhost),
        Key::Topic { vhost, exchange, .. } => user.topics.retain(|_, topics| {
            if topics.get(exchange.as_bytes()).is_some_and(|it| *it.vhost_name == **vhost) {
                topics.remove(exchange.as_bytes());
            }
            !topics.is_empty()
        }),
    }
}
