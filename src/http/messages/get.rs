//! RabbitMQ's `get`: takes messages from the front of a queue, and then settles them all alike.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::Response;
use leveret_shards::command::{Command, Outcome, Reply};
use serde::Deserialize;

use super::answer::Answer;
use super::form::{Encoding, Form};
use super::{Line, to_the_end};
use crate::access::Action;
use crate::http::Api;
use crate::http::caller::Caller;
use crate::http::error::Result;
use crate::http::json::{Body, Lenient};

/// More would only be held back from consumers for longer.
const MAX_COUNT: u64 = 10_000;

#[derive(Deserialize)]
pub struct Get {
    count: Lenient<u64>,
    ackmode: AckMode,
    #[serde(default)]
    encoding: Encoding,
    truncate: Option<Lenient<usize>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AckMode {
    AckRequeueTrue,
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
}

pub async fn get(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
    Body(request): Body<Get>,
) -> Result<Response> {
    let vhost = caller.vhost(&vhost)?;
    caller.check(vhost, Action::Consume(&name))?;
    let line = Line::open(&api, vhost, &name).await?.shared()?;
    let (closed, hung_up) = tokio::sync::oneshot::channel::<()>();
    let getting = to_the_end(async move {
        let taken = take(&line, &request, &api).await;
        let outcome = match request.ackmode {
            // Nobody has seen them.
            _ if taken.is_err() || closed.is_closed() => Outcome::Release,
            AckMode::AckRequeueTrue => Outcome::Release,
            AckMode::AckRequeueFalse => Outcome::Ack,
            AckMode::RejectRequeueTrue => Outcome::Requeue,
            AckMode::RejectRequeueFalse => Outcome::Reject,
        };
        let settle = Command::Settle { slot: 0, numbers: 0..MAX_COUNT, outcome };
        line.session.tell(line.queue.address, settle);
        // Its answer tells that the settling is done, even by a queue that has been deleted since.
        line.session.ask(line.queue.address, Command::Release { slot: 0 }).await?;
        taken
    });
    let messages = getting.await;
    drop(hung_up);
    messages
}

async fn take(line: &Line, request: &Get, api: &Api) -> Result<Response> {
    let form = Form { encoding: request.encoding, truncate: request.truncate };
    let mut answer = Answer::new("[", form, api)?;
    while (answer.count as u64) < request.count.0.min(MAX_COUNT) && !answer.is_full() {
        let number = answer.count as u64;
        let got = line.ask(Command::Get { slot: 0, number, no_ack: false }).await?;
        let Reply::Got { delivery: Some(delivery), remaining } = got else { break };
        let more = [("message_count", remaining.into())];
        answer = answer.add(delivery.message, delivery.redelivered, more).await?;
    }
    answer.finish("]")
}
