//! `leveret-bench`: a load and latency harness for any AMQP broker. docs/bench.md is its manual.

mod amqp091;
mod amqp10;
mod broker;
mod check;
mod cli;
mod client;
mod interrupt;
mod keys;
mod launch;
mod load;
mod measure;
mod outbox;
mod pace;
mod parallel;
mod process;
mod report;
mod run;
mod scenario;
mod stamp;
mod stream;
mod sweep;
mod topology;
mod vary;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};

use crate::amqp10::Amqp10;
use crate::amqp091::Amqp091;
use crate::broker::Broker;
use crate::cli::{Cli, Plan, Tool};
use crate::client::Client;
use crate::measure::Trial;
use crate::report::Report;

/// With glibc's, copying each TLS record took three times as long as decrypting it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXIT_CHECK_FAILED: u8 = 3;

fn main() -> ExitCode {
    bench(&Cli::read()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        if interrupt::requested() { interrupt::EXIT_CODE.into() } else { ExitCode::FAILURE }
    })
}

fn bench(cli: &Cli) -> Result<ExitCode> {
    interrupt::install()?;
    process::raise_open_file_limit()?;
    if let Some(Tool::Sweep(sweep)) = &cli.tool {
        let (plan, products) = sweep.plan()?;
        let files = Files { json: sweep.json.as_deref(), plot: None };
        return run(&plan, &products, files, |progress, report| {
            sweep.measure_all(&plan, progress, report)
        });
    }
    let plan = cli.plan()?;
    if plan.brokers.iter().any(|broker| broker.is_amqp10) {
        plan.scenarios.iter().try_for_each(amqp10::check)?;
    }
    for scenario in &plan.scenarios {
        process::ensure_room_for(scenario.connections()).with_context(|| scenario.name.clone())?;
    }
    let products =
        plan.brokers.iter().map(|broker| identify(broker).with_context(|| broker.name.clone()));
    let products = products.collect::<Result<Vec<_>>>()?;
    let files = Files { json: cli.json.as_deref(), plot: cli.plot.as_deref() };
    run(&plan, &products, files, |progress, report| measure_all(&plan, &products, progress, report))
}

fn identify(broker: &Broker) -> Result<String> {
    let client = Amqp091::connect(broker)?;
    let product = client.product().to_owned();
    client.close().map(|()| product)
}

#[derive(Clone, Copy)]
struct Files<'a> {
    json: Option<&'a Path>,
    plot: Option<&'a Path>,
}

/// Shows the progress of `measure`, and then its report.
fn run(
    plan: &Plan,
    products: &[String],
    files: Files,
    measure: impl FnOnce(&ProgressBar, &mut Report) -> Result<()>,
) -> Result<ExitCode> {
    // Finding a bad path only after the runs would waste them.
    for path in files.json.into_iter().chain(files.plot) {
        File::options().append(true).create(true).open(path).with_context(|| cannot_write(path))?;
    }

    let mut report = Report::new(plan, products);
    let progress = ProgressBar::new(
        plan.scenarios.len() as u64 * products.len() as u64 * u64::from(plan.repeats),
    );
    progress
        .set_style(ProgressStyle::with_template("{bar:20} {pos}/{len} {prefix:.bold} {wide_msg}")?);
    let measured = measure(&progress, &mut report);
    progress.finish_and_clear();

    // What was measured before an error is still reported.
    if !report.is_empty() {
        write_report(files, &report)?;
    }
    let failures = report.failures();
    failures.iter().for_each(|failure| eprintln!("check failed: {failure}"));
    measured?;
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { EXIT_CHECK_FAILED.into() })
}

/// Brokers take turns within each repeat, so that a drift in the machine's speed hits them alike.
fn measure_all(
    plan: &Plan,
    products: &[String],
    progress: &ProgressBar,
    report: &mut Report,
) -> Result<()> {
    for (scenario, runs) in plan.scenarios.iter().zip(&mut report.runs) {
        for _ in 0..plan.repeats {
            for ((broker, product), samples) in plan.brokers.iter().zip(products).zip(&mut runs.0) {
                interrupt::check()?;
                let title = format!("{} on {}", scenario.name, broker.name);
                progress.set_prefix(title.clone());
                let trial = Trial {
                    settings: plan.settings,
                    backlog: plan.backlog.as_deref(),
                    broker,
                    product,
                    progress,
                };
                let sample = match broker.is_amqp10 {
                    true => trial.measure::<Amqp10>(scenario),
                    false => trial.measure::<Amqp091>(scenario),
                };
                samples.push(sample.context(title)?);
                progress.inc(1);
            }
        }
    }
    Ok(())
}

fn write_report(files: Files, report: &Report) -> Result<()> {
    if let Some(path) = files.json {
        fs::write(path, format!("{:#}\n", report.json())).with_context(|| cannot_write(path))?;
    }
    if let Some(path) = files.plot {
        match report.plot()? {
            Some(svg) => fs::write(path, svg).with_context(|| cannot_write(path))?,
            None => eprintln!("warning: no run gave a latency to plot"),
        }
    }
    Ok(writeln!(io::stdout(), "{}", report.table())?)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {path:?}")
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
