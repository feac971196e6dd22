//! Damage of every kind to every file: it is never delivered, and never passes in silence.

use std::assert_matches;
use std::path::PathBuf;

use super::*;
use crate::store::format::{HEADER_BYTES, Header, Kind};

type Files = BTreeMap<PathBuf, Vec<u8>>;

struct Sample {
    files: Files,
    live: Contents,
    /// With the messages that were settled.
    all: Contents,
}

/// A log with compacted, sealed and, unless it is closed, open segments.
fn sample(closes: bool) -> Sample {
    let disk = SimulatedDisk::new(0);
    let options = LogOptions { segment_bytes: 12 << 10, ..SMALL };
    let (mut log, _) =
        Log::open(Arc::new(disk.clone()), Path::new(DIR), options, &|_| true).unwrap();
    let mut all = Contents::new();
    for key in 0..66 {
        let message = message(key, if key < 24 { 900 } else { 60 });
        let places = [place(lane(key % 2), key / 2), place(lane(2), key)];
        log.append(&message, &places);
        all.extend(places.map(|place| ((place.lane, place.key), message.body().to_vec())));
        if key % 6 == 5 {
            commit(&mut log);
        }
        if key == 23 {
            log.settle(lane(0), 1..12, tally(11, 900));
            log.settle(lane(1), 0..11, tally(11, 900));
            log.settle(lane(2), 0..24, tally(24, 900));
            rest(&mut log, 6000);
        }
        if key == 62 {
            log.settle(lane(2), 30..40, tally(10, 60));
        }
    }
    rest(&mut log, 500);
    let live = contents(&mut log).unwrap();
    if closes {
        log.close().unwrap();
    }
    Sample { files: disk.snapshot(), live, all }
}

fn headers(bytes: &[u8]) -> impl Iterator<Item = Header> {
    bytes.chunks(BLOCK_BYTES as usize).filter_map(Header::decode)
}

fn examine(disk: &SimulatedDisk, repairs: bool) -> Result<Report, StoreError> {
    repair::examine_logs(Arc::new(disk.clone()), &[DIR.into()], repairs, &mut |_| {})
}

impl Sample {
    fn with(&self, path: &Path, harm: impl FnOnce(&mut Vec<u8>)) -> Files {
        let mut files = self.files.clone();
        harm(files.get_mut(path).unwrap());
        files
    }

    /// Starts on `files`, then checks and repairs them. Gives the damage to `path`, if any.
    fn suffer(&self, files: Files, path: &Path) -> Option<Damage> {
        let disk = SimulatedDisk::with_files(0, files.clone());
        let is_usable = match try_open(&disk).and_then(|(mut log, _)| contents(&mut log)) {
            Ok(found) => {
                assert!(found == self.live, "damage went unnoticed");
                true
            }
            Err(error) => {
                assert!(error.to_string().contains("leveret store repair"), "{error}");
                assert_matches!(&error, StoreError::Damaged { path: at, .. } if at == path);
                false
            }
        };
        let disk = SimulatedDisk::with_files(0, files.clone());
        let checked = examine(&disk, false).unwrap();
        assert!(disk.snapshot() == files, "a check changed something");
        let mut report = examine(&disk, true).unwrap();
        assert_eq!(checked.intact_messages, report.intact_messages);
        assert!(checked.damage.len() == report.damage.len() && report.damage.len() <= 1);
        let Some(damage) = report.damage.pop() else {
            assert!(is_usable && disk.snapshot() == files);
            return None;
        };
        assert_eq!(damage.file, path);
        disk.cut_power();
        assert!(
            damage.copy.as_ref().map(|copy| disk.snapshot()[copy].clone()).as_ref()
                == files.get(path)
        );
        assert!(examine(&disk, false).unwrap().damage.is_empty());
        let found = contents(&mut open(&disk)).unwrap();
        assert_eq!(found.len() as u64, report.intact_messages);
        self.compare(&found, &damage);
        Some(damage)
    }

    fn compare(&self, found: &Contents, damage: &Damage) {
        for (at, body) in found {
            assert!(self.all[at] == *body && (self.live.contains_key(at) || damage.may_revive));
        }
        for &(lane, key) in self.live.keys().filter(|at| !found.contains_key(at)) {
            let is_named = |lost: &Lost| lost.lane == lane && lost.keys.contains(&key);
            assert!(damage.lost.iter().any(is_named) || damage.has_unnamed_losses, "{damage:?}");
        }
        for lost in &damage.lost {
            for at in lost.keys.clone().map(|key| (lost.lane, key)) {
                assert!(!found.contains_key(&at), "{damage:?}");
                assert!(self.live.contains_key(&at) || !lost.is_exact, "{damage:?}");
            }
        }
    }
}

