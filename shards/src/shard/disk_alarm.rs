//! Tells all shards when the disk that their logs share is short of space.
//!
//! Publishers can be ahead of the disk by more than its reserve, so what is not written yet counts too.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use super::{Journal, Shard};
use crate::store::Shortage;

/// A shard tells the others of no smaller change, so that steady traffic writes to nothing shared.
const DRIFT_BYTES: usize = 1 << 20;
/// A forecast changes with every write, and would turn the alarm on and off as often.
const HOLD_MS: u64 = 250;

/// But for the free space, these are sums of every shard's [`Share`].
#[derive(Debug, Default)]
pub(crate) struct DiskAlarm {
    short_shards: AtomicUsize,
    dire_shards: AtomicUsize,
    forecast: Forecast,
}

/// On cache lines of its own, as the alarm is read for each publish.
#[derive(Debug)]
#[repr(align(128))]
struct Forecast {
    /// As any log last measured it.
    free_bytes: AtomicU64,
    coming_bytes: AtomicUsize,
}

impl Default for Forecast {
    fn default() -> Self {
        Self { free_bytes: u64::MAX.into(), coming_bytes: 0.into() }
    }
}

#[derive(Debug, Default)]
pub(super) struct Share {
    flying_bytes: usize,
    coming_bytes: usize,
    shortage: Shortage,
    held_until_ms: u64,
}

/// Changes one shard's part of `sum`. Returns the sum before and after.
fn replace(sum: &AtomicUsize, old: usize, new: usize) -> (usize, usize) {
    let change = new.wrapping_sub(old);
    let before = sum.fetch_add(change, Ordering::Relaxed);
    (before, before.wrapping_add(change))
}

impl Shard {
    /// Whether publishers must wait for disk space.
    #[inline]
    pub fn is_disk_nearly_full(&self) -> bool {
        self.common.disk_alarm.short_shards.load(Ordering::Relaxed) > 0
    }

    /// Whether they must do so even in the middle of a message, or with credit in hand.
    #[inline]
    pub fn is_disk_shortage_dire(&self) -> bool {
        self.common.disk_alarm.dire_shards.load(Ordering::Relaxed) > 0
    }

    /// What this shard's connections have published and have no receipt for. It may be bound for
    /// the disk, and wait in the mail of a shard that is too busy to raise the alarm.
    pub fn set_flying_bytes(&mut self, bytes: usize) {
        self.disk_share.flying_bytes = bytes;
    }

    /// On every turn, since publishers can fill much of the reserve within one tick.
    pub(super) fn watch_disk(&mut self) {
        let (alarm, share) = (&self.common.disk_alarm, &mut self.disk_share);
        let mut own_bytes = share.flying_bytes;
        for log in self.journals.iter_mut().map(Journal::log) {
            own_bytes += log.unwritten_bytes();
            if let Some(bytes) = log.take_free_bytes() {
                alarm.forecast.free_bytes.store(bytes, Ordering::Relaxed);
            }
        }
        if own_bytes.abs_diff(share.coming_bytes) >= DRIFT_BYTES {
            let told_bytes = own_bytes - own_bytes % DRIFT_BYTES;
            replace(&alarm.forecast.coming_bytes, share.coming_bytes, told_bytes);
            share.coming_bytes = told_bytes;
        }
        let coming_bytes = alarm.forecast.coming_bytes.load(Ordering::Relaxed) as u64;
        let free_bytes =
            alarm.forecast.free_bytes.load(Ordering::Relaxed).saturating_sub(coming_bytes);
        let shortages = self.journals.iter_mut().map(|it| it.log().shortage(free_bytes));
        let (old, new) = (share.shortage, shortages.max().unwrap_or_default());
        if new == old || new < old && self.services.now_ms < share.held_until_ms {
            return;
        }
        (share.shortage, share.held_until_ms) = (new, self.services.now_ms + HOLD_MS);
        // Transient traffic measures nothing, and someone may have made room since.
        self.journals.iter_mut().for_each(|it| it.log().measure_soon());
        let count = |sum, level| replace(sum, (old >= level).into(), (new >= level).into());
        count(&alarm.dire_shards, Shortage::Dire);
        match count(&alarm.short_shards, Shortage::InReserve) {
            (0, _) => tracing::warn!("the disk is nearly full, so publishers are blocked"),
            (_, 0) => tracing::info!("the disk has room again, so publishers may go on"),
            _ => {}
        }
    }
}
