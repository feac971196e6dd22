//! The life of a channel's consumers: `basic.consume`, `basic.cancel` and `basic.get`.

use std::sync::Arc;

use leveret_shards::command::{Command, ConsumerSlot, Limits, Reply, Subscription};
use leveret_shards::ids::QueueAddress;
use leveret_shards::topology::{Answer, QueueEntry, QueueRole, Request, unguessable_name};
use leveret_shards::value::Table;

use super::Channel;
use super::waiting::{Then, gone};
use crate::access::Action;
use crate::amqp091::codec::ids;
use crate::amqp091::codec::method::Consume;
use crate::amqp091::exception::{Code, Result};
use crate::connection::view::PackedTable;
use crate::connection::{Scope, Settlements, Window};

/// The name that stands for direct reply-to.
pub(super) const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// Nothing is held for a get with no ack, so it needs no slot of its own.
const NO_SLOT: ConsumerSlot = ConsumerSlot::MAX;

/// A consumer, or what holds the messages that gets took from one queue. It keeps its slot
/// for as long as it is subscribed or has deliveries that are not settled.
#[derive(Debug)]
pub(super) struct Consumer {
    pub queue: QueueAddress,
    /// While it is subscribed.
    pub tag: Option<Box<str>>,
    /// Its queue's definition when it subscribed.
    pub definition: Option<Arc<QueueEntry>>,
    pub arguments: PackedTable,
    pub exclusive: bool,
    pub is_getter: bool,
    pub no_ack: bool,
    pub prefetch: u16,
    pub window: Window,
    /// The queue's number for its next delivery.
    pub next_number: u64,
    pub unacked: usize,
    pub settled: Settlements,
}

impl Consumer {
    fn new(queue: QueueAddress) -> Self {
        Self {
            queue,
            tag: None,
            definition: None,
            arguments: PackedTable::default(),
            exclusive: false,
            is_getter: false,
            no_ack: false,
            prefetch: 0,
            window: Window::default(),
            next_number: 0,
            unacked: 0,
            settled: Settlements::default(),
        }
    }
}

/// A `basic.consume` under way.
#[derive(Debug)]
pub(super) struct Subscribing {
    tag: Box<str>,
    no_wait: bool,
    subscription: Subscription,
    arguments: PackedTable,
    /// `None` while a queue for direct reply-to is being made.
    asked: Option<(Arc<QueueEntry>, ConsumerSlot)>,
}

impl Channel {
    pub(super) fn consume(&mut self, consume: Consume, scope: &mut Scope) -> Result {
        let Consume { tag, no_ack, exclusive, no_wait, .. } = consume;
        if self.consumer_tags.contains_key(tag) {
            return Err(
                Code::NotAllowed.because(format_args!("attempt to reuse consumer tag '{tag}'"))
            );
        }
        let subscription = Subscription {
            no_ack,
            exclusive,
            limits: self.limits(if no_ack { 0 } else { self.prefetch }),
            window_bytes: Window::size_for(scope.peer.consumers + 1, &scope.peer.limits),
            ..Subscription::default()
        };
        let tag = if tag.is_empty() { unguessable_name("amq.ctag-").into() } else { tag.into() };
        let arguments = PackedTable::new(&consume.arguments);
        let mut subscribing =
            Box::new(Subscribing { tag, no_wait, subscription, arguments, asked: None });
        if consume.queue != REPLY_TO {
            let queue = self.find_queue(consume.queue, |name| Action::Consume(name), scope)?;
            refuse_reply_queue(&queue)?;
            apply_arguments(&consume.arguments, &queue, &mut subscribing.subscription)?;
            self.subscribe(queue, subscribing, scope);
            return Ok(());
        }
        if !no_ack || self.reply_to.is_some() {
            let problem = if no_ack { "already set" } else { "cannot acknowledge" };
            return Err(Code::PreconditionFailed.because(format_args!("reply consumer {problem}")));
        }
        self.change(
            ids::BASIC_CONSUME,
            Request::DeclareReplyQueue,
            Then::Subscribe(subscribing),
            scope,
        )
    }

