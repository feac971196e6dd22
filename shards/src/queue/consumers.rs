//! A queue's consumers, and whose turn it is.

use std::collections::VecDeque;

use foldhash::HashMap;
use slab::Slab;

use super::consumer::{Consumer, State};
use super::context::Context;
use super::entry::Entry;
use super::ready::Ready;
use crate::command::{ChannelAddress, ConsumerSlot, Notice, Subscription};
use crate::counters::{ConsumerName as Name, DeliveryCounters};
use crate::credit::Grant;
use crate::store::Tally;

fn name(channel: ChannelAddress, slot: ConsumerSlot) -> Name {
    (channel.connection, channel.channel, slot)
}

#[derive(Debug, Default)]
pub(crate) struct Consumers {
    pub all: Slab<Consumer>,
    by_name: HashMap<Name, usize>,
    /// Those that are subscribed, oldest first.
    subscribed: VecDeque<usize>,
    /// Those with room for a delivery: by priority, then by who has waited longest.
    rotation: VecDeque<usize>,
    /// Those with a batch to send.
    batched: Vec<usize>,
    /// Those that may wait to hear of their standing credit.
    to_report: Vec<usize>,
    /// The one that a queue with a single active consumer delivers to.
    only: Option<usize>,
    /// How many have asked urgently for credit, and had no answer.
    awaited: u32,
    /// No delivery times out before this.
    pub next_timeout_ms: Option<u64>,
    /// What all of them hold.
    pub unacked: Tally,
}

impl Consumers {
    pub fn count(&self) -> usize {
        self.subscribed.len()
    }

    pub fn has_room(&self) -> bool {
        !self.rotation.is_empty()
    }

    /// Whether it is yet to be heard if one that borrows has room.
    pub fn is_undecided(&self) -> bool {
        self.awaited > 0
    }

    pub fn stop_awaiting(&mut self, index: usize) {
        self.awaited -= u32::from(std::mem::take(&mut self.all[index].is_awaited));
    }

    pub fn has_exclusive(&self) -> bool {
        self.subscribed.front().is_some_and(|&index| self.all[index].subscription.exclusive)
    }

    pub fn find(&self, channel: ChannelAddress, slot: ConsumerSlot) -> Option<usize> {
        self.by_name.get(&name(channel, slot)).copied()
    }

    pub fn add(&mut self, consumer: Consumer, single_active: bool) -> usize {
        // Most queues only ever have one, and a slab would start with room for four.
        self.all.reserve_exact(usize::from(self.all.is_empty()));
        let (key, state) = (name(consumer.channel, consumer.slot), consumer.state);
        let index = self.all.insert(consumer);
        self.by_name.insert(key, index);
        if state == State::Active {
            self.subscribed.push_back(index);
            if single_active {
                self.only.get_or_insert(index);
            }
            self.review(index);
        }
        index
    }

    /// Ends its subscription. Returns whether it had one.
    pub fn cancel(&mut self, index: usize) -> bool {
        let was_subscribed = self.all[index].state != State::Holding;
        self.all[index].state = State::Holding;
        if was_subscribed {
            remove_first(&mut self.subscribed, index);
        }
        if self.only == Some(index) {
            let priority = |index: &usize| self.all[*index].subscription.priority;
            self.only = self.subscribed.iter().copied().rev().max_by_key(priority);
            self.only.inspect(|&next| self.review(next));
        }
        self.review(index);
        was_subscribed
    }

    /// Brings a consumer's place in line with a change to it, and forgets it if it is spent.
    pub fn review(&mut self, index: usize) {
        let consumer = &mut self.all[index];
        let belongs = consumer.has_room() && self.only.is_none_or(|only| only == index);
        match (std::mem::replace(&mut consumer.in_rotation, belongs), belongs) {
            (false, true) => self.join_rotation(index),
            (true, false) => remove_first(&mut self.rotation, index),
            _ => {}
        }
        if self.all[index].state != State::Active || !self.all[index].subscription.limits.borrows {
            self.stop_awaiting(index);
        }
        let consumer = &self.all[index];
        if consumer.state == State::Holding && consumer.unacked.is_empty() {
            self.by_name.remove(&name(consumer.channel, consumer.slot));
            self.all.remove(index);
        }
    }

    /// Whether anyone can take a message that is ready. Those who lack credit ask for it,
    /// urgently if messages are `at_risk`.
    #[inline(always)]
    pub fn offer(&mut self, at_risk: impl FnOnce() -> bool, cx: &mut Context) -> bool {
        match self.rotation.front() {
            // One round of answers at a time, or a steady consumer would hold drops off for ever.
            Some(&index) if self.all[index].lacks_credit() => {
                self.ask_for_credit(self.awaited == 0 && at_risk(), cx)
            }
            front => front.is_some(),
        }
    }

    /// Goes through the rotation up to the first that has credit. Returns whether there is one.
    fn ask_for_credit(&mut self, is_urgent: bool, cx: &mut Context) -> bool {
        while let Some(&index) = self.rotation.front() {
            let consumer = &mut self.all[index];
            if !consumer.lacks_credit() {
                return true;
            }
            consumer.wanting = true;
            consumer.is_awaited |= is_urgent;
            self.awaited += u32::from(is_urgent);
            cx.services.notify(consumer.channel, Notice::Wants { slot: consumer.slot, is_urgent });
            self.review(index);
        }
        false
    }

