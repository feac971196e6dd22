//! `leveret-bench sweep`: how Leveret scales with its number of shards. Each number is a column of the report.
//!
//! A new queue goes to the first shard with the fewest, so on a broker without queues, queue N lies on shard N.

use std::path::PathBuf;
use std::time::Instant;
use std::{iter, thread};

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use indicatif::ProgressBar;

use crate::amqp091::Amqp091;
use crate::broker::Broker;
use crate::cli::{Plan, Timing};
use crate::launch::Leveret;
use crate::load::{Exchange, Load, Placement};
use crate::measure::{SETTLE, Trial};
use crate::report::{Measure, Report, Sample};
use crate::run::Settings;
use crate::scenario::{Kind, Scenario};
use crate::{interrupt, process};

const MAX_SHARDS: u16 = 256;
const WINDOW_PER_SHARD: u64 = 25_000;
/// Small, so that what is resident afterwards is the mesh and not freed messages.
const WINDOW_PER_PAIR: u64 = 20;

#[derive(Args)]
pub struct Sweep {
    /// The broker's binary
    #[arg(long, value_name = "PATH")]
    leveret: PathBuf,
    /// The numbers of shards [default: the powers of two up to this host's cores]
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = value_parser!(u16).range(1..=i64::from(MAX_SHARDS)))]
    shards: Vec<u16>,
    #[command(flatten)]
    timing: Timing,
    /// Write every run's figures as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
}

/// The report's rows, in the order in which they are measured.
#[derive(Clone, Copy)]
enum Step {
    Idle,
    Spread,
    AllPairs,
    OneShard,
    ThreeShards,
}

const STEPS: [Step; 5] =
    [Step::Idle, Step::Spread, Step::AllPairs, Step::OneShard, Step::ThreeShards];

impl Step {
    fn scenario(self, shards: u16) -> Scenario {
        let each =
            Load { publishers: shards, consumers: shards, queues: shards, ..Load::default() };
        let placed = |publisher, consumer, load| Load {
            placement: Some(Placement { shards, publisher, consumer }),
            ..load
        };
        let (name, load) = match self {
            Self::Idle => ("idle", Load { publishers: 0, consumers: 0, queues: 0, ..each }),
            Self::Spread => {
                ("spread", Load { window: Some(WINDOW_PER_SHARD * u64::from(shards)), ..each })
            }
            Self::AllPairs => {
                let window = Some(WINDOW_PER_PAIR * u64::from(shards).pow(2));
                (
                    "after-all-pairs",
                    placed(0, 1, Load { exchange: Exchange::Fanout, window, ..each }),
                )
            }
            Self::OneShard => ("on-one-shard", placed(0, 0, Load::default())),
            Self::ThreeShards => ("on-three-shards", placed(1, 2, Load::default())),
        };
        Scenario::new(name, Kind::Flow, load)
    }
}

fn cores() -> u16 {
    thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_SHARDS.into()) as u16)
}

impl Sweep {
    /// Rising, and each once.
    fn counts(&self) -> Vec<u16> {
        let mut counts = self.shards.clone();
        if counts.is_empty() {
            counts.extend(
                iter::successors(Some(1), |count| Some(count * 2))
                    .take_while(|&count| count <= cores()),
            );
        }
        counts.sort_unstable();
        counts.dedup();
        counts
    }

    /// Also returns the product for each column. The plan's loads are those of the most shards.
    pub fn plan(&self) -> Result<(Plan, Vec<String>)> {
        let (counts, cores) = (self.counts(), cores());
        let most = *counts.last().expect("there is a core");
        let settings = self.timing.settings(cores.div_ceil(2))?;
        // Starting the most shards first finds a host that cannot run them before any time is spent.
        let (_leveret, broker) = self.start(most, true)?;
        let column = |&shards: &u16| {
            let plural = if shards == 1 { "" } else { "s" };
            let crowded = if shards > cores { " (more than cores)" } else { "" };
            Broker { name: format!("{shards} shard{plural}{crowded}"), ..broker.clone() }
        };
        if most > cores {
            eprintln!(
                "note: this host has {cores} usable cores. Where shards outnumber them, they take turns, so messages/s does not show how Leveret scales."
            );
        }
        if most < 3 {
            eprintln!("note: on-three-shards needs three shards or more, as in --shards 1,2,4.");
        }
        let plan = Plan {
            compares: false,
            brokers: counts.iter().map(column).collect(),
            scenarios: STEPS.map(|step| step.scenario(most)).into(),
            settings,
            repeats: self.timing.repeats.unwrap_or(3),
            backlog: None,
        };
        Ok((plan, vec![crate::identify(&broker)?; counts.len()]))
    }

