//! Reads what the broker needs of a client's message, and hands it to the engine.

use std::sync::Arc;

use leveret_shards::message::{Envelope, Format, Message};
use leveret_shards::publisher::Publisher;
use leveret_shards::shard::Route;
use leveret_shards::topology::QueueEntry;

use super::Context;
use super::provision::Provision;
use crate::amqp10::address::{Creation, Hints, Kind, QueueName, TOPIC_EXCHANGE, Target};
use crate::amqp10::codec::Item;
use crate::amqp10::codec::sections::{Field, Header, Sections, check_body};
use crate::amqp10::convert::COPIES;
use crate::amqp10::fault::{Condition, Result};

/// For the sections before the body, which routing and conversion may have to decode.
const MAX_LEAD_BYTES: usize = 1 << 20;
/// Ten years, as for a time to live.
const MAX_DELAY_MS: u64 = 315_360_000_000;

/// A message that passed its checks.
pub(super) struct Published<'a> {
    pub sections: Sections<'a>,
    pub body: &'a [u8],
    /// Without an exchange and a key.
    envelope: Envelope<'a>,
    has_copies: bool,
    kind: Option<Kind>,
}

impl<'a> Published<'a> {
    #[inline(always)]
    pub fn read(payload: &'a [u8], cx: &Context) -> Result<Self> {
        let sections = Sections::parse(payload)?;
        let (properties, body) = payload.split_at(sections.body_offset);
        check_body(body)?;
        let header = Header::parse(sections.header)?;
        let envelope = Envelope {
            format: Format::Amqp10,
            persistent: header.durable,
            priority: header.priority.unwrap_or(0),
            published_ms: cx.scope.shard.now_ms(),
            ttl_ms: header.ttl_ms.map(u64::from),
            properties,
            ..Envelope::default()
        };
        let mut message = Self { sections, body, envelope, has_copies: false, kind: None };
        if properties.len() > MAX_LEAD_BYTES {
            let cause = "the sections before a message's body may have at most 1 MiB";
            return Err(Condition::MessageSizeExceeded.because(cause));
        }
        sections.check()?;
        if !sections.annotations.is_null() {
            message.read_annotations()?;
        }
        if !sections.properties.is_null() {
            check_user(sections.property(Field::UserId), cx)?;
        }
        Ok(message)
    }

    fn read_annotations(&mut self) -> Result {
        let now_ms = self.envelope.published_ms;
        for (key, value) in self.sections.annotations.entries() {
            let since_ms = match key.text().unwrap_or_default() {
                b"x-opt-delivery-time" => 0,
                b"x-opt-delivery-delay" => now_ms,
                COPIES => {
                    self.has_copies = value.elements().is_ok();
                    continue;
                }
                b"x-opt-jms-dest" => {
                    self.kind = value
                        .integer()
                        .map(|code| if code % 2 == 0 { Kind::Queue } else { Kind::Topic });
                    continue;
                }
                _ => continue,
            };
            let due_ms = value.integer().map(|ms| since_ms.saturating_add_signed(ms));
            let due_ms =
                due_ms.filter(|due_ms| *due_ms <= now_ms + MAX_DELAY_MS).ok_or_else(|| {
                    Condition::InvalidField.because(
                        "a delivery time or delay must be whole milliseconds, within ten years",
                    )
                })?;
            self.envelope.published_ms = self.envelope.published_ms.max(due_ms);
            self.envelope.delayed |= due_ms > now_ms;
        }
        Ok(())
    }

    /// The address of a message for the relay.
    pub fn to(&self, cx: &Context) -> Result<(&'a str, Hints)> {
        let to = self.sections.property(Field::To).text().and_then(|to| str::from_utf8(to).ok());
        let missing =
            || Condition::InvalidField.because("a link with no address needs 'to' in each message");
        Ok((to.ok_or_else(missing)?, hints(self.kind, cx)))
    }
}

fn check_user(user_id: Item, cx: &Context) -> Result {
    // Some clients send an empty one when there is none.
    let (claimed, user) = (user_id.bytes, cx.scope.peer.user);
    if claimed.is_empty() || claimed == user.as_bytes() {
        return Ok(());
    }
    let claimed = String::from_utf8_lossy(claimed);
    Err(Condition::UnauthorizedAccess
        .because(format_args!("user-id is '{claimed}' but the authenticated user is '{user}'")))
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
            Target::Queue(name) => return Provision::named(name, cx).map(Some),
            Target::Exchange { name, .. } => {
                cx.scope
                    .shard
                    .topology()
                    .exchange(cx.scope.peer.vhost, name.as_bytes())?
                    .check_public()?;
            }
            Target::Topic { .. } => {}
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
        let (shard, vhost, origin) =
            (&mut *cx.scope.shard, cx.scope.peer.vhost, &*cx.session.container);
        let (exchange, routing_key, is_topic) = match self {
            Self::Queue { queue, topic_key } => {
                if let Some(key) = topic_key {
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
        let is_taken = shard.route_from(Some(origin), route)? || is_topic;
        if is_taken {
            shard.stage(publisher, Message::new(&envelope, message.body));
        }
        Ok(is_taken)
    }
}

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
    to: Box<[u8]>,
    kind: Option<Kind>,
    pub destination: Destination,
}

impl Relayed {
    pub fn new(
        message: &Published,
        target: Target,
        queue: Option<Arc<QueueEntry>>,
    ) -> Option<Self> {
        let to = message.sections.property(Field::To).text()?.into();
        Some(Self { to, kind: message.kind, destination: Destination::new(Some(target), queue)? })
    }

    #[inline]
    pub fn fits(&self, message: &Published) -> bool {
        self.kind == message.kind && message.sections.property(Field::To).text() == Some(&self.to)
    }
}
