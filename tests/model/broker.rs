//! Real shards and connections on one thread, with buffers for sockets and a simulated disk.
//!
//! A turn follows `server/event_loop/`. The caller says whose turn it is, when file jobs end
//! and what the time is, so the same calls always have the same results.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::task::Waker;
use std::time::Duration;

use fastrand::Rng;
use leveret::access::Access;
use leveret::amqp10::convert::AnyProperties;
use leveret::cli::{self, Invocation};
use leveret::connection::{Connection, Disposition, Limits, TICK};
use leveret::server::{self, protocol_for};
use leveret_shards::command::{ChannelAddress, Command, Notice, Reply};
use leveret_shards::engine::{self, Config, Logs};
use leveret_shards::ids::{ConnectionId, LogId, ShardId, VhostId};
use leveret_shards::mesh::Doorbell;
use leveret_shards::shard::Shard;
use leveret_shards::store::{Done, Job, LogOptions, SimulatedDisk};
use leveret_shards::topology::Topology;

/// What a socket takes before its client reads.
const SOCKET_BYTES: usize = 32 << 10;
const OPERATOR: ConnectionId = ConnectionId(u64::MAX);

/// Users last as long as the process, so all brokers share one guest, who may use the first vhost.
static LIMITS: LazyLock<Limits> = LazyLock::new(|| {
    let Ok(Invocation::Serve(settings)) = cli::parse(vec!["leveret".into()]) else {
        panic!("the default settings are valid");
    };
    let access = Access::open(&topology(1), &settings.access, 1).unwrap();
    access.seed(&settings).unwrap();
    Limits { handshake_timeout: Duration::from_secs(3600), ..server::limits(&settings, access) }
});

fn topology(shards: u16) -> Topology {
    Topology::open(None, shards, &["/".into()], |_| ()).unwrap()
}

#[derive(Debug, Default)]
pub struct Socket {
    pub to_broker: Vec<u8>,
    pub to_client: Vec<u8>,
    /// The broker can still read what has been sent.
    pub is_dropped: bool,
    /// Whether the broker will write nothing more.
    pub is_closed: bool,
    /// `None` once the broker has forgotten it.
    connection: Option<Connection>,
    /// `None` while it is between two shards.
    shard: Option<usize>,
    leftover: Vec<u8>,
    has_deferred: bool,
}

impl Socket {
    pub fn is_forgotten(&self) -> bool {
        self.connection.is_none()
    }

    fn read(&mut self, max_bytes: usize, shard: &mut Shard) {
        let Some(connection) = self.connection.as_mut().filter(|it| it.wants_input()) else {
            return;
        };
        if !self.has_deferred {
            if self.to_broker.is_empty() {
                if self.is_dropped {
                    connection.hang_up(shard);
                }
                return;
            }
            self.leftover.extend(self.to_broker.drain(..max_bytes.min(self.to_broker.len())));
        }
        shard.refresh_topology();
        let mut input = &self.leftover[..];
        self.has_deferred = !connection.receive(&mut input, shard);
        self.leftover = input.to_vec();
    }

    /// Returns whether it wrote anything.
    fn write(&mut self, max_bytes: usize, shard: &mut Shard) -> bool {
        let Some(connection) = &mut self.connection else { return false };
        connection.poll_login(Waker::noop(), shard);
        let room = max_bytes.min(SOCKET_BYTES - self.to_client.len());
        let count = connection.output().len().min(if self.is_dropped { 1 } else { room });
        if count == 0 || self.is_closed {
            return false;
        }
        if self.is_dropped {
            connection.mute();
        } else {
            let end = self.to_client.len() + count;
            for slice in connection.output().slices() {
                self.to_client.extend(&slice[..slice.len().min(end - self.to_client.len())]);
            }
            connection.advance(count, shard);
        }
        connection.wrote(shard);
        true
    }
}

enum Control {
    Adopt(usize),
    Stop,
}

#[derive(Default)]
struct Loop {
    controls: VecDeque<Control>,
    done: Vec<(LogId, Done)>,
    next_sweep_ms: u64,
    is_stopping: bool,
}

