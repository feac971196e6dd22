//! The whole engine on a faulty disk, with shuffled timing between shards, against a model.
//!
//! Each seed lives through several runs with other shard counts and memory budgets, which end
//! in a clean stop, a kill or a power cut. `LEVERET_SEEDS` and `LEVERET_FIRST_SEED` choose them.

mod client;
mod cluster;
mod model;
mod operator;
mod setup;

use std::panic::catch_unwind;

use fastrand::Rng;

use self::cluster::Cluster;
use self::model::{LOST, Model};
use crate::store::{Mishap, SimulatedDisk};

const RUNS: usize = 3;

fn simulate(seed: u64, disk: &SimulatedDisk) {
    let mut rng = Rng::with_seed(seed);
    let (mut model, mut homes, mut now_ms) = (Model::default(), Vec::new(), 1 << 40);
    for _ in 0..RUNS {
        let mut cluster = Cluster::start(rng.fork(), disk, &homes, now_ms, &mut model);
        if rng.bool() {
            disk.plan(Mishap::Crash, rng.u64(..200));
        }
        let has_survived = (0..rng.u32(50..400)).all(|_| cluster.step(true));
        disk.cancel_plan();
        now_ms = cluster.now_ms + 1000;
        if has_survived && !disk.is_down() && rng.u8(..3) == 0 {
            homes = cluster.stop();
            model.restart(true);
        } else {
            homes = cluster.homes();
            drop(cluster);
            if rng.u8(..3) == 0 {
                disk.restart()
            } else {
                disk.cut_power()
            }
            model.restart(false);
        }
        now_ms += rng.u64(..100) * 1000;
    }
    Cluster::start(rng, disk, &homes, now_ms, &mut model).drain();
    model.check_nothing_is_lost();
}

#[test]
fn confirmed_messages_survive_dead_lettering_delay_retry_and_deduplication() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = setting("LEVERET_FIRST_SEED", 0);
    for seed in first..first + setting("LEVERET_SEEDS", 400) {
        let result = catch_unwind(|| simulate(seed, &SimulatedDisk::new(seed)));
        assert!(result.is_ok(), "replay with LEVERET_FIRST_SEED={seed} LEVERET_SEEDS=1");
    }
}

#[test]
fn a_restart_forgets_no_deadline_behind_a_lasting_message() {
    for seed in 0..60 {
        let (mut rng, disk) = (Rng::with_seed(seed), SimulatedDisk::new(seed));
        let mut model = Model::default();
        let mut cluster = Cluster::start(rng.fork(), &disk, &[], 1 << 40, &mut model);
        cluster.publish_mortals();
        assert!((0..rng.u32(..150)).all(|_| cluster.step(false)));
        let (mut homes, now_ms) = (cluster.homes(), cluster.now_ms + 2000);
        if rng.bool() {
            homes = cluster.stop();
        } else {
            drop(cluster);
            disk.restart();
        }
        let mut cluster = Cluster::start(rng, &disk, &homes, now_ms, &mut model);
        assert!((0..500).all(|_| cluster.step(false)));
        assert_eq!(cluster.ready_count("priority"), 1, "seed {seed}");
    }
}

#[test]
fn the_simulation_notices_when_the_sync_is_removed() {
    let loses_messages = |seed| {
        let disk = SimulatedDisk::new(seed);
        disk.ignore_syncs_of("segment");
        let failure = catch_unwind(move || simulate(seed, &disk)).err();
        failure.and_then(|cause| cause.downcast::<String>().ok()).is_some_and(|s| s.contains(LOST))
    };
    assert!((0..2000).any(loses_messages));
}
