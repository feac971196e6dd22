//! A Leveret of our own: on loopback, on free ports, with a temporary data folder.
//!
//! However this process ends, the broker ends too. Only SIGKILL leaves the folder behind.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde_json::Value;
use tempfile::TempDir;

const ANY_PORT: &str = "127.0.0.1:0";
const LOOK_EVERY: Duration = Duration::from_millis(10);

/// By pid. They are kept here so that a signal's handler can reach them.
static RUNNING: Mutex<BTreeMap<u32, Process>> = Mutex::new(BTreeMap::new());

struct Process {
    child: Child,
    _folder: TempDir,
}

impl Drop for Process {
    fn drop(&mut self) {
        // Its data is thrown away, so it needs no clean stop. Both fail only if it has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn running() -> MutexGuard<'static, BTreeMap<u32, Process>> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For an exit that runs no destructors.
pub fn stop_all() {
    running().clear();
}

/// Dropping it ends the broker and deletes its data. So long, the thread that started it must live.
pub struct Leveret {
    pub pid: u32,
    pub uri: String,
}

impl Leveret {
    /// Returns once the broker is ready. Its other settings are the defaults, whatever the environment says.
    pub fn start(binary: &Path, flags: &[&str], timeout: Duration) -> Result<Self> {
        let mut all = running();
        let folder =
            TempDir::with_prefix("leveret-bench-").context("cannot make a temporary folder")?;
        let log = folder.path().join("log");
        let child = command(binary, folder.path())
            .args(flags)
            .stderr(File::create(&log)?)
            .spawn()
            .with_context(|| format!("cannot start {binary:?}"))?;
        let mut leveret = Self { pid: child.id(), uri: String::new() };
        all.insert(leveret.pid, Process { child, _folder: folder });
        drop(all);
        leveret.uri = format!("amqp://{}", leveret.await_address(&log, timeout)?);
        Ok(leveret)
    }

    fn await_address(&self, log: &Path, timeout: Duration) -> Result<String> {
        let deadline = Instant::now() + timeout;
        loop {
            let status = running().get_mut(&self.pid).context("interrupted")?.child.try_wait()?;
            let text = String::from_utf8_lossy_owned(fs::read(log)?);
            if let Some(status) = status {
                bail!(
                    "the broker did not start ({status}): {:?}",
                    text.lines().last().unwrap_or_default()
                );
            }
            let mut lines =
                text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            if let Some(ready) = lines.find(|line| line["message"] == "ready") {
                return Ok(ready["amqp"]
                    .as_str()
                    .context("the broker logged no address")?
                    .to_owned());
            }
            ensure!(Instant::now() < deadline, "the broker was not ready within --timeout");
            thread::sleep(LOOK_EVERY);
        }
    }
}

impl Drop for Leveret {
    fn drop(&mut self) {
        running().remove(&self.pid);
    }
}

fn command(binary: &Path, folder: &Path) -> Command {
    let mut command = Command::new(binary);
    command.args(["--amqp-listen", ANY_PORT, "--http-listen", ANY_PORT, "--log-format", "json"]);
    command.arg("--data-dir").arg(folder.join("data"));
    command
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"LEVERET_")));
    // In a group of its own, it does not hear the terminal's Ctrl-C, and so outlasts the run's clean-up.
    command.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command
}
