//! One queue: its ready messages, its consumers, and the rules that its arguments set.
//!
//! Publishes and commands only change state. [`Queue::advance`] then does whatever has
//! become possible, in bounded steps, so that work is batched and no queue stalls its shard.

mod browse;
mod commands;
mod consumer;
mod consumers;
mod context;
mod death;
mod dispatch;
mod entry;
mod errand;
mod expiry;
mod lane;
mod overdue;
mod paging;
mod ready;
mod report;
mod schedule;
mod seen_ids;
mod stretch;

use std::collections::VecDeque;

use self::commands::Getter;
pub(crate) use self::commands::Sequel;
use self::consumers::Consumers;
pub(crate) use self::context::{Context, Memory, Purpose, Services};
use self::death::Reason;
pub(crate) use self::death::cycle_queues;
pub(crate) use self::entry::Entry;
pub use self::entry::lanes;
use self::errand::Errands;
use self::lane::Lane;
use self::overdue::Overdue;
use self::ready::Ready;
use self::report::Record;
use self::schedule::Schedule;
use self::seen_ids::SeenIds;
use crate::message::Message;
use crate::refusal::Refusal;
use crate::routing::delay_ms;
use crate::store::Tally;
use crate::topology::{Overflow, QueueRole, QueueSettings};

/// The most messages that one step of [`Queue::advance`] expires, drops or promotes.
const STEP_MESSAGES: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Queue {
    ready: Ready,
    consumers: Consumers,
    /// Gets that wait for the log.
    getters: VecDeque<Getter>,
    /// When it was last declared, consumed from or asked for a message.
    used_ms: u64,
    /// Until then a get counts as a consumer, for what is worth keeping in memory.
    polled_until_ms: u64,
    /// Set from a page-out until someone needs a message. Reading ahead meanwhile would only
    /// bring on the next page-out.
    is_evicted: bool,
    /// Messages over the length limit wait to be read and dropped, and must not be delivered.
    is_overlong: bool,
    /// Until then no message leaves it, because an operator is moving some, or all of it.
    pub held_until_ms: u64,
    /// Set from the decision to delete it until it leaves the topology.
    pub deleting: bool,
    pub record: Record,
    extras: Option<Box<Extras>>,
}

/// What only some queues need, kept apart so that the others do not pay for it.
#[derive(Debug)]
struct Extras {
    outgoing: Lane,
    /// Taken from `outgoing`, and not yet with all of their targets.
    in_transit: usize,
    delayed: Schedule,
    deadlines: Schedule,
    seen_ids: SeenIds,
    overdue: Overdue,
    errands: Errands,
    /// Why the last read failed, and when to try again.
    fault: Option<(Refusal, u64)>,
}

impl Default for Extras {
    fn default() -> Self {
        Self {
            outgoing: Lane::new(lanes::OUTGOING),
            in_transit: 0,
            delayed: Schedule::new(lanes::DELAYED),
            deadlines: Schedule::new(lanes::DEADLINES),
            seen_ids: SeenIds::default(),
            overdue: Overdue::default(),
            errands: Errands::default(),
            fault: None,
        }
    }
}

impl Queue {
    pub fn new(now_ms: u64) -> Self {
        Self { used_ms: now_ms, record: Record::new(now_ms), ..Self::default() }
    }

    /// Takes a published message, or hands it back if the queue is full. A `held` message
    /// stays with its sender when it is refused, so it is not dead-lettered.
    #[inline(always)]
    pub fn publish(&mut self, message: Message, held: bool, cx: &mut Context) -> Option<Message> {
        let settings = cx.definition.settings();
        let takes_all = settings.overflow == Overflow::DropHead && settings.deduplication.is_none();
        if takes_all
            && !message.is_delayed()
            && !matches!(cx.definition.role, QueueRole::Delay { .. })
        {
            self.enqueue(message, cx);
            return None;
        }
        self.publish_by_the_rules(message, held, cx)
    }

