//! Takes messages from another broker into one queue, just as they were there.
//!
//! Nothing is routed, and no property is changed. A request is taken up to the first message that
//! cannot be, so that order holds, and so that a length limit drops nothing to make room.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use bytes::{BufMut, BytesMut};
use leveret_shards::command::{Command, Reply};
use leveret_shards::message::{Envelope, Message};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Line;
use super::publish::{self, Fate, Outgoing, Way};
use crate::access::Tag;
use crate::amqp091::admission;
use crate::amqp091::codec::content::max_properties_bytes;
use crate::amqp091::codec::properties::{self, Summary};
use crate::amqp091::codec::{Malformed, Reader, table};
use crate::connection::FRAME_MAX;
use crate::host;
use crate::http::Api;
use crate::http::buffer::{receive, work_on};
use crate::http::caller::Caller;
use crate::http::error::{ApiError, Result};

/// A client adds no message to a request of this size.
pub const BATCH_BYTES: usize = 4 << 20;
/// A shard stages a request in one visit, which must be short.
const MAX_MESSAGES: usize = 1000;

/// One message of a request, whose body is these, one after another, in AMQP 0-9-1's encoding.
pub struct Record<'a> {
    pub redelivered: bool,
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn write(&self, out: &mut BytesMut) {
        out.put_u8(self.redelivered.into());
        table::put_short_string(self.exchange, out);
        table::put_short_string(self.routing_key, out);
        table::sized(out, |out| out.put_slice(self.properties));
        table::sized(out, |out| out.put_slice(self.body));
    }

    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self {
            redelivered: reader.octet()? != 0,
            exchange: reader.short_string()?,
            routing_key: reader.short_string()?,
            properties: reader.long_string()?,
            body: reader.long_string()?,
        })
    }

    fn admit(&self, api: &Api) -> Result<Message, String> {
        let Self { redelivered, exchange, routing_key, properties, body } = *self;
        if properties.len() > max_properties_bytes(FRAME_MAX) {
            return Err("a message's properties do not fit in one AMQP frame".to_owned());
        }
        let summary = Summary::of(properties).map_err(|cause| cause.to_string())?;
        // Its next death then continues the history, which retry loops count on.
        let dead_lettered = properties::headers(properties).get("x-death").is_some();
        let kept = Envelope { exchange, routing_key, properties, ..Envelope::default() };
        let kept = Envelope { redelivered, dead_lettered, ..kept };
        admission::check(&summary, body.len() as u64, api.settings.max_message_bytes)
            .and_then(|()| admission::complete(kept, &summary, api.remote.now_ms()))
            .map(|envelope| Message::new(&envelope, body))
            .map_err(|refusal| refusal.to_string())
    }
}

#[derive(Deserialize, Serialize)]
pub struct Restored {
    /// So many messages from the front of the request are in the queue, and on disk if they go there.
    pub taken: u64,
    /// Why the next one is not.
    pub reason: Option<String>,
    /// How many more the queue's length limit allowed before the request.
    pub room: Option<u64>,
}

impl Restored {
    pub const FULL: &str = "the queue is at its length limit";
}

/// It may claim any user and any history for a message, so it is for administrators.
pub async fn restore(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
    body: Body,
) -> Result<Json<Restored>> {
    caller.require(Tag::Administrator)?;
    let vhost = caller.vhost(&vhost)?;
    let message_bytes =
        api.settings.memory.message_bytes().max(api.settings.max_message_bytes as usize);
    let request =
        receive(body, 2 * BATCH_BYTES + message_bytes, api.settings.handshake_timeout).await?;
    let line = Line::open(&api, vhost, &name).await?.shared()?;
    let Reply::Status { messages, body_bytes, .. } = line.ask(Command::Status).await? else {
        unreachable!("a queue that answers gives its status");
    };
    let settings = line.queue.settings();
    let room = settings.max_length.map(|most| most.saturating_sub(messages));
    let room_bytes = settings.max_length_bytes.map(|most| most.saturating_sub(body_bytes));
    let admitting = work_on(request.len(), move || admit(&request, room, room_bytes, &api));
    let (messages, mut reason) = admitting.await?;

    let direct = |message| Outgoing { message, way: Way::Direct(name.clone().into()) };
    let fates =
        publish::send(&line.session, vhost, messages.into_iter().map(direct).collect(), true)
            .await?;
    let taken = fates.iter().take_while(|fate| **fate == Fate::Taken).count();
    match fates.get(taken) {
        Some(Fate::Refused(refusal)) => reason = Some(refusal.to_string()),
        Some(_) => reason = Some("the queue has been deleted".to_owned()),
        None => {}
    }
    // A queue that is being deleted confirms what it drops.
    line.ask(Command::Status).await?;
    Ok(Json(Restored { taken: taken as u64, reason, room }))
}

/// The messages that may enter, and why the next one may not.
fn admit(
    request: &[u8],
    room: Option<u64>,
    room_bytes: Option<u64>,
    api: &Api,
) -> Result<(Vec<Message>, Option<String>)> {
    let (mut reader, mut messages, mut bytes) = (Reader(request), Vec::new(), 0);
    while !reader.0.is_empty() {
        if messages.len() == MAX_MESSAGES {
            return Err(ApiError::bad_request(format_args!(
                "send at most {MAX_MESSAGES} messages"
            )));
        }
        let record = Record::read(&mut reader).map_err(ApiError::bad_request)?;
        bytes += record.body.len() as u64;
        let is_full =
            room == Some(messages.len() as u64) || room_bytes.is_some_and(|it| bytes > it);
        match if is_full { Err(Restored::FULL.to_owned()) } else { record.admit(api) } {
            Ok(message) => messages.push(message),
            Err(reason) => return Ok((messages, Some(reason))),
        }
    }
    Ok((messages, None))
}

/// Lets a migration tell a Leveret from another broker, and one Leveret from another.
pub async fn instance(caller: Caller) -> Result<Json<Value>> {
    caller.require(Tag::Administrator)?;
    Ok(Json(json!({"id": host::instance_id()})))
}
