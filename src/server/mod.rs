//! Runs the shards: the only part that does network I/O, and the only one that names glommio.

mod acceptor;
mod event_loop;
mod greeter;
mod huge_pages;
mod placement;
mod pressure;
mod promptness;
mod readiness;
mod receive_window;
mod remote;
mod resident;
mod secure;
mod socket;
mod trickle;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use leveret_shards::engine::{self, Config, Logs};
use leveret_shards::ids::{LogId, ShardId};
use leveret_shards::mesh::Doorbell;
use leveret_shards::shard::Shard;
use leveret_shards::store::{DataDir, Disk, LogOptions, OsDisk};
use leveret_shards::topology::Topology;

pub use self::event_loop::protocol_for;
use self::event_loop::{Control, EventLoop};
use self::greeter::Greeters;
use self::huge_pages::HugePages;
use self::placement::Loads;
use self::pressure::Pressure;
pub use self::remote::{Remote, Session, Stopping, Visit};
use crate::access::{Access, AccessError};
use crate::allowances::Seats;
use crate::amqp10::convert::AnyProperties;
use crate::connection::Limits;
use crate::data_error::DataError;
use crate::http::definitions;
use crate::listen::Listener;
use crate::settings::{BareAddress, Settings};

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(transparent)]
    Data(#[from] DataError),
    #[error(transparent)]
    Definitions(#[from] definitions::LoadError),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error("cannot start shard {shard}: {cause}")]
    Shard { shard: u16, cause: String },
    #[error("cannot start a thread for handshakes: {0}; check the limits on threads and files")]
    Greeter(io::Error),
}

/// Milliseconds since 1970, which keep rising evenly even if the system's clock is set.
#[derive(Clone, Copy, Debug)]
struct Clock {
    started: Instant,
    since_1970: Duration,
}

impl Clock {
    fn start() -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { started: Instant::now(), since_1970 }
    }

    fn ms_at(&self, now: Instant) -> u64 {
        (self.since_1970 + (now - self.started)).as_millis() as u64
    }
}

/// What every shard's loop knows.
struct Shared {
    clock: Clock,
    limits: Limits,
    move_connections: bool,
    busy_poll: bool,
    huge_pages: HugePages,
    loads: Loads,
    pressure: Pressure,
    seats: Seats,
    /// On all shards together, and between them.
    connections: AtomicUsize,
    doorbells: Vec<Doorbell>,
    controls: Vec<flume::Sender<Control>>,
}

impl Shared {
    /// If not, new clients wait.
    fn has_seat(&self) -> bool {
        self.connections.load(Ordering::Relaxed) < self.seats.sockets
    }

    fn take_seat(&self) {
        self.connections.fetch_add(1, Ordering::AcqRel);
    }

    fn send(&self, to: ShardId, control: Control) {
        // A shard stops listening only once the broker has no connections left.
        let _ = self.controls[to.index()].send(control);
        self.doorbells[to.index()].ring();
    }
}

pub struct Server {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<Result<(), ServerError>>>,
    greeters: Greeters,
    pub topology: Topology,
    pub remote: Remote,
    pub access: &'static Access,
    /// Holds the lock on the data.
    _data_dir: DataDir,
}

impl Server {
    /// Opens the data and starts the shards. Returns once all of them serve the AMQP `listeners`.
    pub fn start(settings: &Settings, listeners: Vec<Listener>) -> Result<Self, ServerError> {
        let huge_pages = HugePages::hold_back(settings.memory);
        let (direct, greeted): (Vec<_>, Vec<_>) =
            listeners.into_iter().partition(Listener::is_direct);
        let mut sockets = direct.into_iter().flat_map(|listener| listener.sockets);
        let listeners: Vec<_> = settings.shard_cores.iter().map(|_| sockets.next()).collect();
        let data_dir = DataDir::open(&settings.data_dir).map_err(DataError::from)?;
        let (doorbells, bells): (Vec<_>, Vec<_>) =
            listeners.iter().map(|_| Doorbell::new()).unzip();
        let (controls, inboxes): (Vec<_>, Vec<_>) =
            listeners.iter().map(|_| flume::unbounded()).unzip();
        let clock = Clock::start();
        let (topology, shards) =
            open_engine(settings, &data_dir, &doorbells, clock.ms_at(Instant::now()))?;
        topology.limit_memory(settings.memory.topology_bytes());
        let password_threads = shards.len().clamp(2, 4).min(settings.memory.heavy_tasks());
        let access = Access::open(&topology, &settings.access, password_threads)?;
        if let Some(path) = &settings.definitions {
            definitions::load(path, &topology, access, settings.memory)?;
        }
        access.seed(settings)?;
        topology.set_serving(true);
        let shared = Arc::new(Shared {
            clock,
            limits: limits(settings, access),
            move_connections: settings.move_connections,
            busy_poll: settings.busy_poll,
            huge_pages,
            loads: Loads::new(listeners.len()),
            pressure: Pressure::new(
                settings.memory,
                settings.memory_budget_bytes as usize,
                listeners.len(),
            ),
            seats: settings.seats,
            connections: AtomicUsize::new(0),
            doorbells,
            controls,
        });

        let (report, reports) = flume::unbounded();
        let mut threads = Vec::new();
        let parts = shards.into_iter().zip(listeners).zip(bells.into_iter().zip(inboxes));
        for (((shard, listener), (bell, inbox)), &core) in parts.zip(&settings.shard_cores) {
            let (id, shared, report) = (shard.id().0, shared.clone(), report.clone());
            let failed =
                move |cause: io::Error| ServerError::Shard { shard: id, cause: cause.to_string() };
            let run = move || {
                let executor = event_loop::executor(core);
                let _ = report.send((id, executor.as_ref().err().map(ToString::to_string)));
                let Ok(executor) = executor else { return Ok(()) };
                let shard = executor.run(EventLoop::run(shard, listener, bell, inbox, shared));
                Ok(shard.close().map_err(DataError::from)?)
            };
            threads.push(
                thread::Builder::new().name(format!("shard-{id}")).spawn(run).map_err(failed)?,
            );
        }
        for (shard, failure) in reports.iter().take(threads.len()) {
            failure.map_or(Ok(()), |cause| Err(ServerError::Shard { shard, cause }))?;
        }
        let greeters = Greeters::start(greeted, settings, &shared).map_err(ServerError::Greeter)?;
        Ok(Self {
            greeters,
            remote: Remote::new(shared.clone()),
            shared,
            threads,
            topology,
            access,
            _data_dir: data_dir,
        })
    }

