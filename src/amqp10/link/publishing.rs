//! Reads what the broker needs of a client's message, and hands it to the engine.

use std::sync::Arc;

use leveret_shards::message::{Envelope, Format, MAX_PROPERTIES_BYTES, Message};
use leveret_shards::publisher::Publisher;
use leveret_shards::shard::Route;
use leveret_shards::topology::QueueEntry;

use super::Context;
use super::provision::Provision;
use crate::access::Action;
use crate::amqp10::address::{self, Creation, Hints, Kind, QueueName, TOPIC_EXCHANGE, Target};
use crate::amqp10::codec::Item;
use crate::amqp10::codec::sections::{Field, Header, Sections, check_body};
use crate::amqp10::convert::COPIES;
use crate::amqp10::fault::{Condition, Result};

/// Ten years, as for a time to live.
const MAX_DELAY_MS: u64 = 315_360_000_000;

/// A message that passed its checks.
pub(super) struct Published<'a> {
    pub sections: Sections<'a>,
    pub body: &'a [u8],
    /// Without an exchange and a key.
    envelope: Envelope<'a>,
    has_copies: bool,
    pub kind: Option<Kind>,
}

impl<'a> Published<'a> {
    #[inline(always)]
    pub fn read(payload: &'a [u8], cx: &Context) -> Result<Self> {
        let sections = Sections::parse(payload)?;
        let (properties, body) = payload.split_at(sections.body_offset);
        check_body(body)?;
        if properties.len() > MAX_PROPERTIES_BYTES {
            let cause = "the sections before a message's body may have at most 1 MiB";
            return Err(Condition::MessageSizeExceeded.because(cause));
        }
        sections.check()?;
        if !sections.properties.is_null() {
            check_user(sections.property(Field::UserId).bytes, cx)?;
        }
        let (header, now_ms) = (Header::parse(sections.header)?, cx.scope.shard.now_ms());
        let Wishes { due_ms, has_copies, kind } = match sections.annotations.is_null() {
            true => Wishes::default(),
            false => Wishes::read(sections.annotations, now_ms)?,
        };
        let envelope = Envelope {
            format: Format::Amqp10,
            persistent: header.durable,
            delayed: due_ms > now_ms,
            priority: header.priority.unwrap_or(0),
            published_ms: now_ms.max(due_ms),
            ttl_ms: header.ttl_ms.map(u64::from),
            properties,
            ..Envelope::default()
        };
        Ok(Self { sections, body, envelope, has_copies, kind })
    }

    /// The address of a message for the relay.
    pub fn to(&self, cx: &Context) -> Result<(&'a str, Hints)> {
        let to = self.sections.property(Field::To).text().and_then(|to| str::from_utf8(to).ok());
        let missing =
            || Condition::InvalidField.because("a link with no address needs 'to' in each message");
        Ok((to.ok_or_else(missing)?, hints(self.kind, cx)))
    }
}

/// What a message's annotations ask of the broker.
#[derive(Default)]
struct Wishes {
    due_ms: u64,
    has_copies: bool,
    kind: Option<Kind>,
}

impl Wishes {
    #[inline(never)]
    fn read(annotations: Item, now_ms: u64) -> Result<Self> {
        let mut wishes = Self::default();
        let due_ms = |since_ms: u64, value: Item| {
            let due_ms = value.integer().map(|ms| since_ms.saturating_add_signed(ms));
            let cause = "a delivery time or delay must be whole milliseconds, within ten years";
            let allowed = due_ms.filter(|due_ms| *due_ms <= now_ms + MAX_DELAY_MS);
            allowed.ok_or_else(|| Condition::InvalidField.because(cause))
        };
        let kind = |code| if code % 2 == 0 { Kind::Queue } else { Kind::Topic };
        for (key, value) in annotations.entries() {
            match key.text().unwrap_or_default() {
                b"x-opt-delivery-time" => wishes.due_ms = wishes.due_ms.max(due_ms(0, value)?),
                b"x-opt-delivery-delay" => {
                    wishes.due_ms = wishes.due_ms.max(due_ms(now_ms, value)?)
                }
                b"x-opt-jms-dest" => wishes.kind = value.integer().map(kind),
                COPIES => wishes.has_copies = value.elements().is_ok(),
                _ => {}
            }
        }
        Ok(wishes)
    }
}

