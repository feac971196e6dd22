//! `leveret doctor`, and what the broker tells systemd.

use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::{fs, str};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;
use crate::transport::secured::{Authority, TLS_FLAGS};

/// The exit status, and the check of that name.
fn diagnose(command: &mut Command, name: &str) -> (i32, Value) {
    let output = command.args(["doctor", "--json"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let check = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
    (output.status.code().unwrap(), check.unwrap().clone())
}

fn limit(command: &mut Command, resource: libc::__rlimit_resource_t, most: u64) -> &mut Command {
    let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
    // SAFETY: `setrlimit` is a plain system call, which only reads `limit`.
    unsafe { before_exec(command, move || libc::setrlimit(resource, &limit)) };
    command
}

#[test]
fn a_host_that_runs_a_broker_passes_and_is_left_as_it_was() {
    let home = TempDir::new().unwrap();
    let output = leveret(home.path()).arg("doctor").output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{table}");
    for name in ["kernel", "io_uring", "memlock", "open files", "disk space", "sync latency"] {
        assert!(table.contains(name), "{table}");
    }
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);

    let broker = Broker::start();
    let (status, folder) = diagnose(&mut leveret(broker.home()), "data folder");
    assert_eq!((status, &folder["found"]), (0, &format!("{:?}", data_dir(&broker)).into()));
}

#[test]
fn what_would_stop_the_broker_is_a_failure() {
    let home = TempDir::new().unwrap();
    let command = || leveret(home.path());
    fs::write(home.path().join("file"), "").unwrap();
    Authority::new("authority").issue_until("broker", 2001).install(home.path());
    for (command, name, words) in [
        (limit(&mut command(), libc::RLIMIT_MEMLOCK, 64 << 10), "memlock", "limit is 64 KiB"),
        (command().args(["--data-dir", "file/data"]), "data folder", "Not a directory"),
        (command().args(["--disk-free-min", "1000000GiB"]), "disk space", "blocked"),
        (command().args(TLS_FLAGS), "certificate", "expired at 2001"),
    ] {
        let (status, check) = diagnose(command, name);
        assert_eq!((status, check["status"].as_str()), (1, Some("failure")), "{check}");
        assert!(check.to_string().contains(words), "{check}");
    }
}

#[test]
fn a_warning_fails_only_a_strict_check() {
    let home = TempDir::new().unwrap();
    let command = || leveret(home.path());
    for (command, name) in [
        (limit(&mut command(), libc::RLIMIT_NOFILE, 1024), "open files"),
        (command().args(["--shards", "2", "--cores", &first_core()]), "cores"),
        (command().args(["--memory-budget", "1000000GiB"]), "memory"),
        (command().args(["--data-dir", "/dev/shm/absent"]), "data folder"),
        (command().args(["--amqp-listen", "0.0.0.0:0"]), "listeners"),
    ] {
        let (status, check) = diagnose(command, name);
        assert_eq!((status, check["status"].as_str()), (0, Some("warning")), "{check}");
        assert_eq!(command.arg("--strict").output().unwrap().status.code(), Some(1));
    }
}

fn first_core() -> String {
    leveret::host::usable_cores().unwrap().allowed[0].to_string()
}

#[test]
fn systemd_hears_when_the_broker_is_ready_and_when_it_stops() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let next = || {
        let mut message = [0; 100];
        let size = systemd.recv(&mut message).unwrap();
        str::from_utf8(&message[..size]).unwrap().to_owned()
    };

    // A start that fails says nothing.
    let mut command = leveret(folder.path());
    failure(command.env("NOTIFY_SOCKET", &path).args(["--data-dir", "notify/data"]), 1, &[]);
    let mut broker = Broker::custom(|command, _| command.env("NOTIFY_SOCKET", &path));
    assert_eq!(next(), "READY=1\n");
    broker.stop();
    assert_eq!(next(), "STOPPING=1\n");
}