    pub(super) fn subscribed(
        &mut self,
        mut subscribing: Box<Subscribing>,
        reply: Reply,
        scope: &mut Scope,
    ) -> Result {
        let (queue, slot) = match (reply, subscribing.asked.take()) {
            (Reply::Refused(refusal), _) => return Err(refusal.into()),
            (Reply::Changed(Answer::Queue { entry, .. }), _) => {
                self.subscribe(entry, subscribing, scope);
                return Ok(());
            }
            (Reply::Gone, Some((queue, _))) => return Err(gone(&queue)),
            (_, asked) => asked.expect("any other reply comes from the queue"),
        };
        if !subscribing.no_wait {
            scope.send(ids::BASIC_CONSUME_OK).short_string(&*subscribing.tag);
        }
        if queue.role == QueueRole::Reply {
            self.reply_to = Some((slot, queue.name.clone()));
        }
        self.consumers[slot as usize].tag = Some(subscribing.tag.clone());
        self.consumer_tags.insert(subscribing.tag, slot);
        scope.peer.consumers += 1;
        Ok(())
    }

    pub(super) fn cancel(&mut self, tag: &str, no_wait: bool, scope: &mut Scope) -> Result {
        let slot = self.consumer_tags.get(tag).copied();
        if let Some(slot) = slot {
            scope.tell(self.consumers[slot as usize].queue, Command::Cancel { slot });
        }
        self.wait(
            ids::BASIC_CANCEL,
            slot.iter().count(),
            Then::Cancel { tag: tag.into(), no_wait },
        );
        Ok(())
    }

    pub(super) fn cancel_ok(&mut self, tag: &str, no_wait: bool, scope: &mut Scope) {
        self.unsubscribe(tag, scope);
        if !no_wait {
            scope.send(ids::BASIC_CANCEL_OK).short_string(tag);
        }
    }

    /// The consumer's queue is gone.
    pub(super) fn cancelled(&mut self, slot: ConsumerSlot, scope: &mut Scope) {
        let Some(tag) = self.consumers.get(slot as usize).and_then(|c| c.tag.clone()) else {
            return;
        };
        self.unsubscribe(&tag, scope);
        if scope.peer.traits.hears_cancel {
            scope.send(ids::BASIC_CANCEL).short_string(&*tag).octet(true);
        }
    }

    pub(super) fn get(&mut self, name: &str, no_ack: bool, scope: &mut Scope) -> Result {
        let queue = self.find_queue(name, |name| Action::Consume(name), scope)?;
        refuse_reply_queue(&queue)?;
        let slot = (!no_ack).then(|| {
            *self.getters.entry(queue.address.id).or_insert_with(|| {
                let getter = Consumer { is_getter: true, ..Consumer::new(queue.address) };
                self.consumers.insert(getter) as ConsumerSlot
            })
        });
        let number = slot.map_or(0, |slot| self.consumers[slot as usize].next_number);
        scope.tell(queue.address, Command::Get { slot: slot.unwrap_or(NO_SLOT), number, no_ack });
        scope.peer.affinity.observe(queue.address.shard, 1);
        self.wait(ids::BASIC_GET, 1, Then::Get { queue, slot });
        Ok(())
    }

    /// Where direct replies come from. It follows the connection from shard to shard.
    pub(super) fn reply_queue(&mut self) -> Option<&mut QueueAddress> {
        self.reply_to.as_ref().map(|(slot, _)| &mut self.consumers[*slot as usize].queue)
    }

    /// Direct reply-to needs no permission.
    pub(super) fn check_consumers(&self, scope: &Scope) -> Result {
        let subscribed = self.consumers.iter().filter(|(_, consumer)| consumer.tag.is_some());
        let queues = subscribed.filter_map(|(_, consumer)| consumer.definition.as_ref());
        let mut queues = queues.filter(|queue| queue.role != QueueRole::Reply);
        Ok(queues.try_for_each(|queue| scope.check(Action::Consume(&queue.name)))?)
    }

