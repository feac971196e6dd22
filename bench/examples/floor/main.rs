//! The floor: about the best that glommio and this host allow. docs/bench.md says how to measure it.

mod answers;
mod relay;

use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result};
use clap::Parser;

/// Copies one publisher's frames to one consumer, with no queue between them.
#[derive(Parser)]
struct Cli {
    /// The port on 127.0.0.1; 0 picks a free one
    port: u16,
}

fn main() -> Result<()> {
    let port = Cli::parse().port;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on port {port}"))?;
    println!("amqp://{}", listener.local_addr()?);
    Ok(relay::run(listener)?)
}
