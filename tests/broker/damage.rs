//! Damaged and forbidden data folders, and `leveret store check` and `repair`.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use amq_protocol::protocol::{basic, connection, queue};

use crate::support::encode::*;
use crate::support::*;

const ONE_SHARD: &[&str] = &["--shards", "1"];
/// Long enough that no other bytes of a segment spell a message's number.
const FIRST: u64 = 7_000_000_000;
const NUMBERS: Range<u64> = FIRST..FIRST + 10;

/// An ended broker whose queue "orders" has [`NUMBERS`], each synced by itself, and whose
/// queue "other" has 0 to 2.
fn ended(end: fn(&mut Broker)) -> Broker {
    let mut broker = Broker::with(ONE_SHARD);
    let mut wire = Wire::open(&broker);
    wire.declare("other");
    wire.fill(to_queue("other"), 0..3);
    wire.declare("orders");
    for number in NUMBERS {
        wire.fill_with(to_queue("orders"), number..number + 1, PERSISTENT, 3000);
    }
    drop(wire);
    end(&mut broker);
    broker
}

/// Changes one byte of a message's body. Returns the file.
fn spoil(broker: &Broker, number: u64) -> PathBuf {
    let digits = number.to_string();
    let find = |path: PathBuf| {
        let bytes = fs::read(&path).unwrap();
        Some((bytes.windows(digits.len()).position(|part| part == digits.as_bytes())?, path))
    };
    let (offset, path) = segments(&data_dir(broker)).into_iter().find_map(find).unwrap();
    File::options().write(true).open(&path).unwrap().write_all_at(b"!", offset as u64).unwrap();
    path
}

fn store(broker: &Broker, action: &str) -> Command {
    let mut command = leveret(broker.home());
    command.args(["store", action]);
    command
}

