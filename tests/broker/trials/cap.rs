//! A cap on one broker's memory.

use std::fmt;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Command;

use leveret_shards::topology::unguessable_name;

use crate::support::before_exec;

pub const CAP_BYTES: u64 = 256 << 20;

/// A cgroup within the test's own. Where none can be made, the broker is only told of the cap.
pub struct Cap(Option<PathBuf>);

impl Cap {
    pub fn new() -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let make = |(marker, root, limit): (&str, &str, &str)| {
            let (_, path) = own.lines().find_map(|line| line.split_once(marker))?;
            let folder = PathBuf::from(format!("{root}{path}")).join(unguessable_name("leveret-"));
            fs::create_dir(&folder).ok()?;
            let cap = Self(Some(folder.clone()));
            let limit = folder.join(limit);
            (limit.exists() && fs::write(limit, CAP_BYTES.to_string()).is_ok()).then_some(cap)
        };
        let versions = [
            (":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            ("0::", "/sys/fs/cgroup", "memory.max"),
        ];
        versions.into_iter().find_map(make).unwrap_or(Self(None))
    }

    pub fn impose<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let Some(folder) = &self.0 else {
            return command.args(["--memory-limit", &CAP_BYTES.to_string()]);
        };
        let members = File::options().write(true).open(folder.join("cgroup.procs")).unwrap();
        // SAFETY: `write` is a plain system call, which reads one byte of a constant.
        unsafe {
            before_exec(command, move || {
                libc::write(members.as_raw_fd(), c"0".as_ptr().cast(), 1) as i32
            })
        };
        command
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        self.0.iter().for_each(|folder| drop(fs::remove_dir(folder)));
    }
}

impl fmt::Display for Cap {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.0.is_some() { "in a cgroup" } else { "with --memory-limit" })
    }
}
