//! The `leveret` binary: reads the command line, then serves or works on the data folder.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{env, io};

use leveret::allowances::Seats;
use leveret::cli::{self, Invocation};
use leveret::client;
use leveret::server::Server;
use leveret::settings::{Service, Settings};
use leveret::tls::{Reloader, Tls};
use leveret::{host, http, listen, logging, supervisor};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The exit status for a bad flag, variable or settings file.
const USAGE_STATUS: u8 = 2;

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().collect();
    if client::is_meant(&arguments) {
        return client::run(&arguments);
    }
    match cli::parse(arguments) {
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
        Ok(Invocation::Doctor(doctor, settings)) => doctor.run(&settings),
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
    if shards > Seats::shards(host::max_files()) {
        tracing::warn!(
            "with {shards} shards, {} open files allow only {} connections; raise `ulimit -Hn`",
            host::max_files(),
            settings.seats.connections
        );
    }
    let tls = settings.transport.tls.as_ref().map(Tls::load).transpose()?;
    let listeners = listen::bind_all(&settings.transport, tls.as_ref(), settings.memory, shards)?;
    let mut settings = settings.clone();
    for (listen, listener) in settings.transport.listeners.iter_mut().zip(&listeners) {
        listen.address = listener.address;
    }
    let settings = &settings;
    let (amqp_listeners, http_listeners) =
        listeners.into_iter().partition(|it| it.service.is_amqp());

    let server = Server::start(settings, amqp_listeners)?;
    let api = http::Api {
        settings: settings.clone(),
        topology: server.topology.clone(),
        remote: server.remote.clone(),
        watch: http::watch::Watch::new(&server.remote),
        tls: tls.clone(),
        access: server.access,
        sessions: Default::default(),
        moving: Default::default(),
        stopping,
    };
    let http = http::start(http_listeners, api)?;
    let certificates = tls.map(Tls::watch).transpose()?;
    let address = |service| settings.transport.address(service).map(tracing::field::display);
    tracing::info!(
        amqp = address(Service::Amqp),
        amqps = address(Service::Amqps),
        http = address(Service::Http),
        https = address(Service::Https),
        shards,
        cores = ?settings.shard_cores,
        data_dir = ?settings.data_dir,
        version = env!("CARGO_PKG_VERSION"),
        "ready"
    );
    supervisor::ready();

    let signal = await_stop(&mut signals, certificates.as_ref());
    supervisor::stopping();
    tracing::info!(signal, "stopping");
    let _moves = http.hold_moves();
    server.stop()?;
    tracing::info!("stopped");
    Ok(())
}

/// Returns the name of the signal that stops the broker. Until then, SIGHUP reloads certificates.
fn await_stop(signals: &mut Signals, certificates: Option<&Reloader>) -> Option<&'static str> {
    for signal in signals.forever() {
        match (signal, certificates) {
            (SIGHUP, Some(certificates)) => certificates.reload(),
            (SIGHUP, None) => tracing::info!("SIGHUP reloads TLS certificates, and there are none"),
            _ => return low_level::signal_name(signal),
        }
    }
    None
}

/// The first SIGTERM or SIGINT sets `stopping` and is queued; the second ends the process at once.
fn catch_stop_signals(stopping: &Arc<AtomicBool>) -> io::Result<Signals> {
    const STOP_SIGNALS: [i32; 2] = [SIGTERM, SIGINT];
    let signals = Signals::new(STOP_SIGNALS)?;
    signals.add_signal(SIGHUP)?;
    for signal in STOP_SIGNALS {
        // Handlers run in this order, so the exit sees the flag as the signal before left it.
        flag::register_conditional_shutdown(signal, 128 + signal, Arc::clone(stopping))?;
        flag::register(signal, Arc::clone(stopping))?;
    }
    Ok(signals)
}
