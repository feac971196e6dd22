//! The AMQP 1.0 front end. It does no I/O: it takes bytes and the engine's events, drives the
//! engine, and leaves bytes to write.

pub mod address;
pub mod codec;
mod connection;
pub mod convert;
mod fault;
mod link;
mod session;

pub use connection::Amqp10;
