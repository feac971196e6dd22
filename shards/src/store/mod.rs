//! The message store: one segmented, append-only log per shard for all of its queues.
//!
//! `docs/storage.md` gives the format. A [`Log`] lives on its shard and never
//! blocks; [`Workers`] run its jobs on threads that do.

mod catalog;
mod commit;
mod data_dir;
mod disk;
mod error;
mod files;
#[doc(hidden)]
pub mod format;
mod job;
mod log;
mod read;
mod recovery;
mod repair;
#[cfg(test)]
mod tests;
mod transfer;
mod types;
mod upkeep;
mod workers;

pub use data_dir::DataDir;
pub use disk::{Access, BLOCK_BYTES, Disk, DiskFile, OsDisk, Space};
#[doc(hidden)]
pub use disk::{Mishap, SimulatedDisk};
pub use error::{Fault, StoreError};
pub use job::{Done, Job};
pub use log::Log;
pub use recovery::Survey;
pub use repair::{Damage, Lost, Progress, Report, check, repair};
pub use transfer::{merge_lane, move_queue};
pub use types::{
    LaneId, LogOptions, Outcome, Place, Position, RecoveredLane, Run, Shortage, Stored, Tally,
};
pub use workers::Workers;

/// The version of everything in a data folder.
pub const FORMAT: u32 = 1;
