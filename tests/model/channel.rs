//! An AMQP 0-9-1 channel that sends valid requests at random, never waits, and checks each answer.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, queue, tx};
use fastrand::Rng;

use crate::encode::{self, Method, NO_PROPERTIES, PERSISTENT};
use crate::fact::Look;
use crate::model::{About, Copy, Effect, HANGING, Kind, Model, QUEUES, Queue, Way, some_queue};
use crate::setup;

/// More would only wait behind a close.
const MAX_STEPS: usize = 12;

/// A request that has been sent. One with no reply is done once a later one is answered.
#[derive(Debug, Default)]
struct Step {
    reply: Option<fn(&AMQPClass) -> bool>,
    /// Its queue, which may be missing unless the look shows otherwise.
    queue: Option<(Queue, Option<Look>)>,
    effects: Vec<Effect>,
    /// For a consume, a cancel or a get.
    consumer: Option<(String, Consumer)>,
}

#[derive(Clone, Debug)]
struct Consumer {
    /// Order holds for each consumer, and for a channel's gets.
    party: usize,
    queue: Queue,
    look: Option<Look>,
    no_ack: bool,
    prefetch: u16,
}

#[derive(Clone, Copy, Debug)]
enum Outcome {
    Ack,
    Requeue,
    Reject,
}

#[derive(Debug)]
struct Held {
    copy: Copy,
    /// Empty for a get.
    consumer: String,
}

#[derive(Debug, Default)]
struct Transaction {
    publishes: Vec<usize>,
    settlements: Vec<(u64, Held, Outcome)>,
}

#[derive(Debug, Default)]
pub struct Channel {
    number: u16,
    party: usize,
    pub output: Vec<u8>,
    steps: VecDeque<Step>,
    /// With confirms, the last tag used.
    published: Option<u64>,
    unconfirmed: BTreeMap<u64, Effect>,
    transaction: Option<Transaction>,
    consumers: BTreeMap<String, Consumer>,
    /// They last for as long as a consumer without acknowledgements might.
    leaks: BTreeMap<String, Effect>,
    consumer_count: usize,
    prefetch: u16,
    shared_prefetch: u16,
    unacked: BTreeMap<u64, Held>,
    last_tag: u64,
    is_closing: bool,
    pub is_closed: bool,
}

impl Channel {
    pub fn open(number: u16, model: &mut Model) -> Self {
        let mut this = Self { number, party: model.new_party(), ..Self::default() };
        this.ask::<channel::OpenOk>(channel::Open {});
        this
    }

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

    pub fn check_answered(&self) {
        let is_answered = self.steps.iter().all(|step| step.reply.is_none());
        assert!(is_answered && self.unconfirmed.is_empty(), "{HANGING}: {self:?}");
    }

    pub fn consumed_queues(&self) -> impl Iterator<Item = Queue> {
        self.consumers.values().map(|consumer| consumer.queue)
    }

    /// The broker has nothing more to do for it. If it `is_done`, it has done all that was asked.
    pub fn end(&mut self, is_done: bool, model: &mut Model) {
        let effects = self.steps.drain(..).flat_map(|step| step.effects);
        effects.for_each(|effect| model.conclude(effect, is_done));
        mem::take(&mut self.leaks).into_values().for_each(|leak| model.conclude(leak, false));
        (self.consumers, self.unconfirmed, self.is_closed) =
            (BTreeMap::new(), BTreeMap::new(), true);
    }

    pub fn handle(&mut self, method: AMQPClass, body: &[u8], model: &mut Model) {
        use basic::AMQPMethod::{Ack, Cancel, Deliver};
        match method {
            AMQPClass::Basic(Ack(basic::Ack { delivery_tag: tag, multiple })) => {
                assert!(self.unconfirmed.contains_key(&tag), "a second confirm of {tag}");
                let tags = if multiple { 0 } else { tag }..=tag;
                let confirmed = self.unconfirmed.extract_if(tags, |_, _| true);
                confirmed.for_each(|(_, publish)| model.conclude(publish, true));
            }
            AMQPClass::Basic(Deliver(it)) => {
                let tag = it.consumer_tag.to_string();
                let consumer = self.consumers.get(&tag).expect("a delivery to no consumer").clone();
                let copy = model.identify(consumer.queue, it.routing_key.as_str().as_bytes(), body);
                self.receive(it.delivery_tag, it.redelivered, copy, (tag, consumer), model);
            }
            AMQPClass::Basic(Cancel(cancel)) => {
                let Consumer { queue, look, .. } = self.consumers[cancel.consumer_tag.as_str()];
                assert!(!model.has_existed_since(queue, look), "{cancel:?} had no cause");
                self.forget_consumer(cancel.consumer_tag.as_str(), model);
            }
            AMQPClass::Channel(channel::AMQPMethod::Close(close)) => self.fail(&close, model),
            reply => self.answered(reply, body, model),
        }
    }

