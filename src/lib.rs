//! What faces the outside: the command line, settings, listeners, protocols and HTTP.

pub mod cli;
pub mod host;
pub mod http;
pub mod listen;
pub mod logging;
pub mod server;
pub mod settings;
