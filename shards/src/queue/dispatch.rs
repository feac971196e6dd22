//! Hands ready messages to gets and consumers, and takes them back.

use std::sync::Arc;

use foldhash::HashSet;

use super::consumer::{Consumer, State};
use super::context::Context;
use super::death::Reason;
use super::entry::{Entry, Logged};
use super::errand::{Errand, Fate};
use super::{Queue, STEP_MESSAGES, has_length_limit};
use crate::command::{Outcome, Reply, Subscription};
use crate::message::{Envelope, MAX_PROPERTIES_BYTES, Message};
use crate::topology::Retry;
use crate::value::Table;

/// Why a delivered message comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Return {
    /// Its consumer refused it, or took too long.
    Failed,
    /// Its consumer failed, and wants the next one to know.
    Reported,
    /// Its channel closed, maybe before anyone looked at it.
    Abandoned,
}

impl Queue {
    pub(super) fn dispatch(&mut self, cx: &mut Context) {
        if self.is_overlong {
            self.drop_overflow(cx);
            if self.is_overlong {
                return;
            }
        }
        while !self.getters.is_empty() && self.serve_getter(cx) {}
        if self.consumers.count() == 0 {
            return;
        }
        let (settings, now_ms) = (cx.definition.settings(), cx.now_ms());
        let ttl = settings.ttl();
        let mut expired = 0;
        while let Some(lane) = self.ready.highest().filter(|lane| lane.front().is_some()) {
            let at_risk = || has_length_limit(settings) || lane.front_has_expired(ttl, now_ms);
            if lane.front_is_stale(ttl, now_ms) {
                if expired == STEP_MESSAGES {
                    break;
                }
                expired += 1;
                let entry = lane.pop();
                self.kill(entry, Reason::Expired, cx);
            } else if self.consumers.offer(at_risk, cx) {
                let entry = lane.pop();
                self.consumers.give(entry, lane.tally.count, cx);
            } else {
                break;
            }
        }
        self.consumers.send_batches(&mut self.record.counters.deliveries, cx);
    }

    /// Answers the oldest get, unless the answer is not in memory yet.
    fn serve_getter(&mut self, cx: &mut Context) -> bool {
        let ttl = cx.definition.settings().ttl();
        let entry = match self.ready.highest() {
            Some(lane) if lane.front().is_none() => return false,
            // Expiry takes it, and then wakes the queue again.
            Some(lane) if lane.front_has_expired(ttl, cx.now_ms()) => return false,
            lane => lane.map(|lane| lane.pop()),
        };
        let getter = self.getters.pop_front().expect("the caller saw one");
        let redelivered = entry.as_ref().map(|entry| entry.redelivered);
        self.record.counters.deliveries.count_get(redelivered, getter.no_ack);
        let delivery = entry.map(|entry| {
            let index = self.consumers.find(getter.channel, getter.slot).unwrap_or_else(|| {
                let subscription = Subscription { no_ack: getter.no_ack, ..Default::default() };
                let holder =
                    Consumer::new(getter.channel, getter.slot, subscription, State::Holding, cx);
                self.consumers.add(holder, false)
            });
            let holder = &mut self.consumers.all[index];
            holder.next_number = getter.number;
            let delivery = holder.deliver(entry, &mut self.consumers.unacked, cx);
            self.consumers.start_timeout(index, cx);
            self.consumers.review(index);
            delivery
        });
        let remaining = self.ready.tally().count;
        cx.services.reply(getter.channel, Reply::Got { delivery, remaining });
        true
    }

    pub(super) fn requeue_overdue(&mut self, cx: &mut Context) {
        for entry in self.consumers.take_overdue(cx.now_ms()) {
            self.take_back(entry, Return::Failed, cx);
        }
    }

    /// Does as a consumer said with a delivery that it held.
    pub(super) fn conclude(&mut self, entry: Entry, outcome: Outcome, cx: &mut Context) {
        if let Some(entry) = self.judge(entry, outcome, cx) {
            self.requeue(entry, cx);
        }
    }

