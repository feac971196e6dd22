//! The broker as RabbitMQ's one node: its process, its listeners, and small lists that tools ask for.

use std::sync::{Arc, LazyLock};
use std::{fs, process};

use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use leveret_shards::store::{Disk, OsDisk};
use leveret_shards::topology::ExchangeKind;
use rlimit::Resource;
use serde_json::{Value, json};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::catch_up;
use super::mirror::Machinery;
use super::stats::{CHURN, Fields, Stats};
use crate::access::Tag;
use crate::http::Api;
use crate::http::caller::Caller;
use crate::http::error::{ApiError, Result};
use crate::http::listing::Listing;
use crate::server::disk_free_min_bytes;
use crate::settings::Service;

const SYNCS: Fields<Machinery> = &[("io_sync_count", |it| it.logs.syncs)];

pub fn routes() -> Router<Arc<Api>> {
    let nothing = || get(async |_: Caller| Json(json!([])));
    Router::new()
        .route("/api/nodes", get(list))
        .route("/api/nodes/{name}", get(show))
        .route("/api/feature-flags", nothing())
        .route("/api/deprecated-features", nothing())
        .route("/api/deprecated-features/used", nothing())
        .route("/api/extensions", nothing())
}

pub fn node_name() -> &'static str {
    static NAME: LazyLock<String> =
        LazyLock::new(|| format!("leveret@{}", System::host_name().unwrap_or_default()));
    &NAME
}

/// What the kernel tells of the process and its disk. `None` is what it would not tell.
pub struct Resources {
    pub resident_bytes: Option<u64>,
    pub open_files: Option<u64>,
    pub max_files: Option<u64>,
    pub disk_free_bytes: Option<u64>,
    pub disk_free_min_bytes: u64,
}

impl Resources {
    pub async fn measure(api: &Arc<Api>) -> Self {
        let api = api.clone();
        let measuring = tokio::task::spawn_blocking(move || Self {
            resident_bytes: resident_bytes(),
            open_files: fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as u64),
            max_files: Resource::NOFILE.get_soft().ok(),
            disk_free_bytes: OsDisk.space(&api.settings.data_dir).ok().map(|it| it.free_bytes),
            disk_free_min_bytes: disk_free_min_bytes(&api.settings),
        });
        measuring.await.expect("a panic ends the process")
    }
}

fn resident_bytes() -> Option<u64> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
    Some(system.process(pid)?.memory())
}

async fn list(State(api): State<Arc<Api>>, caller: Caller, listing: Listing) -> Result<Response> {
    caller.require(Tag::Monitoring)?;
    listing.respond(vec![describe(&api).await?])
}

async fn show(
    State(api): State<Arc<Api>>,
    caller: Caller,
    listing: Listing,
    Path(name): Path<String>,
) -> Result<Json<Value>> {
    caller.require(Tag::Monitoring)?;
    if name != node_name() {
        return Err(ApiError::not_found());
    }
    Ok(Json(listing.select(describe(&api).await?)))
}

async fn describe(api: &Arc<Api>) -> Result<Value> {
    catch_up(api).await?;
    let resources = Resources::measure(api).await;
    let mirror = api.watch.mirror();
    let machinery: Vec<_> = mirror.shards.iter().map(|shard| &shard.machinery).collect();
    let machinery = Stats::new(&machinery, mirror.now_ms);
    let mut node = json!({
        "name": node_name(),
        "type": "disc",
        "running": true,
        "being_drained": false,
        "partitions": [],
        "cluster_links": [],
        "enabled_plugins": [],
        "rabbitmq_version": api.settings.product.version(),
        "os_pid": process::id().to_string(),
        "uptime": api.remote.now_ms() - api.watch.started_ms,
        "processors": api.settings.shard_cores.len(),
        "db_dir": api.settings.data_dir.to_string_lossy(),
        "rates_mode": "basic",
        "exchange_types": exchange_types(),
        "contexts": contexts(api),
        "fd_used": resources.open_files,
        "fd_total": resources.max_files,
        "mem_used": resources.resident_bytes,
        "mem_calculation_strategy": "rss",
        "mem_limit": api.settings.memory_budget_bytes,
        "mem_messages": machinery.sum(|it| it.memory_bytes),
        // Messages are paged out instead, so memory never blocks a publisher.
        "mem_alarm": false,
        "disk_free": resources.disk_free_bytes,
        "disk_free_limit": resources.disk_free_min_bytes,
        "disk_free_alarm": mirror.is_disk_nearly_full,
    });
    machinery.write(&mut node, SYNCS, |it| it);
    Stats::new(&[&mirror.broker], mirror.now_ms).write(&mut node, CHURN, |it| &it.clients);
    Ok(node)
}

/// As RabbitMQ calls it.
pub fn protocol_name(service: Service) -> &'static str {
    match service {
        Service::Amqp => "amqp",
        Service::Amqps => "amqp/ssl",
        Service::Http => "http",
        Service::Https => "https",
    }
}

pub fn listeners(api: &Api) -> Value {
    let listeners = api.settings.transport.listeners.iter().map(|listener| {
        json!({
            "node": node_name(),
            "protocol": protocol_name(listener.service),
            "ip_address": listener.address.ip(),
            "port": listener.address.port(),
            "tls": listener.service.has_tls(),
        })
    });
    listeners.collect()
}

pub fn contexts(api: &Api) -> Value {
    let listeners = api.settings.transport.listeners.iter().filter(|it| !it.service.is_amqp());
    let contexts = listeners.map(|listener| {
        json!({
            "node": node_name(),
            "description": format!("{} Management", api.settings.product.name()),
            "path": "/",
            "ip": listener.address.ip(),
            "port": listener.address.port().to_string(),
        })
    });
    contexts.collect()
}

pub fn exchange_types() -> Value {
    let kinds = [
        (ExchangeKind::Direct, "Routes by the whole routing key"),
        (ExchangeKind::Fanout, "Routes to all that is bound"),
        (ExchangeKind::Headers, "Routes by the message's headers"),
        (ExchangeKind::Topic, "Routes by patterns of the routing key's words"),
        (ExchangeKind::ConsistentHash, "Routes each key to one of its queues"),
        (ExchangeKind::Delayed, "Routes after the delay in x-delay"),
    ];
    let describe = |(kind, description): (ExchangeKind, _)| json!({"name": kind.name(), "description": description, "enabled": true});
    kinds.into_iter().map(describe).collect()
}
