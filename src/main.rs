//! The `leveret` binary: reads the command line, then serves or works on the data folder.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{env, io};

use leveret::cli::{self, Invocation};
use leveret::server::Server;
use leveret::settings::Settings;
use leveret::{host, http, listen, logging};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The exit status for a bad flag, variable or settings file.
const USAGE_STATUS: u8 = 2;

fn main() -> ExitCode {
    match cli::parse(env::args_os().collect()) {
        Ok(Invocation::Serve(settings)) => {
            logging::start(settings.log_level, settings.log_format);
            match serve(&settings) {
                Ok(()) => ExitCode::SUCCESS,
                Err(error) => {
                    tracing::error!("{error}");
                    ExitCode::FAILURE
                }
            }
        }
        Ok(Invocation::Store(command, settings)) => {
            logging::start(settings.log_level, settings.log_format);
            command.run(&settings).unwrap_or_else(|error| {
                eprintln!("error: {error}");
                ExitCode::FAILURE
            })
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(USAGE_STATUS)
        }
    }
}

fn serve(settings: &Settings) -> Result<(), Box<dyn std::error::Error>> {
    let stopping = Arc::new(AtomicBool::new(false));
    let mut signals = catch_stop_signals(&stopping)?;
    let shards = settings.shard_cores.len();

    host::prepare(shards)?;
    let amqp_listeners = listen::bind_shards(settings.amqp_listen, shards)?;
    let http_listener = listen::bind_http(settings.http_listen)?;
    let amqp = amqp_listeners[0].local_addr()?;
    let http = http_listener.local_addr()?;

    let server = Server::start(settings, amqp_listeners)?;
    let api = http::Api {
        settings: settings.clone(),
        topology: server.topology.clone(),
        remote: server.remote.clone(),
        stopping,
    };
    http::start(http_listener, api)?;
    tracing::info!(
        %amqp,
        %http,
        shards,
        cores = ?settings.shard_cores,
        data_dir = ?settings.data_dir,
        version = env!("CARGO_PKG_VERSION"),
        "ready"
    );

    let signal = signals.forever().next().and_then(low_level::signal_name);
    tracing::info!(signal, "stopping");
    server.stop()?;
    tracing::info!("stopped");
    Ok(())
}

/// The first SIGTERM or SIGINT sets `stopping` and is queued; the second ends the process at once.
fn catch_stop_signals(stopping: &Arc<AtomicBool>) -> io::Result<Signals> {
    const STOP_SIGNALS: [i32; 2] = [SIGTERM, SIGINT];
    let signals = Signals::new(STOP_SIGNALS)?;
    for signal in STOP_SIGNALS {
        // Handlers run in this order, so the exit sees the flag as the signal before left it.
        flag::register_conditional_shutdown(signal, 128 + signal, Arc::clone(stopping))?;
        flag::register(signal, Arc::clone(stopping))?;
    }
    Ok(signals)
}