    /// Like [`Self::conclude`], once the message has gained these headers, if it has room for them.
    pub(super) fn annotate(
        &mut self,
        mut entry: Entry,
        annotations: Arc<Table<'static>>,
        outcome: Outcome,
        cx: &mut Context,
    ) {
        let Some(old) = cx.take_message(&mut entry) else {
            return self.extras().errands.push(Errand::Annotate { entry, annotations, outcome });
        };
        let mut headers = annotations.as_ref().clone();
        let replaced: HashSet<_> = annotations.0.iter().map(|(name, _)| &**name).collect();
        let others = cx.services.codec.headers(&old.envelope()).0.into_iter();
        headers.0.extend(others.filter(|(name, _)| !replaced.contains(&**name)));
        let properties = &cx.services.codec.rewrite(&old.envelope(), &headers, true);
        if properties.len() > MAX_PROPERTIES_BYTES.max(old.envelope().properties.len())
            || headers.memory_bytes() > 8 * MAX_PROPERTIES_BYTES
        {
            let queue = &cx.definition.name;
            tracing::warn!(?queue, "leaving out annotations: a message's properties are full");
            cx.page_in(&mut entry, old);
            return self.conclude(entry, outcome, cx);
        }
        cx.page_in(
            &mut entry,
            Message::new(&Envelope { properties, ..old.envelope() }, old.body()),
        );
        match self.judge(entry, outcome, cx) {
            Some(entry) if entry.logged == Logged::No => self.requeue(entry, cx),
            // The log never changes a message, so it takes this one anew, at the back.
            Some(entry) => {
                let returns = entry.returns;
                let message = cx.retire(entry).expect("it is in memory");
                self.enqueue(reissue(&message, returns), cx);
            }
            None => {}
        }
    }

    pub(super) fn take_back(&mut self, entry: Entry, why: Return, cx: &mut Context) {
        if let Some(entry) = self.count_return(entry, why, cx) {
            self.requeue(entry, cx);
        }
    }

    /// Returns the entry if it is to be requeued.
    fn judge(&mut self, entry: Entry, outcome: Outcome, cx: &mut Context) -> Option<Entry> {
        match outcome {
            Outcome::Ack => drop(cx.retire(entry)),
            Outcome::Reject => self.kill(entry, Reason::Rejected, cx),
            Outcome::Requeue => return self.count_return(entry, Return::Failed, cx),
            Outcome::Fail => return self.count_return(entry, Return::Reported, cx),
            Outcome::Release => return Some(Entry { redelivered: true, ..entry }),
        }
        None
    }

    /// Counts the failed delivery. Returns the entry, unless it is retried or given up on.
    fn count_return(&mut self, mut entry: Entry, why: Return, cx: &mut Context) -> Option<Entry> {
        let settings = cx.definition.settings();
        entry.redelivered = true;
        let counts = settings.delivery_limit.is_some()
            || settings.stamp_delivery_count
            || settings.retry.is_some()
            || why == Return::Reported;
        if counts && !cx.services.stopping {
            entry.returns = entry.returns.saturating_add(1);
            if settings.delivery_limit.is_some_and(|limit| entry.returns > limit) {
                self.kill(entry, Reason::DeliveryLimit, cx);
                return None;
            }
            if settings.retry.is_some() && why != Return::Abandoned {
                self.finish(entry, Fate::Retry, cx);
                return None;
            }
            if entry.logged == Logged::Durable {
                let lane = cx.lane_id(entry.lane);
                cx.journal.log().set_delivery_count(lane, entry.key, entry.returns);
            }
        }
        Some(entry)
    }

    fn requeue(&mut self, entry: Entry, cx: &Context) {
        self.ready.lane(entry.lane).requeue(entry, cx.definition.settings().ttl());
    }

    /// Sets the message aside until its back-off is over, or its time to live.
    pub(super) fn retry(&mut self, message: &Message, returns: u32, cx: &mut Context) {
        let settings = cx.definition.settings();
        let wait_ms = settings.retry.as_ref().map_or(0, |retry| back_off_ms(retry, returns));
        let deadline_ms = settings.ttl().deadline_ms(message);
        let due_ms = cx.now_ms().saturating_add(wait_ms).min(deadline_ms);
        self.extras().delayed.insert(due_ms, reissue(message, returns), cx);
    }
}

/// A copy of a delivered message that carries its history on.
pub(super) fn reissue(message: &Message, returns: u32) -> Message {
    Message::new(&Envelope { returns, redelivered: true, ..message.envelope() }, message.body())
}

fn back_off_ms(retry: &Retry, returns: u32) -> u64 {
    let growth = retry.multiplier.powf(f64::from(returns.saturating_sub(1)));
    ((retry.delay_ms as f64 * growth) as u64).min(retry.max_delay_ms)
}
