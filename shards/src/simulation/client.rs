//! A publisher and one consumer for each queue, which act at random.

use fastrand::Rng;

use super::model::{Copy, Model, Published};
use super::setup::{FANOUT, Headers};
use crate::command::{ChannelAddress, Command, Limits, Notice, Outcome, Subscription};
use crate::ids::{ConnectionId, QueueAddress, ShardId};
use crate::message::{Envelope, Message};
use crate::publisher::Publisher;
use crate::shard::{Route, Shard};
use crate::value::{Table, Value};

pub const PUBLISHER: ChannelAddress =
    ChannelAddress { shard: ShardId(0), connection: ConnectionId(0), channel: u16::MAX };

pub fn publish(publisher: &mut Publisher, shard: &mut Shard, model: &mut Model, rng: &mut Rng) {
    for _ in 0..rng.u8(1..6) {
        let mut body = model.next_number().to_le_bytes().to_vec();
        body.resize(
            if rng.u8(..16) == 0 { rng.usize(8..9000) } else { rng.usize(8..200) },
            rng.u8(..),
        );
        let mut sent = Published { body, persistent: rng.u8(..4) > 0, ..Published::default() };
        let (mut envelope, mut headers) = (Envelope::default(), Table::default());
        match rng.u8(..6) {
            0 => (envelope.exchange, sent.queues) = (b"fanout", FANOUT.into()),
            1 => sent.queues = vec!["plain"],
            2 => sent.queues = vec!["retry"],
            3 => {
                (envelope.priority, envelope.ttl_ms) =
                    (rng.u8(..3), rng.bool().then(|| rng.u64(..600)));
                sent.queues = vec!["priority"];
            }
            4 => {
                (sent.queues, sent.id, sent.persistent) =
                    (vec!["unique"], Some(rng.u8(..24)), true);
                headers.set("id", Value::String(Vec::from_iter(sent.id).into()));
            }
            _ => {
                let longest_ms = if rng.bool() { 500 } else { 200_000 };
                let delay_ms = rng.u32(1..longest_ms);
                headers.set("x-delay", Value::U32(delay_ms));
                (envelope.exchange, sent.queues) = (b"delayed", vec!["due"]);
                sent.due_ms = shard.now_ms() + u64::from(delay_ms);
            }
        }
        let envelope = Envelope { properties: &Headers::encode(&headers), ..envelope };
        stage(sent, envelope, publisher, shard, model);
    }
    shard.flush(publisher, PUBLISHER, |_, _| ());
}

/// One lasting message for the queue `priority`, and behind it some that soon expire.
pub fn publish_mortals(publisher: &mut Publisher, shard: &mut Shard, model: &mut Model) {
    for ttl_ms in [None].into_iter().chain((1..8).map(|step| Some(step * 150))) {
        let body = model.next_number().to_le_bytes().repeat(100);
        let sent =
            Published { body, persistent: true, queues: vec!["priority"], ..Published::default() };
        let properties = &Headers::encode(&Table::default());
        stage(
            sent,
            Envelope { ttl_ms, properties, ..Envelope::default() },
            publisher,
            shard,
            model,
        );
    }
    shard.flush(publisher, PUBLISHER, |_, _| ());
}

fn stage(
    sent: Published,
    envelope: Envelope,
    publisher: &mut Publisher,
    shard: &mut Shard,
    model: &mut Model,
) {
    let envelope = Envelope {
        persistent: sent.persistent,
        published_ms: shard.now_ms(),
        routing_key: sent.queues[0].as_bytes(),
        ..envelope
    };
    let vhost = shard.topology().vhost("/").unwrap();
    assert_eq!(shard.route(Route { vhost, envelope, has_copies: false }), Ok(true));
    shard.stage(publisher, Message::new(&envelope, &sent.body));
    model.publish(sent);
}

pub struct Consumer {
    name: &'static str,
    queue: QueueAddress,
    pub address: ChannelAddress,
    is_subscribed: bool,
    missing_replies: usize,
    next_number: u64,
    unacked: Vec<(u64, Copy)>,
}

impl Consumer {
    pub fn new(name: &'static str, queue: QueueAddress, address: ChannelAddress) -> Self {
        let unacked = Vec::new();
        Self {
            name,
            queue,
            address,
            is_subscribed: false,
            missing_replies: 0,
            next_number: 0,
            unacked,
        }
    }

    pub fn is_gone(&self) -> bool {
        !self.is_subscribed && self.missing_replies == 0
    }

    pub fn subscribe(&mut self, shard: &mut Shard, rng: &mut Rng) {
        if self.is_gone() {
            let limits = Limits { prefetch: rng.u16(..8), borrows: false };
            let subscription =
                Subscription { limits, window_bytes: rng.u32(1..5000), ..Default::default() };
            (self.is_subscribed, self.missing_replies, self.next_number) = (true, 1, 0);
            shard.send(self.queue, self.address, Command::Subscribe { slot: 0, subscription });
        }
    }

    pub fn release(&mut self, shard: &mut Shard) {
        if std::mem::take(&mut self.is_subscribed) {
            self.missing_replies += 1;
            self.unacked.clear();
            shard.send(self.queue, self.address, Command::Release { slot: 0 });
        }
    }

    /// Settles one delivery. Returns whether there was one.
    pub fn settle(
        &mut self,
        may_fail: bool,
        shard: &mut Shard,
        model: &mut Model,
        rng: &mut Rng,
    ) -> bool {
        if self.unacked.is_empty() {
            return false;
        }
        let (number, copy) = self.unacked.remove(rng.usize(..self.unacked.len()));
        let outcome = match rng.u8(..4) {
            0 if may_fail => Outcome::Requeue,
            1 if may_fail && self.name != "dead" => Outcome::Reject,
            _ => Outcome::Ack,
        };
        if outcome == Outcome::Ack {
            model.ack(copy);
        }
        let numbers = number..number + 1;
        shard.send(self.queue, self.address, Command::Settle { slot: 0, numbers, outcome });
        true
    }

    pub fn handle(&mut self, notice: Notice, shard: &mut Shard, model: &mut Model) {
        match notice {
            Notice::Reply(_) => self.missing_replies -= 1,
            Notice::Deliveries { deliveries, window_bytes, .. } => {
                for delivery in deliveries {
                    let copy = model.deliver(self.name, &delivery, shard.now_ms());
                    self.unacked.extend(self.is_subscribed.then_some((self.next_number, copy)));
                    self.next_number += 1;
                }
                shard.send(
                    self.queue,
                    self.address,
                    Command::Refill { slot: 0, bytes: window_bytes as u32 },
                );
            }
            // The disk is down, and the process is about to be.
            Notice::Failed(_) => {}
            other => panic!("a consumer got {other:?}"),
        }
    }
}
