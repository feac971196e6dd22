//! The harness against the floor.

#[path = "../examples/floor/answers.rs"]
mod answers;
#[path = "../examples/floor/relay.rs"]
mod relay;

use std::net::TcpListener;
use std::process::Command;
use std::thread;

#[test]
fn it_carries_one_stream_after_another_and_refuses_the_rest() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let uri = format!("amqp://{}", listener.local_addr().unwrap());
    thread::spawn(|| relay::run(listener).unwrap());
    let bench = |arguments: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_leveret-bench"));
        command.args(["--broker", &uri, "--repeats", "2", "--count", "300"]);
        command.args(arguments.split(' ')).output().unwrap()
    };
    let output = bench("ping latency-20k large");
    assert!(output.status.success(), "{output:?}");
    assert_eq!(String::from_utf8(output.stdout).unwrap().matches("delivery p50").count(), 2);
    assert_eq!(bench("one-confirm").status.code(), Some(1));
}
