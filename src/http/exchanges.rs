//! Listing and deleting exchanges, and asking where one would send a message.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use leveret_shards::topology::{ExchangeEntry, Request, Step};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Api;
use super::bindings::Link;
use super::caller::Caller;
use super::editing::{self, Covered, aside, ask, delete_status, exchange_name, find_exchange};
use super::error::{ApiError, Result};
use super::json::{Body, JsonTable, Options, table_to_json};
use super::listing::{Listing, Row};
use super::messages::short_key;
use crate::access::Action;

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/api/exchanges", get(list))
        .route("/api/exchanges/{vhost}", get(list))
        .route("/api/exchanges/{vhost}/{name}", get(show).delete(delete))
        .route("/api/exchanges/{vhost}/{name}/route", post(route))
}

/// What an export says of an exchange.
pub fn definition(exchange: &ExchangeEntry) -> Value {
    json!({
        "name": exchange.name,
        "vhost": exchange.vhost_name(),
        "type": exchange.kind.name(),
        "durable": exchange.durable,
        "auto_delete": exchange.auto_delete,
        "internal": exchange.internal,
        "arguments": table_to_json(&exchange.arguments),
    })
}

fn describe(exchange: &ExchangeEntry) -> Value {
    let mut item = definition(exchange);
    if let Some(policy) = &exchange.policy {
        item["policy"] = policy.name.as_str().into();
    }
    item
}

impl Row for Arc<ExchangeEntry> {
    fn name(&self) -> &str {
        &self.name
    }

    fn render(&self) -> Value {
        describe(self)
    }
}

async fn list(
    Covered(vhosts, _): Covered,
    State(api): State<Arc<Api>>,
    listing: Listing,
) -> Result<Response> {
    aside(&api, move |api| {
        listing.respond(api.topology.read(|view| {
            vhosts.iter().flat_map(|vhost| view.exchanges(vhost.vhost)).cloned().collect()
        }))
    })
    .await
}

async fn show(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
    listing: Listing,
) -> Result<Json<Value>> {
    let vhost = caller.vhost(&vhost)?;
    let exchange = find_exchange(&api, vhost, &name).await;
    let mut item = describe(&*exchange.ok_or_else(ApiError::not_found)?);
    // Rates for each channel and queue, which RabbitMQ too leaves empty by default.
    (item["incoming"], item["outgoing"]) = (json!([]), json!([]));
    Ok(Json(listing.select(item)))
}

/// A misspelt condition must not delete.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Conditions {
    #[serde(rename = "if-unused")]
    if_unused: Option<String>,
}

async fn delete(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
    Options(conditions): Options<Conditions>,
) -> Result<StatusCode> {
    let name = exchange_name(&name).to_owned();
    caller.check(caller.vhost(&vhost)?, Action::DeleteExchange(&name))?;
    let if_unused = conditions.if_unused.is_some_and(|text| !text.eq_ignore_ascii_case("false"));
    delete_status(ask(&api, vhost, Request::DeleteExchange { name, if_unused }).await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Trial {
    #[serde(default)]
    routing_key: String,
    #[serde(default)]
    headers: JsonTable,
}

async fn route(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
    Body(Trial { routing_key, headers }): Body<Trial>,
) -> Result<Json<Value>> {
    let vhost = editing::entry(&api, &caller, &vhost)?;
    short_key(&routing_key)?;
    aside(&api, move |api| {
        let trace = api.topology.trace(&vhost, exchange_name(&name), &routing_key, &headers.0)?;
        let queue = |path: &Vec<Step>| {
            json!({"name": path.last().map(|step| step.destination.name()), "path": steps(path)})
        };
        Ok(Json(json!({
            "queues": trace.paths.iter().map(queue).collect::<Value>(),
            "queue_count": trace.queue_count,
            "missed": steps(&trace.missed),
            "missed_count": trace.missed_count,
        })))
    })
    .await
}

fn steps(steps: &[Step]) -> Value {
    let render = |Step { source, destination, binding, reason }: &Step| {
        let unbound = || Link::Implicit(destination.clone());
        let mut item = binding.clone().map_or_else(unbound, Link::Declared).definition();
        if binding.is_none() && !source.name.is_empty() {
            (item["source"], item["routing_key"]) = (json!(source.name), json!(""));
        }
        item["reason"] = reason.as_str().into();
        item
    };
    steps.iter().map(render).collect()
}