/// Tries every seventh byte that means something, or with `LEVERET_EVERY_BYTE` set, all.
fn flip_bytes(sample: &Sample) {
    let step = if std::env::var_os("LEVERET_EVERY_BYTE").is_some() { 1 } else { 7 };
    for (path, bytes) in &sample.files {
        for header in headers(bytes) {
            let is_open = !headers(bytes).any(|any| matches!(any.kind, Kind::Seal { .. }));
            let messages = header.data_offset()..header.control_offset();
            let data_step = if header.data_bytes > 200 { step * step } else { step };
            let offsets = (header.offset..messages.start)
                .chain(messages.end..messages.end + header.control_bytes)
                .step_by(step)
                .chain(messages.clone().step_by(data_step));
            for offset in offsets {
                let files = sample.with(path, |bytes| bytes[offset as usize] ^= 1 << (offset % 8));
                let Some(damage) = sample.suffer(files, path) else {
                    assert_eq!(
                        header.control_bytes, 0,
                        "byte {offset} of {path:?} has no checksum"
                    );
                    continue;
                };
                let is_checkpoint = header.kind == Kind::Checkpoint;
                assert!(is_checkpoint || damage.spans.iter().any(|(at, _)| at.contains(&offset)));
                // One flipped byte costs one message at most, unless there is no index yet.
                assert!(damage.lost.len() <= 2 && damage.lost.iter().all(|lost| lost.is_exact));
                let may_cost_batch = is_open && !is_checkpoint && !messages.contains(&offset);
                assert!(!damage.has_unnamed_losses || may_cost_batch, "{damage:?}");
            }
        }
    }
}

#[test]
fn flipped_bytes_after_a_clean_stop() {
    let sample = sample(true);
    let mut all = sample.files.values().flat_map(|bytes| headers(bytes));
    assert!(all.any(|header| matches!(header.kind, Kind::Copies { .. })));
    flip_bytes(&sample);
}

#[test]
fn flipped_bytes_after_a_crash() {
    flip_bytes(&sample(false));
}

#[test]
fn missing_truncated_and_blanked_files() {
    for sample in [sample(true), sample(false)] {
        for (path, bytes) in &sample.files {
            let mut files = sample.files.clone();
            files.remove(path);
            assert_eq!(sample.suffer(files, path).unwrap().spans[0].1, Fault::Missing);
            let last = headers(bytes).last().unwrap();
            let used = (last.offset + HEADER_BYTES) as usize;
            for size in (0..used).step_by(1024) {
                assert!(sample.suffer(sample.with(path, |all| all.truncate(size)), path).is_some());
            }
            for header in headers(bytes).filter(|header| header.control_bytes > 0) {
                let block = header.offset as usize..(header.offset + BLOCK_BYTES) as usize;
                assert!(sample.suffer(sample.with(path, |all| all[block].fill(0)), path).is_some());
            }
        }
    }
}

#[test]
fn a_torn_tail_is_set_aside() {
    let disk = SimulatedDisk::new(0);
    let mut log = open(&disk);
    for key in 0..2 {
        log.append(&message(key, 100), &[place(lane(1), key)]);
        commit(&mut log);
    }
    let mut files = disk.snapshot();
    let segment = files.get_mut(&log.folder.segment_path(1)).unwrap();
    segment[4096 + 150] ^= 1;
    let torn = segment[4096..8192].to_vec();
    let disk = SimulatedDisk::with_files(0, files);
    assert!(examine(&disk, false).unwrap().damage.is_empty());
    assert!(contents(&mut open(&disk)).unwrap().into_keys().eq([(lane(1), 0)]));
    assert_eq!(
        disk.snapshot()[&Path::new(DIR).join("aside/000000000001.segment.from-4096.1")],
        torn
    );
}

#[test]
fn an_interrupted_repair_can_be_run_again() {
    let sample = sample(false);
    for path in sample.files.keys() {
        let files = sample.with(path, |bytes| bytes[HEADER_BYTES as usize] ^= 1);
        let mut outcomes = Vec::new();
        for calls in (0..).step_by(3) {
            let disk = SimulatedDisk::with_files(calls, files.clone());
            disk.plan(Mishap::Crash, calls);
            let has_finished = examine(&disk, true).is_ok();
            disk.cut_power();
            examine(&disk, true).unwrap();
            outcomes.push(contents(&mut open(&disk)).unwrap());
            if has_finished {
                break;
            }
        }
        assert!(outcomes.iter().all(|found| Some(found) == outcomes.last()));
    }
}

#[test]
fn upkeep_leaves_a_damaged_segment_alone() {
    let disk = SimulatedDisk::new(0);
    let mut log = open(&disk);
    for key in 0..50 {
        log.append(&message(key, 1000), &[place(lane(key % 2), key)]);
    }
    let path = log.folder.segment_path(1);
    log.close().unwrap();
    let mut files = disk.snapshot();
    files.get_mut(&path).unwrap()[200] ^= 1;
    let mut log = open(&SimulatedDisk::with_files(0, files));
    log.settle(lane(0), 1..50, tally(24, 1000));
    log.settle(lane(1), 2..50, tally(24, 1000));
    rest(&mut log, 20_000);
    assert_eq!(read(&mut log, lane(1), 0, 1).unwrap().messages[0].key, 1);
    assert_matches!(read(&mut log, lane(0), 0, 1), Err(StoreError::Damaged { offset: 88, .. }));
}
