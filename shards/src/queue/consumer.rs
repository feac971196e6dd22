//! One consumer as its queue sees it: what it may take, and what it holds.

use std::collections::VecDeque;
use std::mem;

use super::context::{Context, Services};
use super::entry::Entry;
use crate::command::{ChannelAddress, ConsumerSlot, Delivery, Notice, Subscription};
use crate::counters::DeliveryCounters;
use crate::credit::CreditState;
use crate::ledger::Ledger;
use crate::store::Tally;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Active,
    /// Its connection is moving to another shard.
    Suspended,
    /// It only holds messages: it was cancelled, or stands for a channel's gets.
    Holding,
}

#[derive(Debug)]
pub(crate) struct Consumer {
    pub channel: ChannelAddress,
    pub slot: ConsumerSlot,
    pub subscription: Subscription,
    pub state: State,
    pub window_bytes: i64,
    /// Deliveries that the channel has lent credit for.
    pub credit: u16,
    /// Whether it has asked for credit and had none since.
    pub wanting: bool,
    /// Whether the queue waits for the answer to that.
    pub is_awaited: bool,
    /// Its standing credit ends at this delivery number. So deliveries need not count it down.
    credit_end: u64,
    standing: CreditState,
    /// Whether it waits to hear of its standing credit, however a drain is going.
    pub wants_echo: bool,
    pub is_listed_to_report: bool,
    pub in_rotation: bool,
    pub next_number: u64,
    /// `None` is a delivery that timed out: it is requeued, but still fills the prefetch.
    pub unacked: Ledger<Option<Entry>>,
    /// Stands in for a prefetch if it has none.
    max_unacked: usize,
    has_been_full: bool,
    /// When the deliveries below a number time out, soonest first.
    pub timeouts: VecDeque<(u64, u64)>,
    /// Deliveries below this number have been checked for their timeout.
    pub timed_below: u64,
    batch: Vec<Delivery>,
    batch_bytes: usize,
    batch_redelivered: u32,
}

impl Consumer {
    pub fn new(
        channel: ChannelAddress,
        slot: ConsumerSlot,
        subscription: Subscription,
        state: State,
        cx: &Context,
    ) -> Self {
        Self {
            max_unacked: cx.services.memory.max_unacked(),
            has_been_full: false,
            channel,
            slot,
            subscription,
            state,
            window_bytes: subscription.window_bytes.into(),
            credit: 0,
            wanting: false,
            is_awaited: false,
            credit_end: if subscription.needs_credit { 0 } else { u64::MAX },
            standing: CreditState::default(),
            wants_echo: false,
            is_listed_to_report: false,
            in_rotation: false,
            next_number: 0,
            unacked: Ledger::default(),
            timeouts: VecDeque::new(),
            timed_below: 0,
            batch: Vec::new(),
            batch_bytes: 0,
            batch_redelivered: 0,
        }
    }

    /// Whether it can take a delivery, or ask for the credit to.
    #[inline]
    pub fn has_room(&self) -> bool {
        let prefetch = usize::from(self.subscription.limits.prefetch);
        self.state == State::Active
            && self.window_bytes > 0
            && self.next_number < self.credit_end
            && !self.wanting
            && self.unacked.len() < if prefetch == 0 { self.max_unacked } else { prefetch }
    }

    /// Nothing in either protocol can tell the client why it gets no more.
    #[inline]
    pub fn warn_if_full(&mut self, cx: &Context) {
        if self.unacked.len() >= self.max_unacked && !mem::replace(&mut self.has_been_full, true) {
            let (queue, unacked) = (&cx.definition.name, self.max_unacked);
            tracing::warn!(?queue, unacked, "a consumer gets no more until it acknowledges some");
        }
    }

    #[inline]
    pub fn lacks_credit(&self) -> bool {
        self.subscription.limits.borrows && self.credit == 0
    }

    /// Works on its standing credit.
    pub fn with_credit<T>(&mut self, change: impl FnOnce(&mut CreditState) -> T) -> T {
        self.standing.spend(self.standing.credit - (self.credit_end - self.next_number) as u32);
        let result = change(&mut self.standing);
        self.credit_end = self.next_number + u64::from(self.standing.credit);
        result
    }

    /// Adds a delivery to its next batch. Returns whether that began the batch.
    #[inline(always)]
    pub fn take(&mut self, entry: Entry, waiting: u64, held: &mut Tally, cx: &mut Context) -> bool {
        let delivery = self.deliver(entry, held, cx);
        let bytes = delivery.window_bytes();
        let is_first = self.batch.is_empty();
        if is_first {
            self.batch.reserve_exact(
                (waiting.min(self.credit_end - self.next_number) as usize)
                    .min(self.window_bytes as usize / bytes + 1),
            );
        }
        self.window_bytes -= bytes as i64;
        self.batch_bytes += bytes;
        self.batch_redelivered += u32::from(delivery.redelivered);
        self.credit = self.credit.saturating_sub(1);
        self.batch.push(delivery);
        is_first
    }

    /// Holds the entry until it is settled, or ends it at once if nothing will settle it.
    #[inline(always)]
    pub fn deliver(&mut self, entry: Entry, held: &mut Tally, cx: &mut Context) -> Delivery {
        let (redelivered, returns) = (entry.redelivered, entry.returns);
        let is_stamped = returns > 0 && cx.definition.settings().stamp_delivery_count;
        let message = if self.subscription.no_ack {
            cx.retire(entry)
        } else {
            let message = entry.message.clone();
            *held += entry.tally();
            self.unacked.push(self.next_number, Some(entry));
            message
        };
        self.next_number += 1;
        let message = message.expect("only a message in memory is delivered");
        Delivery { message, redelivered, returns, is_stamped }
    }

    pub fn send_batch(&mut self, counters: &mut DeliveryCounters, services: &mut Services) {
        let deliveries = mem::take(&mut self.batch);
        let redelivered = mem::take(&mut self.batch_redelivered);
        counters.count_batch(deliveries.len(), redelivered, self.subscription.no_ack);
        let window_bytes = mem::take(&mut self.batch_bytes);
        let notice = Notice::Deliveries { slot: self.slot, deliveries, window_bytes };
        services.notify(self.channel, notice);
    }

    /// Starts the clock for the deliveries just made. Returns when they time out, if ever.
    pub fn start_timeout(&mut self, cx: &Context) -> Option<u64> {
        let timeout_ms =
            self.subscription.timeout_ms.or(cx.definition.settings().consumer_timeout_ms)?;
        if self.subscription.no_ack {
            return None;
        }
        // Rounding up bounds the marks that a busy consumer gathers during a long timeout.
        let grain_ms = (timeout_ms / 64).max(1);
        let deadline_ms = cx.now_ms().saturating_add(timeout_ms).next_multiple_of(grain_ms);
        self.timeouts.pop_back_if(|(last_ms, _)| *last_ms == deadline_ms);
        self.timeouts.push_back((deadline_ms, self.next_number));
        Some(deadline_ms)
    }
}
