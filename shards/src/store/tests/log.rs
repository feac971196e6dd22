//! What a log's user can count on, case by case.

use super::*;

fn fill(log: &mut Log, lane: LaneId, keys: std::ops::Range<u64>, body_bytes: usize) {
    for key in keys {
        log.append(&message(key, body_bytes), &[place(lane, key)]);
        if key % 50 == 49 {
            commit(log);
        }
    }
    commit(log);
}

fn keys_of(log: &mut Log) -> Vec<u64> {
    contents(log).unwrap().into_keys().map(|(_, key)| key).collect()
}

#[test]
fn a_log_that_stores_nothing_creates_nothing() {
    let disk = SimulatedDisk::new(0);
    let mut log = open(&disk);
    log.settle(lane(1), 0..100, Tally::default());
    log.drop_queue(QueueId(1));
    assert_eq!(log.request_commit(), log.committed());
    rest(&mut log, 10_000);
    log.close().unwrap();
    assert!(disk.snapshot().is_empty());
}

#[test]
fn acknowledgements_wait_for_the_next_commit_or_tick() {
    let disk = SimulatedDisk::new(0);
    let mut log = open(&disk);
    fill(&mut log, lane(1), 0..10, 8);
    log.settle(lane(1), 0..4, tally(4, 8));
    assert!(log.poll_job().is_none());
    for now_ms in [100, 200] {
        log.tick(now_ms);
        work(&mut log);
    }
    assert_eq!(log.request_commit(), log.committed());
    disk.cut_power();
    assert_eq!(keys_of(&mut open(&disk)), [4, 5, 6, 7, 8, 9]);
}

#[test]
fn marks_survive_a_clean_stop_and_a_crash_flags_everything() {
    let disk = SimulatedDisk::new(0);
    let mut log = open(&disk);
    fill(&mut log, lane(1), 0..10, 8);
    log.set_delivery_count(lane(1), 0, 2);
    log.set_delivery_count(lane(1), 1, 3);
    log.settle(lane(1), 0..1, tally(1, 8));
    log.mark_delivered(lane(1), 4);
    log.close().unwrap();
    let expected = |delivered_below| RecoveredLane {
        lane: lane(1),
        tally: tally(9, 8),
        next_key: 10,
        delivered_below,
        delivery_counts: vec![(1, 3)],
    };
    assert_eq!(try_open(&disk).unwrap().1, [expected(4)]);
    disk.cut_power();
    assert_eq!(try_open(&disk).unwrap().1, [expected(10)]);
}

#[test]
fn a_settle_that_runs_ahead_spares_later_messages() {
    let disk = SimulatedDisk::new(0);
    let mut log = open(&disk);
    fill(&mut log, lane(1), 0..300, 500);
    log.settle(lane(1), 0..1000, tally(300, 500));
    fill(&mut log, lane(1), 500..502, 500);
    assert_eq!(keys_of(&mut log), [500, 501]);
    disk.cut_power();
    assert_eq!(keys_of(&mut open(&disk)), [500, 501]);
}

#[test]
fn fan_out_stores_a_body_once_and_a_slow_queue_pins_only_its_own() {
    let disk = SimulatedDisk::new(0);
    let mut log = open(&disk);
    for key in 0..2000 {
        let places: Vec<_> = (0..10).map(|queue| place(lane(queue), key)).collect();
        log.append(&message(key, 1000), &places);
        if key % 50 == 49 {
            commit(&mut log);
        }
    }
    assert!(disk.used_bytes() < 3_000_000);
    for queue in 1..10 {
        log.settle(lane(queue), 0..2000, tally(2000, 1000));
    }
    for key in (0..2000).step_by(100) {
        log.settle(lane(0), key + 1..key + 100, tally(99, 1000));
    }
    rest(&mut log, 15_000);
    assert!(disk.used_bytes() < 100_000, "{}", disk.used_bytes());
    assert!(keys_of(&mut log).into_iter().eq((0..2000).step_by(100)));
}

#[test]
fn small_segments_are_merged() {
    let disk = SimulatedDisk::new(0);
    for key in 0..40 {
        let mut log = open(&disk);
        fill(&mut log, lane(1), key..key + 1, 8);
        log.close().unwrap();
    }
    assert!(disk.snapshot().len() <= 10);
    assert!(keys_of(&mut open(&disk)).into_iter().eq(0..40));
}

#[test]
fn reads_cross_many_pages_segments_and_settled_ranges() {
    let disk = Arc::new(SimulatedDisk::new(0));
    let options = LogOptions { segment_places: 1500, ..LogOptions::default() };
    let (mut log, _) = Log::open(disk, Path::new(DIR), options, &|_| true).unwrap();
    // Lane 1 is in order. Lane 2 is shuffled, so that all its extents overlap.
    for number in 0..10_000 {
        let places = [place(lane(1), 2 * number), place(lane(2), number * 7919 % 10_000)];
        log.append(&message(number, 8), &places);
        work(&mut log);
    }
    for number in 0..9000 {
        log.settle(lane(1), 2 * number + 2..2 * number + 3, tally(1, 8));
    }
    let kept = [0].into_iter().chain((18_002..20_000).step_by(2));
    assert!(keys_of(&mut log).into_iter().eq(kept.chain(0..10_000)));
    assert_eq!(read(&mut log, lane(1), 1, 0).unwrap().messages[0].key, 18_002);
}

