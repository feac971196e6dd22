//! RabbitMQ's health checks. One that fails gives 503.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::node::{node_name, protocol_name};
use crate::http::Api;
use crate::http::caller::Caller;
use crate::http::error::{ApiError, Result};
use crate::settings::Service;

/// How long a shard may take to answer.
const PATIENCE: Duration = Duration::from_secs(10);

type Verdict = (StatusCode, Json<Value>);

pub fn routes() -> Router<Arc<Api>> {
    let checks = Router::new()
        .route("/alarms", get(alarms))
        .route("/local-alarms", get(alarms))
        .route("/virtual-hosts", get(in_service))
        .route("/is-in-service", get(in_service))
        .route("/metadata-store/initialized", get(in_service))
        .route("/ready-to-serve-clients", get(ready))
        .route("/below-node-connection-limit", get(below_limit))
        .route("/node-is-quorum-critical", get(quorum))
        .route("/port-listener/{port}", get(port_listener))
        .route("/protocol-listener/{protocols}", get(protocol_listener))
        .route("/certificate-expiration/{within}/{unit}", get(certificate));
    Router::new()
        .nest("/api/health/checks", checks)
        .route("/api/healthchecks/node", get(in_service))
        .route("/api/healthchecks/node/{name}", get(node_in_service))
        .route("/api/aliveness-test/{vhost}", get(aliveness))
}

fn verdict(failure: Option<&str>, mut details: Value) -> Verdict {
    details["status"] = if failure.is_some() { "failed" } else { "ok" }.into();
    let Some(reason) = failure else { return (StatusCode::OK, Json(details)) };
    details["reason"] = reason.into();
    (StatusCode::SERVICE_UNAVAILABLE, Json(details))
}

/// Why the broker does not serve, if it does not.
async fn outage(api: &Api) -> Option<&'static str> {
    match tokio::time::timeout(PATIENCE, api.remote.visit_all(|_| ())).await {
        Ok(Ok(_)) if !api.stopping.load(Ordering::Relaxed) => None,
        Ok(_) => Some("the broker is stopping"),
        Err(_) => Some("a shard does not answer"),
    }
}

fn crowding(api: &Api) -> Option<&'static str> {
    let is_full = api.access.connection_count() >= api.settings.seats.connections;
    is_full.then_some("the limit on connections is reached")
}

async fn in_service(State(api): State<Arc<Api>>, _: Caller) -> Verdict {
    verdict(outage(&api).await, json!({}))
}

async fn node_in_service(
    api: State<Arc<Api>>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Verdict> {
    if name != node_name() {
        return Err(ApiError::not_found());
    }
    Ok(in_service(api, caller).await)
}

async fn below_limit(State(api): State<Arc<Api>>, _: Caller) -> Verdict {
    verdict(crowding(&api), json!({}))
}

async fn ready(State(api): State<Arc<Api>>, _: Caller) -> Verdict {
    verdict(outage(&api).await.or(crowding(&api)), json!({}))
}

async fn aliveness(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Path(vhost): Path<String>,
) -> Result<Verdict> {
    caller.watched_vhost(&vhost)?;
    Ok(verdict(outage(&api).await, json!({})))
}

async fn quorum(_: Caller) -> Verdict {
    verdict(None, json!({"reason": "single node cluster"}))
}

async fn alarms(State(api): State<Arc<Api>>, _: Caller) -> Result<Verdict> {
    let alarms = api.remote.visit_all(|visit| visit.shard.is_disk_nearly_full()).await?;
    if !alarms.contains(&true) {
        return Ok(verdict(None, json!({})));
    }
    let details = json!({"alarms": [{"node": node_name(), "resource": "disk"}]});
    Ok(verdict(Some("the disk is nearly full, so publishers are blocked"), details))
}

async fn port_listener(
    State(api): State<Arc<Api>>,
    _: Caller,
    Path(port): Path<String>,
) -> Result<Verdict> {
    let port: u16 = port.parse().map_err(|_| ApiError::bad_request("Invalid port"))?;
    let listeners = api.settings.transport.listeners.iter();
    let ports: Vec<_> = listeners.map(|listener| listener.address.port()).collect();
    Ok(match ports.contains(&port) {
        true => verdict(None, json!({"port": port})),
        false => verdict(Some("No active listener"), json!({"missing": port, "ports": ports})),
    })
}

async fn protocol_listener(
    State(api): State<Arc<Api>>,
    _: Caller,
    Path(wanted): Path<String>,
) -> Verdict {
    let transport = &api.settings.transport;
    let is_missing = |name: &&str| {
        service_named(name).is_none_or(|service| transport.address(service).is_none())
    };
    let missing: Vec<_> = wanted.split(',').filter(is_missing).collect();
    let protocols: Vec<_> =
        transport.listeners.iter().map(|it| protocol_name(it.service)).collect();
    match missing.is_empty() {
        true => verdict(None, json!({"protocols": protocols})),
        false => {
            verdict(Some("No active listener"), json!({"missing": missing, "protocols": protocols}))
        }
    }
}

fn service_named(name: &str) -> Option<Service> {
    Some(match &*name.to_lowercase() {
        "amqp" | "amqp091" | "amqp0-9-1" | "amqp10" | "amqp1.0" => Service::Amqp,
        "amqp/ssl" | "amqps" | "amqp091/ssl" | "amqp10/ssl" => Service::Amqps,
        "http" | "management" | "prometheus" | "http/prometheus" => Service::Http,
        "https" | "https/prometheus" => Service::Https,
        _ => return None,
    })
}

async fn certificate(
    State(api): State<Arc<Api>>,
    _: Caller,
    Path((within, unit)): Path<(String, String)>,
) -> Result<Verdict> {
    let within: u16 = within.parse().map_err(|_| ApiError::bad_request("Invalid number"))?;
    let days = match &*unit {
        "days" => 1,
        "weeks" => 7,
        "months" => 30,
        "years" => 365,
        _ => return Err(ApiError::bad_request("the unit is days, weeks, months or years")),
    };
    let deadline = SystemTime::now() + Duration::from_secs(u64::from(within) * days * 86_400);
    Ok(match api.tls.as_ref().map(|tls| tls.credentials().expires).filter(|at| *at <= deadline) {
        None => verdict(None, json!({})),
        Some(expires) => {
            let expires = humantime::format_rfc3339_seconds(expires).to_string();
            let expired = json!([{"node": node_name(), "certfile_expires_on": [expires]}]);
            verdict(Some("Certificates expiring"), json!({"expired": expired}))
        }
    })
}
