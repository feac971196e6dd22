//! Connections of both protocols: listing them, closing them, and the sessions of AMQP 1.0.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use leveret_shards::ids::ConnectionId;
use leveret_shards::value::Value as Field;
use serde_json::{Value, json};

use super::census::{self, Choice, Client, canonical, check_owner};
use super::node::node_name;
use super::stats::{Fields, Stats};
use crate::access::Tag;
use crate::connection::Connection;
use crate::connection::view::{Direction, LinkView, SessionView, Traffic};
use crate::http::Api;
use crate::http::caller::Caller;
use crate::http::error::Result;
use crate::http::json::{table_to_json, text};
use crate::http::listing::{Listing, Row};
use crate::server::Visit;

const OCTETS: Fields<Traffic> =
    &[("recv_oct", |it| it.received_bytes), ("send_oct", |it| it.sent_bytes)];
/// How many connections a shard closes between two of its turns.
const SLICE_CLOSES: usize = 256;
/// A connection that no shard has is gone, or on its way to another and found a moment later.
const CLOSE_PAUSES_MS: [u64; 4] = [0, 2, 20, 200];
/// What AMQP 0-9-1 has room for, and less than the smallest frame of AMQP 1.0.
const MAX_REASON_BYTES: usize = 255;

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/api/connections", get(list))
        .route("/api/vhosts/{vhost}/connections", get(list))
        .route("/api/connections/{name}", get(show).delete(close_one))
        .route("/api/connections/{name}/sessions", get(sessions))
        .route("/api/connections/username/{user}", get(list_of_user).delete(close_of_user))
}

async fn clients(api: &Arc<Api>, choice: Choice) -> Result<Vec<Arc<Client>>> {
    let all = census::take::<()>(api, choice, |_| Some(Vec::new())).await?;
    Ok(all.into_iter().map(|seen| seen.client).collect())
}

async fn client(api: &Arc<Api>, caller: &Caller, tag: Tag, name: &str) -> Result<Arc<Client>> {
    Ok(census::find::<()>(api, caller, tag, name, |_| Vec::new()).await?.client)
}

async fn list(State(api): State<Arc<Api>>, choice: Choice, listing: Listing) -> Result<Response> {
    listing.respond(clients(&api, choice).await?)
}

async fn list_of_user(
    State(api): State<Arc<Api>>,
    caller: Caller,
    listing: Listing,
    Path(user): Path<String>,
) -> Result<Response> {
    check_owner(&caller, &user, Tag::Monitoring)?;
    listing.respond(clients(&api, Choice { user: Some(user), ..Choice::default() }).await?)
}

async fn show(
    State(api): State<Arc<Api>>,
    caller: Caller,
    listing: Listing,
    Path(name): Path<String>,
) -> Result<Json<Value>> {
    Ok(Json(listing.select(client(&api, &caller, Tag::Monitoring, &name).await?.render())))
}

async fn close_one(
    State(api): State<Arc<Api>>,
    caller: Caller,
    headers: HeaderMap,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    close(&api, &[client(&api, &caller, Tag::Administrator, &name).await?], &headers).await
}

async fn close_of_user(
    State(api): State<Arc<Api>>,
    caller: Caller,
    headers: HeaderMap,
    Path(user): Path<String>,
) -> Result<StatusCode> {
    check_owner(&caller, &user, Tag::Administrator)?;
    let clients = clients(&api, Choice { user: Some(user), ..Choice::default() }).await?;
    close(&api, &clients, &headers).await
}