#[test]
fn a_read_spans_more_extents_than_one_plan_holds() {
    let disk = SimulatedDisk::new(0);
    let mut log = open(&disk);
    for key in 0..70 {
        fill(&mut log, lane(1), key..key + 1, 66_000);
    }
    let first = read(&mut log, lane(1), 0, usize::MAX).unwrap();
    let second = read(&mut log, lane(1), first.next_key, usize::MAX).unwrap();
    assert!(first.messages.iter().chain(&second.messages).map(|stored| stored.key).eq(0..70));
    assert_eq!(second.next_key, u64::MAX);
}

#[test]
fn a_full_disk_stalls_commits_but_not_reads() {
    let disk = SimulatedDisk::new(0);
    let mut log = open(&disk);
    fill(&mut log, lane(1), 0..100, 1000);
    disk.set_capacity(disk.used_bytes());
    log.append(&message(100, 100_000), &[place(lane(1), 100)]);
    let position = log.request_commit();
    rest(&mut log, 2000);
    assert!(log.committed() < position && log.is_nearly_full() && log.unwritten_bytes() > 0);
    assert_eq!(read(&mut log, lane(1), 0, usize::MAX).unwrap().messages.len(), 100);
    disk.set_capacity(1 << 30);
    rest(&mut log, 1000);
    assert!(log.committed() >= position && !log.is_nearly_full() && log.unwritten_bytes() == 0);
    disk.cut_power();
    assert_eq!(keys_of(&mut open(&disk)).len(), 101);
}

#[test]
fn the_alarm_rises_before_the_disk_is_full_and_clears_as_consumers_drain() {
    let disk = SimulatedDisk::new(0);
    disk.set_capacity(2 << 20);
    let mut log = open(&disk);
    let mut count = 0;
    while !log.is_nearly_full() {
        fill(&mut log, lane(1), count..count + 10, 1000);
        count += 10;
    }
    assert!(count > 1000, "{count}");
    log.settle(lane(1), 0..count / 2, tally(count / 2, 1000));
    rest(&mut log, 1000);
    assert!(!log.is_nearly_full());
}

#[test]
fn after_a_failed_write_or_sync_nothing_commits() {
    for calls in 0..2 {
        let disk = SimulatedDisk::new(0);
        let mut log = open(&disk);
        fill(&mut log, lane(1), 0..1, 8);
        fill(&mut log, lane(1), 1..2, 8);
        log.append(&message(2, 8), &[place(lane(1), 2)]);
        let position = log.request_commit();
        disk.plan(Mishap::Error, calls);
        work(&mut log);
        let Some(Outcome::Failed(error)) = log.poll_outcome() else { panic!("it did not fail") };
        assert_eq!(matches!(error, StoreError::Sync { .. }), calls == 1, "{error}");
        let before = disk.snapshot();
        rest(&mut log, 5000);
        assert!(log.committed() < position);
        assert!(log.close().is_err() && disk.snapshot() == before);
    }
}

#[test]
fn a_queue_moves_there_and_back_whenever_the_power_fails() {
    let open_both = |disk: &SimulatedDisk, home: usize| {
        [0, 1].map(|number| {
            let dir = format!("/data/log-{number}");
            let is_live = |_| number == home;
            Log::open(Arc::new(disk.clone()), Path::new(&dir), SMALL, &is_live).unwrap()
        })
    };
    for calls in 0.. {
        let disk = SimulatedDisk::new(calls);
        let mut log = open(&disk);
        fill(&mut log, lane(1), 0..100, 1000);
        log.settle(lane(1), 90..120, tally(10, 1000));
        log.set_delivery_count(lane(1), 50, 7);
        log.mark_delivered(lane(1), 60);
        log.close().unwrap();

        let [(mut first, lanes), (mut second, _)] = open_both(&disk, 0);
        assert_eq!(move_queue(&mut first, &mut second, QueueId(1)).unwrap(), lanes);
        first.drop_queue(QueueId(1));
        second.settle(lane(1), 10..20, tally(10, 1000));
        commit(&mut second);
        let expected = contents(&mut second).unwrap();
        disk.plan(Mishap::Crash, calls);
        let has_moved = move_queue(&mut second, &mut first, QueueId(1)).is_ok();
        disk.cut_power();

        let home = usize::from(!has_moved);
        let mut logs = open_both(&disk, home);
        assert_eq!(contents(&mut logs[home].0).unwrap(), expected);
        let found = &logs[home].1[0];
        assert_eq!((found.next_key, found.delivery_counts.as_slice()), (120, &[(50, 7)][..]));
        assert!(logs[1 - home].1.is_empty());
        if has_moved {
            break;
        }
    }
}
