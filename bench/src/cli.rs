//! The command line, and the plan that it asks for.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Parser, Subcommand, value_parser};

use crate::broker::Broker;
use crate::load::{Argument, Exchange, FAR_OFF_MS, Load, Reject, Vary};
use crate::process::Cpu;
use crate::run::Settings;
use crate::scenario::{Kind, Name, Scenario};
use crate::sweep::Sweep;

pub const QUEUE_TYPE: &str = "x-queue-type";

/// Measures the throughput, latency and footprint of AMQP brokers, and checks every delivery.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Cli {
    #[command(subcommand)]
    pub tool: Option<Tool>,
    /// What to run
    #[arg(value_name = "SCENARIO", default_value = "custom")]
    scenarios: Vec<Name>,
    /// A broker to measure; amqp10:// for AMQP 1.0, amqps:// or amqp10s:// for TLS. Repeat it to compare the first with the others
    #[arg(
        short,
        long = "broker",
        value_name = "[NAME=]URI",
        default_value = "amqp://127.0.0.1:5672"
    )]
    brokers: Vec<String>,
    /// A PEM file of the authorities that TLS trusts [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The broker's process on this host, for its CPU time and memory
    #[arg(long = "pid", value_name = "[NAME=]PID")]
    pids: Vec<String>,
    #[command(flatten)]
    timing: Timing,
    /// Threads for publishers, and as many for consumers
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    threads: u16,
    /// Make fill leave its messages under this name, and drain take them from there
    #[arg(long, value_name = "NAME", value_parser = short_name, conflicts_with = "repeats")]
    backlog: Option<String>,
    /// In the fairness group: bytes of a huge message, messages for each purge, messages a second beside compaction, or clients
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(16..=512 << 20))]
    disturbance_size: Option<u32>,
    /// Write every run's figures as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Plot the latency percentiles as SVG
    #[arg(long, value_name = "FILE")]
    pub plot: Option<PathBuf>,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Subcommand)]
pub enum Tool {
    /// Start Leveret with each number of shards, and measure how it scales on this host
    Sweep(Sweep),
}

#[derive(Args)]
pub struct Timing {
    /// How long each run is measured
    #[arg(short, long, value_name = "TIME", default_value = "2s", value_parser = time)]
    pub duration: Duration,
    /// How long each run goes before that
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = time)]
    warm_up: Duration,
    /// Runs of each scenario on each broker; the median is reported [default: 3]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub repeats: Option<u16>,
    /// The longest wait for an answer or for progress
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time)]
    pub timeout: Duration,
}

