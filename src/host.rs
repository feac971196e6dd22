//! What the host offers, and whether the shards can run on it.
//!
//! glommio panics or exits when io_uring or locked memory is missing, so both are checked first.

use std::sync::OnceLock;
use std::{io, thread};

use io_uring::{IoUring, Probe, opcode};
use leveret_shards::topology::unguessable_name;
use rlimit::Resource;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// glommio starts no executor under a lower limit, whatever it needs.
const MEMLOCK_FLOOR_KIB: u64 = 512;
/// An executor has three rings. Each takes 16 KiB, and locks the executor's `io_memory` anew,
/// which is 64 KiB at the least.
const MEMLOCK_PER_SHARD_KIB: u64 = 3 * (16 + 64);

/// Each of these displays as one line that says what to do.
#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error(
        "io_uring is not available ({0}); allow it in the container's seccomp profile, set the \
         sysctl kernel.io_uring_disabled to 0, and use Linux 5.8 or later"
    )]
    NoIoUring(io::Error),
    #[error("this kernel's io_uring is too old; use Linux 5.8 or later")]
    OldIoUring,
    #[error(
        "the memlock limit is {limit_kib} KiB, but --shards {shards} needs {needed_kib} KiB; raise \
         it with `ulimit -l`, systemd's LimitMEMLOCK= or Docker's `--ulimit memlock=-1`"
    )]
    Memlock { limit_kib: u64, needed_kib: u64, shards: usize },
    #[error(
        "io_uring got no locked memory, as this user's other processes hold it all; raise the \
         memlock limit with `ulimit -l`, systemd's LimitMEMLOCK= or Docker's `--ulimit memlock=-1`"
    )]
    MemlockTaken,
    #[error("cannot change this process's limits ({0}); allow the prlimit64 system call")]
    Limits(io::Error),
}

pub struct UsableCores {
    /// The cores in the process's affinity mask; never empty.
    pub allowed: Vec<usize>,
    /// How many of them the cgroup's quota can keep busy; at least 1.
    pub quota: usize,
}

pub fn usable_cores() -> Option<UsableCores> {
    let allowed = core_affinity::get_core_ids()?.iter().map(|core| core.id).collect();
    Some(UsableCores { allowed, quota: thread::available_parallelism().ok()?.get() })
}

/// The host's memory, or the limit of the process's cgroup if that is lower.
pub fn memory_bytes() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let pid = sysinfo::get_current_pid().ok()?;
    let only_this = ProcessesToUpdate::Some(&[pid]);
    system.refresh_processes_specifics(only_this, false, ProcessRefreshKind::nothing());
    let cgroup = system.process(pid).and_then(|process| process.cgroup_limits());
    let bytes = cgroup.map_or(system.total_memory(), |limits| limits.total_memory);
    (bytes > 0).then_some(bytes)
}

/// The hard limit on open files, which [`prepare`] makes the soft one.
pub fn max_files() -> usize {
    Resource::NOFILE.get_hard().map_or(usize::MAX, |files| files as usize)
}

/// Tells this process from every other broker's.
pub fn instance_id() -> &'static str {
    static ID: OnceLock<String> = OnceLock::new();
    ID.get_or_init(|| unguessable_name(""))
}

/// Raises the soft limits on open files and locked memory to the hard ones, and checks that
/// `shards` executors can start.
pub fn prepare(shards: usize) -> Result<(), HostError> {
    rlimit::increase_nofile_limit(u64::MAX).map_err(HostError::Limits)?;
    raise_memlock(shards)?;
    check_io_uring()
}

/// Returns the limit in bytes, if it is enough for `shards` executors.
pub fn raise_memlock(shards: usize) -> Result<u64, HostError> {
    let limit_bytes = Resource::MEMLOCK.get_hard().map_err(HostError::Limits)?;
    let set_memlock = |bytes| Resource::MEMLOCK.set(bytes, limit_bytes).map_err(HostError::Limits);

    // Whether rings count as locked memory depends on the kernel's version and on CAP_IPC_LOCK.
    // Asking for one with none allowed tells.
    set_memlock(0)?;
    let rings_are_counted = matches!(check_io_uring(), Err(HostError::MemlockTaken));
    set_memlock(limit_bytes)?;

    let counted_kib = if rings_are_counted { shards as u64 * MEMLOCK_PER_SHARD_KIB } else { 0 };
    let (limit_kib, needed_kib) = (limit_bytes / 1024, counted_kib.max(MEMLOCK_FLOOR_KIB));
    if limit_kib < needed_kib {
        return Err(HostError::Memlock { limit_kib, needed_kib, shards });
    }
    Ok(limit_bytes)
}

pub fn check_io_uring() -> Result<(), HostError> {
    let ring = IoUring::new(2).map_err(|cause| match cause.kind() {
        io::ErrorKind::OutOfMemory => HostError::MemlockTaken,
        _ => HostError::NoIoUring(cause),
    })?;
    let mut probe = Probe::new();
    ring.submitter().register_probe(&mut probe).map_err(HostError::NoIoUring)?;
    // `tee` came with Linux 5.8, the oldest that glommio supports.
    if probe.is_supported(opcode::Tee::CODE) { Ok(()) } else { Err(HostError::OldIoUring) }
}
