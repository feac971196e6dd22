//! Publishing with confirms: one message from a request, or many that are being moved.

use std::ops::Range;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_shards::command::Notice;
use leveret_shards::ids::{ShardId, VhostId};
use leveret_shards::message::{Envelope, Message};
use leveret_shards::publisher::Publisher;
use leveret_shards::refusal::{Refusal, RefusalKind};
use leveret_shards::shard::{Route, Shard};
use leveret_shards::topology::ExchangeEntry;
use serde::Deserialize;
use serde_json::{Value, json};

use super::form::{Encoding, Properties};
use super::missing;
use crate::access::Action;
use crate::amqp091::admission;
use crate::amqp091::codec::content::max_properties_bytes;
use crate::amqp091::codec::properties::Summary;
use crate::connection::FRAME_MAX;
use crate::http::Api;
use crate::http::buffer::work_on;
use crate::http::caller::Caller;
use crate::http::editing::find_exchange;
use crate::http::error::{ApiError, Result};
use crate::http::json::Body;
use crate::server::Session;

#[derive(Deserialize)]
pub struct Publish {
    routing_key: String,
    #[serde(default)]
    properties: Value,
    payload: String,
    #[serde(default)]
    payload_encoding: Encoding,
}

pub async fn publish(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, exchange)): Path<(String, String)>,
    Body(request): Body<Publish, true>,
) -> Result<Json<Value>> {
    let vhost = caller.vhost(&vhost)?;
    let exchange = public_exchange(&api, vhost, &exchange).await?;
    let session = api.remote.session(ShardId(0));
    let size_bytes = request.payload.len();
    let outgoing = work_on(size_bytes, move || admit(request, &exchange, &caller, &api)).await?;
    match send(&session, vhost, vec![outgoing], false).await?.remove(0) {
        Fate::Taken => Ok(Json(json!({"routed": true}))),
        Fate::Unroutable => Ok(Json(json!({"routed": false}))),
        Fate::Refused(refusal) => Err(refusal.into()),
    }
}

fn admit(request: Publish, to: &ExchangeEntry, caller: &Caller, api: &Api) -> Result<Outgoing> {
    let (vhost, exchange) = (to.vhost, to.name.as_bytes());
    let routing_key = short_key(&request.routing_key)?;
    let properties = Properties::parse(request.properties)?;
    let mut basic = properties.basic()?;
    let action = Action::Publish { exchange, routing_key, headers: Some(&basic.headers) };
    caller.check_routing(vhost, Some(to), action)?;
    basic.user_id.map_or(Ok(()), |user| caller.check(vhost, Action::ClaimUser(user)))?;
    let body = match request.payload_encoding {
        Encoding::Auto => request.payload.into_bytes(),
        Encoding::Base64 => BASE64_STANDARD.decode(request.payload).map_err(|error| {
            ApiError::bad_request(format_args!("payload is not Base64: {error}"))
        })?,
    };
    let published = basic.encode();
    if published.len() > max_properties_bytes(FRAME_MAX) {
        return Err(ApiError::bad_request("the properties do not fit in one AMQP frame"));
    }
    let summary = Summary::of(&published).map_err(ApiError::bad_request)?;
    admission::check(&summary, body.len() as u64, api.settings.max_message_bytes)?;
    let envelope =
        Envelope { exchange, routing_key, properties: &published, ..Envelope::default() };
    let envelope = admission::complete(envelope, &summary, api.remote.now_ms())?;
    let properties = &admission::without_bcc(&published, &summary);
    Ok(Outgoing {
        message: Message::new(&Envelope { properties, ..envelope }, &body),
        way: Way::Routed { with_copies: summary.copies.has_any.then(|| published.to_vec()) },
    })
}

