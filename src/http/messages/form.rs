//! A message as JSON. One that came over AMQP 1.0 looks as it would to a 0-9-1 consumer.

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_shards::message::{Format, Message};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::amqp10::convert::to_amqp091;
use crate::amqp091::codec::basic::{Basic, TEXTS};
use crate::http::error::{ApiError, Result};
use crate::http::json::{JsonTable, Lenient, table_to_json, text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    /// Text if it is UTF-8, and otherwise Base64.
    #[default]
    #[serde(alias = "string")]
    Auto,
    Base64,
}

/// How to show a body.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    pub encoding: Encoding,
    pub truncate: Option<Lenient<usize>>,
}

impl Form {
    pub fn show(self, message: Message, redelivered: bool) -> Value {
        let message = in_amqp091(message);
        let (envelope, body) = (message.envelope(), message.body());
        let shown = self.cut(body);
        let as_text = match str::from_utf8(shown) {
            Ok(text) => Some(text),
            // The cut may have gone through a character.
            Err(error) if error.error_len().is_none() && shown.len() < body.len() => {
                str::from_utf8(&shown[..error.valid_up_to()]).ok()
            }
            Err(_) => None,
        };
        let (payload, encoding) = match as_text.filter(|_| self.encoding == Encoding::Auto) {
            Some(text) => (text.to_owned(), "string"),
            None => (BASE64_STANDARD.encode(shown), "base64"),
        };
        json!({
            "exchange": text(envelope.exchange),
            "routing_key": text(envelope.routing_key),
            "redelivered": redelivered,
            "properties": show_properties(Basic::parse(envelope.properties)),
            "payload": payload,
            "payload_bytes": body.len(),
            "payload_encoding": encoding,
        })
    }

    fn cut(self, body: &[u8]) -> &[u8] {
        &body[..self.truncate.map_or(usize::MAX, |bytes| bytes.0).min(body.len())]
    }
}

fn in_amqp091(message: Message) -> Message {
    match message.format() {
        Format::Amqp091 => message,
        Format::Amqp10 => to_amqp091(message, usize::MAX),
    }
}

fn show_properties(mut basic: Basic) -> Map<String, Value> {
    let mut shown = Map::new();
    for (name, _) in TEXTS {
        let value = basic.text_named(name).and_then(|value| *value);
        shown.extend(value.map(|value| (name.into(), text(value).into())));
    }
    let (mode, priority) = (basic.delivery_mode.map(u64::from), basic.priority.map(u64::from));
    for (name, number) in
        [("delivery_mode", mode), ("priority", priority), ("timestamp", basic.timestamp)]
    {
        shown.extend(number.map(|number| (name.into(), number.into())));
    }
    if !basic.headers.0.is_empty() {
        shown.insert("headers".into(), table_to_json(&basic.headers));
    }
    shown
}

/// The properties of a message to publish.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Properties {
    headers: JsonTable,
    delivery_mode: Option<Lenient<u8>>,
    priority: Option<Lenient<u8>>,
    timestamp: Option<Lenient<u64>>,
    #[serde(flatten)]
    texts: Map<String, Value>,
}

impl Properties {
    /// Some clients write no properties as `[]`.
    pub fn parse(json: Value) -> Result<Self> {
        if json.is_null() || json == json!([]) {
            return Ok(Self::default());
        }
        serde_path_to_error::deserialize(json).map_err(ApiError::bad_request)
    }

    pub fn basic(&self) -> Result<Basic<'_>> {
        let mut basic = Basic {
            headers: self.headers.0.clone(),
            delivery_mode: self.delivery_mode.map(|it| it.0),
            priority: self.priority.map(|it| it.0),
            timestamp: self.timestamp.map(|it| it.0),
            ..Basic::default()
        };
        for (name, value) in self.texts.iter().filter(|(_, value)| !value.is_null()) {
            let refuse =
                |problem| ApiError::bad_request(format_args!("property {name:?} {problem}"));
            let place = basic
                .text_named(name)
                .ok_or_else(|| refuse("is not one of AMQP's; put it in headers"))?;
            let value = value.as_str().filter(|text| text.len() <= u8::MAX.into());
            *place =
                Some(value.ok_or_else(|| refuse("must be text of at most 255 bytes"))?.as_bytes());
        }
        Ok(basic)
    }
}
