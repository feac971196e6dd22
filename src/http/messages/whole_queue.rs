//! Purging a queue, deleting it, and moving it to another shard.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use leveret_shards::command::{Command, Reply};
use leveret_shards::ids::{ShardId, VhostId};
use serde::Deserialize;

use super::{Line, to_the_end};
use crate::access::{Action, Tag};
use crate::http::Api;
use crate::http::caller::Caller;
use crate::http::editing::find_queue;
use crate::http::error::{ApiError, Result};
use crate::http::json::{Body, Options};

/// A misspelt condition must not delete.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Conditions {
    if_unused: bool,
    if_empty: bool,
}

#[derive(Deserialize)]
pub struct Destination {
    shard: u16,
}

pub async fn purge(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    let vhost = caller.vhost(&vhost)?;
    caller.check(vhost, Action::Purge(&name))?;
    command(&api, vhost, &name, Command::Purge).await
}

pub async fn delete(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
    Options(Conditions { if_unused, if_empty }): Options<Conditions>,
) -> Result<StatusCode> {
    let vhost = caller.vhost(&vhost)?;
    caller.check(vhost, Action::DeleteQueue(&name))?;
    command(&api, vhost, &name, Command::Delete { if_unused, if_empty }).await
}

async fn command(
    api: &Arc<Api>,
    vhost: VhostId,
    name: &str,
    command: Command,
) -> Result<StatusCode> {
    // RabbitMQ words this error differently here than for a get.
    let queue = find_queue(api, vhost, name).await.ok_or_else(ApiError::not_found)?;
    Line::to(queue, api).shared()?.ask(command).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Shards serve all tenants, so only an administrator decides what each one does.
pub async fn relocate(
    caller: Caller,
    State(api): State<Arc<Api>>,
    Path((vhost, name)): Path<(String, String)>,
    Body(Destination { shard }): Body<Destination>,
) -> Result<StatusCode> {
    caller.require(Tag::Administrator)?;
    let line = Line::open(&api, caller.vhost(&vhost)?, &name).await?;
    to_the_end(async move {
        let _turn = api.moving.lock().await;
        // Reply queues move by themselves, each in a moment.
        while matches!(line.ask(Command::Relocate(ShardId(shard))).await?, Reply::Busy) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}
