//! Users, their passwords and their permissions.
//!
//! They are stored as documents of the topology, and kept here in the form that checks need.
//!
//! - Every change goes through [`Access::change`], and counts only once it is on disk.
//! - When that returns, each connection acts on the change before its next frame or delivery.

mod action;
mod definitions;
mod documents;
mod first_user;
mod login;
mod pass;
mod password;
mod pattern;
mod throttle;
mod user;
mod verifier;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::{fmt, io};

use foldhash::HashMap;
use leveret_shards::ids::VhostId;
use leveret_shards::topology::{Edit, Refused, Topology};

pub use self::action::{Action, is_topic};
pub use self::definitions::{Patterns, Tags, TopicPatterns, UserFields};
pub use self::documents::Key;
pub use self::first_user::AccessSettings;
use self::login::LoginError;
pub use self::login::{Credentials, Login};
pub use self::pass::{Mechanism, Pass};
pub use self::password::read_password;
pub use self::pattern::check_pattern_cost;
pub use self::user::{Tag, User, UserLimits};
use self::verifier::Verifier;

/// Its password is no secret, so only this host can reach it.
pub const GUEST: &str = "guest";

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("cannot start the threads that check passwords: {0}")]
    Threads(io::Error),
    #[error("cannot read the stored {kind} {name:?}: {problem}")]
    Stored { kind: &'static str, name: String, problem: String },
    #[error("cannot {verb} the password file {path:?}: {cause}")]
    PasswordFile { verb: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot set up the first administrator: {0}")]
    FirstUser(String),
}

pub struct Access {
    topology: Topology,
    verifier: Arc<Verifier>,
    /// Who a client is if it does not say.
    anonymous_user: Option<String>,
    /// Shards read it, so it is locked for writing only to swap finished users in.
    users: RwLock<BTreeMap<Arc<str>, Arc<User>>>,
    /// Held from reading users to publishing their successors.
    writer: Mutex<()>,
    /// How many connections each virtual host has, if any.
    connections: Mutex<HashMap<VhostId, u64>>,
    /// In all of them. It changes under that lock.
    connection_count: AtomicUsize,
}

impl Access {
    /// It lasts as long as the process, so connections need no count of references to it.
    pub fn open(
        topology: &Topology,
        settings: &AccessSettings,
        password_threads: usize,
    ) -> Result<&'static Self, AccessError> {
        let access = Box::leak(Box::new(Self {
            topology: topology.clone(),
            verifier: Verifier::start(password_threads).map_err(AccessError::Threads)?,
            anonymous_user: settings.anonymous_user.clone(),
            users: RwLock::default(),
            writer: Mutex::default(),
            connections: Mutex::default(),
            connection_count: AtomicUsize::new(0),
        }));
        access.load(Key::all_stored(topology))?;
        Ok(access)
    }

    pub fn user(&self, name: &str) -> Option<Arc<User>> {
        self.users.read().expect(POISONED).get(name).cloned()
    }

    /// By name.
    pub fn users(&self) -> Vec<Arc<User>> {
        self.users.read().expect(POISONED).values().cloned().collect()
    }

    pub fn connection_count(&self) -> usize {
        self.connection_count.load(Ordering::Relaxed)
    }

    pub fn anonymous_user(&self) -> Option<&str> {
        self.anonymous_user.as_deref()
    }

    /// The user as it is now. A new one of the same name is somebody else.
    fn current(&self, user: &Arc<User>) -> Option<Arc<User>> {
        if !user.is_replaced() {
            return Some(user.clone());
        }
        self.user(&user.name).filter(|current| Arc::ptr_eq(&current.account, &user.account))
    }

    /// Like [`Topology::apply`], for edits that touch users or delete a virtual host. It blocks.
    pub fn apply(&self, edits: Vec<Edit>) -> Result<Vec<bool>, Vec<Refused>> {
        self.change(|| Ok::<_, !>(edits)).unwrap_or_else(|never| match never {})
    }

    /// Applies the edits that `plan` makes. No user changes between its look and their commit.
    pub fn change<E>(
        &self,
        plan: impl FnOnce() -> Result<Vec<Edit>, E>,
    ) -> Result<Result<Vec<bool>, Vec<Refused>>, E> {
        let _turn = lock(&self.writer);
        let edits = plan()?;
        let mut keys: Vec<_> = edits.iter().filter_map(Key::of_edit).collect();
        for edit in &edits {
            if let Edit::DeleteVhost(vhost) = edit {
                keys.extend(
                    self.users()
                        .iter()
                        .flat_map(|user| Key::all_of(user))
                        .filter(|key| key.vhost() == Some(vhost)),
                );
            }
        }
        let result = self.topology.apply(edits).wait();
        if result.is_ok() {
            self.load(keys).expect("documents are checked before they are stored");
        }
        Ok(result)
    }

    /// `None` deletes the user.
    fn publish(&self, changed: BTreeMap<String, Option<User>>) {
        let mut users = self.users.write().expect(POISONED);
        let swap = |(name, user): (String, Option<User>)| match user {
            Some(user) => users.insert(user.name.clone(), Arc::new(user)),
            None => users.remove(&*name),
        };
        let replaced: Vec<_> = changed.into_iter().filter_map(swap).collect();
        drop(users);
        replaced.iter().for_each(|user| user.mark_replaced());
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Access")
    }
}

const POISONED: &str = "a panic ends the process";

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect(POISONED)
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel gives random bytes");
    bytes
}
