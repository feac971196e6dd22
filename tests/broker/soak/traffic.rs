//! Steady flows of messages. Each round awaits all that was confirmed, once, in every queue.

use std::collections::HashMap;

use amq_protocol::protocol::{basic, exchange, queue};
use lapin::BasicProperties;
use lapin::types::FieldTable;

use super::Load;
use crate::amqp10::client::{self, Client10};
use crate::support::encode::*;
use crate::support::*;

/// Consumers drop their sockets so often, in rounds.
const SPELL: u64 = 15;

#[derive(Clone, Copy)]
struct Flow {
    name: &'static str,
    /// Where each message must arrive.
    queues: &'static [&'static str],
    batch: u64,
    body_bytes: usize,
    message: fn(u64) -> (basic::Publish, BasicProperties),
}

const FLOWS: [Flow; 7] = [
    Flow {
        name: "persistent",
        queues: &["work"],
        batch: 60,
        body_bytes: 2000,
        message: |_| (to_queue("work"), persistent()),
    },
    Flow {
        name: "large",
        queues: &["large"],
        batch: 1,
        body_bytes: 200_000,
        message: |_| (to_queue("large"), persistent()),
    },
    Flow {
        name: "transient fan-out",
        queues: &["fan 0", "fan 1", "fan 2"],
        batch: 15,
        body_bytes: 100,
        message: |_| (to_exchange("amq.fanout", ""), plain()),
    },
    Flow {
        name: "topics, with deduplication",
        queues: &["topics"],
        batch: 40,
        body_bytes: 100,
        message: |number| {
            let to = to_exchange("amq.topic", &format!("steady.{number}.{}", number % 7));
            (to, persistent().with_message_id(number.to_string().into()))
        },
    },
    Flow {
        name: "expiry and dead-lettering",
        queues: &["dead"],
        batch: 20,
        body_bytes: 500,
        message: |number| {
            (to_queue("mortal"), expiring(number as i32 % 80).with_delivery_mode(mode(number)))
        },
    },
    Flow {
        name: "priorities",
        queues: &["ranked"],
        batch: 20,
        body_bytes: 500,
        message: |number| (to_queue("ranked"), persistent().with_priority(number as u8 % 6)),
    },
    Flow {
        name: "delay",
        queues: &["due"],
        batch: 20,
        body_bytes: 500,
        message: |number| {
            let delayed = with_header("x-delay", (number as i32 % 80).into());
            (to_exchange("later", ""), delayed.with_delivery_mode(mode(number)))
        },
    },
];

pub fn loads(broker: &Broker) -> Vec<Load<'_>> {
    declare(&mut Wire::open(broker));
    let flows = FLOWS.into_iter().map(|flow| flow.load(broker));
    flows.chain([backlog(broker), across_protocols(broker)]).collect()
}

fn declare(wire: &mut Wire) {
    let plain_queues = ["work", "large", "fan 0", "fan 1", "fan 2", "dead", "due", "backlog"];
    plain_queues.iter().chain(&["from 1.0", "to 1.0"]).for_each(|queue| wire.declare(queue));
    for (queue, argument, value) in
        [("topics", "x-deduplication-window", 1000), ("ranked", "x-max-priority", 5)]
    {
        let arguments = table([(argument, value.into())]);
        wire.call::<queue::DeclareOk>(1, queue::Declare { arguments, ..durable_queue(queue) });
    }
    wire.call::<queue::DeclareOk>(1, dying_into("dead", "mortal", FieldTable::default()));
    let arguments = table([("x-delayed-type", string("direct"))]);
    let later = new_exchange("later", "x-delayed-message");
    wire.call::<exchange::DeclareOk>(1, exchange::Declare { durable: true, arguments, ..later });
    wire.bind("due", "later");
    ["fan 0", "fan 1", "fan 2"].iter().for_each(|queue| wire.bind(queue, "amq.fanout"));
    let topics = queue::Bind { routing_key: "steady.#".into(), ..bind("topics", "amq.topic") };
    wire.call::<queue::BindOk>(1, topics);
}

