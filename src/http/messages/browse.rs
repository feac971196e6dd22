//! Lists and searches a queue's waiting messages, which stay as they are.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::Response;
use leveret_shards::command::{Command, Mark, Page, Reply};
use leveret_shards::message::Message;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::json;

use super::Line;
use super::answer::Answer;
use super::form::{Encoding, Form};
use crate::access::Action;
use crate::http::Api;
use crate::http::caller::Caller;
use crate::http::error::{ApiError, Result};
use crate::http::json::{Lenient, Options};

const DEFAULT_COUNT: usize = 50;
const MAX_COUNT: usize = 1000;
/// One request searches about this many pages, of up to a mebibyte each.
const MAX_PAGES: usize = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Browse {
    count: Option<usize>,
    after: Option<MessageId>,
    #[serde(default)]
    search: String,
    #[serde(default)]
    encoding: Encoding,
    truncate: Option<usize>,
}

/// A [`Mark`] as users see it.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct MessageId(pub Mark);

impl TryFrom<String> for MessageId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = |(lane, key): (&str, &str)| {
            Some(Self(Mark { lane: lane.parse().ok()?, key: key.parse().ok()? }))
        };
        text.split_once('-').and_then(parse).ok_or_else(|| format!("{text:?} is no message's id"))
    }
}

fn id_of(mark: Mark) -> String {
    format!("{}-{}", mark.lane, mark.key)
}

/// Looks for exact bytes in a message's exchange, routing key, properties and body.
pub struct Search(Finder<'static>);

impl Search {
    pub fn new(text: &str) -> Self {
        Self(Finder::new(text).into_owned())
    }

    pub fn finds(&self, message: &Message) -> bool {
        let envelope = message.envelope();
        let parts = [message.body(), envelope.properties, envelope.routing_key, envelope.exchange];
        parts.iter().any(|part| self.0.find(part).is_some())
    }
}

impl Line {
    pub(super) async fn page(&self, from: Mark, hold: bool) -> Result<Page> {
        match self.ask(Command::Browse { from, hold }).await? {
            Reply::Page(page) => Ok(page),
            other => unreachable!("browsing was answered with {other:?}"),
        }
    }
}

pub async fn browse(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
    Options(request): Options<Browse>,
) -> Result<Response> {
    let vhost = caller.vhost(&vhost)?;
    caller.check(vhost, Action::Consume(&name))?;
    let count = request.count.unwrap_or(DEFAULT_COUNT);
    if !(1..=MAX_COUNT).contains(&count) {
        return Err(ApiError::bad_request(format_args!("count is from 1 to {MAX_COUNT}")));
    }
    let line = Line::open(&api, vhost, &name).await?.shared()?;
    let form = Form { encoding: request.encoding, truncate: request.truncate.map(Lenient) };
    let search = Search::new(&request.search);
    let after = |Mark { lane, key }| Mark { lane, key: key.saturating_add(1) };
    let mut last = request.after.map(|id| id.0);
    let mut from = Some(last.map_or(Mark::START, after));
    let (mut answer, mut examined, mut pages) = (Answer::new(r#"{"items":["#, form, &api)?, 0, 0);
    'pages: while let Some(mark) = from.filter(|_| pages < MAX_PAGES || examined == 0) {
        let page = line.page(mark, false).await?;
        for sighting in page.sightings {
            if answer.count == count || answer.is_full() {
                break 'pages;
            }
            (last, examined) = (Some(sighting.mark), examined + 1);
            if search.finds(&sighting.message) {
                let state = if sighting.mark.is_delayed() { "delayed" } else { "ready" };
                let more = [("id", id_of(sighting.mark).into()), ("state", state.into())];
                answer = answer.add(sighting.message, sighting.redelivered, more).await?;
            }
        }
        (from, pages) = (page.next, pages + 1);
    }
    let next = json!(from.and(last).map(id_of));
    answer.finish(&format!(r#"],"next":{next},"examined":{examined}}}"#))
}
