//! Publishers that have more to send than the disk holds.

use std::net::TcpStream;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;
use std::{mem, thread};

use super::{MIB, await_log, under_the_cap};
use crate::amqp10::raw::{self, Raw, fields};
use crate::disk_space::on_a_small_disk;
use crate::support::encode::*;
use crate::support::*;

const PUBLISHERS: u64 = 30;

/// Returns its socket, which must stay open until the broker has read it all.
type Sender = fn(&Broker, Range<u64>, usize) -> TcpStream;

#[test]
#[ignore = "needs root, to mount a small disk"]
fn floods_leave_the_disk_room_to_recover() {
    on_a_small_disk(|disk, _| flood_and_drain(disk, publish, 50, 100_000));
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn large_messages_that_have_begun_leave_the_disk_room_to_recover() {
    on_a_small_disk(|disk, _| flood_and_drain(disk, publish, 1, 3 * MIB));
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn links_with_credit_in_hand_leave_the_disk_room_to_recover() {
    on_a_small_disk(|disk, _| flood_and_drain(disk, transfer, 30, 100_000));
}

fn flood_and_drain(disk: &Path, send: Sender, each: u64, bytes: usize) {
    let flood_and_drain = |broker: &Broker| {
        let mut consumer = Wire::open(broker);
        consumer.declare("q");
        let mut next = Vec::from_iter((0..PUBLISHERS).map(|publisher| publisher * each));
        thread::scope(|scope| {
            let start = |&first| scope.spawn(move || send(broker, first..first + each, bytes));
            let publishers: Vec<_> = next.iter().map(start).collect();
            await_log(broker, "the disk is nearly full");
            // Time for the publishers to overrun the reserve, if they can.
            thread::sleep(Duration::from_secs(1));
            Http::guest(broker).get("/api/overview");
            consumer.prefetch(5);
            consumer.consume("q");
            for _ in 0..PUBLISHERS * each {
                let (deliver, number) = consumer.delivery();
                let next = &mut next[(number / each) as usize];
                assert_eq!(number, mem::replace(next, number + 1));
                consumer.send(1, ack(deliver.delivery_tag));
            }
            publishers.into_iter().for_each(|publisher| drop(publisher.join().unwrap()));
        });
    };
    under_the_cap(
        |command| _ = command.arg("--data-dir").arg(disk).env_remove("LEVERET_DISK_FREE_MIN"),
        flood_and_drain,
    );
}

fn publish(broker: &Broker, numbers: Range<u64>, body_bytes: usize) -> TcpStream {
    let mut wire = Wire::open(broker);
    numbers
        .for_each(|it| wire.write(&message(1, to_queue("q"), PERSISTENT, &padded(it, body_bytes))));
    wire.socket().try_clone().unwrap()
}

fn transfer(broker: &Broker, numbers: Range<u64>, body_bytes: usize) -> TcpStream {
    let mut raw = Raw::session(broker);
    // A publisher that comes late gets its credit once there is room again.
    let mut credit = raw.sender(0, "/queues/q");
    while credit == 0_u32.into() {
        credit = raw.expect(raw::FLOW).get(6);
    }
    let durable = raw::encoded(raw::composite(0x70, fields![true]));
    for (number, id) in numbers.zip(0..) {
        let sections = [&durable[..], &raw::data_section(&padded(number, body_bytes))].concat();
        raw.transfer(0, id, fields![true], &sections);
    }
    raw.socket
}
