//! Virtual hosts and their limits.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use axum::response::Response;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use leveret_shards::topology::{Edit, Limit, VhostDetails, VhostEntry};
use serde::Deserialize;
use serde_json::{Value, json};

use super::caller::Caller;
use super::editing::{self, Flag, Watched, aside, delete_status, is_set, put_status, writable};
use super::error::{ApiError, Result};
use super::json::Body;
use super::listing::Listing;
use super::parameters::Parameter;
use super::{Api, watch};
use crate::access::{Access, Tag, Tags};

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/api/vhosts", get(list))
        .route("/api/vhosts/{vhost}", get(show).put(create).delete(delete))
        .route("/api/vhosts/{vhost}/deletion/protection", post(protect).delete(protect))
        .route("/api/vhost-limits", get(list_limits))
        .route("/api/vhost-limits/{vhost}", get(list_limits))
        .route("/api/vhost-limits/{vhost}/{name}", put(set_limit).delete(clear_limit))
}

/// A request has these at the top, and an export in `metadata`.
#[derive(Default, Deserialize)]
pub struct VhostFields {
    description: Option<String>,
    tags: Option<Tags>,
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<String>,
    protected_from_deletion: Option<Flag>,
    tracing: Option<Flag>,
    metadata: Option<Box<Self>>,
}

impl VhostFields {
    /// `old` keeps its protection from deletion, unless the fields speak of that.
    pub fn into_edit(self, name: String, old: Option<&VhostEntry>) -> Result<Edit> {
        if is_set(self.tracing) {
            return Err(ApiError::bad_request("tracing is not supported"));
        }
        let inner = self.metadata.unwrap_or_default();
        let tags = self.tags.or(inner.tags).map(Tags::into_words).unwrap_or_default();
        let defaults_to_quorum =
            match self.default_queue_type.or(inner.default_queue_type).as_deref() {
                None | Some("" | "undefined" | "classic") => false,
                Some("quorum") => true,
                Some(other) => {
                    return Err(ApiError::bad_request(format_args!(
                        "unsupported default_queue_type '{other}'; expected classic or quorum"
                    )));
                }
            };
        let was_protected = old.is_some_and(|old| old.details.is_protected_from_deletion);
        let protected = self.protected_from_deletion.or(inner.protected_from_deletion);
        let details = VhostDetails {
            description: self.description.or(inner.description).unwrap_or_default(),
            tags,
            defaults_to_quorum,
            is_protected_from_deletion: protected.map_or(was_protected, |flag| flag.0),
        };
        Ok(Edit::PutVhost { name, details })
    }
}

/// What an export says of a virtual host.
pub fn definition(vhost: &VhostEntry) -> Value {
    let VhostDetails { description, tags, .. } = &vhost.details;
    let kind = if vhost.details.defaults_to_quorum { "quorum" } else { "classic" };
    let mut item = json!({"description": description, "tags": tags, "default_queue_type": kind});
    item["metadata"] = item.clone();
    if vhost.details.is_protected_from_deletion {
        item["metadata"]["protected_from_deletion"] = true.into();
    }
    item["name"] = vhost.name.as_str().into();
    item
}

fn describe(api: &Api, vhost: &VhostEntry) -> Value {
    let mut item = definition(vhost);
    item["protected_from_deletion"] = vhost.details.is_protected_from_deletion.into();
    item["tracing"] = false.into();
    item["cluster_state"] = json!({watch::node_name(): "running"});
    watch::add_vhost_figures(api, vhost.vhost, &mut item);
    item
}

async fn list(
    Watched(vhosts): Watched,
    State(api): State<Arc<Api>>,
    listing: Listing,
) -> Result<Response> {
    watch::catch_up(&api).await?;
    listing.respond(vhosts.iter().map(|vhost| describe(&api, vhost)).collect())
}

async fn show(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    listing: Listing,
) -> Result<Json<Value>> {
    caller.require(Tag::Administrator)?;
    let vhost = editing::entry(&api, &caller, &name)?;
    watch::catch_up(&api).await?;
    Ok(Json(listing.select(describe(&api, &vhost))))
}

async fn create(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    Body(fields): Body<VhostFields>,
) -> Result<StatusCode> {
    caller.require(Tag::Administrator)?;
    let old = api.topology.vhost(&name);
    let grant = old.is_none().then(|| Access::grant_all(caller.name(), &name));
    let edits = [fields.into_edit(name, old.as_deref())?].into_iter().chain(grant).collect();
    editing::first(aside(&api, |api| api.access.apply(edits)).await).map(put_status)
}

async fn delete(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    caller.require(Tag::Administrator)?;
    let verdict = aside(&api, |api| api.access.apply(vec![Edit::DeleteVhost(name)])).await;
    delete_status(editing::first(verdict).map_err(|error| match error.status {
        StatusCode::BAD_REQUEST => {
            ApiError::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", error.reason)
        }
        _ => error,
    })?)
}

async fn protect(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    method: Method,
) -> Result<StatusCode> {
    caller.require(Tag::Administrator)?;
    let mut details = editing::entry(&api, &caller, &name)?.details.clone();
    details.is_protected_from_deletion = method == Method::POST;
    editing::apply(&api, vec![Edit::PutVhost { name, details }]).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// `None` if it has none.
pub fn limits(vhost: &VhostEntry) -> Option<Value> {
    let limits = vhost.limits.iter().map(|(limit, value)| (limit.name(), *value));
    (!vhost.limits.is_empty()).then(|| limits.collect())
}

/// With no value, the edit takes the limit away.
pub fn limit_edit(vhost: &str, name: &str, value: Option<&Value>) -> Result<Edit> {
    let limit = Limit::ALL.into_iter().find(|limit| limit.name() == name).ok_or_else(|| {
        ApiError::bad_request(format_args!(
            "unrecognised limit '{name}'; expected max-connections or max-queues"
        ))
    })?;
    let refuse = || ApiError::bad_request(format_args!("{name} should be a whole number"));
    let value = value.map(|value| value.as_i64().ok_or_else(refuse)).transpose()?;
    Ok(Edit::SetLimit { vhost: vhost.into(), limit, value })
}

async fn list_limits(Watched(vhosts): Watched, listing: Listing) -> Result<Response> {
    let item =
        |vhost: &Arc<VhostEntry>| Some(json!({"vhost": vhost.name, "value": limits(vhost)?}));
    listing.respond(vhosts.iter().filter_map(item).collect())
}

async fn set_limit(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
    Body(Parameter { value }): Body<Parameter>,
) -> Result<StatusCode> {
    caller.require(Tag::Administrator)?;
    writable(&caller, &vhost)?;
    editing::apply(&api, vec![limit_edit(&vhost, &name, Some(&value))?]).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn clear_limit(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    caller.require(Tag::Administrator)?;
    caller.vhost(&vhost)?;
    editing::apply(&api, vec![limit_edit(&vhost, &name, None)?]).await?;
    Ok(StatusCode::NO_CONTENT)
}
