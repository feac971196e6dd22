//! `basic.qos`. A consumer's own prefetch is counted at its queue. A channel-wide one is
//! counted here, and lent in turn to the queues that have a message waiting. A queue
//! returns at once what it cannot use, so an empty queue never holds credit.

use std::collections::VecDeque;

use leveret_shards::command::{Command, ConsumerSlot};

use super::Channel;
use super::waiting::Then;
use crate::amqp091::codec::ids;
use crate::amqp091::exception::{Code, Result};
use crate::connection::Scope;

#[derive(Debug, Default)]
pub(super) struct SharedPrefetch {
    /// Zero for no limit.
    pub limit: u16,
    /// Deliveries to consumers that are not settled. Gets do not count.
    pub unacked: usize,
    lent: usize,
    wanting: VecDeque<ConsumerSlot>,
    /// Those of them whose queues wait to hear, since they would otherwise drop messages.
    urgent: Vec<ConsumerSlot>,
    /// Set while the channel must start nothing that the engine would answer.
    pub is_paused: bool,
}

impl SharedPrefetch {
    pub fn delist(&mut self, slot: ConsumerSlot) {
        self.wanting.retain(|other| *other != slot);
        self.urgent.retain(|other| *other != slot);
    }

    pub fn delist_all(&mut self) {
        self.wanting.clear();
        self.urgent.clear();
    }

    pub fn repay(&mut self, count: u16) {
        self.lent -= usize::from(count);
    }

    pub fn is_repaid(&self) -> bool {
        self.lent == 0
    }

    /// The next consumer to lend to, with a fair share of what is free.
    #[inline]
    fn next_loan(&mut self) -> Option<(ConsumerSlot, u16)> {
        let free = usize::from(self.limit).saturating_sub(self.unacked + self.lent);
        let slot = self.wanting.pop_front_if(|_| free > 0 && !self.is_paused)?;
        let count = free.div_ceil(self.wanting.len() + 1);
        self.lent += count;
        self.urgent.retain(|other| *other != slot);
        Some((slot, count as u16))
    }
}

impl Channel {
    pub(super) fn set_prefetch(
        &mut self,
        size: u32,
        count: u16,
        global: bool,
        scope: &mut Scope,
    ) -> Result {
        if size != 0 {
            return Err(Code::NotImplemented.because(format_args!("prefetch_size!=0 ({size})")));
        }
        let affects_running = if global {
            let was_limited = std::mem::replace(&mut self.shared_prefetch.limit, count) > 0;
            if count == 0 {
                self.shared_prefetch.delist_all();
            }
            was_limited != (count > 0)
        } else {
            self.prefetch = count;
            if scope.peer.traits.adjusts_prefetch {
                let acking = self.consumers.iter_mut().filter(|(_, consumer)| !consumer.no_ack);
                acking.for_each(|(_, consumer)| consumer.prefetch = count);
            }
            scope.peer.traits.adjusts_prefetch
        };
        let mut replies = 0;
        if affects_running {
            replies = self.tell_subscribed(scope, |slot, consumer| Command::Limit {
                slot,
                limits: self.limits(consumer.prefetch),
            });
        }
        self.wait(ids::BASIC_QOS, replies, Then::Send(ids::BASIC_QOS_OK));
        Ok(())
    }

    pub(super) fn note_want(&mut self, slot: ConsumerSlot, is_urgent: bool, scope: &mut Scope) {
        // With no limit any more, the queue is about to hear that it need not ask.
        if self.shared_prefetch.limit == 0 {
            return;
        }
        self.shared_prefetch.wanting.push_back(slot);
        self.shared_prefetch.urgent.extend(is_urgent.then_some(slot));
        self.lend(scope);
    }

    #[inline]
    pub(super) fn lend(&mut self, scope: &mut Scope) {
        while let Some((slot, count)) = self.shared_prefetch.next_loan() {
            scope.tell(self.consumers[slot as usize].queue, Command::Lend { slot, count });
        }
        // Credit that is out on loan may yet come back unused.
        while self.shared_prefetch.is_repaid()
            && let Some(slot) = self.shared_prefetch.urgent.pop()
        {
            scope.tell(self.consumers[slot as usize].queue, Command::Decline { slot });
        }
    }
}
