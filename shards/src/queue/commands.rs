//! What a queue does for each command.

use std::ops::Range;

use super::Queue;
use super::consumer::{Consumer, State};
use super::consumers::Consumers;
use super::context::Context;
use super::dispatch::{Return, reissue};
use crate::command::{ChannelAddress, Command, ConsumerSlot, Notice, Outcome, Reply, Subscription};
use crate::ids::ShardId;
use crate::refusal::Refusal;
use crate::store::Tally;
use crate::topology::Overflow;

const POLLED_MS: u64 = 1000;

/// A get that has not been answered yet.
#[derive(Debug)]
pub(super) struct Getter {
    pub channel: ChannelAddress,
    pub slot: ConsumerSlot,
    pub number: u64,
    pub no_ack: bool,
}

/// What is left for the shard to do.
#[derive(Debug)]
pub(crate) enum Sequel {
    Nothing,
    Reply(Reply),
    /// Reply once the log has committed.
    ReplyAfterCommit,
    /// Delete the queue, and then reply.
    Delete(Reply),
    Relocate(ShardId),
}

impl Queue {
    pub fn execute(&mut self, from: ChannelAddress, command: Command, cx: &mut Context) -> Sequel {
        let is_new_use = matches!(
            command,
            Command::Status | Command::Purge | Command::Get { .. } | Command::Subscribe { .. }
        );
        if self.deleting && is_new_use {
            return Sequel::Reply(Reply::Gone);
        }
        self.record.active_ms = cx.now_ms();
        match command {
            Command::Status => {
                self.used_ms = cx.now_ms();
                let (messages, consumers) = (self.ready_count(cx), self.consumers.count());
                let body_bytes = self.ready.tally().body_bytes;
                Sequel::Reply(Reply::Status { messages, body_bytes, consumers: consumers as u32 })
            }
            Command::Purge => Sequel::Reply(Reply::Count(self.purge(cx))),
            Command::Delete { if_unused, if_empty } => self.delete(if_unused, if_empty, cx),
            Command::Sync => Sequel::ReplyAfterCommit,
            Command::Get { slot, number, no_ack } => {
                self.used_ms = cx.now_ms();
                self.polled_until_ms = cx.now_ms() + POLLED_MS;
                self.getters.push_back(Getter { channel: from, slot, number, no_ack });
                Sequel::Nothing
            }
            Command::Subscribe { slot, subscription } => {
                Sequel::Reply(self.subscribe(from, slot, subscription, cx))
            }
            Command::Cancel { slot } => self.cancel(from, slot, cx),
            Command::Release { slot } => {
                self.settle(from, slot, 0..u64::MAX, None, cx);
                self.cancel(from, slot, cx)
            }
            Command::GiveBack(deliveries) => {
                // Their places are gone, so they go to the back.
                deliveries.iter().for_each(|it| self.promote(reissue(&it.message, it.returns), cx));
                Sequel::Reply(Reply::Done)
            }
            Command::Settle { slot, numbers, outcome } => {
                self.settle(from, slot, numbers, Some(outcome), cx);
                Sequel::Nothing
            }
            Command::Annotate { slot, number, annotations, outcome } => {
                let mut held = None;
                if let Some(index) = self.consumers.find(from, slot) {
                    self.consumers.all[index].unacked.remove(number..number + 1, |_, it| held = it);
                    self.consumers.review(index);
                }
                held.iter().for_each(|entry| self.consumers.unacked -= entry.tally());
                held.into_iter().for_each(|it| self.annotate(it, annotations.clone(), outcome, cx));
                Sequel::Nothing
            }
            Command::Grant { slot, grant } => {
                self.consumers.find(from, slot).inspect(|&at| self.consumers.grant(at, grant));
                Sequel::Nothing
            }
            Command::Limit { slot, limits } => {
                self.adjust(from, slot, |consumer| {
                    consumer.subscription.limits = limits;
                    consumer.wanting &= limits.borrows;
                });
                Sequel::Reply(Reply::Done)
            }
            Command::Suspend { slot } => {
                self.adjust(from, slot, |consumer| consumer.state = State::Suspended);
                Sequel::Reply(Reply::Done)
            }
            Command::Resume { slot } => {
                self.adjust(from, slot, |consumer| {
                    (consumer.state, consumer.channel) = (State::Active, from);
                });
                Sequel::Nothing
            }
            Command::Refill { slot, bytes } => {
                self.adjust(from, slot, |consumer| consumer.window_bytes += i64::from(bytes));
                Sequel::Nothing
            }
            Command::Browse { from: mark, hold } => match self.browse(from, mark, hold, cx) {
                Some(page) => Sequel::Reply(Reply::Page(page)),
                None => Sequel::Nothing,
            },
            Command::Remove(sightings) => Sequel::Reply(self.remove_seen(sightings, cx)),
            Command::Relocate(shard) => Sequel::Relocate(shard),
            Command::Lend { slot, count } => {
                self.adjust(from, slot, |c| (c.credit, c.wanting) = (count, false));
                if !self.is_held(cx) {
                    self.dispatch(cx);
                }
                self.adjust(from, slot, |consumer| consumer.credit = 0);
                cx.services.notify(from, Notice::Repaid { count });
                self.note_answer(from, slot, cx);
                Sequel::Nothing
            }
            Command::Decline { slot } => {
                // Other consumers have not been offered what came in the same mail.
                if !self.is_held(cx) {
                    self.dispatch(cx);
                }
                self.note_answer(from, slot, cx);
                Sequel::Nothing
            }
        }
    }

