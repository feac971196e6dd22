//! RabbitMQ's parameters. Those of a virtual host are another view of its limits and operator
//! policies. Global ones are kept for whoever reads them, and only `cluster_name` has an effect.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use leveret_shards::topology::{Document, Edit, Limit, PolicyKind, Topology, VhostEntry};
use serde::Deserialize;
use serde_json::{Value, json};

use super::caller::Caller;
use super::editing::{self, Covered, aside, delete_status, put_status, writable};
use super::error::{ApiError, Result};
use super::json::Body;
use super::listing::Listing;
use super::policies::{self, PolicyFields};
use super::{Api, vhosts};
use crate::access::Tag;

pub const LIMITS: &str = "vhost-limits";
const OPERATOR_POLICY: &str = "operator_policy";
pub const GLOBAL: &str = "global parameter";
const CLUSTER_NAME: &str = "cluster_name";
const MAX_NAME_BYTES: usize = 255;

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/api/parameters", get(list))
        .route("/api/parameters/{component}", get(list))
        .route("/api/parameters/{component}/{vhost}", get(list))
        .route("/api/parameters/{component}/{vhost}/{name}", get(show).put(set).delete(clear))
        .route("/api/global-parameters", get(list_global))
        .route(
            "/api/global-parameters/{name}",
            get(show_global).put(set_global).delete(clear_global),
        )
        .route("/api/cluster-name", get(show_cluster_name).put(set_cluster_name))
}

#[derive(Deserialize)]
pub struct Parameter {
    pub value: Value,
}

/// The parts of a path.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Place {
    pub component: String,
    pub vhost: String,
    pub name: String,
}

impl Place {
    /// The edits that give the parameter this value, and nothing of its old one.
    pub fn into_edits(self, value: &Value) -> Result<Vec<Edit>> {
        let refuse = |reason: &str| Err(ApiError::bad_request(reason));
        match &*self.component {
            OPERATOR_POLICY => {
                let fields = serde_path_to_error::deserialize::<_, PolicyFields>(value);
                let fields = fields.map_err(ApiError::bad_request)?;
                Ok(vec![fields.into_edit(self.vhost, PolicyKind::Operator, self.name)?])
            }
            LIMITS if self.name != "limits" => refuse("the name of vhost-limits must be 'limits'"),
            LIMITS if !value.is_object() && *value != json!([]) => {
                refuse("limits must be an object")
            }
            LIMITS => {
                let given = value.as_object().into_iter().flatten();
                let given = given.map(|(name, it)| vhosts::limit_edit(&self.vhost, name, Some(it)));
                no_limits(&self.vhost).into_iter().map(Ok).chain(given).collect()
            }
            "shovel" => refuse("shovels are not supported"),
            other if other.starts_with("federation") => refuse("federation is not supported"),
            other => refuse(&format!("component {other} not found")),
        }
    }

    fn find(&self, api: &Api, caller: &Caller) -> Result<Value> {
        let vhost = editing::entry(api, caller, &self.vhost)?;
        let is_it = |it: &Value| it["component"] == *self.component && it["name"] == *self.name;
        definitions(&vhost).find(is_it).ok_or_else(ApiError::not_found)
    }
}

fn no_limits(vhost: &str) -> [Edit; 2] {
    Limit::ALL.map(|limit| Edit::SetLimit { vhost: vhost.into(), limit, value: None })
}

pub fn definitions(vhost: &VhostEntry) -> impl Iterator<Item = Value> {
    let item = |component: &str, name: &str, value: Value| json!({"vhost": vhost.name, "component": component, "name": name, "value": value});
    let policies = vhost.policies(PolicyKind::Operator);
    let policies = policies.map(move |it| item(OPERATOR_POLICY, &it.name, policies::terms(it)));
    policies.chain(vhosts::limits(vhost).map(|limits| item(LIMITS, "limits", limits)))
}

async fn list(
    Covered(vhosts, caller): Covered,
    Path(place): Path<Place>,
    listing: Listing,
) -> Result<Response> {
    caller.require(Tag::Policymaker)?;
    let is_wanted = |it: &Value| place.component.is_empty() || it["component"] == *place.component;
    listing.respond(vhosts.iter().flat_map(|vhost| definitions(vhost)).filter(is_wanted).collect())
}

