//! Real shards and connections on one thread, driven in the order of `server/event_loop/`.
//!
//! Buffers stand in for sockets, file jobs run in line, and the clock moves only when told to, so
//! every run does the same work. `benches/instructions` uses it too.

use std::net::Ipv4Addr;
use std::task::Waker;

use leveret::connection::{Connection, Disposition, Limits};
use leveret::server;
use leveret_shards::ids::ConnectionId;
use leveret_shards::shard::Shard;

pub const START_MS: u64 = 1_800_000_000_000;

pub struct Socket {
    /// `None` once the broker has forgotten it.
    pub connection: Option<Connection>,
    pub shard: usize,
    /// From the client.
    pub input: Vec<u8>,
    /// For the client.
    pub output: Vec<u8>,
    /// The most that one read gives.
    pub read_bytes: usize,
    /// Whether the client has stopped reading.
    pub is_stalled: bool,
    /// Whether the client has gone, after its input.
    pub has_left: bool,
    /// How much of the input the connection has been offered.
    offered_bytes: usize,
    has_deferred: bool,
}

pub struct Driver {
    pub shards: Vec<Shard>,
    /// A connection's id is its place here, plus one.
    pub sockets: Vec<Socket>,
    pub now_ms: u64,
    /// Runs each piece of the work that a real shard would do.
    pub around_work: fn(&mut dyn FnMut()),
    limits: Limits,
    is_active: bool,
}

impl Driver {
    /// The shards must have been opened at [`START_MS`].
    pub fn new(shards: Vec<Shard>, limits: Limits) -> Self {
        let (sockets, now_ms) = (Vec::new(), START_MS);
        Self { shards, sockets, now_ms, around_work: |work| work(), limits, is_active: false }
    }

    /// Returns the socket's place.
    pub fn accept(&mut self, shard: usize) -> usize {
        let (id, from) = (self.sockets.len() as u64 + 1, (Ipv4Addr::LOCALHOST, 0).into());
        let connection = Connection::new(ConnectionId(id), from, self.limits, server::protocol_for);
        self.sockets.push(Socket {
            connection: Some(connection),
            shard,
            input: Vec::new(),
            output: Vec::new(),
            read_bytes: usize::MAX,
            is_stalled: false,
            has_left: false,
            offered_bytes: 0,
            has_deferred: false,
        });
        self.sockets.len() - 1
    }

    /// Gives each shard one turn. Returns whether any had bytes, events or file jobs.
    pub fn turn(&mut self) -> bool {
        for shard in 0..self.shards.len() {
            let here = |socket: &usize| self.sockets[*socket].shard == shard;
            let sockets: Vec<_> = (0..self.sockets.len()).filter(here).collect();
            self.work(|this| this.begin_turn(shard));
            sockets.iter().for_each(|&socket| self.read(socket));
            self.work(|this| this.hand_over(shard));
            sockets.iter().for_each(|&socket| self.attend(socket));
            self.work(|this| this.hand_over(shard));
        }
        std::mem::take(&mut self.is_active)
    }

    /// Acts on a connection, if it is still there, and passes on the events that follow.
    pub fn visit(&mut self, socket: usize, mut act: impl FnMut(&mut Connection, &mut Shard)) {
        self.work(|this| {
            let Socket { connection: Some(connection), shard, .. } = &mut this.sockets[socket]
            else {
                return;
            };
            let shard = *shard;
            act(connection, &mut this.shards[shard]);
            this.is_active = true;
            this.pass_events(shard);
        });
    }

    fn work(&mut self, mut work: impl FnMut(&mut Self)) {
        (self.around_work)(&mut || work(self));
    }

    fn begin_turn(&mut self, shard: usize) {
        self.shards[shard].begin_turn(self.now_ms);
        self.shards[shard].poll_logs().expect("the disk takes the log");
        self.pass_events(shard);
    }

    fn read(&mut self, place: usize) {
        let socket = &mut self.sockets[place];
        if !socket.connection.as_ref().is_some_and(Connection::wants_input) {
            return;
        }
        if !socket.has_deferred {
            let new_bytes = socket.read_bytes.min(socket.input.len() - socket.offered_bytes);
            socket.offered_bytes += new_bytes;
            if new_bytes == 0 && socket.has_left {
                return self.visit(place, Connection::hang_up);
            } else if new_bytes == 0 {
                return;
            }
        }
        let mut input = std::mem::take(&mut socket.input);
        let (mut rest, mut is_starved) = (&input[..socket.offered_bytes], true);
        self.visit(place, |connection, shard| {
            shard.refresh_topology();
            is_starved = connection.receive(&mut rest, shard);
        });
        let socket = &mut self.sockets[place];
        let used_bytes = socket.offered_bytes - rest.len();
        (socket.offered_bytes, socket.has_deferred) = (rest.len(), !is_starved);
        input.drain(..used_bytes);
        socket.input = input;
    }

    /// Writes what a connection has for its client, and does what else it asks for.
    fn attend(&mut self, place: usize) {
        let socket = &mut self.sockets[place];
        let Some(connection) = &mut socket.connection else { return };
        connection.poll_login(Waker::noop(), &mut self.shards[socket.shard]);
        if !connection.output().is_empty() && (socket.has_left || !socket.is_stalled) {
            // This copy would be the kernel's, so it is no part of the work.
            connection.output().slices().for_each(|slice| socket.output.extend_from_slice(&slice));
            let has_left = socket.has_left;
            self.visit(place, |connection, shard| {
                let written = connection.output().slices().map(|slice| slice.len()).sum();
                if has_left {
                    connection.mute()
                } else {
                    connection.advance(written, shard)
                }
                connection.wrote(shard);
            });
        }
        let socket = &mut self.sockets[place];
        match socket.connection.as_ref().map(Connection::disposition) {
            Some(Disposition::Remove) => socket.connection = None,
            Some(Disposition::Move(to)) => {
                socket.shard = to.index();
                self.shards[to.index()].begin_turn(self.now_ms);
                self.visit(place, Connection::arrive);
            }
            _ => {}
        }
    }

    fn pass_events(&mut self, here: usize) {
        while let Some(event) = self.shards[here].poll_event() {
            self.is_active = true;
            let socket = &mut self.sockets[event.to.connection.0 as usize - 1];
            if let Some(connection) = socket.connection.as_mut().filter(|_| socket.shard == here) {
                connection.handle(event, &mut self.shards[here]);
            }
        }
    }

    fn hand_over(&mut self, shard: usize) {
        let shard = &mut self.shards[shard];
        shard.end_turn();
        while let Some((log, job)) = shard.poll_job() {
            self.is_active = true;
            shard.complete(log, job.run());
        }
    }
}
