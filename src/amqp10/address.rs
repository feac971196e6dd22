//! What an address means: RabbitMQ's paths first, then the names that other brokers use.
//!
//! A name with a `/` is in the slash dialect, and any other in the dot dialect. Both become
//! keys and patterns of one topic exchange.

use std::borrow::Cow;
use std::fmt;

use leveret_shards::routing::{NO_LOCAL_ARGUMENT, PREFIX_PATTERN_ARGUMENT};
use leveret_shards::topology::{Binding, Destination};
use leveret_shards::value::{Table, Value};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::fault::{Condition, Fault, Result};

pub const TOPIC_EXCHANGE: &str = "amq.topic";
pub const MANAGEMENT: &str = "/management";
const MAX_NAME_BYTES: usize = 255;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Queue,
    Topic,
}

/// What settles whether a name is a queue or a topic.
#[derive(Clone, Copy, Debug)]
pub struct Hints {
    /// What the client said, outside the address.
    pub kind: Option<Kind>,
    /// For a name of which nothing else tells.
    pub bare_is_topic: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueName {
    pub name: String,
    pub creation: Creation,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Creation {
    /// It must exist.
    Never,
    /// The client called it a queue.
    Asked,
    /// The client named it as a subscription to this.
    Bound(Pattern),
    /// The name could as well be a topic's, whose key this would be.
    Guessed { key: String },
}

/// Where a client sends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Queue(QueueName),
    /// Without a key, each message's subject is its key.
    Exchange {
        name: String,
        key: Option<String>,
    },
    Topic {
        key: String,
    },
}

/// Where a client receives from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Queue(QueueName),
    Topic(Pattern),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub exchange: String,
    pub key: String,
    /// The key with the levels such as `cre*` that it has widened to `*`.
    pub with_prefixes: Option<String>,
}

impl Pattern {
    /// `not_from` is a container whose own messages the queue does not get.
    pub fn binding(&self, queue: &str, not_from: Option<&str>) -> Binding {
        let mut arguments = Table::default();
        let tests = [
            (PREFIX_PATTERN_ARGUMENT, self.with_prefixes.as_deref()),
            (NO_LOCAL_ARGUMENT, not_from),
        ];
        for (name, text) in tests {
            text.inspect(|text| arguments.set(name, Value::string(*text)));
        }
        Binding {
            source: self.exchange.clone(),
            destination: Destination::Queue(queue.into()),
            key: self.key.clone(),
            arguments: arguments.into_owned(),
        }
    }
}

/// An address before it is known which way messages go.
enum Node<'a> {
    Queue(QueueName),
    Exchange { name: String, key: Option<String>, takes_subscribers: bool },
    Topic(&'a str),
}

pub fn target(address: &str, hints: Hints) -> Result<Target> {
    Ok(match node(address, hints)? {
        Node::Queue(queue) => Target::Queue(queue),
        Node::Exchange { name, key, .. } => Target::Exchange { name, key },
        Node::Topic(name) => {
            Target::Topic { key: short(levels(name).collect::<Vec<_>>().join("."))? }
        }
    })
}

pub fn source(address: &str, hints: Hints) -> Result<Source> {
    match node(address, hints)? {
        Node::Queue(QueueName { name, creation: Creation::Asked }) if has_wildcard(&name) => {
            let cause = format!("a queue's name cannot have a wildcard, as '{name}' has");
            Err(Condition::NotImplemented.because(cause))
        }
        Node::Queue(queue) => Ok(Source::Queue(queue)),
        Node::Exchange { name, key: Some(key), takes_subscribers: true } => {
            Ok(Source::Topic(Pattern { exchange: name, key, with_prefixes: None }))
        }
        Node::Exchange { .. } => Err(invalid(address, "receive from a queue, not an exchange")),
        Node::Topic(name) => pattern(name).map(Source::Topic),
    }
}

/// The address of a queue that exists.
pub fn of_queue(name: &str) -> String {
    format!("/queues/{}", encode(name))
}

/// The queue in an address that [`of_queue`] could have made.
pub fn queue_in(address: &str) -> Option<String> {
    decode(address.strip_prefix("/queues/").filter(|name| !name.contains('/'))?).ok()
}

/// A path's last part, if it needs no decoding.
#[inline]
pub fn plain(part: &[u8]) -> Option<&str> {
    let is_encoded = part.iter().fold(false, |found, byte| found | matches!(byte, b'%' | b'/'));
    str::from_utf8(part).ok().filter(|_| !is_encoded && part.len() <= MAX_NAME_BYTES)
}

pub fn encode(part: &str) -> impl fmt::Display {
    utf8_percent_encode(part, RESERVED)
}

pub fn decode(part: &str) -> Result<String> {
    let decoded = percent_decode_str(part).decode_utf8();
    decoded.map(Cow::into_owned).map_err(|_| invalid(part, "it does not decode to UTF-8"))
}

