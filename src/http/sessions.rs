//! Tokens that stand in for a password, so that a page need not keep one. They are never stored.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use foldhash::HashMap;
use leveret_shards::topology::unguessable_name;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Api;
use super::caller::Caller;
use super::error::{ApiError, Result};
use crate::access::{Access, User};

const LIFETIME: Duration = Duration::from_secs(8 * 3600);
/// One more ends the user's oldest.
const MAX_PER_USER: usize = 100;

/// A token's hash, so that the time of a look-up tells nothing about the tokens.
type Fingerprint = [u8; 32];

#[derive(Default)]
pub struct Sessions(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    /// With their ends.
    open: HashMap<Fingerprint, (Arc<User>, Instant)>,
    by_user: HashMap<Arc<str>, VecDeque<Fingerprint>>,
}

impl Sessions {
    /// A session ends with its user's password.
    pub fn user(&self, token: &str, access: &Access) -> Option<Arc<User>> {
        let mut tables = self.tables();
        let (user, _) =
            tables.open.get_mut(&fingerprint(token)).filter(|(_, end)| *end > Instant::now())?;
        *user = access.with_same_password(user)?;
        Some(user.clone())
    }

    fn begin(&self, user: Arc<User>) -> String {
        let (token, now) = (unguessable_name(""), Instant::now());
        let Tables { open, by_user } = &mut *self.tables();
        let own = by_user.entry(user.name.clone()).or_default();
        own.retain(|other| open.contains_key(other));
        if own.len() == MAX_PER_USER {
            open.remove(&own.pop_front().expect("it is full"));
        }
        own.push_back(fingerprint(&token));
        open.insert(fingerprint(&token), (user, now + LIFETIME));
        token
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().expect("a panic ends the process")
    }
}

fn fingerprint(token: &str) -> Fingerprint {
    Sha256::digest(token).into()
}

pub fn routes() -> Router<Arc<Api>> {
    Router::new().route("/api/session", post(begin).delete(end)).route("/api/whoami", get(whoami))
}

async fn begin(caller: Caller, State(api): State<Arc<Api>>) -> Result<impl IntoResponse> {
    if caller.token.is_some() {
        return Err(ApiError::bad_request("a session begins with a password, not with a token"));
    }
    let token = api.sessions.begin(caller.user);
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(json!({"token": token}))))
}

async fn end(caller: Caller, State(api): State<Arc<Api>>) -> StatusCode {
    if let Some(token) = &caller.token {
        api.sessions.tables().open.remove(&fingerprint(token));
    }
    StatusCode::NO_CONTENT
}

async fn whoami(caller: Caller) -> Json<Value> {
    Json(json!({"name": caller.name(), "tags": caller.user.tags, "is_internal_user": true}))
}
