//! Parses the values of flags and arguments. Each error says what would have been right.

use serde::Deserialize;
use serde_json::{Map, Value};

pub use crate::settings::values::{duration, timeout};

pub type Field = (String, Value);

/// An empty name would drop out of a URL's path, which would then name something else.
pub fn name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("give a name that is not empty") } else { short_text(text) }
}

/// The HTTP API calls the nameless exchange `amq.default`.
pub fn exchange(text: &str) -> Result<String, &'static str> {
    name(if text.is_empty() { "amq.default" } else { text })
}

pub fn short_text(text: &str) -> Result<String, &'static str> {
    if text.len() > 255 { Err("give at most 255 bytes") } else { Ok(text.to_owned()) }
}

/// `KEY=VALUE`, where a value that is not JSON is a string.
pub fn field(text: &str) -> Result<Field, &'static str> {
    let (key, value) = text.split_once('=').ok_or("give KEY=VALUE")?;
    Ok((name(key)?, serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

pub fn object(fields: Vec<Field>) -> Value {
    Map::from_iter(fields).into()
}

/// JSON of any depth. A client's tables may be nested as deep as serde_json would allow the whole
/// answer to be, and one tenant's queue would then keep every list from being read.
pub fn parse_json(bytes: &[u8]) -> serde_json::Result<Value> {
    let mut json = serde_json::Deserializer::from_slice(bytes);
    json.disable_recursion_limit();
    let value = Value::deserialize(&mut json)?;
    json.end().map(|()| value)
}

/// The items of a JSON array, or none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string, or nothing.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
