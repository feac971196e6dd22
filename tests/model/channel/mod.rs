//! An AMQP 0-9-1 channel that sends valid requests at random, never waits, and checks each answer.

mod answers;
mod requests;

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use amq_protocol::protocol::{AMQPClass, channel};

use crate::encode::{self, Method};
use crate::fact::Look;
use crate::model::{Copy, Effect, HANGING, Model, Queue};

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
