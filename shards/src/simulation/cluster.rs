//! One run of the engine: shards that take turns, and disk jobs that end in any order.

use std::path::PathBuf;
use std::sync::Arc;

use fastrand::Rng;

use super::client::{self, Consumer, PUBLISHER};
use super::model::Model;
use super::operator::{OPERATOR, Operator};
use super::setup::{self, Headers, QUEUES};
use crate::command::{ChannelAddress, Notice};
use crate::counters::QueueLevels;
use crate::engine::{self, Config, Logs};
use crate::ids::{LogId, QueueId, ShardId};
use crate::mesh::Doorbell;
use crate::publisher::Publisher;
use crate::shard::Shard;
use crate::store::{Job, LogOptions, SimulatedDisk};
use crate::topology::Topology;

const MAX_SHARDS: u16 = 4;

pub struct Cluster<'a> {
    rng: Rng,
    disk: &'a SimulatedDisk,
    model: &'a mut Model,
    pub now_ms: u64,
    shards: Vec<Shard>,
    jobs: Vec<(usize, LogId, Job)>,
    publisher: Publisher,
    consumers: Vec<Consumer>,
    operator: Operator,
    topology: Topology,
}

impl<'a> Cluster<'a> {
    /// `homes` stands for the stored definitions: it says which log each queue is in.
    pub fn start(
        mut rng: Rng,
        disk: &'a SimulatedDisk,
        homes: &[(QueueId, LogId)],
        now_ms: u64,
        model: &'a mut Model,
    ) -> Self {
        let count = rng.u16(1..=MAX_SHARDS);
        let topology = Topology::open(None, count, &["/".into()], |_| ()).unwrap();
        topology.preload(setup::definitions());
        topology.relocate(homes, false).unwrap();
        let options = LogOptions {
            segment_bytes: rng.u64(16..96) << 10,
            segment_places: rng.usize(16..200),
            reserve_bytes: 0,
        };
        let dir_of = &|log: LogId| PathBuf::from(format!("/log-{}", log.0));
        let config = Config {
            doorbells: (0..count).map(|_| Doorbell::new().0).collect(),
            memory_budget_bytes: 1 << rng.u8(10..22),
            codec: &Headers,
            now_ms,
        };
        let logs = Logs { disk: Arc::new(disk.clone()), dir_of, options };
        let shards = engine::open(&topology, &logs, MAX_SHARDS, config).unwrap();
        let queues = topology.queues();
        let consumer = |(channel, name): (u16, &'static str)| {
            let queue = queues.iter().find(|queue| &*queue.name == name).unwrap().address;
            Consumer::new(
                name,
                queue,
                ChannelAddress { shard: ShardId(rng.u16(..count)), channel, ..PUBLISHER },
            )
        };
        let consumers = (0..).zip(QUEUES).map(consumer).collect();
        let operator =
            Operator::new(queues.into_iter().filter(|it| it.is_plain()).collect(), count);
        let mut publisher = Publisher::default();
        publisher.confirm = true;
        Self {
            rng,
            disk,
            model,
            now_ms,
            shards,
            jobs: Vec::new(),
            publisher,
            consumers,
            operator,
            topology,
        }
    }

    pub fn homes(&self) -> Vec<(QueueId, LogId)> {
        self.topology.queues().iter().map(|queue| (queue.address.id, queue.log)).collect()
    }

    /// Does one thing. Returns whether the process is still alive.
    pub fn step(&mut self, with_clients: bool) -> bool {
        self.now_ms += if self.rng.u8(..8) == 0 { self.rng.u64(..150) } else { 0 };
        if !self.jobs.is_empty() && self.rng.bool() {
            let (shard, log, job) = self.jobs.swap_remove(self.rng.usize(..self.jobs.len()));
            self.shards[shard].complete(log, job.run());
        } else {
            let shard = self.rng.usize(..self.shards.len());
            self.turn(shard, |cluster| {
                if with_clients {
                    cluster.act(shard)
                }
            });
        }
        !self.disk.is_down()
    }

    /// Returns once they are confirmed.
    pub fn publish_mortals(&mut self) {
        self.turn(PUBLISHER.shard.index(), |Cluster { publisher, shards, model, .. }| {
            client::publish_mortals(publisher, &mut shards[PUBLISHER.shard.index()], model);
        });
        while !self.publisher.is_idle() {
            self.step(false);
        }
    }

