//! The message ids that a deduplicating queue has taken lately.
//!
//! Memory holds a 128-bit hash of each. The id of a durable message is logged in
//! the same batch as the message, so a restart finds both or neither.

use std::collections::VecDeque;
use std::mem;

use foldhash::HashSet;
use twox_hash::XxHash3_128;

use super::Queue;
use super::context::Context;
use super::entry::{Logged, lanes};
use crate::message::{Envelope, Message, Property};
use crate::store::{Stored, Tally};
use crate::topology::Deduplication;
use crate::value::{Text, Value};

/// Two halves, since a `u128`'s alignment would pad every sighting.
type Digest = [u64; 2];

#[derive(Debug)]
struct Sighting {
    digest: Digest,
    at_ms: u64,
    is_logged: bool,
}

#[derive(Debug, Default)]
pub(super) struct SeenIds {
    digests: HashSet<Digest>,
    /// Oldest first.
    sightings: VecDeque<Sighting>,
    /// The logged sightings have the keys just below this, in order.
    pub next_key: u64,
    logged: u64,
    has_been_cut: bool,
}

impl Queue {
    pub fn seen_ids(&self) -> usize {
        self.extras.as_ref().map_or(0, |it| it.seen_ids.sightings.len())
    }

    /// Forgets all but the newest `count` ids, for want of memory.
    pub fn keep_ids(&mut self, count: usize, cx: &mut Context) {
        let ids = &mut self.extras().seen_ids;
        if !mem::replace(&mut ids.has_been_cut, true) {
            tracing::warn!(
                queue = ?cx.definition.name,
                "deduplication forgets all but {count} ids early; raise --memory-budget to keep more"
            );
        }
        (count..ids.sightings.len()).for_each(|_| ids.forget_oldest(cx));
        ids.trim();
    }
}

impl SeenIds {
    /// A dead letter has none: its id was meant for its first journey.
    pub fn id_of<'a>(message: &'a Message, cx: &Context) -> Option<Text<'a>> {
        match cx.services.codec.property(&message.envelope(), Property::MessageId)? {
            Value::String(id) if !id.is_empty() && !message.envelope().dead_lettered => Some(id),
            _ => None,
        }
    }

    pub fn contains(&mut self, id: &[u8], cx: &mut Context) -> bool {
        self.forget_old(cx);
        self.digests.contains(&digest(id))
    }

    pub fn remember(&mut self, id: &[u8], persistent: bool, cx: &mut Context) {
        let at_ms = cx.now_ms();
        let envelope =
            Envelope { persistent, published_ms: at_ms, properties: id, ..Default::default() };
        let mut entry = cx.admit(lanes::SEEN_IDS, self.next_key, Message::new(&envelope, &[]));
        cx.take_message(&mut entry);
        let is_logged = entry.logged == Logged::Durable;
        self.next_key += u64::from(is_logged);
        self.add(id, at_ms, is_logged);
        cx.services.memory.uncounted_ids += 1;
    }

    pub fn recover(&mut self, stored: &Stored) {
        let envelope = stored.message.envelope();
        self.add(envelope.properties, envelope.published_ms, true);
    }

    /// Forgets ids beyond the window's age or size. Returns when to come back for more.
    pub fn forget_old(&mut self, cx: &mut Context) -> u64 {
        // Once a policy has ended deduplication, all are forgotten.
        let none = Deduplication { window_ms: 0, max_ids: 0 };
        let window = cx.definition.settings().deduplication.unwrap_or(none);
        while let Some(oldest) = self.sightings.front() {
            let end_ms = oldest.at_ms.saturating_add(window.window_ms);
            if end_ms > cx.now_ms() && self.sightings.len() <= window.max_ids as usize {
                return end_ms.saturating_add(1000);
            }
            self.forget_oldest(cx);
        }
        u64::MAX
    }

    /// Gives back the room that an earlier peak left.
    pub fn trim(&mut self) {
        if self.sightings.capacity() > 4 * self.sightings.len() {
            self.sightings.shrink_to(2 * self.sightings.len());
            self.digests.shrink_to(2 * self.digests.len());
        }
    }

    fn forget_oldest(&mut self, cx: &mut Context) {
        let Some(oldest) = self.sightings.pop_front() else { return };
        self.digests.remove(&oldest.digest);
        if oldest.is_logged {
            let key = self.next_key - self.logged;
            self.logged -= 1;
            cx.settle(lanes::SEEN_IDS, key..key + 1, Tally { count: 1, body_bytes: 0 });
        }
    }

    fn add(&mut self, id: &[u8], at_ms: u64, is_logged: bool) {
        let digest = digest(id);
        self.digests.insert(digest);
        self.sightings.push_back(Sighting { digest, at_ms, is_logged });
        self.logged += u64::from(is_logged);
    }
}

/// It needs no secret: whoever could craft a collision could as well reuse the id itself.
fn digest(id: &[u8]) -> Digest {
    let hash = XxHash3_128::oneshot(id);
    [hash as u64, (hash >> 64) as u64]
}
