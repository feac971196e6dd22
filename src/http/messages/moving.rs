//! Moves ready messages to another queue or exchange, or dead letters back to where they died.
//!
//! A page at a time, the queue is held, the chosen messages are published, and only those that
//! are confirmed are removed. A crash can leave a message in both places, and never in neither.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Json;
use axum::extract::{Path, State};
use foldhash::HashSet;
use leveret_shards::command::{Command, Mark, Reply, Sighting};
use leveret_shards::ids::VhostId;
use leveret_shards::message::{Envelope, Message, PropertiesCodec};
use leveret_shards::topology::ExchangeEntry;
use leveret_shards::value::Value;
use serde::{Deserialize, Serialize};

use super::browse::{MessageId, Search};
use super::publish::{self, Fate, Outgoing, Way, public_exchange, short_key};
use super::{Line, missing, to_the_end};
use crate::access::Action;
use crate::amqp10::convert::AnyProperties;
use crate::http::Api;
use crate::http::caller::Caller;
use crate::http::editing::find_queue;
use crate::http::error::{ApiError, Result};
use crate::http::json::Body;
use crate::server::Stopping;

/// A misspelt filter must not move everything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Move {
    queue: Option<String>,
    exchange: Option<String>,
    routing_key: Option<String>,
    #[serde(default)]
    replay: bool,
    count: Option<u64>,
    search: Option<String>,
    ids: Option<Vec<MessageId>>,
}

#[derive(Default, Serialize)]
pub struct Moved {
    moved: u64,
    /// Chosen, but they had nowhere to go, or were not let in.
    left: u64,
}

enum Target {
    /// With no key, each message keeps its own.
    Exchange {
        exchange: Arc<ExchangeEntry>,
        routing_key: Option<Vec<u8>>,
    },
    Replay,
}

struct Mover {
    api: Arc<Api>,
    caller: Caller,
    line: Line,
    target: Target,
    search: Search,
    ids: Option<HashSet<Mark>>,
    count: u64,
    done: Moved,
}

pub async fn move_messages(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
    Body(request): Body<Move>,
) -> Result<Json<Moved>> {
    let vhost = caller.vhost(&vhost)?;
    caller.check(vhost, Action::Consume(&name))?;
    let line = Line::open(&api, vhost, &name).await?.shared()?;
    let target = target(&request, &api, vhost).await?;
    // A topic permission is checked for each message's own key.
    match &target {
        Target::Exchange { routing_key: None, .. } => {}
        Target::Exchange { exchange, routing_key: Some(key) } => {
            may_publish(&caller, exchange, key)?
        }
        Target::Replay => may_publish(&caller, &*public_exchange(&api, vhost, "").await?, b"")?,
    }
    let mut mover = Mover {
        search: Search::new(request.search.as_deref().unwrap_or_default()),
        ids: request.ids.map(|ids| ids.into_iter().map(|id| id.0).collect()),
        count: request.count.unwrap_or(u64::MAX),
        done: Moved::default(),
        api,
        caller,
        line,
        target,
    };
    to_the_end(async move {
        match mover.run().await {
            Ok(()) => Ok(Json(mover.done)),
            Err(error) if mover.done.moved == 0 => Err(error),
            Err(error) => {
                let reason =
                    format!("{}, after {} messages had moved", error.reason, mover.done.moved);
                Err(ApiError { reason, ..error })
            }
        }
    })
    .await
}

async fn target(request: &Move, api: &Arc<Api>, vhost: VhostId) -> Result<Target> {
    let routing_key = request.routing_key.as_deref().map(short_key).transpose()?.map(Vec::from);
    match (&request.queue, &request.exchange, request.replay, routing_key) {
        (Some(name), None, false, None) => {
            let queue = find_queue(api, vhost, name).await;
            queue.ok_or_else(|| missing("the target queue was not found"))?;
            let exchange = public_exchange(api, vhost, "").await?;
            Ok(Target::Exchange { exchange, routing_key: Some(name.clone().into()) })
        }
        (None, Some(name), false, routing_key) => {
            Ok(Target::Exchange { exchange: public_exchange(api, vhost, name).await?, routing_key })
        }
        (None, None, true, None) => Ok(Target::Replay),
        _ => Err(ApiError::bad_request(
            "give one of queue, exchange (with routing_key if it should change) or replay",
        )),
    }
}

fn may_publish(caller: &Caller, to: &ExchangeEntry, routing_key: &[u8]) -> Result<()> {
    let action = Action::Publish { exchange: to.name.as_bytes(), routing_key, headers: None };
    caller.check_routing(to.vhost, Some(to), action)
}

