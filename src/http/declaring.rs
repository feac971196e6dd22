//! Declaring queues and exchanges.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::put;
use leveret_shards::topology::{
    ExchangeDeclaration, ExchangeKind, QueueDeclaration, Request, check_new_name, strip_line_breaks,
};
use leveret_shards::value::Value;
use serde::Deserialize;

use super::Api;
use super::caller::Caller;
use super::editing::{Flag, ask, exchange_name, is_set, put_status, writable};
use super::error::{ApiError, Result};
use super::json::{Body, JsonTable};
use crate::access::Action;

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/api/queues/{vhost}/{name}", put(declare_queue))
        .route("/api/exchanges/{vhost}/{name}", put(declare_exchange))
}

/// Those of a queue or an exchange.
#[derive(Deserialize)]
pub struct DeclarationFields {
    #[serde(rename = "type")]
    kind: Option<String>,
    pub durable: Option<Flag>,
    auto_delete: Option<Flag>,
    exclusive: Option<Flag>,
    internal: Option<Flag>,
    #[serde(default)]
    arguments: JsonTable,
}

impl DeclarationFields {
    pub fn into_queue(self, name: String) -> Result<QueueDeclaration> {
        if strip_line_breaks(&name).is_empty() {
            return Err(ApiError::bad_request("a queue needs a name"));
        }
        let mut arguments = self.arguments.0;
        let named = arguments.get("x-queue-type").filter(|it| it.as_string() != Some(b"undefined"));
        if let (None, Some(kind)) = (named, self.kind.filter(|kind| !kind.is_empty())) {
            // Some versions export the name of their module, such as rabbit_quorum_queue.
            let kind = kind.trim_start_matches("rabbit_").trim_end_matches("_queue");
            arguments.set("x-queue-type", Value::string(kind).into_owned());
        }
        let [durable, exclusive, auto_delete] =
            [self.durable, self.exclusive, self.auto_delete].map(is_set);
        Ok(QueueDeclaration { name, durable, exclusive, auto_delete, arguments })
    }

    pub fn into_exchange(self, name: String) -> Result<ExchangeDeclaration> {
        let kind = self.kind.as_deref().unwrap_or("direct");
        let unknown = || ApiError::bad_request(format_args!("invalid exchange type '{kind}'"));
        let kind = ExchangeKind::from_name(kind).ok_or_else(unknown)?;
        let [durable, auto_delete, internal] =
            [self.durable, self.auto_delete, self.internal].map(is_set);
        let arguments = self.arguments.0;
        Ok(ExchangeDeclaration { name, kind, durable, auto_delete, internal, arguments })
    }
}

async fn declare_queue(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
    Body(fields): Body<DeclarationFields>,
) -> Result<StatusCode> {
    let id = writable(&caller, &vhost)?;
    let declaration = fields.into_queue(name)?;
    caller.check(id, Action::DeclareQueue(&declaration))?;
    check_new_name("queue", &strip_line_breaks(&declaration.name))?;
    ask(&api, vhost, Request::DeclareQueue(declaration)).await.map(put_status)
}

async fn declare_exchange(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
    Body(fields): Body<DeclarationFields>,
) -> Result<StatusCode> {
    let id = writable(&caller, &vhost)?;
    let declaration = fields.into_exchange(exchange_name(&name).into())?;
    caller.check(id, Action::DeclareExchange(&declaration))?;
    ask(&api, vhost, Request::DeclareExchange(declaration)).await.map(put_status)
}
