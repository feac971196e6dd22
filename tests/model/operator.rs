//! An operator who moves queues, and removes messages from their middle, one thing at a time.

use fastrand::Rng;
use leveret::amqp10::codec::Reader;
use leveret_shards::command::{Command, Mark, Reply};
use leveret_shards::ids::ShardId;
use leveret_shards::message::{Format, Message};

use crate::broker::Broker;
use crate::model::{Effect, Kind, Model, QUEUES, Queue, some_queue};

#[derive(Debug)]
enum Task {
    Moving,
    /// From this shard.
    Holding(Queue, usize),
    Removing(Vec<Effect>),
}

#[derive(Debug, Default)]
pub struct Operator {
    task: Option<Task>,
    pub queue_moves: u64,
}

impl Operator {
    pub fn is_busy(&self) -> bool {
        self.task.is_some()
    }

    pub fn act(&mut self, broker: &mut Broker, rng: &mut Rng) {
        if self.is_busy() {
            return;
        }
        let (at, to) = (rng.usize(..broker.shards.len()), rng.usize(..broker.shards.len()));
        let (queue, command, task) = if rng.u8(..4) > 0 {
            (some_queue(rng, |_| true), Command::Relocate(ShardId(to as u16)), Task::Moving)
        } else {
            let queue = some_queue(rng, |kind| kind == Kind::Lasting);
            (queue, Command::Browse { from: Mark::START, hold: true }, Task::Holding(queue, at))
        };
        self.task = broker.command(at, QUEUES[queue].0, command).then_some(task);
    }

    pub fn read(&mut self, broker: &mut Broker, model: &mut Model, rng: &mut Rng) {
        // A broker that stops hears no more from its operators.
        let Some(reply) = broker.replies.pop().filter(|_| !model.is_stopping) else { return };
        match (self.task.take().expect("an answer to no command"), reply) {
            (Task::Moving, reply) => self.queue_moves += u64::from(matches!(reply, Reply::Done)),
            (Task::Holding(queue, at), Reply::Page(mut page)) => {
                page.sightings.retain(|_| rng.u8(..4) == 0);
                let bodies = page.sightings.iter().map(|sighting| data_of(&sighting.message));
                let takes = bodies.map(|body| model.take(model.identify(queue, b"", body)));
                self.task = Some(Task::Removing(takes.collect()));
                assert!(broker.command(at, QUEUES[queue].0, Command::Remove(page.sightings)));
            }
            (Task::Removing(takes), Reply::Done) => {
                takes.into_iter().for_each(|take| model.conclude(take, true));
            }
            (task, reply) => panic!("{reply:?} came for {task:?}"),
        }
    }
}

fn data_of(message: &Message) -> &[u8] {
    match message.format() {
        Format::Amqp091 => message.body(),
        Format::Amqp10 => Reader(message.body()).described().unwrap().1.binary().unwrap(),
    }
}
