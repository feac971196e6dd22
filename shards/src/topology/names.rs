//! The rules for names, a table of entries by name, and how refusals speak of them.

use std::borrow::Cow;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::QueueEntry;
use crate::refusal::Refusal;

/// For names and routing keys alike: what AMQP 0-9-1 and a message's envelope can hold.
pub(super) const MAX_NAME_BYTES: usize = 255;
pub(super) const RESERVED_PREFIX: &str = "amq.";
pub(super) const SERVER_NAMED_PREFIX: &str = "amq.gen-";

/// Removes CR and LF, as RabbitMQ does from names that are declared, bound or deleted.
pub fn strip_line_breaks(name: &str) -> Cow<'_, str> {
    const BREAKS: [char; 2] = ['\r', '\n'];
    if name.contains(BREAKS) { name.replace(BREAKS, "").into() } else { name.into() }
}

/// Refuses to declare, delete or bind the default exchange.
pub fn check_not_default(exchange: &str) -> Result<(), Refusal> {
    if exchange.is_empty() {
        return Err(Refusal::access_refused("operation not permitted on the default exchange"));
    }
    Ok(())
}

/// Whether a client may give this name to a new `kind` of thing.
pub fn check_new_name(kind: &str, name: &str) -> Result<(), Refusal> {
    if name.starts_with(RESERVED_PREFIX) {
        let text = format!("{kind} name '{name}' contains reserved prefix 'amq.*'");
        return Err(Refusal::access_refused(text));
    }
    check_length("name", name)
}

/// For the things that only operators name.
pub(super) fn check_given_name(kind: &str, name: &str) -> Result<(), Refusal> {
    if name.is_empty() {
        return Err(Refusal::precondition_failed(format!("a {kind} needs a name")));
    }
    check_length("name", name)
}

pub(super) fn no_vhost(name: &str) -> Refusal {
    Refusal::not_found(format!("no vhost '{name}'"))
}

#[cold]
pub(super) fn vhost_deleted() -> Refusal {
    Refusal::not_found("the virtual host has been deleted")
}

pub(super) fn check_length(what: &str, text: &str) -> Result<(), Refusal> {
    if text.len() > MAX_NAME_BYTES {
        let text = format!("a {what} may have at most {MAX_NAME_BYTES} bytes, not {}", text.len());
        return Err(Refusal::precondition_failed(text));
    }
    Ok(())
}

/// `prefix` and 132 random bits.
pub fn unguessable_name(prefix: &str) -> String {
    const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let mut random = [0; 22];
    getrandom::fill(&mut random).expect("the kernel gives random bytes");
    prefix.chars().chain(random.map(|byte| char::from(ALPHABET[usize::from(byte % 64)]))).collect()
}

/// Displays as `queue 'q' in vhost '/'`.
#[derive(Clone, Copy)]
pub(super) struct Resource<'a> {
    kind: &'static str,
    name: &'a [u8],
    vhost: &'a str,
}

impl<'a> Resource<'a> {
    pub fn queue(name: &'a (impl AsRef<[u8]> + ?Sized), vhost: &'a str) -> Self {
        Self { kind: "queue", name: name.as_ref(), vhost }
    }

    pub fn exchange(name: &'a (impl AsRef<[u8]> + ?Sized), vhost: &'a str) -> Self {
        Self { kind: "exchange", name: name.as_ref(), vhost }
    }

    pub fn policy(name: &'a str, vhost: &'a str) -> Self {
        Self { kind: "policy", name: name.as_ref(), vhost }
    }

    pub fn is_policy(self) -> bool {
        self.kind == "policy"
    }

    #[cold]
    pub fn not_found(self) -> Refusal {
        Refusal::not_found(format!("no {self}"))
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = String::from_utf8_lossy(self.name);
        write!(f, "{} '{name}' in vhost '{}'", self.kind, self.vhost)
    }
}

/// A virtual host's queues by name, at one pointer each. The holders of delayed exchanges
/// have no name that clients can use, and stay out of it.
#[derive(Default)]
pub(super) struct QueueNames {
    entries: HashTable<Arc<QueueEntry>>,
    hasher: RandomState,
}

impl QueueNames {
    #[inline]
    pub fn get(&self, name: &[u8]) -> Option<&Arc<QueueEntry>> {
        self.entries.find(self.hasher.hash_one(name), |entry| entry.name.as_bytes() == name)
    }

    pub fn insert(&mut self, entry: &Arc<QueueEntry>) {
        if !entry.is_holder() && !entry.is_remnant() {
            let hash = |entry: &Arc<QueueEntry>| self.hasher.hash_one(entry.name.as_bytes());
            self.entries.insert_unique(hash(entry), entry.clone(), hash);
        }
    }

    pub fn remove(&mut self, entry: &QueueEntry) {
        let hash = self.hasher.hash_one(entry.name.as_bytes());
        if let Ok(found) = self.entries.find_entry(hash, |other| other.address == entry.address) {
            found.remove();
        }
    }
}
