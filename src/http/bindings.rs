//! Bindings. A path names one by its two ends and its *properties key*: the routing key,
//! escaped, and after a `~` a digest of its arguments if it has any.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use leveret_shards::ids::VhostId;
use leveret_shards::topology::{
    Binding, BindingEntry, Destination, End, Request, View, canonical_arguments,
};
use leveret_shards::value::Table;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Api;
use super::caller::Caller;
use super::editing::{
    Covered, aside, ask, delete_status, exchange_name, find_exchange, read, writable,
};
use super::error::{ApiError, Result};
use super::json::{Body, JsonTable, table_to_json};
use super::listing::{Listing, Row};
use crate::access::Action;

const IN_KEY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const IN_PATH: &AsciiSet = &IN_KEY.remove(b'~');

pub fn routes() -> Router<Arc<Api>> {
    const BETWEEN: &str = "/api/bindings/{vhost}/e/{source}/{kind}/{name}";
    let to = |kind| get(list_to).layer(Extension(kind));
    Router::new()
        .route("/api/bindings", get(list))
        .route("/api/bindings/{vhost}", get(list))
        .route(BETWEEN, get(list_between).post(bind))
        .route(&format!("{BETWEEN}/{{properties_key}}"), get(show).delete(unbind))
        .route("/api/exchanges/{vhost}/{name}/bindings/source", get(list_from))
        .route("/api/exchanges/{vhost}/{name}/bindings/destination", to(Kind::Exchange))
        .route("/api/queues/{vhost}/{name}/bindings", to(Kind::Queue))
}

pub enum Link {
    Declared(Arc<BindingEntry>),
    /// From the default exchange.
    Implicit(End),
}

impl Link {
    /// Its source, destination and routing key.
    fn parts(&self) -> (&str, &End, &str) {
        match self {
            Self::Declared(binding) => (&binding.source.name, &binding.destination, &binding.key),
            Self::Implicit(end) => ("", end, end.name()),
        }
    }

    fn arguments(&self) -> &Table<'static> {
        static NONE: Table = Table(Vec::new());
        if let Self::Declared(binding) = self { &binding.arguments } else { &NONE }
    }

    /// What an export says of it.
    pub fn definition(&self) -> Value {
        let (source, destination, key) = self.parts();
        let (kind, vhost) = match destination {
            End::Queue(queue) => ("queue", queue.vhost_name()),
            End::Exchange(exchange) => ("exchange", exchange.vhost_name()),
        };
        json!({
            "vhost": vhost,
            "source": source,
            "destination": destination.name(),
            "destination_type": kind,
            "routing_key": key,
            "arguments": table_to_json(self.arguments()),
        })
    }
}

impl Row for Link {
    fn name(&self) -> &str {
        self.parts().1.name()
    }

    fn render(&self) -> Value {
        let mut item = self.definition();
        item["properties_key"] = properties_key(self.parts().2, self.arguments()).into();
        item
    }
}

fn properties_key(key: &str, arguments: &Table) -> String {
    let key = utf8_percent_encode(key, IN_KEY).to_string().replace("%20", "+");
    match digest(arguments) {
        digest if digest.is_empty() && !key.is_empty() => key,
        digest => format!("{key}~{digest}"),
    }
}

/// Empty for no arguments.
fn digest(arguments: &Table) -> String {
    if arguments.0.is_empty() {
        return String::new();
    }
    BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(canonical_arguments(arguments))[..9])
}

#[derive(Clone, Copy, Deserialize)]
enum Kind {
    #[serde(rename = "q")]
    Queue,
    #[serde(rename = "e")]
    Exchange,
}

/// The two ends in a path.
#[derive(Clone, Deserialize)]
struct Ends {
    vhost: String,
    source: String,
    kind: Kind,
    name: String,
    #[serde(default)]
    properties_key: String,
}

impl Ends {
    fn links(&self, view: View, vhost: VhostId) -> Vec<Link> {
        let mut links = links_to(view, vhost, self.kind, &self.name);
        links.retain(|link| link.parts().0 == exchange_name(&self.source));
        links
    }

    /// Clients differ in what they escape, so the key is compared without its escapes.
    async fn find(&self, api: &Arc<Api>, vhost: VhostId) -> Result<Link> {
        let (key, wanted) =
            self.properties_key.split_once('~').unwrap_or((&self.properties_key, ""));
        let key: Vec<_> = percent_decode_str(&key.replace('+', " ")).collect();
        let is_named =
            |it: &Link| it.parts().2.as_bytes() == key && digest(it.arguments()) == wanted;
        let ends = self.clone();
        let links = read(api, move |view| ends.links(view, vhost)).await;
        links.into_iter().find(is_named).ok_or_else(ApiError::not_found)
    }