    /// Does what has become possible. Returns when it next has something to do by itself.
    pub fn advance(&mut self, cx: &mut Context) -> u64 {
        if self.is_held(cx) {
            if cx.services.stopping {
                // Its holder will not come back, and a stop waits for every answer.
                self.refuse_getters(&Refusal::precondition_failed("the broker is stopping"), cx);
            }
            return self.held_until_ms;
        }
        let mut wake_ms = self.advance_schedules(cx);
        self.requeue_overdue(cx);
        self.dispatch(cx);
        wake_ms = wake_ms.min(self.drop_undelivered(cx));
        self.ready.lanes().for_each(|lane| lane.count_returned(cx));
        self.consumers.report_credit(&self.ready, cx);
        wake_ms = wake_ms.min(self.read_ahead(cx));
        wake_ms = wake_ms.min(self.consumers.next_timeout_ms.unwrap_or(u64::MAX));
        wake_ms.min(self.abandoned_at_ms(cx))
    }

    /// Follows a change from the `old` settings. Most need nothing, as they are read when used.
    pub fn adapt(&mut self, old: &QueueSettings, cx: &Context) {
        let new = cx.definition.settings();
        self.is_overlong = new.overflow == Overflow::DropHead && exceeds(self.ready.tally(), new);
        if new.expires_ms != old.expires_ms {
            self.used_ms = cx.now_ms();
        }
        if new.consumer_timeout_ms != old.consumer_timeout_ms {
            self.consumers.restart_timeouts(|it| it.timeout_ms.is_none(), cx);
        }
    }

    /// Ends a move.
    pub fn end_standstill(&mut self, cx: &Context) {
        self.held_until_ms = 0;
        self.excuse_clients(cx);
    }

    /// They could not reach it, so the time until now does not count against them.
    pub fn excuse_clients(&mut self, cx: &Context) {
        self.used_ms = cx.now_ms();
        self.consumers.restart_timeouts(|_| true, cx);
    }

    /// When `x-expires` will have run out, if nothing uses the queue before then. It waits for
    /// messages that are due to be dead-lettered.
    pub fn abandoned_at_ms(&mut self, cx: &Context) -> u64 {
        let Some(lease_ms) = cx.definition.settings().expires_ms else { return u64::MAX };
        let is_needed = self.consumers.count() > 0
            || self.is_held(cx)
            || self.owes_messages()
            || self.ready.lanes().any(|lane| lane.may_have_expired(cx.now_ms()));
        if is_needed || self.deleting { u64::MAX } else { self.used_ms.saturating_add(lease_ms) }
    }

    /// Takes the next message that is on its way to other queues.
    pub fn pop_outgoing(&mut self) -> Option<Entry> {
        let extras = self.extras.as_mut().filter(|extras| extras.outgoing.front().is_some())?;
        extras.in_transit += 1;
        Some(extras.outgoing.pop())
    }

    /// Ends an entry from [`Self::pop_outgoing`].
    pub fn retire_outgoing(&mut self, entry: Entry, cx: &mut Context) {
        self.extras().in_transit -= 1;
        cx.retire(entry);
    }

    /// Whether other queues have yet to get dead letters or due messages from this one.
    pub fn owes_messages(&self) -> bool {
        let is_busy = |extras: &Extras| extras.in_transit > 0 || extras.errands.dying > 0;
        self.has_outgoing() || self.extras.as_deref().is_some_and(is_busy)
    }

    /// Whether a queue that has been closed can be forgotten.
    pub fn is_spent(&self) -> bool {
        !self.owes_messages() && self.extras.as_ref().is_none_or(|it| it.errands.is_empty())
    }

