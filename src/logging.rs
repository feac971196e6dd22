//! The log: one event a line on standard error, as text or JSON.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal};
use std::{panic, process, thread};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Starts the log, and from then on logs any panic and aborts. Call it once.
pub fn start(level: LogLevel, format: LogFormat) {
    let level = match level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Trace => LevelFilter::TRACE,
    };
    // glommio warns, over several lines, when it cannot register buffers that we never use.
    let filter = Targets::new().with_default(level).with_target("glommio", LevelFilter::ERROR);
    // Reporting a failed write would panic, and a closed log must not stop the broker.
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .with_target(false);
    let lines = match format {
        LogFormat::Text if io::stderr().is_terminal() => lines.boxed(),
        LogFormat::Text => lines.with_ansi(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
    panic::set_hook(Box::new(log_and_abort));
}

/// A panic would otherwise end one thread only, and the broker must not run with a shard missing.
fn log_and_abort(panic: &panic::PanicHookInfo) {
    let backtrace = Backtrace::capture();
    let captured = backtrace.status() == BacktraceStatus::Captured;
    tracing::error!(
        thread = thread::current().name(),
        at = panic.location().map(tracing::field::display),
        cause = panic.payload_as_str(),
        backtrace = captured.then(|| tracing::field::display(&backtrace)),
        "aborting on a bug in Leveret"
    );
    process::abort();
}
