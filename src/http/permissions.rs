//! Permissions and topic permissions, all of it for administrators only.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{delete, get};
use axum::{Json, Router};
use leveret_shards::ids::VhostId;
use leveret_shards::topology::Edit;
use serde::Deserialize;
use serde_json::Value;

use super::Api;
use super::caller::Caller;
use super::editing::{delete_status, put_status};
use super::error::{ApiError, Result};
use super::json::Body;
use super::listing::Listing;
use super::users::{change, find};
use crate::access::{Access, Key, Patterns, Tag, TopicPatterns, User};

type Describe = fn(&User, Option<VhostId>) -> Vec<Value>;

/// What a list is narrowed to.
#[derive(Deserialize)]
struct Filter {
    vhost: Option<String>,
    user: Option<String>,
}

#[derive(Deserialize)]
struct Subject {
    vhost: String,
    user: String,
    exchange: Option<String>,
}

pub fn routes() -> Router<Arc<Api>> {
    let [permissions, topics] =
        [User::describe_permissions as Describe, User::describe_topic_permissions].map(
            |describe| {
                get(
                    async move |caller: Caller,
                                State(api): State<Arc<Api>>,
                                Path(filter),
                                listing: Listing|
                                -> Result<Response> {
                        listing.respond(list(&caller, &api, filter, describe)?)
                    },
                )
            },
        );
    Router::new()
        .route("/api/permissions", permissions.clone())
        .route("/api/users/{user}/permissions", permissions.clone())
        .route("/api/vhosts/{vhost}/permissions", permissions)
        .route("/api/permissions/{vhost}/{user}", get(show).put(grant).delete(revoke))
        .route("/api/topic-permissions", topics.clone())
        .route("/api/users/{user}/topic-permissions", topics.clone())
        .route("/api/vhosts/{vhost}/topic-permissions", topics)
        .route(
            "/api/topic-permissions/{vhost}/{user}",
            get(show_topics).put(grant_topic).delete(revoke_topics),
        )
        .route("/api/topic-permissions/{vhost}/{user}/{exchange}", delete(revoke_topics))
}

fn list(caller: &Caller, api: &Api, filter: Filter, describe: Describe) -> Result<Vec<Value>> {
    caller.require(Tag::Administrator)?;
    let vhost = filter.vhost.map(|name| caller.vhost(&name)).transpose()?;
    let users = match filter.user {
        Some(name) => vec![find(caller, api, &name)?],
        None => api.access.users(),
    };
    Ok(users.iter().flat_map(|user| describe(user, vhost)).collect())
}

async fn show(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(filter): Path<Filter>,
) -> Result<Json<Value>> {
    let mut found = list(&caller, &api, filter, User::describe_permissions)?;
    found.pop().map(Json).ok_or_else(ApiError::not_found)
}

async fn show_topics(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(filter): Path<Filter>,
) -> Result<Json<Value>> {
    let found = list(&caller, &api, filter, User::describe_topic_permissions)?;
    (!found.is_empty()).then(|| Json(found.into())).ok_or_else(ApiError::not_found)
}

async fn grant(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(subject): Path<Subject>,
    Body(patterns): Body<Patterns>,
) -> Result<StatusCode> {
    put(&caller, &api, subject, |user, vhost| patterns.into_edit(user, vhost)).await
}

async fn grant_topic(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(subject): Path<Subject>,
    Body(patterns): Body<TopicPatterns>,
) -> Result<StatusCode> {
    put(&caller, &api, subject, |user, vhost| patterns.into_edit(user, vhost)).await
}

async fn put(
    caller: &Caller,
    api: &Api,
    Subject { vhost, user, .. }: Subject,
    edit: impl FnOnce(&str, &str) -> Result<Edit, String> + Send + 'static,
) -> Result<StatusCode> {
    let has_vhost = api.topology.vhost(&vhost).is_some();
    let plan = move |access: &Access| {
        if !has_vhost || access.user(&user).is_none() {
            return Err(ApiError::bad_request("vhost_or_user_not_found"));
        }
        Ok(vec![edit(&user, &vhost).map_err(ApiError::bad_request)?])
    };
    Ok(put_status(change(caller, api, plan).await?))
}

async fn revoke(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(Subject { vhost, user, .. }): Path<Subject>,
) -> Result<StatusCode> {
    delete_status(
        change(&caller, &api, |_| Ok(vec![Key::Permission { user, vhost }.delete()])).await?,
    )
}

/// Without an exchange, all that the user has in the virtual host.
async fn revoke_topics(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(subject): Path<Subject>,
) -> Result<StatusCode> {
    let plan = move |access: &Access| {
        let user = access.user(&subject.user).ok_or_else(ApiError::not_found)?;
        let is_meant = |key: &&Key| {
            matches!(key, Key::Topic { vhost, exchange, .. }
                if *vhost == subject.vhost && subject.exchange.as_ref().is_none_or(|it| it == exchange))
        };
        Ok(Key::all_of(&user).iter().filter(is_meant).map(Key::delete).collect())
    };
    delete_status(change(&caller, &api, plan).await?)
}