impl Timing {
    pub fn settings(&self, threads: u16) -> Result<Settings> {
        ensure!(
            !self.duration.is_zero() && !self.timeout.is_zero(),
            "--duration and --timeout must be above zero"
        );
        Ok(Settings { warm_up: self.warm_up, duration: self.duration, threads })
    }
}

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Changes to the scenarios")]
struct Changes {
    /// Publishing connections
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    publishers: Option<u16>,
    /// Consuming connections
    #[arg(short, long, value_name = "N")]
    consumers: Option<u16>,
    /// Durable queues
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    queues: Option<u16>,
    /// Size of a body, from 16 bytes to 512 MiB
    #[arg(short, long, value_name = "BYTES", value_parser = value_parser!(u32).range(16..=512 << 20))]
    size: Option<u32>,
    /// Messages a second over all publishers; measures latency
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    rate: Option<u64>,
    /// Run for this many messages (or declares, connections, queues) and not for a time
    #[arg(short = 'n', long, conflicts_with_all = ["duration", "warm_up"], value_name = "N", value_parser = value_parser!(u64).range(1..1 << 48))]
    count: Option<u64>,
    /// The most that each publisher leaves unconfirmed; 0 for no confirms
    #[arg(long, value_name = "N")]
    confirms: Option<u32>,
    /// auto, or one basic.ack for every N deliveries
    #[arg(long, value_name = "auto|N", value_parser = acks)]
    acks: Option<u16>,
    /// Prefetch of each consumer; 0 for no limit
    #[arg(long, value_name = "N")]
    prefetch: Option<u16>,
    /// Publish with delivery mode 2
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    persistent: Option<bool>,
    /// The exchange to publish to
    #[arg(long, value_name = "TYPE")]
    exchange: Option<Exchange>,
    /// Bindings of each queue
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    bindings: Option<u32>,
    /// Different routing keys for each queue of a topic exchange
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    keys: Option<u32>,
    /// The queues' x-queue-type
    #[arg(long, value_name = "TYPE")]
    queue_type: Option<String>,
    /// An argument of the queues: an integer, true, false or text. May be repeated
    #[arg(long = "queue-argument", value_name = "KEY=VALUE", value_parser = queue_argument)]
    queue_arguments: Vec<(String, Argument)>,
    /// Headers in each message
    #[arg(long, value_name = "N")]
    headers: Option<u16>,
    /// The most messages in one write [default: what fills 128 KiB]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    per_write: Option<u32>,
    /// The most deliveries that publishers may be ahead of consumers [default: 100,000, or 64 MiB if that is fewer]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 48))]
    window: Option<u64>,
    /// Measure latency without a rate too, from the time of each write
    #[arg(long)]
    latency: bool,
    /// Messages that wait in the queue during the run [default: 1,000 in the features group]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    waiting: Option<u64>,
    /// The property that differs from message to message
    #[arg(long, value_name = "PROPERTY")]
    vary: Option<Vary>,
    /// Reject each message once
    #[arg(long, value_name = "HOW")]
    reject: Option<Reject>,
    /// Poll with basic.get
    #[arg(long)]
    get: bool,
    /// Commit each write, of at most --confirms messages, instead of asking for confirms
    #[arg(long)]
    transactions: bool,
}

fn time(text: &str) -> Result<Duration> {
    let time = humantime::parse_duration(text)?;
    ensure!(time <= Duration::from_hours(24), "the limit is 24 hours");
    Ok(time)
}

fn short_name(text: &str) -> Result<String> {
    ensure!(
        (1..=200).contains(&text.len()) && !text.contains(char::is_control),
        "a name is 1 to 200 bytes of text"
    );
    Ok(text.to_owned())
}

fn acks(text: &str) -> Result<u16> {
    if text == "auto" { Ok(0) } else { Ok(text.parse::<std::num::NonZeroU16>()?.get()) }
}

fn queue_argument(text: &str) -> Result<(String, Argument)> {
    let (key, value) = text.split_once('=').context("there is no equals sign")?;
    let typed =
        value.parse().map(Argument::Integer).ok().or(value.parse().map(Argument::Boolean).ok());
    Ok((short_name(key)?, typed.unwrap_or_else(|| Argument::Text(value.to_owned()))))
}

impl Changes {
    fn apply(&self, load: &Load) -> Load {
        let mut queue_arguments = load.queue_arguments.clone();
        queue_arguments.extend(
            self.queue_type.clone().map(|name| (QUEUE_TYPE.to_owned(), Argument::Text(name))),
        );
        queue_arguments.extend(self.queue_arguments.iter().cloned());
        Load {
            publishers: self.publishers.unwrap_or(load.publishers),
            consumers: self.consumers.unwrap_or(load.consumers),
            queues: self.queues.unwrap_or(load.queues),
            size_bytes: self.size.unwrap_or(load.size_bytes),
            headers: self.headers.unwrap_or(load.headers),
            persistent: self.persistent.unwrap_or(load.persistent),
            rate: self.rate.or(load.rate),
            count: self.count.or(load.count),
            confirms: self.confirms.unwrap_or(load.confirms),
            ack_every: self.acks.unwrap_or(load.ack_every),
            prefetch: self.prefetch.unwrap_or(if self.acks == Some(0) { 0 } else { load.prefetch }),
            exchange: self.exchange.unwrap_or(load.exchange),
            bindings: self.bindings.unwrap_or(load.bindings),
            keys: self.keys.unwrap_or(load.keys),
            queue_arguments,
            per_write: self.per_write.or(load.per_write),
            window: self.window.or(load.window),
            latency: self.latency || self.rate.is_some() || load.latency,
            waiting: self.waiting.unwrap_or(load.waiting),
            vary: self.vary.or(load.vary),
            reject: self.reject.or(load.reject),
            dead_letters: load.dead_letters || self.reject == Some(Reject::DeadLetter),
            get: self.get || load.get,
            transactions: self.transactions || load.transactions,
            ..*load
        }
    }