    /// Empties a queue that has left the topology, and tells whoever was using it. Only what
    /// it owes to other queues remains.
    pub fn close(&mut self, cx: &mut Context) {
        for getter in self.getters.drain(..) {
            cx.services.reply(getter.channel, Reply::Gone);
        }
        for consumer in self.consumers.active() {
            cx.services.notify(consumer.channel, Notice::Cancelled { slot: consumer.slot });
        }
        self.consumers.held().for_each(|entry| drop(cx.take_message(entry)));
        self.consumers = Consumers::default();
        (self.deleting, self.held_until_ms) = (true, 0);
        self.purge(cx);
    }

    pub(super) fn refuse_getters(&mut self, refusal: &Refusal, cx: &mut Context) {
        for getter in self.getters.drain(..) {
            cx.services.reply(getter.channel, Reply::Refused(refusal.clone()));
        }
    }

    /// Removes the ready messages and those that wait for a retry, and counts them.
    fn purge(&mut self, cx: &mut Context) -> u64 {
        let count = self.waiting_count();
        self.ready.purge(cx);
        if let Some(extras) = &mut self.extras {
            extras.delayed.purge(cx);
            extras.deadlines.purge(cx);
            extras.overdue.clear();
            extras.errands.purge(cx);
            extras.fault = None;
        }
        count
    }

    /// Leaves out those over the length limit, which are dropped as soon as they have been read.
    fn ready_count(&self, cx: &Context) -> u64 {
        let settings = cx.definition.settings();
        let limit = settings.max_length.filter(|_| settings.overflow == Overflow::DropHead);
        self.ready.tally().count.min(limit.unwrap_or(u64::MAX))
    }

    fn waiting_count(&self) -> u64 {
        let aside =
            self.extras.as_ref().map(|extras| extras.delayed.len() + extras.errands.retrying);
        self.ready.tally().count + aside.unwrap_or(0)
    }

    fn delete(&self, if_unused: bool, if_empty: bool, cx: &Context) -> Sequel {
        let obstacle = if if_unused && self.consumers.count() > 0 {
            "in use"
        } else if if_empty && (self.waiting_count() > 0 || self.owes_messages()) {
            "not empty"
        } else {
            return Sequel::Delete(Reply::Count(self.waiting_count()));
        };
        let text = format!("{} {obstacle}", cx.definition);
        Sequel::Reply(Reply::Refused(Refusal::precondition_failed(text)))
    }

    fn subscribe(
        &mut self,
        from: ChannelAddress,
        slot: ConsumerSlot,
        subscription: Subscription,
        cx: &Context,
    ) -> Reply {
        let single_active = cx.definition.settings().single_active_consumer;
        let is_shared = single_active || self.consumers.count() > 0;
        if self.consumers.has_exclusive() || (subscription.exclusive && is_shared) {
            let text = format!("{} in exclusive use", cx.definition);
            return Reply::Refused(Refusal::access_refused(text));
        }
        self.consumers
            .add(Consumer::new(from, slot, subscription, State::Active, cx), single_active);
        Reply::Done
    }

    fn cancel(&mut self, from: ChannelAddress, slot: ConsumerSlot, cx: &Context) -> Sequel {
        if self.consumers.find(from, slot).is_some_and(|index| self.consumers.cancel(index)) {
            self.used_ms = cx.now_ms();
            if cx.definition.auto_delete && self.consumers.count() == 0 && !cx.services.stopping {
                return Sequel::Delete(Reply::Done);
            }
        }
        Sequel::Reply(Reply::Done)
    }

    /// With no outcome, the deliveries come back because their channel is closing.
    fn settle(
        &mut self,
        from: ChannelAddress,
        slot: ConsumerSlot,
        numbers: Range<u64>,
        outcome: Option<Outcome>,
        cx: &mut Context,
    ) {
        let Some(index) = self.consumers.find(from, slot) else { return };
        let (mut acked, mut failed) = (Tally::default(), Vec::new());
        self.consumers.all[index].unacked.remove(numbers, |_, entry| match entry {
            Some(entry) if outcome == Some(Outcome::Ack) => {
                acked += entry.tally();
                cx.retire(entry);
            }
            entry => failed.extend(entry),
        });
        self.consumers.review(index);
        self.consumers.unacked -= acked;
        self.record.counters.deliveries.acked += acked.count;
        for entry in failed {
            self.consumers.unacked -= entry.tally();
            match outcome {
                Some(outcome) => self.conclude(entry, outcome, cx),
                None => self.take_back(entry, Return::Abandoned, cx),
            }
        }
    }

    /// Catches up on the drops that waited for a channel's answer, before more can be asked.
    fn note_answer(&mut self, from: ChannelAddress, slot: ConsumerSlot, cx: &mut Context) {
        let awaited =
            self.consumers.find(from, slot).filter(|&at| self.consumers.all[at].is_awaited);
        if let Some(index) = awaited {
            self.consumers.stop_awaiting(index);
            if !self.is_held(cx) {
                self.drop_undelivered(cx);
            }
        }
    }

    /// Changes a consumer that is still subscribed.
    fn adjust(
        &mut self,
        from: ChannelAddress,
        slot: ConsumerSlot,
        change: impl FnOnce(&mut Consumer),
    ) {
        let found = self.consumers.find(from, slot);
        if let Some(index) = found.filter(|&at| self.consumers.all[at].state != State::Holding) {
            change(&mut self.consumers.all[index]);
            self.consumers.review(index);
        }
    }
}
