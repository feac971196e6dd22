//! Dead-lettering: the death record, and the cycles that it shows.
//!
//! A dead letter joins its queue's outgoing lane in the same batch of the log that
//! settles the original, and stays there until its targets have it.

use super::Queue;
use super::context::Context;
use super::entry::Entry;
use super::errand::Fate;
use crate::message::{Envelope, Message, Property};
use crate::value::{Table, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl Reason {
    fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

const FIRST_DEATH: [&str; 3] =
    ["x-first-death-reason", "x-first-death-queue", "x-first-death-exchange"];
const LAST_DEATH: [&str; 3] =
    ["x-last-death-reason", "x-last-death-queue", "x-last-death-exchange"];

impl Queue {
    /// Ends an entry that has left its lane, and dead-letters its message if the queue does.
    pub(super) fn kill(&mut self, entry: Entry, reason: Reason, cx: &mut Context) {
        self.record.count_death(reason);
        self.finish(entry, Fate::Die(reason), cx);
    }

    pub(super) fn dead_letter(&mut self, message: &Message, reason: Reason, cx: &mut Context) {
        let settings = cx.definition.settings();
        let Some(exchange) = &settings.dead_letter_exchange else { return };
        let new_key = settings.dead_letter_routing_key.as_ref().map(|key| key.as_bytes());
        let mut headers = with_death(message, &cx.definition.name, reason, cx);
        if new_key.is_some() {
            headers.remove("CC");
        }
        let old = message.envelope();
        let envelope = Envelope {
            dead_lettered: true,
            delayed: false,
            redelivered: false,
            published_ms: cx.now_ms(),
            ttl_ms: None,
            returns: 0,
            exchange: exchange.as_bytes(),
            routing_key: new_key.unwrap_or(old.routing_key),
            properties: &cx.services.codec.rewrite(&message.envelope(), &headers, false),
            ..old
        };
        self.record.counters.dead_lettered += 1;
        self.extras().outgoing.push(Message::new(&envelope, message.body()), true, cx);
    }
}

/// The message's headers with this death added.
fn with_death<'a>(message: &'a Message, queue: &'a str, reason: Reason, cx: &Context) -> Table<'a> {
    let envelope = message.envelope();
    let mut headers = cx.services.codec.headers(&message.envelope());
    // A client may publish any history, so only our own is continued.
    let mut deaths = match headers.remove("x-death") {
        Some(Value::Array(deaths)) if envelope.dead_lettered => deaths,
        _ => Vec::new(),
    };
    let summary = [reason.name().as_bytes(), queue.as_bytes(), envelope.exchange];
    let names = if deaths.is_empty() { &[FIRST_DEATH, LAST_DEATH][..] } else { &[LAST_DEATH] };
    for (name, value) in names.iter().flat_map(|names| names.iter().zip(summary)) {
        headers.set(name, Value::string(value));
    }

    let is_same = |death: &Value| {
        text(death, "reason") == Some(summary[0]) && text(death, "queue") == Some(summary[1])
    };
    let mut death = match deaths.iter().position(is_same).map(|at| deaths.remove(at)) {
        Some(Value::Table(earlier)) => earlier,
        _ => first_death(message, queue, reason, &headers, cx),
    };
    let count = death.get("count").and_then(Value::as_integer).unwrap_or(0);
    death.set("count", Value::I64(count.saturating_add(1)));
    deaths.insert(0, Value::Table(death));
    headers.set("x-death", Value::Array(deaths));
    headers
}

fn first_death<'a>(
    message: &'a Message,
    queue: &'a str,
    reason: Reason,
    headers: &Table<'a>,
    cx: &Context,
) -> Table<'a> {
    let envelope = message.envelope();
    let mut routing_keys = vec![Value::string(envelope.routing_key)];
    if let Some(Value::Array(copies)) = headers.get("CC") {
        routing_keys.extend(copies.iter().filter(|key| key.as_string().is_some()).cloned());
    }
    let mut death = Table::from([
        ("count", Value::I64(0)),
        ("reason", Value::string(reason.name())),
        ("queue", Value::string(queue)),
        ("time", Value::Timestamp(cx.now_ms() / 1000)),
        ("exchange", Value::string(envelope.exchange)),
        ("routing-keys", Value::Array(routing_keys)),
    ]);
    if let Some(expiration) = cx.services.codec.property(&message.envelope(), Property::Expiration)
    {
        death.set("original-expiration", expiration);
    }
    death
}

/// The queues that a dead letter must not return to: those it has died in since a
/// consumer last had a say. Returning would repeat for ever.
pub(crate) fn cycle_queues<'a>(headers: &'a Table) -> impl Iterator<Item = &'a [u8]> {
    let deaths = match headers.get("x-death") {
        Some(Value::Array(deaths)) => deaths.as_slice(),
        _ => &[],
    };
    let by_consumer = [Reason::Rejected, Reason::DeliveryLimit].map(|r| Some(r.name().as_bytes()));
    let automatic = deaths.iter().take_while(move |d| !by_consumer.contains(&text(d, "reason")));
    automatic.filter_map(|death| text(death, "queue"))
}

fn text<'a>(death: &'a Value, name: &str) -> Option<&'a [u8]> {
    death.as_table()?.get(name)?.as_string()
}
