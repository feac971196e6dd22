//! The definitions file, and the order of answers that wait for it.

use std::assert_matches;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use tempfile::TempDir;

use super::*;

fn new_path() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("definitions");
    (folder, path)
}

fn open_alone(path: &Path) -> Result<Topology, DefinitionsError> {
    Topology::open(Some(path), 1, &[], |_| ())
}

/// `bytes`, with a bit changed in these of the places that hold `name`.
fn flipped(bytes: &[u8], name: &[u8], places: Range<usize>) -> Vec<u8> {
    let found = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(name));
    let mut changed = bytes.to_vec();
    found.take(places.end).skip(places.start).for_each(|at| changed[at] ^= 1);
    changed
}

#[test]
fn an_answered_change_is_in_the_file_without_a_clean_close() {
    let (folder, path) = new_path();
    let mut broker = Broker::open(Some(&path), 2, &[]);
    let declared =
        broker.declare(queue("q", [("x-message-ttl", Value::I32(5)), ("mine", text("kept"))]));
    broker.ask(exchange("later", ExchangeKind::Delayed, [("x-delayed-type", text("topic"))]));
    broker.ask(Request::Bind(binding("later", Destination::Queue("q".into()), "a.*")));
    let transient = broker.declare(QueueDeclaration::default());
    let copy = folder.path().join("copy");
    fs::copy(&path, &copy).unwrap();
    fs::copy(path.with_extension("journal"), copy.with_extension("journal")).unwrap();

    let mut broker = Broker::open(Some(&copy), 1, &[]);
    let found = broker.replicas[0].queue(VHOST, b"q").unwrap();
    assert_eq!((found.address.id, &found.arguments), (declared.address.id, &declared.arguments));
    assert_eq!(found.settings().message_ttl_ms, Some(5));
    assert_eq!(broker.publish("later", "a.b", []), ["q"]);
    assert_eq!(broker.publish("later", "a.b", [("x-delay", Value::I32(1))]), ["later"]);
    assert!(broker.declare(queue("new", [])).address.id > transient.address.id);
}

/// Copies of an open file and its journal are what a crash leaves.
#[test]
fn a_crash_keeps_every_round_of_the_journal_and_damage_to_it_is_noticed() {
    let (folder, path) = new_path();
    let mut broker = Broker::open(Some(&path), 1, &[]);
    for number in 0..600 {
        // One is too large for the journal.
        let note = Value::String(vec![b'x'; if number == 50 { 999 } else { 1 }].into());
        broker.declare(queue(&format!("queue-{number}"), [("note", note)]));
    }
    let (copy, journal) =
        (folder.path().join("copy"), fs::read(path.with_extension("journal")).unwrap());
    let queues_with = |journal: Option<&[u8]>| {
        fs::copy(&path, &copy).unwrap();
        let _ = fs::remove_file(copy.with_extension("journal"));
        journal.inspect(|bytes| fs::write(copy.with_extension("journal"), bytes).unwrap());
        let checked = salvage::Contents::read(&copy).ok().map(|it| it.queues().count());
        assert_eq!(checked, open_alone(&copy).ok().map(|it| it.queues().len()));
        checked
    };
    let flipped = |name: &[u8], copies| flipped(&journal, name, copies);
    assert_eq!(queues_with(Some(&journal)), Some(600));
    assert!(!copy.with_extension("journal").exists());
    for (name, copies, queues) in [
        (b"queue-599", 0..1, Some(600)),
        (b"queue-599", 1..2, Some(600)),
        (b"queue-598", 0..1, Some(600)),
        (b"queue-599", 0..2, Some(599)),
        (b"queue-598", 0..2, None),
    ] {
        assert_eq!(queues_with(Some(&flipped(name, copies))), queues);
    }
    assert_eq!([queues_with(Some(&journal[..512])), queues_with(None)], [None; 2]);
}

#[test]
fn damage_to_a_large_last_change_does_not_pass_for_a_crash() {
    let (folder, path) = new_path();
    let mut broker = Broker::open(Some(&path), 1, &[]);
    broker.declare(queue("last-queue", [("note", Value::String(vec![b'x'; 999].into()))]));
    let copy = folder.path().join("copy");
    fs::write(&copy, flipped(&fs::read(&path).unwrap(), b"last-queue", 0..9)).unwrap();
    fs::copy(path.with_extension("journal"), copy.with_extension("journal")).unwrap();
    let problem = open_alone(&copy).err().expect("damage is noticed").problem;
    assert_matches!(problem, DefinitionsProblem::Damaged(_));
}

#[test]
fn answers_keep_their_order_behind_a_commit() {
    let (_folder, path) = new_path();
    let mut broker = Broker::open(Some(&path), 2, &[]);
    for ticket in 0..300 {
        // A durable queue, the same again, and a transient one.
        let name = if ticket % 3 == 2 { String::new() } else { (ticket / 3).to_string() };
        let declaration =
            QueueDeclaration { durable: !name.is_empty(), name, ..Default::default() };
        broker.replicas[1].submit(VHOST, None, Request::DeclareQueue(declaration), ticket);
    }
    assert!(broker.answers(300).iter().map(|(ticket, _)| *ticket).eq(0..300));
    assert_eq!(broker.hosted.len(), 200);
}

