//! The figures of all runs, their medians and ratios, and their JSON form.

mod plot;
mod table;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use crate::check::Faults;
use crate::cli::Plan;
use crate::run::{Latency, Outcome};

const PERCENTILES: [(&str, f64); 6] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("p99.99", 0.9999), ("max", 1.0)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Delivery,
    Confirm,
}

impl Stage {
    fn name(self) -> &'static str {
        match self {
            Self::Delivery => "delivery",
            Self::Confirm => "confirm",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    Messages,
    BackgroundMessages,
    Disturbances,
    /// With its place in `PERCENTILES`.
    Latency(Stage, usize),
    BrokerCpu,
    HarnessUserCpu,
    HarnessSystemCpu,
    Declares,
    Operations,
    ConnectionBytes,
    QueueBytes,
    /// In percent of one core.
    IdleCpu,
    ResidentBytes,
    /// The broker's CPU time for a message that crosses shards, over that for one that does not.
    HopFactor,
}

/// Why a run has no figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Void {
    /// The broker takes no message of the disturbance's size.
    Refused,
    /// No disturbance fell within the measured time.
    Undisturbed,
}

impl Measure {
    fn key(self) -> String {
        match self {
            Self::Messages => "messages_per_second",
            Self::BackgroundMessages => "background_messages_per_second",
            Self::Disturbances => "disturbances",
            Self::Latency(stage, place) => {
                return format!("{}_{}_ns", stage.name(), PERCENTILES[place].0);
            }
            Self::BrokerCpu => "broker_cpu_ns_per_message",
            Self::HarnessUserCpu => "harness_user_ns_per_message",
            Self::HarnessSystemCpu => "harness_system_ns_per_message",
            Self::Declares => "declares_per_second",
            Self::Operations => "operations_per_second",
            Self::ConnectionBytes => "bytes_per_connection",
            Self::QueueBytes => "bytes_per_queue",
            Self::IdleCpu => "idle_cpu_percent",
            Self::ResidentBytes => "resident_bytes",
            Self::HopFactor => "broker_cpu_over_one_shard",
        }
        .to_owned()
    }

    /// How many times better the first value is than the best of the others.
    fn ratio(self, values: &[Option<f64>]) -> Option<f64> {
        let (first, others) =
            (values[0]?, values[1..].iter().copied().collect::<Option<Vec<_>>>()?.into_iter());
        let ratio = match self {
            Self::HarnessUserCpu | Self::HarnessSystemCpu | Self::Disturbances => return None,
            Self::Messages | Self::BackgroundMessages | Self::Declares | Self::Operations => {
                first / others.reduce(f64::max)?
            }
            _ => others.reduce(f64::min)? / first,
        };
        (ratio.is_finite() && ratio > 0.0).then_some(ratio)
    }
}

/// The figures of one run.
#[derive(Default)]
pub struct Sample {
    values: BTreeMap<Measure, f64>,
    latencies: BTreeMap<Stage, Latency>,
    /// The broker could not carry the rate, so its latency has no bound.
    fell_behind: bool,
    void: Option<Void>,
    pub faults: Faults,
}

impl Sample {
    pub fn of(measure: Measure, value: f64) -> Self {
        Self { values: [(measure, value)].into(), ..Self::default() }
    }

    pub fn void(reason: Void) -> Self {
        Self { void: Some(reason), ..Self::default() }
    }

    pub fn with(mut self, measure: Measure, value: f64) -> Self {
        self.values.insert(measure, value);
        self
    }

    /// Drops all figures but these.
    pub fn only(mut self, measures: &[Measure]) -> Self {
        self.values.retain(|measure, _| measures.contains(measure));
        self
    }

    fn latency_ns(&self, stage: Stage, quantile: f64) -> Option<f64> {
        if self.fell_behind {
            return Some(f64::INFINITY);
        }
        self.latencies.get(&stage).map(|latency| latency.0.value_at_quantile(quantile) as f64)
    }

