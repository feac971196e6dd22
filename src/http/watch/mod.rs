//! What an operator watches: counts and rates, and who is connected.
//!
//! Shards report the queues that have changed, and the [`mirror`] answers for all of them
//! without asking a shard again. Connections are looked at only when someone asks ([`census`]).

mod census;
mod channels;
mod collector;
mod connections;
mod consumers;
mod health;
mod history;
mod metrics;
mod mirror;
mod node;
mod overview;
mod queues;
mod stats;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::Router;

pub use self::collector::{catch_up, keep_watching};
use self::mirror::Mirror;
pub use self::node::node_name;
pub use self::overview::add_vhost_figures;
use super::Api;
use crate::server::Remote;

pub struct Watch {
    started_ms: u64,
    /// Only the HTTP thread takes this lock, and never across an await.
    mirror: Mutex<Mirror>,
    /// Held from asking the shards until their reports are in the mirror.
    collecting: tokio::sync::Mutex<()>,
    /// Whether a round is under way that no request waits for.
    is_catching_up: AtomicBool,
}

impl Watch {
    pub fn new(remote: &Remote) -> Self {
        let started_ms = remote.now_ms();
        Self {
            started_ms,
            mirror: Mutex::new(Mirror::new(remote.shards().count(), started_ms)),
            collecting: tokio::sync::Mutex::new(()),
            is_catching_up: AtomicBool::new(false),
        }
    }

    fn mirror(&self) -> MutexGuard<'_, Mirror> {
        self.mirror.lock().expect("a panic ends the process")
    }
}

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .merge(channels::routes())
        .merge(connections::routes())
        .merge(consumers::routes())
        .merge(health::routes())
        .merge(metrics::routes())
        .merge(node::routes())
        .merge(overview::routes())
        .merge(queues::routes())
}