    fn concern_messages(&self) -> bool {
        Self { count: None, queue_type: None, queue_arguments: Vec::new(), ..self.clone() }
            != Self::default()
    }
}

pub struct Plan {
    /// Whether the first broker is set against the best of the others.
    pub compares: bool,
    pub brokers: Vec<Broker>,
    pub scenarios: Vec<Scenario>,
    pub settings: Settings,
    pub repeats: u16,
    pub backlog: Option<String>,
}

impl Cli {
    /// Parses the process's arguments. An error would quote a misplaced URI, so its login is masked.
    pub fn read() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            let arguments =
                std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
            let masked = arguments.map(|argument| {
                match argument.split_once(':').zip(argument.rsplit_once('@')) {
                    Some(((start, _), (_, host))) => format!("{start}:…@{host}"),
                    None => argument,
                }
            });
            Self::try_parse_from(masked).err().unwrap_or(error).exit()
        })
    }

    pub fn plan(&self) -> Result<Plan> {
        let settings = self.timing.settings(self.threads)?;
        let brokers = self.brokers()?;
        let mut scenarios: Vec<_> = self
            .scenarios
            .iter()
            .flat_map(|name| name.scenarios(self.changes.waiting, self.disturbance_size))
            .collect();
        let is_alone = scenarios.len() == 1;
        for scenario in &mut scenarios {
            scenario.load = self.changes.apply(&scenario.load);
            self.validate(scenario, &brokers, is_alone).with_context(|| scenario.name.clone())?;
        }
        let any = |test: fn(&Scenario) -> bool| scenarios.iter().any(test);
        ensure!(
            !self.changes.concern_messages() || any(|scenario| scenario.kind.sends_messages()),
            "only --count, --queue-type and --queue-argument change a scenario that sends no messages"
        );
        ensure!(
            self.plot.is_none() || any(|scenario| scenario.load.latency),
            "--plot needs a latency scenario, --rate or --latency"
        );
        ensure!(
            self.disturbance_size.is_none()
                || scenarios.iter().filter(|each| each.disturbance.is_some()).count() == 1,
            "--disturbance-size needs exactly one of the scenarios from quiet-100mib to quiet-reconnect"
        );
        let runs_once = self.backlog.is_some() || any(|scenario| scenario.kind.measures_memory());
        Ok(Plan {
            compares: brokers.len() > 1,
            brokers,
            repeats: self.timing.repeats.unwrap_or(if runs_once { 1 } else { 3 }),
            scenarios,
            settings,
            backlog: self.backlog.clone(),
        })
    }

    fn validate(&self, scenario: &Scenario, brokers: &[Broker], is_alone: bool) -> Result<()> {
        let (kind, load) = (scenario.kind, &scenario.load);
        load.validate()?;
        ensure!(
            scenario.disturbance.is_none() || load.count.is_none(),
            "a disturbance is timed, so it does not go with --count"
        );
        ensure!(load.waiting == 0 || kind == Kind::Flow, "--waiting is only for timed runs");
        ensure!(
            load.vary != Some(Vary::Delay) || load.due_ms != FAR_OFF_MS || load.consumers == 0,
            "these messages are delayed by an hour: add --consumers 0, or use a delay scenario"
        );
        ensure!(kind != Kind::Fill || load.consumers == 0, "a fill has no consumers");
        ensure!(
            kind != Kind::Drain || load.consumers > 0 && load.confirms > 0,
            "a drain needs consumers and confirms"
        );
        ensure!(
            self.backlog.is_none() || matches!(kind, Kind::Fill | Kind::Drain),
            "--backlog is only for the fill and drain scenarios"
        );
        ensure!(
            kind.sends_messages() || load.count <= Some(u16::MAX.into()),
            "--count is at most {}",
            u16::MAX
        );
        if kind.measures_memory() {
            ensure!(
                brokers.iter().all(|broker| broker.pid.is_some()),
                "give --pid for every broker"
            );
            ensure!(
                is_alone && self.timing.repeats.is_none_or(|repeats| repeats == 1),
                "run it alone and once, on a newly started broker, because memory freed by an earlier run hides growth"
            );
        }
        Ok(())
    }

    fn brokers(&self) -> Result<Vec<Broker>> {
        let mut brokers = Vec::<Broker>::new();
        for text in &self.brokers {
            let broker = Broker::parse(text, self.timing.timeout, self.ca.as_deref())?;
            let name = &broker.name;
            ensure!(
                brokers.iter().all(|other| other.name != *name),
                "two brokers are named {name:?}: use NAME=URI"
            );
            brokers.push(broker);
        }
        ensure!(
            self.ca.is_none() || brokers.iter().any(|broker| broker.tls.is_some()),
            "--ca needs a broker with amqps:// or amqp10s://"
        );
        for text in &self.pids {
            let (name, pid) = text
                .rsplit_once('=')
                .map_or((None, text.as_str()), |(name, pid)| (Some(name), pid));
            let pid = pid.parse().map_err(|_| anyhow!("--pid takes [NAME=]PID"))?;
            ensure!(
                name.is_some() || brokers.len() == 1,
                "with several brokers, use --pid NAME=PID"
            );
            let broker =
                brokers.iter_mut().find(|broker| name.is_none_or(|name| name == broker.name));
            broker
                .with_context(|| format!("--pid {pid} is given for a name that no --broker has"))?
                .pid = Some(pid);
            Cpu::of(pid)?;
        }
        Ok(brokers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(arguments: &str) -> Result<Plan> {
        Cli::try_parse_from(["leveret-bench"].into_iter().chain(arguments.split(' ')))?.plan()
    }

    #[test]
    fn flags_change_a_named_scenario() {
        let load = plan("synced --size 99 --acks auto --persistent=false")
            .unwrap()
            .scenarios
            .remove(0)
            .load;
        assert_eq!(
            (load.size_bytes, load.ack_every, load.prefetch, load.persistent),
            (99, 0, 0, false)
        );
        assert_eq!(load.confirms, 1_000);
        assert_eq!(plan("all").unwrap().scenarios.len(), 17);
        assert_eq!(plan("features wide").unwrap().scenarios.len(), 38);
        assert_eq!(plan("fairness").unwrap().scenarios.len(), 5);
    }

    #[test]
    fn refuses_what_would_stall_or_mislead() {
        for (arguments, reason) in [
            ("acked --acks 301", "would stall"),
            ("--waiting 5", "only a prefetch"),
            ("plain --count 5", "does not go with"),
            ("--prefetch 5", "no effect"),
            ("--consumers 0", "add --confirms"),
            ("small --backlog b", "only for the fill and drain"),
            ("empty-queues", "give --pid"),
            ("declares --size 99", "sends no messages"),
            ("quiet-purge --count 5", "is timed"),
            ("fairness --disturbance-size 99", "exactly one"),
            ("small --plot p.svg", "--plot needs"),
        ] {
            let error = format!("{:#}", plan(arguments).err().unwrap());
            assert!(error.contains(reason), "{arguments}: {error}");
        }
    }
}
