//! Which destinations a message reaches from one exchange.
//!
//! Each shard keeps an [`Index`] of bindings for each exchange. Binding and unbinding cost the
//! same however many bindings it holds, and routing allocates nothing once its buffers have grown.

mod canonical;
mod consistent_hash;
mod explain;
mod guard;
mod headers;
mod targets;
#[cfg(test)]
pub(crate) mod tests;
mod topic;
mod trie;

use foldhash::HashMap;

use crate::refusal::Refusal;
use crate::value::{Table, Value};
pub(crate) use canonical::{canonical_fields, canonical_value};
use consistent_hash::ConsistentHash;
pub(crate) use consistent_hash::HashInput;
pub use consistent_hash::HashedProperties;
pub(crate) use explain::Candidate;
pub(crate) use guard::ORIGIN;
pub use guard::{NO_LOCAL_ARGUMENT, PREFIX_PATTERN_ARGUMENT};
use headers::Headers;
use targets::Targets;
pub(crate) use targets::{Found, Target};
use topic::Topic;
use trie::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RouteMode {
    /// From a client, which may not publish to an internal exchange.
    Publish,
    DeadLetter,
    /// Out of a delayed exchange's holder. The message has had its delay, so no exchange holds it.
    Due,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routed {
    Done,
    /// The route depends on the message's headers: call again with them.
    NeedsHeaders,
}

/// How long a delayed exchange holds a message: its `x-delay` header, if that is positive.
/// Some clients can send only text or floating-point numbers, so those count too.
pub fn delay_ms(headers: &Table) -> Option<u64> {
    let delay = match headers.get("x-delay")? {
        Value::String(text) => str::from_utf8(text).ok()?.parse().ok()?,
        Value::F32(number) => *number as i64,
        Value::F64(number) => *number as i64,
        other => other.as_integer()?,
    };
    u64::try_from(delay).ok().filter(|&delay| delay > 0)
}

/// How an exchange compares a message with its bindings.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Matching {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash(HashInput),
}

impl Matching {
    /// An [`Index`] takes only bindings that passed this check.
    pub fn check_binding(&self, key: &str, arguments: &Table) -> Result<(), Refusal> {
        match self {
            Self::Direct | Self::Fanout | Self::Topic => Ok(()),
            Self::Headers => headers::paths(arguments).map(drop),
            Self::ConsistentHash(_) => consistent_hash::weight(key).map(drop),
        }
    }
}

/// A binding, as an index sees it.
pub(crate) struct Rule<'a> {
    pub id: u64,
    pub key: &'a str,
    pub arguments: &'a Table<'static>,
    pub target: Target,
    pub target_name: &'a str,
}

/// A message, as an index sees it.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub routing_key: &'a [u8],
    /// `None` until the caller has parsed them.
    pub headers: Option<&'a Table<'a>>,
}

impl Subject<'_> {
    /// Visits the routing key, then the keys in the `CC` and `BCC` headers.
    #[inline]
    pub fn for_each_key(self, mut visit: impl FnMut(&[u8])) {
        visit(self.routing_key);
        let Some(headers) = self.headers else { return };
        for name in ["CC", "BCC"] {
            if let Some(Value::Array(keys)) = headers.get(name) {
                keys.iter().filter_map(Value::as_string).for_each(&mut visit);
            }
        }
    }
}

/// Working memory that all of a shard's indexes share.
#[derive(Default)]
pub(crate) struct Scratch {
    nodes: Vec<NodeId>,
    next_nodes: Vec<NodeId>,
    bytes: Vec<u8>,
    conditions: Vec<headers::Met>,
}

pub(crate) enum Index {
    Direct(HashMap<Box<[u8]>, Targets>),
    Fanout(Targets),
    Topic(Topic),
    Headers(Box<Headers>),
    ConsistentHash(Box<ConsistentHash>),
}

impl Index {
    pub fn new(matching: &Matching) -> Self {
        match matching {
            Matching::Direct => Self::Direct(HashMap::default()),
            Matching::Fanout => Self::Fanout(Targets::default()),
            Matching::Topic => Self::Topic(Topic::default()),
            Matching::Headers => Self::Headers(Box::default()),
            Matching::ConsistentHash(input) => {
                Self::ConsistentHash(Box::new(ConsistentHash::new(input.clone())))
            }
        }
    }

    pub fn bind(&mut self, rule: &Rule) {
        let key = rule.key.as_bytes();
        match self {
            Self::Direct(keys) => keys.entry(key.into()).or_default().add(rule.target),
            Self::Fanout(targets) => targets.add(rule.target),
            Self::Topic(topic) => topic.bind(rule),
            Self::Headers(headers) => headers.bind(rule.arguments, rule.target),
            Self::ConsistentHash(hash) => hash.bind(rule),
        }
    }

    /// Undoes one [`Self::bind`] of the same rule.
    pub fn unbind(&mut self, rule: &Rule) {
        let key = rule.key.as_bytes();
        match self {
            Self::Direct(keys) => {
                let targets = keys.get_mut(key).expect("the key was bound");
                targets.remove(rule.target);
                if targets.is_empty() {
                    keys.remove(key);
                }
            }
            Self::Fanout(targets) => targets.remove(rule.target),
            Self::Topic(topic) => topic.unbind(rule),
            Self::Headers(headers) => headers.unbind(rule.arguments, rule.target),
            Self::ConsistentHash(hash) => hash.unbind(rule),
        }
    }

    #[inline]
    pub fn route(&self, subject: Subject, scratch: &mut Scratch, found: &mut Found) -> Routed {
        match self {
            Self::Direct(keys) => subject.for_each_key(|key| {
                if let Some(targets) = keys.get(key) {
                    found.add_all(targets);
                }
            }),
            Self::Fanout(targets) => found.add_all(targets),
            Self::Topic(topic) => return topic.route(subject, scratch, found),
            Self::Headers(index) => return index.route(subject.headers, scratch, found),
            Self::ConsistentHash(hash) => return hash.route(subject, scratch, found),
        }
        Routed::Done
    }
}
