//! The totals: of the broker, of each shard, and of a virtual host.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use leveret_shards::ids::VhostId;
use leveret_shards::topology::View;
use serde_json::{Value, json};

use super::history::{FINE_SECONDS, History, KEPT_SECONDS};
use super::mirror::{ShardRow, Totals};
use super::node::{exchange_types, listeners, node_name};
use super::stats::{
    CHURN, DELIVERIES, LENGTHS, MISHAPS, OCTETS, PUBLISHES, Ranges, Sampling, Stats,
};
use super::{catch_up, node};
use crate::access::Tag;
use crate::http::Api;
use crate::http::caller::Caller;
use crate::http::editing::aside;
use crate::http::error::{ApiError, Result};
use crate::http::json::Options;
use crate::http::listing::Listing;
use crate::http::parameters::cluster_name;

const MAX_SAMPLES: u64 = 1440;

pub fn routes() -> Router<Arc<Api>> {
    Router::new().route("/api/overview", get(overview)).route("/api/shards", get(shards))
}

fn sampling(
    history: &History<Totals>,
    age: Option<u64>,
    step: Option<u64>,
) -> Result<Option<Sampling<'_, Totals>>> {
    let Some((age, step)) = age.zip(step) else { return Ok(None) };
    if age > KEPT_SECONDS || !(1..=KEPT_SECONDS).contains(&step) || age / step > MAX_SAMPLES {
        return Err(ApiError::bad_request(format_args!(
            "samples may go back {KEPT_SECONDS} seconds, in at most {MAX_SAMPLES} steps"
        )));
    }
    Ok(Some(Sampling { history, age_ms: age * 1000, step_ms: step * 1000 }))
}

async fn overview(
    State(api): State<Arc<Api>>,
    caller: Caller,
    listing: Listing,
    Options(ranges): Options<Ranges>,
) -> Result<Json<Value>> {
    catch_up(&api).await?;
    let vhosts: Vec<_> = api.topology.vhosts().iter().map(|vhost| vhost.vhost).collect();
    let vhosts: Vec<_> =
        vhosts.into_iter().filter(|vhost| caller.reaches(*vhost, Tag::Monitoring)).collect();
    let counted = vhosts.clone();
    let (mut overview, exchanges) = aside(&api, move |api| {
        let count = |view: View| counted.iter().map(|it| view.exchanges(*it).len()).sum::<usize>();
        (about(api), api.topology.read(count))
    })
    .await;

    let (mirror, sees_all) = (api.watch.mirror(), caller.has(Tag::Monitoring));
    let sources: Vec<_> = match sees_all {
        true => vec![&mirror.broker],
        false => vhosts.iter().filter_map(|vhost| mirror.vhost(*vhost)).collect(),
    };
    // The history is of all tenants together.
    let stats = |age, step| -> Result<_> {
        let sampling = sampling(&mirror.history, age, step)?.filter(|_| sees_all);
        Ok(Stats { sampling, ..Stats::new(&sources, mirror.now_ms) })
    };
    let rates = stats(ranges.msg_rates_age, ranges.msg_rates_incr)?;
    let lengths = stats(ranges.lengths_age, ranges.lengths_incr)?;

    overview["message_stats"] = message_stats(&rates);
    rates.write(&mut overview["churn_rates"], CHURN, |it| &it.clients);
    lengths.write(&mut overview["queue_totals"], LENGTHS, |it| &it.queues.levels);
    overview["object_totals"] = json!({
        "connections": rates.sum(Totals::connections),
        "channels": rates.sum(Totals::channels),
        "consumers": rates.sum(|it| it.queues.levels.consumers.into()),
        "queues": rates.sum(|it| it.queue_count),
        "exchanges": exchanges,
    });
    if sees_all {
        overview["node"] = node_name().into();
        overview["listeners"] = listeners(&api);
        overview["contexts"] = node::contexts(&api);
    }
    Ok(Json(listing.select(overview)))
}

fn about(api: &Api) -> Value {
    let product = api.settings.product;
    json!({
        "product_name": product.name(),
        "product_version": product.version(),
        "management_version": product.version(),
        "rabbitmq_version": product.version(),
        "leveret_version": env!("CARGO_PKG_VERSION"),
        "cluster_name": cluster_name(api),
        "cluster_tags": {},
        "node_tags": {},
        "exchange_types": exchange_types(),
        "default_queue_type": "classic",
        "rates_mode": "basic",
        "sample_retention_policies": {"global": [FINE_SECONDS, KEPT_SECONDS]},
        "disable_stats": false,
        "enable_queue_totals": false,
        "is_op_policy_updating_enabled": true,
    })
}

fn message_stats(stats: &Stats<Totals>) -> Value {
    let mut all = json!({});
    stats.write(&mut all, PUBLISHES, |it| &it.clients.publishes);
    stats.write(&mut all, DELIVERIES, |it| &it.queues.counters.deliveries);
    stats.write(&mut all, MISHAPS, |it| &it.queues.counters);
    all
}

fn write_totals(into: &mut Value, stats: &Stats<Totals>) {
    into["message_stats"] = message_stats(stats);
    stats.write(into, LENGTHS, |it| &it.queues.levels);
    stats.write(into, OCTETS, |it| &it.clients);
}

/// Adds a virtual host's totals to its description, as of the last [`catch_up`].
pub fn add_vhost_figures(api: &Api, vhost: VhostId, into: &mut Value) {
    let mirror = api.watch.mirror();
    write_totals(into, &Stats::new(mirror.vhost(vhost).as_slice(), mirror.now_ms));
}

async fn shards(State(api): State<Arc<Api>>, caller: Caller, listing: Listing) -> Result<Response> {
    caller.require(Tag::Monitoring)?;
    catch_up(&api).await?;
    let mirror = api.watch.mirror();
    let describe = |(id, shard): (usize, &ShardRow)| {
        let (totals, machinery) = (shard.totals.value(), shard.machinery.value());
        let load = shard.machinery.rate(mirror.now_ms, |it| it.busy_ns) / 1e9;
        let mut shard_json = json!({
            "id": id,
            "core": api.settings.shard_cores[id],
            "load": (load.min(1.0) * 1000.0).round() / 1000.0,
            "busy_seconds": machinery.busy_ns as f64 / 1e9,
            "queues": totals.queue_count,
            "connections": totals.connections(),
            "consumers": totals.queues.levels.consumers,
            "memory_bytes": machinery.memory_bytes,
            "log_bytes": machinery.logs.file_bytes,
            "syncs": machinery.logs.syncs,
        });
        write_totals(&mut shard_json, &Stats::new(&[&shard.totals], mirror.now_ms));
        shard_json
    };
    listing.respond(mirror.shards.iter().enumerate().map(describe).collect())
}
