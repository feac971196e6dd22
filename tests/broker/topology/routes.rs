//! Exchanges, bindings, parameters and the route tester. Statuses and shapes are RabbitMQ 4.2's.

use serde_json::json;

use super::{NO_BODY, column, expect_refusal};
use crate::support::encode::*;
use crate::support::*;

const EXCHANGE: &str = "/api/exchanges/%2F/e";
const BETWEEN: &str = "/api/bindings/%2F/e/e/q/q";

fn start() -> (Broker, Http) {
    let broker = Broker::start();
    let http = Http::guest(&broker);
    for (path, body) in [(EXCHANGE, json!({"type": "topic"})), ("/api/queues/%2F/q", NO_BODY)] {
        assert_eq!([0; 2].map(|_| http.call("PUT", path, body.clone()).0), [201, 204]);
    }
    (broker, http)
}

#[test]
fn an_exchange_is_shown_and_deleted() {
    let (_broker, http) = start();
    let expected = json!({
        "name": "e", "vhost": "/", "type": "topic", "durable": false, "auto_delete": false,
        "internal": false, "arguments": {}, "incoming": [], "outgoing": [],
    });
    assert_eq!(http.get(EXCHANGE), expected);
    assert_eq!(http.get("/api/exchanges/%2F/amq.default")["name"], "");
    assert_eq!(http.get("/api/exchanges?page=1&name=amq.")["filtered_count"], 5);
    http.ok("POST", BETWEEN, NO_BODY);
    expect_refusal(
        &http,
        ("DELETE", &format!("{EXCHANGE}?if-unused=true")),
        NO_BODY,
        400,
        "in use",
    );
    assert_eq!([0; 2].map(|_| http.call("DELETE", EXCHANGE, NO_BODY).0), [204, 404]);
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    let (_broker, http) = start();
    for (method, path, body, status, words) in [
        ("PUT", EXCHANGE, json!({"type": "direct"}), 400, "inequivalent arg 'type'"),
        ("PUT", EXCHANGE, json!({"type": "x"}), 400, "invalid exchange type 'x'"),
        ("PUT", "/api/exchanges/%2F/amq.default", NO_BODY, 401, "default exchange"),
        ("PUT", "/api/queues/%2F/q", json!({"durable": "true"}), 400, "inequivalent arg 'durable'"),
        ("PUT", "/api/queues/%2F/r", json!({"durable": 3}), 400, "durable"),
        ("PUT", "/api/queues/%2F/r", json!({"exclusive": true}), 400, "exclusive"),
        ("PUT", "/api/queues/%2F/%0A", NO_BODY, 400, "needs a name"),
        ("PUT", "/api/queues/%2F/amq.gen-r", NO_BODY, 401, "reserved"),
        ("PUT", "/api/queues/no/r", NO_BODY, 404, "vhost_not_found"),
        ("GET", "/api/exchanges/no", NO_BODY, 404, "Not Found"),
        ("POST", "/api/bindings/%2F/e/e/q/no", NO_BODY, 404, "no queue 'no'"),
        ("POST", "/api/exchanges/%2F/no/route", NO_BODY, 404, "no exchange 'no'"),
        ("PUT", "/api/parameters/shovel/%2F/s", json!({"value": {}}), 400, "shovels"),
        (
            "PUT",
            "/api/parameters/federation-upstream/%2F/s",
            json!({"value": {}}),
            400,
            "federation",
        ),
    ] {
        expect_refusal(&http, (method, path), body, status, words);
    }
}

#[test]
fn each_binding_is_found_and_deleted_by_its_properties_key() {
    let (broker, http) = start();
    for (key, arguments) in [
        ("", json!({})),
        ("a.b/c ~d%_-*#é", json!([])),
        ("k", json!({"x": 1})),
        ("k", json!({"x": 2})),
    ] {
        http.ok("POST", BETWEEN, json!({"routing_key": key, "arguments": arguments}));
    }
    let mut wire = Wire::open(&broker);
    wire.fill(to_exchange("e", "k"), 0..1);
    assert_eq!(
        column(&http.get("/api/queues/%2F/q/bindings"), "source"),
        json!(["", "e", "e", "e", "e"])
    );
    let listed = http.get(BETWEEN);
    assert_eq!(listed, http.get(&format!("{EXCHANGE}/bindings/source")));
    assert_eq!(listed[0]["properties_key"], "~");
    assert_eq!(listed[1]["properties_key"], "a.b%2Fc+%7Ed%25_-%2A%23%C3%A9");
    for binding in listed.as_array().unwrap() {
        let key = binding["properties_key"].as_str().unwrap().replace('%', "%25");
        let path = format!("{BETWEEN}/{key}");
        assert_eq!(&http.get(&path), binding);
        assert_eq!([0; 2].map(|_| http.call("DELETE", &path, NO_BODY).0), [204, 404]);
    }
    wire.fill(to_exchange("e", "k"), 1..2);
    assert_eq!(wire.drain("q"), [0]);
}

#[test]
fn the_route_tester_tells_the_way_and_the_misses() {
    let (_broker, http) = start();
    http.ok("POST", "/api/bindings/%2F/e/e/e/amq.headers", json!({"routing_key": "order.*"}));
    for region in 0..150 {
        let arguments = json!({"arguments": {"kind": "a", "region": region}});
        http.ok("POST", "/api/bindings/%2F/e/amq.headers/q/q", arguments);
    }
    let ask = |key| {
        let message = json!({"routing_key": key, "headers": {"kind": "a", "region": 7}});
        http.ok("POST", &format!("{EXCHANGE}/route"), message)
    };
    let answer = ask("order.new");
    assert_eq!(column(&answer["queues"], "name"), json!(["q"]));
    assert_eq!(column(&answer["queues"][0]["path"], "destination"), json!(["amq.headers", "q"]));
    assert_eq!(answer["missed"][0]["reason"], "These headers are missing or differ: 'region'.");
    assert_eq!(
        (answer["missed"].as_array().unwrap().len(), &answer["missed_count"]),
        (100, &json!(149))
    );
    let answer = ask("order.new.big");
    assert_eq!(answer["queues"], json!([]));
    assert_eq!(column(&answer["missed"], "routing_key"), json!(["order.*"]));
}

#[test]
fn the_clusters_name_is_a_global_parameter() {
    let (_broker, http) = start();
    let (path, unnamed) = ("/api/global-parameters/cluster_name", http.get("/api/cluster-name"));
    http.ok("PUT", "/api/cluster-name", json!({"name": "north"}));
    assert_eq!(http.get(path), json!({"name": "cluster_name", "value": "north"}));
    assert_eq!(http.get("/api/cluster-name")["name"], "north");
    http.ok("DELETE", path, NO_BODY);
    assert_eq!(http.get("/api/cluster-name"), unnamed);
}
