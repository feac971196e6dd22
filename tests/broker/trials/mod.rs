//! Offenders against a broker with default settings and 256 MiB, beside clients that must carry on.
//!
//! With `--nocapture`, each trial prints the broker's peak of resident memory.

mod cap;
mod disk;
mod memory;
mod sockets;
mod time;

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use self::cap::{CAP_BYTES, Cap};
use crate::amqp10::client::{self, Client10};
use crate::support::encode::*;
use crate::support::*;

const MIB: usize = 1 << 20;

fn trial(offence: impl FnOnce(&Broker) + Send) {
    trial_with(|_| (), offence);
}

fn trial_with(adjust: impl FnOnce(&mut Command), offence: impl FnOnce(&Broker) + Send) {
    under_the_cap(adjust, |broker| {
        let mut bystanders = bystanders(broker);
        bystanders();
        thread::scope(|scope| {
            let offender = scope.spawn(|| offence(broker));
            while !offender.is_finished() {
                bystanders();
                thread::sleep(Duration::from_millis(50));
            }
        });
        bystanders();
    });
}

/// For trials in which everybody has to wait.
fn under_the_cap(adjust: impl FnOnce(&mut Command), trial: impl FnOnce(&Broker)) {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let cap = Cap::new();
    let broker = Broker::custom(|command, _| {
        adjust(command);
        cap.impose(command)
    });
    assert_eq!(Http::guest(&broker).get("/api/nodes")[0]["mem_limit"], CAP_BYTES / 4);
    trial(&broker);
    Wire::open(&broker).close();
    let (peak_bytes, name) = (peak_bytes(&broker), thread::current().name().unwrap().to_owned());
    println!("{name}: a peak of {} MiB, {cap}", peak_bytes >> 20);
    assert!(peak_bytes < CAP_BYTES);
}

/// Each call declares a durable queue, and passes a confirmed message through both protocols.
fn bystanders(broker: &Broker) -> impl FnMut() {
    let (mut wire, mut client) = (Wire::open(broker), Client10::connect(broker));
    wire.declare("bystander");
    let (mut inbox, mut number) = (client.receiver("/queues/bystander"), 0);
    move || {
        let _stays_open = &client;
        number += 1;
        wire.declare(&format!("bystander {number}"));
        wire.fill(to_queue("bystander"), number..number + 1);
        assert_eq!(client::text(&inbox.take()), number.to_string());
        Http::guest(broker).get("/api/whoami");
    }
}

/// Repeats `chore` on another thread for as long as `work` takes.
fn meanwhile<T>(mut chore: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                chore();
            }
        });
        let _done = Done(&is_done);
        work()
    })
}

#[track_caller]
fn await_log(broker: &Broker, words: &str) {
    poll(words, || broker.log().contains(words).then_some(()));
}
