//! Chooses and sends requests, and notes what each may do to the model.

use std::mem;

use amq_protocol::protocol::{basic, channel, confirm, queue, tx};
use fastrand::Rng;

use super::{Channel, Consumer, Held, Outcome, Step, Transaction};
use crate::encode::{self, NO_PROPERTIES, PERSISTENT};
use crate::model::{About, Effect, Kind, Model, QUEUES, Queue, Way, some_queue};
use crate::setup;

/// More would only wait behind a close.
const MAX_STEPS: usize = 12;

impl Channel {
    pub fn choose_modes(&mut self, rng: &mut Rng) {
        match rng.u8(..5) {
            0 => {
                self.transaction = Some(Transaction::default());
                self.ask::<tx::SelectOk>(tx::Select {});
            }
            1 => {}
            _ => {
                self.published = Some(0);
                self.ask::<confirm::SelectOk>(confirm::Select { nowait: false });
            }
        }
        if rng.u8(..3) == 0 {
            self.shared_prefetch = rng.u16(1..8);
            let prefetch_count = self.shared_prefetch;
            self.ask::<basic::QosOk>(basic::Qos { prefetch_count, global: true });
        }
    }

    pub fn act(&mut self, model: &mut Model, rng: &mut Rng) {
        if self.is_closing || self.steps.iter().filter(|it| it.reply.is_some()).count() > MAX_STEPS
        {
            return;
        }
        let any = some_queue(rng, |_| true);
        let loose = some_queue(rng, |kind| !matches!(kind, Kind::Lasting | Kind::Dead));
        // Most requests for a queue that may be missing would only close the channel.
        let likely = if model.look(any).is_some_and(|it| it.value) || rng.u8(..4) == 0 {
            any
        } else {
            some_queue(rng, |kind| kind == Kind::Lasting)
        };
        match rng.u8(..100) {
            0..25 => (0..rng.u8(1..5)).for_each(|_| self.publish(model, rng)),
            25..55 => (0..rng.u8(1..5)).for_each(|_| self.settle_one(model, rng)),
            55..63 => self.consume(likely, model, rng),
            63..67 => self.cancel(rng),
            67..72 => self.get(likely, model, rng),
            72..80 => {
                self.declare(loose, rng.bool(), model);
                if rng.bool() {
                    self.bind(loose, rng.bool(), model);
                }
                if rng.u8(..3) == 0 {
                    self.consume(loose, model, rng);
                }
            }
            80..82 => self.unbind(loose, model),
            82..84 => self.delete(loose, rng.bool(), model),
            84 => {
                let leak = model.leak(loose);
                let purge = encode::purge(QUEUES[loose].0);
                self.ask::<queue::PurgeOk>(purge).on(loose, model).effects.push(leak);
            }
            85 => self.close(),
            86 if self.transaction.is_none() => self.recover(),
            87..89 => self.roll_back(),
            _ => self.commit(model),
        }
    }

    pub fn declare(&mut self, queue: Queue, nowait: bool, model: &mut Model) {
        let declare = queue::Declare { nowait, ..setup::declaration(queue) };
        let step = self.request::<queue::DeclareOk>(declare, nowait);
        if QUEUES[queue].1 == Kind::Exclusive {
            step.on(queue, model);
        }
        step.effects.push(model.change(queue, About::Exists, true));
    }

    pub fn bind(&mut self, queue: Queue, nowait: bool, model: &mut Model) {
        let bind = queue::Bind { nowait, ..encode::bind(QUEUES[queue].0, "amq.fanout") };
        let step = self.request::<queue::BindOk>(bind, nowait).on(queue, model);
        step.effects.push(model.change(queue, About::IsBound, true));
    }

    pub fn subscribe(&mut self, queue: Queue, no_ack: bool, model: &mut Model) {
        self.consumer_count += 1;
        let tag = self.consumer_count.to_string();
        if no_ack {
            self.leaks.insert(tag.clone(), model.leak(queue));
        }
        let consume = encode::consume(QUEUES[queue].0);
        let consume = basic::Consume { consumer_tag: tag.clone().into(), no_ack, ..consume };
        let (party, look) = (model.new_party(), model.look(queue));
        let consumer = Consumer { party, queue, look, no_ack, prefetch: self.prefetch };
        self.ask::<basic::ConsumeOk>(consume).on(queue, model).consumer = Some((tag, consumer));
    }

    /// Acknowledges all that it holds.
    pub fn finish_work(&mut self, model: &mut Model) {
        if self.is_closing {
            return;
        }
        if let Some(&last) = self.unacked.keys().next_back() {
            self.settle(last, true, Outcome::Ack, model);
        }
        if self.transaction.as_ref().is_some_and(|it| !it.settlements.is_empty()) {
            self.commit(model);
        }
    }

    pub fn close(&mut self) {
        if !mem::replace(&mut self.is_closing, true) {
            self.ask::<channel::CloseOk>(channel::Close::default());
        }
    }

    fn publish(&mut self, model: &mut Model, rng: &mut Rng) {
        let queue = some_queue(rng, |kind| kind != Kind::Dead);
        let (way, publish) = match rng.u8(..3) {
            0 => (Way::Fanout, encode::to_exchange("amq.fanout", "")),
            _ => (Way::Direct(queue), encode::to_queue(QUEUES[queue].0)),
        };
        let (number, body) = model.compose(self.party, way, rng);
        let properties = if rng.bool() { PERSISTENT } else { NO_PROPERTIES };
        self.output.extend(encode::message(self.number, publish, properties, &body));
        if let Some(transaction) = &mut self.transaction {
            transaction.publishes.push(number);
        } else if let Some(last) = &mut self.published {
            *last += 1;
            self.unconfirmed.insert(*last, model.publish(number));
        } else {
            self.steps.push_back(Step { effects: vec![model.publish(number)], ..Step::default() });
        }
    }

