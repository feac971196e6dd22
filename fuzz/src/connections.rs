//! Two clients' bytes through real connections and shards, on a simulated disk.
//!
//! The broker starts with the durable queue `q`, whose dead letters go to `amq.fanout`. A *witness*
//! of the other protocol puts messages there, and consumes `w`, which is bound to `amq.fanout` and
//! `amq.topic`. Whatever the clients do, it must be served to the end.
//!
//! A script's first step is its [`options`]. Each later one is an [`action`] and its bytes.

use std::sync::{Arc, LazyLock};

use leveret::access::Access;
use leveret::amqp10::convert::AnyProperties;
use leveret::cli::{self, Invocation};
use leveret::connection::{FRAME_MAX, Limits, TICK};
use leveret::server;
use leveret_shards::engine::{self, Config, Logs};
use leveret_shards::ids::ShardId;
use leveret_shards::mesh::Doorbell;
use leveret_shards::store::SimulatedDisk;
use leveret_shards::topology::{Binding, Destination, Edit, QueueDeclaration, Request, Topology};
use leveret_shards::value::{Table, Value};

use crate::driver::{Driver, START_MS};
use crate::memory::{self, VALUE_GROWTH};
use crate::output::Reading;
use crate::script::{Script, expand, expand_by};
use crate::{log, seeds};

pub mod options {
    pub const TWO_SHARDS: u8 = 1;
    /// Makes queues page their messages out.
    pub const LITTLE_MEMORY: u8 = 2;
    /// For the first client and the witness.
    pub const SMALL_FRAMES: u8 = 4;
}

pub mod action {
    /// A channel and a frame's payload: a method, in 0-9-1. Any unknown action is this one too.
    pub const FRAME: u8 = 0;
    /// In 0-9-1, a channel, properties after their size, and a body. In 1.0, a SASL frame.
    pub const CONTENT: u8 = 8;
    pub const RAW: u8 = 9;
    /// Lets ten times the square of a number pass, in milliseconds.
    pub const WAIT: u8 = 10;
    pub const MOVE: u8 = 11;
    /// Drops the socket, and connects again.
    pub const RECONNECT: u8 = 12;
    /// Stops reading, or goes on.
    pub const STALL: u8 = 13;
    pub const FORCE_CLOSE: u8 = 14;
    /// Sets how many bytes one read gives.
    pub const TRICKLE: u8 = 15;
    /// Added to an action, for the second client.
    pub const SECOND: u8 = 0x10;
    /// Added to an action, so that the broker does not run before the next.
    pub const HASTY: u8 = 0x20;
}

/// More than the largest frame.
const MAX_REPEATED_BYTES: usize = 192 << 10;
const MAX_STEPS: usize = 256;
const MAX_SOCKETS: usize = 8;
/// With the clock stopped, nothing has this much to do.
const MAX_TURNS: usize = 20_000;
/// Longer than a handshake may take, and far shorter than a close that is stuck.
const MAX_PARTING_TICKS: usize = 60;
/// For the logs' buffers and files, and for what each queue and link takes.
const BASE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Amqp091,
    Amqp10,
}

/// Users outlive the process's brokers, whose virtual host always has the same id.
static LIMITS: LazyLock<Limits> = LazyLock::new(|| {
    let arguments = ["leveret", "--anonymous-user", "guest"].map(Into::into);
    let Ok(Invocation::Serve(settings)) = cli::parse(arguments.into()) else {
        panic!("the environment holds bad settings");
    };
    let access = Access::open(&topology(1), &settings.access, 1).unwrap();
    access.seed(&settings).unwrap();
    Limits { heartbeat_seconds: 0, ..server::limits(&settings, access) }
});

pub fn converse(protocol: Protocol, input: &[u8]) {
    run(protocol, true, input);
}

/// Like [`converse`], for clients that have sent nothing yet. The first byte picks the protocol.
pub fn shake_hands(input: &[u8]) {
    let Some((first, input)) = input.split_first() else { return };
    run(if first % 2 == 0 { Protocol::Amqp091 } else { Protocol::Amqp10 }, false, input);
}

/// Returns what the first client was sent, and what the witness was.
pub fn run(protocol: Protocol, is_logged_in: bool, input: &[u8]) -> [Reading; 2] {
    let steps = expand_by(input, MAX_REPEATED_BYTES);
    let options = steps.first().and_then(|step| step.first()).copied().unwrap_or(0);
    let mut scene = Scene::new(protocol, is_logged_in, options);
    memory::bounded(|| {
        steps.iter().skip(1).take(MAX_STEPS).for_each(|step| scene.act(step));
        scene.finish();
        let received_bytes: usize = scene.readings.iter().map(|reading| reading.bytes).sum();
        let sent_bytes: usize = steps.iter().map(Vec::len).sum();
        BASE_BYTES + 4 * VALUE_GROWTH * sent_bytes + 4 * received_bytes
    });
    [scene.readings.remove(WITNESS + 1), scene.readings.remove(WITNESS)]
}

