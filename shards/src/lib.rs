//! Leveret's engine: messages, topology, queues, the store and the mesh between shards.
//!
//! It knows no socket and no wire protocol. Front ends drive it with commands and
//! the time, and act on the events that it returns.

pub mod ids;
pub mod message;
pub mod refusal;
pub mod routing;
pub mod store;
pub mod topology;
pub mod value;
