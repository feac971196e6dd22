//! Checking and repairing the logs in a data folder, while no broker runs on it.

mod examine;
mod rebuild;
mod report;
mod walk;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use report::{Damage, Lost, Progress, Report};

use super::files::Folder;
use super::{Access, DataDir, Disk, OsDisk, StoreError};

/// Verifies every log in the data folder `dir`, and changes nothing. It blocks.
pub fn check(dir: &Path, mut progress: impl FnMut(Progress)) -> Result<Report, StoreError> {
    examine_folder(dir, false, &mut progress)
}

/// As [`check`], then makes the damaged logs usable with all that is intact in them.
pub fn repair(dir: &Path, mut progress: impl FnMut(Progress)) -> Result<Report, StoreError> {
    examine_folder(dir, true, &mut progress)
}

fn examine_folder(
    dir: &Path,
    repairs: bool,
    progress: &mut dyn FnMut(Progress),
) -> Result<Report, StoreError> {
    let data = DataDir::open_existing(dir)?;
    let dirs: Vec<_> = data.logs()?.into_iter().map(|log| data.log_dir(log)).collect();
    examine_logs(Arc::new(OsDisk), &dirs, repairs, progress)
}

pub(super) fn examine_logs(
    disk: Arc<dyn Disk>,
    dirs: &[PathBuf],
    repairs: bool,
    progress: &mut dyn FnMut(Progress),
) -> Result<Report, StoreError> {
    let folders: Vec<_> = dirs.iter().map(|dir| Folder::new(disk.clone(), dir)).collect();
    let mut reports = pass(&folders, false, progress)?;
    let is_damaged = |report: &Report| !report.damage.is_empty();
    if repairs && reports.iter().any(is_damaged) {
        let damaged = folders.into_iter().zip(&reports).filter(|(_, report)| is_damaged(report));
        let damaged: Vec<_> = damaged.map(|(folder, _)| folder).collect();
        reports.retain(|report| !is_damaged(report));
        reports.extend(pass(&damaged, true, progress)?);
    }
    Ok(Report {
        intact_messages: reports.iter().map(|report| report.intact_messages).sum(),
        damage: reports.into_iter().flat_map(|report| report.damage).collect(),
    })
}

fn pass(
    folders: &[Folder],
    is_repairing: bool,
    progress: &mut dyn FnMut(Progress),
) -> Result<Vec<Report>, StoreError> {
    let mut state = Progress { is_repairing, done_bytes: 0, total_bytes: 0 };
    for folder in folders {
        for id in folder.segments()? {
            state.total_bytes += folder.open_segment(id, Access::Read)?.size()?;
        }
    }
    progress(state);
    let mut advance = |bytes| {
        state.done_bytes += bytes;
        progress(state);
    };
    let examine = |folder: &Folder| examine::examine(folder.clone(), is_repairing, &mut advance);
    let reports = folders.iter().map(examine).collect::<Result<_, _>>()?;
    // Files that are no part of a log were never read.
    progress(Progress { done_bytes: state.total_bytes, ..state });
    Ok(reports)
}
