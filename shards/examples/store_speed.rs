//! Times one log on a real disk, with no broker around it.
//!
//! `store_speed FOLDER synced QUEUES UNCONFIRMED` commits 1 KiB messages that die at once.
//! `store_speed FOLDER backlog QUEUES MESSAGES BODY_BYTES` fills, restarts and drains.
//! `store_speed FOLDER shuffled MESSAGES` does the same for one lane with keys in no order.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use leveret_shards::ids::{LogId, QueueId};
use leveret_shards::message::{Envelope, Message};
use leveret_shards::store::{
    LaneId, Log, LogOptions, OsDisk, Outcome, Place, StoreError, Tally, Workers,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const READ_BYTES: usize = 1 << 20;
const READS_AT_ONCE: usize = 4;
const UNWRITTEN_LIMIT_BYTES: usize = 4 << 20;

struct Shard {
    log: Log,
    workers: Workers,
    started: Instant,
    ticked_ms: u64,
}

impl Shard {
    fn open(dir: &Path, after: &str) -> Result<Self, StoreError> {
        let started = Instant::now();
        let (log, _) = Log::open(Arc::new(OsDisk), dir, LogOptions::default(), &|_| true)?;
        println!("open {after}: {:.1?}", started.elapsed());
        let main = thread::current();
        Ok(Self { log, workers: Workers::new("log", move || main.unpark()), started, ticked_ms: 0 })
    }

    fn end_turn(&mut self) {
        let now_ms = self.started.elapsed().as_millis() as u64;
        if now_ms >= self.ticked_ms + 100 {
            self.ticked_ms = now_ms;
            self.log.tick(now_ms);
        }
        while let Some((_, done)) = self.workers.poll() {
            self.log.complete(done);
        }
        while let Some(job) = self.log.poll_job() {
            self.workers.submit(LogId(0), job);
        }
    }

    fn wait_until(&mut self, mut is_done: impl FnMut(&mut Log) -> bool) {
        self.end_turn();
        while !is_done(&mut self.log) {
            thread::park_timeout(Duration::from_millis(100));
            self.end_turn();
        }
    }

    fn commit(&mut self) {
        let position = self.log.request_commit();
        self.wait_until(|log| log.committed() >= position);
    }

    fn fill(&mut self, count: u64, body: &[u8], place_of: impl Fn(u64) -> Place) {
        let (started, mut appending) = (Instant::now(), Duration::ZERO);
        for first in (0..count).step_by(1000) {
            let new = |number| (Message::new(&Envelope::default(), body), place_of(number));
            let turn: Vec<_> = (first..count.min(first + 1000)).map(new).collect();
            let before = Instant::now();
            turn.iter().for_each(|(message, place)| self.log.append(message, &[*place]));
            appending += before.elapsed();
            self.log.request_commit();
            self.wait_until(|log| log.unwritten_bytes() < UNWRITTEN_LIMIT_BYTES);
        }
        self.commit();
        report("fill", count, started);
        println!("append: {:.0} ns", appending.as_nanos() as f64 / count as f64);
    }

    /// Drains the queues side by side.
    fn drain(&mut self, name: &str, queues: std::ops::Range<u64>) -> Result<(), StoreError> {
        let (started, mut count, mut out) = (Instant::now(), 0, 0);
        let mut cursors: std::collections::VecDeque<_> = queues.map(|queue| (queue, 0)).collect();
        while out > 0 || !cursors.is_empty() {
            while out < READS_AT_ONCE
                && let Some((queue, from)) = cursors.pop_front()
            {
                self.log.read(lane(queue), from..u64::MAX, READ_BYTES, queue);
                out += 1;
            }
            let mut outcome = None;
            self.wait_until(|log| log.poll_outcome().map(|new| outcome = Some(new)).is_some());
            let (queue, run) = match outcome.expect("the wait is over") {
                Outcome::Read { ticket, result } => (ticket, result?),
                Outcome::Failed(error) => return Err(error),
            };
            for stored in &run.messages {
                self.log.settle(
                    lane(queue),
                    stored.key..stored.key + 1,
                    Tally::of(&stored.message),
                );
            }
            (count, out) = (count + run.messages.len() as u64, out - 1);
            cursors.extend((run.next_key < u64::MAX).then_some((queue, run.next_key)));
        }
        report(name, count, started);
        Ok(())
    }

    fn close(mut self) -> Result<(), StoreError> {
        self.wait_until(|log| log.is_idle());
        self.log.close()
    }
}

fn lane(queue: u64) -> LaneId {
    LaneId { queue: QueueId(queue), lane: 0 }
}

fn in_turn(queues: u64) -> impl Fn(u64) -> Place {
    move |number| Place { lane: lane(number % queues), key: number / queues, durable: true }
}

fn report(name: &str, count: u64, started: Instant) {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("?").trim();
    let rate = count as f64 / started.elapsed().as_secs_f64();
    println!("{name}: {count} messages, {rate:.0}/s, peak resident memory {peak}");
}

fn synced(dir: &Path, queues: u64, unconfirmed: u64) -> Result<(), StoreError> {
    let mut shard = Shard::open(dir, "new")?;
    let (started, mut count, window) = (Instant::now(), 0, queues * unconfirmed);
    let message = || Message::new(&Envelope::default(), &[7; 1024]);
    let (place_of, tally) = (in_turn(queues), Tally::of(&message()));
    while started.elapsed() < Duration::from_secs(3) {
        let places = (count..count + window).map(&place_of);
        places.clone().for_each(|place| shard.log.append(&message(), &[place]));
        shard.commit();
        places.for_each(|place| shard.log.settle(place.lane, place.key..place.key + 1, tally));
        count += window;
    }
    report("synced", count, started);
    shard.close()
}

fn backlog(
    dir: &Path,
    queues: u64,
    count: u64,
    body_bytes: u64,
    place_of: impl Fn(u64) -> Place,
) -> Result<(), StoreError> {
    let mut shard = Shard::open(dir, "new")?;
    shard.fill(count, &vec![7; body_bytes as usize], place_of);
    drop(shard);
    Shard::open(dir, "after a crash")?.close()?;
    let mut shard = Shard::open(dir, "after a clean stop")?;
    shard.drain("drain of one queue", 0..1)?;
    if queues > 1 {
        shard.drain("drain of the others", 1..queues)?;
    }
    shard.close()
}

fn main() -> Result<(), Box<dyn Error>> {
    let usage = "see the top of store_speed.rs for the arguments";
    let mut arguments = std::env::args().skip(1);
    let (folder, scenario) = arguments.next().zip(arguments.next()).ok_or(usage)?;
    let numbers: Vec<u64> = arguments.map(|number| number.parse()).collect::<Result<_, _>>()?;
    let temporary = tempfile::tempdir_in(folder)?;
    let dir = &temporary.path().join("log");
    match (scenario.as_str(), numbers.as_slice()) {
        ("synced", &[queues, unconfirmed]) => synced(dir, queues, unconfirmed)?,
        ("backlog", &[queues, count, bytes]) => {
            backlog(dir, queues, count, bytes, in_turn(queues))?
        }
        ("shuffled", &[count]) => backlog(dir, 1, count, 256, |number| {
            let key = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) % (1 << 60);
            Place { lane: lane(0), key, durable: true }
        })?,
        _ => return Err(usage.into()),
    }
    Ok(())
}
