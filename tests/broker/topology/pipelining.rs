//! Declares and binds with `no-wait`, sent without a pause.

use amq_protocol::protocol::{channel, queue};

use crate::support::encode::*;
use crate::support::*;

fn declare_and_bind(name: &str, exchange: &str) -> Vec<u8> {
    let declare = method(1, queue::Declare { nowait: true, ..durable_queue(name) });
    [declare, method(1, queue::Bind { nowait: true, ..bind(name, exchange) })].concat()
}

#[test]
fn what_follows_them_sees_them_all_on_disk() {
    let mut broker = Broker::start();
    let mut wire = Wire::open(&broker);
    let mut frames: Vec<_> =
        (0..300).map(|n| declare_and_bind(&n.to_string(), "amq.fanout")).collect();
    frames.push(numbered(1, &to_exchange("amq.fanout", ""), 0..1));
    wire.write(&frames.concat());
    // No name means the queue that was declared last.
    assert_eq!(wire.call::<queue::PurgeOk>(1, purge("")).message_count, 1);
    assert_eq!(["0", "299"].map(|name| wire.depth(name)), [1, 0]);
    broker.kill();
    broker.restart(&[]);
    let bindings = Http::guest(&broker).get("/api/exchanges/%2F/amq.fanout/bindings/source");
    assert_eq!(bindings.as_array().unwrap().len(), 300);
}

#[test]
fn a_refusal_names_its_method_and_undoes_nothing_and_nothing_follows_it() {
    let mut trial = Trial::start();
    let steps = [("before", "amq.fanout"), ("at", "missing"), ("after", "amq.fanout")];
    trial.write(&steps.map(|(name, exchange)| declare_and_bind(name, exchange)).concat());
    let close = trial.expect::<channel::Close>(1);
    assert_eq!((close.reply_code, close.class_id, close.method_id), (404, 50, 20));
    assert_eq!(steps.map(|(name, _)| trial.has_queue(name)), [true, true, false]);
}