impl Mover {
    /// Looks at no more messages than were there at first, since moved ones may come round again.
    async fn run(&mut self) -> Result<()> {
        let Reply::Status { messages: mut unseen, .. } = self.line.ask(Command::Status).await?
        else {
            unreachable!("a queue that answers gives its status");
        };
        let mut from = Some(Mark::START);
        while let Some(mark) =
            from.filter(|mark| !mark.is_delayed() && unseen > 0 && self.wants_more())
        {
            let api = self.api.clone();
            if api.stopping.load(Ordering::Relaxed) {
                return Err(Stopping.into());
            }
            let _turn = api.moving.lock().await;
            let moved = self.move_page(mark, &mut unseen).await;
            let (taken, next) =
                moved.map_or_else(|e| (Vec::new(), Err(e)), |(it, next)| (it, Ok(next)));
            let count = taken.len() as u64;
            self.line.ask(Command::Remove(taken)).await?;
            self.done.moved += count;
            from = next?;
        }
        Ok(())
    }

    fn wants_more(&self) -> bool {
        self.count > 0 && self.ids.as_ref().is_none_or(|ids| !ids.is_empty())
    }

    /// Holds the queue. Returns the messages that their targets now have, and the next page.
    async fn move_page(
        &mut self,
        from: Mark,
        unseen: &mut u64,
    ) -> Result<(Vec<Sighting>, Option<Mark>)> {
        let page = self.line.page(from, true).await?;
        let (mut chosen, mut outgoing) = (Vec::new(), Vec::new());
        for sighting in page.sightings.into_iter().filter(|it| !it.mark.is_delayed()) {
            if *unseen == 0 || !self.wants_more() {
                break;
            }
            *unseen -= 1;
            let is_named = self.ids.as_mut().is_none_or(|ids| ids.remove(&sighting.mark));
            if is_named && self.search.finds(&sighting.message) {
                self.count -= 1;
                match self.readdress(&sighting.message)? {
                    Some(message) => {
                        outgoing.push(message);
                        chosen.push(sighting);
                    }
                    None => self.done.left += 1,
                }
            }
        }
        // Of an exchange's several queues, one that is always full must not hold up the others.
        let needs_room =
            !matches!(&self.target, Target::Exchange { exchange, .. } if !exchange.name.is_empty());
        let Line { session, queue } = &self.line;
        let fates = publish::send(session, queue.vhost, outgoing, needs_room).await?;
        let taken = chosen.into_iter().zip(&fates).filter(|(_, fate)| **fate == Fate::Taken);
        let taken: Vec<_> = taken.map(|(sighting, _)| sighting).collect();
        self.done.left += (fates.len() - taken.len()) as u64;
        Ok((taken, page.next))
    }

    /// A fresh copy for the target, or `None` for a message that cannot be replayed.
    fn readdress(&self, message: &Message) -> Result<Option<Outgoing>> {
        let published_ms = self.api.remote.now_ms();
        let fresh = Envelope {
            published_ms,
            returns: 0,
            redelivered: false,
            delayed: false,
            // Or a queue that deduplicates would confirm it and drop it, if it has been there.
            dead_lettered: true,
            ..message.envelope()
        };
        let outgoing =
            |envelope, way| Outgoing { message: Message::new(&envelope, message.body()), way };
        if let Target::Exchange { exchange, routing_key } = &self.target {
            let routing_key = routing_key.as_deref().unwrap_or(fresh.routing_key);
            may_publish(&self.caller, exchange, routing_key)?;
            let (exchange, way) = (exchange.name.as_bytes(), Way::Routed { with_copies: None });
            return Ok(Some(outgoing(Envelope { exchange, routing_key, ..fresh }, way)));
        }
        let headers = AnyProperties.headers(&fresh);
        Ok(headers.get("x-death").and_then(last_death).map(|[queue, exchange, routing_key]| {
            outgoing(Envelope { exchange, routing_key, ..fresh }, Way::Direct(queue.into()))
        }))
    }
}

/// The queue that a message last died in, and the exchange and routing key that it had there.
fn last_death<'a>(deaths: &'a Value) -> Option<[&'a [u8]; 3]> {
    let first = |list: &'a Value| if let Value::Array(items) = list { items.first() } else { None };
    let death = first(deaths)?.as_table()?;
    // A client may have published any history.
    let name = |value: &'a Value| value.as_string().filter(|name| name.len() <= u8::MAX.into());
    let key = name(first(death.get("routing-keys")?)?)?;
    Some([name(death.get("queue")?)?, name(death.get("exchange")?)?, key])
}
