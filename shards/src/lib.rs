//! Leveret's engine: messages, topology, queues, the store and the mesh between shards.
//!
//! It knows no socket and no wire protocol. Front ends drive it with commands and
//! the time, and act on the events that it returns.

pub mod command;
pub mod counters;
pub mod credit;
pub mod engine;
pub mod ids;
pub mod ledger;
pub mod mesh;
pub mod message;
pub mod publisher;
mod queue;
mod rebalance;
pub mod refusal;
pub mod routing;
pub mod shard;
mod shared_bytes;
#[cfg(test)]
mod simulation;
pub mod slices;
pub mod store;
pub mod topology;
pub mod value;

pub use queue::lanes;
