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

use std::mem::MaybeUninit;
use std::sync::Arc;

use crate::value::{Table, Value};

const HEAD_BYTES: usize = 28;
const PERSISTENT: u8 = 1;
const DEAD_LETTERED: u8 = 2;
const NO_TTL: u64 = u64::MAX;

/// Everything about a message but its body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope<'a> {
    pub persistent: bool,
    /// Whether its `x-death` header is ours, and not something that a client published.
    pub dead_lettered: bool,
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
    #[inline]
    fn head(&self) -> [u8; HEAD_BYTES] {
        let short = |name: &[u8]| u8::try_from(name.len()).expect("a name is at most 255 bytes");
        let properties_len = u32::try_from(self.properties.len()).expect("properties fit a frame");
        let mut head = [0; HEAD_BYTES];
        head[0] =
            u8::from(self.persistent) * PERSISTENT + u8::from(self.dead_lettered) * DEAD_LETTERED;
        head[1] = self.priority;
        head[2] = short(self.exchange);
        head[3] = short(self.routing_key);
        head[4..8].copy_from_slice(&properties_len.to_le_bytes());
        head[8..16].copy_from_slice(&self.published_ms.to_le_bytes());
        head[16..24].copy_from_slice(&self.ttl_ms.unwrap_or(NO_TTL).to_le_bytes());
        head[24..].copy_from_slice(&self.returns.to_le_bytes());
        head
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
pub struct Message(Storage);

#[derive(Clone, Debug)]
enum Storage {
    /// Its size was known, so it shares an allocation with its reference count.
    Whole(Arc<[u8]>),
    /// It grew piece by piece, and is too large to be worth copying again.
    Grown(Arc<Vec<u8>>),
}

impl Message {
    #[inline]
    pub fn new(envelope: &Envelope, body: &[u8]) -> Self {
        let head = envelope.head();
        let parts = [envelope.exchange, envelope.routing_key, envelope.properties, body];
        let size = HEAD_BYTES + parts.iter().map(|part| part.len()).sum::<usize>();
        let mut bytes = Arc::<[u8]>::new_uninit_slice(size);
        let room = Arc::get_mut(&mut bytes).expect("a new allocation has one owner");
        let mut room = fill(room, &head);
        for part in parts {
            room = fill(room, part);
        }
        // SAFETY: the head and the parts add up to `size`, so every byte is written.
        Self(Storage::Whole(unsafe { bytes.assume_init() }))
    }

    /// Reads what [`Self::as_bytes`] gave, or `None` if the lengths in it do not fit.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let fits = body_offset(bytes.first_chunk()?) <= bytes.len();
        fits.then(|| Self(Storage::Whole(bytes.into())))
    }

    /// The stored form.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Storage::Whole(bytes) => bytes,
            Storage::Grown(bytes) => bytes,
        }
    }

    #[inline]
    pub fn envelope(&self) -> Envelope<'_> {
        let head = self.head();
        let (exchange, rest) = self.as_bytes()[HEAD_BYTES..].split_at(head[2].into());
        let (routing_key, rest) = rest.split_at(head[3].into());
        Envelope {
            persistent: self.is_persistent(),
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
    bytes: Vec<u8>,
    size: usize,
}

impl PartialMessage {
    /// Memory is reserved in proportion to what has arrived, never to what is only announced.
    const GROWTH: usize = 16;

    pub fn new(envelope: &Envelope, body_size: usize) -> Self {
        let head = envelope.head();
        let bytes = [&head, envelope.exchange, envelope.routing_key, envelope.properties].concat();
        Self { size: bytes.len() + body_size, bytes }
    }

    pub fn missing_bytes(&self) -> usize {
        self.size - self.bytes.len()
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Adds `piece`, which must not be longer than [`Self::missing_bytes`].
    pub fn extend(&mut self, piece: &[u8]) {
        let needed = self.bytes.len() + piece.len();
        assert!(needed <= self.size, "a body outgrew its announced size");
        if needed > self.bytes.capacity() {
            self.bytes.reserve_exact(self.size.min(needed * Self::GROWTH) - self.bytes.len());
        }
        self.bytes.extend_from_slice(piece);
    }

    pub fn finish(self) -> Message {
        Message(Storage::Grown(Arc::new(self.bytes)))
    }
}

/// Writes `part` at the start of `room`, and returns the room that is left.
#[inline]
fn fill<'a>(room: &'a mut [MaybeUninit<u8>], part: &[u8]) -> &'a mut [MaybeUninit<u8>] {
    let (target, rest) = room.split_at_mut(part.len());
    target.write_copy_of_slice(part);
    rest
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