async fn show(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(place): Path<Place>,
) -> Result<Json<Value>> {
    caller.require(Tag::Policymaker)?;
    place.find(&api, &caller).map(Json)
}

/// Both components are there to bind a tenant, so no policymaker may change them.
async fn set(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(place): Path<Place>,
    Body(Parameter { value }): Body<Parameter>,
) -> Result<StatusCode> {
    caller.require(Tag::Administrator)?;
    writable(&caller, &place.vhost)?;
    let existed = place.find(&api, &caller).is_ok();
    editing::apply(&api, aside(&api, move |_| place.into_edits(&value)).await?).await?;
    Ok(put_status(existed))
}

async fn clear(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(place): Path<Place>,
) -> Result<StatusCode> {
    caller.require(Tag::Administrator)?;
    place.find(&api, &caller)?;
    let Place { component, vhost, name } = place;
    let edits = match &*component {
        LIMITS => no_limits(&vhost).into(),
        _ => vec![Edit::DeletePolicy { vhost, kind: PolicyKind::Operator, name }],
    };
    editing::apply(&api, edits).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub fn global_edit(name: String, value: &Value) -> Result<Edit> {
    let reason = match &*name {
        _ if name.is_empty() || name.len() > MAX_NAME_BYTES => "a name must have 1 to 255 bytes",
        _ if name.starts_with("mqtt_") => "MQTT is not supported",
        CLUSTER_NAME if !value.is_string() => "a cluster's name must be a string",
        _ => {
            let bytes = value.to_string().into_bytes();
            return Ok(Edit::PutDocument { kind: GLOBAL, name, vhost: None, bytes });
        }
    };
    Err(ApiError::bad_request(reason))
}

pub fn global_definition(document: &Document) -> Value {
    let value: Value = serde_json::from_slice(&document.bytes).expect("it was stored as JSON");
    json!({"name": document.name, "value": value})
}

fn global(topology: &Topology, name: &str) -> Option<Value> {
    topology.read(|view| view.document(GLOBAL, name).cloned()).map(|it| global_definition(&it))
}

async fn list_global(
    caller: Caller,
    State(api): State<Arc<Api>>,
    listing: Listing,
) -> Result<Response> {
    caller.require(Tag::Policymaker)?;
    aside(&api, |api| {
        let all = api.topology.documents(GLOBAL);
        listing.respond(all.iter().map(|it| global_definition(it)).collect())
    })
    .await
}

async fn show_global(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
) -> Result<Json<Value>> {
    caller.require(Tag::Policymaker)?;
    aside(&api, move |api| global(&api.topology, &name))
        .await
        .map(Json)
        .ok_or_else(ApiError::not_found)
}

async fn set_global(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    Body(Parameter { value }): Body<Parameter>,
) -> Result<StatusCode> {
    caller.require(tag_to_change(&name))?;
    editing::apply(&api, vec![global_edit(name, &value)?]).await.map(put_status)
}

async fn clear_global(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    caller.require(tag_to_change(&name))?;
    delete_status(editing::apply(&api, vec![Edit::DeleteDocument { kind: GLOBAL, name }]).await?)
}

fn tag_to_change(global: &str) -> Tag {
    if global == CLUSTER_NAME { Tag::Administrator } else { Tag::Policymaker }
}

/// The node's name, unless it has been given another. It blocks.
pub fn cluster_name(api: &Api) -> Value {
    global(&api.topology, CLUSTER_NAME)
        .map_or_else(|| super::watch::node_name().into(), |mut it| it["value"].take())
}

async fn show_cluster_name(_: Caller, State(api): State<Arc<Api>>) -> Json<Value> {
    Json(json!({"name": aside(&api, cluster_name).await}))
}

#[derive(Deserialize)]
struct ClusterName {
    name: String,
}

async fn set_cluster_name(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Body(ClusterName { name }): Body<ClusterName>,
) -> Result<StatusCode> {
    caller.require(Tag::Administrator)?;
    editing::apply(&api, vec![global_edit(CLUSTER_NAME.into(), &name.into())?]).await?;
    Ok(StatusCode::NO_CONTENT)
}