    #[inline]
    pub fn has_outgoing(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| !extras.outgoing.is_empty())
    }

    fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    fn publish_by_the_rules(
        &mut self,
        message: Message,
        held: bool,
        cx: &mut Context,
    ) -> Option<Message> {
        if matches!(cx.definition.role, QueueRole::Delay { .. }) {
            let delay_ms = delay_ms(&cx.services.codec.headers(&message.envelope())).unwrap_or(0);
            let due_ms = message.envelope().published_ms.saturating_add(delay_ms);
            self.extras().delayed.insert(due_ms, message, cx);
            return None;
        }
        let settings = cx.definition.settings();
        let id = settings.deduplication.as_ref().and_then(|_| SeenIds::id_of(&message, cx));
        if id.as_ref().is_some_and(|id| self.extras().seen_ids.contains(id, cx)) {
            return None;
        }
        if settings.overflow != Overflow::DropHead && !self.makes_room_for(&message, cx) {
            if settings.overflow == Overflow::RejectPublishDlx && !held {
                self.dead_letter(&message, Reason::MaxLength, cx);
            }
            return Some(message);
        }
        if let Some(id) = id {
            self.extras().seen_ids.remember(&id, message.is_persistent(), cx);
        }
        match message.envelope().published_ms {
            due_ms if message.is_delayed() && due_ms > cx.now_ms() => {
                self.extras().delayed.insert(due_ms, message, cx);
            }
            _ => self.enqueue(message, cx),
        }
        None
    }

    #[inline(always)]
    fn enqueue(&mut self, message: Message, cx: &mut Context) {
        let settings = cx.definition.settings();
        let priority = settings.rank(message.priority());
        let is_consumed = self.is_consumed(cx);
        let lane = self.ready.lane(priority.into());
        let deadline_ms = settings.ttl().deadline_ms(&message);
        let is_out_of_turn =
            lane.note_deadline(deadline_ms) && (message.has_ttl() || message.returns() > 0);
        let (key, persistent) = (lane.next_key(), message.is_persistent());
        lane.push(message, is_consumed, cx);
        if is_out_of_turn {
            self.index_deadline(priority, key, deadline_ms, persistent, cx);
        }
    }

    /// Whether the message fits, once consumers have taken what they can.
    pub fn makes_room_for(&mut self, message: &Message, cx: &mut Context) -> bool {
        let added = Tally { count: 1, body_bytes: message.body().len() as u64 };
        let settings = cx.definition.settings();
        if exceeds(self.ready.tally() + added, settings) && !self.is_held(cx) {
            self.dispatch(cx);
            self.expire_fronts(cx);
        }
        !exceeds(self.ready.tally() + added, settings)
    }

    /// Drops what has expired or is too much, once it is known that no consumer has room for it.
    /// Returns when to look again.
    fn drop_undelivered(&mut self, cx: &mut Context) -> u64 {
        if self.consumers.is_undecided() {
            return u64::MAX;
        }
        let wake_ms = self.expire_fronts(cx);
        self.drop_overflow(cx);
        wake_ms
    }

    /// Drops the oldest messages of the lowest priority while the queue is too long.
    fn drop_overflow(&mut self, cx: &mut Context) {
        let settings = cx.definition.settings();
        if settings.overflow != Overflow::DropHead || !has_length_limit(settings) {
            return;
        }
        // Publishers are not slowed for this, so it must keep up with them: no step limit.
        while exceeds(self.ready.tally(), settings) {
            let Some(lane) = self.ready.lowest().filter(|lane| lane.front().is_some()) else {
                break;
            };
            let entry = lane.pop();
            self.kill(entry, Reason::MaxLength, cx);
        }
        self.is_overlong = exceeds(self.ready.tally(), settings);
    }

    /// Whether messages will soon leave the front, so that it pays to keep them in memory.
    #[inline]
    pub fn is_consumed(&self, cx: &Context) -> bool {
        self.consumers.count() > 0
            || self.polled_until_ms > cx.now_ms()
            || has_length_limit(cx.definition.settings())
    }
}

#[inline]
fn has_length_limit(settings: &QueueSettings) -> bool {
    settings.max_length.is_some() || settings.max_length_bytes.is_some()
}

fn exceeds(tally: Tally, settings: &QueueSettings) -> bool {
    settings.max_length.is_some_and(|max| tally.count > max)
        || settings.max_length_bytes.is_some_and(|max| tally.body_bytes > max)
}