/// Runs a command that must exit with `status`, and report all of `words`.
#[track_caller]
fn report(command: &mut Command, status: i32, words: &[&str]) {
    let Output { status: found, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    println!("{stdout}");
    assert_eq!(found.code(), Some(status), "{stderr}");
    for word in words {
        assert!(stdout.contains(word), "no {word:?} in the report");
    }
}

#[track_caller]
fn expect_no_start(broker: &Broker, words: &[&str]) {
    failure(leveret(broker.home()).args(ONE_SHARD), 1, words);
}

/// Checks, repairs and checks again, and connects to the broker that then starts.
#[track_caller]
fn repair(broker: &mut Broker, status: i32, words: &[&str]) -> Wire {
    let before = snapshot(&data_dir(broker));
    report(&mut store(broker, "check"), 3, &[words, &["leveret store repair"]].concat());
    assert!(snapshot(&data_dir(broker)) == before, "check changed the folder");
    report(&mut store(broker, "repair"), status, words);
    report(&mut store(broker, "check"), 0, &["No damage"]);
    broker.restart(ONE_SHARD);
    Wire::open(broker)
}

fn all_but(lost: u64) -> Vec<u64> {
    NUMBERS.filter(|&number| number != lost).collect()
}

#[test]
fn a_sound_folder_passes_untouched() {
    for end in [Broker::stop, Broker::kill] {
        let broker = ended(end);
        let before = snapshot(&data_dir(&broker));
        for action in ["check", "repair"] {
            report(&mut store(&broker, action), 0, &["Intact: 13 messages. No damage"]);
        }
        assert!(snapshot(&data_dir(&broker)) == before);
    }
}

#[test]
fn the_commands_find_the_folder_as_the_broker_does() {
    let broker = ended(Broker::stop);
    fs::rename(data_dir(&broker), broker.home().join("moved")).unwrap();
    fs::write(broker.home().join("settings.toml"), "data_dir = 'moved'\nshards = 2").unwrap();
    failure(&mut store(&broker, "repair"), 1, &["share/leveret", "--data-dir"]);
    assert!(!data_dir(&broker).exists());
    for line in [
        "store check --data-dir moved",
        "--data-dir moved store check",
        "store check --config settings.toml",
        "--config settings.toml store check",
    ] {
        report(leveret(broker.home()).args(line.split(' ')), 0, &["13 messages"]);
    }
    report(store(&broker, "check").env("LEVERET_DATA_DIR", "moved"), 0, &["13 messages"]);
    let flags = ["--config", "settings.toml", "--data-dir", "absent"];
    failure(store(&broker, "check").args(flags), 1, &["absent"]);
    failure(leveret(broker.home()).arg("store"), 2, &["check", "repair"]);
}

#[test]
fn a_torn_tail_is_set_aside_and_logged() {
    let mut broker = ended(Broker::kill);
    // No later batch says that the last was synced, so it looks as a power cut leaves one.
    let path = spoil(&broker, FIRST + 9);
    report(&mut store(&broker, "check"), 0, &["12 messages"]);
    broker.restart(ONE_SHARD);
    let log = broker.log();
    assert!(log.contains("torn tail") && log.contains(path.to_str().unwrap()), "{log}");
    assert_eq!(files(&path.with_file_name("aside")).len(), 1);
    assert_eq!(Wire::open(&broker).take_numbers("orders"), all_but(FIRST + 9));
}

#[test]
fn damage_before_the_last_sync_stops_the_start_until_it_is_repaired() {
    let mut broker = ended(Broker::kill);
    let path = spoil(&broker, FIRST + 4);
    let (name, before) = (path.to_str().unwrap(), fs::read(&path).unwrap());
    expect_no_start(&broker, &[name, "leveret store repair"]);
    let lost = "lost: 1 message of queue 'orders' in vhost '/': number 5\n";
    let mut wire = repair(&mut broker, 4, &[name, lost, "Intact: 12 messages"]);
    assert_eq!(wire.take_numbers("orders"), all_but(FIRST + 4));
    assert_eq!(wire.take_numbers("other"), [0, 1, 2]);
    assert!(snapshot(&path.with_file_name("aside")).into_values().eq([before]));
}

#[test]
fn damage_met_by_a_read_is_neither_delivered_nor_skipped() {
    let mut broker = ended(Broker::stop);
    let path = spoil(&broker, FIRST + 4);
    let name = path.to_str().unwrap();
    broker.restart(ONE_SHARD);
    let mut wire = Wire::open(&broker);
    wire.consume("orders");
    let mut numbers = FIRST..FIRST + 4;
    let close: connection::Close = loop {
        let incoming = wire.next();
        match incoming.find::<basic::Deliver>() {
            Some(_) => assert_eq!(Some(incoming.number()), numbers.next()),
            None => break incoming.method(),
        }
    };
    assert_eq!(close.reply_code, 541, "{close:?}");
    assert!(close.reply_text.as_str().contains("queue 'orders'"), "{close:?}");
    assert!([name, "leveret store repair"].iter().all(|word| broker.log().contains(word)));
    drop(wire);
    assert_eq!(Wire::open(&broker).take_all("other"), fresh(0..3));
    broker.stop();

    let mut wire = repair(&mut broker, 4, &[name, "1 message of queue 'orders'"]);
    assert_eq!((wire.take_numbers("orders"), wire.depth("other")), (all_but(FIRST + 4), 0));
}

#[test]
fn a_missing_segment_is_reported_with_what_it_held() {
    let mut broker = ended(Broker::stop);
    fs::remove_file(spoil(&broker, FIRST)).unwrap();
    expect_no_start(&broker, &[".segment", "missing", "leveret store repair"]);
    let mut wire = repair(&mut broker, 4, &["the file is missing", "of queue 'orders'"]);
    assert_eq!(wire.depth("orders"), 0);
}

#[test]
fn a_damaged_checkpoint_costs_no_message() {
    let mut broker = ended(Broker::stop);
    fs::write(data_dir(&broker).join("log-0/checkpoint"), noise(5000)).unwrap();
    expect_no_start(&broker, &["log-0/checkpoint", "leveret store repair"]);
    let mut wire = repair(&mut broker, 0, &["log-0/checkpoint", "no message is lost"]);
    assert_eq!(wire.take_numbers("orders"), Vec::from_iter(NUMBERS));
}

#[test]
fn without_its_definitions_a_repair_saves_the_messages_under_new_names() {
    let harms: [fn(PathBuf); 4] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, "").unwrap(),
        |path| fs::write(path, noise(100_000)).unwrap(),
        |path| {
            let mut bytes = fs::read(&path).unwrap();
            let names = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"orders"));
            names.collect::<Vec<_>>().into_iter().for_each(|at| bytes[at] ^= 1);
            fs::write(path, bytes).unwrap();
        },
    ];
    for harm in harms {
        let mut broker = ended(Broker::stop);
        harm(data_dir(&broker).join("definitions.redb"));
        expect_no_start(&broker, &["definitions.redb", "backup", "leveret store repair"]);
        let mut wire = repair(&mut broker, 4, &["definitions.redb", "lost: all exchanges"]);
        wire.declare("new");
        wire.fill(to_queue("new"), 5..6);
        drop(wire);
        broker.stop();
        broker.restart(&[]);
        let mut wire = Wire::open(&broker);
        assert_eq!(wire.take_all("recovered-12"), fresh(0..3));
        assert_eq!(wire.take_all("recovered-13"), fresh(NUMBERS));
        assert_eq!(wire.take_all("new"), fresh(5..6));
    }
}

