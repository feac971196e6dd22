//! What an operator does to the topology over HTTP, and what clients then see.

mod definitions;
mod pipelining;
mod policies;
mod routes;
mod vhosts;

use serde_json::Value;

use crate::support::*;

const NO_BODY: Value = Value::Null;

/// One field of each item of a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[track_caller]
fn expect_refusal(
    http: &Http,
    (method, path): (&str, &str),
    body: Value,
    status: u16,
    words: &str,
) {
    let (got, answer) = http.call(method, path, body);
    assert_eq!(got, status, "{method} {path}: {answer}");
    assert!(answer["reason"].as_str().unwrap().contains(words), "{method} {path}: {answer}");
}
