//! The kernel, the process's limits, cores and memory.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use rlimit::Resource;

use super::{Finding, kernel_value};
use crate::host;
use crate::settings::Settings;

const AMPLE_OPEN_FILES: u64 = 65_536;
const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

pub fn check(settings: &Settings) -> Vec<(&'static str, Finding)> {
    let shards = settings.shard_cores.len();
    let findings = [
        // What counts is io_uring, whatever the version says.
        (
            "kernel",
            kernel_value("/proc/sys/kernel/osrelease").map(|it| Finding::ok(format!("Linux {it}"))),
        ),
        ("memlock", Some(memlock(shards))),
        (
            "io_uring",
            Some(
                host::check_io_uring().map_or_else(Finding::failure, |()| Finding::ok("available")),
            ),
        ),
        ("open files", Some(open_files())),
        ("cores", cores(&settings.shard_cores)),
        ("memory", Some(memory(settings))),
        ("clock", clock()),
    ];
    findings.into_iter().filter_map(|(name, finding)| Some((name, finding?))).collect()
}

fn memlock(shards: usize) -> Finding {
    match host::raise_memlock(shards) {
        Ok(rlimit::INFINITY) => Finding::ok("unlimited"),
        Ok(limit_bytes) => Finding::ok(format!("{}, which is enough", ByteSize(limit_bytes))),
        Err(error) => Finding::failure(error),
    }
}

fn open_files() -> Finding {
    match Resource::NOFILE.get_hard() {
        Ok(limit) => Finding::ok(format!("at most {limit}")).warn_if(
            limit < AMPLE_OPEN_FILES,
            "Each connection takes one. Raise the limit with `ulimit -Hn` or systemd's LimitNOFILE=.",
        ),
        Err(error) => Finding::failure(host::HostError::Limits(error)),
    }
}

fn cores(shard_cores: &[usize]) -> Option<Finding> {
    let (shards, quota) = (shard_cores.len(), host::usable_cores()?.quota);
    let cores = BTreeSet::from_iter(shard_cores).len().min(quota);
    let finding = Finding::ok(format!("shards: {shards}, cores for them: {cores}"));
    Some(
        finding.warn_if(shards > cores, "Shards that share a core only add delay. Lower --shards."),
    )
}

fn memory(settings: &Settings) -> Finding {
    let (budget_bytes, total_bytes) = (settings.memory_budget_bytes, settings.memory.0 as u64);
    let found = format!("{} for messages, of {}", ByteSize(budget_bytes), ByteSize(total_bytes));
    Finding::ok(found).warn_if(
        budget_bytes > total_bytes / 4 * 3,
        "Connections and queues need memory too. Lower --memory-budget.",
    )
}

fn clock() -> Option<Finding> {
    let source = kernel_value(CLOCK_SOURCE)?;
    let is_slow = ["hpet", "acpi_pm", "jiffies"].contains(&source.as_str());
    let advice =
        "Shards read the clock in every turn, and this one is slow. Use tsc if it is stable.";
    Some(Finding::ok(source).warn_if(is_slow, advice))
}
