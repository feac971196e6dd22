//! Starts and stops the shards.

use std::net::TcpListener;

use crate::settings::Settings;

#[derive(Debug, thiserror::Error)]
pub enum StartError {}

/// Holds the AMQP port. It runs no shard, so it answers no client.
pub struct Server {
    _listeners: Vec<TcpListener>,
}

impl Server {
    pub fn start(_settings: &Settings, listeners: Vec<TcpListener>) -> Result<Server, StartError> {
        Ok(Server { _listeners: listeners })
    }

    pub fn stop(self) -> Result<(), StartError> {
        Ok(())
    }
}