    fn answered(&mut self, reply: AMQPClass, body: &[u8], model: &mut Model) {
        let (step, is_awaited) = loop {
            let mut step = self.steps.pop_front().unwrap_or_else(|| panic!("unasked: {reply:?}"));
            step.effects.drain(..).for_each(|effect| model.conclude(effect, true));
            if let Some(is_awaited) = step.reply {
                break (step, is_awaited);
            }
        };
        let is_empty = step.consumer.is_some() && basic::GetEmpty::find(&reply).is_some();
        assert!(is_awaited(&reply) || is_empty, "{reply:?} came for {step:?}");
        match (reply, step.consumer) {
            (AMQPClass::Basic(basic::AMQPMethod::ConsumeOk(_)), Some((tag, consumer))) => {
                self.consumers.insert(tag, consumer);
            }
            (AMQPClass::Basic(basic::AMQPMethod::CancelOk(_)), Some((tag, _))) => {
                self.forget_consumer(&tag, model);
            }
            (AMQPClass::Basic(basic::AMQPMethod::GetOk(it)), Some(getter)) => {
                let copy = model.identify(getter.1.queue, it.routing_key.as_str().as_bytes(), body);
                self.receive(it.delivery_tag, it.redelivered, copy, getter, model);
            }
            (AMQPClass::Channel(channel::AMQPMethod::CloseOk(_)), _) => {
                self.check_answered();
                self.end(true, model);
            }
            _ => {}
        }
    }

    fn fail(&mut self, close: &channel::Close, model: &mut Model) {
        let unanswered = self.steps.iter().take_while(|step| step.reply.is_none()).count();
        let mut suspects = self.steps.iter().take(unanswered + 1).filter_map(|step| step.queue);
        let has_cause = matches!(close.reply_code, 404 | 405)
            && suspects.any(|(queue, look)| !model.has_existed_since(queue, look));
        assert!(has_cause || model.is_stopping, "{close:?} had no cause in {self:?}");
        self.check_confirmed_before_failure();
        self.end(false, model);
        self.tell(channel::CloseOk {});
        if mem::replace(&mut self.is_closing, true) {
            // The two closes have crossed, and ours is answered too.
            self.is_closed = false;
            self.steps.push_back(Step { reply: Some(is::<channel::CloseOk>), ..Step::default() });
        }
    }

    /// Publishes from after the failed request are passed over, and they are the last ones.
    fn check_confirmed_before_failure(&self) {
        let (first, count) = (self.unconfirmed.keys().next(), self.unconfirmed.len() as u64);
        assert!(first.is_none_or(|first| Some(first + count - 1) == self.published), "{HANGING}");
    }

    fn receive(
        &mut self,
        tag: u64,
        is_flagged: bool,
        copy: Copy,
        (name, consumer): (String, Consumer),
        model: &mut Model,
    ) {
        self.last_tag += 1;
        assert_eq!(tag, self.last_tag);
        model.deliver(consumer.party, copy, is_flagged);
        if consumer.no_ack {
            let take = model.take(copy);
            return model.conclude(take, true);
        }
        let by_consumers = || self.unacked.values().filter(|held| !held.consumer.is_empty());
        let own = by_consumers().filter(|held| held.consumer == name).count();
        for (count, limit) in
            [(own, consumer.prefetch), (by_consumers().count(), self.shared_prefetch)]
        {
            assert!(
                name.is_empty() || limit == 0 || count < limit.into(),
                "past {limit}: {self:?}"
            );
        }
        self.unacked.insert(tag, Held { copy, consumer: name });
    }

    fn forget_consumer(&mut self, tag: &str, model: &mut Model) {
        self.consumers.remove(tag);
        self.leaks.remove(tag).into_iter().for_each(|leak| model.conclude(leak, true));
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

    fn tell(&mut self, method: impl Method) {
        self.output.extend(encode::method(self.number, method));
    }

    fn ask<Reply: Method>(&mut self, method: impl Method) -> &mut Step {
        self.request::<Reply>(method, false)
    }

    fn request<Reply: Method>(&mut self, method: impl Method, nowait: bool) -> &mut Step {
        self.tell(method);
        self.steps.push_back(Step { reply: (!nowait).then_some(is::<Reply>), ..Step::default() });
        self.steps.back_mut().unwrap()
    }
}

impl Step {
    fn on(&mut self, queue: Queue, model: &Model) -> &mut Self {
        self.queue = Some((queue, model.look(queue)));
        self
    }
}

fn is<M: Method>(method: &AMQPClass) -> bool {
    M::find(method).is_some()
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