    /// Closes every client, and leaves the data ready for a quick start.
    pub fn stop(self) -> Result<(), ServerError> {
        // First, so that no client is sent to a shard that has ended.
        drop(self.greeters);
        self.topology.set_serving(false);
        for shard in (0..).map(ShardId).take(self.threads.len()) {
            self.shared.send(shard, Control::Stop);
        }
        let join = |thread: JoinHandle<_>| thread.join().expect("a panic ends the process");
        let results: Vec<_> = self.threads.into_iter().map(join).collect();
        self.topology.close();
        results.into_iter().collect()
    }
}

pub fn limits(settings: &Settings, access: &'static Access) -> Limits {
    Limits {
        max_message_bytes: settings.max_message_bytes,
        memory: settings.memory,
        max_connections: settings.seats.connections,
        heartbeat_seconds: settings.heartbeat_seconds,
        handshake_timeout: settings.handshake_timeout,
        bare_address_is_topic: settings.bare_address == BareAddress::Topic,
        product: settings.product,
        access,
    }
}

/// Recovers the data, and returns a shard for each doorbell.
pub fn open_engine(
    settings: &Settings,
    data_dir: &DataDir,
    doorbells: &[Doorbell],
    now_ms: u64,
) -> Result<(Topology, Vec<Shard>), DataError> {
    let known_logs = data_dir.logs()?.last().map_or(0, |log| log.0 + 1);
    let path = data_dir.definitions_path();
    // Without it, every stored message would look as if its queue had been deleted.
    if known_logs > 0 && !path.exists() {
        return Err(DataError::MissingDefinitions(path));
    }
    let bells = doorbells.to_vec();
    let wake = move |shard: ShardId| bells[shard.index()].ring();
    // The default virtual host stays away once it has been deleted.
    let vhosts = if path.exists() && settings.vhosts == ["/"] { &[] } else { &*settings.vhosts };
    let topology = Topology::open(Some(&path), doorbells.len() as u16, vhosts, wake)?;
    let homes = topology.queues().into_iter().map(|queue| queue.log);
    if let Some(&log) = data_dir.missing_logs(homes)?.first() {
        return Err(DataError::MissingLog(data_dir.log_dir(log)));
    }
    data_dir.create_logs((0..).map(LogId).take(doorbells.len()))?;
    let logs = Logs {
        disk: Arc::new(OsDisk),
        dir_of: &|log| data_dir.log_dir(log),
        options: LogOptions {
            reserve_bytes: disk_free_min_bytes(settings),
            ..LogOptions::default()
        },
    };
    let config = Config {
        doorbells: doorbells.to_vec(),
        memory_budget_bytes: settings.memory_budget_bytes as usize,
        codec: &AnyProperties,
        now_ms,
    };
    let shards = engine::open(&topology, &logs, known_logs, config)?;
    Ok((topology, shards))
}

/// A fixed default would block publishers for good on a small disk.
pub fn disk_free_min_bytes(settings: &Settings) -> u64 {
    let disk_bytes = OsDisk.space(&settings.data_dir).map_or(u64::MAX, |space| space.total_bytes);
    settings.disk_free_min_bytes.unwrap_or((disk_bytes / 4).min(256 << 20))
}