pub struct Broker {
    pub topology: Topology,
    pub disk: SimulatedDisk,
    pub shards: Vec<Shard>,
    /// A connection's id is its socket's place.
    pub sockets: Vec<Socket>,
    /// The answers to [`Self::command`].
    pub replies: Vec<Reply>,
    pub now_ms: u64,
    /// Rises with every write to a socket and every file job.
    pub activity: u64,
    pub connection_moves: u64,
    /// Whether sockets take and give only part of what they could.
    pub is_fickle: bool,
    /// Mail waits on these, each from one shard to another.
    pub stalled_lanes: Vec<(usize, usize)>,
    loops: Vec<Loop>,
    jobs: Vec<(usize, LogId, Job)>,
    rng: Rng,
}

impl Broker {
    pub fn open(shards: u16, memory_budget_bytes: usize, mut rng: Rng) -> Self {
        let (topology, now_ms) = (topology(shards), 1 << 40);
        let disk = SimulatedDisk::new(rng.u64(..));
        let logs = Logs {
            disk: Arc::new(disk.clone()),
            dir_of: &|log| PathBuf::from(format!("/log-{}", log.0)),
            options: LogOptions {
                segment_bytes: 256 << 10,
                segment_places: 200,
                reserve_bytes: 4096,
            },
        };
        let doorbells = (0..shards).map(|_| Doorbell::new().0).collect();
        let config = Config { doorbells, memory_budget_bytes, codec: &AnyProperties, now_ms };
        Self {
            shards: engine::open(&topology, &logs, 0, config).unwrap(),
            topology,
            disk,
            sockets: Vec::new(),
            replies: Vec::new(),
            now_ms,
            activity: 0,
            connection_moves: 0,
            is_fickle: false,
            stalled_lanes: Vec::new(),
            loops: (0..shards).map(|_| Loop::default()).collect(),
            jobs: Vec::new(),
            rng,
        }
    }

    /// Returns the socket's place.
    pub fn accept(&mut self, shard: usize) -> usize {
        let (id, address) = (self.sockets.len(), (Ipv4Addr::LOCALHOST, 0).into());
        let connection = Connection::new(ConnectionId(id as u64), address, *LIMITS, protocol_for);
        let (connection, shard) = (Some(connection), Some(shard));
        self.sockets.push(Socket { connection, shard, ..Socket::default() });
        id
    }

    /// Does nothing if the connection is on no shard, or on one that is stopping.
    pub fn visit(&mut self, socket: usize, job: impl FnOnce(&mut Connection, &mut Shard)) {
        if let Socket { connection: Some(connection), shard: Some(at), .. } =
            &mut self.sockets[socket]
            && !self.loops[*at].is_stopping
        {
            self.shards[*at].refresh_topology();
            job(connection, &mut self.shards[*at]);
        }
    }

    /// Sends an operator's command from shard `at`. Returns false if there is no such queue.
    pub fn command(&mut self, at: usize, queue: &str, command: Command) -> bool {
        let shard = &mut self.shards[at];
        shard.refresh_topology();
        let from = ChannelAddress { shard: shard.id(), connection: OPERATOR, channel: 1 };
        let address = shard.topology().queue(VhostId(0), queue.as_bytes()).map(|it| it.address);
        address.map(|queue| shard.send(queue, from, command)).is_ok()
    }

    /// Ends one of the file jobs, if there is any.
    pub fn run_job(&mut self) -> bool {
        if self.jobs.is_empty() {
            return false;
        }
        let (at, log, job) = self.jobs.swap_remove(self.rng.usize(..self.jobs.len()));
        self.loops[at].done.push((log, job.run()));
        self.activity += 1;
        true
    }

    /// Ends every file job, and gives each shard a turn.
    pub fn round(&mut self) {
        while self.run_job() {}
        (0..self.shards.len()).for_each(|at| self.turn(at));
    }

