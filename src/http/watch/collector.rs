//! Fetches the shards' reports for the mirror, a slice at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::mirror::ShardReport;
use crate::http::Api;
use crate::metered::PERIOD_MS;
use crate::server::{Stopping, Visit};

/// How many queues a shard reports between two of its turns.
const SLICE_QUEUES: usize = 1024;
/// How many slices a request waits for if it must be quick.
const QUICK_SLICES: usize = 2;
/// However often requests come, the rounds that they do not wait for are this far apart.
const ROUND_PAUSE: Duration = Duration::from_secs(1);

/// Ends each period with a round, so that rates and samples are there when someone looks.
pub async fn keep_watching(api: Arc<Api>) {
    loop {
        let wait_ms = PERIOD_MS - api.remote.now_ms() % PERIOD_MS;
        tokio::time::sleep(Duration::from_millis(wait_ms)).await;
        if complete_round(&api).await.is_err() {
            return;
        }
        let exists = |vhost| api.topology.vhost_by_id(vhost).is_some();
        api.watch.mirror().end_period(api.remote.now_ms(), exists);
    }
}

/// Brings the mirror up to date, unless thousands of queues have changed. Then it does not wait
/// for the rest.
pub async fn catch_up(api: &Arc<Api>) -> Result<(), Stopping> {
    for _ in 0..QUICK_SLICES {
        if collect_slice(api).await? == 0 {
            return Ok(());
        }
    }
    if !api.watch.is_catching_up.swap(true, Ordering::Relaxed) {
        let api = api.clone();
        tokio::spawn(async move {
            // If the broker stops, nobody needs the round.
            let _ = complete_round(&api).await;
            tokio::time::sleep(ROUND_PAUSE).await;
            api.watch.is_catching_up.store(false, Ordering::Relaxed);
        });
    }
    Ok(())
}

/// Afterwards the mirror has every change from before the call.
pub async fn complete_round(api: &Arc<Api>) -> Result<(), Stopping> {
    // Busy queues list themselves again at once, so the lists may never be empty.
    let mut left = collect_slice(api).await?;
    while left > 0 {
        left = collect_slice(api).await?.min(left - 1);
    }
    Ok(())
}

/// Returns how many more slices it would take to get what is left.
pub async fn collect_slice(api: &Arc<Api>) -> Result<usize, Stopping> {
    let api = api.clone();
    // A change is reported once, so this must end even if its request is dropped.
    let collecting = tokio::spawn(async move {
        let _turn = api.watch.collecting.lock().await;
        let reports = api.remote.visit_all(report).await?;
        let left = reports.iter().map(|it| it.report.slices_left).max().unwrap_or(0);
        let busy_ns = |shard| api.remote.busy_ns(shard);
        api.watch.mirror().absorb(reports, busy_ns, api.remote.now_ms());
        Ok(left)
    });
    collecting.await.expect("a panic ends the process")
}

fn report(visit: &mut Visit) -> ShardReport {
    visit.shard.refresh_topology();
    ShardReport {
        report: visit.shard.report(SLICE_QUEUES),
        memory_bytes: visit.shard.resident_bytes() as u64,
        is_disk_nearly_full: visit.shard.is_disk_nearly_full(),
    }
}