    fn settle_one(&mut self, model: &mut Model, rng: &mut Rng) {
        let Some(&tag) = rng.choice(self.unacked.keys()) else { return };
        let outcome = [Outcome::Requeue, Outcome::Reject].get(rng.usize(..5)).copied();
        self.settle(tag, rng.bool(), outcome.unwrap_or(Outcome::Ack), model);
    }

    fn settle(&mut self, delivery_tag: u64, multiple: bool, outcome: Outcome, model: &mut Model) {
        let tags = if multiple { 0 } else { delivery_tag }..=delivery_tag;
        let held = self.unacked.extract_if(tags, |_, _| true);
        let settlements: Vec<_> = held.map(|(tag, held)| (tag, held, outcome)).collect();
        match outcome {
            Outcome::Ack => self.tell(basic::Ack { delivery_tag, multiple }),
            Outcome::Requeue => self.tell(basic::Nack { delivery_tag, multiple, requeue: true }),
            Outcome::Reject => self.tell(basic::Nack { delivery_tag, multiple, requeue: false }),
        }
        match &mut self.transaction {
            Some(transaction) => transaction.settlements.extend(settlements),
            None => {
                let effects = effects_of(settlements, model);
                self.steps.push_back(Step { effects, ..Step::default() });
            }
        }
    }

    /// Deliveries that are on their way would be requeued too, so it has no consumers first.
    fn recover(&mut self) {
        if self.consumers.is_empty() && self.steps.iter().all(|step| step.consumer.is_none()) {
            self.unacked.clear();
            self.ask::<basic::RecoverOk>(basic::Recover { requeue: true });
        }
    }

    fn commit(&mut self, model: &mut Model) {
        let Some(transaction) = self.transaction.as_mut().map(mem::take) else { return };
        let mut effects = effects_of(transaction.settlements, model);
        effects.extend(transaction.publishes.into_iter().map(|number| model.publish(number)));
        self.ask::<tx::CommitOk>(tx::Commit {}).effects = effects;
    }

    fn roll_back(&mut self) {
        let Some(transaction) = self.transaction.as_mut().map(mem::take) else { return };
        self.unacked.extend(transaction.settlements.into_iter().map(|(tag, held, _)| (tag, held)));
        self.ask::<tx::RollbackOk>(tx::Rollback {});
    }

    fn consume(&mut self, queue: Queue, model: &mut Model, rng: &mut Rng) {
        if rng.bool() {
            self.prefetch = rng.u16(..6);
            self.ask::<basic::QosOk>(basic::Qos { prefetch_count: self.prefetch, global: false });
        }
        self.subscribe(queue, may_leak(queue) && rng.u8(..4) == 0, model);
    }

    fn cancel(&mut self, rng: &mut Rng) {
        let Some((tag, consumer)) = rng.choice(&self.consumers) else { return };
        let (cancel, consumer) = (encode::cancel(tag), (tag.clone(), consumer.clone()));
        self.ask::<basic::CancelOk>(cancel).consumer = Some(consumer);
    }

    fn get(&mut self, queue: Queue, model: &mut Model, rng: &mut Rng) {
        let no_ack = may_leak(queue) && rng.u8(..4) == 0;
        let get = basic::Get { no_ack, ..encode::get(QUEUES[queue].0) };
        let getter = Consumer { party: self.party, queue, look: None, no_ack, prefetch: 0 };
        let step = self.ask::<basic::GetOk>(get).on(queue, model);
        step.consumer = Some((String::new(), getter));
        step.effects.extend(no_ack.then(|| model.leak(queue)));
    }

    fn unbind(&mut self, queue: Queue, model: &mut Model) {
        let (name, exchange) = (QUEUES[queue].0.into(), "amq.fanout".into());
        let unbind = queue::Unbind { queue: name, exchange, ..Default::default() };
        let step = self.ask::<queue::UnbindOk>(unbind).on(queue, model);
        step.effects.push(model.change(queue, About::IsBound, false));
    }

    fn delete(&mut self, queue: Queue, nowait: bool, model: &mut Model) {
        let delete = queue::Delete { nowait, ..encode::delete_queue(QUEUES[queue].0) };
        let step = self.request::<queue::DeleteOk>(delete, nowait).on(queue, model);
        step.effects =
            [About::Exists, About::IsBound].map(|it| model.change(queue, it, false)).into();
        step.effects.push(model.leak(queue));
    }
}

fn may_leak(queue: Queue) -> bool {
    !matches!(QUEUES[queue].1, Kind::Lasting | Kind::Dead)
}

fn effects_of(settlements: Vec<(u64, Held, Outcome)>, model: &mut Model) -> Vec<Effect> {
    let effect = |(_, held, outcome): (_, Held, _)| match outcome {
        Outcome::Ack => Some(model.take(held.copy)),
        Outcome::Reject => Some(model.reject(held.copy)),
        Outcome::Requeue => None,
    };
    settlements.into_iter().filter_map(effect).collect()
}
