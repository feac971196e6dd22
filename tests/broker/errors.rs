//! Refused methods get RabbitMQ's reply code, class and method ids, and the start of its text.

use amq_protocol::protocol::{basic, channel, confirm, connection, exchange, queue, tx};

use crate::support::encode::*;
use crate::support::*;

/// A broker that holds the exchanges `x` (direct) and `internal`, the queue `q` with one message,
/// and another connection's queues: `mine`, which is exclusive, and `used`, which it consumes alone.
struct Scene {
    owner: Wire,
    broker: Broker,
}

impl Scene {
    fn start() -> Self {
        let broker = Broker::start();
        let mut owner = Wire::open(&broker);
        let internal = exchange::Declare { internal: true, ..new_exchange("internal", "fanout") };
        owner.call::<exchange::DeclareOk>(1, internal);
        owner.call::<exchange::DeclareOk>(1, new_exchange("x", "direct"));
        owner.declare("q");
        owner.bind("q", "x");
        owner.fill(to_queue("q"), 0..1);
        let mine = queue::Declare { exclusive: true, durable: false, ..durable_queue("mine") };
        owner.call::<queue::DeclareOk>(1, mine);
        owner.declare("used");
        owner.call::<basic::ConsumeOk>(1, basic::Consume { exclusive: true, ..consume("used") });
        Self { owner, broker }
    }

    /// Sends `bytes` on a new connection, and passes over the replies that come before a close.
    #[track_caller]
    fn provoke<Close: Method>(&self, bytes: &[u8]) -> (Wire, Close) {
        let mut wire = Wire::open(&self.broker);
        wire.write(bytes);
        loop {
            let next = wire.next();
            if next.find::<channel::Close>().is_some() || next.channel == 0 {
                return (wire, next.method());
            }
        }
    }

    #[track_caller]
    fn refuses(&self, request: impl Method, code: u16, text: &str) {
        let bytes = method(1, request);
        self.closes_channel(&bytes, code, ids(&bytes), text);
    }

    #[track_caller]
    fn closes_channel(&self, bytes: &[u8], code: u16, ids: (u16, u16), text: &str) {
        let (mut wire, close) = self.provoke::<channel::Close>(bytes);
        assert_eq!((close.reply_code, (close.class_id, close.method_id)), (code, ids), "{close:?}");
        assert!(close.reply_text.as_str().starts_with(text), "{close:?} lacks {text:?}");
        wire.send(1, channel::CloseOk {});
        wire.open_channel(1);
        wire.close();
    }

    #[track_caller]
    fn closes_connection(&mut self, bytes: &[u8], code: u16, ids: (u16, u16), text: &str) {
        let (mut wire, close) = self.provoke::<connection::Close>(bytes);
        assert_eq!((close.reply_code, (close.class_id, close.method_id)), (code, ids), "{close:?}");
        let said = close.reply_text.as_str();
        assert!(said.starts_with(text) && !said.ends_with("- "), "{close:?} lacks {text:?}");
        wire.send(0, connection::CloseOk {});
        wire.expect_hang_up();
        assert_eq!(self.owner.depth("q"), 1);
    }
}

/// The class and method ids in a method frame.
fn ids(frame: &[u8]) -> (u16, u16) {
    (u16::from_be_bytes([frame[7], frame[8]]), u16::from_be_bytes([frame[9], frame[10]]))
}

fn link(source: &str, destination: &str) -> exchange::Bind {
    exchange::Bind { source: source.into(), destination: destination.into(), ..Default::default() }
}

#[test]
fn a_missing_queue_gets_404() {
    let (scene, text) = (Scene::start(), "NOT_FOUND - no queue 'absent' in vhost '/'");
    scene.refuses(passive_queue("absent"), 404, text);
    scene.refuses(bind("absent", "x"), 404, text);
    scene.refuses(queue::Bind { nowait: true, ..bind("absent", "x") }, 404, text);
    scene.refuses(purge("absent"), 404, text);
    scene.refuses(get("absent"), 404, text);
    scene.refuses(consume("absent"), 404, text);
    scene.refuses(get(""), 404, "NOT_FOUND - no previously declared queue");
}

#[test]
fn a_missing_exchange_gets_404() {
    let (scene, text) = (Scene::start(), "NOT_FOUND - no exchange 'absent' in vhost '/'");
    scene.refuses(passive_exchange("absent"), 404, text);
    scene.refuses(bind("q", "absent"), 404, text);
    scene.refuses(link("absent", "x"), 404, text);
    scene.refuses(link("x", "absent"), 404, text);
    scene.closes_channel(&numbered(1, &to_exchange("absent", ""), 0..1), 404, (60, 40), text);
}

