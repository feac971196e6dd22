//! Disk space coming back, and running out.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use amq_protocol::protocol::{basic, channel, connection, queue};
use tempfile::TempDir;

use crate::support::encode::*;
use crate::support::*;

const BODY_BYTES: usize = 50_000;

#[test]
fn space_comes_back_around_a_slow_queue_and_an_unacknowledged_message() {
    let mut broker = Broker::with(&["--shards", "1"]);
    let mut wire = Wire::open(&broker);
    let queues = ["busy", "purged", "deleted", "slow"];
    queues.iter().for_each(|queue| wire.declare(queue));
    for round in 0..20 {
        for queue in &queues[..3] {
            wire.fill_with(to_queue(queue), round * 5..round * 5 + 5, PERSISTENT, BODY_BYTES);
        }
        wire.fill(to_queue("slow"), round..round + 1);
    }
    let dir = data_dir(&broker);
    assert!(disk_bytes(&dir) > 300 * BODY_BYTES as u64);

    wire.consume("busy");
    wire.expect_numbers(0..100);
    (1..=100).filter(|&tag| tag != 50).for_each(|tag| wire.send(1, ack(tag)));
    wire.call::<queue::PurgeOk>(1, purge("purged"));
    wire.call::<queue::DeleteOk>(1, delete_queue("deleted"));
    poll("the space", || (disk_bytes(&dir) < 20 * BODY_BYTES as u64).then_some(()));

    broker.kill();
    broker.restart(&[]);
    let mut wire = Wire::open(&broker);
    assert_eq!(wire.take_numbers("slow"), Vec::from_iter(0..20));
    assert_eq!((wire.take_all("busy"), wire.depth("purged")), (vec![(49, true)], 0));
}

/// Runs `test` with the path and flags of a 64 MiB disk that only it and its brokers can see.
pub fn on_a_small_disk(test: fn(&Path, &[&str])) {
    let dir = TempDir::new().unwrap();
    let path = dir.path().to_str().unwrap();
    let in_a_namespace = || {
        // SAFETY: `unshare` reads no memory, and moves only this thread and its children.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
        let tmpfs = ["-t", "tmpfs", "-o", "size=64m", "tmpfs", path];
        for arguments in [&["--make-rprivate", "/"][..], &tmpfs] {
            assert!(Command::new("mount").args(arguments).status().unwrap().success());
        }
        test(dir.path(), &["--shards", "2", "--data-dir", path, "--disk-free-min", "16MiB"]);
    };
    let builder = thread::Builder::new().name(thread::current().name().unwrap().into());
    thread::scope(|scope| builder.spawn_scoped(scope, in_a_namespace).unwrap().join().unwrap());
}

/// Publishes one message at a time from `first` on. Returns the one that met connection.blocked.
fn publish_until_blocked(wire: &mut Wire, first: u64) -> u64 {
    let is_blocked = |&number: &u64| {
        wire.write(&message(1, to_queue("q"), PERSISTENT, &padded(number, BODY_BYTES)));
        let answer = wire.next();
        answer.find::<basic::Ack>().is_none() && {
            assert!(answer.method::<connection::Blocked>().reason.as_str().contains("disk"));
            true
        }
    };
    (first..first + 2000).find(is_blocked).expect("the disk cannot hold that many")
}

/// Takes all the room that is left, as another program might. Returns the file that has it.
fn fill_up(disk: &Path) -> PathBuf {
    let ballast = disk.join("ballast");
    let mut file = File::options().append(true).create(true).open(&ballast).unwrap();
    file.write_all(&vec![1; 64 << 20]).unwrap_err();
    ballast
}

