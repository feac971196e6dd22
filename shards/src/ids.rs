//! The names by which shards refer to each other's state. No id is ever reused.

use serde::{Deserialize, Serialize};

/// A shard's place among those of this run, from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ShardId(pub u16);

impl ShardId {
    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0)
    }
}

/// A message log. Logs outlive a run, so a shard may host several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogId(pub u16);

impl LogId {
    /// The shard that hosts this log when there are `shards` of them.
    pub fn host(self, shards: u16) -> ShardId {
        ShardId(self.0 % shards)
    }
}

/// A deleted one's number may come back after a restart, when nothing holds it any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VhostId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueueId(pub u64);

/// Where to send a queue's commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct QueueAddress {
    pub shard: ShardId,
    pub id: QueueId,
}

/// A client connection of any protocol. It keeps its id when it moves to another shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ConnectionId(pub u64);
