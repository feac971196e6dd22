//! Decides how many shards run, and on which cores.

use std::ops::RangeInclusive;

use super::{MAX_SHARDS, SettingsError};
use crate::host::UsableCores;

pub type CoreRange = RangeInclusive<usize>;

/// Parses one item of a core list, as `taskset -c` writes it: `8` or `0-3`.
pub fn parse_range(text: &str) -> Result<CoreRange, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("give core numbers and rising ranges, such as 0-3,8"),
    }
}

/// Returns the core of each shard. Shards take the cores in turn, and wrap around.
pub fn place_shards(
    shards: Option<usize>,
    chosen: &[CoreRange],
    usable: &UsableCores,
) -> Result<Vec<usize>, SettingsError> {
    let mut cores = Vec::new();
    for core in chosen.iter().cloned().flatten() {
        if !usable.allowed.contains(&core) {
            return Err(SettingsError::CoreNotAllowed { core, allowed: usable.allowed.clone() });
        }
        if !cores.contains(&core) {
            cores.push(core);
        }
    }
    let (cores, default_shards) =
        if cores.is_empty() { (&usable.allowed, usable.quota) } else { (&cores, cores.len()) };
    let shards = shards.unwrap_or(default_shards.min(MAX_SHARDS));
    Ok(cores.iter().copied().cycle().take(shards).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(shards: Option<usize>, chosen: &[CoreRange], quota: usize) -> Option<Vec<usize>> {
        place_shards(shards, chosen, &UsableCores { allowed: vec![2, 3, 4, 8], quota }).ok()
    }

    #[test]
    fn the_quota_limits_only_the_default_count() {
        assert_eq!(place(None, &[], 4), Some(vec![2, 3, 4, 8]));
        assert_eq!(place(None, &[], 2), Some(vec![2, 3]));
        assert_eq!(place(Some(3), &[], 2), Some(vec![2, 3, 4]));
        assert_eq!(place(None, &[8..=8, 2..=3], 2), Some(vec![8, 2, 3]));
    }

    #[test]
    fn shards_wrap_around_the_cores() {
        assert_eq!(place(Some(5), &[3..=4, 3..=3], 4), Some(vec![3, 4, 3, 4, 3]));
    }

    #[test]
    fn a_core_outside_the_affinity_is_refused() {
        assert_eq!(place(None, &[3..=3, 2..=usize::MAX], 4), None);
    }

    #[test]
    fn the_default_count_stops_at_the_most_shards() {
        let usable = UsableCores { allowed: (0..384).collect(), quota: 384 };
        assert_eq!(place_shards(None, &[], &usable).unwrap().len(), MAX_SHARDS);
    }
}
