//! A message from a 1.0 client, for a 0-9-1 consumer.

use std::borrow::Cow;

use leveret_shards::message::{Envelope, Format, Message};
use leveret_shards::value::{Table, Text, Value};

use super::values::{self, MAX_NAME_BYTES};
use super::{ENCODED_BODY, TYPE_ANNOTATION, headers};
use crate::amqp10::address;
use crate::amqp10::codec::sections::{Field, Header, Sections, body_sections};
use crate::amqp10::codec::{Item, descriptor};
use crate::amqp091::codec::basic::Basic;

#[cold]
pub fn to_amqp091(message: Message, max_properties_bytes: usize) -> Message {
    let envelope = message.envelope();
    let sections = Sections::stored(envelope.properties);
    let text = |field| sections.property(field).text();
    let mut headers = headers::of(&sections);
    let (body, is_encoded) = body(message.body());
    let kind = headers.remove(TYPE_ANNOTATION);
    let message_id = id(sections.property(Field::MessageId), "x-message-id", &mut headers);
    let correlation_id =
        id(sections.property(Field::CorrelationId), "x-correlation-id", &mut headers);
    let reply_to = text(Field::ReplyTo);
    let reply_queue = reply_to.and_then(|address| address::queue_in(str::from_utf8(address).ok()?));
    let expiration = envelope.ttl_ms.map(values::digits);
    let properties = Basic {
        content_type: text(Field::ContentType),
        content_encoding: text(Field::ContentEncoding),
        headers,
        delivery_mode: Some(1 + u8::from(envelope.persistent)),
        priority: Header::parse(sections.header).unwrap_or_default().priority,
        correlation_id: correlation_id.as_deref(),
        reply_to: reply_queue.as_deref().map(str::as_bytes).or(reply_to),
        expiration: expiration.as_deref(),
        message_id: message_id.as_deref(),
        timestamp: values::seconds(sections.property(Field::CreationTime)),
        kind: if is_encoded {
            Some(ENCODED_BODY)
        } else {
            kind.as_ref().and_then(Value::as_string)
        },
        user_id: sections.property(Field::UserId).binary(),
        app_id: text(Field::GroupId),
        cluster_id: None,
    };
    let properties = &properties.encode_within(max_properties_bytes);
    Message::new(&Envelope { format: Format::Amqp091, properties, ..envelope }, &body)
}

/// The body, and whether it is still encoded because it is not plain data.
fn body(sections: &[u8]) -> (Cow<'_, [u8]>, bool) {
    let mut body = Cow::Borrowed(&[][..]);
    for (descriptor, item, end) in body_sections(sections) {
        match descriptor {
            descriptor::DATA if body.is_empty() => body = item.bytes.into(),
            descriptor::DATA => body.to_mut().extend_from_slice(item.bytes),
            _ => body = sections[..end].into(),
        }
    }
    (body, body_sections(sections).next().is_some_and(|first| first.0 != descriptor::DATA))
}

/// An id that the property cannot hold goes to `header`.
fn id<'a>(item: Item<'a>, header: &'a str, headers: &mut Table<'a>) -> Option<Text<'a>> {
    let text = values::id(item)?;
    if item.binary().is_none() && text.len() <= MAX_NAME_BYTES {
        return Some(text);
    }
    headers.set(header, values::value(item)?);
    None
}
