//! Hands ready messages to gets and consumers, and takes them back.

use super::consumer::{Consumer, State};
use super::context::Context;
use super::death::Reason;
use super::entry::{Entry, Logged};
use super::errand::Fate;
use super::{Queue, STEP_MESSAGES};
use crate::command::{Reply, Subscription};
use crate::message::{Envelope, Message};
use crate::topology::Retry;

/// Why a delivered message comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Return {
    /// Its consumer refused it, or took too long.
    Failed,
    /// Its channel closed, maybe before anyone looked at it.
    Released,
}

impl Queue {
    pub(super) fn dispatch(&mut self, cx: &mut Context) {
        while !self.getters.is_empty() && self.serve_getter(cx) {}
        if self.consumers.count() == 0 {
            return;
        }
        let ttl_ms = cx.definition.settings().message_ttl_ms;
        let mut expired = 0;
        while let Some(lane) = self.ready.highest().filter(|lane| lane.front().is_some()) {
            if lane.front_is_stale(ttl_ms, cx.now_ms()) {
                if expired == STEP_MESSAGES {
                    break;
                }
                expired += 1;
                let entry = lane.pop();
                self.kill(entry, Reason::Expired, cx);
            } else if self.consumers.offer(cx) {
                let entry = lane.pop();
                self.consumers.give(entry, lane.tally.count, cx);
            } else {
                break;
            }
        }
        self.consumers.send_batches(cx);
    }

    /// Answers the oldest get, unless the answer is not in memory yet.
    fn serve_getter(&mut self, cx: &mut Context) -> bool {
        let ttl_ms = cx.definition.settings().message_ttl_ms;
        let entry = match self.ready.highest() {
            Some(lane) if lane.front().is_none() => return false,
            // Expiry takes it, and then wakes the queue again.
            Some(lane) if lane.front_has_expired(ttl_ms, cx.now_ms()) => return false,
            lane => lane.map(|lane| lane.pop()),
        };
        let getter = self.getters.pop_front().expect("the caller saw one");
        let delivery = entry.map(|entry| {
            let index = self.consumers.find(getter.channel, getter.slot).unwrap_or_else(|| {
                let subscription = Subscription { no_ack: getter.no_ack, ..Default::default() };
                let holder =
                    Consumer::new(getter.channel, getter.slot, subscription, State::Holding);
                self.consumers.add(holder, false)
            });
            let holder = &mut self.consumers.all[index];
            holder.next_number = getter.number;
            let delivery = holder.deliver(entry, cx);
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

    /// Counts the failed delivery, and then requeues, retries or gives up on the message.
    pub(super) fn take_back(&mut self, mut entry: Entry, why: Return, cx: &mut Context) {
        let settings = cx.definition.settings();
        entry.redelivered = true;
        let counts = settings.delivery_limit.is_some()
            || settings.stamp_delivery_count
            || settings.retry.is_some();
        if counts && !cx.services.stopping {
            entry.returns = entry.returns.saturating_add(1);
            if settings.delivery_limit.is_some_and(|limit| entry.returns > limit) {
                return self.kill(entry, Reason::DeliveryLimit, cx);
            }
            if settings.retry.is_some() && why == Return::Failed {
                return self.finish(entry, Fate::Retry, cx);
            }
            if entry.logged == Logged::Durable {
                let lane = cx.lane_id(entry.lane);
                cx.journal.log().set_delivery_count(lane, entry.key, entry.returns);
            }
        }
        self.ready.lane(entry.lane).requeue(entry, settings.message_ttl_ms);
    }

    /// Sets the message aside until its back-off is over, or its time to live.
    pub(super) fn retry(&mut self, message: &Message, returns: u32, cx: &mut Context) {
        let settings = cx.definition.settings();
        let wait_ms = settings.retry.as_ref().map_or(0, |retry| back_off_ms(retry, returns));
        let deadline_ms = message.deadline_ms(settings.message_ttl_ms);
        let due_ms = cx.now_ms().saturating_add(wait_ms).min(deadline_ms);
        let counted = Message::new(&Envelope { returns, ..message.envelope() }, message.body());
        self.extras().delayed.insert(due_ms, counted, cx);
    }
}

fn back_off_ms(retry: &Retry, returns: u32) -> u64 {
    let growth = retry.multiplier.powf(f64::from(returns.saturating_sub(1)));
    ((retry.delay_ms as f64 * growth) as u64).min(retry.max_delay_ms)
}
