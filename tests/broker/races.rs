//! Seeded clients pipeline requests at random, so that errors, closes, deletions and connection
//! moves cross. They only ever give messages back, so the queues must end as they began.

use std::thread;

use amq_protocol::protocol::{basic, channel, exchange, queue, tx};
use fastrand::Rng;

use crate::support::encode::*;
use crate::support::*;

const MESSAGES: u64 = 40;
const CHANNELS: u16 = 4;
/// A queue that comes and goes.
const FLEETING: &str = "fleeting";

#[test]
fn random_requests_are_all_answered_and_strand_no_message() {
    let Spread { mut publisher, mut broker, .. } = Spread::on(Broker::start());
    publisher.fill(to_exchange("amq.fanout", ""), 0..MESSAGES);
    thread::scope(|scope| {
        for seed in 0..4 {
            let (broker, mut random) = (&broker, Rng::with_seed(seed));
            scope.spawn(move || (0..60).for_each(|_| visit(broker, &mut random)));
        }
    });
    for queue in Spread::QUEUES {
        publisher.consume(queue);
        let mut numbers = Vec::from_iter((0..MESSAGES).map(|_| publisher.delivery().1));
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..MESSAGES));
        assert_eq!(publisher.depth(queue), 0);
    }
    drop(publisher);
    broker.stop();
}

/// One connection's life.
fn visit(broker: &Broker, random: &mut Rng) {
    let mut wire = Wire::open(broker);
    (2..=CHANNELS).for_each(|number| wire.open_channel(number));
    let (mut live, mut failed) = (Vec::from_iter(1..=CHANNELS), Vec::new());
    for _ in 0..random.usize(1..8) {
        let mut bytes = requests(&live, random);
        for &number in &live {
            bytes.extend(method(number, passive_exchange("amq.direct")));
        }
        wire.write(&bytes);
        for _ in 0..live.len() {
            failed.extend(await_last_answer(&mut wire));
        }
        live.retain(|number| !failed.contains(number));
        if let Some(number) = failed.pop_if(|_| random.bool()) {
            wire.write(
                &[method(number, channel::CloseOk {}), method(number, channel::Open {})].concat(),
            );
            live.push(number);
        }
    }
    // It leaves in the middle of things, with or without a connection error.
    let error = if random.bool() { method(0, open("/")) } else { Vec::new() };
    wire.write(&[requests(&live, random), error, requests(&live, random)].concat());
}

/// Reads until a channel has answered all its requests. Returns its number if it failed instead.
fn await_last_answer(wire: &mut Wire) -> Option<u16> {
    loop {
        let incoming = wire.next();
        assert_ne!(incoming.channel, 0, "{:?}", incoming.method);
        if incoming.find::<channel::Close>().is_some() {
            return Some(incoming.channel);
        } else if incoming.find::<exchange::DeclareOk>().is_some() {
            return None;
        }
    }
}

fn requests(channels: &[u16], random: &mut Rng) -> Vec<u8> {
    let count = random.usize(..=8 * channels.len());
    (0..count).flat_map(|_| request(channels[random.usize(..channels.len())], random)).collect()
}

fn request(number: u16, random: &mut Rng) -> Vec<u8> {
    let queue = Spread::QUEUES.get(random.usize(..5)).copied().unwrap_or(FLEETING);
    let tag = random.u8(..4).to_string();
    let give_back = |delivery_tag| basic::Nack { delivery_tag, multiple: true, requeue: true };
    match random.u8(..20) {
        0..4 => {
            let consume = basic::Consume { consumer_tag: tag.as_str().into(), ..consume(queue) };
            [method(number, cancel(&tag)), method(number, consume)].concat()
        }
        4 => method(number, cancel(&tag)),
        5..7 => method(number, basic::Get { no_ack: false, ..get(queue) }),
        7..10 => method(
            number,
            basic::Qos { prefetch_count: random.u16(..3), global: random.u8(..4) > 0 },
        ),
        10..13 => method(number, give_back(0)),
        13 => method(number, give_back(random.u64(1..5))),
        14 => numbered(number, &to_queue(FLEETING), 0..random.u64(..150)),
        15..17 => method(
            number,
            queue::Declare { auto_delete: true, durable: false, ..durable_queue(FLEETING) },
        ),
        17 => method(number, delete_queue(FLEETING)),
        18 => [method(number, tx::Select {}), method(number, tx::Commit {})].concat(),
        _ => method(number, basic::Recover { requeue: true }),
    }
}
