//! Definitions files in RabbitMQ's format: everything but messages.

mod export;
mod import;

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use leveret_shards::topology::Topology;
use serde::Deserialize;

use self::import::Import;
use super::Api;
use super::buffer::receive;
use super::caller::Caller;
use super::editing::{self, aside, writable};
use super::error::{ApiError, Result};
use super::json::Options;
use crate::access::{Access, Tag};
use crate::allowances::Memory;

pub fn routes() -> Router<Arc<Api>> {
    let both = get(download).post(upload);
    Router::new()
        .route("/api/definitions", both.clone())
        .route("/api/definitions/{vhost}", both.clone())
        .route("/api/all-configuration", both)
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read the definitions {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("nothing of the definitions {path:?} was loaded: {problems:?}")]
    Refused { path: PathBuf, problems: Vec<String> },
}

/// Imports a file at start-up.
pub fn load(
    path: &std::path::Path,
    topology: &Topology,
    access: &Access,
    memory: Memory,
) -> Result<(), LoadError> {
    let (mut bytes, max_bytes) = (Vec::new(), memory.definitions_bytes());
    let read =
        File::open(path).and_then(|it| it.take(max_bytes as u64 + 1).read_to_end(&mut bytes));
    let import = Import { topology, access, vhost: None, is_dry_run: false };
    let result = match read {
        Err(cause) => return Err(LoadError::Unreadable { path: path.into(), cause }),
        Ok(size) if size > max_bytes => {
            Err(vec![format!("definitions may have at most {} MiB", max_bytes >> 20)])
        }
        Ok(_) => import.run(&bytes),
    };
    result.map_err(|problems| LoadError::Refused { path: path.into(), problems })
}

async fn download(
    caller: Caller,
    State(api): State<Arc<Api>>,
    vhost: Option<Path<String>>,
) -> Result<Response> {
    caller.require(Tag::Administrator)?;
    let vhost = vhost.map(|name| editing::entry(&api, &caller, &name)).transpose()?;
    let bytes = aside(&api, move |api| export::write(api, vhost)).await;
    Ok(([(header::CONTENT_TYPE, "application/json")], bytes).into_response())
}

/// A misspelt `dry_run` must not import.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Mode {
    #[serde(default)]
    dry_run: bool,
}

async fn upload(
    caller: Caller,
    State(api): State<Arc<Api>>,
    vhost: Option<Path<String>>,
    Options(mode): Options<Mode>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode> {
    caller.require(Tag::Administrator)?;
    let vhost = vhost.map(|Path(name)| writable(&caller, &name).map(|_| name)).transpose()?;
    if headers.get(header::CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"multipart/"))
    {
        let reason = "send the file itself as the body, not in a form";
        return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "bad_request", reason));
    }
    let max_bytes = api.settings.memory.definitions_bytes();
    let bytes = receive(body, max_bytes, api.settings.handshake_timeout).await?;
    let run = move |Api { topology, access, .. }: &Api| {
        Import { topology, access, vhost: vhost.as_deref(), is_dry_run: mode.dry_run }.run(&bytes)
    };
    let Err(problems) = aside(&api, run).await else { return Ok(StatusCode::NO_CONTENT) };
    let reason = match &problems[..] {
        [only] => format!("nothing was imported: {only}"),
        _ => format!("nothing was imported: {} (and more, in \"problems\")", problems[0]),
    };
    Err(ApiError { problems, ..ApiError::bad_request(reason) })
}
