//! What each operation needs. This is the one place that decides, for every interface.

use leveret_shards::refusal::Refusal;
use leveret_shards::topology::{
    Binding, Destination, ExchangeDeclaration, ExchangeEntry, ExchangeKind, QueueDeclaration,
    Request, strip_line_breaks, unguessable_name,
};
use leveret_shards::value::{Table, Value};

use super::user::{Permission, TopicPermission};
use super::{Tag, User};

/// What permissions call the exchange without a name.
const DEFAULT_EXCHANGE: &str = "amq.default";
/// Bounds the matching that one message can ask of a shard.
const MAX_COPIES: usize = 256;

/// An operation that needs a permission. Looking, as a passive declare does, needs none.
#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    DeclareQueue(&'a QueueDeclaration),
    DeleteQueue(&'a str),
    Purge(&'a str),
    /// Also getting and browsing.
    Consume(&'a str),
    DeclareExchange(&'a ExchangeDeclaration),
    DeleteExchange(&'a str),
    Bind(&'a Binding),
    Unbind(&'a Binding),
    /// With the message's headers, if they may hold `CC` or `BCC`.
    Publish {
        exchange: &'a [u8],
        routing_key: &'a [u8],
        headers: Option<&'a Table<'a>>,
    },
    /// Publishing with this as the message's user id.
    ClaimUser(&'a [u8]),
}

impl<'a> Action<'a> {
    /// `None` for looking, for what the broker does on a client's behalf, and for a sequence,
    /// whose parts are checked as it is put together.
    pub fn of(request: &'a Request) -> Option<Self> {
        match request {
            Request::DeclareQueue(declaration) => Some(Self::DeclareQueue(declaration)),
            Request::DeclareExchange(declaration) => Some(Self::DeclareExchange(declaration)),
            Request::DeleteExchange { name, .. } => Some(Self::DeleteExchange(name)),
            Request::Bind(binding) => Some(Self::Bind(binding)),
            Request::Unbind(binding) => Some(Self::Unbind(binding)),
            Request::DeclareReplyQueue
            | Request::DeleteQueue(_)
            | Request::DeleteOwingQueue(_)
            | Request::DeleteRemnant(_)
            | Request::DeleteOwnedQueues
            | Request::RelocateQueue(..)
            | Request::Sequence(_)
            | Request::ListBindings(_) => None,
        }
    }
}

#[derive(Clone, Copy)]
enum Right {
    Configure,
    Write,
    Read,
}

impl Right {
    fn name(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

/// A user in a virtual host where it has a permission.
#[derive(Clone, Copy)]
pub struct Rights<'a> {
    pub(super) user: &'a User,
    pub(super) permission: &'a Permission,
}

/// Tells whether topic permissions apply to an exchange, given its name.
pub type IsTopic<'a> = &'a dyn Fn(&[u8]) -> bool;

/// One that is missing could be a topic exchange by the time that it is used.
pub fn is_topic(exchange: Option<&ExchangeEntry>) -> bool {
    exchange.is_none_or(|exchange| exchange.kind == ExchangeKind::Topic)
}

impl<'a> Rights<'a> {
    /// The order of the checks, and the words of a refusal, are RabbitMQ's.
    pub fn check(self, action: Action, is_topic: IsTopic) -> Result<(), Refusal> {
        use Right::*;
        match action {
            Action::DeclareQueue(QueueDeclaration { name, arguments, .. }) => {
                let generated = name.is_empty().then(|| unguessable_name("amq.gen-"));
                let name = generated.as_ref().unwrap_or(name);
                self.declare("queue", name, arguments.get("x-dead-letter-exchange"))
            }
            Action::DeclareExchange(ExchangeDeclaration { name, arguments, .. }) => {
                self.declare("exchange", name, arguments.get("alternate-exchange"))
            }
            Action::DeleteQueue(name) => self.need(Configure, "queue", name),
            Action::DeleteExchange(name) => self.need(Configure, "exchange", name),
            Action::Purge(name) | Action::Consume(name) => self.need(Read, "queue", name),
            Action::Bind(binding) | Action::Unbind(binding) => {
                match &binding.destination {
                    Destination::Queue(name) => self.need(Write, "queue", name)?,
                    Destination::Exchange(name) => self.need(Write, "exchange", name)?,
                }
                self.need(Read, "exchange", &binding.source)?;
                let (source, key) =
                    (strip_line_breaks(&binding.source), strip_line_breaks(&binding.key));
                self.need_topics(Read, source.as_bytes(), &[key.as_bytes()], is_topic)
            }
            Action::Publish { exchange, routing_key, headers } => {
                self.need(Write, "exchange", &String::from_utf8_lossy(exchange))?;
                match headers {
                    None => self.need_topics(Write, exchange, &[routing_key], is_topic),
                    Some(headers) => {
                        self.need_topics(Write, exchange, &keys(routing_key, headers), is_topic)
                    }
                }
            }
            Action::ClaimUser(claimed) => self.claim(claimed),
        }
    }

    pub(super) fn topic(self, exchange: &[u8]) -> Option<&'a TopicPermission> {
        self.user.topics.get(&self.permission.vhost)?.get(exchange)
    }

    /// What passes messages on to an exchange, by `argument`, reads here and writes there.
    fn declare(self, kind: &str, name: &str, argument: Option<&Value>) -> Result<(), Refusal> {
        self.need(Right::Configure, kind, name)?;
        let Some(exchange) = argument.and_then(Value::as_string) else { return Ok(()) };
        self.need(Right::Read, kind, name)?;
        self.need(Right::Write, "exchange", &String::from_utf8_lossy(exchange))
    }

    fn need(self, right: Right, kind: &str, name: &str) -> Result<(), Refusal> {
        let pattern = match right {
            Right::Configure => &self.permission.configure,
            Right::Write => &self.permission.write,
            Right::Read => &self.permission.read,
        };
        // The topology strips them too, so this is the name that would be acted on.
        let name = strip_line_breaks(name);
        let name = if name.is_empty() && kind == "exchange" { DEFAULT_EXCHANGE } else { &name };
        if pattern.matches(name.as_bytes()) {
            return Ok(());
        }
        Err(self.refuse(right, format_args!("{kind} '{name}'")))
    }

    fn need_topics(
        self,
        right: Right,
        exchange: &[u8],
        keys: &[&[u8]],
        is_topic: IsTopic,
    ) -> Result<(), Refusal> {
        let Some(topic) = self.topic(exchange).filter(|_| is_topic(exchange)) else {
            return Ok(());
        };
        let pattern = if matches!(right, Right::Write) { &topic.write } else { &topic.read };
        if keys.len() > 1 + MAX_COPIES && !pattern.matches_everything() {
            return Err(Refusal::precondition_failed(format!(
                "under a topic permission, CC and BCC may hold at most {MAX_COPIES} keys"
            )));
        }
        let Some(key) = keys.iter().find(|key| !pattern.matches(key)) else { return Ok(()) };
        let [key, exchange] = [key, exchange].map(String::from_utf8_lossy);
        Err(self.refuse(right, format_args!("topic '{key}' in exchange '{exchange}'")))
    }

    fn claim(self, claimed: &[u8]) -> Result<(), Refusal> {
        let user = &self.user.name;
        if claimed == user.as_bytes() || self.user.has(Tag::Impersonator) {
            return Ok(());
        }
        let claimed = String::from_utf8_lossy(claimed);
        Err(Refusal::precondition_failed(format!(
            "user_id property set to '{claimed}' but authenticated user was '{user}'"
        )))
    }

    #[cold]
    fn refuse(self, right: Right, what: std::fmt::Arguments) -> Refusal {
        let (right, vhost, user) = (right.name(), &self.permission.vhost_name, &self.user.name);
        Refusal::access_refused(format!(
            "{right} access to {what} in vhost '{vhost}' refused for user '{user}'"
        ))
    }
}

/// Every key that a message is routed by.
fn keys<'a>(routing_key: &'a [u8], headers: &'a Table) -> Vec<&'a [u8]> {
    let mut keys = vec![routing_key];
    for name in ["CC", "BCC"] {
        if let Some(Value::Array(copies)) = headers.get(name) {
            keys.extend(copies.iter().filter_map(Value::as_string));
        }
    }
    keys
}
