//! Tests of whole logs, mostly on the simulated disk.

mod damage;
mod folder;
mod log;
mod model;
mod simulation;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::ids::QueueId;
use crate::message::{Envelope, Message};

const DIR: &str = "/data/log-0";
const SMALL: LogOptions =
    LogOptions { segment_bytes: 64 << 10, segment_places: 1 << 10, reserve_bytes: 256 << 10 };

/// The bodies in a log, by lane and key.
type Contents = BTreeMap<(LaneId, u64), Vec<u8>>;

fn lane(queue: u64) -> LaneId {
    LaneId { queue: QueueId(queue), lane: 0 }
}

fn place(lane: LaneId, key: u64) -> Place {
    Place { lane, key, durable: true }
}

/// A message whose body no other `id` gives, unless it is shorter than eight bytes.
fn message(id: u64, body_bytes: usize) -> Message {
    let body = id.to_le_bytes().repeat(body_bytes.div_ceil(8));
    Message::new(&Envelope { published_ms: id, ..Envelope::default() }, &body[..body_bytes])
}

fn tally(count: u64, body_bytes: u64) -> Tally {
    Tally { count, body_bytes: count * body_bytes }
}

fn try_open(disk: &SimulatedDisk) -> Result<(Log, Vec<RecoveredLane>), StoreError> {
    Log::open(Arc::new(disk.clone()), Path::new(DIR), SMALL, &|_| true)
}

fn open(disk: &SimulatedDisk) -> Log {
    try_open(disk).unwrap().0
}

/// Ends a turn, and runs every job that follows from it.
fn work(log: &mut Log) {
    while let Some(job) = log.poll_job() {
        log.complete(job.run());
    }
}

fn commit(log: &mut Log) {
    let position = log.request_commit();
    work(log);
    assert!(log.committed() >= position);
}

/// Lets time pass.
fn rest(log: &mut Log, ms: u64) {
    for _ in 0..ms.div_ceil(500) {
        log.tick(log.catalog.now_ms + 500);
        work(log);
    }
}

fn read(log: &mut Log, lane: LaneId, from: u64, max_bytes: usize) -> Result<Run, StoreError> {
    log.read(lane, from..u64::MAX, max_bytes, u64::MAX);
    work(log);
    match log.poll_outcome().expect("the read is done") {
        Outcome::Read { result, .. } => result,
        Outcome::Failed(error) => Err(error),
    }
}

/// Reads every lane in several runs, and checks the order and the tallies on the way.
fn contents(log: &mut Log) -> Result<Contents, StoreError> {
    let mut found = Contents::new();
    for RecoveredLane { lane, tally, next_key, .. } in log.catalog.recovered() {
        let (mut from, mut counted) = (0, Tally::default());
        while from < u64::MAX {
            let run = read(log, lane, from, 6000)?;
            for stored in &run.messages {
                assert!((from..run.next_key.min(next_key)).contains(&stored.key));
                from = stored.key + 1;
                counted +=
                    if stored.durable { Tally::of(&stored.message) } else { Tally::default() };
                found.insert((lane, stored.key), stored.message.body().to_vec());
            }
            from = run.next_key;
        }
        assert_eq!(counted, tally, "the tally of {lane:?}");
    }
    Ok(found)
}
