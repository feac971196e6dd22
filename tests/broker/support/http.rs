//! A client of the HTTP API.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{Broker, PATIENCE};

pub struct Http {
    agent: ureq::Agent,
    base: String,
    authorization: String,
}

impl Http {
    pub fn guest(broker: &Broker) -> Self {
        Self::user(broker, "guest", "guest")
    }

    pub fn user(broker: &Broker, user: &str, password: &str) -> Self {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        Self {
            agent: config.timeout_global(Some(PATIENCE)).build().into(),
            base: format!("http://{}", broker.http),
            authorization: format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{user}:{password}"))
            ),
        }
    }

    /// The status and the body, which is a string if it is not JSON. A null `body` sends none.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.base))
            .header("authorization", &self.authorization)
            .body(if body.is_null() { String::new() } else { body.to_string() });
        let mut response = self.agent.run(request.unwrap()).unwrap();
        let text = response.body_mut().with_config().read_to_string().unwrap();
        (response.status().as_u16(), serde_json::from_str(&text).unwrap_or(text.into()))
    }

    /// The status of a DELETE with an `X-Reason`.
    #[track_caller]
    pub fn delete_because(&self, path: &str, reason: &str) -> u16 {
        let request = self.agent.delete(format!("{}{path}", self.base)).header("x-reason", reason);
        request.header("authorization", &self.authorization).call().unwrap().status().as_u16()
    }

    /// The body of a request that must succeed.
    #[track_caller]
    pub fn ok(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, answer) = self.call(method, path, body);
        assert!((200..300).contains(&status), "{method} {path} gave {status}: {answer}");
        answer
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.ok("GET", path, Value::Null)
    }
}