#[test]
fn closing_finishes_pending_commits_and_refuses_later_requests() {
    let (_folder, path) = new_path();
    let mut broker = Broker::open(Some(&path), 1, &[]);
    assert_matches!(open_alone(&path).err().unwrap().problem, DefinitionsProblem::InUse);
    broker.replicas[0].submit(VHOST, None, Request::DeclareQueue(queue("q", [])), 0);
    broker.topology.close();
    assert!(broker.poll()[0].1.is_ok());
    assert_eq!(broker.refusal(Request::DeclareQueue(queue("r", []))).kind, RefusalKind::Internal);
    assert_eq!(open_alone(&path).unwrap().queues().len(), 1);
}

#[test]
fn a_late_replica_gets_a_pending_change_once() {
    let (_folder, path) = new_path();
    let topology = Topology::open(Some(&path), 2, &["/".into()], |_| ()).unwrap();
    let mut early = topology.replica(ShardId(1));
    early.submit(VHOST, None, Request::DeclareQueue(queue("q", [])), 0);
    let mut late = topology.replica(ShardId(0));
    assert_eq!(late.queue(VHOST, b"q").unwrap().address.shard, ShardId(0));
    assert!(late.poll().is_none());
}

#[test]
fn a_relocated_queue_keeps_its_bindings_and_its_new_log() {
    let (_folder, path) = new_path();
    let mut broker = Broker::open(Some(&path), 1, &[]);
    broker.bind("amq.topic", "q", "#");
    let id = broker.topology.queues()[0].address.id;
    broker.topology.close();
    for moves in [&[(id, LogId(2))][..], &[]] {
        let mut broker = Broker::open(Some(&path), 3, moves);
        assert_eq!(broker.topology.queues()[0].address, QueueAddress { shard: ShardId(2), id });
        assert_eq!(broker.publish("amq.topic", "k", []), ["q"]);
    }
}

#[test]
fn ids_are_reserved_before_they_are_used() {
    let mut registry = Registry::new(Catalog::new(1), FIRST_ID);
    registry.ensure_vhost("/");
    registry.skip_ids(registry::ID_BLOCK - 10);
    let origin = Origin { shard: None, vhost: VHOST, connection: None };
    for _ in 0..20 {
        registry.handle(origin, Request::DeclareQueue(QueueDeclaration::default())).unwrap();
    }
    let mut reserved = Vec::new();
    for change in registry.take_changes() {
        match change {
            entry::Change::IdsReserved(below) => reserved.push(below),
            entry::Change::Added(entry) => assert!(entry.id() < *reserved.last().unwrap()),
            _ => unreachable!(),
        }
    }
    assert_eq!(reserved.len(), 2);
}

#[test]
fn damage_is_an_error_that_names_the_file() {
    let (_folder, path) = new_path();
    let mut broker = Broker::open(Some(&path), 1, &[]);
    for name in ["first-queue", "last-queue"] {
        broker.bind("amq.direct", name, "key");
    }
    drop(broker);
    let whole = fs::read(&path).unwrap();
    let renamed = flipped(&whole, b"last-queue", 0..usize::MAX);
    for bytes in [&renamed[..], &whole[..whole.len() / 2], &whole[..100], b"", b"not a database"] {
        fs::write(&path, bytes).unwrap();
        let error = open_alone(&path).err().expect("damage is noticed").to_string();
        assert!(error.contains(&format!("{path:?} is damaged")), "{error}");
    }
}

#[test]
fn a_flipped_bit_never_changes_what_is_loaded() {
    let (_folder, path) = new_path();
    let mut broker = Broker::open(Some(&path), 1, &[]);
    broker.bind("amq.direct", "q", "key");
    drop(broker);
    let whole = fs::read(&path).unwrap();
    let mut noticed = 0;
    for at in (0..whole.len()).filter(|&at| whole[at] != 0 && whole[at] != 0xff).step_by(1) {
        let mut bytes = whole.clone();
        bytes[at] ^= 1 << (at % 8);
        fs::write(&path, bytes).unwrap();
        if open_alone(&path).is_err() {
            noticed += 1;
        } else {
            assert_eq!(Broker::open(Some(&path), 1, &[]).publish("amq.direct", "key", []), ["q"]);
        }
    }
    assert!(noticed > 0);
}

#[test]
fn what_one_thread_was_answered_another_sees_at_its_next_poll() {
    let (_folder, path) = new_path();
    let topology = Topology::open(Some(&path), 3, &["/".into()], |_| ()).unwrap();
    let mut watcher = topology.replica(ShardId(2));
    let (tell, told) = flume::unbounded();
    for shard in 0..2 {
        let (mut replica, tell) = (topology.replica(ShardId(shard)), tell.clone());
        std::thread::spawn(move || {
            for ticket in 0..500 {
                let declaration =
                    QueueDeclaration { durable: ticket % 10 == 0, ..Default::default() };
                replica.submit(VHOST, None, Request::DeclareQueue(declaration), ticket);
                let answer = loop {
                    match replica.poll() {
                        Some(Update::Answered { result, .. }) => break result.unwrap(),
                        _ => std::thread::yield_now(),
                    }
                };
                tell.send(entry(answer)).unwrap();
            }
        });
    }
    drop(tell);
    let seen = told.iter().filter(|queue| {
        while watcher.poll().is_some() {}
        watcher.queue(VHOST, queue.name.as_bytes()).is_ok()
    });
    assert_eq!(seen.count(), 1_000);
}
