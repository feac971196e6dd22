//! A client of the HTTP API. It uses no proxy and follows no redirect, so a password goes only
//! where the user said.

use std::fmt::Display;
use std::io::ErrorKind;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Method, Request, StatusCode};
use ureq::tls::{Certificate, TlsConfig};

use super::endpoint::Broker;
use super::failure::{Failure, Kind, Result};
use super::values::{items, parse_json, text};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// A path and query, in which every name stays text.
#[derive(Clone)]
pub struct Path(String);

impl Path {
    /// Below `/api`.
    pub fn new(parts: &[&str]) -> Self {
        let encoded = parts.iter().map(|part| format!("/{}", utf8_percent_encode(part, RESERVED)));
        Self(format!("/api{}", encoded.collect::<String>()))
    }

    pub fn health() -> Self {
        Self("/health".to_owned())
    }

    /// Adds to the query, if there is a value.
    pub fn with(self, key: &str, value: Option<impl Display>) -> Self {
        let Some(value) = value.map(|value| value.to_string()) else { return self };
        let separator = if self.0.contains('?') { '&' } else { '?' };
        Self(format!("{}{separator}{key}={}", self.0, utf8_percent_encode(&value, RESERVED)))
    }
}

pub struct Api {
    pub broker: Broker,
    agent: ureq::Agent,
}

impl Api {
    pub fn new(broker: Broker) -> Result<Self> {
        let roots = broker.roots(&broker.http)?;
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(crate::tls::provider()))
            .root_certs(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into());
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(concat!("leveret/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(broker.connect_timeout()));
        Ok(Self { broker, agent: config.build().into() })
    }

    pub fn get(&self, path: &Path) -> Result<Value> {
        self.send(Method::GET, path, &Value::Null)
    }

    /// Gives nothing if there is no such thing.
    pub fn find(&self, path: &Path) -> Result<Option<Value>> {
        match self.get(path) {
            Err(failure) if failure.kind == Kind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// A null `body` sends none, and an empty answer is null.
    pub fn send(&self, method: Method, path: &Path, body: &Value) -> Result<Value> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.send_bytes(method, path, "application/json", body.as_bytes())
    }

    pub fn send_bytes(
        &self,
        method: Method,
        path: &Path,
        kind: &str,
        body: &[u8],
    ) -> Result<Value> {
        let (status, answer) = self.exchange(method, path, kind, body)?;
        if status.is_success() { Ok(answer) } else { Err(self.refusal(status, &answer)) }
    }

    /// A health check's answer, and whether it passed.
    pub fn check(&self, path: &Path) -> Result<(bool, Value)> {
        match self.exchange(Method::GET, path, "application/json", &[])? {
            (StatusCode::OK, answer) => Ok((true, answer)),
            (StatusCode::SERVICE_UNAVAILABLE, answer) => Ok((false, answer)),
            (status, answer) => Err(self.refusal(status, &answer)),
        }
    }

    fn exchange(
        &self,
        method: Method,
        path: &Path,
        content_type: &str,
        body: &[u8],
    ) -> Result<(StatusCode, Value)> {
        let Broker { http, login, timeout, .. } = &self.broker;
        // A change, such as a move of a long queue, takes as long as it takes.
        let timeout = (method == Method::GET).then(|| self.broker.answer_timeout()).or(*timeout);
        let mut request = Request::builder().method(method).uri(format!("{http}{}", path.0));
        if let Some(login) = login {
            let encoded = BASE64_STANDARD.encode(format!("{}:{}", login.user, login.password));
            request = request.header("authorization", format!("Basic {encoded}"));
        }
        let request = request.header("content-type", content_type).body(body);
        let request = request.map_err(|cause| Kind::Usage.because(cause))?;
        let request = self.agent.configure_request(request).timeout_global(timeout).build();
        let mut response = self.agent.run(request).map_err(|cause| self.unreachable(cause))?;
        let bytes = response.body_mut().with_config().read_to_vec();
        let bytes = bytes.map_err(|cause| self.unreachable(cause))?;
        match parse_json(&bytes) {
            Ok(answer) => Ok((response.status(), answer)),
            Err(_) if bytes.is_empty() || !response.status().is_success() => {
                Ok((response.status(), Value::Null))
            }
            Err(_) => Err(http.unreachable("what answers there is not a broker's HTTP API")),
        }
    }

    fn unreachable(&self, cause: ureq::Error) -> Failure {
        let http = &self.broker.http;
        match cause {
            ureq::Error::Io(cause) if cause.kind() == ErrorKind::ConnectionRefused => {
                http.unreachable(cause).with_advice("is the broker running, and is that its URL?")
            }
            ureq::Error::Io(cause) => http.unreachable(cause),
            ureq::Error::Protocol(cause) => http
                .unreachable(cause)
                .with_advice("is that the broker's HTTP port, and is http or https right for it?"),
            cause => http.unreachable(cause),
        }
    }

    fn refusal(&self, status: StatusCode, answer: &Value) -> Failure {
        let (reason, problems) = (text(&answer["reason"]), items(&answer["problems"]));
        let kind = match status.as_u16() {
            // As in RabbitMQ, a grant or a limit for what is not there is a bad request.
            400 if reason == "vhost_or_user_not_found" || reason.starts_with("no such user") => {
                Kind::NotFound
            }
            401 | 403 | 429 => Kind::NotAllowed,
            404 => Kind::NotFound,
            400..500 | 507 => Kind::Refused,
            502..=504 => Kind::Unreachable,
            _ => Kind::Other,
        };
        let failure = match (reason, &self.broker.login) {
            _ if !problems.is_empty() => {
                kind.because("the broker refuses these, and has changed nothing:")
            }
            ("", _) => kind.because(format_args!("{} answered {status}", self.broker.http)),
            (reason, Some(login)) if kind == Kind::NotAllowed => {
                let reason = reason.replace("Not_Authorized", "wrong user or password");
                login.explain(kind.because(format_args!("refused for '{}': {reason}", login.user)))
            }
            (reason, _) => kind.because(reason),
        };
        failure.with_lines(problems.iter().map(|it| format!("  - {}", text(it))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_in_a_path_and_a_query() {
        let path =
            Path::new(&["/", "..", "%2F", "a b?#é"]).with("q", Some("&=+")).with("n", Some(1));
        assert_eq!(path.0, "/api/%2F/%2E%2E/%252F/a%20b%3F%23%C3%A9?q=%26%3D%2B&n=1");
    }
}
