//! What an operator sees over HTTP and in `/metrics`.

mod clients;
mod counts;
mod lists;
mod metrics;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::support::{Broker, Http, PATIENCE};

/// Those fields of `found` that `expected` has, at every depth.
fn narrowed(found: &Value, expected: &Value) -> Value {
    match (found, expected) {
        (_, Value::Object(fields)) => {
            let field = |(name, value): (&String, _)| (name.clone(), narrowed(&found[name], value));
            Value::Object(fields.iter().map(field).collect())
        }
        (Value::Array(found), Value::Array(expected)) if found.len() == expected.len() => {
            found.iter().zip(expected).map(|(found, expected)| narrowed(found, expected)).collect()
        }
        _ => found.clone(),
    }
}

/// The answer must have these values at once.
#[track_caller]
fn expect(http: &Http, path: &str, expected: Value) {
    assert_eq!(narrowed(&http.get(path), &expected), expected, "{path}");
}

/// For what no reply tells a client of, such as the arrival of its ack.
#[track_caller]
fn expect_soon(http: &Http, path: &str, expected: Value) {
    let deadline = std::time::Instant::now() + PATIENCE;
    while narrowed(&http.get(path), &expected) != expected && std::time::Instant::now() < deadline {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    expect(http, path, expected);
}

fn in_path(name: &Value) -> String {
    utf8_percent_encode(name.as_str().unwrap(), NON_ALPHANUMERIC).to_string()
}

/// A user whose name is its tag, with every permission in the virtual host `own`.
fn tagged(broker: &Broker, tag: &str) -> Http {
    let admin = Http::guest(broker);
    admin.ok("PUT", "/api/vhosts/own", json!({}));
    admin.ok("PUT", &format!("/api/users/{tag}"), json!({"password": "secret", "tags": tag}));
    let all = json!({"configure": ".*", "write": ".*", "read": ".*"});
    admin.ok("PUT", &format!("/api/permissions/own/{tag}"), all);
    Http::user(broker, tag, "secret")
}
