//! One run: connects the clients of some loads, gives them threads, and gathers what they saw.
//!
//! The first load is the one that is measured; the others are background. Each load has threads of its own, so that a
//! flood does not delay a quiet load inside the harness.

mod consumer;
mod latency;
mod publisher;
mod shared;
mod unconfirmed;
mod watch;
mod wire;
mod worker;

use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;

use self::consumer::{Consumer, Findings};
pub use self::latency::Latency;
use self::publisher::Publisher;
pub use self::shared::Control;
use self::shared::{Flow, NEVER};
pub use self::watch::Interval;
use self::watch::{Group, Watch};
use self::wire::Wire;
use self::worker::Worker;
use crate::broker::Broker;
use crate::check::Faults;
use crate::client::Client;
use crate::load::{Backlog, Load, Placement};
use crate::topology::Topology;
use crate::{interrupt, parallel, process};

/// Time for the threads to come up before the clock starts.
const START_DELAY: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Settings {
    pub warm_up: Duration,
    pub duration: Duration,
    /// For each side of each load.
    pub threads: u16,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Publishers,
    /// The load's whole count already lies in its queues.
    Backlog,
}

pub struct Outcome {
    pub interval: Interval,
    /// By each load, over the whole run.
    pub published: Vec<u64>,
    /// How many fell within the measured time.
    pub disturbances: Option<u64>,
    pub delivery_latency: Latency,
    pub confirm_latency: Latency,
    pub fell_behind: bool,
    pub faults: Faults,
}

/// Disturbs the broker on a thread of its own, and returns how often it did within the measured time.
pub type Disturber<'a> = &'a (dyn Fn(&Control) -> Result<u64> + Sync);

#[derive(Clone, Copy)]
pub enum Beside<'a> {
    /// Any other loads are the measured one's equals.
    Traffic,
    /// The other loads give way to the measured one, and each message of the last is a disturbance.
    DisturbingLoads,
    Disturber(Disturber<'a>),
}

pub struct Run<'a> {
    pub broker: &'a Broker,
    pub topologies: &'a [Topology],
    pub source: Source,
    pub beside: Beside<'a>,
    pub settings: Settings,
    pub progress: &'a ProgressBar,
}

/// Threads, each with the number of its load.
type Threads<'scope, T> = Vec<(usize, ScopedJoinHandle<'scope, Result<T>>)>;

/// An error aborts the run.
fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    control: &'scope Control,
    gives_way: bool,
    work: impl FnOnce() -> Result<T> + Send + 'scope,
) -> ScopedJoinHandle<'scope, Result<T>> {
    scope.spawn(move || {
        let ready = if gives_way { process::give_way() } else { Ok(()) };
        ready.and_then(|()| work()).inspect_err(|_| control.aborted.store(true, SeqCst))
    })
}

fn join<T>(threads: Threads<T>) -> Result<Vec<(usize, T)>> {
    threads
        .into_iter()
        .map(|(load, thread)| Ok((load, thread.join().expect("a worker panicked")?)))
        .collect()
}

