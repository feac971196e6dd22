//! A clock that jumps, and a process that stands still.

use std::time::Duration;
use std::{env, fs, thread};

use amq_protocol::protocol::{basic, queue};

use super::{bystanders, meanwhile, trial_with, under_the_cap};
use crate::support::encode::*;
use crate::support::*;

fn declare(wire: &mut Wire, queue: &str, argument: &str, time_ms: i32) {
    let arguments = table([(argument, time_ms.into())]);
    wire.call::<queue::DeclareOk>(1, queue::Declare { arguments, ..durable_queue(queue) });
}

#[test]
#[ignore = "needs libfaketime"]
fn a_clock_that_jumps_neither_hastens_nor_delays_anything() {
    let offset = tempfile::NamedTempFile::new().unwrap();
    fs::write(&offset, "+0").unwrap();
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", env::consts::ARCH);
    let fake = |command: &mut std::process::Command| {
        command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", offset.path());
        command.env("FAKETIME_CACHE_DURATION", "1").env("DONT_FAKE_MONOTONIC", "1");
    };
    trial_with(fake, |broker| {
        let mut wire = Wire::tuned(broker, 131_072, 60);
        // The log's times are the system's.
        let year = || {
            Wire::dial(broker.amqp).write(b"not AMQP");
            thread::sleep(QUIET);
            let log = broker.log();
            let (_, time) = log.rsplit_once(r#""timestamp":""#).unwrap();
            time[..4].parse::<i32>().unwrap()
        };
        let this_year = year();
        declare(&mut wire, "lasting", "x-message-ttl", HOUR_MS);
        declare(&mut wire, "leased", "x-expires", HOUR_MS);
        declare(&mut wire, "brief", "x-message-ttl", 200);
        wire.fill(to_queue("lasting"), 0..1);
        for years in [5, -5] {
            wire.fill(to_queue("brief"), 0..1);
            fs::write(&offset, format!("{years:+}y")).unwrap();
            poll("the jump", || ((year() - this_year - years).abs() <= 1).then_some(()));
            wire.fill(to_queue("brief"), 1..2);
            eventually(|| wire.depth("brief"), 0);
            assert_eq!((wire.depth("lasting"), wire.depth("leased")), (1, 0));
        }
    });
}

/// `LEVERET_PAUSE_SECONDS` sets how long.
#[test]
fn a_pause_counts_against_no_client() {
    under_the_cap(|_| (), pause);
}

fn pause(broker: &Broker) {
    let seconds = env::var("LEVERET_PAUSE_SECONDS").map_or(5, |count| count.parse().unwrap());
    let mut bystanders = bystanders(broker);
    let mut wire = Wire::tuned(broker, 131_072, 2);
    let mut beating = Wire::tuned(broker, 131_072, 2);
    let (mut greeted, mut holder) = (Wire::greet(broker.amqp).0, Wire::open(broker));
    declare(&mut wire, "leased", "x-expires", 4000);
    declare(&mut wire, "timed", "x-consumer-timeout", 4000);
    wire.fill(to_queue("leased"), 0..1);
    wire.fill(to_queue("timed"), 0..1);
    holder.consume("timed");
    holder.expect_numbers([0]);

    let beat = || {
        beating.write(&frame(HEARTBEAT, 0, &[]));
        thread::sleep(Duration::from_millis(200));
    };
    meanwhile(beat, || {
        broker.process.pause(|| {
            holder.send(1, ack(1));
            wire.send(1, get("leased"));
            thread::sleep(Duration::from_secs(seconds));
        });
        wire.expect::<basic::GetOk>(1);
        assert_eq!(wire.depth("timed"), 0);
        holder.expect_silence();
        greeted.tune(131_072, 0);
    });
    beating.sync();
    bystanders();
}
