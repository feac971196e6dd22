//! What a broker holds: its backlogs, its files and its memory.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use amq_protocol::protocol::basic;

use super::encode::*;
use super::{Broker, Wire};

impl Wire {
    /// The next deliveries, each as its number and its redelivered flag.
    #[track_caller]
    pub fn deliveries(&mut self, count: u64) -> Vec<(u64, bool)> {
        let flagged = |(deliver, number): (basic::Deliver, u64)| (number, deliver.redelivered);
        (0..count).map(|_| flagged(self.delivery())).collect()
    }

    /// Consumes all that is ready, as [`Wire::deliveries`] shows it.
    #[track_caller]
    pub fn take_all(&mut self, queue: &str) -> Vec<(u64, bool)> {
        let depth = self.depth(queue);
        self.call::<basic::ConsumeOk>(1, basic::Consume { no_ack: true, ..consume(queue) });
        let taken = self.deliveries(depth);
        self.call::<basic::CancelOk>(1, cancel(queue));
        taken
    }

    /// As [`Wire::take_all`], for when the flags may be anything.
    #[track_caller]
    pub fn take_numbers(&mut self, queue: &str) -> Vec<u64> {
        self.take_all(queue).into_iter().map(|(number, _)| number).collect()
    }
}

/// `numbers`, none of them redelivered.
pub fn fresh(numbers: Range<u64>) -> Vec<(u64, bool)> {
    numbers.map(|number| (number, false)).collect()
}

/// The default one.
pub fn data_dir(broker: &Broker) -> PathBuf {
    broker.home().join(".local/share/leveret")
}

/// Every file under `dir`, in order.
pub fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut found: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    found.sort();
    found
}

pub fn segments(dir: &Path) -> Vec<PathBuf> {
    let is_segment = |path: &PathBuf| path.extension().is_some_and(|end| end == "segment");
    files(dir).into_iter().filter(is_segment).collect()
}

/// What the segments take up. A running broker may remove one at any moment.
pub fn disk_bytes(dir: &Path) -> u64 {
    segments(dir).iter().filter_map(|path| Some(path.metadata().ok()?.blocks() * 512)).sum()
}

/// The content of every file.
pub fn snapshot(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    files(dir).into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// The broker's resident memory that no file backs.
pub fn heap_bytes(broker: &Broker) -> u64 {
    status_bytes(broker, "RssAnon:")
}

/// The most that that has been.
pub fn peak_bytes(broker: &Broker) -> u64 {
    status_bytes(broker, "VmHWM:") - status_bytes(broker, "RssFile:")
}

fn status_bytes(broker: &Broker, label: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", broker.process.id())).unwrap();
    let kib = status.split_once(label).unwrap().1.split_whitespace().next().unwrap();
    kib.parse::<u64>().unwrap() << 10
}

pub fn open_files(broker: &Broker) -> u64 {
    fs::read_dir(format!("/proc/{}/fd", broker.process.id())).unwrap().count() as u64
}
