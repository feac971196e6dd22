//! HTTP, on one tokio thread of its own, so that no request takes a shard's time.

mod bindings;
mod buffer;
pub mod caller;
mod declaring;
pub mod definitions;
mod editing;
pub mod error;
mod exchanges;
pub mod json;
pub mod listing;
pub(crate) mod messages;
mod parameters;
mod permissions;
mod policies;
pub mod serve;
mod sessions;
mod users;
mod vet;
mod vhosts;
pub mod watch;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::{map_request, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use leveret_shards::topology::Topology;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::timeout;

use self::error::ApiError;
use crate::access::Access;
use crate::listen::Listener;
use crate::server::Remote;
use crate::settings::Settings;
use crate::tls::Tls;

#[derive(Debug, thiserror::Error)]
#[error("cannot start the HTTP thread: {0}; check the limits on threads and open files")]
pub struct HttpError(#[from] io::Error);

/// What every route can reach. An import keeps `topology.read` waiting for seconds, so routes
/// call that only through [`editing::read`] or [`editing::aside`].
pub struct Api {
    pub settings: Settings,
    pub topology: Topology,
    pub remote: Remote,
    pub watch: watch::Watch,
    pub tls: Option<Arc<Tls>>,
    pub access: &'static Access,
    pub sessions: sessions::Sessions,
    /// Held while messages or a queue move: the engine lets one holder at a time stop a queue.
    pub moving: Mutex<()>,
    pub stopping: Arc<AtomicBool>,
}

/// The running HTTP thread.
pub struct Http {
    api: Arc<Api>,
    runtime: Handle,
}

impl Http {
    /// Waits for the step of a move that is under way, which a stop would leave in both queues.
    /// No other begins while the result lives.
    pub fn hold_moves(&self) -> Option<MutexGuard<'_, ()>> {
        // A step can wait for room on the disk.
        const PATIENCE: Duration = Duration::from_secs(10);
        self.runtime.block_on(async { timeout(PATIENCE, self.api.moving.lock()).await.ok() })
    }
}

/// Serves `listeners` until the process ends. Call it once the shards serve, since the health
/// check passes from then until `stopping` is set.
pub fn start(listeners: Vec<Listener>, api: Api) -> Result<Http, HttpError> {
    buffer::allow(api.settings.memory);
    let api = Arc::new(api);
    // A router's own layers run only after it has chosen a route.
    let routes = Router::new().fallback_service(routes().with_state(api.clone()));
    let routes =
        routes.layer(map_request(without_final_slash)).layer(map_request(without_idle_body));
    let routes = routes.layer(map_response(with_error_in_json));
    let runtime =
        serve::start(listeners, routes, &api.settings, watch::keep_watching(api.clone()))?;
    Ok(Http { api, runtime })
}

/// A test holds each of them against its table of who may use it.
pub fn routes() -> Router<Arc<Api>> {
    let mut routes = Router::new();
    routes = routes.route("/health", get(health));
    routes = routes.merge(crate::dashboard::routes());
    routes = routes.merge(sessions::routes()).merge(users::routes()).merge(permissions::routes());
    routes = routes.merge(vhosts::routes()).merge(declaring::routes()).merge(exchanges::routes());
    routes = routes.merge(bindings::routes()).merge(policies::routes()).merge(parameters::routes());
    routes = routes.merge(definitions::routes());
    routes = routes.merge(watch::routes());
    routes = routes.merge(messages::routes());
    routes.fallback(async || ApiError::not_found())
}

/// Clients ask for `/api/bindings/` and the like. In a DELETE, the slash more likely stands before
/// an empty name, and without it the request would remove more than was meant.
async fn without_final_slash(mut request: Request) -> Request {
    let uri = request.uri();
    if let Some(path) = uri.path().strip_suffix('/').filter(|path| path.starts_with("/api/"))
        && request.method() != Method::DELETE
        && let Ok(uri) = format!("{path}?{}", uri.query().unwrap_or_default()).parse()
    {
        *request.uri_mut() = uri;
    }
    request
}

/// amqpstorm sends a body with a DELETE. If that is unread when the answer leaves, hyper closes
/// the connection, on which the client may have sent its next request by then.
async fn without_idle_body(mut request: Request) -> Request {
    const MAX_BYTES: usize = 64 << 10;
    const PATIENCE: Duration = Duration::from_secs(1);
    if request.method() == Method::DELETE {
        let body = std::mem::take(request.body_mut());
        drop(timeout(PATIENCE, to_bytes(body, MAX_BYTES)).await);
    }
    request
}

/// axum refuses a path or a method in plain text, or with no words at all.
async fn with_error_in_json(response: Response) -> Response {
    let kind = response.headers().get(header::CONTENT_TYPE);
    if !response.status().is_client_error() || kind.is_some_and(|it| it == "application/json") {
        return response;
    }
    let (head, body) = response.into_parts();
    let text = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let reason = match str::from_utf8(&text) {
        Ok(text) if !text.is_empty() => text,
        _ => head.status.canonical_reason().unwrap_or_default(),
    };
    let mut response = ApiError::new(head.status, "bad_request", reason).into_response();
    response
        .headers_mut()
        .extend(head.headers.get(header::ALLOW).map(|it| (header::ALLOW, it.clone())));
    response
}

async fn health(State(api): State<Arc<Api>>) -> impl IntoResponse {
    if api.stopping.load(Ordering::Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "stopping"})))
    } else {
        (StatusCode::OK, Json(json!({"status": "ok"})))
    }
}
