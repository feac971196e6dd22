//! Which consumer gets a message: priorities, a single active one, and a prefetch that changes.

use amq_protocol::protocol::{basic, connection, queue};

use crate::support::encode::*;
use crate::support::*;

under_each_ordeal!(a_single_active_consumer_hands_over_in_order);

fn consumer(trial: &Trial, priority: i32, prefetch: u16) -> Wire {
    let mut wire = Wire::open(&trial.broker);
    wire.prefetch(prefetch);
    let arguments = table([("x-priority", priority.into())]);
    wire.call::<basic::ConsumeOk>(1, basic::Consume { arguments, ..consume("q") });
    wire
}

fn a_single_active_consumer_hands_over_in_order(trial: &mut Trial) {
    trial.queue("q", [("x-single-active-consumer", true.into())]);
    trial.put("q", 0..MANY);
    trial.interrupt();
    let mut first = consumer(trial, 0, 10);
    let [mut second, mut third] = [0, 0].map(|priority| consumer(trial, priority, 0));
    first.expect_numbers(0..10);
    first.send(1, ack_up_to(5));
    first.expect_numbers(10..15);
    second.expect_silence();
    first.close();
    second.expect_numbers(5..MANY);
    third.expect_silence();
}

#[test]
fn the_next_active_consumer_is_the_one_with_the_highest_priority() {
    let trial = &mut Trial::start();
    trial.queue("q", [("x-single-active-consumer", true.into())]);
    let [mut first, mut low, mut high] = [0, 1, 5].map(|priority| consumer(trial, priority, 0));
    trial.put("q", 0..1);
    first.expect_numbers([0]);
    first.close();
    high.expect_numbers([0]);
    low.expect_silence();
}

#[test]
fn a_lower_priority_gets_only_what_the_higher_has_no_room_for() {
    let trial = &mut Trial::start();
    trial.declare("q");
    let mut low = consumer(trial, -1, 0);
    let [mut one, mut other] = [3, 3].map(|priority| consumer(trial, priority, 2));
    trial.put("q", 0..6);
    one.expect_numbers([0, 2]);
    other.expect_numbers([1, 3]);
    low.expect_numbers(4..6);
    other.send(1, ack(1));
    other.depth("q");
    trial.put("q", 6..8);
    other.expect_numbers([6]);
    low.expect_numbers([7]);
}

fn connect_as(product: &str, trial: &Trial) -> Wire {
    let (mut wire, _) = Wire::greet(trial.broker.amqp);
    let client_properties = table([("product", string(product))]);
    wire.call::<connection::Tune>(0, connection::StartOk { client_properties, ..guest() });
    wire.send(0, connection::TuneOk { channel_max: 1, frame_max: 4096, heartbeat: 0 });
    wire.call::<connection::OpenOk>(0, open("/"));
    wire.open_channel(1);
    wire
}

#[test]
fn only_py_amqp_changes_the_prefetch_of_a_running_consumer() {
    let trial = &mut Trial::start();
    for (product, depths) in [("py-amqp", [7, 7]), ("other", [9, 8])] {
        trial.declare(product);
        trial.put(product, 0..10);
        let mut wire = connect_as(product, trial);
        wire.prefetch(1);
        wire.consume(product);
        wire.send(1, basic::Qos { prefetch_count: 3, global: false });
        wire.expect_among_deliveries::<basic::QosOk>();
        assert_eq!(trial.depth(product), depths[0]);

        wire.send(1, basic::Qos { prefetch_count: 2, global: false });
        wire.expect_among_deliveries::<basic::QosOk>();
        wire.send(1, ack(1));
        wire.send(1, passive_queue(product));
        let status: queue::DeclareOk = wire.expect_among_deliveries();
        assert_eq!(u64::from(status.message_count), depths[1]);
    }
}
