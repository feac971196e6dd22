//! The AMQP 0-9-1 front end. It does no I/O: it takes bytes and the engine's
//! events, drives the engine, and leaves bytes to write.

pub mod admission;
mod channel;
pub mod codec;
mod connection;
mod exception;
mod scope;

pub use codec::properties::BasicProperties;
pub use connection::Amqp091;