#[test]
fn a_long_name_is_cut_to_fit_the_reply_text() {
    let scene = Scene::start();
    for name in ["ü".repeat(127), "ü".repeat(127).replacen('ü', "üa", 1)] {
        scene.refuses(passive_queue(&name), 404, "NOT_FOUND - no queue 'ü");
    }
}

#[test]
fn reserved_names_get_403() {
    let scene = Scene::start();
    let reserved =
        |kind| format!("ACCESS_REFUSED - {kind} name 'amq.new' contains reserved prefix");
    scene.refuses(durable_queue("amq.new"), 403, &reserved("queue"));
    scene.refuses(new_exchange("amq.new", "direct"), 403, &reserved("exchange"));
    let text = "ACCESS_REFUSED - deletion of system exchange 'amq.direct'";
    scene.refuses(delete_exchange("amq.direct"), 403, text);

    let text = "ACCESS_REFUSED - operation not permitted on the default exchange";
    scene.refuses(new_exchange("", "direct"), 403, text);
    scene.refuses(delete_exchange(""), 403, text);
    scene.refuses(bind("q", ""), 403, text);
    scene.refuses(queue::Unbind { queue: "q".into(), ..Default::default() }, 403, text);
    scene.refuses(link("", "x"), 403, text);
    scene.refuses(link("x", ""), 403, text);
}

#[test]
fn internal_exchanges_and_exclusive_consumers_get_403() {
    let scene = Scene::start();
    let text = "ACCESS_REFUSED - cannot publish to internal exchange 'internal' in vhost '/'";
    scene.closes_channel(&numbered(1, &to_exchange("internal", ""), 0..1), 403, (60, 40), text);
    let text = "ACCESS_REFUSED - queue 'used' in vhost '/' in exclusive use";
    scene.refuses(consume("used"), 403, text);
}

#[test]
fn anothers_exclusive_queue_gets_405() {
    let scene = Scene::start();
    let text = "RESOURCE_LOCKED - cannot obtain exclusive access to locked queue 'mine'";
    scene.refuses(passive_queue("mine"), 405, text);
    scene.refuses(durable_queue("mine"), 405, text);
    scene.refuses(bind("mine", "x"), 405, text);
    scene.refuses(purge("mine"), 405, text);
    scene.refuses(delete_queue("mine"), 405, text);
    scene.refuses(get("mine"), 405, text);
    scene.refuses(consume("mine"), 405, text);
    let claim = queue::Declare { exclusive: true, ..durable_queue("q") };
    scene.refuses(claim, 405, "RESOURCE_LOCKED - ");
}

#[test]
fn a_different_redeclare_gets_406() {
    let scene = Scene::start();
    let text = |field, of| format!("PRECONDITION_FAILED - inequivalent arg '{field}' for {of}");
    let (q, of) = (|| durable_queue("q"), "queue 'q' in vhost '/': received ");
    scene.refuses(queue::Declare { durable: false, ..q() }, 406, &text("durable", of));
    scene.refuses(queue::Declare { auto_delete: true, ..q() }, 406, &text("auto_delete", of));

    let (x, of) = (|| new_exchange("x", "direct"), "exchange 'x' in vhost '/': received ");
    scene.refuses(new_exchange("x", "topic"), 406, &text("type", of));
    scene.refuses(exchange::Declare { durable: true, ..x() }, 406, &text("durable", of));
    scene.refuses(exchange::Declare { auto_delete: true, ..x() }, 406, &text("auto_delete", of));
    scene.refuses(exchange::Declare { internal: true, ..x() }, 406, &text("internal", of));
}

#[test]
fn a_conditional_delete_that_does_not_hold_gets_406() {
    let scene = Scene::start();
    let text = "PRECONDITION_FAILED - queue 'q' in vhost '/' not empty";
    scene.refuses(queue::Delete { if_empty: true, ..delete_queue("q") }, 406, text);
    let text = "PRECONDITION_FAILED - queue 'used' in vhost '/' in use";
    scene.refuses(queue::Delete { if_unused: true, ..delete_queue("used") }, 406, text);
    let text = "PRECONDITION_FAILED - exchange 'x' in vhost '/' in use";
    scene.refuses(exchange::Delete { if_unused: true, ..delete_exchange("x") }, 406, text);
}

