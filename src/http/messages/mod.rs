//! The routes that act on a queue's messages. They drive the engine as an AMQP channel does.

mod answer;
mod browse;
pub mod form;
mod get;
mod moving;
mod publish;
pub mod restore;
mod whole_queue;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{delete, get, post, put};
use leveret_shards::command::{Command, Reply};
use leveret_shards::ids::VhostId;
use leveret_shards::topology::QueueEntry;

pub(super) use self::publish::short_key;
use super::Api;
use super::editing::find_queue;
use super::error::{ApiError, Result};
use crate::server::Session;

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/api/instance", get(restore::instance))
        .route("/api/queues/{vhost}/{name}/restore", post(restore::restore))
        .route("/api/exchanges/{vhost}/{name}/publish", post(publish::publish))
        .route("/api/queues/{vhost}/{name}", delete(whole_queue::delete))
        .route("/api/queues/{vhost}/{name}/contents", delete(whole_queue::purge))
        .route("/api/queues/{vhost}/{name}/shard", put(whole_queue::relocate))
        .route("/api/queues/{vhost}/{name}/get", post(get::get))
        .route("/api/queues/{vhost}/{name}/messages", get(browse::browse))
        .route("/api/queues/{vhost}/{name}/move", post(moving::move_messages))
}

/// A session with one queue.
struct Line {
    queue: Arc<QueueEntry>,
    session: Session,
}

impl Line {
    fn to(queue: Arc<QueueEntry>, api: &Api) -> Self {
        Self { session: api.remote.session(queue.address.shard), queue }
    }

    async fn open(api: &Arc<Api>, vhost: VhostId, name: &str) -> Result<Self> {
        let queue = find_queue(api, vhost, name).await;
        Ok(Self::to(queue.ok_or_else(|| missing("queue_not_found"))?, api))
    }

    /// An exclusive queue's messages are for its owner alone.
    fn shared(self) -> Result<Self> {
        self.queue.check_access(self.session.connection())?;
        Ok(self)
    }

    async fn ask(&self, command: Command) -> Result<Reply> {
        answered(self.session.ask(self.queue.address, command).await?)
    }
}

fn answered(reply: Reply) -> Result<Reply> {
    match reply {
        Reply::Gone => Err(missing("queue_not_found")),
        Reply::Refused(refusal) => Err(refusal.into()),
        reply => Ok(reply),
    }
}

fn missing(reason: &str) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "not_found", reason)
}

/// A request is dropped when its client hangs up, but work that holds messages must end properly.
async fn to_the_end<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    tokio::spawn(work).await.expect("a panic ends the process")
}
