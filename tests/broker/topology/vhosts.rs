//! Virtual hosts: their life, their limit on queues, and their default queue type.

use amq_protocol::protocol::{connection, queue};
use serde_json::json;

use super::{NO_BODY, column, expect_refusal};
use crate::support::encode::*;
use crate::support::*;

const PATH: &str = "/api/vhosts/%2F";

#[test]
fn a_deleted_vhost_takes_everything_with_it_and_stays_away() {
    let mut trial = Trial::start();
    trial.mortal_queue([("x-max-length", 5.into())]);
    trial.put("q", 0..10);
    let http = Http::guest(&trial.broker);
    http.ok(
        "PUT",
        "/api/policies/%2F/p",
        json!({"pattern": "", "definition": {"expires": 99_000}}),
    );
    assert_eq!([0; 2].map(|_| http.call("DELETE", PATH, NO_BODY).0), [204, 404]);
    trial.expect::<connection::Close>(0);

    trial.broker.kill();
    trial.broker.restart(&[]);
    let http = Http::guest(&trial.broker);
    assert_eq!(http.get("/api/vhosts"), json!([]));
    let details = json!({"description": "again", "tags": "a, b"});
    assert_eq!([0; 2].map(|_| http.call("PUT", PATH, details.clone()).0), [201, 204]);
    assert_eq!(http.get(PATH)["tags"], json!(["a", "b"]));
    assert_eq!([http.get("/api/policies"), http.get("/api/bindings")], [json!([]), json!([])]);
    let mut wire = Wire::open(&trial.broker);
    assert_eq!(wire.call::<queue::DeclareOk>(1, durable_queue("q")).message_count, 0);
}

#[test]
fn a_protected_vhost_is_not_deleted() {
    let broker = Broker::start();
    let http = Http::guest(&broker);
    http.ok("POST", &format!("{PATH}/deletion/protection"), NO_BODY);
    http.ok("PUT", PATH, json!({"description": "changed"}));
    expect_refusal(&http, ("DELETE", PATH), NO_BODY, 412, "protected");
    http.ok("DELETE", &format!("{PATH}/deletion/protection"), NO_BODY);
    http.ok("DELETE", PATH, NO_BODY);
}

#[test]
fn the_queue_limit_refuses_only_new_queues_of_its_vhost() {
    let mut trial = Trial::start();
    let http = Http::guest(&trial.broker);
    let limit = "/api/vhost-limits/%2F/max-queues";
    http.ok("PUT", limit, json!({"value": 1}));
    assert_eq!(column(&http.get("/api/vhost-limits"), "value"), json!([{"max-queues": 1}]));
    (0..2).for_each(|_| trial.declare("q"));
    let close = trial.refusal(durable_queue("r"));
    assert_eq!(
        close.reply_text.as_str(),
        "PRECONDITION_FAILED - cannot declare queue 'r': queue limit in vhost '/' (1) is reached"
    );
    http.ok("PUT", "/api/vhosts/other", NO_BODY);
    http.ok("PUT", "/api/queues/other/r", NO_BODY);
    http.ok("PUT", limit, json!({"value": -1}));
    trial.declare("r");
    expect_refusal(&http, ("PUT", "/api/vhost-limits/%2F/x"), json!({"value": 1}), 400, "'x'");
}

#[test]
fn the_default_type_goes_to_the_queues_that_can_take_it() {
    let mut trial = Trial::start();
    let http = Http::guest(&trial.broker);
    http.ok("PUT", PATH, json!({"default_queue_type": "quorum"}));
    (0..2).for_each(|_| trial.declare("durable"));
    trial.call::<queue::DeclareOk>(1, queue::Declare { durable: false, ..durable_queue("other") });
    let types =
        column(&column(&http.get("/api/definitions")["queues"], "arguments"), "x-queue-type");
    assert_eq!(types, json!(["quorum", "classic"]));
    expect_refusal(&http, ("PUT", PATH), json!({"default_queue_type": "stream"}), 400, "'stream'");
}
