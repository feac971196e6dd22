//! The message store: one segmented, append-only log per shard for all of its queues.

mod data_dir;
mod disk;
mod error;
mod job;
mod log;
mod types;
mod workers;

pub use data_dir::DataDir;
pub use disk::{Access, BLOCK_BYTES, Disk, DiskFile, OsDisk, Space};
pub use error::{Fault, StoreError};
pub use job::{Done, Job};
pub use log::{Log, move_queue};
pub use types::{LaneId, LogOptions, Outcome, Place, Position, RecoveredLane, Run, Stored, Tally};
pub use workers::Workers;

/// The version of everything in a data folder.
pub const FORMAT: u32 = 1;