fn check_user(claimed: &[u8], cx: &Context) -> Result {
    // Some clients send an empty one when there is none.
    if claimed.is_empty() {
        return Ok(());
    }
    cx.scope
        .check(Action::ClaimUser(claimed))
        .map_err(|it| Condition::UnauthorizedAccess.because(it))
}

/// Whether the user may send to the exchange, and with the key if that is known.
fn check_sending(exchange: &str, key: Option<&str>, cx: &Context) -> Result {
    let Some(key) = key else { return Ok(cx.scope.peer.pass.check_exchange(exchange)?) };
    let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
    Ok(cx.scope.check(Action::Publish { exchange, routing_key, headers: None })?)
}

pub(super) fn hints(kind: Option<Kind>, cx: &Context) -> Hints {
    Hints { kind, bare_is_topic: cx.scope.peer.limits.bare_address_is_topic }
}

/// A target that is ready for messages.
#[derive(Debug)]
pub(super) enum Destination {
    /// With the key under which subscribers get a copy, if they do.
    Queue { queue: Arc<QueueEntry>, topic_key: Option<String> },
    /// A topic that nobody subscribes to is no mistake.
    Exchange { name: String, key: Option<String>, is_topic: bool },
}

impl Destination {
    /// Checks that a client may send there. Returns the work on its queue, if it has one.
    pub fn prepare(target: &Target, cx: &Context) -> Result<Option<Provision>> {
        match target {
            Target::Queue(name) => {
                check_sending("", None, cx)?;
                return Provision::named(name, cx).map(Some);
            }
            Target::Exchange { name, key } => {
                check_sending(name, key.as_deref(), cx)?;
                cx.scope
                    .shard
                    .topology()
                    .exchange(cx.scope.peer.vhost, name.as_bytes())?
                    .check_public()?;
            }
            Target::Topic { key } => check_sending(TOPIC_EXCHANGE, Some(key), cx)?,
        }
        Ok(None)
    }

    pub fn new(target: Option<Target>, queue: Option<Arc<QueueEntry>>) -> Option<Self> {
        Some(match target {
            Some(Target::Exchange { name, key }) => Self::Exchange { name, key, is_topic: false },
            Some(Target::Topic { key }) => {
                Self::Exchange { name: TOPIC_EXCHANGE.into(), key: Some(key), is_topic: true }
            }
            Some(Target::Queue(QueueName { creation: Creation::Guessed { key }, .. })) => {
                Self::Queue { queue: queue?, topic_key: Some(key) }
            }
            _ => Self::Queue { queue: queue?, topic_key: None },
        })
    }

    /// Whether the user may still send there.
    pub fn check(&self, cx: &Context) -> Result {
        match self {
            Self::Queue { .. } => check_sending("", None, cx),
            Self::Exchange { name, key, .. } => check_sending(name, key.as_deref(), cx),
        }
    }

    /// Finds it again, after a change of topology.
    pub fn refresh(&mut self, cx: &Context) -> Result {
        let (topology, vhost) = (cx.scope.shard.topology(), cx.scope.peer.vhost);
        let found = match self {
            Self::Queue { queue, .. } => {
                topology.queue(vhost, queue.name.as_bytes()).map(|found| *queue = found.clone())
            }
            Self::Exchange { name, .. } => topology.exchange(vhost, name.as_bytes()).map(drop),
        };
        found.map_err(|missing| Condition::ResourceDeleted.because(missing))
    }

    /// Returns false, and stages nothing, for a message that had to reach a queue and would not.
    #[inline(always)]
    pub fn stage(
        &self,
        message: &Published,
        publisher: &mut Publisher,
        cx: &mut Context,
    ) -> Result<bool> {
        let gives_copies = cx.scope.peer.pass.may_publish_anything() || self.permit(message, cx)?;
        let (shard, vhost, origin) =
            (&mut *cx.scope.shard, cx.scope.peer.vhost, &*cx.session.container);
        let (exchange, routing_key, is_topic) = match self {
            Self::Queue { queue, topic_key } => {
                if let Some(key) = topic_key.as_ref().filter(|_| gives_copies) {
                    let (exchange, routing_key) = (TOPIC_EXCHANGE.as_bytes(), key.as_bytes());
                    let envelope = Envelope { exchange, routing_key, ..message.envelope };
                    if shard
                        .route_from(Some(origin), Route { vhost, envelope, has_copies: false })?
                    {
                        shard.stage_copy(
                            publisher,
                            &Message::new(&envelope, message.body),
                            queue.address,
                        );
                    }
                }
                // Even an empty slice should point at memory: the C library is slow otherwise.
                let (exchange, routing_key) = queue.name.as_bytes().split_at(0);
                if !message.has_copies {
                    let envelope = Envelope { exchange, routing_key, ..message.envelope };
                    shard.stage_for(
                        publisher,
                        queue.address,
                        Message::new(&envelope, message.body),
                    );
                    return Ok(true);
                }
                (exchange, routing_key, false)
            }
            Self::Exchange { name, key: Some(key), is_topic } => {
                (name.as_bytes(), key.as_bytes(), *is_topic)
            }
            Self::Exchange { name, key: None, .. } => (name.as_bytes(), subject(message)?, false),
        };
        let envelope = Envelope { exchange, routing_key, ..message.envelope };
        let route = Route { vhost, envelope, has_copies: message.has_copies };
        if !shard.route_from(Some(origin), route)? {
            if !is_topic {
                return Ok(false);
            }
            shard.counters(vhost).publishes.dropped += 1;
        }
        shard.stage(publisher, Message::new(&envelope, message.body));
        Ok(true)
    }

