//! Eight shards under publishers, consumers and queues that come and go: no hang, loss, duplicate
//! or reordering.
//!
//! Each publisher numbers its messages for each queue. A queue with one reader must give them back
//! in that order, however often the reader reconnects; a queue with several must give each once.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use amq_protocol::protocol::{basic, exchange, queue};
use fastrand::Rng;

use crate::support::encode::*;
use crate::support::*;

const PUBLISHERS: u64 = 6;
const QUEUES: u64 = 12;
/// The first queues have several readers, and the others one.
const SHARED_QUEUES: u64 = 3;
const READERS_OF_A_SHARED_QUEUE: u64 = 3;
/// From each publisher to each queue, in bursts.
const MESSAGES: u64 = 1200;
const BURST: u64 = 100;
/// The number in a body is its publisher's times this, plus its place in the publisher's order.
const PUBLISHER_STEP: u64 = 1_000_000;

#[test]
fn with_connection_moves() {
    stress("true");
}

#[test]
fn without_connection_moves() {
    stress("false");
}

fn stress(moves: &str) {
    let broker = &Broker::with(&["--shards", "8", "--move-connections", moves]);
    let mut admin = Wire::open(broker);
    let ledgers: Vec<Ledger> =
        (0..QUEUES).map(|index| Ledger::declare(&mut admin, index)).collect();
    let (ledgers, done) = (&ledgers, &AtomicBool::new(false));

    thread::scope(|scope| {
        let mut workers = Vec::new();
        for publisher in 0..PUBLISHERS {
            workers.push(scope.spawn(move || publish(broker, ledgers, publisher)));
        }
        for (index, ledger) in (0..).zip(ledgers) {
            for reader in 0..if ledger.shared { READERS_OF_A_SHARED_QUEUE } else { 1 } {
                workers.push(scope.spawn(move || read(broker, ledger, index * 100 + reader)));
            }
        }
        for seed in 0..2 {
            scope.spawn(move || churn(broker, ledgers, done, seed));
        }
        let failures = workers.into_iter().filter_map(|worker| worker.join().err()).count();
        done.store(true, Ordering::Relaxed);
        assert_eq!(failures, 0);
    });

    for ledger in ledgers {
        let state =
            |admin: &mut Wire| admin.call::<queue::DeclareOk>(1, passive_queue(&ledger.name));
        eventually(|| state(&mut admin).consumer_count, 0);
        assert_eq!(state(&mut admin).message_count, 0, "{} holds too much", ledger.name);
    }
}

/// A queue, its fanout exchange of the same name, and what has been acknowledged from it.
struct Ledger {
    name: String,
    shared: bool,
    acknowledged: Mutex<HashSet<u64>>,
}

impl Ledger {
    fn declare(admin: &mut Wire, index: u64) -> Self {
        let name = format!("q{index}");
        let durable = index.is_multiple_of(2);
        admin.call::<queue::DeclareOk>(1, queue::Declare { durable, ..durable_queue(&name) });
        admin.call::<exchange::DeclareOk>(1, new_exchange(&name, "fanout"));
        admin.bind(&name, &name);
        Self { name, shared: index < SHARED_QUEUES, acknowledged: Mutex::default() }
    }

    fn record(&self, number: u64) {
        let mut acknowledged = self.acknowledged.lock().unwrap();
        assert!(acknowledged.insert(number), "{} gave {number} twice", self.name);
        let first = number.is_multiple_of(PUBLISHER_STEP);
        let in_order = first || acknowledged.contains(&(number - 1));
        assert!(self.shared || in_order, "{} gave {number} too early", self.name);
    }

    fn count(&self) -> u64 {
        self.acknowledged.lock().unwrap().len() as u64
    }
}

/// Stays with one queue for all its messages, which draws the connection to that queue's shard,
/// and reconnects now and then.
fn publish(broker: &Broker, ledgers: &[Ledger], publisher: u64) {
    let mut random = Rng::with_seed(publisher);
    let mut order: Vec<_> = ledgers.iter().collect();
    random.shuffle(&mut order);
    for visit in order.chunks(4) {
        let (mut wire, mut sent) = (Wire::open(broker), 0);
        wire.select_confirms(1);
        for Ledger { name, .. } in visit {
            let first = publisher * PUBLISHER_STEP;
            for start in (first..first + MESSAGES).step_by(BURST as usize) {
                let route = if random.bool() { to_queue(name) } else { to_exchange(name, "") };
                wire.write(&numbered(1, &route, start..start + BURST));
                wire.expect_confirms(1, sent + 1..sent + 1 + BURST);
                sent += BURST;
            }
        }
        wire.close();
    }
}

/// Reads in spells, and leaves each in some way while more messages are on their way.
fn read(broker: &Broker, ledger: &Ledger, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let (mut count, mut progress) = (0, Instant::now());
    while ledger.count() < PUBLISHERS * MESSAGES {
        if ledger.count() > count {
            (count, progress) = (ledger.count(), Instant::now());
        }
        // This may be the last queue that the publishers come to.
        assert!(progress.elapsed() < 3 * PATIENCE, "{} is stuck at {count}", ledger.name);

        let mut wire = Wire::open(broker);
        let prefetch_count = random.choice([0, 1, 7, 200]).unwrap();
        wire.call::<basic::QosOk>(1, basic::Qos { prefetch_count, global: random.bool() });
        wire.consume(&ledger.name);
        for _ in 0..random.u32(1..1500) {
            let Some(incoming) = wire.next_within(Duration::from_millis(300)) else { break };
            let tag = incoming.method::<basic::Deliver>().delivery_tag;
            if ledger.shared && random.u8(..20) == 0 {
                wire.send(1, requeue(tag));
            } else {
                ledger.record(incoming.number());
                wire.send(1, ack(tag));
            }
        }
        leave(wire, ledger, &mut random);
    }
}

fn leave(mut wire: Wire, ledger: &Ledger, random: &mut Rng) {
    match random.u8(..3) {
        0 => wire.close_channel(1),
        // The round trip shows that the acks were read. Nobody is told when the rest are back,
        // so only readers that check no order leave without a close.
        1 => {
            wire.send(1, cancel(&ledger.name));
            wire.expect_among_deliveries::<basic::CancelOk>();
            if !ledger.shared {
                wire.close();
            }
        }
        _ => wire.close(),
    }
}

/// Hangs short-lived queues on the busy exchanges.
fn churn(broker: &Broker, ledgers: &[Ledger], done: &AtomicBool, seed: u64) {
    let mut random = Rng::with_seed(seed);
    for round in (0..2000).take_while(|_| !done.load(Ordering::Relaxed)) {
        let (mut wire, name) = (Wire::open(broker), format!("churn {seed} {round}"));
        let (exclusive, auto_delete) = (random.bool(), random.bool());
        let declare = queue::Declare { exclusive, auto_delete, ..durable_queue(&name) };
        wire.call::<queue::DeclareOk>(1, declare);
        for _ in 0..3 {
            wire.bind(&name, &random.choice(ledgers).unwrap().name);
        }
        wire.call::<queue::PurgeOk>(1, purge(&name));
        wire.consume(&name);
        wire.next_within(Duration::from_millis(20));
        if !exclusive && !auto_delete {
            wire.send(1, queue::Delete { nowait: true, ..delete_queue(&name) });
            wire.expect_among_deliveries::<basic::Cancel>();
        }
    }
}
