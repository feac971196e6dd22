//! One run of one scenario on one broker, from declaring its queues to deleting them.

mod disturbed;

use std::slice;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use crate::broker::Broker;
use crate::check::Faults;
use crate::cli::QUEUE_TYPE;
use crate::client::Client;
use crate::load::{Argument, Backlog, FAR_OFF_MS, Load};
use crate::report::{Measure, Sample};
use crate::run::{Beside, Outcome, Run, Settings, Source};
use crate::scenario::{Kind, Operation, Scenario};
use crate::topology::Topology;
use crate::{interrupt, process};

/// Time for a broker to finish work that it does after it has answered.
pub const SETTLE: Duration = Duration::from_secs(1);

/// For a fill that is not timed.
const FILL_CONFIRMS: u32 = 20_000;

/// Repeats of a run with more connections than this could leave all local ports in TIME_WAIT.
const MANY_CONNECTIONS: u64 = 4_000;

#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub settings: Settings,
    /// The name under which a fill leaves its messages for a drain.
    pub backlog: Option<&'a str>,
    pub broker: &'a Broker,
    pub product: &'a str,
    pub progress: &'a ProgressBar,
}

impl Trial<'_> {
    pub fn measure<C: Client>(&self, scenario: &Scenario) -> Result<Sample> {
        let resets = self.broker.resets || scenario.connections() > MANY_CONNECTIONS;
        let settings =
            Settings { warm_up: self.settings.warm_up + scenario.lead_in, ..self.settings };
        Trial { broker: &Broker { resets, ..self.broker.clone() }, settings, ..*self }
            .by_kind::<C>(scenario)
    }

    fn by_kind<C: Client>(&self, scenario: &Scenario) -> Result<Sample> {
        let mut load = scenario.load.clone();
        if scenario.needs_sync && self.product.starts_with("RabbitMQ") {
            load.queue_arguments
                .entry(QUEUE_TYPE.to_owned())
                .or_insert(Argument::Text("quorum".to_owned()));
        }
        self.progress.set_message("setting up");
        if let Some(disturbance) = scenario.disturbance {
            return self.disturbed::<C>(load, disturbance);
        }
        match scenario.kind {
            Kind::Flow if load.waiting > 0 => self.flow_with_backlog::<C>(load),
            Kind::Repeat(operation) => self.repeat::<C>(load, operation),
            Kind::Flow => self.flow::<C>([load].into_iter().chain(scenario.background.clone())),
            Kind::Fill => self.fill::<C>(load),
            Kind::Drain => self.drain::<C>(load),
            Kind::Declares => self.declares::<C>(load),
            Kind::EmptyQueues => self.empty_queues::<C>(load),
            Kind::IdleConnections => self.idle_connections::<C>(&load),
        }
    }

    fn flow<C: Client>(&self, loads: impl Iterator<Item = Load>) -> Result<Sample> {
        self.flow_beside::<C>(loads, Beside::Traffic).map(Sample::from)
    }

    fn flow_beside<C: Client>(
        &self,
        loads: impl IntoIterator<Item = Load>,
        beside: Beside,
    ) -> Result<Outcome> {
        let topologies: Vec<_> = loads.into_iter().map(|load| Topology::new(load, None)).collect();
        let outcome = self.publish_beside::<C>(&topologies, beside);
        self.clean_up::<C, _>(&topologies, outcome)
    }

    fn flow_with_backlog<C: Client>(&self, load: Load) -> Result<Sample> {
        let confirms = load.confirms.max(FILL_CONFIRMS);
        let all = Load { count: Some(load.waiting), waiting: 0, confirms, ..load.clone() };
        if matches!(load.backlog, Backlog::DueAtMs(_)) {
            // A publisher stops short of a full window, and what it sent late would fall due late.
            let window = Some(2 * load.waiting * u64::from(load.publishers));
            return self.flow::<C>([Load { window, ..all }].into_iter());
        }
        if load.backlog == Backlog::Drained {
            return self.drain::<C>(all);
        }
        let is_parked = load.backlog == Backlog::Parked;
        let due_ms = if is_parked { FAR_OFF_MS } else { load.due_ms };
        let fill = Load { consumers: 0, due_ms, ..all };
        let backlog = [Topology::new(fill, None)];
        let parked = backlog[0].load.kept(load.waiting);
        let stream = [Topology { load, name: backlog[0].name.clone() }];
        let fill_and_flow = || {
            let faults = self.publish::<C>(&backlog)?.faults;
            let mut outcome = self.publish::<C>(&stream)?;
            outcome.faults += faults;
            if is_parked {
                outcome.faults += self.check_stored::<C>(&backlog[0], parked)?;
            }
            Ok(outcome)
        };
        self.clean_up::<C, _>(&stream, fill_and_flow()).map(Sample::from)
    }

    fn repeat<C: Client>(&self, load: Load, operation: Operation) -> Result<Sample> {
        let count = footprint_count(&load);
        self.with_queues::<C>(Load { count: Some(1), ..load }, |topology, client| {
            topology.declare(client, self.broker)?;
            let (mut times, mut turns) = (None, 0..count);
            client.repeat(self.broker, topology, operation, || {
                let now = Instant::now();
                times.get_or_insert((now, now)).1 = now;
                turns.next().is_some() && !interrupt::requested()
            })?;
            interrupt::check()?;
            let (start, end) = times.expect("the client asks at least once");
            Ok(Sample::of(Measure::Operations, f64::from(count) / (end - start).as_secs_f64()))
        })
    }

    fn fill<C: Client>(&self, load: Load) -> Result<Sample> {
        let topologies = [Topology::new(load, self.backlog)];
        if self.backlog.is_some() {
            self.with_client(|client: &mut C| topologies[0].ensure_unused(client))?;
        }
        match self.publish::<C>(&topologies) {
            Ok(outcome) if self.backlog.is_some() => Ok(outcome.into()),
            outcome => self.clean_up::<C, _>(&topologies, outcome).map(Sample::from),
        }
    }

    fn drain<C: Client>(&self, load: Load) -> Result<Sample> {
        // The stamps hold the times of the fill, so there is no latency to measure.
        let topologies = [Topology::new(Load { latency: false, ..load }, self.backlog)];
        let Topology { load, name } = &topologies[0];
        let fill_and_drain = || {
            if self.backlog.is_none() {
                self.publish::<C>(&[Topology {
                    load: Load { consumers: 0, ..load.clone() },
                    name: name.clone(),
                }])?;
            }
            self.run::<C>(&topologies, Source::Backlog, Beside::Traffic)
        };
        self.clean_up::<C, _>(&topologies, fill_and_drain()).map(Sample::from)
    }

    fn declares<C: Client>(&self, load: Load) -> Result<Sample> {
        self.with_queues::<C>(load, |topology, client| {
            let start = Instant::now();
            topology.declare(client, self.broker)?;
            Ok(Sample::of(
                Measure::Declares,
                f64::from(topology.load.queues) / start.elapsed().as_secs_f64(),
            ))
        })
    }

    fn empty_queues<C: Client>(&self, load: Load) -> Result<Sample> {
        self.with_queues::<C>(load, |topology, client| {
            let growth = self.memory_growth(|| topology.declare(client, self.broker))?;
            Ok(Sample::of(Measure::QueueBytes, growth / f64::from(topology.load.queues)))
        })
    }

    fn idle_connections<C: Client>(&self, load: &Load) -> Result<Sample> {
        let mut clients = Vec::new();
        let growth = self.memory_growth(|| {
            for _ in 0..footprint_count(load) {
                interrupt::check()?;
                clients.push(C::connect(self.broker)?);
            }
            Ok(())
        })?;
        clients.into_iter().try_for_each(C::close)?;
        Ok(Sample::of(Measure::ConnectionBytes, growth / f64::from(footprint_count(load))))
    }

    fn with_queues<C: Client>(
        &self,
        load: Load,
        work: impl Fn(&Topology, &mut C) -> Result<Sample>,
    ) -> Result<Sample> {
        let queues = footprint_count(&load);
        let topology = Topology::new(
            Load { queues, queue_arguments: load.queue_arguments, ..Load::default() },
            None,
        );
        let sample = self.with_client(|client| work(&topology, client));
        self.clean_up::<C, _>(slice::from_ref(&topology), sample)
    }

    fn memory_growth(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        let resident_bytes = || {
            thread::sleep(SETTLE);
            process::resident_bytes(self.broker.pid.expect("the plan was validated"))
        };
        let before = resident_bytes()?;
        work()?;
        Ok(resident_bytes()? as f64 - before as f64)
    }

    fn publish<C: Client>(&self, topologies: &[Topology]) -> Result<Outcome> {
        self.publish_beside::<C>(topologies, Beside::Traffic)
    }

    fn publish_beside<C: Client>(
        &self,
        topologies: &[Topology],
        beside: Beside,
    ) -> Result<Outcome> {
        self.with_client(|client: &mut C| {
            topologies.iter().try_for_each(|topology| topology.declare(client, self.broker))
        })?;
        let mut outcome = self.run::<C>(topologies, Source::Publishers, beside)?;
        for (topology, &published) in topologies.iter().zip(&outcome.published) {
            if topology.load.consumers == 0 {
                outcome.faults +=
                    self.check_stored::<C>(topology, topology.load.kept(published))?;
            }
        }
        Ok(outcome)
    }

    fn check_stored<C: Client>(&self, topology: &Topology, expected: u64) -> Result<Faults> {
        let stored = self.with_client(|client: &mut C| self.stored(client, topology, expected))?;
        Ok(Faults {
            lost: expected.saturating_sub(stored),
            duplicated: stored.saturating_sub(expected),
            ..Faults::default()
        })
    }

    /// How many messages the queues hold. A broker's count may lag behind its confirms, so it gets time to catch up.
    fn stored(&self, client: &mut impl Client, topology: &Topology, expected: u64) -> Result<u64> {
        let deadline = Instant::now() + self.broker.timeout;
        loop {
            let depth = |queue| topology.declare_queue(client, queue);
            let stored = (0..topology.load.queues).map(depth).sum::<Result<u64>>()?;
            if stored >= expected || Instant::now() >= deadline {
                return Ok(stored);
            }
            interrupt::check()?;
            thread::sleep(SETTLE);
        }
    }

    fn run<C: Client>(
        &self,
        topologies: &[Topology],
        source: Source,
        beside: Beside,
    ) -> Result<Outcome> {
        Run {
            broker: self.broker,
            topologies,
            source,
            beside,
            settings: self.settings,
            progress: self.progress,
        }
        .execute::<C>()
    }

    fn with_client<C: Client, T>(&self, work: impl FnOnce(&mut C) -> Result<T>) -> Result<T> {
        let mut client = C::connect(self.broker)?;
        let value = work(&mut client)?;
        client.close()?;
        Ok(value)
    }

    /// Deletes the queues and exchanges whatever `result` is, and passes it on.
    fn clean_up<C: Client, T>(&self, topologies: &[Topology], result: Result<T>) -> Result<T> {
        self.progress.set_message("cleaning up");
        let deleted = self.with_client(|client: &mut C| {
            topologies.iter().try_for_each(|each| each.delete(client))
        });
        let names = topologies
            .iter()
            .map(|topology| format!("{}.*", topology.name))
            .collect::<Vec<_>>()
            .join(", ");
        match (result, deleted) {
            (result, Ok(())) => result,
            (Ok(_), Err(error)) => Err(error).context(format!("cannot delete {names}")),
            (Err(error), Err(_)) => {
                Err(anyhow::anyhow!("{error:#} (and {names} could not be deleted)"))
            }
        }
    }
}

fn footprint_count(load: &Load) -> u16 {
    load.count.and_then(|count| count.try_into().ok()).expect("the plan was validated")
}
