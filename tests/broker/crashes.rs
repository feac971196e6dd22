//! Rounds of `kill -9` under confirmed load, each with another number of shards.
//!
//! `LEVERET_KILL_ROUNDS` sets how many. A message's number is its publisher followed by a count.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, thread};

use amq_protocol::protocol::{basic, queue};

use crate::support::encode::*;
use crate::support::*;

const PUBLISHERS: u64 = 4;
const QUEUES: u64 = 8;
const MOST_UNCONFIRMED: usize = 100;
const COUNT_BITS: u32 = 40;

fn body(number: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(number);
    let most_bytes = if rng.u8(..) == 0 { 200_000 } else { 2000 };
    padded(number, rng.usize(..most_bytes))
}

struct Publisher {
    id: u64,
    next: u64,
    confirmed: Vec<u64>,
}

impl Publisher {
    /// Ends when the broker does.
    fn run(&mut self, mut wire: Wire, confirms: &AtomicU64) -> io::Result<()> {
        let to = to_exchange("amq.direct", &self.id.to_string());
        let (first, mut open) = (self.next, BTreeSet::new());
        loop {
            while open.len() < MOST_UNCONFIRMED {
                let bytes = message(1, to.clone(), PERSISTENT, &body(self.next));
                open.insert(self.next);
                self.next += 1;
                wire.socket().write_all(&bytes)?;
            }
            let basic::Ack { delivery_tag, multiple } = wire.try_next()?.method();
            let last = first + delivery_tag - 1;
            for number in open.extract_if(if multiple { first } else { last }..=last, |_| true) {
                self.confirmed.push(number);
                confirms.fetch_add(1, Ordering::Relaxed);
            }
        }
    }
}

/// One queue, which two publishers feed.
#[derive(Default)]
struct Reader {
    name: String,
    sources: [u64; 2],
    seen: BTreeSet<u64>,
    acknowledged: BTreeSet<u64>,
    /// The latest from each publisher since the broker started.
    latest: [Option<u64>; PUBLISHERS as usize],
}

impl Reader {
    /// Acknowledges a little behind, so that a kill finds some deliveries open.
    fn run(&mut self, mut wire: Wire) -> io::Result<()> {
        wire.socket().write_all(&method(1, consume(&self.name)))?;
        wire.try_next()?.method::<basic::ConsumeOk>();
        let mut held = VecDeque::new();
        loop {
            held.push_back(self.receive(&mut wire)?);
            if held.len() > 20 {
                let (tag, number) = held.swap_remove_back(held[0].1 as usize % 3).unwrap();
                self.acknowledged.insert(number);
                wire.socket().write_all(&method(1, ack(tag)))?;
            }
        }
    }

    fn receive(&mut self, wire: &mut Wire) -> io::Result<(u64, u64)> {
        let incoming = wire.try_next()?;
        let basic::Deliver { delivery_tag, redelivered, .. } = incoming.method();
        let (number, name) = (incoming.number(), &self.name);
        let source = number >> COUNT_BITS;
        assert!(self.sources.contains(&source), "{name} was never sent {number}");
        assert!(incoming.body == body(number), "the body of {number} in {name}");
        let before = self.latest[source as usize].replace(number);
        assert!(before < Some(number), "{name} gave {number} after {before:?}");
        if self.seen.insert(number) {
            let later = self.seen.range(number + 1..(source + 1) << COUNT_BITS).next();
            assert_eq!(later, None, "{name} had passed over {number}");
        } else {
            assert!(redelivered, "{name} gave {number} again with no flag");
        }
        Ok((delivery_tag, number))
    }

    fn check_the_rest(&mut self, wire: &mut Wire, publishers: &[Publisher]) {
        let depth = wire.depth(&self.name);
        wire.call::<basic::ConsumeOk>(1, basic::Consume { no_ack: true, ..consume(&self.name) });
        for _ in 0..depth {
            let (_, number) = self.receive(wire).unwrap();
            self.acknowledged.insert(number);
        }
        for publisher in self.sources.map(|source| &publishers[source as usize]) {
            let is_lost = |number: &&u64| !self.acknowledged.contains(number);
            assert_eq!(publisher.confirmed.iter().find(is_lost), None, "lost from {}", self.name);
            let unsent = publisher.next..(publisher.id + 1) << COUNT_BITS;
            assert_eq!(self.seen.range(unsent).next(), None, "invented in {}", self.name);
        }
    }
}

fn declare_reader(wire: &mut Wire, index: u64) -> Reader {
    let (name, sources) = (format!("q{index}"), [index % PUBLISHERS, (index + 1) % PUBLISHERS]);
    wire.declare(&name);
    for source in sources {
        let routing_key = source.to_string().into();
        wire.call::<queue::BindOk>(1, queue::Bind { routing_key, ..bind(&name, "amq.direct") });
    }
    Reader { name, sources, ..Reader::default() }
}

#[test]
fn rounds_of_kills_lose_nothing_that_was_confirmed() {
    let rounds = env::var("LEVERET_KILL_ROUNDS").map_or(5, |count| count.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(rounds);
    let (mut broker, mut shards) = (Broker::with(&["--shards", "1"]), 1);
    let mut wire = Wire::open(&broker);
    let mut readers: Vec<_> = (0..QUEUES).map(|index| declare_reader(&mut wire, index)).collect();
    let publisher = |id| Publisher { id, next: id << COUNT_BITS, confirmed: Vec::new() };
    let mut publishers: Vec<_> = (0..PUBLISHERS).map(publisher).collect();

    for _ in 0..rounds {
        let (confirms, goal) = (&AtomicU64::new(0), rng.u64(1..4000));
        thread::scope(|scope| {
            // The others build a backlog.
            for reader in readers.iter_mut().filter(|_| rng.u8(..3) > 0) {
                let mut wire = Wire::open(&broker);
                wire.prefetch(200);
                scope.spawn(move || reader.run(wire));
            }
            for publisher in &mut publishers {
                let mut wire = Wire::open(&broker);
                wire.select_confirms(1);
                scope.spawn(move || publisher.run(wire, confirms));
            }
            poll("confirms", || (confirms.load(Ordering::Relaxed) >= goal).then_some(()));
            broker.kill();
        });
        shards = 1 + (shards + rng.u64(..5)) % 6;
        broker.restart(&["--shards", &shards.to_string()]);
        readers.iter_mut().for_each(|reader| reader.latest = Default::default());
    }
    let mut wire = Wire::open(&broker);
    readers.iter_mut().for_each(|reader| reader.check_the_rest(&mut wire, &publishers));
    let confirmed: usize = publishers.iter().map(|publisher| publisher.confirmed.len()).sum();
    println!("{rounds} rounds, {confirmed} messages confirmed");
}