    /// The counts take turns within each repeat, as brokers do.
    pub fn measure_all(
        &self,
        plan: &Plan,
        progress: &ProgressBar,
        report: &mut Report,
    ) -> Result<()> {
        for _ in 0..plan.repeats {
            for (column, shards) in self.counts().into_iter().enumerate() {
                let title = &plan.brokers[column].name;
                progress.set_prefix(title.clone());
                let record = |step: Step, sample| report.runs[step as usize].0[column].push(sample);
                self.measure(shards, plan.settings, progress, record).context(title.clone())?;
                progress.inc(STEPS.len() as u64);
            }
        }
        Ok(())
    }

    fn measure(
        &self,
        shards: u16,
        settings: Settings,
        progress: &ProgressBar,
        mut record: impl FnMut(Step, Sample),
    ) -> Result<()> {
        let flow = |broker: &Broker, step: Step| {
            let scenario = step.scenario(shards);
            let trial = Trial { settings, backlog: None, broker, product: "", progress };
            trial.measure::<Amqp091>(&scenario).context(scenario.name)
        };
        let (leveret, broker) = self.start(shards, true)?;
        progress.set_message("idling");
        record(Step::Idle, idle(leveret.pid, settings)?);
        record(Step::Spread, flow(&broker, Step::Spread)?);
        drop(leveret);

        let (leveret, broker) = self.start(shards, false)?;
        let all_pairs = flow(&broker, Step::AllPairs)?.only(&[]);
        interrupt::sleep(SETTLE)?;
        let resident_bytes = process::resident_bytes(leveret.pid)?;
        record(Step::AllPairs, all_pairs.with(Measure::ResidentBytes, resident_bytes as f64));
        let together = flow(&broker, Step::OneShard)?;
        let together_ns = together.value(Measure::BrokerCpu).filter(|&time_ns| time_ns > 0.0);
        record(Step::OneShard, together);
        if shards >= 3 {
            let mut apart = flow(&broker, Step::ThreeShards)?;
            if let Some((apart_ns, together_ns)) = apart.value(Measure::BrokerCpu).zip(together_ns)
            {
                apart = apart.with(Measure::HopFactor, apart_ns / together_ns);
            }
            record(Step::ThreeShards, apart);
        }
        Ok(())
    }

    fn start(&self, shards: u16, moves_connections: bool) -> Result<(Leveret, Broker)> {
        interrupt::check()?;
        let flags =
            ["--shards", &shards.to_string(), "--move-connections", &moves_connections.to_string()];
        let leveret = Leveret::start(&self.leveret, &flags, self.timing.timeout)?;
        let broker = Broker::parse(&leveret.uri, self.timing.timeout, None)?;
        let pid = Some(leveret.pid);
        // Landing on a given shard takes about as many connections as there are shards.
        Ok((leveret, Broker { pid, resets: true, ..broker }))
    }
}

fn idle(pid: u32, settings: Settings) -> Result<Sample> {
    interrupt::sleep(settings.warm_up)?;
    let (start, before) = (Instant::now(), process::exact_cpu(pid)?);
    interrupt::sleep(settings.duration)?;
    let share = (process::exact_cpu(pid)? - before).div_duration_f64(start.elapsed());
    Ok(Sample::of(Measure::IdleCpu, 100.0 * share)
        .with(Measure::ResidentBytes, process::resident_bytes(pid)? as f64))
}
