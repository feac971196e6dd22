//! Races that need an exact order of steps, or a clock that jumps.

use std::assert_matches;
use std::sync::Arc;

use amq_protocol::protocol::{AMQPClass, basic, channel, queue};
use amq_protocol::types::{AMQPValue, FieldTable};
use fastrand::Rng;
use leveret_shards::command::{Command, Mark, Outcome, Reply};
use leveret_shards::ids::{ShardId, VhostId};

use crate::amqp091::{handshake, take_method};
use crate::broker::Broker;
use crate::encode::{self, Method, durable_queue, string, table};

/// Three shards, and one client on the first, with channel 1 open. Its first queue is there too.
struct Scene(Broker);

impl Scene {
    fn new(memory_budget_bytes: usize) -> Self {
        let mut this = Self(Broker::open(3, memory_budget_bytes, Rng::with_seed(0)));
        this.0.accept(0);
        this.0.sockets[0].to_broker = handshake();
        this.call(channel::Open {});
        this
    }

    /// With a queue `q` that has one message.
    fn with_queue(arguments: FieldTable) -> Self {
        let mut this = Self::new(1 << 20);
        this.fill("q", arguments);
        this
    }

    fn fill(&mut self, name: &str, arguments: FieldTable) {
        self.call(queue::Declare { arguments, ..durable_queue(name) });
        self.0.sockets[0].to_broker.extend(encode::numbered(1, &encode::to_queue(name), 0..1));
        self.rest();
    }

    fn send(&mut self, method: impl Method) {
        self.0.sockets[0].to_broker.extend(encode::method(1, method));
    }

    fn call(&mut self, method: impl Method) -> Vec<AMQPClass> {
        self.send(method);
        self.rest()
    }

    /// Returns what the client has got by the time that nothing happens any more.
    fn rest(&mut self) -> Vec<AMQPClass> {
        (0..50).for_each(|_| self.0.round());
        let bytes = std::mem::take(&mut self.0.sockets[0].to_client);
        let mut input = &bytes[..];
        std::iter::from_fn(|| take_method(&mut input)).map(|(_, method, _)| method).collect()
    }

    fn pass_seconds(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.0.now_ms += 1000;
            self.rest();
        }
    }

    fn command(&mut self, command: Command) {
        assert!(self.0.command(0, "q", command));
    }

    /// The move gets as far as the disk, which then takes a minute.
    fn move_slowly(&mut self, meanwhile: impl Method) -> Vec<AMQPClass> {
        self.command(Command::Relocate(ShardId(1)));
        (0..30).for_each(|at| self.0.turn(at % 3));
        assert!(self.0.shards[0].is_holding_mail());
        self.send(meanwhile);
        self.0.turn(0);
        self.0.now_ms += 60_000;
        let methods = self.rest();
        assert_matches!(self.0.replies[..], [Reply::Done]);
        methods
    }
}

