//! Policies and operator policies.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Json, Router};
use leveret_shards::topology::{ApplyTo, Edit, Policy, PolicyDeclaration, PolicyKind, VhostEntry};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Api;
use super::caller::Caller;
use super::editing::{self, Covered, aside, delete_status, put_status, writable};
use super::error::{ApiError, Result};
use super::json::{Body, JsonTable, table_to_json};
use super::listing::Listing;
use crate::access::{Tag, check_pattern_cost};

pub fn routes() -> Router<Arc<Api>> {
    let under = |path: &str, kind: PolicyKind| {
        Router::new()
            .route(path, get(list))
            .route(&format!("{path}/{{vhost}}"), get(list))
            .route(&format!("{path}/{{vhost}}/{{name}}"), get(show).put(create).delete(delete))
            .route_layer(Extension(kind))
    };
    under("/api/policies", PolicyKind::Regular)
        .merge(under("/api/operator-policies", PolicyKind::Operator))
}

#[derive(Deserialize)]
pub struct PolicyFields {
    pattern: String,
    definition: JsonTable,
    priority: Option<i64>,
    #[serde(rename = "apply-to", alias = "apply_to")]
    apply_to: Option<ApplyTo>,
}

impl PolicyFields {
    /// It compiles the pattern, which can take milliseconds.
    pub fn into_edit(self, vhost: String, kind: PolicyKind, name: String) -> Result<Edit> {
        check_pattern_cost(&self.pattern)
            .map_err(|problem| ApiError::bad_request(format_args!("invalid pattern: {problem}")))?;
        let declaration = PolicyDeclaration {
            kind,
            name,
            pattern: self.pattern,
            apply_to: self.apply_to.unwrap_or_default(),
            priority: self.priority.unwrap_or(0),
            definition: self.definition.0,
        };
        Ok(Edit::PutPolicy { policy: Policy::new(&vhost, declaration)?.into(), vhost })
    }
}

/// All but its name and virtual host.
pub fn terms(policy: &Policy) -> Value {
    json!({
        "pattern": policy.pattern,
        "apply-to": policy.apply_to,
        "priority": policy.priority,
        "definition": table_to_json(&policy.definition),
    })
}

pub fn definition(vhost: &VhostEntry, policy: &Policy) -> Value {
    let mut item = terms(policy);
    (item["vhost"], item["name"]) = (json!(vhost.name), json!(policy.name));
    item
}

fn needed_tag(kind: PolicyKind) -> Tag {
    if kind == PolicyKind::Operator { Tag::Administrator } else { Tag::Policymaker }
}

async fn list(
    Covered(vhosts, _): Covered,
    Extension(kind): Extension<PolicyKind>,
    listing: Listing,
) -> Result<Response> {
    let rows = vhosts.iter().flat_map(|vhost| vhost.policies(kind).map(|it| definition(vhost, it)));
    listing.respond(rows.collect())
}

async fn show(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Extension(kind): Extension<PolicyKind>,
    Path((vhost, name)): Path<(String, String)>,
) -> Result<Json<Value>> {
    caller.require(needed_tag(kind))?;
    let vhost = editing::entry(&api, &caller, &vhost)?;
    Ok(Json(definition(&vhost, vhost.policy(kind, &name).ok_or_else(ApiError::not_found)?)))
}

async fn create(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Extension(kind): Extension<PolicyKind>,
    Path((vhost, name)): Path<(String, String)>,
    Body(fields): Body<PolicyFields>,
) -> Result<StatusCode> {
    caller.require(needed_tag(kind))?;
    writable(&caller, &vhost)?;
    let edit = aside(&api, move |_| fields.into_edit(vhost, kind, name)).await?;
    editing::apply(&api, vec![edit]).await.map(put_status)
}

async fn delete(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Extension(kind): Extension<PolicyKind>,
    Path((vhost, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    caller.require(needed_tag(kind))?;
    caller.vhost(&vhost)?;
    delete_status(editing::apply(&api, vec![Edit::DeletePolicy { vhost, kind, name }]).await?)
}
