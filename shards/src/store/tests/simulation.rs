//! A log on a faulty disk, against a model.
//!
//! After any crash, the log must hold exactly what the model held at the end of some turn, no
//! earlier than the last that was confirmed. `LEVERET_SEEDS` and `LEVERET_FIRST_SEED` choose
//! the runs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::panic::catch_unwind;

use super::model::{Model, Operation, Workload};
use super::*;
use crate::store::job::Task;
use crate::store::upkeep::UpkeepJob;

const RUNS: usize = 4;
const ROOMY_BYTES: u64 = 1 << 30;
const BROKEN_PROMISE: &str = "the log holds what no turn since the last confirm left";

struct Simulation {
    disk: SimulatedDisk,
    options: LogOptions,
    workload: Workload,
    model: Model,
    /// The model as of the last turn that is known to be on disk, and the turns since.
    confirmed: Model,
    turns: Vec<(Vec<Operation>, Option<Position>)>,
    /// Keys below these were delivered.
    delivered: BTreeMap<LaneId, u64>,
    /// Whether the disk was told to fail a call in this run.
    expects_errors: bool,
    /// What was under way when the process died.
    crashed_in: BTreeSet<&'static str>,
}

/// One run of the process.
struct Process {
    log: Log,
    now_ms: u64,
    jobs: Vec<Job>,
    results: Vec<Done>,
    /// By ticket.
    reads: BTreeMap<u64, Asked>,
    next_ticket: u64,
    has_failed: bool,
}

struct Asked {
    lane: LaneId,
    keys: Range<u64>,
    /// What the range held at the time.
    held: Vec<u64>,
    /// Messages with a higher number came later.
    serial: u64,
    /// The lane was dropped since, so its keys now mean other messages.
    is_void: bool,
}

fn simulate(seed: u64, disk: SimulatedDisk) -> BTreeSet<&'static str> {
    let mut workload = Workload::new(seed);
    let options = LogOptions {
        segment_bytes: workload.rng.u64(12..80) << 10,
        segment_places: workload.rng.usize(8..200),
        reserve_bytes: 64 << 10,
    };
    let (model, confirmed, turns, delivered, crashed_in) = Default::default();
    let expects_errors = false;
    let mut simulation = Simulation {
        disk,
        options,
        workload,
        model,
        confirmed,
        turns,
        delivered,
        expects_errors,
        crashed_in,
    };
    for _ in 0..RUNS {
        let process = simulation.start();
        simulation.run(process);
    }
    let process = simulation.start();
    simulation.drain(process.log);
    simulation.crashed_in
}

impl Simulation {
    fn one_in(&mut self, count: u32) -> bool {
        self.workload.rng.u32(..count) == 0
    }

    fn open(&self) -> Result<(Log, Vec<RecoveredLane>), StoreError> {
        Log::open(Arc::new(self.disk.clone()), Path::new(DIR), self.options, &|_| true)
    }

    fn crash(&mut self) {
        if self.one_in(3) { self.disk.restart() } else { self.disk.cut_power() }
    }

    fn start(&mut self) -> Process {
        self.disk.set_capacity(ROOMY_BYTES);
        while self.one_in(3) {
            let mishap = if self.one_in(4) { Mishap::Error } else { Mishap::Crash };
            self.disk.plan(mishap, self.workload.rng.u64(..60));
            if let Err(error) = self.open() {
                assert!(!matches!(error, StoreError::Damaged { .. }), "{error}");
                self.crashed_in.insert("recovery");
            }
            self.crash();
        }
        let (mut log, lanes) = self.open().unwrap_or_else(|error| panic!("{error}"));
        self.compare(&contents(&mut log).unwrap_or_else(|error| panic!("{error}")), &lanes);
        self.workload.restart(&lanes);
        self.expects_errors = false;
        let (jobs, results, reads) = Default::default();
        Process { log, now_ms: 0, jobs, results, reads, next_ticket: 0, has_failed: false }
    }

    fn compare(&mut self, found: &Contents, lanes: &[RecoveredLane]) {
        let mut turns = std::mem::take(&mut self.turns).into_iter();
        while !self.confirmed.is_recovered_as(found, lanes) {
            for operation in turns.next().expect(BROKEN_PROMISE).0 {
                self.confirmed.apply(&operation);
            }
        }
        self.confirmed.restart();
        self.model = self.confirmed.clone();
        let marks = lanes.iter().map(|lane| (lane.lane, lane.delivered_below)).collect();
        let delivered = std::mem::replace(&mut self.delivered, marks);
        for (lane, below) in delivered {
            let last = self.model.within(lane, 0..below).last();
            assert!(last.is_none_or(|last| last.key < self.delivered[&lane]), "a flag is missing");
        }
    }

