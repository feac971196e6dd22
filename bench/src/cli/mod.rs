//! The command line.

mod changes;
mod plan;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, Parser, Subcommand, value_parser};

use self::changes::Changes;
pub use self::plan::Plan;
use crate::run::Settings;
use crate::scenario::Name;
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
}
