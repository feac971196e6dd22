//! Transactions. A commit first makes its publishes safe and only then settles, so a crash
//! in between can repeat work but never lose it.

use std::collections::BTreeSet;
use std::mem;
use std::ops::Range;

use leveret_shards::command::{Command, Outcome};
use leveret_shards::ledger::Ledger;
use leveret_shards::message::{Envelope, Message};
use leveret_shards::publisher::Confirmed;

use super::publishing::Routing;
use super::settling::Unacked;
use super::waiting::Then;
use super::{Channel, Mode};
use crate::amqp091::codec::ids;
use crate::amqp091::exception::{Code, Result};
use crate::connection::Scope;

#[derive(Debug, Default)]
pub(super) struct Transaction {
    publishes: Vec<(Message, Routing)>,
    held_bytes: usize,
    settlements: Vec<(u64, Outcome)>,
    /// Every delivery below this tag is among the settlements.
    settled_below: u64,
    /// The publisher's number for the first message of the commit under way.
    committing_from: Option<u64>,
    was_refused: bool,
}

impl Transaction {
    /// How many publishes and settlements it holds.
    pub fn size(&self) -> (usize, usize) {
        (self.publishes.len(), self.settlements.len())
    }

    pub fn publish(&mut self, message: Message, routing: Routing, scope: &mut Scope) -> Result {
        // The route counts only at the commit, but a wrong exchange is an error now.
        check_exchange(&message, scope)?;
        let bytes =
            message.as_bytes().len() + routing.held_bytes() + 2 * size_of::<(Message, Routing)>();
        self.publishes.push((message, routing));
        self.held_bytes += bytes;
        Ok(scope.peer.hold_uncommitted(bytes)?)
    }

    /// Marks the deliveries in `tags` that are not marked yet. Returns the last of those.
    pub fn settle(
        &mut self,
        unacked: &mut Ledger<Unacked>,
        tags: Range<u64>,
        outcome: Outcome,
    ) -> Option<u64> {
        let start = tags.start.max(self.settled_below);
        if tags.start == 0 {
            self.settled_below = start.max(tags.end);
        }
        let mut newest = None;
        for (tag, held) in unacked.range_mut(start..tags.end) {
            if !mem::replace(&mut held.in_transaction, true) {
                self.settlements.push((tag, outcome));
                newest = Some(tag);
            }
        }
        newest
    }

    pub fn note(&mut self, confirmed: &Confirmed) {
        let is_ours = self.committing_from.is_some_and(|first| confirmed.numbers.start >= first);
        self.was_refused |= is_ours && !confirmed.refused.is_empty();
    }
}

impl Channel {
    pub(super) fn select_transactions(&mut self, scope: &mut Scope) -> Result {
        match self.mode {
            Mode::Plain => self.mode = Mode::Transaction(Box::default()),
            Mode::Transaction(_) => {}
            Mode::Confirm(_) => {
                return Err(
                    Code::PreconditionFailed.because("cannot switch from confirm to tx mode")
                );
            }
        }
        self.publisher.confirm = true;
        scope.send(ids::TX_SELECT_OK);
        Ok(())
    }

    pub(super) fn commit(&mut self, scope: &mut Scope) -> Result {
        let first = self.publisher.next_number();
        let transaction = self.transaction()?;
        // An exchange or a permission may have gone, and then none of them must go out.
        for (message, routing) in &transaction.publishes {
            check_exchange(message, scope)?;
            scope.check_publish(&routing.envelope(message), routing.has_copies())?;
        }
        transaction.committing_from = Some(first);
        for (message, routing) in mem::take(&mut transaction.publishes) {
            // A message's time in its queue starts now.
            let envelope = Envelope { published_ms: scope.shard.now_ms(), ..message.envelope() };
            self.submit(Message::new(&envelope, message.body()), &routing, scope)?;
        }
        self.flush_publishes(scope);
        self.wait_until_quiet(0, Then::Commit);
        Ok(())
    }

    /// The second half of a commit.
    pub(super) fn commit_settlements(&mut self, scope: &mut Scope) -> Result {
        let transaction = self.drop_transaction(scope);
        if transaction.was_refused {
            return Err(Code::PreconditionFailed.because("partial tx completion"));
        }
        let mut queues = BTreeSet::new();
        for (tag, outcome) in transaction.settlements {
            let (_, held) = self.unacked.range_mut(tag..tag + 1).next().expect("it was marked");
            queues.insert(self.consumers[held.slot as usize].queue);
            self.settle_now(tag..tag + 1, outcome, scope);
        }
        self.flush_settlements(scope);
        queues.iter().for_each(|&queue| scope.tell(queue, Command::Sync));
        self.wait(ids::TX_COMMIT, queues.len(), Then::Send(ids::TX_COMMIT_OK));
        Ok(())
    }

    pub(super) fn roll_back(&mut self, scope: &mut Scope) -> Result {
        self.transaction()?;
        for (tag, _) in self.drop_transaction(scope).settlements {
            self.unacked.range_mut(tag..tag + 1).for_each(|(_, held)| held.in_transaction = false);
        }
        scope.send(ids::TX_ROLLBACK_OK);
        Ok(())
    }

    /// Ends the open transaction, if there is one, and begins the next.
    pub(super) fn drop_transaction(&mut self, scope: &mut Scope) -> Transaction {
        let Mode::Transaction(transaction) = &mut self.mode else { return Transaction::default() };
        scope.peer.uncommitted_bytes -= transaction.held_bytes;
        mem::take(transaction)
    }

    fn transaction(&mut self) -> Result<&mut Transaction> {
        match &mut self.mode {
            Mode::Transaction(transaction) => Ok(transaction),
            _ => Err(Code::PreconditionFailed.because("channel is not transactional")),
        }
    }
}

fn check_exchange(message: &Message, scope: &Scope) -> Result {
    let exchange =
        scope.shard.topology().exchange(scope.peer.vhost, message.envelope().exchange)?;
    Ok(exchange.check_public()?)
}
