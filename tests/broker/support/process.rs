//! Runs the binary, which never outlives its test.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use super::{PATIENCE, poll};

/// The binary, with free ports and a home of its own. These are set by variable, so that a test's
/// flags win. `LEVERET_TEST_BINARY` names another build to test.
pub fn leveret(home: &Path) -> Command {
    let other = std::env::var_os("LEVERET_TEST_BINARY");
    let mut command = Command::new(other.unwrap_or(env!("CARGO_BIN_EXE_leveret").into()));
    command.env_clear().env("HOME", home).current_dir(home).stdin(Stdio::null());
    command.env("LEVERET_AMQP_LISTEN", "127.0.0.1:0").env("LEVERET_HTTP_LISTEN", "127.0.0.1:0");
    command.env("LEVERET_DISK_FREE_MIN", "1MiB").env("RUST_BACKTRACE", "1");
    // SAFETY: `prctl` is a plain system call, which reads no memory here.
    unsafe { before_exec(&mut command, || libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL)) };
    command
}

/// Makes a system call in the child, before it becomes the broker.
///
/// # Safety
/// `call` runs after `fork`, so it must not allocate or take a lock.
pub unsafe fn before_exec(command: &mut Command, call: impl Fn() -> i32 + Send + Sync + 'static) {
    let checked = move || if call() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) };
    // SAFETY: the caller vouches for `call`, and reading errno needs neither heap nor lock.
    unsafe { command.pre_exec(checked) };
}

pub fn limit(command: &mut Command, resource: libc::__rlimit_resource_t, soft: u64, hard: u64) {
    let limit = libc::rlimit { rlim_cur: soft, rlim_max: hard };
    // SAFETY: `setrlimit` is a plain system call, which only reads `limit`.
    unsafe { before_exec(command, move || libc::setrlimit(resource, &limit)) };
}

/// A child that is killed when dropped.
pub struct Process(Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: i32) {
        assert_eq!(self.status(), None, "the broker ended by itself");
        // SAFETY: `kill` reads no memory. The child is not reaped, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.id() as i32, signal) }, 0);
    }

    /// The process stands still for as long as `work` takes.
    pub fn pause(&self, work: impl FnOnce()) {
        // SAFETY: `kill` reads no memory. Nothing can reap the child while it is borrowed.
        let signal = |signal| assert_eq!(unsafe { libc::kill(self.id() as i32, signal) }, 0);
        signal(libc::SIGSTOP);
        work();
        signal(libc::SIGCONT);
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().unwrap()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        poll("the broker to exit", || self.status())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs a command that must exit with `status` and one line, which holds all of `words`.
#[track_caller]
pub fn failure(command: &mut Command, status: i32, words: &[&str]) {
    let mut process = Process::spawn(command.stderr(Stdio::piped()));
    let code = process.wait().code();
    let output = io::read_to_string(process.0.stderr.take().unwrap()).unwrap();
    assert_eq!((code, output.lines().count()), (Some(status), 1), "{output}");
    for word in words {
        assert!(output.contains(word), "no {word:?} in {output}");
    }
}

/// Returns the status and the body.
pub fn http_get(address: SocketAddr, path: &str) -> (u16, String) {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(socket, "GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}
