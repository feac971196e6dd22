//! One seed's run: clients, shards, file jobs and an operator take steps in a random order.

use std::hash::Hasher;

use fastrand::Rng;
use leveret_shards::command::{Command, Reply};
use leveret_shards::ids::{ShardId, VhostId};
use leveret_shards::shard::Shard;
use leveret_shards::topology::{Binding, Destination, Edit, Request};

use crate::amqp10::Amqp10;
use crate::amqp091::Amqp091;
use crate::broker::Broker;
use crate::channel::Channel;
use crate::client::{Client, Dialect};
use crate::model::{DEAD, HANGING, Kind, Model, QUEUES};
use crate::operator::Operator;
use crate::setup;

/// Longer than any pause or retry in the engine.
const QUIET_ROUNDS: u32 = 10;
const ROUND_MS: u64 = 20;
const MAX_ROUNDS: u32 = 3000;
/// Longer than a stop waits for its clients.
const STOP_MS: u64 = 10_000;

/// Something for the model to notice, done to the broker behind its clients' backs.
pub type Fault = fn(&mut Broker);

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub deliveries: u64,
    pub queue_moves: u64,
    pub connection_moves: u64,
    pub digest: u64,
}

pub struct Run {
    rng: Rng,
    broker: Broker,
    model: Model,
    clients: Vec<Client>,
    operator: Operator,
    /// How likely each shard is to use a chance of a turn, in percent.
    paces: Vec<u8>,
    max_clients: usize,
}

