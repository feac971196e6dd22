//! The real binary against a broker that misbehaves.

mod relay;

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use relay::{Fault, PAUSE, Relay};
use rustix::process::{Pid, Signal, kill_process};

fn start(relay: &Relay, arguments: &str) -> Child {
    Command::new(env!("CARGO_BIN_EXE_leveret-bench"))
        .args([
            "--repeats",
            "1",
            "--broker",
            &format!("relay=amqp://me:secret@127.0.0.1:{}", relay.port),
        ])
        .args(arguments.split(' '))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// The exit code, the output and the errors. Also checks what must hold however a run ends.
fn finish(relay: &Relay, child: Child) -> (i32, String, String) {
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!stdout.contains("secret") && !stderr.contains("secret"), "{stdout}{stderr}");
    assert_eq!(*relay.queues.lock().unwrap(), 0, "a queue was left behind");
    (output.status.code().unwrap(), stdout, stderr)
}

fn run(fault: Fault, arguments: &str) -> (i32, String, String) {
    let relay = Relay::start(fault);
    finish(&relay, start(&relay, arguments))
}

#[test]
fn a_sound_broker_passes() {
    for arguments in
        ["--count 5000 --window 10", "acked --duration 100ms --warm-up 0s --window 1000"]
    {
        let (code, table, errors) = run(Fault::None, arguments);
        assert_eq!((code, errors.as_str()), (0, ""));
        assert!(table.contains("messages/s"), "{table}");
    }
}

#[test]
fn each_fault_fails_the_run() {
    for (fault, verdict) in [
        (Fault::Lose, "1 lost, 0 duplicated, 0 reordered"),
        (Fault::Duplicate, "0 lost, 1 duplicated, 0 reordered"),
        (Fault::Reorder, "0 lost, 0 duplicated, 1 reordered"),
    ] {
        let (code, table, errors) = run(fault, "--count 100 --timeout 2s");
        assert_eq!(
            (code, errors),
            (3, format!("check failed: custom on relay: {verdict}, 0 unexpected\n"))
        );
        assert!(table.contains("FAILED"), "{table}");
    }
}

#[test]
fn a_failure_is_one_line_with_its_cause() {
    for (fault, cause) in [
        (Fault::CloseChannel, r#"the broker closed the channel: 406 "PRECONDITION_FAILED - no""#),
        (
            Fault::RefuseLogin,
            r#"cannot log in as "me": the broker closed the connection: 403 "ACCESS_REFUSED""#,
        ),
        (Fault::Silence, "did not answer within --timeout"),
        (
            Fault::Lose,
            "no progress within --timeout, with 50 messages published, 0 confirmed and 49 delivered",
        ),
    ] {
        let (code, _, errors) = run(fault, "--count 100 --window 1 --timeout 2s");
        assert!(
            code == 1 && errors.contains(cause) && errors.lines().count() == 1,
            "{code} {errors}"
        );
    }
}

#[test]
fn a_pause_counts_against_the_messages_that_it_held_back() {
    // Only one message is in flight during the pause, but half of all messages fall due in its first sixth.
    let (_, output, _) = run(Fault::Pause, "--count 100 --rate 1000 --window 1 --json /dev/stdout");
    let json: serde_json::Value =
        serde_json::Deserializer::from_str(&output).into_iter().next().unwrap().unwrap();
    let p90_ns =
        json["scenarios"][0]["results"]["relay"]["median"]["delivery_p90_ns"].as_f64().unwrap();
    assert!(p90_ns > PAUSE.as_nanos() as f64 / 2.0, "{p90_ns}");
}

#[test]
fn ctrl_c_cleans_up() {
    let relay = Relay::start(Fault::None);
    let mut child = start(&relay, "--rate 100 --duration 1m");
    while *relay.queues.lock().unwrap() == 0 {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(5));
    }
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(finish(&relay, child).0, 130);
}

#[test]
fn a_misplaced_uri_keeps_its_password() {
    assert_eq!(run(Fault::None, "amqp://me:secret@host").0, 2);
}
