//! Consumers, which in AMQP 1.0 are the links on which clients receive.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use foldhash::HashSet;
use leveret_shards::counters::ConsumerName;
use leveret_shards::ids::QueueId;
use serde_json::{Value, json};

use super::census::{self, Choice, Client, Seen, canonical};
use super::channels::channel_name;
use super::node::node_name;
use crate::connection::view::ConsumerView;
use crate::http::Api;
use crate::http::error::Result;
use crate::http::json::table_to_json;
use crate::http::listing::{Listing, Row};
use crate::server::Visit;

/// How many queues a shard is asked about between two of its turns.
const SLICE_QUEUES: usize = 1024;

pub fn routes() -> Router<Arc<Api>> {
    Router::new().route("/api/consumers", get(list)).route("/api/consumers/{vhost}", get(list))
}

pub struct Consumer {
    client: Arc<Client>,
    pub view: ConsumerView,
    /// Whether it is its queue's single active consumer, if the queue has one.
    pub is_chosen: Option<bool>,
}

async fn list(State(api): State<Arc<Api>>, choice: Choice, listing: Listing) -> Result<Response> {
    let all = census::take(&api, choice, |connection| {
        Some(connection.consumers(&|_| true)).filter(|consumers| !consumers.is_empty())
    });
    listing.respond(rows(&api, all.await?).await?)
}

/// Leaves out the consumers of direct reply-to, since a reply queue's name is a secret.
pub async fn rows(api: &Api, all: Vec<Seen<ConsumerView>>) -> Result<Vec<Consumer>> {
    let takes_turns = |view: &ConsumerView| view.queue.settings().single_active_consumer;
    let views = all.iter().flat_map(|seen| &seen.parts).filter(|view| takes_turns(view));
    let queues: HashSet<_> = views.map(|view| view.queue.address.id).collect();
    let mut chosen = HashSet::default();
    for ids in Vec::from_iter(queues).chunks(SLICE_QUEUES).map(<[_]>::to_vec) {
        chosen.extend(api.remote.visit_all(|visit| chosen_here(visit, ids)).await?.concat());
    }
    let mut rows = Vec::new();
    for Seen { client, mut parts } in all {
        parts.sort_unstable_by_key(|view| view.key);
        for view in parts.into_iter().filter(|view| view.queue.is_plain()) {
            let name = (client.view.id, view.key.0, view.key.1);
            let is_chosen = takes_turns(&view).then(|| chosen.contains(&name));
            rows.push(Consumer { client: client.clone(), view, is_chosen });
        }
    }
    Ok(rows)
}

fn chosen_here(visit: &Visit, queues: Vec<QueueId>) -> Vec<ConsumerName> {
    queues.into_iter().filter_map(|queue| visit.shard.single_active_consumer(queue)).collect()
}

impl Row for Consumer {
    fn name(&self) -> &str {
        &self.view.tag
    }

    fn render(&self) -> Value {
        let (view, client) = (&self.view, &self.client);
        let address = canonical(client.view.address);
        json!({
            "consumer_tag": view.tag,
            "queue": {"name": *view.queue.name, "vhost": client.vhost},
            "ack_required": !view.no_ack,
            "exclusive": view.exclusive,
            "prefetch_count": view.prefetch,
            "messages_unacknowledged": view.unacked,
            "arguments": table_to_json(&view.arguments.unpack()),
            "active": self.is_chosen != Some(false),
            "activity_status": match self.is_chosen {
                None => "up",
                Some(true) => "single_active",
                Some(false) => "waiting",
            },
            "channel_details": {
                "name": channel_name(client, view.channel),
                "number": view.channel,
                "connection_name": client.name,
                "node": node_name(),
                "user": client.view.user,
                "peer_host": address.ip(),
                "peer_port": address.port(),
            },
        })
    }
}