    /// Gives the entry to the consumer that [`Self::offer`] found. `waiting` is how many
    /// messages could follow it.
    #[inline(always)]
    pub fn give(&mut self, entry: Entry, waiting: u64, cx: &mut Context) {
        let index = self.rotation[0];
        let consumer = &mut self.all[index];
        let share = if self.rotation.len() == 1 { waiting + 1 } else { 1 };
        if consumer.take(entry, share, &mut self.unacked, cx) {
            self.batched.push(index);
        }
        if !consumer.has_room() {
            consumer.in_rotation = false;
            self.rotation.pop_front();
        } else if self.rotation.len() > 1 {
            self.rotation.pop_front();
            self.join_rotation(index);
        }
    }

    pub fn send_batches(&mut self, counters: &mut DeliveryCounters, cx: &mut Context) {
        while let Some(index) = self.batched.pop() {
            self.all[index].send_batch(counters, cx.services);
            self.all[index].warn_if_full(cx);
            self.start_timeout(index, cx);
        }
    }

    pub fn start_timeout(&mut self, index: usize, cx: &Context) {
        if let Some(deadline_ms) = self.all[index].start_timeout(cx) {
            self.next_timeout_ms = Some(deadline_ms.min(self.next_timeout_ms.unwrap_or(u64::MAX)));
        }
    }

    /// Gives the deliveries that these consumers hold the whole of their timeout again.
    pub fn restart_timeouts(&mut self, is_meant: fn(&Subscription) -> bool, cx: &Context) {
        let follows = |(index, it): (_, &Consumer)| is_meant(&it.subscription).then_some(index);
        for index in self.all.iter().filter_map(follows).collect::<Vec<_>>() {
            self.all[index].timeouts.clear();
            self.start_timeout(index, cx);
        }
    }

    pub fn grant(&mut self, index: usize, grant: Grant) {
        let consumer = &mut self.all[index];
        consumer.with_credit(|credit| credit.grant(grant));
        consumer.wants_echo |= grant.echo;
        if (grant.echo || grant.drain)
            && !std::mem::replace(&mut consumer.is_listed_to_report, true)
        {
            self.to_report.push(index);
        }
        self.review(index);
    }

    /// Answers echoes, and the drains that are over. Call it once all has been dispatched.
    pub fn report_credit(&mut self, ready: &Ready, cx: &mut Context) {
        self.to_report.retain(|&index| {
            let listed = self.all.get_mut(index).filter(|consumer| consumer.is_listed_to_report);
            let Some(consumer) = listed.filter(|it| it.state != State::Holding) else {
                return false;
            };
            if consumer.state == State::Active {
                let available = ready.tally().count;
                let is_dry = available == 0 || self.only.is_some_and(|only| only != index);
                let (state, is_draining) =
                    consumer.with_credit(|credit| (credit.report(available, is_dry), credit.drain));
                consumer.is_listed_to_report = is_draining;
                if std::mem::take(&mut consumer.wants_echo) || state.drain {
                    cx.services
                        .notify(consumer.channel, Notice::Credit { slot: consumer.slot, state });
                }
                if !consumer.has_room() && std::mem::take(&mut consumer.in_rotation) {
                    remove_first(&mut self.rotation, index);
                }
            }
            consumer.is_listed_to_report
        });
    }

    /// Takes back the deliveries that have timed out.
    pub fn take_overdue(&mut self, now_ms: u64) -> Vec<Entry> {
        let mut overdue = Vec::new();
        if self.next_timeout_ms.is_some_and(|next_ms| next_ms <= now_ms) {
            for (_, consumer) in &mut self.all {
                while let Some((_, below)) = consumer.timeouts.pop_front_if(|at| at.0 <= now_ms) {
                    let from = std::mem::replace(&mut consumer.timed_below, below);
                    overdue.extend(
                        consumer
                            .unacked
                            .range_mut(from..below)
                            .filter_map(|(_, entry)| entry.take()),
                    );
                }
            }
            let firsts = self.all.iter().filter_map(|(_, consumer)| consumer.timeouts.front());
            self.next_timeout_ms = firsts.map(|(deadline_ms, _)| *deadline_ms).min();
        }
        overdue.iter().for_each(|entry: &Entry| self.unacked -= entry.tally());
        overdue
    }

    pub fn active(&self) -> impl Iterator<Item = &Consumer> {
        self.all.iter().map(|(_, consumer)| consumer).filter(|c| c.state == State::Active)
    }

    pub fn only(&self) -> Option<Name> {
        self.only.map(|index| name(self.all[index].channel, self.all[index].slot))
    }

    /// Every entry that is delivered and not settled.
    pub fn held(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.all
            .iter_mut()
            .flat_map(|(_, consumer)| consumer.unacked.range_mut(0..u64::MAX))
            .filter_map(|(_, entry)| entry.as_mut())
    }

    #[inline]
    fn join_rotation(&mut self, index: usize) {
        let priority = self.all[index].subscription.priority;
        let is_ahead = |other: &usize| self.all[*other].subscription.priority >= priority;
        if self.rotation.back().is_none_or(is_ahead) {
            self.rotation.push_back(index);
        } else {
            self.rotation.insert(self.rotation.partition_point(is_ahead), index);
        }
    }
}

fn remove_first(list: &mut VecDeque<usize>, index: usize) {
    if let Some(at) = list.iter().position(|&other| other == index) {
        list.remove(at);
    }
}