    fn run(&mut self, mut process: Process) {
        for _ in 0..self.workload.rng.u32(5..70) {
            self.turn(&mut process);
            self.disturb();
            self.work(&mut process);
            if process.has_failed || self.disk.is_down() {
                return self.crash();
            }
        }
        if self.one_in(3) {
            self.stop(process);
        }
        self.crash();
    }

    fn turn(&mut self, process: &mut Process) {
        let mut operations = Vec::new();
        for _ in 0..self.workload.rng.u32(..6) {
            let operation = self.workload.next(&self.model);
            self.model.perform(&operation, &mut process.log);
            if let Operation::DropLane(lane) = operation {
                self.delivered.remove(&lane);
                process.reads.values_mut().for_each(|asked| asked.is_void |= asked.lane == lane);
            }
            operations.push(operation);
            if self.one_in(10) {
                self.start_read(process);
            }
            // Neither results nor ticks may split a turn.
            if self.one_in(8) {
                self.complete_one(process);
            }
            if self.one_in(8) {
                process.now_ms += [100, 100, 1100, 2100][self.workload.rng.usize(..4)];
                process.log.tick(process.now_ms);
            }
        }
        self.turns.push((operations, None));
        if self.one_in(2) {
            self.turns.push((Vec::new(), Some(process.log.request_commit())));
        }
        if self.one_in(6) {
            process.now_ms += 2100;
            process.log.tick(process.now_ms);
        }
    }

    fn disturb(&mut self) {
        let calls = self.workload.rng.u64(..25);
        match self.workload.rng.u8(..120) {
            0 | 1 => self.disk.plan(Mishap::Crash, calls),
            2 => {
                self.expects_errors = true;
                self.disk.plan(Mishap::Error, calls);
            }
            3..6 => self.disk.plan(Mishap::NoDescriptor, calls),
            6..8 => self.disk.set_capacity(self.disk.used_bytes() + calls * 1024),
            8..24 => self.disk.set_capacity(ROOMY_BYTES),
            _ => {}
        }
    }

    /// Runs and completes some of the jobs, in any order.
    fn work(&mut self, process: &mut Process) {
        for _ in 0..self.workload.rng.u32(1..6) {
            process.jobs.extend(std::iter::from_fn(|| process.log.poll_job()));
            if !process.jobs.is_empty() && !self.disk.is_down() {
                let job = process.jobs.swap_remove(self.workload.rng.usize(..process.jobs.len()));
                let name = name_of(&job);
                if matches!(name, "checkpoint" | "compaction") && self.one_in(25) {
                    self.disk.plan(Mishap::Crash, self.workload.rng.u64(..14));
                }
                process.results.push(job.run());
                self.crashed_in.extend(self.disk.is_down().then_some(name));
            }
            if !self.one_in(4) {
                self.complete_one(process);
            }
        }
    }

    fn complete_one(&mut self, process: &mut Process) {
        if process.results.is_empty() {
            return;
        }
        let done = process.results.swap_remove(self.workload.rng.usize(..process.results.len()));
        process.log.complete(done);
        let committed = process.log.committed();
        let is_confirmed = |turn: &(_, Option<Position>)| turn.1.is_some_and(|at| at <= committed);
        let count = self.turns.iter().rposition(is_confirmed).map_or(0, |last| last + 1);
        for operation in self.turns.drain(..count).flat_map(|(operations, _)| operations) {
            self.confirmed.apply(&operation);
        }
        while let Some(outcome) = process.log.poll_outcome() {
            process.has_failed |= matches!(outcome, Outcome::Failed(_));
            match outcome {
                Outcome::Read { ticket, result: Ok(run) } => self.check_read(process, ticket, &run),
                Outcome::Read { result: Err(error), .. } | Outcome::Failed(error) => {
                    let is_damage = matches!(error, StoreError::Damaged { .. });
                    assert!(self.disk.is_down() || self.expects_errors, "{error}");
                    // A failed sync may take with it what a read was about to find.
                    assert!(!is_damage || self.expects_errors, "{error}");
                }
            }
        }
    }

    fn start_read(&mut self, process: &mut Process) {
        let lane = self.workload.lane();
        let rng = &mut self.workload.rng;
        let live: Vec<_> = self.model.within(lane, 0..u64::MAX).map(|stored| stored.key).collect();
        let start = rng.choice(&live).filter(|_| rng.bool()).map_or(0, |&key| key);
        let keys = start..if rng.bool() { u64::MAX } else { start + rng.u64(..20) };
        process.next_ticket += 1;
        process.log.read(lane, keys.clone(), rng.usize(..8000), process.next_ticket);
        let held = live.into_iter().filter(|key| keys.contains(key)).collect();
        process.reads.insert(
            process.next_ticket,
            Asked { lane, keys, held, serial: self.workload.serial, is_void: false },
        );
        assert_eq!(process.log.tally(lane).count as usize, {
            self.model.within(lane, 0..u64::MAX).filter(|stored| stored.durable).count()
        });
    }