#[test]
fn a_missing_or_emptied_log_stops_the_start_until_it_is_repaired() {
    let harms: [fn(PathBuf); 2] = [
        |dir| fs::remove_dir_all(dir).unwrap(),
        |dir| files(&dir).into_iter().try_for_each(fs::remove_file).unwrap(),
    ];
    for harm in harms {
        let mut broker = ended(Broker::stop);
        harm(data_dir(&broker).join("log-0"));
        for _ in 0..2 {
            expect_no_start(&broker, &["log-0", "missing", "backup", "leveret store repair"]);
        }
        let mut wire = repair(&mut broker, 4, &["log-0", "lost: any messages of queue 'orders'"]);
        assert_eq!(wire.depth("orders"), 0);
    }
}

/// Runs the broker once more, kills it, and puts back the definitions from before that run.
fn outdate_definitions(broker: &mut Broker, flags: &[&str], run: fn(&mut Wire)) {
    let path = data_dir(broker).join("definitions.redb");
    let older = fs::read(&path).unwrap();
    broker.restart(flags);
    let mut wire = Wire::open(broker);
    run(&mut wire);
    broker.kill();
    fs::write(path, older).unwrap();
}

#[test]
fn older_definitions_cost_no_message_of_a_queue_that_was_declared_or_moved_since() {
    let mut broker = ended(Broker::stop);
    outdate_definitions(&mut broker, &["--shards", "2"], |wire| {
        wire.declare("later");
        wire.fill(to_queue("later"), 0..4);
        wire.fill(to_queue("other"), 3..5);
    });
    for _ in 0..2 {
        expect_no_start(&broker, &["definitions", "older", "backup", "leveret store repair"]);
    }
    let mut wire = repair(&mut broker, 4, &["definitions.redb", "older"]);
    assert_eq!(wire.take_numbers("other"), Vec::from_iter(0..5));
    assert_eq!(wire.take_numbers("orders"), Vec::from_iter(NUMBERS));
    assert_eq!(wire.take_numbers("recovered-1048577"), Vec::from_iter(0..4));
}

#[test]
fn older_definitions_are_noticed_by_a_move_alone() {
    let mut broker = ended(Broker::stop);
    outdate_definitions(&mut broker, &["--shards", "2"], |_| ());
    expect_no_start(&broker, &["older", "log-1"]);
}

#[test]
fn what_deleted_and_transient_queues_leave_in_a_log_stops_no_start() {
    let mut broker = ended(Broker::stop);
    broker.restart(&["--shards", "1", "--memory-budget", "16MiB"]);
    let mut wire = Wire::open(&broker);
    wire.call::<queue::DeclareOk>(1, queue::Declare { exclusive: true, ..durable_queue("paged") });
    wire.fill_with(to_queue("paged"), 0..200, PERSISTENT, 100_000);
    wire.fill(to_queue("other"), 3..4);
    wire.call::<queue::DeleteOk>(1, delete_queue("orders"));
    broker.kill();
    broker.restart(ONE_SHARD);
    assert_eq!(Wire::open(&broker).take_numbers("other"), [0, 1, 2, 3]);
}

