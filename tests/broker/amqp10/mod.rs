//! AMQP 1.0, through fe2o3-amqp and through a bare socket.

mod addresses;
pub mod client;
mod connections;
mod conversion;
mod flow;
pub mod management;
mod outcomes;
pub mod raw;
mod subscriptions;