    fn check_read(&mut self, process: &mut Process, ticket: u64, run: &Run) {
        let Asked { lane, keys, held, serial, is_void } =
            process.reads.remove(&ticket).expect("one outcome for each read");
        let found: Vec<_> = run.messages.iter().map(|stored| stored.key).collect();
        assert!(found.is_sorted_by(|one, next| one < next));
        assert!(run.next_key <= keys.end && (!found.is_empty() || run.next_key == keys.end));
        if is_void {
            return;
        }
        for Stored { key, durable, message } in &run.messages {
            assert!((keys.start..run.next_key).contains(key));
            let is_newer = message.envelope().published_ms > serial;
            assert!(held.contains(key) || is_newer, "key {key} was settled before the read");
            if let Some(live) = self.model.messages.get(&(lane, *key)) {
                assert!(live.message.as_bytes() == message.as_bytes() && live.durable == *durable);
            }
        }
        for &key in held.iter().filter(|&&key| key < run.next_key) {
            let is_live = self.model.messages.contains_key(&(lane, key));
            assert!(found.contains(&key) || !is_live, "the read skipped key {key}");
        }
        let below = self.delivered.entry(lane).or_default();
        *below = found.last().map_or(0, |key| key + 1).max(*below);
    }

    fn stop(&mut self, mut process: Process) {
        process.results.extend(process.jobs.drain(..).map(Job::run));
        while !process.results.is_empty() {
            self.complete_one(&mut process);
        }
        for (&lane, &below) in &self.delivered {
            process.log.mark_delivered(lane, below);
        }
        if self.one_in(4) {
            self.disk.plan(Mishap::Crash, self.workload.rng.u64(..20));
        }
        if process.log.close().is_ok() {
            self.confirmed = self.model.clone();
            self.turns.clear();
        }
        self.crashed_in.extend(self.disk.is_down().then_some("stop"));
    }

    /// Checks that the files are sound, and that their space comes back.
    fn drain(&mut self, mut log: Log) {
        let disk = Arc::new(self.disk.clone());
        let report = repair::examine_logs(disk, &[DIR.into()], false, &mut |_| {}).unwrap();
        assert!(report.damage.is_empty(), "{report:?}");
        assert_eq!(report.intact_messages, self.model.messages.len() as u64);
        for (lane, key) in self.model.messages.keys().copied().collect::<Vec<_>>() {
            self.model.perform(&Operation::Settle(lane, key..key + 1), &mut log);
        }
        for _ in 0..100 {
            if log.catalog.segments.is_empty() && log.commits.quiet_ms() > 5000 {
                break;
            }
            rest(&mut log, 500);
        }
        let mut files = self.disk.snapshot();
        files.retain(|path, _| path.extension().is_some_and(|kind| kind == "segment"));
        assert!(files.values().map(Vec::len).sum::<usize>() <= 8192, "{:?}", files.keys());
    }
}

fn name_of(job: &Job) -> &'static str {
    match job.task {
        Task::Commit(_) => "commit",
        Task::Read(_) => "read",
        Task::Upkeep(UpkeepJob::Checkpoint(_)) => "checkpoint",
        Task::Upkeep(UpkeepJob::Compact { .. }) => "compaction",
        Task::Upkeep(UpkeepJob::Survey(_)) => "survey",
        Task::Upkeep(UpkeepJob::Remove(_)) => "removal",
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[test]
fn the_promise_holds_on_a_faulty_disk() {
    let (first, count) = (setting("LEVERET_FIRST_SEED", 0), setting("LEVERET_SEEDS", 400));
    let mut crashes = BTreeMap::<_, u64>::new();
    for seed in first..first + count {
        let Ok(crashed_in) = catch_unwind(|| simulate(seed, SimulatedDisk::new(seed))) else {
            panic!("to see this again, set LEVERET_FIRST_SEED={seed} LEVERET_SEEDS=1");
        };
        crashed_in.into_iter().for_each(|name| *crashes.entry(name).or_default() += 1);
    }
    println!("seeds with a crash in each kind of work: {crashes:?}");
    for name in ["commit", "checkpoint", "compaction", "recovery", "stop"] {
        assert!(count < 400 || crashes.contains_key(name), "no crash fell in a {name}");
    }
}

#[test]
fn the_simulation_fails_when_segments_are_not_synced() {
    let failure = |seed| {
        let disk = SimulatedDisk::new(seed);
        disk.ignore_syncs_of("segment");
        catch_unwind(|| simulate(seed, disk)).err()?.downcast::<String>().ok()
    };
    let failures: Vec<_> = (0..100).filter_map(failure).collect();
    assert!(failures.len() > 80);
    // Most are refused as damage. Some lose confirmed messages without a trace.
    assert!(failures.iter().any(|failure| **failure == BROKEN_PROMISE));
}