    pub fn ready_count(&mut self, queue: &str) -> u64 {
        let mut reports = self.shards.iter_mut().flat_map(|shard| shard.report(usize::MAX).queues);
        reports.find(|report| &*report.definition.name == queue).unwrap().levels.ready
    }

    /// Returns where the queues are in the end.
    pub fn stop(mut self) -> Vec<(QueueId, LogId)> {
        self.shards.iter_mut().for_each(Shard::begin_stop);
        for consumer in &mut self.consumers {
            consumer.release(&mut self.shards[consumer.address.shard.index()]);
        }
        while !self.publisher.is_idle()
            || self.operator.is_busy
            || !self.consumers.iter().all(Consumer::is_gone)
        {
            self.step(false);
        }
        while self
            .shards
            .iter_mut()
            .fold(false, |is_running, shard| !shard.wind_down() | is_running)
        {
            self.step(false);
        }
        let homes = self.homes();
        self.shards.into_iter().for_each(|shard| shard.close().unwrap());
        homes
    }

    /// Acknowledges everything, until long after the last delay.
    pub fn drain(mut self) {
        let mut quiet_rounds = 0;
        while quiet_rounds < 12 {
            quiet_rounds += 1;
            self.now_ms += if quiet_rounds == 6 { 300_000 } else { 60 };
            for shard in 0..self.shards.len() {
                self.turn(shard, |Cluster { consumers, shards, model, rng, .. }| {
                    for consumer in
                        consumers.iter_mut().filter(|c| c.address.shard.index() == shard)
                    {
                        consumer.subscribe(&mut shards[shard], rng);
                        while consumer.settle(false, &mut shards[shard], model, rng) {
                            quiet_rounds = 0;
                        }
                    }
                });
            }
            for (shard, log, job) in self.jobs.drain(..) {
                self.shards[shard].complete(log, job.run());
                // Not back to before the jump in time, which makes work for the logs.
                quiet_rounds = if quiet_rounds >= 6 { 6 } else { 0 };
            }
        }
        for shard in &mut self.shards {
            assert_eq!(shard.resident_bytes(), 0, "memory is counted for messages that are gone");
            for report in shard.report(usize::MAX).queues {
                let levels = QueueLevels { consumers: 0, ..report.levels };
                assert_eq!(levels, QueueLevels::default(), "{}", report.definition);
            }
        }
    }

    fn turn(&mut self, at: usize, act: impl FnOnce(&mut Self)) {
        self.shards[at].begin_turn(self.now_ms);
        self.shards[at].poll_logs().unwrap();
        act(self);
        let shard = &mut self.shards[at];
        // As a crowded shard does, it may leave its queues' work to a later turn.
        let poll = if self.rng.u8(..8) == 0 { Shard::poll_mail } else { Shard::poll_event };
        while let Some(event) = poll(shard) {
            match event.notice {
                Notice::Reply(reply) if event.to == OPERATOR => {
                    self.operator.handle(reply, shard, self.model, &mut self.rng)
                }
                Notice::Receipt(receipt) => self.publisher.receive(receipt),
                notice => {
                    self.consumers[usize::from(event.to.channel)].handle(notice, shard, self.model)
                }
            }
        }
        while let Some(confirmed) = self.publisher.poll_confirmed() {
            assert!(confirmed.refused.is_empty());
            confirmed.numbers.for_each(|nth| self.model.confirm(nth));
        }
        shard.end_turn();
        self.jobs.extend(std::iter::from_fn(|| shard.poll_job()).map(|(log, job)| (at, log, job)));
    }

    fn act(&mut self, at: usize) {
        let Self { rng, model, .. } = self;
        let shard = &mut self.shards[at];
        if shard.id() == PUBLISHER.shard && rng.bool() {
            client::publish(&mut self.publisher, shard, model, rng);
        }
        if shard.id() == OPERATOR.shard && rng.u8(..12) == 0 {
            self.operator.act(shard, rng);
        }
        for consumer in self.consumers.iter_mut().filter(|c| c.address.shard.index() == at) {
            match rng.u8(..40) {
                0 => consumer.release(shard),
                1 | 2 => consumer.subscribe(shard, rng),
                3..16 => drop(consumer.settle(true, shard, model, rng)),
                _ => {}
            }
        }
    }
}
