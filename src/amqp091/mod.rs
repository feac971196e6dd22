//! The AMQP 0-9-1 front end. It does no I/O: a [`Connection`] takes bytes and the engine's
//! events, drives the engine, and leaves bytes to write.

mod channel;
pub mod codec;
mod connection;
mod exception;
mod peer;

pub use codec::properties::BasicProperties;
pub use connection::{Connection, Disposition, TICK};
pub use peer::Limits;
