//! A refused request, in RabbitMQ's shape: `{"error": ..., "reason": ...}`.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use leveret_shards::refusal::{Refusal, RefusalKind};
use serde::Serialize;

use crate::server::Stopping;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug, Serialize)]
pub struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    pub error: &'static str,
    pub reason: String,
    /// For a request that has several things wrong with it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, error: &'static str, reason: impl Display) -> Self {
        Self { status, error, reason: reason.to_string(), problems: Vec::new() }
    }

    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", "Not Found")
    }

    pub fn bad_request(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    pub fn unavailable(reason: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", reason)
    }

    pub fn not_authorized(reason: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorised", reason)
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        match refusal.kind {
            RefusalKind::NotFound => Self::new(StatusCode::NOT_FOUND, "not_found", refusal),
            RefusalKind::AccessRefused => Self::not_authorized(refusal),
            RefusalKind::ResourceLocked | RefusalKind::PreconditionFailed => {
                Self::bad_request(refusal)
            }
            RefusalKind::Internal => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_server_error", refusal)
            }
        }
    }
}

impl From<Stopping> for ApiError {
    fn from(stopping: Stopping) -> Self {
        Self::unavailable(stopping)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}