fn confirming(broker: &Broker) -> Wire {
    let mut wire = Wire::open(broker);
    wire.declare("q");
    wire.select_confirms(1);
    wire
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_nearly_full_disk_blocks_publishers_until_consumers_have_made_room() {
    on_a_small_disk(|_, flags| {
        let broker = Broker::with(flags);
        let (mut publisher, mut consumer) = (confirming(&broker), Wire::open(&broker));
        let waiting = publish_until_blocked(&mut publisher, 0);
        assert!(waiting > 400, "blocked after only {waiting} messages");
        assert!(publisher.next_within(QUIET).is_none());

        consumer.consume("q");
        consumer.expect_numbers(0..waiting);
        consumer.send(1, ack_up_to(waiting));
        publisher.expect::<connection::Unblocked>(0);
        publisher.expect_confirms(1, waiting + 1..waiting + 2);
        consumer.expect_numbers([waiting]);
    });
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_broker_that_is_killed_while_blocked_starts_again_and_drains() {
    on_a_small_disk(|_, flags| {
        let mut broker = Broker::with(flags);
        let waiting = publish_until_blocked(&mut confirming(&broker), 0);
        broker.kill();
        broker.restart(flags);
        let mut wire = Wire::open(&broker);
        assert_eq!(wire.take_numbers("q"), Vec::from_iter(0..waiting));
    });
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_disk_that_another_program_fills_loses_nothing_and_publishing_resumes() {
    on_a_small_disk(|disk, flags| {
        let mut broker = Broker::with(flags);
        let (mut wire, mut consumer) = (confirming(&broker), Wire::open(&broker));
        wire.fill(to_queue("q"), 0..10);
        let ballast = fill_up(disk);

        // More than any room that the log has set aside.
        let large = message(1, to_queue("q"), PERSISTENT, &padded(10, 12 << 20));
        let publishes = [large, numbered(1, &to_queue("q"), 11..12)].concat();
        let mut socket = wire.socket().try_clone().unwrap();
        thread::spawn(move || socket.write_all(&publishes).unwrap());
        wire.expect::<connection::Blocked>(0);
        assert_eq!(consumer.get("q").number(), 0);
        assert!(wire.next_within(QUIET).is_none());

        fs::remove_file(ballast).unwrap();
        while wire.next().find::<basic::Ack>().is_none_or(|ack| ack.delivery_tag < 2) {}
        broker.kill();
        broker.restart(flags);
        assert_eq!(Wire::open(&broker).take_numbers("q"), Vec::from_iter(1..12));
    });
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn queues_that_the_disk_has_no_room_to_move_stay_where_they_are() {
    on_a_small_disk(|_, flags| {
        let mut broker = Broker::with(&[flags, &["--shards", "1"]].concat());
        let mut wire = Wire::open(&broker);
        for queue in Spread::QUEUES {
            wire.declare(queue);
            wire.bind(queue, "amq.fanout");
        }
        // Stored once now, but once more for each queue that moves.
        wire.fill_with(to_exchange("amq.fanout", ""), 0..500, PERSISTENT, BODY_BYTES);
        drop(wire);
        broker.stop();
        broker.restart(&[flags, &["--shards", "4"]].concat());
        let mut wire = Wire::open(&broker);
        assert!(Spread::QUEUES.iter().all(|queue| wire.take_all(queue) == fresh(0..500)));
    });
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn only_the_default_minimum_is_cut_to_a_quarter_of_the_disk() {
    on_a_small_disk(|_, flags| {
        let mut broker = Broker::with(&[flags, &["--disk-free-min", "56MiB"]].concat());
        let waiting = publish_until_blocked(&mut confirming(&broker), 0);
        assert!(waiting < 400, "blocked only after {waiting} messages");
        broker.kill();
        broker.restart(&flags[..4]);
        assert!(publish_until_blocked(&mut confirming(&broker), waiting) > 400);
    });
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_stop_does_not_wait_for_ever_on_a_full_disk() {
    on_a_small_disk(|disk, flags| {
        let mut broker = Broker::with(&[flags, &["--disk-free-min", "0"]].concat());
        let waiting = publish_until_blocked(&mut confirming(&broker), 0);
        assert_eq!(broker.terminate(), Some(1));
        assert!(broker.log().contains("No space left"));

        let remount = Command::new("mount").args(["-o", "remount,size=128m"]).arg(disk).status();
        assert!(remount.unwrap().success());
        broker.restart(flags);
        assert_eq!(Wire::open(&broker).take_numbers("q"), Vec::from_iter(0..waiting));
    });
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_refuses_only_what_is_new_and_durable_and_allows_a_start() {
    on_a_small_disk(|disk, flags| {
        let mut broker = Broker::with(flags);
        let mut wire = Wire::open(&broker);
        ["q", "doomed"].iter().for_each(|queue| wire.declare(queue));
        wire.fill(to_queue("q"), 0..10);
        let ballast = fill_up(disk);

        wire.open_channel(2);
        let refusal: channel::Close = wire.call(2, durable_queue("new"));
        assert!(refusal.reply_code == 406 && refusal.reply_text.as_str().contains("disk is full"));
        let (status, answer) = Http::guest(&broker).call("PUT", "/api/vhosts/new", ().into());
        assert!(status == 400 && answer.to_string().contains("disk is full"), "{answer}");
        wire.declare("q");
        let passing = queue::Declare { exclusive: true, ..durable_queue("passing") };
        wire.call::<queue::DeclareOk>(1, passing);
        wire.call::<queue::DeleteOk>(1, delete_queue("doomed"));

        broker.kill();
        fill_up(disk);
        broker.restart(flags);
        let mut wire = Wire::open(&broker);
        assert_eq!(wire.take_numbers("q"), Vec::from_iter(0..10));
        fs::remove_file(ballast).unwrap();
        wire.declare("new");
    });
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_deletion_waits_for_room_once_the_reserve_is_gone_too() {
    on_a_small_disk(|disk, flags| {
        let mut broker = Broker::with(flags);
        ["q", "doomed"].iter().for_each(|queue| Wire::open(&broker).declare(queue));
        broker.stop();
        broker.restart(flags);
        let (mut wire, mut other) = (Wire::open(&broker), Wire::open(&broker));
        fs::remove_file(disk.join("reserve")).unwrap();
        let ballast = fill_up(disk);

        wire.send(1, delete_queue("doomed"));
        poll("the wait", || broker.log().contains("the definitions wait").then_some(()));
        assert_eq!(other.depth("q"), 0);
        fs::remove_file(ballast).unwrap();
        wire.expect::<queue::DeleteOk>(1);
        broker.kill();
        broker.restart(flags);
        assert_eq!(Client::connect(&broker).find_queue("doomed"), 404);
    });
}