    /// Sends a command to the queue of each subscribed consumer, and counts them.
    pub(super) fn tell_subscribed(
        &self,
        scope: &mut Scope,
        command: impl Fn(ConsumerSlot, &Consumer) -> Command,
    ) -> usize {
        for (slot, consumer) in self.consumers.iter().filter(|(_, consumer)| consumer.tag.is_some())
        {
            scope.tell(consumer.queue, command(slot as ConsumerSlot, consumer));
        }
        self.consumer_tags.len()
    }

    pub(super) fn limits(&self, prefetch: u16) -> Limits {
        Limits { prefetch, borrows: self.shared_prefetch.limit > 0 }
    }

    /// Frees the slot if nothing needs it any more, as its queue does.
    pub(super) fn forget_if_spent(&mut self, slot: ConsumerSlot) {
        let consumer = &self.consumers[slot as usize];
        if consumer.tag.is_none() && consumer.unacked == 0 {
            if consumer.is_getter {
                self.getters.remove(&consumer.queue.id);
            }
            self.consumers.remove(slot as usize);
        }
    }

    fn subscribe(
        &mut self,
        queue: Arc<QueueEntry>,
        mut subscribing: Box<Subscribing>,
        scope: &mut Scope,
    ) {
        let subscription = subscribing.subscription;
        // Most channels only ever have one, and a slab would start with room for four.
        self.consumers.reserve_exact(usize::from(self.consumers.is_empty()));
        let slot = self.consumers.insert(Consumer {
            definition: Some(queue.clone()),
            arguments: subscribing.arguments.clone(),
            exclusive: subscription.exclusive,
            no_ack: subscription.no_ack,
            prefetch: subscription.limits.prefetch,
            window: Window::new(subscription.window_bytes),
            ..Consumer::new(queue.address)
        }) as ConsumerSlot;
        scope.tell(queue.address, Command::Subscribe { slot, subscription });
        subscribing.asked = Some((queue, slot));
        self.wait(ids::BASIC_CONSUME, 1, Then::Subscribe(subscribing));
    }

    fn unsubscribe(&mut self, tag: &str, scope: &mut Scope) {
        let Some(slot) = self.consumer_tags.remove(tag) else { return };
        scope.peer.consumers -= 1;
        self.consumers[slot as usize].tag = None;
        self.reply_to.take_if(|(reply_slot, _)| *reply_slot == slot);
        self.shared_prefetch.delist(slot);
        self.forget_if_spent(slot);
    }
}

/// It has one consumer, which alone learns where it has moved to.
fn refuse_reply_queue(queue: &QueueEntry) -> Result {
    if queue.role == QueueRole::Reply {
        let text = format_args!("direct replies can only be consumed from '{REPLY_TO}'");
        return Err(Code::PreconditionFailed.because(text));
    }
    Ok(())
}

fn apply_arguments(
    arguments: &Table,
    queue: &QueueEntry,
    subscription: &mut Subscription,
) -> Result {
    let invalid = |name: &str, allowed: &str| {
        Code::PreconditionFailed
            .because(format_args!("invalid arg '{name}' for {queue}: {allowed}"))
    };
    for (name, value) in &arguments.0 {
        match &*String::from_utf8_lossy(name) {
            name @ "x-priority" => {
                let priority =
                    value.as_integer().ok_or_else(|| invalid(name, "expected integer"))?;
                subscription.priority = priority.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
            }
            name @ "x-consumer-timeout" => {
                let timeout_ms =
                    value.as_integer().and_then(|ms| u64::try_from(ms).ok()).filter(|ms| *ms > 0);
                let allowed = "expected a positive number of milliseconds";
                subscription.timeout_ms = Some(timeout_ms.ok_or_else(|| invalid(name, allowed))?);
            }
            name if name.starts_with("x-stream-") => {
                return Err(invalid(name, "streams are not supported"));
            }
            _ => {}
        }
    }
    Ok(())
}
