//! Publishing, getting, purging and deleting over HTTP.

use amq_protocol::protocol::queue;
use lapin::types::AMQPValue;
use serde_json::{Value, json};

use crate::support::encode::*;
use crate::support::*;

const PUBLISH: &str = "/api/exchanges/%2F/amq.default/publish";

fn to_q(properties: Value, payload: &str) -> Value {
    json!({"routing_key": "q", "properties": properties, "payload": payload, "payload_encoding": "string"})
}

fn get(http: &Http, queue: &str, count: u64, ackmode: &str) -> Vec<Value> {
    let request = json!({"count": count, "ackmode": ackmode, "encoding": "auto"});
    serde_json::from_value(http.ok("POST", &format!("/api/queues/%2F/{queue}/get"), request))
        .unwrap()
}

#[test]
fn an_unknown_path_gets_an_error_in_json() {
    let broker = Broker::start();
    let missing = json!({"error": "Object Not Found", "reason": "Not Found"});
    assert_eq!(Http::guest(&broker).call("GET", "/api/nothing", Value::Null), (404, missing));
}

#[test]
fn a_published_message_survives_a_crash_with_every_property() {
    let mut trial = Trial::under(Ordeal::Crash);
    trial.declare("q");
    let properties = json!({
        "content_type": "text/plain", "content_encoding": "utf-8", "delivery_mode": 2, "priority": 3,
        "correlation_id": "c", "reply_to": "r", "expiration": "3600000", "message_id": "m",
        "timestamp": 5, "type": "t", "user_id": "guest", "app_id": "a", "cluster_id": "x",
        "headers": {"n": -1, "f": 1.5, "list": [true, null, {"deep": "é"}]},
    });
    let answer = Http::guest(&trial.broker).ok("POST", PUBLISH, to_q(properties.clone(), "7"));
    assert_eq!(answer, json!({"routed": true}));
    trial.interrupt();

    let expected = json!({
        "exchange": "", "routing_key": "q", "redelivered": true, "message_count": 0,
        "properties": properties, "payload": "7", "payload_bytes": 1, "payload_encoding": "string",
    });
    assert_eq!(get(&Http::guest(&trial.broker), "q", 5, "ack_requeue_true"), [expected]);
    let message = trial.get("q");
    assert_eq!(message.header("n"), Some(AMQPValue::LongLongInt(-1)));
    assert_eq!(message.parsed().timestamp(), &Some(5));
}

#[test]
fn a_publish_is_checked_as_it_is_over_amqp() {
    let mut trial = Trial::start();
    trial.queue("q", [("x-max-length", 0.into()), ("x-overflow", string("reject-publish"))]);
    let http = Http::guest(&trial.broker);
    for (properties, cause) in [
        (json!({}), "full queue"),
        (json!([]), "full queue"),
        (json!({"expiration": "soon"}), "invalid expiration"),
        (json!({"user_id": "another"}), "user_id"),
        (json!({"colour": "red"}), "colour"),
        (json!({"app_id": "a".repeat(256)}), "255 bytes"),
        (json!({"priority": 256}), "priority"),
        (json!({"headers": {"CC": "q"}}), "must be arrays"),
        (json!({"headers": {"big": "a".repeat(200_000)}}), "one AMQP frame"),
    ] {
        let (status, error) = http.call("POST", PUBLISH, to_q(properties, ""));
        assert!(status == 400 && error["reason"].as_str().unwrap().contains(cause), "{error}");
    }
    let mut lost = to_q(json!({}), "");
    assert_eq!(http.call("POST", "/api/exchanges/%2F/none/publish", lost.clone()).0, 404);
    lost["routing_key"] = "nowhere".into();
    assert_eq!(http.ok("POST", PUBLISH, lost), json!({"routed": false}));
}

#[test]
fn a_blind_copy_is_routed_and_not_shown() {
    let mut trial = Trial::start();
    ["q", "blind"].into_iter().for_each(|queue| trial.declare(queue));
    let http = Http::guest(&trial.broker);
    http.ok("POST", PUBLISH, to_q(json!({"headers": {"BCC": ["blind"], "a": 1}}), "1"));
    for queue in ["q", "blind"] {
        let got = get(&http, queue, 9, "ack_requeue_false");
        assert_eq!((got.len(), &got[0]["properties"]), (1, &json!({"headers": {"a": 1}})));
    }
}

#[test]
fn bodies_are_text_where_they_can_be() {
    let mut trial = Trial::start();
    trial.declare("q");
    let http = Http::guest(&trial.broker);
    http.ok("POST", PUBLISH, to_q(json!({}), "aéz"));
    let binary = json!({"routing_key": "q", "payload": "//4A", "payload_encoding": "base64"});
    http.ok("POST", PUBLISH, binary);
    let request =
        json!({"count": "2", "ackmode": "ack_requeue_true", "encoding": "auto", "truncate": 2});
    let got = http.ok("POST", "/api/queues/%2F/q/get", request);
    let shown = |at: usize| {
        json!([got[at]["payload"], got[at]["payload_encoding"], got[at]["payload_bytes"]])
    };
    assert_eq!([shown(0), shown(1)], [json!(["a", "string", 4]), json!(["//4=", "base64", 3])]);
}

#[test]
fn each_ackmode_settles_as_it_says() {
    let mut trial = Trial::start();
    trial.mortal_queue([("x-delivery-limit", 0.into())]);
    trial.put("q", 0..5);
    let http = Http::guest(&trial.broker);
    // Only looking does not count against the delivery limit.
    assert_eq!(get(&http, "q", 9, "ack_requeue_true").len(), 5);
    for ackmode in ["ack_requeue_false", "reject_requeue_false", "reject_requeue_true"] {
        assert_eq!(get(&http, "q", 1, ackmode).len(), 1);
    }
    let dead = trial.expect_exactly("dead", [1, 2]);
    assert!(dead[0].deaths()[0].contains("rejected") && dead[1].deaths()[0].contains("limit"));
    trial.expect_exactly("q", [3, 4]);
}

#[test]
fn purging_and_deleting_heed_conditions_and_owners() {
    let mut trial = Trial::start();
    trial.declare("q");
    trial.put("q", 0..3);
    trial.call::<queue::DeclareOk>(1, queue::Declare { exclusive: true, ..durable_queue("mine") });
    let http = Http::guest(&trial.broker);
    let delete =
        |path: &str| http.call("DELETE", &format!("/api/queues/%2F/{path}"), Value::Null).0;
    assert_eq!(["mine", "mine/contents", "q?if-empty=true"].map(delete), [400; 3]);
    assert_eq!((delete("q/contents"), trial.depth("q")), (204, 0));
    trial.consume("q");
    assert_eq!(
        ["q?if-unused=true", "q?if-empty=true", "q", "q/contents"].map(delete),
        [400, 204, 404, 404]
    );
}
