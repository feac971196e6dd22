//! `leveret store check` and `leveret store repair`, which work while no broker runs.
//!
//! The report goes to standard output, and progress to standard error if that is a terminal.

mod definitions;
mod report;

use std::io::{self, Write};
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use leveret_shards::store::{self, DataDir, Progress};

use self::report::Findings;
use crate::data_error::DataError;
use crate::settings::Settings;

/// `check` found damage.
const DAMAGED_STATUS: u8 = 3;
/// `repair` made the folder usable, but something is or may be lost.
const LOSS_STATUS: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::Subcommand)]
pub enum StoreCommand {
    /// Verify all stored data and report any damage, changing nothing
    #[command(after_help = "Exit status: 0 if all is intact, 3 if there is damage, 1 on failure.")]
    Check,
    /// Save all that is intact, report what is lost, and keep a copy of each damaged file
    #[command(after_help = "Exit status: 0 if nothing is lost, 4 if something is, 1 on failure.")]
    Repair,
}

impl StoreCommand {
    pub fn run(self, settings: &Settings) -> Result<ExitCode, DataError> {
        let findings = self.examine(settings)?;
        // A reader that has gone, such as `head`, does not change what was found.
        let _ = write!(io::stdout().lock(), "{findings}");
        Ok(match self {
            Self::Check if findings.has_damage() => DAMAGED_STATUS.into(),
            Self::Repair if findings.has_losses() => LOSS_STATUS.into(),
            _ => ExitCode::SUCCESS,
        })
    }

    fn examine(self, settings: &Settings) -> Result<Findings, DataError> {
        let path = &settings.data_dir;
        let mut definitions = definitions::read(&DataDir::open_existing(path)?)?;
        let logs = match self {
            Self::Check => store::check(path, progress_bar()),
            Self::Repair => store::repair(path, progress_bar()),
        }?;
        // Only now are the logs fit to be opened, which tells what queues there were.
        let data_dir = DataDir::open_existing(path)?;
        definitions.compare_with_logs(&data_dir)?;
        if self == Self::Repair {
            definitions.repair(&data_dir, &settings.vhosts[0])?;
        }
        let missing = data_dir.missing_logs(definitions.queues.values().map(|queue| queue.log))?;
        if self == Self::Repair {
            data_dir.create_logs(missing.iter().copied())?;
        }
        let missing_logs = missing.into_iter().map(|log| (log, data_dir.log_dir(log))).collect();
        Ok(Findings { command: self, definitions, logs, missing_logs })
    }
}

fn progress_bar() -> impl FnMut(Progress) {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes} of {total_bytes}, {eta}");
    let bar = ProgressBar::no_length()
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    move |progress| {
        bar.set_message(if progress.is_repairing { "repairing" } else { "checking" });
        bar.set_length(progress.total_bytes);
        bar.set_position(progress.done_bytes);
    }
}
