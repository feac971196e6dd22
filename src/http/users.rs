//! Users and their limits.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use leveret_shards::topology::Edit;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Api;
use super::caller::Caller;
use super::editing::{delete_status, put_status};
use super::error::{ApiError, Result};
use super::json::Body;
use super::listing::Listing;
use crate::access::{Access, Key, Tag, User, UserFields, UserLimits};

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/api/users", get(list))
        .route("/api/users/without-permissions", get(list_without_permissions))
        .route("/api/users/bulk-delete", post(delete_many))
        .route("/api/users/{user}", get(show).put(create).delete(delete))
        .route("/api/user-limits", get(list_limits))
        .route("/api/user-limits/{user}", get(show_limits))
        .route("/api/user-limits/{user}/{limit}", put(set_limit).delete(clear_limit))
}

/// Applies what `plan` makes, for an administrator. Returns whether any edit's subject existed.
pub(super) async fn change(
    caller: &Caller,
    api: &Api,
    plan: impl FnOnce(&Access) -> Result<Vec<Edit>> + Send + 'static,
) -> Result<bool> {
    caller.require(Tag::Administrator)?;
    let access = api.access;
    let outcome = tokio::task::spawn_blocking(move || access.change(|| plan(access))).await;
    let verdict = outcome.expect("a panic ends the process")?;
    Ok(verdict.map_err(|mut refused| refused.swap_remove(0).refusal)?.contains(&true))
}

/// For an administrator.
pub(super) fn find(caller: &Caller, api: &Api, name: &str) -> Result<Arc<User>> {
    caller.require(Tag::Administrator)?;
    api.access.user(name).ok_or_else(ApiError::not_found)
}

async fn list(caller: Caller, State(api): State<Arc<Api>>, listing: Listing) -> Result<Response> {
    caller.require(Tag::Administrator)?;
    listing.respond(api.access.users().iter().map(|user| user.describe()).collect())
}

async fn list_without_permissions(
    caller: Caller,
    State(api): State<Arc<Api>>,
    listing: Listing,
) -> Result<Response> {
    caller.require(Tag::Administrator)?;
    let users = api.access.users().into_iter().filter(|user| user.permissions.is_empty());
    listing.respond(users.map(|user| user.describe()).collect())
}

async fn show(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
) -> Result<Json<Value>> {
    Ok(Json(find(&caller, &api, &name)?.describe()))
}

async fn create(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    Body(fields): Body<UserFields>,
) -> Result<StatusCode> {
    let plan = move |access: &Access| {
        let limits = access.user(&name).map(|user| user.limits).unwrap_or_default();
        Ok(vec![fields.into_edit(&name, limits).map_err(ApiError::bad_request)?])
    };
    Ok(put_status(change(&caller, &api, plan).await?))
}

async fn delete(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    delete_status(change(&caller, &api, |access| Ok(deletions(access, &[name]))).await?)
}

#[derive(Deserialize)]
struct Names {
    users: Vec<String>,
}

async fn delete_many(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Body(names): Body<Names>,
) -> Result<StatusCode> {
    change(&caller, &api, move |access| Ok(deletions(access, &names.users))).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn deletions(access: &Access, names: &[String]) -> Vec<Edit> {
    let users = names.iter().filter_map(|name| access.user(name));
    users.flat_map(|user| Key::all_of(&user)).map(|key| key.delete()).collect()
}

/// A user sees its own.
async fn list_limits(
    caller: Caller,
    State(api): State<Arc<Api>>,
    listing: Listing,
) -> Result<Response> {
    let sees_all = caller.has(Tag::Monitoring);
    listing.respond(describe_limits(&if sees_all { api.access.users() } else { vec![caller.user] }))
}

async fn show_limits(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
) -> Result<Json<Value>> {
    if name != caller.name() {
        caller.require(Tag::Monitoring)?;
    }
    Ok(Json(describe_limits(&[api.access.user(&name).ok_or_else(ApiError::not_found)?]).into()))
}

fn describe_limits(users: &[Arc<User>]) -> Vec<Value> {
    let limited = users.iter().filter(|user| user.limits != UserLimits::default());
    limited.map(|user| json!({"user": *user.name, "value": user.limits})).collect()
}

#[derive(Deserialize)]
struct NewLimit {
    value: i64,
}

async fn set_limit(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(path): Path<(String, String)>,
    Body(NewLimit { value }): Body<NewLimit>,
) -> Result<StatusCode> {
    change_limit(&caller, &api, path, Some(value)).await
}

async fn clear_limit(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(path): Path<(String, String)>,
) -> Result<StatusCode> {
    change_limit(&caller, &api, path, None).await
}

async fn change_limit(
    caller: &Caller,
    api: &Api,
    (name, limit): (String, String),
    value: Option<i64>,
) -> Result<StatusCode> {
    let plan = move |access: &Access| {
        let missing = || ApiError::bad_request(format_args!("no such user '{name}'"));
        let user = access.user(&name).ok_or_else(missing)?;
        let limits = match &*limit {
            "max-connections" => UserLimits { max_connections: value, ..user.limits },
            "max-channels" => UserLimits { max_channels: value, ..user.limits },
            _ => {
                return Err(ApiError::bad_request(format_args!(
                    "unknown limit '{limit}'; use max-connections or max-channels"
                )));
            }
        };
        Ok(vec![user.edit_limits(limits)])
    };
    change(caller, api, plan).await.map(|_| StatusCode::NO_CONTENT)
}