/// One that clients may publish to.
pub async fn public_exchange(
    api: &Arc<Api>,
    vhost: VhostId,
    name: &str,
) -> Result<Arc<ExchangeEntry>> {
    let exchange = find_exchange(api, vhost, name).await;
    let exchange = exchange.ok_or_else(|| missing("exchange_not_found"))?;
    exchange.check_public()?;
    Ok(exchange)
}

pub fn short_key(key: &str) -> Result<&[u8]> {
    let too_long = || ApiError::bad_request("routing_key may be at most 255 bytes long");
    Some(key.as_bytes()).filter(|key| key.len() <= u8::MAX.into()).ok_or_else(too_long)
}

pub struct Outgoing {
    pub message: Message,
    pub way: Way,
}

pub enum Way {
    /// By its envelope. With the properties as published, if their headers hold `CC` or `BCC`.
    Routed { with_copies: Option<Vec<u8>> },
    /// To the queue of this name, whatever its envelope says.
    Direct(Vec<u8>),
}

#[derive(Debug, PartialEq)]
pub enum Fate {
    /// Every queue that it reached has it, on disk if it goes there.
    Taken,
    Unroutable,
    Refused(Refusal),
}

/// Publishes the messages, and waits until the fate of each is known. `needs_room` is the
/// [`Publisher`]'s.
pub async fn send(
    session: &Session,
    vhost: VhostId,
    messages: Vec<Outgoing>,
    needs_room: bool,
) -> Result<Vec<Fate>> {
    let sending = session.with_shard(move |shard, from| {
        let mut publisher = Publisher::default();
        (publisher.confirm, publisher.needs_room) = (true, needs_room);
        if shard.is_disk_nearly_full() {
            return None;
        }
        let stage = |outgoing| stage(outgoing, vhost, &mut publisher, shard);
        let staged: Vec<_> = messages.into_iter().map(stage).collect();
        shard.flush(&mut publisher, from, |_, _| ());
        Some((publisher, staged))
    });
    let full =
        || ApiError::new(StatusCode::INSUFFICIENT_STORAGE, "disk_full", "the disk is nearly full");
    let (mut publisher, mut staged) = sending.await?.ok_or_else(full)?;
    let confirmed = loop {
        match publisher.poll_confirmed() {
            Some(confirmed) => break confirmed,
            None => match session.notice().await? {
                Notice::Receipt(receipt) => publisher.receive(receipt),
                other => unreachable!("a publisher got {other:?}"),
            },
        }
    };
    for parcel in confirmed.refused {
        let at = staged.partition_point(|(numbers, _)| numbers.end <= parcel.number);
        let text = "a full queue refused the message";
        staged[at].1 = Fate::Refused(Refusal::new(RefusalKind::PreconditionFailed, text));
    }
    Ok(staged.into_iter().map(|(_, fate)| fate).collect())
}

/// Also gives the number that the message took, if it took one.
fn stage(
    Outgoing { message, way }: Outgoing,
    vhost: VhostId,
    publisher: &mut Publisher,
    shard: &mut Shard,
) -> (Range<u64>, Fate) {
    let (first, stored) = (publisher.next_number(), message.envelope());
    let (envelope, has_copies) = match &way {
        Way::Routed { with_copies: None } => (stored, false),
        Way::Routed { with_copies: Some(properties) } => (Envelope { properties, ..stored }, true),
        Way::Direct(queue) => (Envelope { exchange: b"", routing_key: queue, ..stored }, false),
    };
    let fate = match shard.route(Route { vhost, envelope, has_copies }) {
        Ok(true) => {
            shard.stage(publisher, message);
            Fate::Taken
        }
        Ok(false) => Fate::Unroutable,
        Err(refusal) => Fate::Refused(refusal),
    };
    if matches!(way, Way::Routed { .. }) && !matches!(fate, Fate::Refused(_)) {
        let counters = &mut shard.counters(vhost).publishes;
        counters.published += 1;
        counters.returned += u64::from(matches!(fate, Fate::Unroutable));
    }
    (first..publisher.next_number(), fate)
}