    fn binding(&self, key: String, arguments: Table<'static>) -> Binding {
        let destination = match self.kind {
            Kind::Queue => Destination::Queue(self.name.clone()),
            Kind::Exchange => Destination::Exchange(exchange_name(&self.name).into()),
        };
        Binding { source: exchange_name(&self.source).into(), destination, key, arguments }
    }
}

fn links_to(view: View, vhost: VhostId, kind: Kind, name: &str) -> Vec<Link> {
    let end = match kind {
        Kind::Queue => view.queue(vhost, name).cloned().map(End::Queue),
        Kind::Exchange => view.exchange(vhost, name).cloned().map(End::Exchange),
    };
    let Some(end) = end else { return Vec::new() };
    let declared = view.bindings_to(&end).cloned().map(Link::Declared);
    matches!(kind, Kind::Queue).then_some(Link::Implicit(end)).into_iter().chain(declared).collect()
}

fn implicit_links(view: View, vhost: VhostId) -> impl Iterator<Item = Link> {
    view.queues(vhost).map(|queue| Link::Implicit(End::Queue(queue.clone())))
}

async fn respond(
    api: &Arc<Api>,
    listing: Listing,
    links: impl FnOnce(View) -> Vec<Link> + Send + 'static,
) -> Result<Response> {
    aside(api, |api| listing.respond(api.topology.read(links))).await
}

async fn list(
    Covered(vhosts, _): Covered,
    State(api): State<Arc<Api>>,
    listing: Listing,
) -> Result<Response> {
    respond(&api, listing, move |view| {
        let declared = |vhost| view.bindings(vhost).cloned().map(Link::Declared);
        let all = |vhost| implicit_links(view, vhost).chain(declared(vhost));
        vhosts.iter().flat_map(|vhost| all(vhost.vhost)).collect()
    })
    .await
}

async fn list_from(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
    listing: Listing,
) -> Result<Response> {
    let vhost = caller.vhost(&vhost)?;
    respond(&api, listing, move |view| match view.exchange(vhost, exchange_name(&name)) {
        Some(source) if source.name.is_empty() => implicit_links(view, vhost).collect(),
        Some(source) => view.bindings_from(source).cloned().map(Link::Declared).collect(),
        None => Vec::new(),
    })
    .await
}

async fn list_to(
    caller: Caller,
    Extension(kind): Extension<Kind>,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
    listing: Listing,
) -> Result<Response> {
    let vhost = caller.vhost(&vhost)?;
    respond(&api, listing, move |view| links_to(view, vhost, kind, &name)).await
}

async fn list_between(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(ends): Path<Ends>,
    listing: Listing,
) -> Result<Response> {
    let vhost = caller.vhost(&ends.vhost)?;
    respond(&api, listing, move |view| ends.links(view, vhost)).await
}

async fn show(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(ends): Path<Ends>,
) -> Result<Json<Value>> {
    Ok(Json(ends.find(&api, caller.vhost(&ends.vhost)?).await?.render()))
}

#[derive(Deserialize)]
struct Properties {
    routing_key: Option<String>,
    #[serde(default)]
    arguments: JsonTable,
}

async fn bind(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(ends): Path<Ends>,
    Body(Properties { routing_key, arguments }): Body<Properties>,
) -> Result<Response> {
    let mut binding = ends.binding(routing_key.unwrap_or_default(), arguments.0);
    binding.arguments.0.sort_by(|(one, _), (other, _)| one.cmp(other));
    let vhost = writable(&caller, &ends.vhost)?;
    let source = find_exchange(&api, vhost, &ends.source).await;
    caller.check_routing(vhost, source.as_deref(), Action::Bind(&binding))?;
    let key = properties_key(&binding.key, &binding.arguments);
    let [name, key] = [&ends.name, &key].map(|part| utf8_percent_encode(part, IN_PATH));
    let location = format!("{name}/{key}");
    ask(&api, ends.vhost, Request::Bind(binding)).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
}

async fn unbind(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path(ends): Path<Ends>,
) -> Result<StatusCode> {
    let vhost = caller.vhost(&ends.vhost)?;
    let link = ends.find(&api, vhost).await?;
    let binding = ends.binding(link.parts().2.into(), link.arguments().clone());
    let source = find_exchange(&api, vhost, &ends.source).await;
    caller.check_routing(vhost, source.as_deref(), Action::Unbind(&binding))?;
    delete_status(ask(&api, ends.vhost, Request::Unbind(binding)).await?)
}
