//! What goes on beside the quiet queue in the `fairness` group.

use std::time::Duration;

use serde::Serialize;

use super::Name;
use crate::load::Load;

/// Each has a backlog of its own.
pub const PURGES: usize = 4;
/// One message stays for this many that pass.
const PASSING_PER_KEPT: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Disturbance {
    HugeMessages { size_bytes: u32 },
    Purges { messages_each: u32 },
    Compaction { passing_per_second: u32 },
    Reconnects { clients: u32 },
}

impl Disturbance {
    /// `size` takes the place of the one number that it has.
    pub fn of(name: Name, size: Option<u32>) -> Option<Self> {
        Some(match name {
            Name::Quiet100Mib => Self::HugeMessages { size_bytes: size.unwrap_or(100 << 20) },
            Name::QuietPurge => Self::Purges { messages_each: size.unwrap_or(500_000) },
            Name::QuietCompaction => Self::Compaction { passing_per_second: size.unwrap_or(8_000) },
            Name::QuietReconnect => Self::Reconnects { clients: size.unwrap_or(10_000) },
            _ => return None,
        })
    }

    /// The traffic that runs beside the quiet load. The messages of the last are the disturbances that count.
    pub fn background(self) -> Vec<Load> {
        match self {
            Self::HugeMessages { size_bytes } => {
                vec![Load { size_bytes, window: Some(1), ..Load::default() }]
            }
            Self::Compaction { passing_per_second } => {
                let stored = |rate| Load {
                    // RabbitMQ's classic queues share their files only for bodies above 4 KiB.
                    size_bytes: 8 << 10,
                    persistent: true,
                    confirms: 1_000,
                    rate: Some(rate),
                    ..Load::default()
                };
                let rate = u64::from(passing_per_second);
                vec![
                    Load { prefetch: 1_000, ack_every: 100, ..stored(rate) },
                    Load { consumers: 0, ..stored(rate / PASSING_PER_KEPT) },
                ]
            }
            Self::Purges { .. } | Self::Reconnects { .. } => Vec::new(),
        }
    }

    /// How much longer than usual it takes to get going.
    pub fn lead_in(self) -> Duration {
        match self {
            // A file must fill up and stay sparse for a few seconds before it is compacted.
            Self::Compaction { .. } => Duration::from_secs(5),
            _ => Duration::ZERO,
        }
    }
}
