//! Queues, from the mirror. A list is filtered and sorted where it lies, and only the rows that
//! are sent become JSON.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use leveret_shards::counters::QueueLevels;
use leveret_shards::ids::VhostId;
use leveret_shards::topology::QueueEntry;
use serde_json::{Value, json};

use super::census::{self, Choice};
use super::collector::{collect_slice, complete_round};
use super::mirror::{Mirror, QueueFigures, QueueRow};
use super::node::node_name;
use super::stats::{
    ARRIVALS, DELIVERIES, Fields, LENGTHS, MISHAPS, Ranges, Stats, write_idle_since,
    write_present_samples,
};
use super::{catch_up, consumers};
use crate::http::Api;
use crate::http::caller::Caller;
use crate::http::editing::{Covered, find_queue};
use crate::http::error::{ApiError, Result};
use crate::http::json::{Options, table_to_json};
use crate::http::listing::{Chosen, Listing, Row, SortKey};

/// These have no rates.
const SIZES: Fields<QueueLevels> = &[
    ("consumers", |it| it.consumers.into()),
    ("message_bytes", |it| it.ready_bytes + it.unacked_bytes),
    ("message_bytes_ready", |it| it.ready_bytes),
    ("message_bytes_unacknowledged", |it| it.unacked_bytes),
];

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/api/queues", get(list))
        .route("/api/queues/detailed", get(list))
        .route("/api/queues/{vhost}", get(list))
        .route("/api/queues/{vhost}/{name}", get(show))
}

/// A queue whose figures are looked up when its turn comes to be sent.
struct Listed {
    api: Arc<Api>,
    definition: Arc<QueueEntry>,
    /// Whether samples are wanted of the lengths, and of the counters.
    samples: (bool, bool),
}

impl Listed {
    fn new(api: &Arc<Api>, definition: Arc<QueueEntry>, ranges: &Ranges) -> Self {
        let samples = (ranges.lengths_age.is_some(), ranges.msg_rates_age.is_some());
        Self { api: api.clone(), definition, samples }
    }
}

impl Row for Listed {
    fn name(&self) -> &str {
        &self.definition.name
    }

    fn render(&self) -> Value {
        let mirror = self.api.watch.mirror();
        let mut queue = match mirror.queue(self.definition.address.id) {
            Some(row) => describe(row, mirror.now_ms),
            None => describe(&QueueRow::blank(self.definition.clone()), mirror.now_ms),
        };
        if self.samples.0 {
            write_present_samples(&mut queue, mirror.now_ms);
        }
        if let Some(stats) = queue.get_mut("message_stats").filter(|_| self.samples.1) {
            write_present_samples(stats, mirror.now_ms);
        }
        queue
    }
}

async fn list(
    State(api): State<Arc<Api>>,
    Covered(vhosts, _): Covered,
    listing: Listing,
    Options(ranges): Options<Ranges>,
) -> Result<Response> {
    let vhosts: Vec<_> = vhosts.iter().map(|vhost| vhost.vhost).collect();
    if listing.is_paged() {
        catch_up(&api).await?
    } else {
        complete_round(&api).await?
    };
    let chosen = choose(&api.watch.mirror(), &vhosts, &listing)?
        .map(|(_, row)| Listed::new(&api, row.definition.clone(), &ranges));
    Ok(listing.send(chosen))
}

type Named<'a> = (&'a str, &'a QueueRow);

fn choose<'a>(
    mirror: &'a Mirror,
    vhosts: &[VhostId],
    listing: &Listing,
) -> Result<Chosen<Named<'a>>> {
    let mut rows = Vec::new();
    vhosts.iter().for_each(|vhost| rows.extend(mirror.queues(*vhost)));
    let name: for<'b> fn(&'b Named<'a>) -> &'b str = |row| row.0;
    let (field, now_ms) = (listing.sort_field(), mirror.now_ms);
    let counted = field.strip_suffix("_details.rate");
    match (figure_named(counted.unwrap_or(field)), field) {
        (Some(figure), _) if counted.is_some() => {
            listing.choose(rows, name, |(_, row)| row.figures.rate(now_ms, &figure))
        }
        (Some(figure), _) => {
            listing.choose(rows, name, |(_, row)| row.figures.peek().map_or(0, &figure))
        }
        (_, "name") if vhosts.len() > 1 => listing.choose(rows, name, |row| row.0),
        (_, "" | "name" | "vhost" | "node") => listing.choose(rows, name, |_| ()),
        (_, "shard") => listing.choose(rows, name, |(_, row)| row.shard),
        (_, "idle_since") => listing.choose(rows, name, |(_, row)| row.active_ms),
        (_, "state") => listing.choose(rows, name, |(_, row)| state(row)),
        (_, "type") => listing.choose(rows, name, |(_, row)| kind(&row.definition)),
        (_, "durable") => listing.choose(rows, name, |(_, row)| row.definition.durable),
        (_, "policy") => {
            listing.choose(rows, name, |&(_, row)| row.definition.policy().map(|it| &*it.name))
        }
        _ if rows.first().is_some_and(|(_, row)| !has_field(&row.definition, field)) => {
            Err(listing.unknown_sort())
        }
        _ => listing.choose(rows, name, |(_, row)| {
            SortKey::from(describe_definition(&row.definition).sort_key(field))
        }),
    }
}

