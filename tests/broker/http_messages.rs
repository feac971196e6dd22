//! Publishing, getting, browsing and moving messages over HTTP.

use serde_json::{Value, json};

use crate::support::{Broker, Http};

#[test]
fn an_unknown_path_gets_an_error_in_json() {
    let broker = Broker::start();
    let http = Http::guest(&broker);
    assert_eq!(http.get("/health"), json!({"status": "ok"}));
    let missing = json!({"error": "Object Not Found", "reason": "Not Found"});
    assert_eq!(http.call("GET", "/api/nothing", Value::Null), (404, missing));
}