    pub fn value(&self, measure: Measure) -> Option<f64> {
        match measure {
            Measure::Latency(stage, place) => self.latency_ns(stage, PERCENTILES[place].1),
            _ => self.values.get(&measure).copied(),
        }
    }

    fn measures(&self) -> impl Iterator<Item = Measure> {
        let percentiles =
            |&stage| (0..PERCENTILES.len()).map(move |place| Measure::Latency(stage, place));
        self.values.keys().copied().chain(self.latencies.keys().flat_map(percentiles))
    }
}

impl From<Outcome> for Sample {
    fn from(outcome: Outcome) -> Self {
        let Outcome { interval, fell_behind, faults, disturbances, .. } = outcome;
        if disturbances == Some(0) {
            return Self { faults, ..Self::void(Void::Undisturbed) };
        }
        let rates = interval
            .counted
            .iter()
            .map(|&count| count as f64 * 1e9 / interval.length_ns.max(1) as f64);
        let mut values: BTreeMap<_, _> =
            [Measure::Messages, Measure::BackgroundMessages].into_iter().zip(rates).collect();
        values.extend(disturbances.map(|count| (Measure::Disturbances, count as f64)));
        let messages: u64 = interval.counted.iter().sum();
        // A disturbance's CPU time belongs to no message.
        if disturbances.is_none() && messages > 0 && interval.length_ns >= MIN_CPU_INTERVAL_NS {
            let each = |cpu_ns: u64| cpu_ns as f64 / messages as f64;
            values.insert(Measure::HarnessUserCpu, each(interval.harness_cpu.user_ns));
            values.insert(Measure::HarnessSystemCpu, each(interval.harness_cpu.system_ns));
            values
                .extend(interval.broker_cpu.map(|cpu| (Measure::BrokerCpu, each(cpu.total_ns()))));
        }
        let latencies = [
            (Stage::Delivery, outcome.delivery_latency),
            (Stage::Confirm, outcome.confirm_latency),
        ];
        let has_row = |stage, latency: &Latency| {
            !latency.0.is_empty() || fell_behind && stage == Stage::Delivery
        };
        let latencies =
            latencies.into_iter().filter(|(stage, latency)| has_row(*stage, latency)).collect();
        Self { values, latencies, fell_behind, void: None, faults }
    }
}

/// The kernel reports CPU time in steps of 10 ms, so a shorter run has no usable figure.
const MIN_CPU_INTERVAL_NS: u64 = 200_000_000;

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some((values[(values.len() - 1) / 2] + upper) / 2.0)
}

/// One measure of one scenario.
struct Row {
    measure: Measure,
    /// For each broker.
    medians: Vec<Option<f64>>,
    ratio: Option<f64>,
}

/// The runs of one scenario, for each broker.
pub struct Runs(pub Vec<Vec<Sample>>);

impl Runs {
    fn rows(&self) -> Vec<Row> {
        let measures: BTreeSet<_> = self.0.iter().flatten().flat_map(Sample::measures).collect();
        let voids = self.voids();
        let row = |measure: Measure| {
            let middle = |samples: &Vec<Sample>| {
                median(samples.iter().filter_map(|sample| sample.value(measure)))
            };
            let medians: Vec<_> = self.0.iter().map(middle).collect();
            // The first broker is compared with those that took part.
            let took_part = medians
                .iter()
                .zip(&voids)
                .enumerate()
                .filter(|(index, (_, void))| *index == 0 || **void != Some(Void::Refused));
            let compared: Vec<_> = took_part.map(|(_, (median, _))| *median).collect();
            Row { measure, ratio: measure.ratio(&compared), medians }
        };
        measures.into_iter().map(row).collect()
    }

    /// For each broker, why none of its runs has figures.
    fn voids(&self) -> Vec<Option<Void>> {
        let void =
            |samples: &Vec<Sample>| samples.iter().map(|sample| sample.void).reduce(Option::and)?;
        self.0.iter().map(void).collect()
    }

