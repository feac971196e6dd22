//! CPU time and memory of a process on this host, and the limits of our own.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// For all that is not one of a scenario's connections.
const SPARE_FILES: u64 = 64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cpu {
    pub user_ns: u64,
    pub system_ns: u64,
}

impl Cpu {
    pub fn of(pid: u32) -> Result<Self> {
        let stat = read(pid, "stat")?;
        let tick_ns = 1_000_000_000 / rustix::param::clock_ticks_per_second();
        // The command name before these fields may hold spaces and brackets.
        let fields = stat.rsplit(')').next().unwrap_or_default();
        Ok(Self { user_ns: field(fields, 11)? * tick_ns, system_ns: field(fields, 12)? * tick_ns })
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            user_ns: self.user_ns - earlier.user_ns,
            system_ns: self.system_ns - earlier.system_ns,
        }
    }

    pub fn total_ns(self) -> u64 {
        self.user_ns + self.system_ns
    }
}

/// User and system time together. The ticks of [`Cpu`] are too coarse for an idle process.
pub fn exact_cpu(pid: u32) -> Result<Duration> {
    let (mut clock, mut time) = (0, libc::timespec::default());
    // SAFETY: each call writes only to the local that it is given.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid.cast_signed(), &raw mut clock) == 0
            && libc::clock_gettime(clock, &raw mut time) == 0
    };
    ensure!(is_read, "cannot read the CPU clock of process {pid}");
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

pub fn resident_bytes(pid: u32) -> Result<u64> {
    Ok(field(&read(pid, "statm")?, 1)? * rustix::param::page_size() as u64)
}

/// Lets this process open as many sockets as the hard limit allows.
pub fn raise_open_file_limit() -> Result<()> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .context("cannot raise the open-file limit")
}

pub fn ensure_room_for(connections: u64) -> Result<()> {
    let limit =
        rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum.unwrap_or(u64::MAX);
    ensure!(
        connections + SPARE_FILES <= limit,
        "{connections} connections do not fit the hard limit of {limit} open files: raise `ulimit -Hn`"
    );
    Ok(())
}

/// Lets the threads that measure go before this one and those that it starts.
pub fn give_way() -> Result<()> {
    // On Linux, each thread has a nice value of its own.
    rustix::process::nice(10).map(drop).context("cannot lower a thread's priority")
}

fn read(pid: u32, file: &str) -> Result<String> {
    fs::read_to_string(format!("/proc/{pid}/{file}"))
        .with_context(|| format!("cannot read process {pid}"))
}

fn field(text: &str, index: usize) -> Result<u64> {
    text.split_whitespace()
        .nth(index)
        .and_then(|field| field.parse().ok())
        .context("unknown format in /proc")
}
