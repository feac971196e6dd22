//! What the routes that list and change the topology have in common.

use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use leveret_shards::ids::VhostId;
use leveret_shards::topology::{
    Edit, ExchangeEntry, QueueEntry, Request, Verdict, VhostEntry, View,
};
use serde::Deserialize;
use serde_json::Value;

use super::Api;
use super::caller::Caller;
use super::error::{ApiError, Result};
use crate::access::Tag;

/// How a path names the exchange that has no name.
const DEFAULT_EXCHANGE: &str = "amq.default";

pub fn exchange_name(in_path: &str) -> &str {
    if in_path == DEFAULT_EXCHANGE { "" } else { in_path }
}

/// The virtual hosts that a list of contents covers: the one in its path, or all that the caller
/// may look into.
pub struct Covered(pub Vec<Arc<VhostEntry>>, pub Caller);

/// Like [`Covered`], for the totals and limits, which a monitoring user sees of all.
pub struct Watched(pub Vec<Arc<VhostEntry>>);

impl FromRequestParts<Arc<Api>> for Covered {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Response> {
        cover(parts, api, Tag::Administrator).await
    }
}

impl FromRequestParts<Arc<Api>> for Watched {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Response> {
        Ok(Self(cover(parts, api, Tag::Monitoring).await?.0))
    }
}

async fn cover(parts: &mut Parts, api: &Arc<Api>, opens_all: Tag) -> Result<Covered, Response> {
    let caller = Caller::from_request_parts(parts, api).await?;
    let path = RawPathParams::from_request_parts(parts, api).await;
    let path = path.map_err(IntoResponse::into_response)?;
    let named = path.iter().find(|(part, _)| *part == "vhost");
    let named = named.map(|(_, name)| caller.find_vhost(name, opens_all)).transpose();
    let vhosts = match named.map_err(ApiError::into_response)? {
        Some(vhost) => api.topology.vhost_by_id(vhost).into_iter().collect(),
        None => {
            let all = api.topology.vhosts().into_iter();
            all.filter(|it| caller.reaches(it.vhost, opens_all)).collect()
        }
    };
    Ok(Covered(vhosts, caller))
}

/// A virtual host that the caller may look into.
pub fn entry(api: &Api, caller: &Caller, name: &str) -> Result<Arc<VhostEntry>> {
    api.topology.vhost_by_id(caller.vhost(name)?).ok_or_else(ApiError::not_found)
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

pub async fn read<T: Send + 'static>(
    api: &Arc<Api>,
    look: impl FnOnce(View) -> T + Send + 'static,
) -> T {
    aside(api, |api| api.topology.read(look)).await
}

pub async fn find_queue(api: &Arc<Api>, vhost: VhostId, name: &str) -> Option<Arc<QueueEntry>> {
    let name = name.to_owned();
    read(api, move |view| view.queue(vhost, &name).cloned()).await
}

/// By its name in a path.
pub async fn find_exchange(
    api: &Arc<Api>,
    vhost: VhostId,
    name: &str,
) -> Option<Arc<ExchangeEntry>> {
    let name = exchange_name(name).to_owned();
    read(api, move |view| view.exchange(vhost, &name).cloned()).await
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
