//! What the routes that list and change the topology have in common.

use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::StatusCode;
use axum::http::request::Parts;
use leveret_shards::ids::VhostId;
use leveret_shards::topology::{Edit, Request, Verdict, VhostEntry};
use serde::Deserialize;
use serde_json::Value;

use super::Api;
use super::caller::Caller;
use super::error::{ApiError, Result};

/// How a path names the exchange that has no name.
const DEFAULT_EXCHANGE: &str = "amq.default";

pub fn exchange_name(in_path: &str) -> &str {
    if in_path == DEFAULT_EXCHANGE { "" } else { in_path }
}

/// The virtual hosts that a list covers: the one in its path, or all that the caller can see.
pub struct Covered(pub Vec<Arc<VhostEntry>>, pub Caller);

impl FromRequestParts<Arc<Api>> for Covered {
    type Rejection = axum::response::Response;

    async fn from_request_parts(
        parts: &mut Parts,
        api: &Arc<Api>,
    ) -> Result<Self, Self::Rejection> {
        use axum::response::IntoResponse;
        let caller = Caller::from_request_parts(parts, api).await?;
        let path = RawPathParams::from_request_parts(parts, api).await;
        let path = path.map_err(|it| ApiError::bad_request(it.body_text()).into_response())?;
        let vhosts = match path.iter().find(|(part, _)| *part == "vhost") {
            Some((_, name)) => vec![visible(api, &caller, name).map_err(ApiError::into_response)?],
            None => {
                api.topology.vhosts().into_iter().filter(|it| caller.can_see(it.vhost)).collect()
            }
        };
        Ok(Self(vhosts, caller))
    }
}

pub fn visible(api: &Api, caller: &Caller, name: &str) -> Result<Arc<VhostEntry>> {
    api.topology.vhost_by_id(caller.visible_vhost(name)?).ok_or_else(ApiError::not_found)
}

/// A virtual host to put something in. RabbitMQ has other words for this one's absence.
pub fn writable(caller: &Caller, name: &str) -> Result<VhostId> {
    caller.vhost(name).map_err(|error| match error.status {
        StatusCode::NOT_FOUND => ApiError::new(error.status, "not_found", "vhost_not_found"),
        _ => error,
    })
}

/// Runs work that grows with the topology, or waits for the disk, off the HTTP thread.
pub async fn aside<T: Send + 'static>(
    api: &Arc<Api>,
    work: impl FnOnce(&Api) -> T + Send + 'static,
) -> T {
    let api = api.clone();
    tokio::task::spawn_blocking(move || work(&api)).await.expect("a panic ends the process")
}

/// Whether the subject of the first edit existed.
pub fn first(verdict: Verdict) -> Result<bool> {
    Ok(verdict.map_err(|mut refused| refused.swap_remove(0).refusal)?[0])
}

pub async fn apply(api: &Arc<Api>, edits: Vec<Edit>) -> Result<bool> {
    first(aside(api, |api| api.topology.apply(edits)).await.await)
}

pub async fn ask(api: &Arc<Api>, vhost: String, request: Request) -> Result<bool> {
    apply(api, vec![Edit::Request { vhost, request }]).await
}

pub fn put_status(existed: bool) -> StatusCode {
    if existed { StatusCode::NO_CONTENT } else { StatusCode::CREATED }
}

pub fn delete_status(existed: bool) -> Result<StatusCode> {
    existed.then_some(StatusCode::NO_CONTENT).ok_or_else(ApiError::not_found)
}

/// A boolean, which RabbitMQ's own tools send as a string.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Flag(pub bool);

impl TryFrom<Value> for Flag {
    type Error = String;

    fn try_from(json: Value) -> Result<Self, String> {
        let flag = json.as_bool().or_else(|| json.as_str()?.parse().ok());
        flag.map(Self).ok_or_else(|| "expected true or false".into())
    }
}

pub fn is_set(flag: Option<Flag>) -> bool {
    flag.unwrap_or_default().0
}
