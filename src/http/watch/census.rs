//! A walk over the connections of all shards, a slice at a time.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::RequestPartsExt;
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use leveret_shards::ids::VhostId;

use super::collector::collect_slice;
use crate::access::Tag;
use crate::connection::view::ConnectionView;
use crate::connection::{Connection, Peer};
use crate::http::Api;
use crate::http::caller::Caller;
use crate::http::error::{ApiError, Result};
use crate::server::Visit;

/// A slice ends after this many connections and parts of them.
const SLICE_ITEMS: usize = 512;
/// A walk can miss a connection that changes shards meanwhile, and is then taken again.
const MAX_WALKS: usize = 4;

/// A connection, with what was looked for in it.
pub struct Seen<T> {
    pub client: Arc<Client>,
    pub parts: Vec<T>,
}

pub struct Client {
    pub name: String,
    pub vhost: String,
    pub view: ConnectionView,
}

/// Which connections a request is about.
#[derive(Clone, Default)]
pub struct Choice {
    pub user: Option<String>,
    pub vhost: Option<VhostId>,
    pub address: Option<SocketAddr>,
}

/// Those that the caller may see: in the virtual host that the path names, or else in all.
impl FromRequestParts<Arc<Api>> for Choice {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Response> {
        let caller = Caller::from_request_parts(parts, api).await?;
        let path: Option<Path<String>> =
            parts.extract().await.map_err(IntoResponse::into_response)?;
        let vhost = path.map(|name| caller.watched_vhost(&name)).transpose();
        let user = (!caller.has(Tag::Monitoring)).then(|| caller.name().into());
        Ok(Self { user, vhost: vhost.map_err(IntoResponse::into_response)?, address: None })
    }
}

impl Choice {
    fn takes(&self, peer: &Peer) -> bool {
        self.vhost.is_none_or(|vhost| vhost == peer.vhost)
            && self.address.is_none_or(|address| address == canonical(peer.address))
            && self.user.as_ref().is_none_or(|user| user == peer.user())
    }
}

/// An IPv4 client of an IPv6 listener is shown as what it is.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Others need `tag` for what is a user's own.
pub fn check_owner(caller: &Caller, user: &str, tag: Tag) -> Result<()> {
    if caller.name() != user && !caller.has(tag) {
        return Err(ApiError::not_authorized("User not authorised to access object"));
    }
    Ok(())
}

/// The chosen connections by name, each with what `look` finds in it. With `None` it is left out.
pub async fn take<T: Send + 'static>(
    api: &Arc<Api>,
    choice: Choice,
    look: impl Fn(&Connection) -> Option<Vec<T>> + Send + Sync + 'static,
) -> Result<Vec<Seen<T>>> {
    let look = Arc::new(move |connection: &Connection| {
        choice.takes(connection.peer()).then(|| look(connection))?
    });
    let (mut found, mut before) = (BTreeMap::new(), moves(api).await?);
    for _ in 0..MAX_WALKS {
        for shard in api.remote.shards() {
            let mut next = Some(0);
            while let Some(from) = next {
                let look = look.clone();
                let (seen, rest) =
                    api.remote.visit(shard, move |it| slice(it, from, &*look)).await?;
                next = rest;
                found.extend(seen.into_iter().map(|(view, parts)| (view.id, (view, parts))));
            }
        }
        let (left, arrived) = std::mem::replace(&mut before, moves(api).await?);
        if left == arrived && left == before.0 {
            break;
        }
    }
    let mut all: Vec<_> = found.into_values().map(|(view, parts)| seen(api, view, parts)).collect();
    all.sort_unstable_by(|one, other| one.client.name.cmp(&other.client.name));
    Ok(all)
}

/// The connection of this name, which must be the caller's own unless the caller has `tag`.
pub async fn find<T: Send + 'static>(
    api: &Arc<Api>,
    caller: &Caller,
    tag: Tag,
    name: &str,
    look: impl Fn(&Connection) -> Vec<T> + Send + Sync + 'static,
) -> Result<Seen<T>> {
    let address = name.split_once(" -> ").and_then(|(address, _)| address.parse().ok());
    let choice =
        Choice { address: Some(address.ok_or_else(ApiError::not_found)?), ..Choice::default() };
    let all = take(api, choice, move |connection| Some(look(connection))).await?;
    let found =
        all.into_iter().find(|it| it.client.name == name).ok_or_else(ApiError::not_found)?;
    check_owner(caller, &found.client.view.user, tag)?;
    Ok(found)
}

/// How many connections have left a shard, and how many have arrived at one.
async fn moves(api: &Arc<Api>) -> Result<(u64, u64)> {
    collect_slice(api).await?;
    let clients = api.watch.mirror().broker.value().clients;
    Ok((clients.connections_left, clients.connections_arrived))
}

type Slice<T> = (Vec<(ConnectionView, Vec<T>)>, Option<usize>);

/// Also gives the slot to go on from.
fn slice<T>(visit: &Visit, from: usize, look: &impl Fn(&Connection) -> Option<Vec<T>>) -> Slice<T> {
    let (mut seen, mut items) = (Vec::new(), 0);
    for slot in from..visit.slot_end() {
        let Some(connection) = visit.connection_at(slot) else { continue };
        if items >= SLICE_ITEMS {
            return (seen, Some(slot));
        }
        let parts = look(connection);
        items += 1 + parts.as_ref().map_or(0, Vec::len);
        seen.extend(parts.and_then(|parts| Some((connection.view(visit.shard)?, parts))));
    }
    (seen, None)
}

fn seen<T>(api: &Api, view: ConnectionView, parts: Vec<T>) -> Seen<T> {
    let name = format!("{} -> {}", canonical(view.address), canonical(view.local_address));
    let vhost = api.topology.vhost_by_id(view.vhost).map(|it| it.name.clone()).unwrap_or_default();
    Seen { client: Arc::new(Client { name, vhost, view }), parts }
}
