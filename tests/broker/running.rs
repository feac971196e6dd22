//! Starting: the host, the ports, the shards' cores, the log and the health check.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::TcpListener;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

fn allowed_cores() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap().iter().map(|core| core.id).collect()
}

#[test]
fn the_health_check_passes_once_ready() {
    let broker = Broker::start();
    assert_eq!(http_get(broker.http, "/health"), (200, r#"{"status":"ok"}"#.into()));
    assert_eq!(http_get(broker.http, "/nothing").0, 404);
}

#[test]
fn every_line_of_a_json_log_is_an_event() {
    let mut broker = Broker::with(&["--log-level", "trace"]);
    broker.stop();
    let log = broker.log();
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(events.iter().all(|event| event["timestamp"].is_string()));
    assert_eq!(events.iter().filter(|event| event["message"] == "ready").count(), 1);
    assert_eq!(events.last().unwrap()["message"], "stopped");
}

#[test]
fn the_log_is_plain_text_by_default() {
    let home = TempDir::new().unwrap();
    let path = home.path().join("log");
    let mut command = leveret(home.path());
    let _process = Process::spawn(command.arg("--shards=1").stderr(File::create(&path).unwrap()));
    let ready = " INFO ready amqp=127.0.0.1:";
    eventually(|| fs::read_to_string(&path).unwrap().contains(ready), true);
}

#[test]
fn the_default_shard_count_follows_the_affinity() {
    let core = *allowed_cores().last().unwrap();
    // The broker inherits this thread's affinity.
    std::thread::spawn(move || {
        assert!(core_affinity::set_for_current(core_affinity::CoreId { id: core }));
        assert_eq!(Broker::custom(|command, _| command).ready["cores"], format!("[{core}]"));
    })
    .join()
    .unwrap();
}

#[test]
fn shards_are_pinned_to_the_chosen_cores() {
    let core = allowed_cores().last().unwrap().to_string();
    let broker = Broker::with(&["--cores", &core, "--shards", "3"]);
    assert_eq!(broker.ready["cores"], format!("[{core}, {core}, {core}]"));
    let threads = fs::read_dir(format!("/proc/{}/task", broker.process.id())).unwrap();
    let pinned = threads
        .filter_map(|thread| fs::read_to_string(thread.unwrap().path().join("status")).ok())
        .filter(|status| status.contains(&format!("Cpus_allowed_list:\t{core}\n")));
    assert!(pinned.count() >= 3);
}

#[test]
fn every_shard_takes_connections() {
    let broker = Broker::with(&["--shards", "5"]);
    let shard = |_| Wire::greet(broker.amqp).1.server_properties.inner()["shard"].as_long_int();
    assert_eq!((0..200).map(shard).collect::<BTreeSet<_>>(), (0..5).map(Some).collect());
}

#[test]
fn a_port_that_another_program_holds_is_refused() {
    let (home, holder) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = holder.local_addr().unwrap().to_string();
    for flag in ["--amqp-listen", "--http-listen"] {
        let words = [&address, flag, "stop the program"];
        failure(leveret(home.path()).args(["--shards", "2", flag, &address]), 1, &words);
    }
}

#[test]
fn a_port_that_another_leveret_holds_is_refused() {
    for shards in ["1", "4"] {
        let (home, first) = (TempDir::new().unwrap(), Broker::with(&["--shards", shards]));
        let address = first.amqp.to_string();
        let flags = ["--shards", shards, "--amqp-listen", &address];
        failure(leveret(home.path()).args(flags), 1, &[&address, "stop the program"]);
    }
}

#[test]
fn the_same_ports_work_right_after_a_stop_or_a_kill() {
    // No other test's connection or listener takes a port on this address in between.
    let mut broker = Broker::with(&["--amqp-listen=127.0.0.77:0", "--http-listen=127.0.0.77:0"]);
    let (amqp, http) = (broker.amqp.to_string(), broker.http.to_string());
    for end in [Broker::stop, Broker::kill, Broker::kill] {
        let _client = Client::connect(&broker);
        assert_eq!(http_get(broker.http, "/health").0, 200);
        end(&mut broker);
        broker.restart(&["--amqp-listen", &amqp, "--http-listen", &http]);
        assert_eq!(broker.amqp.to_string(), amqp);
    }
}

#[test]
fn a_data_folder_that_cannot_be_made_is_refused() {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("file"), "").unwrap();
    let flags = ["--shards", "1", "--data-dir", "file/data"];
    failure(leveret(home.path()).args(flags), 1, &["file/data", "--data-dir"]);
}

#[test]
fn too_little_memlock_is_explained() {
    let home = TempDir::new().unwrap();
    let mut command = leveret(home.path());
    limit(&mut command, libc::RLIMIT_MEMLOCK, 64 << 10, 64 << 10);
    failure(&mut command, 1, &["memlock limit is 64 KiB", "ulimit -l"]);
}

#[test]
fn soft_limits_are_raised_to_the_hard_ones() {
    let memlock_bytes = rlimit::Resource::MEMLOCK.get_hard().unwrap();
    let broker = Broker::custom(|command, _| {
        limit(command, libc::RLIMIT_MEMLOCK, 0, memlock_bytes);
        limit(command, libc::RLIMIT_NOFILE, 64, 1000);
        command.args(["--shards", "2"])
    });
    let limits = fs::read_to_string(format!("/proc/{}/limits", broker.process.id())).unwrap();
    for name in ["Max open files", "Max locked memory"] {
        let values: Vec<_> = limits.split_once(name).unwrap().1.split_whitespace().collect();
        assert_eq!(values[0], values[1], "{name}");
    }
}

/// The filter refuses io_uring as Docker's default profile does.
#[test]
fn a_host_without_io_uring_is_explained() {
    use libc::*;
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, SYS_io_uring_setup as u32),
        step(BPF_RET | BPF_K, 0, SECCOMP_RET_ERRNO | EPERM as u32),
        step(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW),
    ];
    let home = TempDir::new().unwrap();
    let mut command = leveret(home.path());
    // SAFETY: `prctl` is a plain system call, which only reads `program` and `filter`.
    unsafe {
        before_exec(&mut command, || prctl(PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64));
        before_exec(&mut command, move || {
            let program = sock_fprog { len: 4, filter: filter.as_ptr().cast_mut() };
            prctl(PR_SET_SECCOMP, c_ulong::from(SECCOMP_MODE_FILTER), &raw const program)
        });
    }
    failure(&mut command, 1, &["io_uring is not available", "seccomp"]);
}
