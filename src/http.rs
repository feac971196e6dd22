//! HTTP, on one tokio thread of its own, so that no request takes a shard's time.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, thread};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

#[derive(Debug, thiserror::Error)]
#[error("cannot start the HTTP thread: {0}; check the limits on threads and open files")]
pub struct HttpError(#[from] io::Error);

/// Serves `listener` until the process ends. Call it once the shards serve, since the health
/// check passes from then until `stopping` is set.
pub fn start(listener: TcpListener, stopping: Arc<AtomicBool>) -> Result<(), HttpError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let routes = Router::new().route("/health", get(health)).with_state(stopping);
    thread::Builder::new().name("http".into()).spawn(move || {
        let serving = axum::serve(listener, routes).into_future();
        runtime.block_on(serving).expect("axum retries every failed accept");
    })?;
    Ok(())
}

async fn health(State(stopping): State<Arc<AtomicBool>>) -> impl IntoResponse {
    let (status, body) = if stopping.load(Ordering::Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, r#"{"status":"stopping"}"#)
    } else {
        (StatusCode::OK, r#"{"status":"ok"}"#)
    };
    (status, [(header::CONTENT_TYPE, "application/json")], body)
}