    /// For each broker.
    fn faults(&self) -> Vec<Faults> {
        let mut totals = vec![Faults::default(); self.0.len()];
        for (total, samples) in totals.iter_mut().zip(&self.0) {
            samples.iter().for_each(|sample| *total += sample.faults);
        }
        totals
    }
}

pub struct Report<'a> {
    plan: &'a Plan,
    /// For each broker.
    products: &'a [String],
    /// For each scenario.
    pub runs: Vec<Runs>,
}

#[derive(Serialize)]
struct RunJson {
    #[serde(flatten)]
    values: BTreeMap<String, Option<f64>>,
    fell_behind: bool,
    void: Option<Void>,
    faults: Faults,
}

impl<'a> Report<'a> {
    pub fn new(plan: &'a Plan, products: &'a [String]) -> Self {
        let no_runs = |_| Runs(plan.brokers.iter().map(|_| Vec::new()).collect());
        Self { plan, products, runs: plan.scenarios.iter().map(no_runs).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.iter().flat_map(|runs| &runs.0).all(Vec::is_empty)
    }

    /// A line for each scenario and broker that failed a check.
    pub fn failures(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (scenario, runs) in self.plan.scenarios.iter().zip(&self.runs) {
            for (broker, faults) in
                self.plan.brokers.iter().zip(runs.faults()).filter(|(_, faults)| faults.any())
            {
                lines.push(format!("{} on {}: {faults}", scenario.name, broker.name));
            }
        }
        lines
    }

    pub fn json(&self) -> Value {
        let brokers = self.plan.brokers.iter().zip(self.products);
        let brokers: Vec<_> = brokers
            .map(|(broker, product)| json!({"name": broker.name, "product": product}))
            .collect();
        let scenarios = self.plan.scenarios.iter().zip(&self.runs).map(|(scenario, runs)| {
            let rows = runs.rows();
            let ratios: BTreeMap<_, _> = rows.iter().filter(|_| self.plan.compares).filter_map(|row| Some((row.measure.key(), row.ratio?))).collect();
            json!({"name": scenario.name, "settings": scenario, "results": self.results_json(runs, &rows), "ratios": ratios})
        });
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "warm_up_seconds": self.plan.settings.warm_up.as_secs_f64(),
            "duration_seconds": self.plan.settings.duration.as_secs_f64(),
            "threads": self.plan.settings.threads,
            "brokers": brokers,
            "scenarios": scenarios.collect::<Vec<_>>(),
        })
    }

    fn results_json(&self, runs: &Runs, rows: &[Row]) -> BTreeMap<&str, Value> {
        let run = |sample: &Sample| RunJson {
            values: sample
                .measures()
                .map(|measure| (measure.key(), sample.value(measure)))
                .collect(),
            fell_behind: sample.fell_behind,
            void: sample.void,
            faults: sample.faults,
        };
        let result = |index: usize| {
            let medians: BTreeMap<_, _> =
                rows.iter().map(|row| (row.measure.key(), row.medians[index])).collect();
            json!({"median": medians, "runs": runs.0[index].iter().map(run).collect::<Vec<_>>()})
        };
        self.plan
            .brokers
            .iter()
            .enumerate()
            .map(|(index, broker)| (broker.name.as_str(), result(index)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_middle_run() {
        assert_eq!(median([9.0, f64::INFINITY, 1.0].into_iter()), Some(9.0));
        assert_eq!(median([4.0, 1.0].into_iter()), Some(2.5));
        assert_eq!(median([].into_iter()), None);
    }

    #[test]
    fn a_ratio_above_one_means_that_the_first_broker_is_better() {
        let values = [Some(4.0), Some(8.0), Some(16.0)];
        assert_eq!(Measure::Messages.ratio(&values), Some(0.25));
        assert_eq!(Measure::Latency(Stage::Delivery, 0).ratio(&values), Some(2.0));
        assert_eq!(Measure::Messages.ratio(&values[..1]), None);
        assert_eq!(Measure::BrokerCpu.ratio(&[Some(1.0), Some(2.0), None]), None);
    }
}
