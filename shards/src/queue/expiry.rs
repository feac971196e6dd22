//! Everything that happens to a queue's messages because time passes.
//!
//! Messages mostly expire in the order that they wait, so only each lane's front is
//! watched. One that will expire before those ahead of it also gets a note in a schedule.
//! A requeue upsets that order, so requeued messages and the first behind them are watched too.

use super::context::Context;
use super::death::Reason;
use super::entry::Entry;
use super::lane::Lane;
use super::{Queue, STEP_MESSAGES};
use crate::message::{Envelope, Message};
use crate::routing::delay_ms;
use crate::topology::{QueueRole, Ttl};
use crate::value::Value;

/// Shards stamp messages with slightly different times; that is no reason for a note.
const DISORDER_MS: u64 = 10;

impl Lane {
    /// Notes a new message's deadline. Returns whether one ahead of it expires later.
    #[inline]
    pub(super) fn note_deadline(&mut self, deadline_ms: u64) -> bool {
        if self.is_empty() {
            if self.expiry.latest_deadline_ms.saturating_sub(deadline_ms) > DISORDER_MS {
                self.expiry.ordered_from = self.next_key();
            }
            self.expiry.front_deadline_ms = deadline_ms;
            self.expiry.latest_deadline_ms = deadline_ms;
        }
        self.expiry.latest_deadline_ms = self.expiry.latest_deadline_ms.max(deadline_ms);
        self.expiry.latest_deadline_ms - deadline_ms > DISORDER_MS
    }

    #[inline]
    pub(super) fn front_has_expired(&self, ttl: Ttl, now_ms: u64) -> bool {
        self.front().is_some_and(|(_, message)| ttl.deadline_ms(message) <= now_ms)
    }

    /// Every message is offered to consumers once, which is what a TTL of zero means.
    #[inline]
    pub(super) fn front_is_stale(&self, ttl: Ttl, now_ms: u64) -> bool {
        self.front_has_expired(ttl, now_ms)
            && self.front().is_some_and(|(entry, _)| entry.key < self.expiry.fresh_from)
    }

    /// Whether a message that is watched has expired, or has not been seen.
    pub(super) fn may_have_expired(&self, now_ms: u64) -> bool {
        (!self.is_empty() && self.expiry.front_deadline_ms <= now_ms)
            || (self.hides_head() && self.expiry.head_deadline_ms <= now_ms)
    }

    /// Takes one of the watched messages, if it has expired.
    #[inline]
    fn pop_expired(&mut self, ttl: Ttl, now_ms: u64) -> Option<Entry> {
        if self.front_has_expired(ttl, now_ms) {
            return Some(self.pop());
        }
        while let Some(&(_, key)) = self.expiry.returned.first().filter(|at| at.0 <= now_ms) {
            self.expiry.returned.pop_first();
            if let Some(entry) = self.remove(key) {
                return Some(entry);
            }
        }
        let (key, message) = self.hides_head().then(|| self.head_front())??;
        (ttl.deadline_ms(message) <= now_ms).then(|| self.remove(key))?
    }

    /// Notes the deadlines of the watched messages that are in memory. Returns the soonest.
    #[inline]
    fn watch(&mut self, ttl: Ttl, now_ms: u64) -> u64 {
        if self.is_empty() {
            return u64::MAX;
        }
        // One that is due and is not in memory is being read, which wakes the queue.
        let see = |deadline_ms: Option<u64>, seen_ms: &mut u64| {
            *seen_ms = deadline_ms.unwrap_or(*seen_ms);
            if deadline_ms.is_some() || *seen_ms > now_ms { *seen_ms } else { u64::MAX }
        };
        let front_ms = self.front().map(|(_, message)| ttl.deadline_ms(message));
        let mut wake_ms = see(front_ms, &mut self.expiry.front_deadline_ms);
        if self.hides_head() {
            let head_ms = self.head_front().map(|(_, message)| ttl.deadline_ms(message));
            wake_ms = wake_ms.min(see(head_ms, &mut self.expiry.head_deadline_ms));
        }
        self.expiry.returned.first().map_or(wake_ms, |(deadline_ms, _)| wake_ms.min(*deadline_ms))
    }
}

