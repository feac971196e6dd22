//! JSON bodies, and AMQP tables as JSON.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_shards::value::{Table, Value};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use super::Api;
use super::buffer::{receive, work_on};
use super::error::{ApiError, Result};
use super::vet::{RESERVED_KEY, vet};
use crate::amqp091::codec::table::MAX_DEPTH;

const MAX_BYTES: usize = 2 << 20;

/// A request's JSON. As in RabbitMQ, its content type is not looked at, and no body is `{}`.
pub struct Body<T, const HAS_MESSAGE: bool = false>(pub T);

impl<T: DeserializeOwned + Send + 'static, const HAS_MESSAGE: bool> FromRequest<Arc<Api>>
    for Body<T, HAS_MESSAGE>
{
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self> {
        let max_bytes =
            if HAS_MESSAGE { api.settings.memory.http_message_bytes() } else { MAX_BYTES };
        let bytes = receive(request.into_body(), max_bytes, api.settings.handshake_timeout).await?;
        let size_bytes = bytes.len();
        work_on(size_bytes, move || parse(if bytes.is_empty() { b"{}" } else { &bytes }))
            .await
            .map(Self)
    }
}

/// A request's query.
pub struct Options<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Options<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?.0))
    }
}

/// A number, which RabbitMQ's tools may send as a string.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Json", bound = "T: FromStr<Err: Display>")]
pub struct Lenient<T: FromStr>(pub T);

impl<T: FromStr> TryFrom<Json> for Lenient<T> {
    type Error = T::Err;

    fn try_from(json: Json) -> Result<Self, T::Err> {
        json.as_str().map_or_else(|| json.to_string().parse(), str::parse).map(Self)
    }
}

/// An error names the field, line and column.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    vet(bytes).map_err(ApiError::bad_request)?;
    parse_vetted(bytes)
}

/// For what has passed [`vet`].
pub fn parse_vetted<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let value = serde_path_to_error::deserialize(&mut json).map_err(ApiError::bad_request)?;
    json.end().map_err(ApiError::bad_request)?;
    Ok(value)
}

/// A table in a request. Some clients write an empty one as `[]` or `null`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Json")]
pub struct JsonTable(pub Table<'static>);

impl TryFrom<Json> for JsonTable {
    type Error = String;

    fn try_from(json: Json) -> Result<Self, String> {
        match value_from_json(json, 0)? {
            Value::Table(table) => Ok(Self(table)),
            Value::Void => Ok(Self::default()),
            Value::Array(items) if items.is_empty() => Ok(Self::default()),
            _ => Err("expected an object".into()),
        }
    }
}

/// Refuses what AMQP could not carry.
fn value_from_json(json: Json, depth: usize) -> Result<Value<'static>, String> {
    if depth > MAX_DEPTH {
        return Err(format!("tables may be nested at most {MAX_DEPTH} deep"));
    }
    let field = |(name, json): (String, Json)| match name.len() {
        ..=255 => Ok((name.into_bytes().into(), value_from_json(json, depth + 1)?)),
        _ => Err("a field's name may be at most 255 bytes long".to_owned()),
    };
    Ok(match json {
        Json::Null => Value::Void,
        Json::Bool(flag) => Value::Bool(flag),
        Json::Number(number) => match number.as_i64() {
            Some(integer) => Value::I64(integer),
            None => Value::F64(number.as_f64().expect("every JSON number has a nearest float")),
        },
        Json::String(text) => Value::String(text.into_bytes().into()),
        Json::Array(items) => Value::Array(
            items.into_iter().map(|it| value_from_json(it, depth + 1)).collect::<Result<_, _>>()?,
        ),
        Json::Object(fields) => {
            Value::Table(Table(fields.into_iter().map(field).collect::<Result<_, _>>()?))
        }
    })
}

pub fn table_to_json(table: &Table) -> Json {
    // As it is, it would keep the command line from reading the answer, and an export from importing.
    let key = |name: String| if name == RESERVED_KEY { name + " " } else { name };
    let field = |(name, value): &(_, _)| (key(text(AsRef::as_ref(name))), value_to_json(value));
    Json::Object(table.0.iter().map(field).collect::<Map<_, _>>())
}

fn value_to_json(value: &Value) -> Json {
    match value {
        Value::Void => Json::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::F32(number) => (*number).into(),
        Value::F64(number) => (*number).into(),
        Value::Decimal { scale, digits } => {
            (f64::from(*digits) / 10f64.powi((*scale).into())).into()
        }
        Value::Timestamp(seconds) => (*seconds).into(),
        Value::String(bytes) | Value::Bytes(bytes) => text(bytes).into(),
        Value::Array(items) => items.iter().map(value_to_json).collect(),
        Value::Table(table) => table_to_json(table),
        integer => integer.as_integer().into(),
    }
}

/// What is not UTF-8 is shown as RabbitMQ shows it.
pub fn text(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => format!("Not UTF-8, base64 is: {}", BASE64_STANDARD.encode(bytes)),
    }
}