async fn close(api: &Api, clients: &[Arc<Client>], headers: &HeaderMap) -> Result<StatusCode> {
    let reason = headers.get("x-reason").map(|it| String::from_utf8_lossy(it.as_bytes()));
    let reason = reason.unwrap_or("Closed via management plugin".into());
    let reason: Arc<str> = reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into();
    let mut open: Vec<_> = clients.iter().map(|client| client.view.id).collect();
    for pause_ms in CLOSE_PAUSES_MS {
        if open.is_empty() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(pause_ms)).await;
        for ids in std::mem::take(&mut open).chunks(SLICE_CLOSES) {
            let (asked, reason) = (ids.to_vec(), reason.clone());
            let closed = api.remote.visit_all(move |it| close_here(it, asked, &reason)).await?;
            open.extend(ids.iter().filter(|id| !closed.iter().any(|here| here.contains(id))));
        }
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Returns those that were on this shard.
fn close_here(visit: &mut Visit, mut ids: Vec<ConnectionId>, reason: &str) -> Vec<ConnectionId> {
    ids.retain(|id| {
        visit.with_connection(*id, |it, shard| it.force_close(reason, shard)).is_some()
    });
    ids
}

impl Client {
    /// How other things refer to it.
    pub fn reference(&self) -> Value {
        let address = canonical(self.view.address);
        json!({"name": self.name, "peer_host": address.ip(), "peer_port": address.port()})
    }

    /// All but what takes long to work out.
    fn outline(&self) -> Value {
        let (view, mut item) = (&self.view, self.reference());
        let local = canonical(view.local_address);
        item["host"] = json!(local.ip());
        item["port"] = local.port().into();
        item["vhost"] = self.vhost.as_str().into();
        item["user"] = (*view.user).into();
        item["shard"] = view.shard.0.into();
        item["state"] = view.state.into();
        item["protocol"] = view.protocol.name.into();
        item["channels"] = view.protocol.channels.into();
        item["connected_at"] = view.profile.opened_ms.into();
        Stats::new(&[&view.profile.traffic], view.seen_ms).write(&mut item, OCTETS, |it| it);
        item
    }
}

impl Row for Arc<Client> {
    fn name(&self) -> &str {
        &self.name
    }

    fn render(&self) -> Value {
        let (view, mut item) = (&self.view, self.outline());
        let properties = view.profile.properties.unpack();
        if let Some(name) = properties.get("connection_name").and_then(Field::as_string) {
            item["user_provided_name"] = text(name).into();
        }
        if let Some(container) = &view.protocol.container {
            item["container_id"] = (**container).into();
        }
        item["client_properties"] = table_to_json(&properties);
        item["node"] = node_name().into();
        item["type"] = "network".into();
        item["user_who_performed_action"] = (*view.user).into();
        item["auth_mechanism"] = view.mechanism.into();
        item["timeout"] = view.profile.heartbeat_seconds.into();
        item["frame_max"] = view.frame_max.into();
        item["channel_max"] = view.protocol.channel_max.into();
        item["send_pend"] = view.unwritten_bytes.into();
        let tls = view.tls.as_deref();
        let certificate = tls.and_then(|tls| tls.client.as_ref());
        item["ssl"] = tls.is_some().into();
        item["ssl_protocol"] = tls.map_or("", |tls| tls.version).into();
        item["ssl_cipher"] = tls.map_or("", |tls| tls.cipher).into();
        item["peer_cert_subject"] = certificate.map_or("", |it| &it.subject).into();
        item["peer_cert_issuer"] = certificate.map_or("", |it| &it.issuer).into();
        item
    }

    fn sort_key(&self, field: &str) -> Value {
        let traffic = &self.view.profile.traffic;
        match field {
            "name" => self.name.as_str().into(),
            "vhost" => self.vhost.as_str().into(),
            "user" => (*self.view.user).into(),
            "state" => self.view.state.into(),
            "shard" => self.view.shard.0.into(),
            "channels" => self.view.protocol.channels.into(),
            "connected_at" => self.view.profile.opened_ms.into(),
            "recv_oct_details.rate" => traffic.rate(self.view.seen_ms, OCTETS[0].1).into(),
            "send_oct_details.rate" => traffic.rate(self.view.seen_ms, OCTETS[1].1).into(),
            _ => self.render().sort_key(field),
        }
    }
}

async fn sessions(
    State(api): State<Arc<Api>>,
    caller: Caller,
    listing: Listing,
    Path(name): Path<String>,
) -> Result<Response> {
    let seen = census::find(&api, &caller, Tag::Monitoring, &name, Connection::sessions).await?;
    let mut sessions = seen.parts;
    sessions.sort_unstable_by_key(|session| session.number);
    listing.respond(sessions.into_iter().map(describe_session).collect())
}

fn describe_session(mut session: SessionView) -> Value {
    session.links.sort_unstable_by_key(|link| link.handle);
    let is_incoming = |link: &&LinkView| matches!(link.direction, Direction::Incoming { .. });
    let links = |incoming| -> Value {
        session
            .links
            .iter()
            .filter(|link| is_incoming(link) == incoming)
            .map(describe_link)
            .collect()
    };
    json!({
        "channel_number": session.number,
        "outgoing_unsettled_deliveries": session.unsettled,
        "incoming_links": links(true),
        "outgoing_links": links(false),
    })
}

fn describe_link(link: &LinkView) -> Value {
    let mut item = match &link.direction {
        Direction::Incoming { credit, unconfirmed } => json!({
            "target_address": link.address,
            "snd_settle_mode": if link.is_presettled { "settled" } else { "mixed" },
            "credit": credit,
            "unconfirmed_messages": unconfirmed,
        }),
        Direction::Outgoing { queue } => json!({
            "source_address": link.address,
            "queue_name": queue.as_ref().map(|queue| &*queue.name),
            "send_settled": link.is_presettled,
        }),
    };
    item["handle"] = link.handle.into();
    item["link_name"] = (*link.name).into();
    item["delivery_count"] = link.delivery_count.into();
    item
}
