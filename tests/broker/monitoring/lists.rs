//! The list of queues, with more of them than a shard reports at once.

use amq_protocol::protocol::queue;
use serde_json::{Value, json};

use super::{expect, expect_soon};
use crate::support::encode::*;
use crate::support::*;

const QUEUES: usize = 7000;

fn names(items: &Value) -> Vec<&str> {
    items.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

#[test]
fn a_long_list_is_paged_filtered_and_sorted() {
    let broker = Broker::with(&["--shards", "2"]);
    let (mut wire, http) = (Wire::open(&broker), Http::guest(&broker));
    let all: Vec<_> = (0..QUEUES).map(|number| format!("q{number:04}")).collect();
    let declare = |name: &String| {
        method(1, queue::Declare { durable: false, nowait: true, ..durable_queue(name) })
    };
    wire.write(&all.iter().rev().map(declare).collect::<Vec<_>>().concat());
    for (name, count) in [("q6999", 1), ("q0100", 3), ("q3000", 2), ("q0050", 2)] {
        wire.fill(to_queue(name), 0..count);
    }
    assert_eq!(names(&http.get("/api/queues?columns=name")), all);

    let page = |query: &str| http.get(&format!("/api/queues/%2F?{query}"));
    assert_eq!(names(&page("page=3&page_size=2")["items"]), ["q0004", "q0005"]);
    let by_backlog = "sort=messages&sort_reverse=true&page_size=2";
    assert_eq!(names(&page(&format!("page=1&{by_backlog}"))["items"]), ["q0100", "q3000"]);
    assert_eq!(names(&page(&format!("page=2&{by_backlog}"))["items"]), ["q0050", "q6999"]);
    let last = page("sort=message_stats.publish&page_size=3&page=2334");
    assert_eq!(names(&last["items"]), ["q0100"]);
    let found = json!({
        "total_count": QUEUES, "filtered_count": 7, "page_count": 2, "item_count": 2,
        "items": [{"name": "q5999"}, {"name": "q6999", "messages": 1}],
    });
    expect(&http, "/api/queues?name=999$&use_regex=true&page=2&page_size=5", found);
    let columns = page("name=Q0100&page=1&columns=name,message_stats.publish");
    assert_eq!(columns["items"], json!([{"name": "q0100", "message_stats": {"publish": 3}}]));
    assert_eq!(http.call("GET", "/api/queues?page=71", Value::Null).0, 400);

    let delete = |name: &String| method(1, queue::Delete { nowait: true, ..delete_queue(name) });
    wire.write(&all[1..].iter().map(delete).collect::<Vec<_>>().concat());
    wire.sync();
    expect_soon(&http, "/api/queues?page=1", json!({"items": [{"name": "q0000"}]}));
    let overview = json!({"queue_totals": {"messages": 0}, "object_totals": {"queues": 1}});
    expect_soon(&http, "/api/overview", overview);
}

#[test]
fn a_queue_that_is_declared_anew_starts_from_zero() {
    let broker = Broker::start();
    let (mut wire, http) = (Wire::open(&broker), Http::guest(&broker));
    for round in 1..=6 {
        wire.declare("q");
        wire.fill(to_queue("q"), 0..round);
        wire.drain("q");
        // Every other one ends before any report has told of it.
        if round % 2 == 0 {
            expect(
                &http,
                "/api/queues?name=^q$&use_regex=true",
                json!([{"message_stats": {"publish": round}}]),
            );
        }
        wire.call::<queue::DeleteOk>(1, delete_queue("q"));
        // The next one goes to another shard.
        wire.declare(&format!("other{round}"));
    }
    expect(&http, "/api/overview", json!({"message_stats": {"get_no_ack": 21}}));
}

#[test]
fn a_queue_shows_its_policy_until_that_is_deleted() {
    let broker = Broker::start();
    let http = Http::guest(&broker);
    http.ok("PUT", "/api/queues/%2F/q", json!({"durable": true}));
    expect(&http, "/api/queues", json!([{"policy": null, "type": "classic", "durable": true}]));
    http.ok("PUT", "/api/policies/%2F/p", json!({"pattern": "q", "definition": {"max-length": 5}}));
    let queue = json!({"policy": "p", "effective_policy_definition": {"max-length": 5}});
    expect(&http, "/api/queues", json!([queue]));
    http.ok("DELETE", "/api/policies/%2F/p", Value::Null);
    expect(&http, "/api/queues/%2F/q", json!({"policy": null}));
}

#[test]
fn a_list_is_not_sorted_by_a_field_that_it_lacks() {
    let broker = Broker::start();
    let (mut wire, http) = (Wire::open(&broker), Http::guest(&broker));
    wire.declare("q");
    for (list, field, status) in [
        ("queues", "memory", 400),
        ("queues", "message_stats.pubish", 400),
        ("exchanges", "nmae", 400),
        ("connections", "recv_oct_details.rat", 400),
        ("queues", "arguments.x-max-length", 200),
        ("exchanges", "policy", 200),
        ("channels", "message_stats.publish_details.rate", 200),
        ("connections", "recv_oct_details.rate", 200),
    ] {
        let (found, answer) = http.call("GET", &format!("/api/{list}?sort={field}"), Value::Null);
        assert_eq!(found, status, "{list} by {field}: {answer}");
        assert!(status == 200 || answer["reason"].as_str().unwrap().contains(field), "{answer}");
    }
}
