//! Mixed load and churn at a fixed pace, under which memory, open files and disk use stay flat.
//!
//! `LEVERET_SOAK_SECONDS` sets how long it runs. The first third warms up, and the last is held
//! against the second.

mod churn;
mod traffic;

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::support::*;

const SAMPLES: u32 = 90;
const MIB: u64 = 1 << 20;

/// Work that is done in rounds.
struct Load<'a> {
    name: &'static str,
    period: Duration,
    /// Takes the round's number.
    round: Box<dyn FnMut(u64) + Send + 'a>,
}

impl<'a> Load<'a> {
    fn new(name: &'static str, period_ms: u64, round: impl FnMut(u64) + Send + 'a) -> Self {
        Self { name, period: Duration::from_millis(period_ms), round: Box::new(round) }
    }

    /// A late round is not made up for.
    fn run(mut self, is_over: &AtomicBool) {
        for number in 0.. {
            let next = Instant::now() + self.period;
            (self.round)(number);
            if is_over.load(Ordering::Relaxed) {
                return println!("{}: {} rounds", self.name, number + 1);
            }
            thread::sleep(next.saturating_duration_since(Instant::now()));
        }
    }
}

struct Figure {
    name: &'static str,
    read: fn(&Broker) -> u64,
    /// How much it may grow.
    slack: u64,
    /// In a run of one second it may grow by this much more, and in a longer one by that much less.
    warming: u64,
}

const FIGURES: [Figure; 3] = [
    Figure { name: "memory", read: heap_bytes, slack: 6 * MIB, warming: 256 * MIB },
    Figure { name: "open files", read: open_files, slack: 4, warming: 64 },
    Figure { name: "disk", read: folder_bytes, slack: 16 * MIB, warming: 1024 * MIB },
];

#[test]
fn memory_open_files_and_disk_use_stay_flat() {
    let seconds = env::var("LEVERET_SOAK_SECONDS").map_or(4, |count| count.parse().unwrap());
    let broker = &Broker::with(&["--shards", "2"]);
    let flows = traffic::loads(broker);
    let before = inventory(broker);
    let loads = flows.into_iter().chain(churn::loads(broker));

    let is_over = &AtomicBool::new(false);
    let samples: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = loads.map(|load| scope.spawn(|| load.run(is_over))).collect();
        let sample = |number| {
            thread::sleep(Duration::from_secs(seconds) / SAMPLES);
            let sample = FIGURES.map(|figure| (figure.read)(broker));
            println!("sample {number}: {sample:?}");
            sample
        };
        let is_well = |_: &u32| !threads.iter().any(|thread| thread.is_finished());
        let samples = (0..SAMPLES).take_while(is_well).map(sample).collect();
        is_over.store(true, Ordering::Relaxed);
        samples
    });

    for (index, Figure { name, slack, warming, .. }) in FIGURES.into_iter().enumerate() {
        let mut values: Vec<_> = samples.iter().map(|sample| sample[index]).collect();
        let peak = *values.iter().max().unwrap();
        let medians: Vec<_> = values.chunks_mut(SAMPLES as usize / 3).map(median).collect();
        println!("{name}: a peak of {peak}, and in each third a median of {medians:?}");
        assert!(medians[2] <= medians[1] + slack + warming / seconds, "{name} grew: {medians:?}");
    }
    eventually(|| inventory(broker), before);
    eventually(|| Http::guest(broker).get("/api/connections"), serde_json::json!([]));
}

fn median(values: &mut [u64]) -> u64 {
    *values.select_nth_unstable(values.len() / 2).1
}

fn folder_bytes(broker: &Broker) -> u64 {
    let size = |path: &std::path::PathBuf| Some(path.metadata().ok()?.blocks() * 512);
    files(&data_dir(broker)).iter().filter_map(size).sum()
}

/// How many there are of all that the churn makes.
fn inventory(broker: &Broker) -> [usize; 6] {
    let http = Http::guest(broker);
    ["queues", "exchanges", "bindings", "vhosts", "users", "policies"]
        .map(|list| http.get(&format!("/api/{list}")).as_array().unwrap().len())
}