#[test]
fn bad_values_get_406() {
    let scene = Scene::start();
    let text = "PRECONDITION_FAILED - unknown exchange type 'odd'";
    scene.refuses(new_exchange("new", "odd"), 406, text);
    scene.refuses(new_exchange("", "odd"), 406, text);
    let arguments = table([("x-match", string("most"))]);
    let text = "PRECONDITION_FAILED - Invalid x-match field value";
    scene.refuses(queue::Bind { arguments, ..bind("q", "amq.headers") }, 406, text);
    let as_another_user = message(1, to_queue("q"), b"\x00\x10\x05other", b"");
    let text = "PRECONDITION_FAILED - user_id property set to 'other'";
    scene.closes_channel(&as_another_user, 406, (60, 40), text);
}

#[test]
fn an_unknown_delivery_tag_gets_406() {
    let (scene, text) = (Scene::start(), "PRECONDITION_FAILED - unknown delivery tag 1");
    scene.refuses(ack(1), 406, text);
    scene.refuses(ack_up_to(1), 406, text);
    scene.refuses(requeue(1), 406, text);
    scene.refuses(basic::Nack { delivery_tag: 1, ..Default::default() }, 406, text);
    let held = method(1, basic::Get { no_ack: false, ..get("q") });
    let settled_twice = [held, method(1, requeue(1)), method(1, ack(1))].concat();
    scene.closes_channel(&settled_twice, 406, (60, 80), text);
    scene.closes_channel(&[method(1, get("q")), method(1, ack(1))].concat(), 406, (60, 80), text);
}

#[test]
fn misused_transactions_get_406() {
    let scene = Scene::start();
    scene.refuses(tx::Commit {}, 406, "PRECONDITION_FAILED - channel is not transactional");
    scene.refuses(tx::Rollback {}, 406, "PRECONDITION_FAILED - channel is not transactional");
    let mut both = [method(1, tx::Select {}), method(1, confirm::Select::default())];
    let text = "PRECONDITION_FAILED - cannot switch from tx to confirm mode";
    scene.closes_channel(&both.concat(), 406, (85, 10), text);
    both.reverse();
    let text = "PRECONDITION_FAILED - cannot switch from confirm to tx mode";
    scene.closes_channel(&both.concat(), 406, (90, 10), text);
}

#[test]
fn what_is_not_implemented_gets_540() {
    let mut scene = Scene::start();
    let immediate = basic::Publish { immediate: true, ..to_queue("q") };
    for (bytes, text) in [
        (method(1, channel::Flow { active: false }), "active=false"),
        (numbered(1, &immediate, 0..1), "immediate=true"),
        (method(1, basic::Recover { requeue: false }), "requeue=false"),
        (frame(METHOD, 1, &[0, 60, 0, 10, 0, 0, 0, 1, 0, 0, 0]), "prefetch_size"),
    ] {
        scene.closes_connection(&bytes, 540, ids(&bytes), &format!("NOT_IMPLEMENTED - {text}"));
    }
}

#[test]
fn misused_channels_and_tags_close_the_connection() {
    let mut scene = Scene::start();
    let text = "CHANNEL_ERROR - second 'channel.open' seen";
    scene.closes_connection(&method(1, channel::Open {}), 504, (20, 10), text);
    let text = "CHANNEL_ERROR - expected 'channel.open'";
    scene.closes_connection(&method(7, get("q")), 504, (60, 70), text);

    scene.owner.declare("empty");
    let text = "NOT_ALLOWED - attempt to reuse consumer tag 'empty'";
    scene.closes_connection(&method(1, consume("empty")).repeat(2), 530, (60, 20), text);
}

#[test]
fn frames_out_of_sequence_get_505() {
    let mut scene = Scene::start();
    let (publish, head) = (method(1, to_queue("q")), header(1, 2, NO_PROPERTIES));
    let (half, other) = (frame(BODY, 1, b"m"), method(1, get("q")));
    for (frames, ids) in [
        (vec![&head], (0, 0)),
        (vec![&half], (0, 0)),
        (vec![&publish, &half], (60, 40)),
        (vec![&publish, &other], (60, 40)),
        (vec![&publish, &head, &head], (60, 40)),
        (vec![&publish, &head, &half, &other], (60, 40)),
    ] {
        let bytes: Vec<u8> = frames.into_iter().flatten().copied().collect();
        scene.closes_connection(&bytes, 505, ids, "UNEXPECTED_FRAME - ");
    }
}

#[test]
fn an_ack_that_crosses_a_connection_error_does_not_overtake_a_get() {
    let Spread { publisher, consumer, .. } = &mut Spread::start();
    publisher.fill(to_queue("q0"), 0..3);
    let get = basic::Get { no_ack: false, ..get("q0") };
    consumer.call::<basic::GetOk>(1, get.clone());
    consumer.write(&[method(1, get), method(0, open("/")), method(1, ack(1))].concat());
    consumer.expect_close();
    eventually(|| publisher.depth("q0"), 3);
}