fn has_field(queue: &QueueEntry, field: &str) -> bool {
    describe_definition(queue).get(field.split_once('.').map_or(field, |it| it.0)).is_some()
}

type Figure = Box<dyn Fn(&QueueFigures) -> u64>;

fn figure_named(name: &str) -> Option<Figure> {
    fn find<P>(fields: Fields<P>, name: &str, part: fn(&QueueFigures) -> &P) -> Option<Figure> {
        let &(_, field) = fields.iter().find(|(known, _)| *known == name)?;
        Some(Box::new(move |figures| field(part(figures))))
    }
    match name.strip_prefix("message_stats.") {
        None => find(LENGTHS, name, |it| &it.levels).or(find(SIZES, name, |it| &it.levels)),
        Some(name) => find(ARRIVALS, name, |it| &it.counters)
            .or(find(MISHAPS, name, |it| &it.counters))
            .or(find(DELIVERIES, name, |it| &it.counters.deliveries)),
    }
}

async fn show(
    State(api): State<Arc<Api>>,
    caller: Caller,
    listing: Listing,
    Options(ranges): Options<Ranges>,
    Path((vhost, name)): Path<(String, String)>,
) -> Result<Json<Value>> {
    let vhost = caller.vhost(&vhost)?;
    let definition = find_queue(&api, vhost, &name).await;
    let definition = definition.filter(|queue| queue.is_plain()).ok_or_else(ApiError::not_found)?;
    let (id, owner) = (definition.address.id, definition.owner);
    api.remote.visit_all(move |visit| visit.shard.hasten_report(id)).await?;
    collect_slice(&api).await?;
    let mut queue = Listed::new(&api, definition, &ranges).render();

    let mut users = Vec::new();
    if queue["consumers"] != 0 || owner.is_some() {
        let choice = Choice { vhost: Some(vhost), ..Choice::default() };
        let found = census::take(&api, choice, move |connection| {
            let consumers = connection.consumers(&|queue| queue.address.id == id);
            (!consumers.is_empty() || owner == Some(connection.id())).then_some(consumers)
        });
        users = found.await?;
    }
    if let Some(seen) = users.iter().find(|seen| Some(seen.client.view.id) == owner) {
        queue["owner_pid_details"] = seen.client.reference();
    }
    let consumers = consumers::rows(&api, users).await?;
    let exclusive = consumers.iter().find(|consumer| consumer.view.exclusive);
    let chosen = consumers.iter().find(|consumer| consumer.is_chosen == Some(true));
    queue["exclusive_consumer_tag"] = exclusive.map(Row::name).into();
    queue["single_active_consumer_tag"] = chosen.map(Row::name).into();
    queue["consumer_details"] = consumers.iter().map(Row::render).collect();
    queue["incoming"] = json!([]);
    queue["deliveries"] = json!([]);
    Ok(Json(listing.select(queue)))
}

fn describe(row: &QueueRow, now_ms: u64) -> Value {
    let (mut queue, figures) = (describe_definition(&row.definition), row.figures.value());
    queue["node"] = node_name().into();
    queue["shard"] = row.shard.0.into();
    queue["state"] = state(row).into();
    for (name, size) in SIZES {
        queue[name] = size(&figures.levels).into();
    }
    let sources = [&row.figures];
    let stats = Stats::new(&sources, now_ms);
    stats.write(&mut queue, LENGTHS, |it| &it.levels);
    if figures.counters != Default::default() {
        let message_stats = &mut queue["message_stats"];
        stats.write(message_stats, ARRIVALS, |it| &it.counters);
        stats.write(message_stats, DELIVERIES, |it| &it.counters.deliveries);
        stats.write(message_stats, MISHAPS, |it| &it.counters);
    }
    write_idle_since(&mut queue, row.active_ms, now_ms);
    queue
}

fn describe_definition(queue: &QueueEntry) -> Value {
    json!({
        "name": *queue.name,
        "vhost": queue.vhost_name(),
        "type": kind(queue),
        "durable": queue.durable,
        "auto_delete": queue.auto_delete,
        "exclusive": queue.owner.is_some(),
        "arguments": table_to_json(&queue.arguments),
        "policy": queue.policy().map(|policy| &*policy.name),
        "operator_policy": queue.operator_policy().map(|policy| &*policy.name),
        "effective_policy_definition": table_to_json(&queue.effective_policy()),
    })
}

fn kind(queue: &QueueEntry) -> &'static str {
    if queue.settings().quorum { "quorum" } else { "classic" }
}

fn state(row: &QueueRow) -> &'static str {
    if row.figures.peek().is_some_and(|it| it.levels.stalled > 0) { "stalled" } else { "running" }
}