impl Run {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let shards = rng.u16(1..=8);
        Self {
            broker: Broker::open(shards, 1 << rng.u8(10..24), rng.fork()),
            model: Model::new(rng.u8(..8) == 0),
            clients: Vec::new(),
            operator: Operator::default(),
            paces: vec![100; shards.into()],
            max_clients: rng.usize(1..6),
            rng,
        }
    }

    pub fn complete(mut self, fault: Option<Fault>) -> Summary {
        self.declare_lasting_queues();
        for _ in 0..self.rng.u8(5..25) {
            self.race();
            fault.inspect(|fault| fault(&mut self.broker));
        }
        match self.rng.u8(..8) {
            // It stops with everything under way.
            0 => {}
            1 => self.delete_vhost(),
            _ => {
                self.settle();
                self.check_consumers();
                self.part();
                self.drain();
            }
        }
        self.stop();
        let summary = Summary {
            deliveries: self.model.deliveries,
            queue_moves: self.operator.queue_moves,
            connection_moves: self.broker.connection_moves,
            digest: self.model.digest.finish(),
        };
        self.broker.close();
        summary
    }

    fn declare_lasting_queues(&mut self) {
        self.work_alone(|channel, model| {
            channel.declare(DEAD, false, model);
            for queue in (0..QUEUES.len()).filter(|&queue| QUEUES[queue].1 == Kind::Lasting) {
                channel.declare(queue, true, model);
                channel.bind(queue, false, model);
            }
        });
        let request = Request::Bind(Binding {
            source: "amq.topic".into(),
            destination: Destination::Queue(QUEUES[DEAD].0.into()),
            key: "#".into(),
            arguments: Default::default(),
        });
        self.edit(Edit::Request { vhost: "/".into(), request });
    }

    /// A stretch in which some shards are slow, and the topology may answer nobody.
    fn race(&mut self) {
        let rng = &mut self.rng;
        self.paces.fill_with(|| if rng.u8(..4) == 0 { rng.u8(..20) } else { 100 });
        self.broker.is_fickle = true;
        if self.rng.u8(..8) == 0 {
            let policy = setup::policy(self.rng.bool());
            self.edit(policy);
        }
        (0..self.rng.u32(..100)).for_each(|_| self.step());
        // Requests wait for an operator's look much as they do for the definitions' disk.
        let steps = self.rng.u32(..40);
        self.broker.topology.clone().read(|_| (0..steps).for_each(|_| self.step()));
    }

    fn step(&mut self) {
        if self.rng.u8(..16) == 0 {
            self.broker.now_ms += self.rng.u64(..40);
        }
        if self.rng.u8(..24) == 0 {
            let shards = self.paces.len();
            let lanes = (0..shards).flat_map(|from| (0..shards).map(move |to| (from, to)));
            self.broker.stalled_lanes =
                lanes.filter(|_| self.rng.usize(..2 * shards) == 0).collect();
        }
        // More shards get more turns, so that they keep up alike.
        for _ in 0..self.paces.len().div_ceil(2) {
            let at = self.rng.usize(..self.paces.len());
            if self.rng.u8(..100) < self.paces[at] {
                self.broker.turn(at);
            }
            if self.rng.bool() {
                self.broker.run_job();
            }
        }
        self.operator.read(&mut self.broker, &mut self.model, &mut self.rng);
        if !self.model.is_stopping && self.rng.u8(..10) == 0 {
            self.operator.act(&mut self.broker, &mut self.rng);
        }
        let at = self.rng.usize(..self.max_clients);
        if at < self.clients.len() {
            self.step_client(at);
        } else if !self.model.is_stopping {
            match self.rng.u8(..4) {
                0 => self.connect(Amqp10::new()),
                _ => self.connect(Amqp091::new()),
            }
        }
    }

    fn step_client(&mut self, at: usize) {
        let Self { rng, broker, model, .. } = self;
        let client = &mut self.clients[at];
        match rng.u16(..400) {
            0 | 1 => client.close(),
            2 | 3 => client.drop_socket(rng.usize(..2000), &mut broker.sockets[client.socket]),
            4 => broker.visit(client.socket, |connection, shard| {
                // The operator's lists leave out a connection that has not logged in.
                if connection.view(shard).is_some() {
                    connection.force_close("by an operator", shard);
                    client.is_banned = true;
                }
            }),
            5..40 => {
                let to = ShardId(rng.usize(..broker.shards.len()) as u16);
                broker.visit(client.socket, |connection, shard| connection.begin_move(to, shard));
            }
            40..280 if !client.is_leaving => client.dialect.act(model, rng),
            _ => {}
        }
        let socket = &mut broker.sockets[client.socket];
        client.write(socket);
        if rng.bool() && client.read(socket, model) {
            self.clients.swap_remove(at);
        }
    }

    /// Everybody keeps up and acknowledges everything, until nothing happens any more.
    fn settle(&mut self) {
        let mut quiet_rounds = 0;
        (self.broker.is_fickle, self.broker.stalled_lanes) = (false, Vec::new());
        for _ in 0..MAX_ROUNDS {
            let before = self.broker.activity;
            self.broker.now_ms += ROUND_MS;
            self.broker.round();
            self.operator.read(&mut self.broker, &mut self.model, &mut self.rng);
            let mut is_busy = self.broker.activity > before
                || self.operator.is_busy()
                || self.broker.shards.iter().any(Shard::is_holding_mail);
            self.clients.retain_mut(|client| {
                let socket = &mut self.broker.sockets[client.socket];
                let is_over = client.read(socket, &mut self.model);
                if !client.is_leaving {
                    client.dialect.finish_work(&mut self.model);
                }
                is_busy |= client.write(socket) || client.is_leaving || client.is_banned;
                !is_over
            });
            quiet_rounds = if is_busy { 0 } else { quiet_rounds + 1 };
            if quiet_rounds == QUIET_ROUNDS {
                return self.clients.iter().for_each(|client| client.dialect.check_answered());
            }
        }
        let leaving = self.clients.iter().filter(|client| client.is_leaving || client.is_banned);
        let sockets: Vec<_> = leaving.map(|client| &self.broker.sockets[client.socket]).collect();
        panic!(
            "{HANGING}: the broker never came to rest, with {:?} and {sockets:?}",
            self.operator
        );
    }

    /// Each queue has the consumers that clients think it has, and if any, no message waits.
    fn check_consumers(&mut self) {
        let consumed: Vec<_> =
            self.clients.iter().flat_map(|client| client.dialect.consumed_queues()).collect();
        for (queue, (name, _)) in QUEUES.iter().enumerate() {
            let expected = consumed.iter().filter(|other| **other == queue).count();
            let (messages, consumers) = self.status(name);
            assert_eq!(consumers as usize, expected, "{HANGING}: consumers of {name}");
            assert!(consumers == 0 || messages == 0, "{HANGING}: {messages} messages in {name}");
        }
    }

    fn part(&mut self) {
        self.clients.iter_mut().for_each(Client::close);
        self.settle();
        let queues = self.broker.topology.queues();
        let owned: Vec<_> = queues.iter().filter(|queue| queue.owner.is_some()).collect();
        assert!(owned.is_empty(), "{HANGING}: {owned:?}");
    }

    fn drain(&mut self) {
        self.model.is_draining = true;
        let topology = self.broker.topology.clone();
        self.work_alone(|channel, model| {
            let exists = |&queue: &usize| topology.queue(VhostId(0), QUEUES[queue].0).is_some();
            (0..QUEUES.len()).filter(exists).for_each(|it| channel.subscribe(it, false, model));
        });
        self.model.check_nothing_is_lost();
        assert!(topology.queues().iter().all(|queue| queue.is_plain()), "{HANGING}: a remnant");
        self.check_nothing_is_counted();
    }

    /// Its clients go on for a while, as they may until the broker closes them, and read nothing.
    fn delete_vhost(&mut self) {
        self.edit(Edit::DeleteVhost("/".into()));
        (self.model.is_stopping, self.operator) = (true, Operator::default());
        self.clients.iter_mut().for_each(|client| client.is_deaf = true);
        (0..100).for_each(|_| self.step());
        for client in &mut self.clients {
            client.drop_socket(usize::MAX, &mut self.broker.sockets[client.socket]);
        }
        self.settle();
        assert!(self.broker.topology.queues().is_empty());
        self.check_nothing_is_counted();
    }

    fn check_nothing_is_counted(&mut self) {
        for shard in &mut self.broker.shards {
            assert_eq!(shard.resident_bytes(), 0, "memory is counted for messages that are gone");
            for report in shard.report(usize::MAX).queues {
                assert_eq!(report.levels, Default::default(), "{}", report.definition);
            }
        }
    }

    fn stop(&mut self) {
        self.model.is_stopping = true;
        self.broker.begin_stop();
        self.paces.fill(100);
        let end_ms = self.broker.now_ms + STOP_MS;
        while !self.broker.has_stopped() {
            assert!(self.broker.now_ms < end_ms, "{HANGING}: the stop");
            self.step();
        }
    }

    /// For a client that has the broker to itself.
    fn work_alone(&mut self, work: impl FnOnce(&mut Channel, &mut Model)) {
        let (mut client, mut channel) = (Amqp091::new(), Channel::open(1, &mut self.model));
        work(&mut channel, &mut self.model);
        client.channels.insert(1, channel);
        self.connect(client);
        self.settle();
        self.part();
    }

    fn connect(&mut self, dialect: impl Dialect + 'static) {
        let shard = self.rng.usize(..self.broker.shards.len());
        self.clients.push(Client::connect(Box::new(dialect), shard, &mut self.broker));
    }

    fn edit(&mut self, edit: Edit) {
        self.broker.topology.apply(vec![edit]).wait().unwrap();
    }

    /// A queue's messages and consumers.
    fn status(&mut self, queue: &str) -> (u64, u32) {
        if self.broker.command(0, queue, Command::Status) {
            (0..3).for_each(|_| self.broker.round());
            let Some(Reply::Status { messages, consumers, .. }) = self.broker.replies.pop() else {
                panic!("{HANGING}: the status of {queue}");
            };
            return (messages, consumers);
        }
        (0, 0)
    }
}
