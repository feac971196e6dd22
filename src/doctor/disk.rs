//! The data folder and its disk.

use std::path::{self, Path};
use std::time::{Duration, Instant};
use std::{fs, io, process};

use bytesize::ByteSize;
use leveret_shards::store::{Access, BLOCK_BYTES, Disk, OsDisk};

use super::Finding;
use crate::server::disk_free_min_bytes;
use crate::settings::Settings;

/// The probe ends after this many syncs, or this long.
const SYNCS: u64 = 200;
const PROBE_TIME: Duration = Duration::from_secs(1);
const SLOW_SYNC: Duration = Duration::from_millis(10);

/// As direct writes need it.
#[repr(align(4096))]
struct Block([u8; BLOCK_BYTES as usize]);

pub fn check(settings: &Settings) -> Vec<(&'static str, Finding)> {
    let data_dir = &settings.data_dir;
    let examine = || {
        let whole = path::absolute(data_dir)?;
        // The broker would create what is missing, on the disk of what is there.
        let nearest = whole.ancestors().find(|folder| folder.exists()).unwrap_or(&whole);
        io::Result::Ok(vec![
            ("data folder", folder(data_dir, nearest)?),
            ("disk space", space(nearest, settings)?),
            ("sync latency", sync_latency(nearest)?),
        ])
    };
    examine().unwrap_or_else(|error| {
        let finding = Finding::ok(format!("cannot write to {data_dir:?}: {error}"));
        let advice = "Run this as the broker's user, or choose another --data-dir.";
        vec![("data folder", finding.fail_if(true, advice))]
    })
}

fn folder(data_dir: &Path, nearest: &Path) -> io::Result<Finding> {
    // The kernel's numbers for them, from linux/magic.h.
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    const OVERLAY: u32 = 0x794c_7630;
    const NFS: u32 = 0x6969;
    const CIFS: u32 = 0xff53_4d42;
    const SMB2: u32 = 0xfe53_4d42;
    const FUSE: u32 = 0x6573_5546;

    let kind = rustix::fs::statfs(nearest)?.f_type as u32;
    let state = if data_dir.exists() { "" } else { ", which the broker will create" };
    Ok(Finding::ok(format!("{data_dir:?}{state}"))
        .warn_if(matches!(kind, TMPFS | RAMFS), "It is in memory, so a reboot loses all messages.")
        .warn_if(
            kind == OVERLAY,
            "It is on an overlay, and goes with its container. Mount a volume.",
        )
        .warn_if(
            matches!(kind, NFS | CIFS | SMB2 | FUSE),
            "It is on a network or FUSE file system, whose locks and syncs may not hold.",
        ))
}

fn space(folder: &Path, settings: &Settings) -> io::Result<Finding> {
    let space = OsDisk.space(folder)?;
    let free_min_bytes =
        disk_free_min_bytes(&Settings { data_dir: folder.into(), ..settings.clone() });
    let [free, total, least] = [space.free_bytes, space.total_bytes, free_min_bytes].map(ByteSize);
    Ok(Finding::ok(format!("{free} free, of {total}"))
        .fail_if(free < least, &format!("Publishers are blocked below {least}. Make room."))
        .warn_if(free.0 < total.0 / 10, "Less than a tenth is free."))
}

/// Writes and syncs block after block, as a log does for one publisher that awaits each confirm.
fn sync_latency(folder: &Path) -> io::Result<Finding> {
    let path = folder.join(format!("leveret-doctor-{}", process::id()));
    let file = OsDisk.open(&path, Access::Create)?;
    // At once, so that no way of ending leaves it behind.
    fs::remove_file(path)?;
    file.allocate(SYNCS * BLOCK_BYTES)?;
    file.sync()?;
    let (block, began, mut times) = (Block([1; _]), Instant::now(), Vec::new());
    for number in 0..SYNCS {
        let before = Instant::now();
        file.write_at(&block.0, number * BLOCK_BYTES)?;
        file.sync()?;
        times.push(before.elapsed());
        if began.elapsed() > PROBE_TIME {
            break;
        }
    }
    times.sort_unstable();
    let (count, median, slowest) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
    Ok(Finding::ok(format!("median {median:.1?}, slowest {slowest:.1?}, of {count} syncs"))
        .warn_if(
            median > SLOW_SYNC,
            "The confirm of a persistent message waits for a sync. An SSD is quicker.",
        ))
}
