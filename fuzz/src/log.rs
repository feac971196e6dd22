//! A log's records, indexes and checkpoint, with every checksum made right.
//!
//! Each step is one batch: its file's number, its header, and then its data and control section.
//! File 0 is the checkpoint. The log may refuse them, or must then be fit to read, write and close.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leveret_shards::ids::QueueId;
use leveret_shards::message::{Envelope, Message};
use leveret_shards::store::format::record::{self, Record};
use leveret_shards::store::format::{HEADER_BYTES, Header, Kind, Stamp, checksum, whole_blocks};
use leveret_shards::store::{
    LaneId, Log, LogOptions, Outcome, Place, RecoveredLane, SimulatedDisk, StoreError, Tally,
};

use crate::memory;
use crate::script::{Script, expand, script, step};

pub const OPTIONS: LogOptions =
    LogOptions { segment_bytes: 32 << 10, segment_places: 24, reserve_bytes: 0 };
const DIR: &str = "/log";
const SALT: u64 = 1;
/// Added to a file's number, to leave the header's size of the control section as it is.
pub const KEEPS_SIZES: u8 = 0x80;
const MAX_BATCHES: usize = 32;
/// The log reads in pieces of some MiB, whatever it holds.
const MAX_BYTES: usize = 32 << 20;
const MAX_ROUNDS: usize = 10_000;

type Files = BTreeMap<PathBuf, Vec<u8>>;

pub fn recover(input: &[u8]) {
    memory::bounded(|| {
        _ = try_recover(input);
        MAX_BYTES
    });
}

fn open(disk: &SimulatedDisk) -> Result<(Log, Vec<RecoveredLane>), StoreError> {
    Log::open(Arc::new(disk.clone()), Path::new(DIR), OPTIONS, &|_| true)
}

/// Returns how many messages it read.
pub fn try_recover(input: &[u8]) -> Result<usize, StoreError> {
    let (mut log, lanes) = open(&SimulatedDisk::with_files(0, files(input)))?;
    let mut count = 0;
    for RecoveredLane { lane, .. } in lanes {
        let mut from = 0;
        while from < u64::MAX {
            log.read(lane, from..u64::MAX, 200, 0);
            work(&mut log);
            let run = match log.poll_outcome().expect("a read is answered") {
                Outcome::Read { result, .. } => result?,
                Outcome::Failed(error) => return Err(error),
            };
            assert!(run.next_key > from, "a read makes no progress");
            (from, count) = (run.next_key, count + run.messages.len());
        }
    }
    // Time for upkeep to survey and compact what was recovered.
    for minutes in 1..4 {
        log.tick(minutes * 60_000);
        work(&mut log);
    }
    log.close().map(|()| count)
}

fn work(log: &mut Log) {
    let comes_to_rest =
        (0..MAX_ROUNDS).any(|_| log.poll_job().map(|job| log.complete(job.run())).is_none());
    assert!(comes_to_rest, "the log never comes to rest");
}

fn path(file: u64) -> PathBuf {
    Path::new(DIR).join(if file == 0 { "checkpoint".into() } else { format!("{file:012}.segment") })
}

fn files(input: &[u8]) -> Files {
    let (mut files, mut promised) = (Files::new(), BTreeMap::new());
    for step in expand(input).iter_mut().take(MAX_BATCHES) {
        let Some((&mut first, batch)) = step.split_first_mut() else { continue };
        let stamp = Stamp { salt: SALT, segment: (first & 0xf).into() };
        let file = files.entry(path(stamp.segment)).or_default();
        let header = seal(batch, stamp, file.len() as u64, first & KEEPS_SIZES != 0);
        if let Some(Header { kind: Kind::Records { file_bytes }, .. }) = header {
            promised.insert(path(stamp.segment), file_bytes.min(128 << 10) as usize);
        }
        file.extend_from_slice(batch);
        file.resize(whole_blocks(file.len() as u64) as usize, 0);
    }
    for (path, bytes) in promised {
        files.entry(path).and_modify(|file| file.resize(bytes.max(file.len()), 0));
    }
    files
}

