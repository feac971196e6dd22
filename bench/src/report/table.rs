//! The report as a Markdown table, which also reads well in a terminal.

use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;

use super::{Measure, PERCENTILES, Report, Void};
use crate::scenario::Disturbance;

/// Three digits and a unit.
pub fn time(time_ns: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, unit) =
        units.into_iter().find(|(scale, _)| time_ns >= *scale).unwrap_or((1.0, "ns"));
    let value = time_ns / scale;
    format!("{value:.*} {unit}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

fn label(measure: Measure, disturbance: Option<Disturbance>) -> Option<String> {
    let label = match measure {
        Measure::Messages => "messages/s",
        Measure::BackgroundMessages if disturbance.is_none() => "flood messages/s",
        Measure::BackgroundMessages => "other messages/s",
        Measure::Disturbances => match disturbance? {
            Disturbance::HugeMessages { .. } => "huge messages",
            Disturbance::Purges { .. } => "purges",
            Disturbance::Compaction { .. } => "messages left behind",
            Disturbance::Reconnects { .. } => "reconnects",
        },
        Measure::Latency(stage, place) => {
            return Some(format!("{} {}", stage.name(), PERCENTILES[place].0));
        }
        Measure::BrokerCpu => "broker CPU/message",
        Measure::HarnessUserCpu | Measure::HarnessSystemCpu => return None,
        Measure::Declares => "declares/s",
        Measure::Operations => "operations/s",
        Measure::ConnectionBytes => "memory/connection",
        Measure::QueueBytes => "memory/queue",
        Measure::IdleCpu => "CPU, of one core",
        Measure::ResidentBytes => "resident memory",
        Measure::HopFactor => "× CPU on one shard",
    };
    Some(label.to_owned())
}

fn cell(measure: Measure, value: f64) -> String {
    match measure {
        Measure::Messages
        | Measure::BackgroundMessages
        | Measure::Disturbances
        | Measure::Declares
        | Measure::Operations => HumanCount(value.round() as u64).to_string(),
        Measure::ConnectionBytes | Measure::QueueBytes => format!("{:.2} KiB", value / 1024.0),
        Measure::IdleCpu => format!("{value:.2}%"),
        Measure::ResidentBytes => format!("{:.1} MiB", value / f64::from(1 << 20)),
        Measure::HopFactor => format!("{value:.2}"),
        _ if value.is_infinite() => "fell behind".to_owned(),
        _ => time(value),
    }
}

impl Report<'_> {
    pub fn table(&self) -> Table {
        let compares = self.plan.compares;
        let names = self.plan.brokers.iter().map(|broker| broker.name.as_str());
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        table.set_header(
            ["scenario", "measure"]
                .into_iter()
                .chain(names)
                .chain(compares.then_some("× best other")),
        );
        for (scenario, runs) in self.plan.scenarios.iter().zip(&self.runs) {
            let mut name = scenario.name.clone();
            let faults = runs.faults();
            let has_failed = faults.iter().any(|faults| faults.any());
            for row in runs.rows() {
                let Some(label) = label(row.measure, scenario.disturbance) else { continue };
                let cells =
                    row.medians.iter().map(|value| value.map(|value| cell(row.measure, value)));
                let ratio = row.ratio.filter(|_| !has_failed).map(|ratio| format!("{ratio:.2}"));
                let cells = cells.chain(compares.then_some(ratio)).map(Option::unwrap_or_default);
                table.add_row([std::mem::take(&mut name), label].into_iter().chain(cells));
            }
            let voids = runs.voids();
            if voids.iter().any(Option::is_some) {
                let cells = voids.iter().map(|void| match void {
                    Some(Void::Refused) => "message refused",
                    Some(Void::Undisturbed) => "none in time",
                    None => "",
                });
                table.add_row(
                    [name.as_str(), "disturbance"]
                        .into_iter()
                        .chain(cells)
                        .chain(compares.then_some("")),
                );
            }
            if has_failed {
                let verdicts =
                    faults.iter().map(|faults| if faults.any() { "FAILED" } else { "passed" });
                table.add_row(
                    ["", "checks"].into_iter().chain(verdicts).chain(compares.then_some("")),
                );
            }
        }
        table
            .column_iter_mut()
            .skip(2)
            .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        table
    }
}
