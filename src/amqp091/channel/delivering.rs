//! Writes deliveries, and lets queues send more only as fast as the socket takes them.

use leveret_shards::command::{Command, ConsumerSlot, Delivery, Reply};
use leveret_shards::value::Value;

use super::settling::Unacked;
use super::{Channel, tell};
use crate::amqp091::codec::content::ContentWriter;
use crate::amqp091::codec::ids;
use crate::amqp091::codec::properties::{self, Edit};
use crate::amqp091::peer::Scope;
use crate::output::Output;

/// How many bytes may be on their way to a consumer. It bounds what a consumer that stops
/// reading can take out of its queue.
#[derive(Debug, Default)]
pub(super) struct Window {
    size_bytes: u32,
    /// Delivered since the last refill.
    used_bytes: usize,
}

impl Window {
    const CONNECTION_BYTES: usize = 4 << 20;

    pub fn new(size_bytes: u32) -> Self {
        Self { size_bytes, used_bytes: 0 }
    }

    /// The window for each of a connection's consumers.
    pub fn size_for(consumers: usize) -> u32 {
        (Self::CONNECTION_BYTES / consumers.max(1)).clamp(16 << 10, 512 << 10) as u32
    }

    fn needs_refill(&self) -> bool {
        self.used_bytes >= self.size_bytes as usize / 2
    }
}

impl Channel {
    pub(super) fn deliver(
        &mut self,
        slot: ConsumerSlot,
        deliveries: Vec<Delivery>,
        window_bytes: usize,
        scope: &mut Scope,
    ) {
        let consumer = &mut self.consumers[slot as usize];
        let consumer_tag = consumer.tag.as_deref().expect("only a subscriber gets deliveries");
        let count = deliveries.len();
        let copied_bytes = window_bytes.min(count * Output::SPLICE_BYTES);
        let before = scope.peer.output.len();
        scope.peer.output.buffer.reserve(copied_bytes + count * consumer_tag.len());
        let mut writer = scope.content_writer();
        for (delivery, tag) in deliveries.into_iter().zip(self.last_tag + 1..) {
            let envelope = delivery.message.envelope();
            writer.deliver(consumer_tag.as_bytes(), tag, delivery.redelivered, &envelope);
            write_content(&delivery, envelope.properties, &mut writer);
        }
        scope.peer.delivery_bytes += scope.peer.output.len() - before;
        scope.peer.affinity.observe(consumer.queue.shard, count);

        let was_listed = consumer.window.needs_refill();
        consumer.window.used_bytes += window_bytes;
        if consumer.window.needs_refill() && !was_listed {
            scope.peer.refills.push((scope.channel, slot));
        }
        let held_by = (!consumer.no_ack).then_some(slot);
        self.take_tags(held_by, count);
    }

    /// Answers a `basic.get`.
    pub(super) fn got(&mut self, slot: Option<ConsumerSlot>, reply: Reply, scope: &mut Scope) {
        let Reply::Got { delivery: Some(delivery), remaining } = reply else {
            scope.send(ids::BASIC_GET_EMPTY).short_string("");
            slot.inspect(|&slot| self.forget_if_spent(slot));
            return;
        };
        self.take_tags(slot, 1);
        let envelope = delivery.message.envelope();
        scope
            .send(ids::BASIC_GET_OK)
            .long_long(self.last_tag)
            .octet(delivery.redelivered)
            .short_string(envelope.exchange)
            .short_string(envelope.routing_key)
            .long(remaining);
        write_content(&delivery, envelope.properties, &mut scope.content_writer());
    }

    /// Gives a consumer's queue back the window that the socket has taken.
    pub fn refill(&mut self, slot: ConsumerSlot, scope: &mut Scope) {
        let Some(consumer) = self.consumers.get_mut(slot as usize) else { return };
        if consumer.tag.is_some() && consumer.window.needs_refill() {
            // The size follows the number of consumers, but shrinks by at most half at a time.
            let Window { size_bytes: old_bytes, used_bytes } = consumer.window;
            let size_bytes = Window::size_for(scope.peer.consumers).max(old_bytes.div_ceil(2));
            consumer.window = Window::new(size_bytes);
            let bytes = (used_bytes + size_bytes as usize - old_bytes as usize) as u32;
            tell(consumer.queue, Command::Refill { slot, bytes }, scope);
        }
    }

    /// Uses up the next delivery tags, and remembers them if they are to be settled.
    #[inline]
    fn take_tags(&mut self, held_by: Option<ConsumerSlot>, count: usize) {
        let first_tag = self.last_tag + 1;
        self.last_tag += count as u64;
        let Some(slot) = held_by else { return };
        let consumer = &mut self.consumers[slot as usize];
        for (tag, number) in (first_tag..=self.last_tag).zip(consumer.next_number..) {
            self.unacked.push(tag, Unacked { number, slot, in_transaction: false });
        }
        consumer.next_number += count as u64;
        consumer.unacked += count;
        self.shared_prefetch.unacked += if consumer.is_getter { 0 } else { count };
    }
}

#[inline(always)]
fn write_content(delivery: &Delivery, published: &[u8], writer: &mut ContentWriter) {
    let stamped = (delivery.delivery_count > 0).then(|| stamp(published, delivery.delivery_count));
    writer.content(&delivery.message, stamped.as_deref().unwrap_or(published));
}

#[cold]
fn stamp(published: &[u8], delivery_count: u32) -> Vec<u8> {
    let mut headers = properties::headers(published);
    headers.set("x-delivery-count", Value::I64(delivery_count.into()));
    properties::edit(published, &[Edit::Headers(&headers)])
}