fn persistent() -> BasicProperties {
    plain().with_delivery_mode(2)
}

fn mode(number: u64) -> u8 {
    1 + number as u8 % 2
}

impl Flow {
    fn load(self, broker: &Broker) -> Load<'_> {
        let (mut publisher, mut consumer) = (Wire::open(broker), self.consumer(broker));
        publisher.select_confirms(1);
        Load::new(self.name, 400, move |round| {
            let numbers = round * self.batch..(round + 1) * self.batch;
            let one = |number| {
                let (to, properties) = (self.message)(number);
                message(1, to, &encoded(&properties), &padded(number, self.body_bytes))
            };
            publisher.write(&numbers.clone().map(one).collect::<Vec<_>>().concat());
            publisher.expect_confirms(1, numbers.start + 1..numbers.end + 1);
            if round % SPELL == 1 {
                consumer = self.consumer(broker);
            }
            let mut missing: HashMap<_, _> = numbers.map(|it| (it, self.queues.to_vec())).collect();
            for _ in 0..self.batch * self.queues.len() as u64 {
                let (basic::Deliver { consumer_tag, .. }, number) = consumer.delivery();
                let queues = missing.get_mut(&number).expect("a message of this round");
                let at = queues.iter().position(|queue| *queue == consumer_tag.as_str());
                queues.swap_remove(at.expect("it comes once from each queue"));
            }
            consumer.send(1, ack_up_to(0));
            consumer.sync();
        })
    }

    /// It starts to consume without waiting, as deliveries may come between the answers.
    fn consumer(self, broker: &Broker) -> Wire {
        let mut wire = Wire::open(broker);
        for queue in self.queues {
            wire.send(1, basic::Consume { nowait: true, ..consume(queue) });
        }
        wire
    }
}

/// A queue that is long enough to lie on disk, and whose first message is never acknowledged.
fn backlog(broker: &Broker) -> Load<'_> {
    const LENGTH: u64 = 3000;
    const BATCH: u64 = 10;
    let mut wire = Wire::open(broker);
    wire.fill_with(to_queue("backlog"), 0..1 + LENGTH, PERSISTENT, 2000);
    let take = |wire: &mut Wire, number| {
        wire.send(1, basic::Get { no_ack: false, ..get("backlog") });
        let incoming = wire.next();
        assert_eq!(incoming.number(), number);
        incoming.method::<basic::GetOk>().delivery_tag
    };
    take(&mut wire, 0);
    Load::new("backlog", 400, move |round| {
        let first = 1 + round * BATCH;
        let fresh = first + LENGTH..first + LENGTH + BATCH;
        wire.fill_with(to_queue("backlog"), fresh, PERSISTENT, 2000);
        for number in first..first + BATCH {
            let tag = take(&mut wire, number);
            wire.send(1, ack(tag));
        }
    })
}

/// From AMQP 1.0 to 0-9-1, and back.
fn across_protocols(broker: &Broker) -> Load<'_> {
    const BATCH: u64 = 5;
    let (mut client, mut wire) = (Client10::connect(broker), Wire::open(broker));
    let mut outbox = client.sender("/queues/from%201.0");
    let mut inbox = client.receiver("/queues/to%201.0");
    Load::new("across the protocols", 400, move |round| {
        let _stays_open = &client;
        let numbers = round * BATCH..(round + 1) * BATCH;
        wire.fill(to_queue("to 1.0"), numbers.clone());
        for number in numbers.clone() {
            assert_eq!(client::text(&inbox.take()), number.to_string());
            assert_eq!(outbox.send(client::durable(&number.to_string())), "accepted");
        }
        assert_eq!(wire.drain("from 1.0"), Vec::from_iter(numbers));
    })
}
