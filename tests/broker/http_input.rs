//! Requests that are misspelt, too large, too slow or too costly.

use std::io::Write;
use std::net::TcpStream;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value::Null;
use serde_json::{Value, json};

use crate::support::*;

#[track_caller]
fn refused(http: &Http, method: &str, path: &str, body: Value, status: u16, words: &str) {
    let (got, answer) = http.call(method, &format!("/api/{path}"), body);
    let has_words = answer["reason"].as_str().is_some_and(|reason| reason.contains(words));
    assert!(got == status && has_words, "{method} {path}: {got} {answer}");
}

#[test]
fn json_that_could_not_be_read_back_or_would_swell_is_refused() {
    let broker = Broker::start();
    let http = Http::guest(&broker);
    for (value, words) in [
        (json!({"$serde_json::private::RawValue": "[]"}), "RawValue"),
        (json!({"!": 1, "$serde_json::private::RawValue": 5}), "RawValue"),
        (json!(vec![0; 250_000]), "more than 250000 values"),
    ] {
        refused(&http, "PUT", "global-parameters/p", json!({"value": value}), 400, words);
        for section in ["global_parameters", "users"] {
            let file = json!({section: [{"name": "p", "tags": "", "value": value}]});
            refused(&http, "POST", "definitions", file, 400, words);
        }
    }
    assert_eq!(http.get("/api/global-parameters"), json!([]));
}

#[test]
fn a_misspelt_safeguard_changes_nothing() {
    let broker = Broker::start();
    let http = Http::guest(&broker);
    http.ok("PUT", "/api/queues/%2F/q", Null);
    http.ok("PUT", "/api/exchanges/%2F/x", Null);
    let before = http.get("/api/definitions");
    for (method, path, body) in [
        ("DELETE", "queues/%2F/q?if_empty=true", Null),
        ("DELETE", "exchanges/%2F/x?if_unused=true", Null),
        ("POST", "definitions?dry-run=true", json!({"vhosts": [{"name": "new"}]})),
        ("GET", "queues/%2F/q/messages?serach=a", Null),
        ("POST", "exchanges/%2F/x/route", json!({"key": "a"})),
    ] {
        refused(&http, method, path, body, 400, "unknown field");
    }
    assert_eq!(http.get("/api/definitions"), before);
}

#[test]
fn a_pattern_that_could_run_for_long_is_refused() {
    let broker = Broker::start();
    let http = Http::guest(&broker);
    http.ok("PUT", "/api/queues/%2F/q", Null);
    for (pattern, words) in [("((?=q)){1000000000000}", "parts"), ("(q\\g<1>?)", "recursion")] {
        let name = utf8_percent_encode(pattern, NON_ALPHANUMERIC);
        refused(&http, "GET", &format!("queues?use_regex=true&name={name}"), Null, 400, words);
        let policy = json!({"pattern": pattern, "definition": {"max-length": 1}});
        refused(&http, "PUT", "policies/%2F/p", policy, 400, words);
    }
    refused(&http, "GET", &format!("queues?columns={}", "a,".repeat(2000)), Null, 400, "2048");
}

#[test]
fn every_error_is_json() {
    let broker = Broker::start();
    let http = Http::guest(&broker);
    refused(&http, "GET", "queues/%2F/%FF", Null, 400, "UTF-8");
    refused(&http, "GET", "queues/%FF", Null, 400, "UTF-8");
    refused(&http, "PUT", "queues", Null, 405, "Method Not Allowed");
}

#[test]
fn a_body_that_stalls_or_is_too_large_is_not_waited_for() {
    let broker = Broker::with(&["--handshake-timeout", "1s"]);
    for route in
        ["PUT /api/queues/%2F/q", "POST /api/definitions", "POST /api/queues/%2F/q/restore"]
    {
        for (size_bytes, status) in [(2, "408"), (1 << 30, "413")] {
            let mut socket = TcpStream::connect(broker.http).unwrap();
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            let head = format!(
                "{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size_bytes}\r\n\
                 Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n{{"
            );
            socket.write_all(head.as_bytes()).unwrap();
            let response = std::io::read_to_string(socket).unwrap();
            assert_eq!(response.split(' ').nth(1), Some(status), "{route}: {response}");
        }
    }
}

#[test]
fn lists_of_limits_take_the_options_of_a_list() {
    let broker = Broker::start();
    let http = Http::guest(&broker);
    for owner in ["vhost-limits/%2F", "user-limits/guest"] {
        http.ok("PUT", &format!("/api/{owner}/max-connections"), json!({"value": 9}));
        let list = owner.split('/').next().unwrap();
        let page = http.get(&format!("/api/{list}?page=1&columns=value"));
        assert_eq!(page["items"], json!([{"value": {"max-connections": 9}}]));
    }
}
