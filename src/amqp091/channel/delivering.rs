//! Writes deliveries, and lets queues send more only as fast as the socket takes them.

use leveret_shards::command::{ConsumerSlot, Delivery, Reply};
use leveret_shards::message::Format;
use leveret_shards::value::Value;

use super::Channel;
use super::settling::Unacked;
use crate::amqp10::convert::to_amqp091;
use crate::amqp091::codec::basic::COUNT_HEADER_BYTES;
use crate::amqp091::codec::content::ContentWriter;
use crate::amqp091::codec::ids;
use crate::amqp091::codec::properties::{self, Edit};
use crate::connection::Scope;
use crate::output::Output;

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
        let (mut writer, mut redelivered) = (scope.content_writer(), 0);
        for (delivery, tag) in deliveries.into_iter().zip(self.last_tag + 1..) {
            let delivery = in_our_format(delivery, &writer);
            redelivered += u32::from(delivery.redelivered);
            let envelope = delivery.message.envelope();
            writer.deliver(consumer_tag.as_bytes(), tag, delivery.redelivered, &envelope);
            write_content(&delivery, envelope.properties, &mut writer);
        }
        scope.peer.delivery_bytes += scope.peer.output.len() - before;
        // A reply queue follows its connection, and so draws it nowhere.
        if self.reply_to.as_ref().is_none_or(|(reply_slot, _)| *reply_slot != slot) {
            scope.peer.affinity.observe(scope.shard.host_of(consumer.queue), count);
        }
        consumer.window.spend(window_bytes, slot, scope);
        let counters = self.counters.edit(scope.shard.now_ms());
        counters.deliveries.count_batch(count, redelivered, consumer.no_ack);
        let held_by = (!consumer.no_ack).then_some(slot);
        self.take_tags(held_by, count);
    }

    /// Answers a `basic.get`.
    pub(super) fn got(&mut self, slot: Option<ConsumerSlot>, reply: Reply, scope: &mut Scope) {
        let counters = &mut self.counters.edit(scope.shard.now_ms()).deliveries;
        let Reply::Got { delivery: Some(delivery), remaining } = reply else {
            counters.count_get(None, slot.is_none());
            scope.send(ids::BASIC_GET_EMPTY).short_string("");
            slot.inspect(|&slot| self.forget_if_spent(slot));
            return;
        };
        counters.count_get(Some(delivery.redelivered), slot.is_none());
        self.take_tags(slot, 1);
        let delivery = in_our_format(delivery, &scope.content_writer());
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
        if consumer.tag.is_some() {
            consumer.window.refill(consumer.queue, slot, scope);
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

/// Taking the delivery's address, even on a rare path, would keep every delivery out of registers.
#[inline(always)]
fn in_our_format(delivery: Delivery, writer: &ContentWriter) -> Delivery {
    match delivery.message.format() {
        Format::Amqp091 => delivery,
        Format::Amqp10 => {
            // A stamp may be added.
            let room = writer.max_properties_bytes() - COUNT_HEADER_BYTES;
            Delivery { message: to_amqp091(delivery.message, room), ..delivery }
        }
    }
}

#[inline(always)]
fn write_content(delivery: &Delivery, published: &[u8], writer: &mut ContentWriter) {
    let returns = delivery.returns;
    let stamped = delivery.is_stamped.then(|| stamp(published, returns));
    writer.content(&delivery.message, stamped.as_deref().unwrap_or(published));
}

#[cold]
fn stamp(published: &[u8], delivery_count: u32) -> Vec<u8> {
    let mut headers = properties::headers(published);
    headers.set("x-delivery-count", Value::I64(delivery_count.into()));
    properties::edit(published, &[Edit::Headers(&headers)])
}