/// Changes a bit in the first `count` places where a file of the data folder names "orders".
fn misspell(broker: &Broker, file: &str, count: usize) {
    let path = data_dir(broker).join(file);
    let mut bytes = fs::read(&path).unwrap();
    let names = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"orders")).take(count);
    names.collect::<Vec<_>>().into_iter().for_each(|at| bytes[at] ^= 1);
    fs::write(path, bytes).unwrap();
}

#[test]
fn the_last_declare_before_a_crash_outlasts_damage() {
    let mut broker = ended(Broker::kill);
    misspell(&broker, "definitions.journal", 1);
    broker.restart(ONE_SHARD);
    assert_eq!(Wire::open(&broker).take_numbers("orders"), Vec::from_iter(NUMBERS));
}

#[test]
fn a_last_declare_that_has_lost_both_its_copies_costs_no_message() {
    let mut broker = ended(Broker::kill);
    misspell(&broker, "definitions.journal", 2);
    expect_no_start(&broker, &["older", "leveret store repair"]);
    let mut wire = repair(&mut broker, 4, &["older"]);
    assert_eq!(wire.take_numbers("recovered-13"), Vec::from_iter(NUMBERS));
    assert_eq!(wire.take_numbers("other"), [0, 1, 2]);
}

#[test]
fn without_its_definitions_a_repair_saves_dead_letters_in_transit() {
    let mut broker = Broker::with(ONE_SHARD);
    let mut wire = Wire::open(&broker);
    let source = table([
        ("x-max-length", 1.into()),
        ("x-dead-letter-exchange", string("")),
        ("x-dead-letter-routing-key", string("full")),
    ]);
    let full = table([("x-max-length", 0.into()), ("x-overflow", string("reject-publish"))]);
    for (name, arguments) in [("source", source), ("full", full)] {
        wire.call::<queue::DeclareOk>(1, queue::Declare { arguments, ..durable_queue(name) });
    }
    wire.fill(to_queue("source"), 0..4);
    drop(wire);
    broker.stop();
    fs::remove_file(data_dir(&broker).join("definitions.redb")).unwrap();
    let mut wire = repair(&mut broker, 4, &["definitions.redb"]);
    assert_eq!(wire.take_numbers("recovered-12"), [3, 0, 1, 2]);
}

#[test]
fn a_report_cannot_be_forged_through_a_queue_name() {
    let mut broker = Broker::with(ONE_SHARD);
    let mut wire = Wire::open(&broker);
    wire.declare("a\x1b[2Jb");
    wire.fill(to_queue("a\x1b[2Jb"), NUMBERS);
    drop(wire);
    broker.stop();
    spoil(&broker, FIRST);
    report(&mut store(&broker, "check"), 3, &[r"queue 'a\u{1b}[2Jb'"]);
}

#[track_caller]
fn expect_refused_untouched(broker: &Broker, words: &[&str]) {
    let before = snapshot(&data_dir(broker));
    expect_no_start(broker, words);
    for action in ["check", "repair"] {
        failure(&mut store(broker, action), 1, words);
    }
    assert!(snapshot(&data_dir(broker)) == before);
}

#[test]
fn a_second_process_is_refused_untouched() {
    let mut broker = ended(Broker::stop);
    broker.restart(ONE_SHARD);
    // So that the first process changes nothing either.
    broker.process.signal(libc::SIGSTOP);
    expect_refused_untouched(&broker, &["another process", "stop it"]);
    broker.process.signal(libc::SIGCONT);
    assert_eq!(Wire::open(&broker).take_all("orders"), fresh(NUMBERS));
}

#[test]
fn a_newer_or_unknown_format_is_refused_untouched() {
    let broker = ended(Broker::kill);
    let path = data_dir(&broker).join("format");
    fs::write(&path, "leveret 2\n").unwrap();
    expect_refused_untouched(&broker, &["has format 2", "newer"]);
    fs::write(&path, "something else").unwrap();
    expect_refused_untouched(&broker, &["/format", "restore it"]);
    fs::remove_file(&path).unwrap();
    expect_refused_untouched(&broker, &["/format", "restore it"]);
}