impl Run<'_> {
    pub fn execute<C: Client>(&self) -> Result<Outcome> {
        let groups: Vec<_> = self.topologies.iter().map(|topology| self.group(topology)).collect();
        let (mut consumers, mut publishers) = (Vec::new(), Vec::new());
        for (load, (topology, group)) in self.topologies.iter().zip(&groups).enumerate() {
            consumers.extend(
                self.consumers::<C>(topology, &group.flows)?
                    .into_iter()
                    .map(|worker| (load, worker)),
            );
            if self.source == Source::Publishers {
                let workers = self.publishers::<C>(topology, &group.flows)?;
                publishers.extend(workers.into_iter().map(|worker| (load, worker)));
            }
        }
        let control = &self.control();
        let gives_way = |load| load > 0 && matches!(self.beside, Beside::DisturbingLoads);
        thread::scope(|scope| {
            let consumers: Threads<_> = consumers
                .into_iter()
                .map(|(load, worker)| {
                    (load, spawn(scope, control, gives_way(load), || worker.run(control)))
                })
                .collect();
            let publishers: Threads<_> = publishers
                .into_iter()
                .map(|(load, worker)| {
                    (load, spawn(scope, control, gives_way(load), || worker.run(control)))
                })
                .collect();
            let disturber = match self.beside {
                Beside::Disturber(disturb) => {
                    vec![(0, spawn(scope, control, true, move || disturb(control)))]
                }
                _ => Vec::new(),
            };
            let have_ended = || {
                consumers.iter().all(|(_, t)| t.is_finished())
                    && publishers.iter().all(|(_, t)| t.is_finished())
            };
            let interval = Watch::new(self, &groups, control).follow(have_ended);
            control.aborted.store(true, SeqCst);
            // A worker's error is the cause of whatever the watch saw, so it goes first.
            let (findings, confirm_latencies) = (join(consumers)?, join(publishers)?);
            let (disturbed, interval) = (join(disturber)?, interval?);
            let disturbances = match self.beside {
                Beside::DisturbingLoads => interval.counted.last().copied(),
                _ => disturbed.first().map(|(_, count)| *count),
            };
            Ok(Outcome {
                disturbances,
                ..outcome(interval, &groups, &findings, &confirm_latencies)
            })
        })
    }

    fn group<'a>(&self, topology: &'a Topology) -> Group<'a> {
        let load = &topology.load;
        let flow = |publisher| match load.quota(publisher) {
            Some(quota) if self.source == Source::Backlog => Flow::new(quota, true),
            _ => Flow::new(load.head_start(publisher), false),
        };
        Group { load, flows: (0..load.publishers).map(flow).collect() }
    }

    fn control(&self) -> Control {
        let Settings { warm_up, duration, .. } = self.settings;
        let load = &self.topologies[0].load;
        let (measure_from_ns, stop_ns) = match (load.count, load.backlog) {
            (Some(_), Backlog::DueAtMs(time_ms)) => (time_ms * 1_000_000, NEVER),
            (Some(_), _) => (0, NEVER),
            (None, _) => (warm_up.as_nanos() as u64, (warm_up + duration).as_nanos() as u64),
        };
        let start = Instant::now() + START_DELAY;
        Control {
            start,
            measure_from_ns,
            stop_ns: stop_ns.into(),
            closing: false.into(),
            aborted: false.into(),
        }
    }

    fn connect<C: Client>(&self, load: &Load, turn: impl Fn(Placement) -> u16) -> Result<C> {
        interrupt::check()?;
        let shard = load.placement.map(|placement| turn(placement) % placement.shards);
        C::connect(&Broker { shard, ..self.broker.clone() })
    }

    fn consumers<'a, C: Client>(
        &self,
        topology: &Topology,
        flows: &'a [Flow],
    ) -> Result<Vec<Worker<Consumer<'a, C::Receiver>>>> {
        let load = &topology.load;
        let threads = self.settings.threads.min(load.consumers).min(load.consumed_queues());
        let mut workers =
            (0..threads).map(|_| Worker::new(Findings::default())).collect::<Result<Vec<_>>>()?;
        let links = parallel::each(load.consumers, |index| {
            self.connect::<C>(load, |first| first.consumer + index)?.into_receiver(topology, index)
        })?;
        for (index, (stream, receiver)) in (0..load.consumers).zip(links) {
            // Consumers that share a queue have the same first queue, and so the same thread.
            let worker = &mut workers[usize::from(load.subscriptions(index)[0] % threads)];
            let consumer =
                Consumer::new(Wire::new(stream)?, receiver, load, index, flows, &mut worker.notes);
            worker.add(consumer)?;
        }
        Ok(workers)
    }

    fn publishers<'a, C: Client>(
        &self,
        topology: &'a Topology,
        flows: &'a [Flow],
    ) -> Result<Vec<Worker<Publisher<'a, C::Sender>>>> {
        let load = &topology.load;
        let threads = self.settings.threads.min(load.publishers);
        let mut workers =
            (0..threads).map(|_| Worker::new(Latency::default())).collect::<Result<Vec<_>>>()?;
        let links = parallel::each(load.publishers, |index| {
            self.connect::<C>(load, |first| first.publisher + index)?.into_sender(topology, index)
        })?;
        for ((index, flow), (stream, sender)) in (0..load.publishers).zip(flows).zip(links) {
            let worker = &mut workers[usize::from(index % threads)];
            flow.waker.get_or_init(|| worker.waker.clone());
            worker.add(Publisher::new(Wire::new(stream)?, sender, load, index, flow))?;
        }
        Ok(workers)
    }
}

fn outcome(
    interval: Interval,
    groups: &[Group],
    findings: &[(usize, Findings)],
    confirm_latencies: &[(usize, Latency)],
) -> Outcome {
    let mut outcome = Outcome {
        interval,
        published: groups.iter().map(|group| group.published().iter().sum()).collect(),
        disturbances: None,
        delivery_latency: Latency::default(),
        confirm_latency: Latency::default(),
        fell_behind: groups[0].flows.iter().any(|flow| flow.fell_behind.load(SeqCst)),
        faults: Faults::default(),
    };
    for (load, findings) in findings {
        let (group, published) = (&groups[*load], groups[*load].published());
        for (&queue, &check) in &findings.queues {
            let faults = findings.checks[check].finish(group.load.sent_to(queue, &published));
            outcome.faults +=
                if group.load.reorders() { Faults { reordered: 0, ..faults } } else { faults };
        }
        if *load == 0 {
            outcome.delivery_latency.merge(&findings.latency);
        }
    }
    for (_, latency) in confirm_latencies.iter().filter(|(load, _)| *load == 0) {
        outcome.confirm_latency.merge(latency);
    }
    outcome
}