fn to_dead() -> [(&'static str, AMQPValue); 2] {
    [("x-dead-letter-exchange", string("")), ("x-dead-letter-routing-key", string("dead"))]
}

fn has<M: Method>(methods: &[AMQPClass]) -> bool {
    methods.iter().any(|method| M::find(method).is_some())
}

#[test]
fn a_queue_does_not_expire_while_a_move_keeps_its_users_waiting() {
    let mut scene = Scene::with_queue(table([("x-expires", 10_000.into())]));
    assert!(has::<basic::GetOk>(&scene.move_slowly(encode::get("q"))));
}

#[test]
fn a_queue_does_not_expire_while_a_hold_keeps_its_users_waiting() {
    let mut scene = Scene::with_queue(table([("x-expires", 1000.into())]));
    scene.command(Command::Browse { from: Mark::START, hold: true });
    scene.call(encode::get("q"));
    scene.pass_seconds(2);
    scene.command(Command::Remove(Vec::new()));
    assert!(has::<basic::GetOk>(&scene.rest()));
    assert!(scene.0.topology.queue(VhostId(0), "q").is_some());
}

#[test]
fn a_delivery_does_not_time_out_while_a_move_holds_back_its_ack() {
    let timeout = || table([("x-consumer-timeout", AMQPValue::from(10_000))]);
    for (of_queue, arguments) in [(timeout(), table([])), (table([]), timeout())] {
        let mut scene = Scene::with_queue(of_queue);
        let consume = basic::Consume { arguments, ..encode::consume("q") };
        assert!(has::<basic::Deliver>(&scene.call(consume)));
        assert!(!has::<basic::Deliver>(&scene.move_slowly(encode::ack(1))));
    }
}

#[test]
fn a_queue_does_not_overtake_its_own_notices_by_moving() {
    let mut scene = Scene::with_queue(table([]));
    scene.command(Command::Relocate(ShardId(1)));
    scene.rest();
    // The consume leaves just before its shard hears of the move, and its answer is slow.
    scene.command(Command::Relocate(ShardId(2)));
    (0..2).for_each(|at| scene.0.turn(at));
    scene.send(encode::consume("q"));
    for stalled_lanes in [vec![(1, 0)], Vec::new()] {
        scene.0.stalled_lanes = stalled_lanes;
        scene.0.turn(0);
    }
    scene.0.stalled_lanes = vec![(1, 0)];
    assert!(scene.rest().is_empty());
    scene.0.stalled_lanes.clear();
    let methods = scene.rest();
    assert!(has::<basic::ConsumeOk>(&methods[..1]) && has::<basic::Deliver>(&methods));
}

#[test]
fn a_connection_does_not_overtake_its_own_ack_by_moving() {
    let mut scene = Scene::with_queue(table([]));
    scene.command(Command::Relocate(ShardId(1)));
    scene.rest();
    assert!(has::<basic::GetOk>(&scene.call(basic::Get { no_ack: false, ..encode::get("q") })));
    scene.0.stalled_lanes = vec![(0, 1)];
    scene.call(encode::ack(1));
    scene.0.visit(0, |connection, shard| connection.begin_move(ShardId(2), shard));
    // Its slot is free, so the next get takes the same one.
    scene.0.sockets[0].to_broker.extend(encode::numbered(1, &encode::to_queue("q"), 1..2));
    scene.call(basic::Get { no_ack: false, ..encode::get("q") });
    scene.0.stalled_lanes.clear();
    scene.rest();
    scene.call(basic::Recover { requeue: true });
    assert!(has::<basic::GetOk>(&scene.call(encode::get("q"))));
    assert!(has::<basic::GetEmpty>(&scene.call(encode::get("q"))));
    assert_eq!(scene.0.connection_moves, 1);
}

#[test]
fn a_stop_does_not_wait_for_the_end_of_a_hold() {
    let mut scene = Scene::with_queue(table([]));
    scene.command(Command::Browse { from: Mark::START, hold: true });
    assert!(scene.call(encode::get("q")).is_empty());
    scene.0.begin_stop();
    scene.0.sockets[0].is_dropped = true;
    scene.rest();
    assert!(scene.0.sockets[0].is_forgotten());
}

#[test]
fn no_queue_stands_still_for_a_disk_that_is_full() {
    let mut scene = Scene::with_queue(table([]));
    scene.0.disk.set_capacity(scene.0.disk.used_bytes());
    let large = encode::message(1, encode::to_queue("q"), encode::PERSISTENT, &[0; 1 << 20]);
    scene.0.sockets[0].to_broker.extend(large);
    scene.pass_seconds(10);
    assert!(scene.0.shards[0].is_disk_nearly_full());
    scene.command(Command::Relocate(ShardId(1)));
    scene.rest();
    assert!(has::<basic::GetOk>(&scene.call(encode::get("q"))));
    assert_matches!(scene.0.replies[..], [Reply::Refused(_)]);
}

#[test]
fn a_connection_that_is_closed_as_it_moves_takes_its_exclusive_queues_along() {
    let mut scene = Scene::new(1 << 20);
    scene.call(queue::Declare { exclusive: true, ..durable_queue("q") });
    scene.call(channel::Close::default());
    scene.0.visit(0, |connection, shard| {
        connection.begin_move(ShardId(1), shard);
        connection.force_close("by an operator", shard);
    });
    scene.rest();
    assert!(scene.0.topology.queues().is_empty());
}

#[test]
fn a_queue_that_is_deleted_first_reads_back_what_was_rejected_with_annotations() {
    let mut scene = Scene::new(0);
    scene.fill("q", table(to_dead()));
    scene.call(durable_queue("dead"));
    scene.command(Command::Get { slot: 0, number: 0, no_ack: false });
    scene.pass_seconds(3);
    assert_eq!(scene.0.shards[0].resident_bytes(), 0);
    let (annotations, outcome) = (Arc::default(), Outcome::Reject);
    scene.command(Command::Annotate { slot: 0, number: 0, annotations, outcome });
    scene.command(Command::Delete { if_unused: false, if_empty: false });
    scene.rest();
    assert!(has::<basic::GetOk>(&scene.call(encode::get("dead"))));
}

#[test]
fn dead_letters_that_wait_for_a_full_target_are_not_read_again_and_again() {
    let mut scene = Scene::new(0);
    let full = ("x-max-length", AMQPValue::from(0));
    scene.fill("dead", table([full.clone(), ("x-overflow", string("reject-publish"))]));
    let [exchange, key] = to_dead();
    scene.fill("q", table([full, exchange, key]));
    // More than travel at once.
    let message = encode::message(1, encode::to_queue("q"), encode::PERSISTENT, &[0; 100_000]);
    scene.0.sockets[0].to_broker.extend(message.repeat(50));
    scene.pass_seconds(20);
    let before = scene.0.activity;
    scene.pass_seconds(10);
    assert_eq!(scene.0.activity, before);
}

impl Scene {
    fn with_reply_consumer() -> Self {
        let mut this = Self::new(1 << 20);
        this.call(basic::Consume { no_ack: true, ..encode::consume("amq.rabbitmq.reply-to") });
        this
    }

    fn begin_move(&mut self) {
        self.0.visit(0, |connection, shard| connection.begin_move(ShardId(1), shard));
    }
}

#[test]
fn a_closing_channel_that_had_a_reply_consumer_moves_with_its_connection() {
    let mut scene = Scene::with_reply_consumer();
    assert!(has::<channel::Close>(&scene.call(encode::passive_queue("absent"))));
    scene.begin_move();
    scene.call(channel::CloseOk {});
    assert!(has::<channel::OpenOk>(&scene.call(channel::Open {})));
}

#[test]
fn a_message_that_is_half_sent_as_a_reply_consumer_moves_may_fail_at_any_time() {
    for rounds in 0..12 {
        let mut scene = Scene::with_reply_consumer();
        let to = encode::to_exchange("absent", "");
        let message = encode::message(1, to, &[0, 0], &[0; 8000]);
        scene.0.sockets[0].to_broker.extend(&message[..4000]);
        scene.rest();
        scene.begin_move();
        (0..rounds).for_each(|_| scene.0.round());
        scene.0.sockets[0].to_broker.extend(&message[4000..]);
        let mut methods = scene.rest();
        scene.0.now_ms += 1000;
        methods.extend(scene.rest());
        assert!(has::<channel::Close>(&methods), "after {rounds} rounds");
    }
}

#[test]
fn a_publisher_of_transient_messages_waits_for_the_disk_that_they_are_paged_out_to() {
    let mut scene = Scene::new(1 << 20);
    scene.call(durable_queue("q"));
    let message = encode::message(1, encode::to_queue("q"), encode::NO_PROPERTIES, &[0; 100_000]);
    for _ in 0..200 {
        scene.0.sockets[0].to_broker.extend(&message);
        (0..20).for_each(|_| scene.0.turn(0));
    }
    let unread_bytes = scene.0.sockets[0].to_broker.len();
    assert!(unread_bytes > 4 << 20, "only {unread_bytes} bytes wait in the socket");

    (0..20).for_each(|_| drop(scene.rest()));
    let methods = scene.call(durable_queue("q"));
    assert_eq!(queue::DeclareOk::find(&methods[0]).unwrap().message_count, 200);
}

#[test]
fn a_requeued_message_that_is_paged_out_behind_another_still_expires_in_time() {
    let mut scene = Scene::with_queue(table([]));
    let publish = |scene: &mut Scene, properties: &[u8], body: &[u8]| {
        let message = encode::message(1, encode::to_queue("q"), properties, body);
        scene.0.sockets[0].to_broker.extend(message);
        (0..10).for_each(|_| drop(scene.rest()));
    };
    let hold = || basic::Get { no_ack: false, ..encode::get("q") };
    scene.call(hold());
    publish(&mut scene, b"\x01\x00\x06100000", b"expires");
    scene.call(hold());
    publish(&mut scene, encode::NO_PROPERTIES, &[0; 100_000]);
    scene.call(basic::Nack { delivery_tag: 2, multiple: true, requeue: true });
    scene.pass_seconds(2);
    assert!(scene.0.shards[0].resident_bytes() > 100_000);
    scene.0.shards[0].set_frugal(true);
    scene.pass_seconds(1);
    for count in [3, 2] {
        let answers = scene.call(encode::passive_queue("q"));
        assert_eq!(queue::DeclareOk::find(&answers[0]).unwrap().message_count, count);
        scene.pass_seconds(100);
    }
}
