//! A message: a small neutral envelope, then its properties and body as they arrived.
//!
//! All of it is one shared allocation, whose bytes are also the stored form:
//!
//! ```text
//! flags u8 | priority u8 | exchange length u8 | key length u8 | properties length u32
//! published_ms u64 | ttl_ms u64 | returns u32 | exchange | routing key | properties | body
//! ```
//!
//! Numbers are little-endian. A message never points into a read buffer, so one that
//! lingers holds its own bytes and no more.

use crate::shared_bytes::{SharedBytes, UniqueBytes};
use crate::value::{Table, Value};

/// The most that a client can make a message's properties, which routing and conversion may decode.
pub const MAX_PROPERTIES_BYTES: usize = 1 << 20;

const HEAD_BYTES: usize = 28;
const PERSISTENT: u8 = 1;
const DEAD_LETTERED: u8 = 2;
const AMQP_1_0: u8 = 4;
const DELAYED: u8 = 8;
const REDELIVERED: u8 = 16;
const NO_TTL: u64 = u64::MAX;

/// The protocol in whose encoding a message's properties and body are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Amqp091,
    Amqp10,
}

/// Everything about a message but its body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope<'a> {
    pub format: Format,
    pub persistent: bool,
    /// Whether its `x-death` header is ours, and not something that a client published.
    pub dead_lettered: bool,
    /// Whether no consumer may have it before `published_ms`, which then lies ahead.
    pub delayed: bool,
    /// Whether it had been delivered before it was stored anew.
    pub redelivered: bool,
    pub priority: u8,
    /// When the broker took it, in milliseconds since 1970.
    pub published_ms: u64,
    pub ttl_ms: Option<u64>,
    /// How often consumers had given it back when it was last set aside for a retry.
    pub returns: u32,
    /// At most 255 bytes, like `routing_key`.
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// In the publisher's encoding, which only a front end can read.
    pub properties: &'a [u8],
}

impl Envelope<'_> {
    /// A message's bytes up to its body, with room for this much of that.
    #[inline(always)]
    fn begin(&self, body_bytes: usize) -> UniqueBytes {
        let short = |name: &[u8]| u8::try_from(name.len()).expect("a name is at most 255 bytes");
        let flags = u8::from(self.persistent) * PERSISTENT
            + u8::from(self.dead_lettered) * DEAD_LETTERED
            + u8::from(self.format == Format::Amqp10) * AMQP_1_0
            + u8::from(self.delayed) * DELAYED
            + u8::from(self.redelivered) * REDELIVERED;
        let octets = [flags, self.priority, short(self.exchange), short(self.routing_key)];
        let texts_bytes = self.exchange.len() + self.routing_key.len() + self.properties.len();
        let mut bytes = UniqueBytes::with_capacity(HEAD_BYTES + texts_bytes + body_bytes);
        bytes.extend([
            &octets,
            &(self.properties.len() as u32).to_le_bytes(),
            &self.published_ms.to_le_bytes(),
            &self.ttl_ms.unwrap_or(NO_TTL).to_le_bytes(),
            &self.returns.to_le_bytes(),
        ]);
        bytes.extend([self.exchange, self.routing_key, self.properties]);
        bytes
    }
}

/// Reads and rewrites properties for the engine, which knows no wire format.
pub trait PropertiesCodec: Sync {
    fn headers<'a>(&self, envelope: &Envelope<'a>) -> Table<'a>;

    fn property<'a>(&self, envelope: &Envelope<'a>, property: Property) -> Option<Value<'a>>;

    /// The message's properties, with these headers in place of its own.
    fn rewrite(&self, envelope: &Envelope, headers: &Table, keep_expiration: bool) -> Vec<u8>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    MessageId,
    CorrelationId,
    Timestamp,
    Expiration,
}

#[derive(Clone, Debug)]
pub struct Message(SharedBytes);

impl Message {
    #[inline(always)]
    pub fn new(envelope: &Envelope, body: &[u8]) -> Self {
        let mut bytes = envelope.begin(body.len());
        bytes.extend([body]);
        Self(bytes.share())
    }

    /// Reads what [`Self::as_bytes`] gave, or `None` if the lengths in it do not fit.
    #[inline]
    pub fn from_bytes(stored: &[u8]) -> Option<Self> {
        let fits = body_offset(stored.first_chunk()?) <= stored.len();
        let mut bytes = fits.then(|| UniqueBytes::with_capacity(stored.len()))?;
        bytes.extend([stored]);
        Some(Self(bytes.share()))
    }

