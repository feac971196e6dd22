//! Headers, as 0-9-1 and the engine know them, and the annotations that stand for them in 1.0.

use foldhash::{HashMap, HashSet};
use leveret_shards::value::{Table, Text, Value};

use super::values::{self, timestamp};
use crate::amqp10::codec::sections::Sections;
use crate::amqp10::codec::{
    Array, Described, Encode, Item, Map, Symbol, code, compound, descriptor,
};

pub const COPIES: &[u8] = b"x-cc";
const DEATHS: &[u8] = b"x-opt-deaths";
pub const EXCHANGE: &[u8] = b"x-exchange";
pub const ROUTING_KEY: &[u8] = b"x-routing-key";

/// Whether a delivery has this annotation from the broker, whatever the publisher said.
#[inline]
pub fn is_ours(name: &[u8]) -> bool {
    name == EXCHANGE || name == ROUTING_KEY
}

pub fn is_annotation(header: &[u8]) -> bool {
    header.starts_with(b"x-") || header == b"CC"
}

/// A message's annotations and then its application properties. No name comes twice.
pub fn of<'a>(sections: &Sections<'a>) -> Table<'a> {
    let mut headers = annotations_as_headers(sections.annotations);
    let annotated: HashSet<Text> = headers.0.iter().map(|(name, _)| name.clone()).collect();
    let others = values::table(sections.application_properties).0.into_iter();
    headers.0.extend(others.filter(|(name, _)| !annotated.contains(name)));
    headers
}

pub fn annotations_as_headers(annotations: Item<'_>) -> Table<'_> {
    Table(annotations.entries().filter_map(|(key, item)| header(key, item)).collect())
}

fn header<'a>(key: Item<'a>, item: Item<'a>) -> Option<(Text<'a>, Value<'a>)> {
    let (name, value): (&[u8], _) = match (values::name(key)?, values::value(item)?) {
        (COPIES, keys @ Value::Array(_)) => (b"CC", keys),
        (DEATHS, Value::Array(deaths)) => {
            (b"x-death", Value::Array(deaths.into_iter().map(death_as_header).collect()))
        }
        (name, value) if name.starts_with(b"x-") && !is_ours(name) => (name, value),
        _ => return None,
    };
    Some((name.into(), value))
}

fn death_as_header(death: Value<'_>) -> Value<'_> {
    let Value::Table(mut death) = death else { return death };
    death.remove("last-time");
    if let Some(time) = death.remove("first-time") {
        death.set("time", time);
    }
    if let Some(ttl_ms) = death.remove("ttl").as_ref().and_then(Value::as_integer) {
        death.set("original-expiration", Value::String(values::digits(ttl_ms as u64)));
    }
    Value::Table(death)
}

/// Writes the key and the value of the annotation for a header.
pub fn put_annotation(name: &[u8], value: &Value, out: &mut Vec<u8>) {
    match (name, value) {
        (b"x-death", Value::Array(deaths)) => {
            Symbol(DEATHS).encode(out);
            // RabbitMQ sends an array, but some clients cannot decode an array of maps.
            compound(out, code::LIST_8, |out| {
                let deaths = deaths.iter().filter_map(Value::as_table);
                deaths.inspect(|death| put_death(death, out)).count()
            });
        }
        _ => {
            Symbol(if name == b"CC" { COPIES } else { name }).encode(out);
            value.encode(out);
        }
    }
}

fn put_death(death: &Table, out: &mut Vec<u8>) {
    let text = |name: &str| death.get(name).and_then(Value::as_string);
    let keys: Vec<_> = match death.get("routing-keys") {
        Some(Value::Array(keys)) => keys.iter().filter_map(Value::as_string).collect(),
        _ => Vec::new(),
    };
    let keys: Vec<_> = keys.into_iter().filter_map(|key| str::from_utf8(key).ok()).collect();
    let time = match death.get("time") {
        Some(Value::Timestamp(seconds)) => Some(timestamp(*seconds)),
        _ => None,
    };
    let ttl_ms: Option<u32> =
        text("original-expiration").and_then(|ms| str::from_utf8(ms).ok()?.parse().ok());
    let count = death.get("count").and_then(Value::as_integer).map(|count| count as u64);
    Map(&[
        (&Symbol("queue"), &death.get("queue")),
        (&Symbol("reason"), &text("reason").map(Symbol)),
        (&Symbol("count"), &count),
        (&Symbol("first-time"), &time),
        (&Symbol("exchange"), &death.get("exchange")),
        (&Symbol("routing-keys"), &Array(code::STRING_8, &keys)),
        (&Symbol("ttl"), &ttl_ms),
    ])
    .encode(out);
}

/// The sections before a body, with annotations for what `headers` changes. All else keeps
/// its bytes, so an annotation that has no exact form as a header is not harmed.
pub fn rewrite(lead: &[u8], headers: &Table) -> Vec<u8> {
    let sections = Sections::stored(lead);
    let before = of(&sections);
    let (old, new) = (by_name(&before), by_name(headers));
    // Values are compared once, however often a name is repeated.
    let unchanged: HashSet<_> = old
        .into_iter()
        .filter(|(name, value)| new.get(name) == Some(value))
        .map(|it| it.0)
        .collect();
    let is_unchanged = |name: &[u8]| unchanged.contains(name);
    let mut out = Vec::with_capacity(lead.len() + 512);
    if !sections.header.is_null() {
        Described(descriptor::HEADER, sections.header).encode(&mut out);
    }
    put_annotations(&mut out, |out| {
        let mut count = 0;
        for (key, item) in sections.annotations.entries() {
            if header(key, item).is_none_or(|(name, _)| is_unchanged(&name)) {
                key.encode(out);
                item.encode(out);
                count += 1;
            }
        }
        let changed =
            headers.0.iter().filter(|(name, _)| is_annotation(name) && !is_unchanged(name));
        count + changed.inspect(|(name, value)| put_annotation(name, value, out)).count()
    });
    out.extend_from_slice(&lead[sections.bare_offset..]);
    out
}

/// Writes the section. `write` counts the annotations that it adds.
#[inline]
pub fn put_annotations(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> usize) {
    out.extend_from_slice(&[code::DESCRIBED, code::ULONG_8, descriptor::MESSAGE_ANNOTATIONS as u8]);
    compound(out, code::MAP_8, |out| 2 * write(out));
}

fn by_name<'a>(headers: &'a Table) -> HashMap<&'a [u8], &'a Value<'a>> {
    headers.0.iter().rev().map(|(name, value)| (&**name, value)).collect()
}
