//! CPU time and memory of a process on this host, from /proc.

use std::fs;

use anyhow::{Context, Result};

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
