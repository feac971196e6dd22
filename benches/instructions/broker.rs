//! Real shards and connections on one thread, driven in the order of `server/event_loop.rs`.
//!
//! Buffers stand in for sockets, file jobs run in line, and the clock moves only when told to, so every run does the
//! same work.

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::task::Waker;

use anyhow::{Result, bail};
use leveret::access::Access;
use leveret::cli::{self, Invocation};
use leveret::connection::{Connection, Limits};
use leveret::server;
use leveret_shards::ids::ConnectionId;
use leveret_shards::mesh::Doorbell;
use leveret_shards::shard::Shard;
use leveret_shards::store::DataDir;
use tempfile::TempDir;

pub const COUNTED_SYMBOL: &str = "leveret_counted";
const START_MS: u64 = 1_800_000_000_000;

/// Callgrind counts only what runs inside this.
// SAFETY: nothing else has this name.
#[unsafe(no_mangle)]
#[inline(never)]
fn leveret_counted(work: &mut dyn FnMut()) {
    work();
    // Keeps the call from becoming a jump.
    black_box(());
}

pub struct Socket {
    connection: Connection,
    shard: usize,
    /// From the client.
    pub input: Vec<u8>,
    /// For the client.
    pub output: Vec<u8>,
}

pub struct Broker {
    shards: Vec<Shard>,
    bells: Vec<flume::Receiver<()>>,
    /// A connection's id is its place here, plus one.
    pub sockets: Vec<Socket>,
    limits: Limits,
    pub now_ms: u64,
    pub is_counted: bool,
    _data: (DataDir, TempDir),
}

impl Broker {
    pub fn open(shards: usize) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let arguments =
            vec!["leveret".into(), "--data-dir".into(), folder.path().join("data").into()];
        let Invocation::Serve(settings) = cli::parse(arguments)? else { bail!("no settings") };
        let data_dir = DataDir::open(&settings.data_dir)?;
        let (doorbells, bells): (Vec<_>, Vec<_>) = (0..shards).map(|_| Doorbell::new()).unzip();
        let (topology, shards) = server::open_engine(&settings, &data_dir, &doorbells, START_MS)?;
        let access = Access::open(&topology, &settings.access, shards.len())?;
        access.seed(&settings)?;
        Ok(Self {
            shards,
            bells,
            sockets: Vec::new(),
            limits: server::limits(&settings, access),
            now_ms: START_MS,
            is_counted: false,
            _data: (data_dir, folder),
        })
    }

    /// Returns the socket's place.
    pub fn accept(&mut self, shard: usize) -> usize {
        let id = ConnectionId(self.sockets.len() as u64 + 1);
        let connection =
            Connection::new(id, (Ipv4Addr::LOCALHOST, 0).into(), self.limits, server::protocol_for);
        self.sockets.push(Socket { connection, shard, input: Vec::new(), output: Vec::new() });
        self.sockets.len() - 1
    }

    /// Gives each shard one turn.
    pub fn turn(&mut self) {
        for shard in 0..self.shards.len() {
            let here = |socket: &usize| self.sockets[*socket].shard == shard;
            let sockets: Vec<_> = (0..self.sockets.len()).filter(here).collect();
            self.work(|this| this.begin_turn(shard));
            sockets.iter().for_each(|&socket| self.read(socket));
            self.work(|this| this.hand_over(shard));
            sockets.iter().for_each(|&socket| self.write(socket));
            self.work(|this| this.hand_over(shard));
        }
    }

    fn work(&mut self, mut work: impl FnMut(&mut Self)) {
        if self.is_counted { leveret_counted(&mut || work(self)) } else { work(self) }
    }

    fn begin_turn(&mut self, shard: usize) {
        let _ = self.bells[shard].try_recv();
        self.shards[shard].begin_turn(self.now_ms);
        self.shards[shard].poll_logs().expect("the temporary folder takes the log");
        self.pass_events(shard);
    }

    fn read(&mut self, socket: usize) {
        let Socket { connection, input, shard, .. } = &self.sockets[socket];
        if input.is_empty() || !connection.wants_input() {
            return;
        }
        let (shard, mut used) = (*shard, 0);
        self.work(|this| {
            let Socket { connection, input, .. } = &mut this.sockets[socket];
            let mut rest = input.as_slice();
            this.shards[shard].refresh_topology();
            connection.receive(&mut rest, &mut this.shards[shard]);
            used = input.len() - rest.len();
            this.pass_events(shard);
        });
        self.sockets[socket].input.drain(..used);
    }

    fn write(&mut self, socket: usize) {
        let Socket { connection, output, shard, .. } = &mut self.sockets[socket];
        let shard = *shard;
        connection.poll_login(Waker::noop(), &mut self.shards[shard]);
        // This copy would be the kernel's, so it is not counted.
        connection.output().slices().for_each(|slice| output.extend_from_slice(&slice));
        if connection.output().is_empty() {
            return;
        }
        self.work(|this| {
            let connection = &mut this.sockets[socket].connection;
            let written = connection.output().slices().map(|slice| slice.len()).sum();
            connection.advance(written, &mut this.shards[shard]);
            connection.wrote(&mut this.shards[shard]);
            this.pass_events(shard);
        });
    }

    fn pass_events(&mut self, shard: usize) {
        let shard = &mut self.shards[shard];
        while let Some(event) = shard.poll_event() {
            self.sockets[event.to.connection.0 as usize - 1].connection.handle(event, shard);
        }
    }

    fn hand_over(&mut self, shard: usize) {
        let shard = &mut self.shards[shard];
        shard.end_turn();
        while let Some((log, job)) = shard.poll_job() {
            shard.complete(log, job.run());
        }
    }
}
