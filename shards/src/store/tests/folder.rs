//! The store on the real file system, with real threads.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;

use super::*;
use crate::ids::LogId;

const LOG: LogId = LogId(0);

fn open_in(data: &DataDir, log: LogId) -> (Log, Vec<RecoveredLane>) {
    Log::open(Arc::new(OsDisk), &data.log_dir(log), LogOptions::default(), &|_| true).unwrap()
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

#[test]
fn a_folder_is_private_and_has_one_user() {
    let temporary = tempfile::tempdir().unwrap();
    let path = temporary.path().join("new/data");
    let data = DataDir::open(&path).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o700);
    assert!(matches!(DataDir::open(&path), Err(StoreError::Locked { .. })));
    assert!(matches!(repair(&path, |_| {}), Err(StoreError::Locked { .. })));
    drop(data);
    assert_eq!(DataDir::open(&path).unwrap().logs().unwrap(), []);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let temporary = tempfile::tempdir().unwrap();
    fs::write(temporary.path().join("format"), "leveret 2\n").unwrap();
    assert!(matches!(DataDir::open(&temporary), Err(StoreError::NewerFormat { found: 2, .. })));
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 1);
    assert_eq!(fs::read(temporary.path().join("format")).unwrap(), b"leveret 2\n");
}

#[test]
fn workers_commit_messages_of_every_size() {
    let temporary = tempfile::tempdir().unwrap();
    let data = DataDir::open(&temporary).unwrap();
    let (mut log, _) = open_in(&data, LOG);
    let (wake, woken) = mpsc::channel();
    let mut workers = Workers::new("test", move || wake.send(()).unwrap());
    let mut expected = Contents::new();
    for key in 0..230 {
        let message = message(key, (1 << (key % 23)) / (1 + key as usize / 23).pow(2));
        log.append(&message, &[place(lane(key % 3), key)]);
        expected.insert((lane(key % 3), key), message.body().to_vec());
        std::iter::from_fn(|| log.poll_job()).for_each(|job| workers.submit(LOG, job));
    }
    let position = log.request_commit();
    while log.committed() < position || !log.is_idle() {
        std::iter::from_fn(|| log.poll_job()).for_each(|job| workers.submit(LOG, job));
        woken.recv().unwrap();
        log.complete(workers.poll().unwrap().1);
    }
    drop(log);
    let (mut log, _) = open_in(&data, LOG);
    assert!(contents(&mut log).unwrap() == expected);
    let all = read(&mut log, lane(0), 0, usize::MAX).unwrap().messages;
    assert!(all.iter().all(|stored| stored.message.body() == expected[&(lane(0), stored.key)]));
    log.close().unwrap();
    drop(data);
    let mut steps = Vec::new();
    let report = check(temporary.path(), |progress| steps.push(progress)).unwrap();
    assert!(report.damage.is_empty() && report.intact_messages == 230);
    assert!(steps.len() > 2 && steps.is_sorted_by_key(|step| step.done_bytes));
}

/// Two runs: one that stopped cleanly, and one that crashed after a record of every kind.
fn write_sample(path: &Path) {
    let data = DataDir::open(path).unwrap();
    let (mut log, _) = open_in(&data, LOG);
    for key in 0..4 {
        log.append(&message(key, 16), &[place(lane(1), key), place(lane(2), key)]);
    }
    log.settle(lane(1), 1..2, tally(1, 16));
    log.set_delivery_count(lane(1), 0, 5);
    log.close().unwrap();
    let (mut log, _) = open_in(&data, LOG);
    log.append(&message(4, 16), &[place(lane(1), 4)]);
    log.append(&message(5, 16), &[Place { durable: false, ..place(lane(1), 5) }]);
    log.settle(lane(1), 3..4, tally(1, 16));
    log.set_delivery_count(lane(1), 2, 1);
    log.drop_queue(QueueId(2));
    commit(&mut log);
}

/// With `LEVERET_WRITE_SAMPLE` set, it writes the folder anew, as a change of format requires.
#[test]
fn the_sample_folder_still_reads() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/store/tests/format-1");
    if std::env::var_os("LEVERET_WRITE_SAMPLE").is_some() {
        fs::remove_dir_all(&sample).unwrap();
        write_sample(&sample);
    }
    let temporary = tempfile::tempdir().unwrap();
    copy_folder(&sample, temporary.path());
    let (mut log, lanes) = open_in(&DataDir::open(&temporary).unwrap(), LOG);
    let expected = RecoveredLane {
        lane: lane(1),
        tally: tally(3, 16),
        next_key: 6,
        delivered_below: 6,
        delivery_counts: vec![(0, 5), (2, 1)],
    };
    assert_eq!(lanes, [expected]);
    let bodies = [0, 2, 4].map(|key| ((lane(1), key), message(key, 16).body().to_vec()));
    assert_eq!(contents(&mut log).unwrap(), Contents::from(bodies));
}