fn node(address: &str, hints: Hints) -> Result<Node<'_>> {
    if let Some(node) = path(address)? {
        return Ok(node);
    }
    let prefixed = [("queue://", Kind::Queue), ("topic://", Kind::Topic)].into_iter().find_map(
        |(prefix, kind)| {
            let (start, name) = address.split_at_checked(prefix.len())?;
            start.eq_ignore_ascii_case(prefix).then_some((name, Some(kind)))
        },
    );
    let (name, prefix_kind) = prefixed.unwrap_or((address, None));
    match (name.split_once("::"), hints.kind.or(prefix_kind)) {
        _ if name.is_empty() => Err(invalid(address, "it has no name")),
        (Some((_, name)), Some(Kind::Queue)) => queue(name.into(), Creation::Asked),
        (Some((topic, name)), _) => queue(name.into(), Creation::Bound(pattern(topic)?)),
        (None, Some(Kind::Queue)) => queue(name.into(), Creation::Asked),
        (None, None) if !(hints.bare_is_topic || name.starts_with('/') || has_wildcard(name)) => {
            queue(name.into(), Creation::Guessed { key: pattern(name)?.key })
        }
        (None, _) => Ok(Node::Topic(name)),
    }
}

/// RabbitMQ's addresses. In the older ones, only a slash is ever encoded.
fn path(address: &str) -> Result<Option<Node<'static>>> {
    let Some((head, rest)) = address.strip_prefix('/').and_then(|path| path.split_once('/')) else {
        return Ok(None);
    };
    let old = |part: &str| part.replace("%2F", "/");
    let exchange = |name: String, key: Option<String>, takes_subscribers| {
        if name.is_empty() || name == "amq.default" {
            return Err(invalid(address, "to use the default exchange, name /queues/<queue>"));
        }
        Ok(Node::Exchange {
            name: short(name)?,
            key: key.map(short).transpose()?,
            takes_subscribers,
        })
    };
    let node = match (head, &rest.splitn(3, '/').collect::<Vec<_>>()[..]) {
        ("queues", [name]) => queue(decode(name)?, Creation::Never),
        ("exchanges", [name]) => exchange(decode(name)?, Some(String::new()), false),
        ("exchanges", [name, key]) => exchange(decode(name)?, Some(decode(key)?), false),
        ("amq", ["queue", name]) => queue(old(name), Creation::Never),
        ("queue", [name]) => queue(old(name), Creation::Asked),
        ("topic", _) => exchange(TOPIC_EXCHANGE.into(), Some(rest.into()), true),
        ("exchange", [name]) => exchange(old(name), None, true),
        ("exchange", [name, key]) => exchange(old(name), Some(old(key)), true),
        ("queues" | "exchanges" | "queue" | "exchange", _) | ("amq", ["queue", _, _]) => {
            Err(invalid(address, "a / within a name must be written %2F"))
        }
        _ => return Ok(None),
    };
    node.map(Some)
}

fn queue(name: String, creation: Creation) -> Result<Node<'static>> {
    if name.is_empty() || name.contains(['\r', '\n']) {
        return Err(invalid(&name, "a queue's name cannot be empty or have line breaks"));
    }
    Ok(Node::Queue(QueueName { name: short(name)?, creation }))
}

/// A name's levels, as words of a routing key.
fn levels(name: &str) -> impl Iterator<Item = String> {
    let separator = if name.contains('/') { '/' } else { '.' };
    name.strip_prefix('/').unwrap_or(name).split(separator).map(|level| level.replace('.', "/"))
}

fn has_wildcard(name: &str) -> bool {
    let is_wild = |level: &str| matches!(level, "*" | "#") || is_prefix(name, level);
    levels(name).any(|level| is_wild(&level)) || levels(name).last().is_some_and(|last| last == ">")
}

fn is_prefix(name: &str, level: &str) -> bool {
    name.contains('/') && level.len() > 1 && level.ends_with('*')
}

fn pattern(name: &str) -> Result<Pattern> {
    let mut levels: Vec<_> = levels(name).collect();
    if let Some(last) = levels.last_mut().filter(|last| *last == ">") {
        *last = if name.contains('/') { "*.#" } else { "#" }.into();
    }
    let widened = levels.iter().map(|level| if is_prefix(name, level) { "*" } else { level });
    let (key, exact) = (widened.collect::<Vec<_>>().join("."), short(levels.join("."))?);
    Ok(Pattern {
        exchange: TOPIC_EXCHANGE.into(),
        with_prefixes: (exact != key).then_some(exact),
        key,
    })
}

fn short(name: String) -> Result<String> {
    if name.len() > MAX_NAME_BYTES {
        let cause = format!("a name or key may have {MAX_NAME_BYTES} bytes, not {}", name.len());
        return Err(Condition::InvalidField.because(cause));
    }
    Ok(name)
}

fn invalid(address: &str, why: &str) -> Box<Fault> {
    Condition::InvalidField.because(format_args!("bad address '{address}': {why}"))
}
