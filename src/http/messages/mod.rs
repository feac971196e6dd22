//! The routes that act on a queue's messages. They drive the engine as an AMQP channel does.

mod browse;
pub mod form;
mod get;
mod moving;
mod publish;
pub mod restore;
mod whole_queue;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::{delete, get, post, put};
use leveret_shards::command::{Command, Reply};
use leveret_shards::ids::VhostId;
use leveret_shards::topology::QueueEntry;

use super::Api;
use super::error::{ApiError, Result};
use crate::server::Session;

const MAX_PUBLISH_BYTES: usize = 64 << 20;
/// An answer takes no further message once its messages are this large.
const ANSWER_BYTES: usize = 64 << 20;

pub fn routes() -> Router<Arc<Api>> {
    let publish = post(publish::publish).layer(DefaultBodyLimit::max(MAX_PUBLISH_BYTES));
    let restore = post(restore::restore).layer(DefaultBodyLimit::max(restore::MAX_REQUEST_BYTES));
    Router::new()
        .route("/api/instance", get(restore::instance))
        .route("/api/queues/{vhost}/{name}/restore", restore)
        .route("/api/exchanges/{vhost}/{name}/publish", publish)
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
    fn open(api: &Api, vhost: VhostId, name: &str) -> Result<Self> {
        let queue = api.topology.queue(vhost, name).ok_or_else(|| missing("queue_not_found"))?;
        Ok(Self { session: api.remote.session(queue.address.shard), queue })
    }

    /// Like [`Self::open`], but an exclusive queue's messages are for its owner alone.
    fn open_shared(api: &Api, vhost: VhostId, name: &str) -> Result<Self> {
        let line = Self::open(api, vhost, name)?;
        line.queue.check_access(line.session.connection())?;
        Ok(line)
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