impl Queue {
    /// Expires messages at the front of each lane. Returns when to look again.
    pub(super) fn expire_fronts(&mut self, cx: &mut Context) -> u64 {
        let (ttl, now_ms) = (cx.definition.settings().ttl(), cx.now_ms());
        let (mut expired, mut wake_ms) = (Vec::new(), u64::MAX);
        for lane in self.ready.lanes() {
            lane.expiry.fresh_from = lane.next_key();
            while expired.len() < STEP_MESSAGES
                && let Some(entry) = lane.pop_expired(ttl, now_ms)
            {
                expired.push(entry);
                (lane.expiry.front_deadline_ms, lane.expiry.head_deadline_ms) = (0, 0);
                lane.expiry.has_expired = true;
            }
            wake_ms = wake_ms.min(lane.watch(ttl, now_ms));
        }
        if !expired.is_empty() {
            // What was behind them may be deliverable now.
            wake_ms = now_ms;
        }
        for entry in expired {
            self.kill(entry, Reason::Expired, cx);
        }
        wake_ms
    }

    #[cold]
    pub(super) fn index_deadline(
        &mut self,
        priority: u8,
        key: u64,
        deadline_ms: u64,
        persistent: bool,
        cx: &mut Context,
    ) {
        let envelope = Envelope { persistent, priority, ..Envelope::default() };
        let note = Message::new(&envelope, &key.to_le_bytes());
        self.extras().deadlines.insert(deadline_ms, note, cx);
    }

    /// Expires a message in the middle of its lane, if it still waits there.
    pub(super) fn expire(&mut self, priority: u16, key: u64, cx: &mut Context) {
        let lane = self.ready.lane(priority);
        if lane.is_paged(key) {
            self.extras().overdue.push(priority, key);
        } else if let Some(entry) = lane.remove(key) {
            self.kill(entry, Reason::Expired, cx);
        }
    }

    /// Acts on what is due in the schedules. Returns when more will be.
    pub(super) fn advance_schedules(&mut self, cx: &mut Context) -> u64 {
        let Some(extras) = &mut self.extras else { return u64::MAX };
        let forget_ms = extras.seen_ids.forget_old(cx);
        self.run_errands(cx);
        for _ in 0..STEP_MESSAGES {
            let Some(message) = self.extras().delayed.pop_due(cx) else { break };
            self.promote(message, cx);
        }
        self.extras().delayed.settle_taken(cx);
        for _ in 0..STEP_MESSAGES {
            if self.extras().overdue.is_full() {
                break;
            }
            let Some(note) = self.extras().deadlines.pop_due(cx) else { break };
            let key = u64::from_le_bytes(note.body().try_into().expect("a note holds a key"));
            self.expire(note.priority().into(), key, cx);
        }
        // Overdue keys are in memory alone, so a restart needs their notes to find them again.
        if self.extras().overdue.end_sweep() {
            self.extras().deadlines.settle_taken(cx);
        }
        forget_ms
    }

    /// A message that waited joins its queue, or goes on to the exchange that delayed it.
    pub(super) fn promote(&mut self, message: Message, cx: &mut Context) {
        if !matches!(cx.definition.role, QueueRole::Delay { .. }) {
            // One that has been offered before gets no second chance against its TTL.
            let ttl = cx.definition.settings().ttl();
            if message.is_redelivered() && ttl.deadline_ms(&message) <= cx.now_ms() {
                self.record.count_death(Reason::Expired);
                return self.dead_letter(&message, Reason::Expired, cx);
            }
            return self.enqueue(message, cx);
        }
        // As RabbitMQ's plug-in does: a negative delay is one that has been served.
        let codec = cx.services.codec;
        let mut headers = codec.headers(&message.envelope());
        let served_ms = delay_ms(&headers).map_or(0, |delay_ms| -(delay_ms as i64));
        headers.set("x-delay", i32::try_from(served_ms).map_or(Value::I64(served_ms), Value::I32));
        let properties = &codec.rewrite(&message.envelope(), &headers, true);
        let envelope = Envelope { published_ms: cx.now_ms(), properties, ..message.envelope() };
        self.extras().outgoing.push(Message::new(&envelope, message.body()), true, cx);
    }
}
