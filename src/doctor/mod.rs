//! `leveret doctor`: whether this host suits a broker with these settings.
//!
//! It binds no port and takes no lock, so it can run beside the broker.

mod disk;
mod network;
mod system;

use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;

use crate::settings::Settings;

#[derive(clap::Args)]
#[command(after_help = "The broker's settings go before `doctor`, or come from variables or \
    --config.\nRun it as the broker's user, and under the broker's limits.\n\n\
    Exit status: 0 if the broker can run, 1 if not, 2 for a bad setting.")]
pub struct Doctor {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    /// Exit with status 1 for a warning too
    #[arg(long)]
    strict: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// The broker runs, but slower or less safely than it could.
    Warning,
    /// The broker cannot start, or cannot take messages.
    Failure,
}

#[derive(Serialize)]
struct Finding {
    status: Status,
    found: String,
    advice: Option<String>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

impl Finding {
    fn ok(found: impl ToString) -> Self {
        Self { status: Status::Ok, found: found.to_string(), advice: None }
    }

    fn failure(found: impl ToString) -> Self {
        Self { status: Status::Failure, ..Self::ok(found) }
    }

    fn warn_if(self, is_amiss: bool, advice: &str) -> Self {
        self.judge(is_amiss, Status::Warning, advice)
    }

    fn fail_if(self, is_amiss: bool, advice: &str) -> Self {
        self.judge(is_amiss, Status::Failure, advice)
    }

    /// The first of the gravest faults counts.
    fn judge(self, is_amiss: bool, status: Status, advice: &str) -> Self {
        match is_amiss && status > self.status {
            true => Self { status, advice: Some(advice.into()), ..self },
            false => self,
        }
    }
}

impl Doctor {
    pub fn run(&self, settings: &Settings) -> ExitCode {
        let findings = [system::check, disk::check, network::check].map(|check| check(settings));
        let checks = findings.into_iter().flatten().map(|(name, finding)| Check { name, finding });
        let checks: Vec<_> = checks.collect();
        let status = checks.iter().map(|it| it.finding.status).max().unwrap_or(Status::Ok);
        let report = match self.json {
            true => format!("{:#}\n", serde_json::json!({ "status": status, "checks": checks })),
            false => checks.iter().map(row).collect(),
        };
        let tolerated = if self.strict { Status::Ok } else { Status::Warning };
        let is_printed = io::stdout().write_all(report.as_bytes()).is_ok();
        if is_printed && status <= tolerated { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

fn row(Check { name, finding }: &Check) -> String {
    let status = match finding.status {
        Status::Ok => "ok",
        Status::Warning => "WARNING",
        Status::Failure => "FAILURE",
    };
    let advice = finding.advice.as_ref().map(|advice| format!("{:25}{advice}\n", ""));
    format!("{status:9}{name:16}{}\n{}", finding.found, advice.unwrap_or_default())
}

/// A value under /proc or /sys, unless this host hides it.
fn kernel_value(path: &str) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}
