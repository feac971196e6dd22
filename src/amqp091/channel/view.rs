//! What a channel counts, and shows to an operator.

use leveret_shards::command::ConsumerSlot;
use leveret_shards::counters::PublishCounters;
use leveret_shards::topology::QueueEntry;

use super::{Channel, Mode, State};
use crate::connection::Scope;
use crate::connection::view::{ChannelView, ConsumerView};

impl Channel {
    /// For the channel and for its virtual host.
    #[inline]
    pub(super) fn count(&mut self, added: PublishCounters, scope: &mut Scope) {
        self.counters.edit(scope.shard.now_ms()).publishes += added;
        scope.counters().publishes += added;
    }

    pub fn view(&self, number: u16) -> ChannelView {
        let confirms = matches!(self.mode, Mode::Confirm(_));
        ChannelView {
            number,
            is_open: self.state == State::Open,
            confirms,
            uncommitted: match &self.mode {
                Mode::Transaction(transaction) => Some(transaction.size()),
                _ => None,
            },
            unconfirmed: if confirms { self.publisher.pending_count() } else { 0 },
            unacked: self.unacked.len(),
            consumers: self.consumer_tags.len(),
            prefetch: self.prefetch,
            shared_prefetch: self.shared_prefetch.limit,
            counters: self.counters.clone(),
        }
    }

    pub fn view_consumers(
        &self,
        number: u16,
        wanted: &dyn Fn(&QueueEntry) -> bool,
    ) -> impl Iterator<Item = ConsumerView> {
        self.consumers.iter().filter_map(move |(slot, consumer)| {
            Some(ConsumerView {
                queue: consumer.definition.as_ref().filter(|queue| wanted(queue))?.clone(),
                tag: consumer.tag.clone()?,
                key: (number, slot as ConsumerSlot),
                channel: number,
                no_ack: consumer.no_ack,
                exclusive: consumer.exclusive,
                prefetch: consumer.prefetch,
                unacked: consumer.unacked,
                arguments: consumer.arguments.clone(),
            })
        })
    }
}