const WITNESS: usize = 0;

struct Scene {
    driver: Driver,
    protocol: Protocol,
    is_logged_in: bool,
    has_small_frames: bool,
    /// Their sockets. The second connects when it first acts.
    clients: [Option<usize>; 2],
    /// By socket.
    readings: Vec<Reading>,
}

impl Scene {
    fn new(protocol: Protocol, is_logged_in: bool, options: u8) -> Self {
        let shards = 1 + u16::from(options & options::TWO_SHARDS != 0);
        let mut scene = Self {
            driver: open(
                shards,
                if options & options::LITTLE_MEMORY != 0 { 2048 } else { 1 << 30 },
            ),
            protocol,
            is_logged_in,
            has_small_frames: options & options::SMALL_FRAMES != 0,
            clients: [None; 2],
            readings: Vec::new(),
        };
        let other = if protocol == Protocol::Amqp10 { Protocol::Amqp091 } else { Protocol::Amqp10 };
        scene.connect(other, true, scene.has_small_frames);
        scene.send(WITNESS, &seeds::parts(other).witness);
        scene.settle();
        scene.client(0);
        scene
    }

    fn connect(&mut self, protocol: Protocol, logs_in: bool, has_small_frames: bool) -> usize {
        let socket = self.driver.accept(self.driver.sockets.len() % self.driver.shards.len());
        let parts = seeds::parts(protocol);
        let frame_max = if has_small_frames && logs_in { parts.least_frame_max } else { FRAME_MAX };
        self.readings.push(Reading::new(protocol, frame_max));
        if logs_in {
            self.send(socket, &parts.greetings[usize::from(has_small_frames)]);
            self.settle();
            assert!(self.readings[socket].is_open, "a new client cannot log in");
        }
        socket
    }

    fn client(&mut self, number: usize) -> usize {
        let has_small_frames = self.has_small_frames && number == 0;
        let socket = self.clients[number]
            .unwrap_or_else(|| self.connect(self.protocol, self.is_logged_in, has_small_frames));
        *self.clients[number].insert(socket)
    }

    fn send(&mut self, socket: usize, bytes: &[u8]) {
        self.driver.sockets[socket].input.extend_from_slice(bytes);
    }

    fn act(&mut self, step: &[u8]) {
        let Some((&action, rest)) = step.split_first() else { return };
        let client = usize::from(action & action::SECOND != 0);
        let (place, number) = (self.client(client), usize::from(*rest.first().unwrap_or(&0)));
        let (shards, sockets) = (self.driver.shards.len(), self.driver.sockets.len());
        let socket = &mut self.driver.sockets[place];
        match action & 0xf {
            action::WAIT => self.wait(10 * number.pow(2) as u64),
            action::MOVE if shards > 1 => {
                let to = ShardId(((socket.shard + 1) % shards) as u16);
                self.driver.visit(place, |connection, shard| connection.begin_move(to, shard));
            }
            action::RECONNECT if sockets < MAX_SOCKETS => {
                (socket.has_left, self.clients[client]) = (true, None);
            }
            action::MOVE | action::RECONNECT => {}
            action::STALL => socket.is_stalled ^= true,
            action::FORCE_CLOSE => {
                self.driver.visit(place, |connection, shard| connection.force_close("told", shard));
            }
            action::TRICKLE => socket.read_bytes = number.pow(2) + 1,
            _ => put_frames(self.protocol, step, &mut socket.input),
        }
        // Or a long input would take so many turns that it looked like a hang.
        let socket = &mut self.driver.sockets[place];
        socket.read_bytes = socket.read_bytes.max(socket.input.len() / 64);
        if action & action::HASTY == 0 {
            self.settle();
        }
    }

    /// Connections feel at most three seconds of it.
    fn wait(&mut self, ms: u64) {
        self.driver.now_ms += ms;
        for _ in 0..(ms / TICK.as_millis() as u64).min(12) {
            for socket in 0..self.driver.sockets.len() {
                self.driver.visit(socket, |connection, shard| _ = connection.tick(shard));
            }
            self.driver.turn();
        }
    }