    /// Checks that the user may send the message. Returns whether subscribers may get a copy too.
    #[inline(never)]
    fn permit(&self, message: &Published, cx: &mut Context) -> Result<bool> {
        let (exchange, routing_key) = match self {
            Self::Queue { queue, .. } => queue.name.as_bytes().split_at(0),
            Self::Exchange { name, key: Some(key), .. } => (name.as_bytes(), key.as_bytes()),
            Self::Exchange { name, key: None, .. } => (name.as_bytes(), subject(message)?),
        };
        let envelope = Envelope { exchange, routing_key, ..message.envelope };
        cx.scope.check_publish(&envelope, message.has_copies)?;
        let Self::Queue { topic_key: Some(key), .. } = self else { return Ok(false) };
        Ok(cx.scope.may_publish(TOPIC_EXCHANGE.as_bytes(), key.as_bytes()))
    }
}

#[inline(always)]
fn subject<'a>(message: &Published<'a>) -> Result<&'a [u8]> {
    let subject = message.sections.property(Field::Subject).text().unwrap_or_default();
    if subject.len() > u8::MAX.into() {
        return Err(
            Condition::InvalidField.because("a subject that is a routing key may have 255 bytes")
        );
    }
    Ok(subject)
}

/// Where a relayed message went, and what in it decided that.
#[derive(Debug)]
pub(super) struct Relayed {
    to: Vec<u8>,
    /// Where the key begins, if `to` is `/exchanges/x/key` and the key needed no decoding.
    key_offset: Option<usize>,
    kind: Option<Kind>,
    pub destination: Destination,
}

impl Relayed {
    pub fn new(
        message: &Published,
        target: Target,
        queue: Option<Arc<QueueEntry>>,
    ) -> Option<Self> {
        let to = message.sections.property(Field::To).text()?;
        let key_offset = match &to.split(|byte| *byte == b'/').collect::<Vec<_>>()[..] {
            [b"", b"exchanges", _, key] => address::plain(key).map(|key| to.len() - key.len()),
            _ => None,
        };
        Some(Self {
            to: to.into(),
            key_offset,
            kind: message.kind,
            destination: Destination::new(Some(target), queue)?,
        })
    }

    /// Makes it right for the next message, if that needs no more than another queue that
    /// exists or another key for the same exchange. Returns whether it did.
    pub fn redirect(&mut self, to: Item, kind: Option<Kind>, cx: &Context) -> bool {
        let Some(to) = to.text() else { return false };
        match (&mut self.destination, self.key_offset) {
            (Destination::Exchange { key: Some(key), .. }, Some(offset)) => {
                let new_key = to.strip_prefix(&self.to[..offset]).and_then(address::plain);
                new_key.map(|new_key| new_key.clone_into(key)).is_some()
            }
            _ if self.kind == kind && self.to == to => true,
            (destination, _) => {
                let (topology, vhost) = (cx.scope.shard.topology(), cx.scope.peer.vhost);
                let name = to.strip_prefix(b"/queues/").and_then(address::plain);
                let found = name.and_then(|name| topology.queue(vhost, name.as_bytes()).ok());
                let Some(queue) = found.cloned() else { return false };
                *destination = Destination::Queue { queue, topic_key: None };
                to.clone_into(&mut self.to);
                self.kind = kind;
                true
            }
        }
    }
}
