//! SIGTERM and Ctrl-C.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::encode::*;
use crate::support::*;

#[test]
fn a_signal_closes_the_clients_of_every_shard_with_320() {
    for signal in [libc::SIGTERM, libc::SIGINT] {
        let Spread { publisher, consumer, broker } = &mut Spread::start();
        publisher.fill(to_queue("q0"), 0..3);
        consumer.consume("q0");
        consumer.expect_numbers(0..3);
        let mut idle = [0, 3].map(|shard| Wire::on_shard(broker, shard));

        broker.process.signal(signal);
        for wire in idle.iter_mut().chain([publisher, consumer]) {
            let close = wire.expect_close();
            assert_eq!((close.reply_code, close.class_id, close.method_id), (320, 0, 0));
            assert!(close.reply_text.as_str().starts_with("CONNECTION_FORCED - "), "{close:?}");
        }
        broker.expect_clean_exit();
    }
}

#[test]
fn clients_that_never_answer_do_not_hold_up_a_stop() {
    let mut broker = Broker::with(&["--handshake-timeout", "1h"]);
    let _silent = Wire::dial(broker.amqp);
    let _greeted = Wire::greet(broker.amqp);
    let mut half_way = Wire::open(&broker);
    half_way.write(&[method(1, to_queue("q")), header(1, 100, NO_PROPERTIES)].concat());
    broker.stop();
}

#[test]
fn a_publisher_that_never_pauses_does_not_hold_up_a_stop() {
    let Spread { publisher, consumer, broker } = &mut Spread::start();
    let burst = numbered(1, &to_queue("q0"), 0..100);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..10_000).try_for_each(|_| publisher.socket().write_all(&burst)));
        poll("the first messages", || (consumer.depth("q0") > 0).then_some(()));
        broker.stop();
    });
}

/// The stop is held up by a log pipe that is full.
#[test]
fn a_stopping_broker_is_unhealthy_and_a_second_signal_ends_it() {
    let home = TempDir::new().unwrap();
    let (reader, mut writer) = io::pipe().unwrap();
    let mut command = leveret(home.path());
    command.args(["--shards", "1", "--log-format", "json"]).stderr(writer.try_clone().unwrap());
    let mut process = Process::spawn(&mut command);
    let mut lines = BufReader::new(&reader).lines();
    let ready = poll("the ready line", || {
        let event: Value = serde_json::from_str(&lines.next()?.unwrap()).unwrap();
        assert_ne!(event["level"], "ERROR", "{event}");
        (event["message"] == "ready").then_some(event)
    });
    // SAFETY: this `fcntl` only reads the size of a pipe that is open.
    let capacity_bytes = unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ) };
    writer.write_all(&vec![b'\n'; capacity_bytes as usize]).unwrap();

    process.signal(libc::SIGTERM);
    let http = ready["http"].as_str().unwrap().parse().unwrap();
    eventually(|| http_get(http, "/health").0, 503);
    process.signal(libc::SIGINT);
    assert_eq!(process.wait().code(), Some(130));
}