    /// The stored form.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The exchange, the routing key, the properties and the body, end to end.
    #[inline]
    pub fn after_head(&self) -> &[u8] {
        &self.as_bytes()[HEAD_BYTES..]
    }

    #[inline(always)]
    pub fn envelope(&self) -> Envelope<'_> {
        let head = self.head();
        let (exchange, rest) = self.as_bytes()[HEAD_BYTES..].split_at(head[2].into());
        let (routing_key, rest) = rest.split_at(head[3].into());
        Envelope {
            format: self.format(),
            persistent: self.is_persistent(),
            delayed: self.is_delayed(),
            redelivered: self.is_redelivered(),
            dead_lettered: head[0] & DEAD_LETTERED != 0,
            priority: head[1],
            returns: self.returns(),
            published_ms: u64::from_le_bytes(field(head, 8)),
            ttl_ms: Some(u64::from_le_bytes(field(head, 16))).filter(|&ttl| ttl != NO_TTL),
            exchange,
            routing_key,
            properties: &rest[..u32::from_le_bytes(field(head, 4)) as usize],
        }
    }

    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.as_bytes()[body_offset(self.head())..]
    }

    #[inline]
    pub fn is_persistent(&self) -> bool {
        self.head()[0] & PERSISTENT != 0
    }

    #[inline]
    pub fn format(&self) -> Format {
        if self.head()[0] & AMQP_1_0 == 0 { Format::Amqp091 } else { Format::Amqp10 }
    }

    #[inline]
    pub fn is_delayed(&self) -> bool {
        self.head()[0] & DELAYED != 0
    }

    #[inline]
    pub fn is_redelivered(&self) -> bool {
        self.head()[0] & REDELIVERED != 0
    }

    #[inline]
    pub fn priority(&self) -> u8 {
        self.head()[1]
    }

    #[inline]
    pub fn returns(&self) -> u32 {
        u32::from_le_bytes(field(self.head(), 24))
    }

    #[inline]
    pub fn has_ttl(&self) -> bool {
        u64::from_le_bytes(field(self.head(), 16)) != NO_TTL
    }

    /// When it expires in a queue with this TTL; `u64::MAX` if never.
    #[inline]
    pub fn deadline_ms(&self, queue_ttl_ms: Option<u64>) -> u64 {
        let head = self.head();
        let ttl_ms = u64::from_le_bytes(field(head, 16)).min(queue_ttl_ms.unwrap_or(NO_TTL));
        u64::from_le_bytes(field(head, 8)).saturating_add(ttl_ms)
    }

    /// Whether both are the same allocation, as after a fan-out.
    #[inline]
    pub fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self.as_bytes(), other.as_bytes())
    }

    #[inline]
    fn head(&self) -> &[u8; HEAD_BYTES] {
        self.as_bytes().first_chunk().expect("every constructor writes the head")
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        self.as_bytes()
    }
}

/// A message whose body arrives in pieces.
#[derive(Debug)]
pub struct PartialMessage {
    bytes: UniqueBytes,
    size: usize,
}

impl PartialMessage {
    /// Memory is reserved in proportion to what has arrived, never to what is only announced.
    const GROWTH: usize = 16;
    const FIRST_BYTES: usize = 32 << 10;

    pub fn new(envelope: &Envelope, body_size: usize) -> Self {
        let bytes = envelope.begin(0);
        Self { size: bytes.len() + body_size, bytes }
    }

    pub fn missing_bytes(&self) -> usize {
        self.size - self.bytes.len()
    }

    /// With the room that it has reserved, which a huge page makes resident.
    pub fn held_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    /// Adds `piece`, which must not be longer than [`Self::missing_bytes`].
    pub fn extend(&mut self, piece: &[u8]) {
        let needed = self.bytes.len() + piece.len();
        assert!(needed <= self.size, "a body outgrew its announced size");
        if needed > self.bytes.capacity() {
            self.bytes.grow_to(self.size.min((needed * Self::GROWTH).max(Self::FIRST_BYTES)));
        }
        self.bytes.extend([piece]);
    }

    pub fn finish(self) -> Message {
        Message(self.bytes.share())
    }
}

#[inline]
fn field<const N: usize>(head: &[u8; HEAD_BYTES], at: usize) -> [u8; N] {
    *head[at..].first_chunk().expect("the field lies within the head")
}

#[inline]
fn body_offset(head: &[u8; HEAD_BYTES]) -> usize {
    let properties_len = u32::from_le_bytes(field(head, 4)) as usize;
    HEAD_BYTES + usize::from(head[2]) + usize::from(head[3]) + properties_len
}
