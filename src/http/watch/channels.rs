//! The channels of AMQP 0-9-1.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::census::{self, Choice, Client, Seen};
use super::consumers;
use super::node::node_name;
use super::stats::{DELIVERIES, PUBLISHES, Stats, write_idle_since};
use crate::access::Tag;
use crate::connection::Connection;
use crate::connection::view::ChannelView;
use crate::http::Api;
use crate::http::caller::Caller;
use crate::http::error::{ApiError, Result};
use crate::http::listing::{Listing, Row};

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/api/channels", get(list))
        .route("/api/vhosts/{vhost}/channels", get(list))
        .route("/api/connections/{name}/channels", get(list_of_connection))
        .route("/api/channels/{name}", get(show))
}

struct Channel {
    name: String,
    client: Arc<Client>,
    view: ChannelView,
}

pub fn channel_name(client: &Client, number: u16) -> String {
    format!("{} ({number})", client.name)
}

fn channels(Seen { client, mut parts }: Seen<ChannelView>) -> impl Iterator<Item = Channel> {
    parts.sort_unstable_by_key(|channel| channel.number);
    parts.into_iter().map(move |view| Channel {
        name: channel_name(&client, view.number),
        client: client.clone(),
        view,
    })
}

async fn list(State(api): State<Arc<Api>>, choice: Choice, listing: Listing) -> Result<Response> {
    let all = census::take(&api, choice, |connection| Some(connection.channels())).await?;
    listing.respond(all.into_iter().flat_map(channels).collect())
}

async fn list_of_connection(
    State(api): State<Arc<Api>>,
    caller: Caller,
    listing: Listing,
    Path(name): Path<String>,
) -> Result<Response> {
    let seen = census::find(&api, &caller, Tag::Monitoring, &name, Connection::channels).await?;
    listing.respond(channels(seen).collect())
}

async fn show(
    State(api): State<Arc<Api>>,
    caller: Caller,
    listing: Listing,
    Path(name): Path<String>,
) -> Result<Json<Value>> {
    let (connection, _) = name.rsplit_once(" (").ok_or_else(ApiError::not_found)?;
    let seen =
        census::find(&api, &caller, Tag::Monitoring, connection, Connection::channels).await?;
    let channel = channels(seen).find(|it| it.name == name).ok_or_else(ApiError::not_found)?;
    let all = |connection: &Connection| connection.consumers(&|_| true);
    let mut seen = census::find(&api, &caller, Tag::Monitoring, connection, all).await?;
    seen.parts.retain(|consumer| consumer.channel == channel.view.number);
    let mut item = channel.render();
    item["consumer_details"] =
        consumers::rows(&api, vec![seen]).await?.iter().map(Row::render).collect();
    item["deliveries"] = json!([]);
    item["publishes"] = json!([]);
    Ok(Json(listing.select(item)))
}

impl Row for Channel {
    fn name(&self) -> &str {
        &self.name
    }

    fn render(&self) -> Value {
        let (view, connection) = (&self.view, &self.client.view);
        let (publishes, settlements) = view.uncommitted.unwrap_or_default();
        let mut item = json!({
            "name": self.name,
            "number": view.number,
            "node": node_name(),
            "vhost": self.client.vhost,
            "user": connection.user,
            "user_who_performed_action": connection.user,
            "connection_details": self.client.reference(),
            "state": if view.is_open { "running" } else { "closing" },
            "confirm": view.confirms,
            "transactional": view.uncommitted.is_some(),
            "prefetch_count": view.prefetch,
            "global_prefetch_count": view.shared_prefetch,
            "consumer_count": view.consumers,
            "messages_unacknowledged": view.unacked,
            "messages_unconfirmed": view.unconfirmed,
            "messages_uncommitted": publishes,
            "acks_uncommitted": settlements,
        });
        if view.counters.peek().is_some() {
            let sources = [&view.counters];
            let stats = Stats::new(&sources, connection.seen_ms);
            stats.write(&mut item["message_stats"], PUBLISHES, |it| &it.publishes);
            stats.write(&mut item["message_stats"], DELIVERIES, |it| &it.deliveries);
        }
        write_idle_since(&mut item, view.counters.changed_ms(), connection.seen_ms);
        item
    }

    fn sort_key(&self, field: &str) -> Value {
        match field {
            "name" => self.name.as_str().into(),
            "messages_unacknowledged" => self.view.unacked.into(),
            _ => self.render().sort_key(field),
        }
    }
}
