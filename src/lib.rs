//! What faces the outside: the command line, settings, listeners, protocols and HTTP.

pub mod access;
mod affinity;
pub mod allowances;
pub mod amqp091;
pub mod amqp10;
pub mod cli;
pub mod client;
pub mod connection;
mod dashboard;
pub mod data_error;
pub mod doctor;
pub mod host;
pub mod http;
pub mod listen;
mod lobby;
pub mod logging;
mod metered;
mod output;
pub mod product;
mod proxy;
pub mod server;
pub mod settings;
pub mod store_command;
pub mod supervisor;
pub mod tls;