/// Makes a batch belong at `offset`, and its checksums right.
fn seal(batch: &mut [u8], stamp: Stamp, offset: u64, keeps_sizes: bool) -> Option<Header> {
    let (head, rest) = batch.split_first_chunk_mut::<{ HEADER_BYTES as usize }>()?;
    let (fields, sum) = head.split_last_chunk_mut()?;
    *sum = checksum(fields).to_le_bytes();
    let mut header = Header { stamp, offset, ..Header::decode(head)? };
    let (data, control) = rest.split_at_mut(rest.len().min(header.data_bytes as usize));
    if !keeps_sizes {
        (header.data_bytes, header.control_bytes) = (data.len() as u64, control.len() as u64);
    }
    if let Kind::Seal { .. } = header.kind {
        for entry in control.as_chunks_mut::<8>().0.as_chunks_mut().0 {
            let [_, _, _, start, end, sum]: &mut [_; 6] = entry;
            let span = u64::from_le_bytes(*start) as usize..u64::from_le_bytes(*end) as usize;
            *sum = checksum(data.get(span).unwrap_or_default()).to_le_bytes();
        }
    }
    for record in record::decode(&header, control).unwrap_or_default() {
        let Record::Append { location, .. } = record else { continue };
        let start = (location.offset - header.data_offset()) as usize;
        let stored = data.get_mut(start..start + location.bytes as usize);
        if let Some((sum, message)) = stored.and_then(<[u8]>::split_first_chunk_mut) {
            *sum = stamp.message_checksum(location.offset, message);
        }
    }
    header.control_checksum = checksum(control);
    *head = header.encode();
    Some(header)
}

/// Real logs, as a crash and a stop leave them, of one segment and of several.
pub fn seeds() -> Vec<Script> {
    let cases = [(4, false), (4, true), (16, false), (16, true)];
    cases.map(|(count, stops)| script_of(&sample(count, stops))).into()
}

/// Each of `count` messages is in two lanes, and the second message is settled in one.
fn sample(count: u64, stops: bool) -> Files {
    let disk = SimulatedDisk::new(0);
    let (mut log, _) = open(&disk).unwrap();
    let lanes =
        [(1, 0), (2, 3), (3, 0)].map(|(queue, lane)| LaneId { queue: QueueId(queue), lane });
    let message = Message::new(&Envelope::default(), b"body");
    for key in 0..count {
        let places = lanes.map(|lane| Place { lane, key, durable: true });
        log.append(&message, &places[..if key == 0 { 3 } else { 2 }]);
        if key == 2 {
            log.settle(lanes[0], 1..2, Tally::of(&message));
            log.set_delivery_count(lanes[1], 0, 2);
            log.drop_queue(lanes[2].queue);
        }
        if key % 4 == 3 {
            log.request_commit();
            work(&mut log);
        }
    }
    if stops {
        log.close().unwrap();
    }
    disk.snapshot()
}

fn script_of(files: &Files) -> Script {
    let mut steps = Vec::new();
    for bytes in files.values() {
        let mut offset = 0;
        while let Some(header) = bytes.get(offset..).and_then(Header::decode) {
            let end = (header.control_offset() + header.control_bytes) as usize;
            let mut batch = bytes[offset..end].to_vec();
            // The log chose its salt at random.
            seal(&mut batch, Stamp { salt: SALT, ..header.stamp }, header.offset, false);
            steps.push(step(script![header.stamp.segment as u8, &batch[..]]));
            offset = header.end() as usize;
        }
    }
    steps.into_iter().collect()
}

#[test]
fn the_seeds_get_past_the_checksums() {
    let read = |seed: &Script| try_recover(&seed.0).unwrap();
    assert_eq!(seeds().iter().map(read).collect::<Vec<_>>(), [7, 7, 31, 31]);
}
