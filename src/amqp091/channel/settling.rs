//! Acks, nacks, rejects and recovery. Neighbouring settlements leave as one range.

use std::ops::Range;

use leveret_shards::command::{ConsumerSlot, Outcome};

use super::waiting::Then;
use super::{Channel, Mode};
use crate::amqp091::codec::ids;
use crate::amqp091::codec::method::Settle;
use crate::amqp091::exception::{Code, Exception, Result};
use crate::connection::Scope;

/// A delivery, as its queue knows it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Unacked {
    pub number: u64,
    pub slot: ConsumerSlot,
    /// Whether the open transaction settles it.
    pub in_transaction: bool,
}

impl Channel {
    #[inline(always)]
    pub(super) fn settle(&mut self, settle: Settle, scope: &mut Scope) -> Result {
        let Settle { tag, multiple, outcome } = settle;
        let is_all = multiple && tag == 0;
        if !is_all && !self.unacked.contains(tag) {
            return Err(unknown_tag(tag));
        }
        let last = if is_all { self.last_tag } else { tag };
        let tags = if multiple { 0 } else { tag }..last + 1;
        match &mut self.mode {
            Mode::Transaction(transaction) => {
                let newest = transaction.settle(&mut self.unacked, tags, outcome);
                if !is_all && newest != Some(tag) {
                    return Err(unknown_tag(tag));
                }
            }
            _ => self.settle_now(tags, outcome, scope),
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn settle_now(&mut self, tags: Range<u64>, outcome: Outcome, scope: &mut Scope) {
        let before = self.unacked.len();
        self.unacked.remove(tags, |_, Unacked { number, slot, .. }| {
            let consumer = &mut self.consumers[slot as usize];
            consumer.unacked -= 1;
            self.shared_prefetch.unacked -= usize::from(!consumer.is_getter);
            if consumer.settled.add(number, outcome, consumer.queue, slot, scope) {
                self.settled.push(slot);
            }
        });
        if outcome == Outcome::Ack {
            self.uncounted_acks += before - self.unacked.len();
        }
    }

    #[inline]
    pub(super) fn flush_settlements(&mut self, scope: &mut Scope) {
        for at in 0..self.settled.len() {
            let slot = self.settled[at];
            let consumer = &mut self.consumers[slot as usize];
            consumer.settled.flush(consumer.queue, slot, scope);
            self.forget_if_spent(slot);
        }
        self.settled.clear();
        if self.uncounted_acks > 0 {
            let acked = std::mem::take(&mut self.uncounted_acks) as u64;
            self.counters.edit(scope.shard.now_ms()).deliveries.acked += acked;
        }
    }

    /// Requeues every delivery that is not settled, even in an open transaction.
    pub(super) fn recover(&mut self, requeue: bool, no_wait: bool, scope: &mut Scope) -> Result {
        if !requeue {
            return Err(Code::NotImplemented.because("requeue=false"));
        }
        let unsettled =
            self.unacked.range_mut(0..u64::MAX).filter(|(_, held)| !held.in_transaction);
        for tag in unsettled.map(|(tag, _)| tag).collect::<Vec<_>>() {
            self.settle_now(tag..tag + 1, Outcome::Requeue, scope);
        }
        self.wait(ids::BASIC_RECOVER, 0, Then::send_unless(no_wait, ids::BASIC_RECOVER_OK));
        Ok(())
    }
}

#[cold]
fn unknown_tag(tag: u64) -> Box<Exception> {
    Code::PreconditionFailed.because(format_args!("unknown delivery tag {tag}"))
}