    /// Runs the broker until it has nothing to do, and checks what it wrote.
    fn settle(&mut self) {
        // A turn may do nothing but pass mail on, which takes at most one for each other shard.
        let shards = self.driver.shards.len();
        let comes_to_rest = (0..MAX_TURNS).any(|_| (0..shards).all(|_| !self.driver.turn()));
        assert!(comes_to_rest, "the broker never comes to rest");
        for (socket, reading) in self.driver.sockets.iter_mut().zip(&mut self.readings) {
            reading.check(&std::mem::take(&mut socket.output));
        }
    }

    fn finish(&mut self) {
        self.settle();
        self.driver.sockets[WITNESS + 1..].iter_mut().for_each(|socket| socket.has_left = true);
        let are_gone = (0..MAX_PARTING_TICKS).any(|_| {
            self.wait(TICK.as_millis() as u64);
            self.settle();
            self.driver.sockets[WITNESS + 1..].iter().all(|socket| socket.connection.is_none())
        });
        assert!(are_gone, "a connection outlives its socket");
        assert!(self.readings[WITNESS].is_open, "the witness was closed");
        self.send(WITNESS, &seeds::parts(self.readings[WITNESS].protocol).farewell);
        self.settle();
        assert!(!self.readings[WITNESS].is_open, "the witness's close was not answered");
    }
}

/// The bytes that a client sends for a script of frames.
pub fn frames(protocol: Protocol, script: Script) -> Vec<u8> {
    let mut out = Vec::new();
    expand(&script.0).iter().for_each(|step| put_frames(protocol, step, &mut out));
    out
}

fn put_frames(protocol: Protocol, step: &[u8], out: &mut Vec<u8>) {
    use leveret::amqp10::codec::frame as frame10;
    use leveret::amqp091::codec::Reader;
    use leveret::amqp091::codec::frame::{END, Head, Kind};
    let [action, channel, payload @ ..] = step else { return };
    let channel = u16::from(*channel);
    let mut put = |kind, payload: &[u8]| {
        let head = Head { kind, channel, size: payload.len() }.to_bytes();
        [&head, payload, &[END]].into_iter().for_each(|part| out.extend_from_slice(part));
    };
    match (action & 0xf, protocol) {
        (action::RAW, _) => out.extend_from_slice(&step[1..]),
        (action::CONTENT, Protocol::Amqp091) => {
            let mut body = Reader(payload);
            let properties = body.long_string().unwrap_or(&[0, 0]);
            let size = (body.0.len() as u64).to_be_bytes();
            put(Kind::Header, &[&[0, 60, 0, 0], &size[..], properties].concat());
            body.0.chunks(4088).for_each(|piece| put(Kind::Body, piece));
        }
        (_, Protocol::Amqp091) => put(Kind::Method, payload),
        (action, Protocol::Amqp10) => {
            let kind =
                if action == action::CONTENT { frame10::Kind::Sasl } else { frame10::Kind::Amqp };
            out.extend(frame10::head(kind, channel, frame10::HEAD_BYTES + payload.len()));
            out.extend_from_slice(payload);
        }
    }
}

fn topology(shards: u16) -> Topology {
    Topology::open(None, shards, &["/".into()], |_| ()).unwrap()
}

fn open(shards: u16, memory_budget_bytes: usize) -> Driver {
    let queue = |name: &str, arguments| {
        let (name, exclusive, auto_delete) = (name.into(), false, false);
        Request::DeclareQueue(QueueDeclaration {
            name,
            durable: true,
            exclusive,
            auto_delete,
            arguments,
        })
    };
    let binding = |source: &str| {
        let (destination, arguments) = (Destination::Queue("w".into()), Table::default());
        Request::Bind(Binding { source: source.into(), destination, key: "#".into(), arguments })
    };
    let requests = [
        queue("q", Table::from([("x-dead-letter-exchange", Value::string("amq.fanout"))])),
        queue("w", Table::default()),
        binding("amq.fanout"),
        binding("amq.topic"),
    ];
    let topology = topology(shards);
    let edits = requests.map(|request| Edit::Request { vhost: "/".into(), request });
    topology.apply(edits.into()).wait().unwrap();
    let logs = Logs {
        disk: Arc::new(SimulatedDisk::new(0)),
        dir_of: &|log| format!("/log-{}", log.0).into(),
        options: log::OPTIONS,
    };
    let doorbells = (0..shards).map(|_| Doorbell::new().0).collect();
    let config = Config { doorbells, memory_budget_bytes, codec: &AnyProperties, now_ms: START_MS };
    Driver::new(engine::open(&topology, &logs, 0, config).unwrap(), *LIMITS)
}
