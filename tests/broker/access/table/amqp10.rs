//! The addresses of AMQP 1.0, its relay and its management node.

use serde_amqp::Value;

use super::{Bench, Site};
use crate::amqp10::management::{Manager, map};
use crate::amqp10::raw::*;

const PRIVATE: &str = "configure:amq.gen-.* write:amq.gen-.* read:amq.gen-.*";
const NAMED: &str = "configure:sub:.* write:sub:.* read:sub:.*";

fn attach(site: &Site, vhost: &str, receives: bool, terminus: Vec<Value>) -> Result<Raw, String> {
    let mut raw = site.try_raw("ann", vhost)?;
    raw.send_attach(
        "link",
        0,
        receives,
        composite(if receives { SOURCE } else { TARGET }, terminus),
    );
    match raw.expect(ATTACH).get(if receives { 5 } else { 6 }) {
        Value::Null => Err(format!("{:?}", raw.expect(DETACH))),
        _ => Ok(raw),
    }
}

/// `lead` are the sections before the body.
fn send(site: &Site, vhost: &str, target: Vec<Value>, lead: &[Value]) -> Result<(), String> {
    let mut raw = attach(site, vhost, false, target)?;
    raw.expect(FLOW);
    let sections: Vec<_> = lead.iter().cloned().map(encoded).chain([data_section(b"1")]).collect();
    raw.transfer(0, 0, vec![], &sections.concat());
    let frame = raw.next();
    let is_accepted =
        frame.descriptor == DISPOSITION && frame.get(4) == composite(ACCEPTED, vec![]);
    is_accepted.ok_or_else(|| format!("{frame:?}"))
}

#[test]
fn every_target_directly_and_through_the_relay() {
    let mut bench = Bench::start();
    for (address, needs) in [
        ("/queues/q", "write:amq.default"),
        ("/exchanges/x/k", "write:x"),
        ("/exchanges/t/k", "write:t topic-write:k"),
        ("queue://q", "write:amq.default"),
        ("queue://new", "write:amq.default configure:new"),
        ("new", "write:amq.default configure:new"),
        ("topic://news", "write:amq.topic"),
        ("news::new", "write:amq.default configure:new write:new read:amq.topic"),
    ] {
        bench.try_over_amqp(address, needs, |site, vhost| send(site, vhost, fields![address], &[]));
        let to = [composite(PROPERTIES, fields![NULL, NULL, address])];
        bench.try_over_amqp(address, needs, |site, vhost| send(site, vhost, vec![], &to));
    }
    let subject = composite(PROPERTIES, fields![NULL, NULL, NULL, "k"]);
    let copies = [(Value::Symbol("x-cc".into()), Value::List(fields!["k"]))];
    let copies = described(MESSAGE_ANNOTATIONS, Value::Map(copies.into_iter().collect()));
    for (target, lead, needs) in [
        (fields!["/exchange/t"], &[subject][..], "write:t topic-write:k"),
        (fields!["/exchanges/t/j"], &[copies], "write:t topic-write:j topic-write:k"),
        (fields![NULL, NULL, NULL, NULL, true], &[], "write:amq.default configure:amq.gen-.*"),
    ] {
        let what = format!("{target:?}");
        bench.try_over_amqp(&what, needs, |site, vhost| send(site, vhost, target.clone(), lead));
    }
}

#[test]
fn every_source() {
    let mut bench = Bench::start();
    for (source, needs) in [
        (fields!["/queues/q"], "read:q"),
        (fields!["queue://q"], "read:q"),
        (fields!["new"], "configure:new read:new"),
        (fields!["news::new"], "configure:new write:new read:new read:amq.topic"),
        (fields![NULL, NULL, NULL, NULL, true], "configure:amq.gen-.* read:amq.gen-.*"),
        (fields!["topic://news"], &format!("{PRIVATE} read:amq.topic")),
        (fields!["/exchange/t/k"], &format!("{PRIVATE} read:t topic-read:k")),
        (fields!["topic://news", 1_u32], &format!("{NAMED} read:amq.topic")),
    ] {
        let what = format!("{source:?}");
        bench.try_over_amqp(&what, needs, |site, vhost| {
            attach(site, vhost, true, source.clone()).map(drop)
        });
    }
}

#[test]
fn every_management_request() {
    let argument = |name, exchange: &str| map([("arguments", map([(name, exchange.into())]))]);
    let binding = |source: &str, kind, name: &str| {
        map([("source", source.into()), (kind, name.into()), ("binding_key", "j".into())])
    };
    let mut bench = Bench::start();
    for (request, body, needs) in [
        ("GET /queues/q", NULL, ""),
        ("PUT /queues/new", map([]), "configure:new"),
        (
            "PUT /queues/new",
            argument("x-dead-letter-exchange", "x"),
            "configure:new read:new write:x",
        ),
        ("DELETE /queues/q", NULL, "configure:q"),
        ("DELETE /queues/q/messages", NULL, "read:q"),
        ("PUT /exchanges/new", map([]), "configure:new"),
        (
            "PUT /exchanges/new",
            argument("alternate-exchange", "y"),
            "configure:new read:new write:y",
        ),
        ("DELETE /exchanges/x", NULL, "configure:x"),
        ("GET /bindings?src=x&dstq=q&key=k", NULL, ""),
        ("POST /bindings", binding("t", "destination_queue", "q"), "write:q read:t topic-read:j"),
        ("POST /bindings", binding("x", "destination_exchange", "y"), "write:y read:x"),
        ("DELETE /bindings/src=t;dstq=q;key=k;args=", NULL, "write:q read:t topic-read:k"),
        ("DELETE /bindings/src=x;dste=y;key=k;args=", NULL, "write:y read:x"),
    ] {
        let (method, path) = request.split_once(' ').unwrap();
        bench.try_over_amqp(request, needs, |site, vhost| {
            let (status, body) =
                Manager::on(site.try_raw("ann", vhost)?).call(method, path, body.clone());
            status.starts_with('2').ok_or_else(|| format!("{status} {body:?}"))
        });
    }
}