    pub fn turn(&mut self, at: usize) {
        let shard = &mut self.shards[at];
        shard.begin_turn_hearing(self.now_ms, |from| {
            !self.stalled_lanes.contains(&(from.index(), at))
        });
        self.loops[at].done.drain(..).for_each(|(log, done)| shard.complete(log, done));
        shard.poll_logs().unwrap();
        while let Some(control) = self.loops[at].controls.pop_front() {
            self.obey(at, control);
        }
        self.pass_events(at);
        let mut sockets = self.sockets_on(at);
        self.rng.shuffle(&mut sockets);
        for &socket in &sockets {
            let max_bytes = self.some_bytes();
            self.sockets[socket].read(max_bytes, &mut self.shards[at]);
            self.pass_events(at);
        }
        if self.now_ms >= self.loops[at].next_sweep_ms {
            self.loops[at].next_sweep_ms = self.now_ms + TICK.as_millis() as u64;
            self.for_each_connection(at, |connection, shard| _ = connection.tick(shard));
            self.pass_events(at);
        }
        self.hand_over(at);
        sockets.into_iter().for_each(|socket| self.attend(at, socket));
        self.pass_events(at);
        self.hand_over(at);
    }

    pub fn begin_stop(&mut self) {
        self.loops.iter_mut().for_each(|it| it.controls.push_back(Control::Stop));
    }

    pub fn has_stopped(&mut self) -> bool {
        let has_no_clients = self.sockets.iter().all(Socket::is_forgotten);
        let shards = self.shards.iter_mut().zip(&self.loops);
        let stopped =
            shards.map(|(shard, it)| it.is_stopping && has_no_clients && shard.wind_down());
        stopped.filter(|has_stopped| !has_stopped).count() == 0
    }

    pub fn close(self) {
        self.shards.into_iter().for_each(|shard| shard.close().unwrap());
    }

    fn obey(&mut self, at: usize, control: Control) {
        match control {
            Control::Adopt(socket) => {
                self.sockets[socket].shard = Some(at);
                let connection = self.sockets[socket].connection.as_mut().unwrap();
                connection.arrive(&mut self.shards[at]);
                if self.loops[at].is_stopping {
                    connection.stop(&mut self.shards[at]);
                }
                self.connection_moves += 1;
            }
            Control::Stop => {
                self.loops[at].is_stopping = true;
                self.shards[at].begin_stop();
                self.for_each_connection(at, Connection::stop);
            }
        }
    }

    fn attend(&mut self, at: usize, place: usize) {
        let max_bytes = self.some_bytes();
        let socket = &mut self.sockets[place];
        self.activity += u64::from(socket.write(max_bytes, &mut self.shards[at]));
        let connection = socket.connection.as_mut().unwrap();
        match connection.disposition() {
            Disposition::Serve => {}
            Disposition::Finish => socket.is_closed |= connection.output().is_empty(),
            Disposition::HangUp => socket.is_closed = true,
            Disposition::Remove => {
                (socket.connection, socket.shard, socket.is_closed) = (None, None, true);
            }
            Disposition::Move(ShardId(to)) => {
                socket.shard = None;
                self.loops[usize::from(to)].controls.push_back(Control::Adopt(place));
            }
        }
    }

    fn pass_events(&mut self, at: usize) {
        while let Some(event) = self.shards[at].poll_event() {
            if event.to.connection == OPERATOR {
                let Notice::Reply(reply) = event.notice else { panic!("{event:?}") };
                self.replies.push(reply);
                continue;
            }
            let socket = &mut self.sockets[event.to.connection.0 as usize];
            assert_eq!(socket.shard, Some(at), "{event:?} came after its connection had left");
            socket.connection.as_mut().unwrap().handle(event, &mut self.shards[at]);
        }
    }

    fn hand_over(&mut self, at: usize) {
        self.shards[at].end_turn();
        while let Some((log, job)) = self.shards[at].poll_job() {
            self.jobs.push((at, log, job));
        }
    }

    fn sockets_on(&self, at: usize) -> Vec<usize> {
        (0..self.sockets.len()).filter(|&socket| self.sockets[socket].shard == Some(at)).collect()
    }

    fn for_each_connection(&mut self, at: usize, act: fn(&mut Connection, &mut Shard)) {
        for socket in self.sockets_on(at) {
            act(self.sockets[socket].connection.as_mut().unwrap(), &mut self.shards[at]);
        }
    }

    fn some_bytes(&mut self) -> usize {
        if self.is_fickle && self.rng.u8(..4) == 0 { self.rng.usize(1..200) } else { 128 << 10 }
    }
}
