//! The scenarios that need a real broker, and the sweep. They use the `leveret` that lies beside the harness.

#[expect(dead_code, reason = "only the harness exits without destructors")]
#[path = "../src/launch.rs"]
mod launch;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use launch::Leveret;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const HARNESS: &str = env!("CARGO_BIN_EXE_leveret-bench");

fn binary() -> PathBuf {
    let path = Path::new(HARNESS).with_file_name("leveret");
    assert!(path.exists(), "run `cargo build` first, or `cargo test --workspace`");
    path
}

fn start(flags: &[&str]) -> Leveret {
    Leveret::start(&binary(), flags, Duration::from_mins(1)).unwrap()
}

struct Ran {
    code: i32,
    json: Value,
    table: String,
    errors: String,
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        let Output { status, stdout, stderr } =
            command.arg("--json").arg(file.path()).output().unwrap();
        let [table, errors] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let json = serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap_or_default();
        Self { code: status.code().unwrap(), json, table, errors }
    }

    fn median(&self, scenario: usize, broker: &str, key: &str) -> Option<f64> {
        assert_eq!(self.code, 0, "{}", self.errors);
        self.json["scenarios"][scenario]["results"][broker]["median"][key].as_f64()
    }

    fn assert_failed(&self, code: i32, cause: &str) {
        assert!(self.code == code && self.errors.contains(cause), "{} {}", self.code, self.errors);
    }
}

fn bench(broker: &Leveret, arguments: &str) -> Ran {
    let mut command = Command::new(HARNESS);
    command.args(["--repeats", "1", "--broker", &format!("it={}", broker.uri)]);
    Ran::of(command.args(arguments.split(' ')))
}

#[test]
fn each_disturbance_is_counted_and_a_fault_beside_it_is_found() {
    let broker = start(&["--shards", "2", "--max-message-size", "1MiB"]);
    for (scenario, counts) in [
        ("quiet-100mib --disturbance-size 1000000", 1.0..=f64::MAX),
        ("quiet-purge --disturbance-size 1000", 1.0..=4.0),
        ("quiet-compaction --disturbance-size 200", 1.0..=f64::MAX),
        ("quiet-reconnect --disturbance-size 70", 1.0..=70.0),
    ] {
        let ran = bench(&broker, &format!("{scenario} --warm-up 0s"));
        assert!(counts.contains(&ran.median(0, "it", "disturbances").unwrap()), "{}", ran.table);
        assert!(ran.median(0, "it", "delivery_p99_ns").is_some());
        // The quiet queue drops what its consumer cannot take at once.
        let lossy = "--queue-argument x-max-length=1 --acks 1 --prefetch 1 --rate 100000";
        let ran = bench(
            &broker,
            &format!(
                "{scenario} {lossy} --warm-up 0s --duration 10ms --timeout 3s --window 9999999"
            ),
        );
        ran.assert_failed(3, "check failed");
    }
}

#[test]
fn a_refused_huge_message_is_a_cell_and_a_refused_quiet_one_an_error() {
    let [strict, lenient] =
        ["1MiB", "4MiB"].map(|size| start(&["--shards", "2", "--max-message-size", size]));
    let others = format!("--broker strict={} --broker other={}", strict.uri, lenient.uri);
    let ran =
        bench(&lenient, &format!("quiet-100mib --disturbance-size 2000000 --warm-up 0s {others}"));
    assert_eq!(ran.median(0, "strict", "delivery_p99_ns"), None);
    assert_eq!(ran.table.matches("message refused").count(), 1, "{}", ran.table);
    assert!(ran.json["scenarios"][0]["ratios"]["delivery_p99_ns"].is_number());
    bench(&strict, "quiet-100mib --disturbance-size 1000 --size 2000000").assert_failed(1, "406");
}

#[test]
fn a_run_that_nothing_disturbed_gives_no_latency() {
    let ran = bench(
        &start(&["--shards", "2"]),
        "quiet-reconnect --disturbance-size 16 --warm-up 100ms --duration 1ns",
    );
    assert_eq!(ran.median(0, "it", "delivery_p99_ns"), None);
    assert!(ran.table.contains("none in time"), "{}", ran.table);
}

#[test]
fn many_connections_and_bindings_carry_every_message() {
    let broker = start(&["--shards", "2"]);
    for scenario in ["connections-15k -p 200 -c 200 -q 20", "bindings-100k --bindings 3001 -q 2"] {
        let ran = bench(&broker, &format!("{scenario} --count 7000"));
        assert!(ran.median(0, "it", "messages_per_second") > Some(0.0));
    }
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 500 && exec "$@""#, "sh", HARNESS]);
    Ran::of(limited.args(["connections-15k", "--broker", &broker.uri]))
        .assert_failed(1, "15000 connections do not fit the hard limit of 500");
}

fn sweep(binary: &Path, temporary: &Path, arguments: &str) -> Command {
    let mut command = Command::new(HARNESS);
    command.env("TMPDIR", temporary).arg("sweep").arg("--leveret").arg(binary);
    command.args(arguments.split(' '));
    command
}

/// Whether a process names `folder` on its command line.
fn is_in_use(folder: &Path) -> bool {
    let lines = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("cmdline")).ok());
    lines.into_iter().any(|line| line.contains(folder.to_str().unwrap()))
}

fn assert_clean(temporary: &Path) {
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
    assert!(!is_in_use(temporary));
}

#[test]
fn a_sweep_fills_its_columns_and_leaves_nothing() {
    let temporary = tempfile::tempdir().unwrap();
    let arguments = "--shards 3,1 --repeats 1 --warm-up 100ms --duration 1s";
    let ran = Ran::of(&mut sweep(&binary(), temporary.path(), arguments));
    assert_eq!(ran.code, 0, "{}", ran.errors);
    let [one, three] = [0, 1].map(|column| ran.json["brokers"][column]["name"].as_str().unwrap());
    let is_crowded = std::thread::available_parallelism().unwrap().get() < 3;
    assert_eq!((one, three.contains("more than cores")), ("1 shard", is_crowded));
    let keys = [
        "idle_cpu_percent",
        "messages_per_second",
        "resident_bytes",
        "broker_cpu_ns_per_message",
        "broker_cpu_over_one_shard",
    ];
    for (scenario, key) in keys.into_iter().enumerate() {
        assert!(ran.median(scenario, three, key) > Some(0.0), "{key}: {}", ran.table);
        assert_eq!(ran.median(scenario, one, key).is_some(), scenario < 4, "{key}: {}", ran.table);
    }
    assert_clean(temporary.path());
}

#[test]
fn a_sweep_that_fails_or_is_interrupted_leaves_nothing() {
    let temporary = tempfile::tempdir().unwrap();
    Ran::of(&mut sweep(Path::new("false"), temporary.path(), "--shards 1"))
        .assert_failed(1, "did not start");
    assert_clean(temporary.path());

    for signals in [&[Signal::INT][..], &[Signal::INT, Signal::TERM]] {
        let mut command = sweep(&binary(), temporary.path(), "--shards 2 --duration 1m");
        let mut child = command.stderr(Stdio::null()).spawn().unwrap();
        while !is_in_use(temporary.path()) {
            assert!(child.try_wait().unwrap().is_none());
        }
        signals.iter().for_each(|&signal| kill_process(Pid::from_child(&child), signal).unwrap());
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert_clean(temporary.path());
    }
}
