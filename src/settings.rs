//! The broker's settings.
//!
//! Each is declared once, as a field of [`Options`], which makes it a flag; [`sources`] derives
//! its variable and its key in the settings file. [`Settings`] holds the result, with every
//! default filled in and every value checked.

mod cores;
pub mod sources;
mod transport;
pub(crate) mod values;

use std::path::PathBuf;
use std::time::Duration;

use clap::ArgAction;

use self::transport::TransportOptions;
pub use self::transport::{ClientDemand, ClientName, Listen, Service, TlsSettings, Transport};
use crate::access::AccessSettings;
use crate::allowances::{Memory, Seats};
use crate::logging::{LogFormat, LogLevel};
use crate::product::Product;
use crate::{host, listen};

pub const MAX_SHARDS: usize = 256;
pub const MAX_MESSAGE_BYTES: u64 = 128 << 20;

#[derive(Clone, Debug)]
pub struct Settings {
    pub transport: Transport,
    pub access: AccessSettings,
    pub data_dir: PathBuf,
    /// The core of each shard: from 1 to [`MAX_SHARDS`] entries. Shards may share a core.
    pub shard_cores: Vec<usize>,
    /// At least one, and no name twice.
    pub vhosts: Vec<String>,
    pub definitions: Option<PathBuf>,
    /// What the process may use.
    pub memory: Memory,
    pub seats: Seats,
    /// For all shards together: what messages may hold in memory before they are paged out.
    pub memory_budget_bytes: u64,
    /// Publishers are blocked while the disk has less room than this. The default depends on the disk.
    pub disk_free_min_bytes: Option<u64>,
    pub max_message_bytes: u64,
    /// What the broker proposes; 0 proposes none.
    pub heartbeat_seconds: u16,
    pub handshake_timeout: Duration,
    /// Whether a connection moves to the shard of its queues.
    pub move_connections: bool,
    /// Whether a shard stays awake for an answer that is about to come.
    pub busy_poll: bool,
    pub bare_address: BareAddress,
    pub product: Product,
    pub log_level: LogLevel,
    pub log_format: LogFormat,
}

/// What an AMQP 1.0 address names if nothing in it or around it tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum BareAddress {
    Queue,
    Topic,
}

/// The settings as the user gave them.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    transport: TransportOptions,

    #[command(flatten)]
    access: AccessSettings,

    /// Where the broker keeps its data [default: leveret in the user's data folder]
    #[arg(long, value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,

    /// How many shards to run [default: one for each core that the process may use]
    #[arg(long, value_name = "N", value_parser = values::shard_count)]
    shards: Option<usize>,

    /// The cores to pin shards to, such as 0-3,8 [default: those that the process may use]
    #[arg(long, value_name = "LIST", value_delimiter = ',', action = ArgAction::Set)]
    #[arg(value_parser = cores::parse_range)]
    cores: Vec<cores::CoreRange>,

    /// Virtual hosts to create if they are missing, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', action = ArgAction::Set)]
    #[arg(default_value = "/", value_parser = values::vhost)]
    vhosts: Vec<String>,

    /// A definitions file, such as RabbitMQ exports, to import at every start
    #[arg(long, value_name = "FILE")]
    definitions: Option<PathBuf>,

    /// The memory that the broker sizes its allowances by [default: the host's or cgroup's]
    #[arg(long, value_name = "SIZE", value_parser = values::memory_limit)]
    memory_limit: Option<u64>,

    /// Memory that messages may hold before they are paged out [default: a quarter of the limit]
    #[arg(long, value_name = "SIZE", value_parser = values::memory_budget)]
    memory_budget: Option<u64>,

    /// Publishers are blocked while the disk has less room than this [default: 256MiB, or a quarter
    /// of the disk if that is less]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    disk_free_min: Option<u64>,

    /// The largest message body, at most 128MiB [default: that, or a 16th of the memory limit if
    /// that is less]
    #[arg(long, value_name = "SIZE", value_parser = values::message_size)]
    max_message_size: Option<u64>,

    /// The heartbeat timeout proposed to clients; 0 proposes none
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = values::heartbeat)]
    heartbeat: u16,

    /// How long a client may take to open its connection
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = values::timeout)]
    handshake_timeout: Duration,

    /// Move a connection to the shard of the queues that it uses most
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set)]
    move_connections: bool,

    /// Poll for clients that answer or write within microseconds, instead of sleeping
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set)]
    busy_poll: bool,

    /// What an AMQP 1.0 address such as orders.created names, unless the client says
    #[arg(long, value_name = "KIND", default_value = "queue", ignore_case = true)]
    bare_address: BareAddress,

    /// Whose name and version to give to clients, for tools that insist on RabbitMQ's
    #[arg(long, value_name = "PRODUCT", default_value = "leveret", ignore_case = true)]
    advertise: Product,

    /// The least severe events to log
    #[arg(long, value_name = "LEVEL", default_value = "info", ignore_case = true)]
    log_level: LogLevel,

    /// The form of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
}

/// Each of these displays as one line.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("{0}")]
    Flag(String),
    #[error("variable {name}: {problem}")]
    Variable { name: String, problem: String },
    #[error("cannot read the settings file {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("settings file {path:?}, line {line}: {problem}")]
    File { path: PathBuf, line: usize, problem: String },
    #[error("this user has no data folder; name one with --data-dir")]
    NoDataDir,
    #[error(
        "cannot tell which cores this process may use; check that sched_getaffinity is allowed"
    )]
    NoAffinity,
    #[error("--cores names core {core}, but this process may only use {allowed:?}")]
    CoreNotAllowed { core: usize, allowed: Vec<usize> },
    #[error("cannot tell how much memory this host has; set --memory-limit")]
    NoMemorySize,
}

impl Options {
    /// Fills in the defaults that depend on the host.
    pub fn resolve(mut self) -> Result<Settings, SettingsError> {
        let data_dir = self.data_dir.or_else(|| Some(dirs::data_dir()?.join("leveret")));
        let memory_bytes = self.memory_limit.or_else(host::memory_bytes);
        let memory = Memory(memory_bytes.ok_or(SettingsError::NoMemorySize)? as usize);
        let mut usable = host::usable_cores().ok_or(SettingsError::NoAffinity)?;
        usable.quota = usable.quota.min(memory.shards()).min(Seats::shards(host::max_files()));
        let transport = self.transport.resolve()?;
        let shard_cores = cores::place_shards(self.shards, &self.cores, &usable)?;
        self.vhosts.sort();
        self.vhosts.dedup();
        Ok(Settings {
            seats: listen::seats(&transport, memory, shard_cores.len()),
            transport,
            access: self.access,
            data_dir: data_dir.ok_or(SettingsError::NoDataDir)?,
            shard_cores,
            vhosts: self.vhosts,
            definitions: self.definitions,
            memory,
            memory_budget_bytes: self.memory_budget.unwrap_or(memory.budget_bytes() as u64),
            disk_free_min_bytes: self.disk_free_min,
            max_message_bytes: self.max_message_size.unwrap_or(memory.message_bytes() as u64),
            heartbeat_seconds: self.heartbeat,
            handshake_timeout: self.handshake_timeout,
            move_connections: self.move_connections,
            busy_poll: self.busy_poll,
            bare_address: self.bare_address,
            product: self.advertise,
            log_level: self.log_level,
            log_format: self.log_format,
        })
    }
}
