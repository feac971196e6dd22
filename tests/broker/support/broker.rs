//! A running broker with a home folder of its own.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::thread;

use serde_json::Value;
use tempfile::TempDir;

use super::{Process, Wire, leveret, poll};

/// A user's processes share one memlock limit, and the usual 8 MiB holds about 32 shards.
const MOST_TESTS_AT_ONCE: usize = 4;
static SEATS: LazyLock<(flume::Sender<()>, flume::Receiver<()>)> =
    LazyLock::new(|| flume::bounded(MOST_TESTS_AT_ONCE));

/// Held from a test's first broker until its thread ends.
struct Seat;

impl Drop for Seat {
    fn drop(&mut self) {
        SEATS.1.recv().unwrap();
    }
}

thread_local! {
    static SEAT: Seat = SEATS.0.send(()).map(|()| Seat).unwrap();
}

/// When dropped it must still be running and must stop cleanly, unless the test has ended it.
pub struct Broker {
    pub amqp: SocketAddr,
    pub http: SocketAddr,
    /// The log's "ready" line.
    pub ready: Value,
    pub process: Process,
    ended: bool,
    home: TempDir,
}

impl Broker {
    /// Four shards.
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// Four shards, unless `flags` say otherwise.
    pub fn with(flags: &[&str]) -> Self {
        Self::custom(|command, _| command.args(["--shards", "4"]).args(flags))
    }

    /// `adjust` is given the command and the home folder.
    pub fn custom(adjust: impl for<'a> FnOnce(&'a mut Command, &Path) -> &'a mut Command) -> Self {
        SEAT.with(|_| ());
        let home = TempDir::new().unwrap();
        let (process, ready) = launch(adjust(&mut leveret(home.path()), home.path()), home.path());
        let (amqp, http) = addresses(&ready);
        Self { amqp, http, ready, process, ended: false, home }
    }

    /// Starts an ended broker again on the same data, as [`Broker::with`] does.
    pub fn restart(&mut self, flags: &[&str]) {
        assert!(self.ended, "stop or kill the broker first");
        let mut command = leveret(self.home());
        (self.process, self.ready) =
            launch(command.args(["--shards", "4"]).args(flags), self.home());
        (self.amqp, self.http) = addresses(&self.ready);
        self.ended = false;
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.process.signal(libc::SIGTERM);
        self.expect_clean_exit();
    }

    #[track_caller]
    pub fn expect_clean_exit(&mut self) {
        self.ended = true;
        let status = self.process.wait();
        assert!(status.success(), "the broker ended with {status}");
    }

    pub fn kill(&mut self) {
        self.process.signal(libc::SIGKILL);
        self.process.wait();
        self.ended = true;
    }

    /// Sends SIGTERM, and returns the exit status.
    pub fn terminate(&mut self) -> Option<i32> {
        self.process.signal(libc::SIGTERM);
        self.ended = true;
        self.process.wait().code()
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// The log of the latest run.
    pub fn log(&self) -> String {
        read_log(self.home())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // The test harness shows this only for a test that fails.
        println!("the broker's log:\n{}", self.log());
        if !self.ended && !thread::panicking() {
            self.stop();
        }
    }
}

fn launch(command: &mut Command, home: &Path) -> (Process, Value) {
    let log = File::create(home.join("log")).unwrap();
    let mut process = Process::spawn(command.args(["--log-format", "json"]).stderr(log));
    let ready = poll("the ready line", || {
        assert_eq!(process.status(), None, "the broker did not start: {}", read_log(home));
        let log = read_log(home);
        let mut events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        events.find(|event| event["message"] == "ready")
    });
    (process, ready)
}

fn read_log(home: &Path) -> String {
    String::from_utf8_lossy_owned(fs::read(home.join("log")).unwrap())
}

fn addresses(ready: &Value) -> (SocketAddr, SocketAddr) {
    // Nothing can be reached on port 0, which stands for a listener that is off.
    let address = |name| ready[name].as_str().unwrap_or("127.0.0.1:0").parse().unwrap();
    (address("amqp"), address("http"))
}

/// Four shards that hold a queue each, and two connections that stay where they are.
pub struct Spread {
    /// On shard 1.
    pub publisher: Wire,
    /// On shard 2.
    pub consumer: Wire,
    pub broker: Broker,
}

impl Spread {
    /// By shard. All are bound to `amq.fanout`.
    pub const QUEUES: [&str; 4] = ["q0", "q1", "q2", "q3"];

    pub fn start() -> Self {
        Self::on(Broker::with(&["--move-connections", "false"]))
    }

    pub fn on(broker: Broker) -> Self {
        let mut publisher = Wire::on_shard(&broker, 1);
        // A new queue goes to the first of the shards that have the fewest.
        for queue in Self::QUEUES {
            publisher.declare(queue);
            publisher.bind(queue, "amq.fanout");
        }
        Self { publisher, consumer: Wire::on_shard(&broker, 2), broker }
    }
}
