//! Counts the instructions that the broker runs for each message, which a busy machine does not change.
//!
//! It runs itself under callgrind once for each case. docs/bench.md is its manual.

mod broker;
mod cases;
mod client;
// Not through `leveret-fuzz`, which would bring its own allocator.
#[path = "../../fuzz/src/driver.rs"]
mod driver;
#[expect(dead_code, reason = "the rest is for leveret-bench")]
#[path = "../../bench/src/amqp091/frame.rs"]
mod frame091;
#[expect(dead_code, reason = "the rest is for leveret-bench")]
#[path = "../../bench/src/amqp10/frame.rs"]
mod frame10;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use self::cases::{Case, MEASURED_MESSAGES};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Instructions for each message, by case.
type Counts = BTreeMap<String, f64>;

#[derive(Parser)]
struct Cli {
    /// What to count [default: all]
    cases: Vec<Case>,
    /// Write the counts as JSON
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Compare with saved counts, and fail if one has grown
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// How much growth passes
    #[arg(long, value_name = "PERCENT", default_value_t = 2.0, requires = "baseline")]
    tolerance: f64,
    /// Keep each case's profile in this folder, for callgrind_annotate
    #[arg(long, value_name = "DIR")]
    profiles: Option<PathBuf>,
    /// Run one case, as callgrind does
    #[arg(long, hide = true)]
    run: Option<Case>,
    /// Cargo passes it
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    if let Some(case) = cli.run {
        return case.run();
    }
    let read = |path: &PathBuf| {
        let parse = || anyhow::Ok(serde_json::from_slice::<Counts>(&fs::read(path)?)?);
        parse().with_context(|| format!("cannot read the baseline {path:?}"))
    };
    let baseline = cli.baseline.as_ref().map(read).transpose()?;
    let scratch = tempfile::tempdir()?;
    let profiles = cli.profiles.as_deref().unwrap_or(scratch.path());
    fs::create_dir_all(profiles).with_context(|| format!("cannot make {profiles:?}"))?;

    let (mut counts, mut grown) = (Counts::new(), Vec::new());
    for case in if cli.cases.is_empty() { Case::value_variants() } else { &cli.cases } {
        let name = case.to_possible_value().expect("no case is hidden").get_name().to_owned();
        let count = count(&name, profiles).context(name.clone())?;
        let mut line = format!("{name:<12}{count:>9.1} instructions/message");
        if let Some(baseline) = &baseline {
            let before =
                baseline.get(&name).with_context(|| format!("the baseline has no {name}"))?;
            let percent = 100.0 * (count / before - 1.0);
            line += &format!("{percent:>+8.2}% from {before:.1}");
            grown.extend((percent > cli.tolerance).then(|| name.clone()));
        }
        println!("{line}");
        counts.insert(name, count);
    }
    if let Some(path) = &cli.save {
        fs::write(path, serde_json::to_string_pretty(&counts)? + "\n")
            .with_context(|| format!("cannot write {path:?}"))?;
    }
    ensure!(grown.is_empty(), "grown by more than {}%: {}", cli.tolerance, grown.join(", "));
    Ok(())
}

fn count(name: &str, profiles: &Path) -> Result<f64> {
    let file = format!("callgrind.out.{name}");
    let status = Command::new("valgrind")
        .args(["--quiet", "--tool=callgrind", "--collect-atstart=no"])
        .args([
            format!("--toggle-collect={}", broker::COUNTED_SYMBOL),
            format!("--callgrind-out-file={file}"),
        ])
        .arg(env::current_exe()?)
        .args(["--run", name])
        .current_dir(profiles)
        .status()
        .context("cannot start valgrind")?;
    ensure!(status.success(), "the run failed ({status})");
    let profile = fs::read_to_string(profiles.join(file))?;
    let total = profile.lines().find_map(|line| line.strip_prefix("totals: ")?.parse::<u64>().ok());
    let total = total.filter(|&total| total > 0).context("callgrind counted nothing")?;
    Ok(total as f64 / MEASURED_MESSAGES as f64)
}
