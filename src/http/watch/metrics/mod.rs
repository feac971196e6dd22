//! `/metrics`, in Prometheus's text format.
//!
//! The Prometheus crates write a whole scrape in one call, and format each series' labels anew.
//! Here a queue's labels are escaped once, and the text leaves in pieces between other requests.
//!
//! The HTTP thread keeps its usual priority. It takes locks that shards take too, so starving
//! it would stall them, and metrics matter most when the cores are full.

mod families;

use std::fmt::{Display, NumBuffer, Write};
use std::ops::Range;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_lite::{StreamExt, stream};
use leveret_shards::topology::QueueRole;
use serde::Deserialize;

use self::families::{Family, OF_MACHINERY, OF_QUEUES, OF_TOTALS, Presence, STALLED};
use super::collector::complete_round;
use super::mirror::{Mirror, QueueFigures, ShardRow};
use super::node::Resources;
use crate::access::Tag;
use crate::http::Api;
use crate::http::caller::Caller;
use crate::http::error::Result;
use crate::http::json::Options;

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// Small enough to be in the cache still when the socket takes it.
const CHUNK_BYTES: usize = 128 << 10;

pub fn routes() -> Router<Arc<Api>> {
    Router::new().route("/metrics", get(metrics))
}

#[derive(Deserialize)]
struct Wishes {
    queues: Option<bool>,
}

async fn metrics(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Options(wishes): Options<Wishes>,
) -> Result<Response> {
    caller.require(Tag::Monitoring)?;
    complete_round(&api).await?;
    let (resources, mut text) = (Resources::measure(&api).await, Text::default());
    let mirror = api.watch.mirror();
    text.broker(&api, &mirror, &resources);
    text.shards(&mirror.shards);
    let mut queues = QueueSeries::default();
    if wishes.queues != Some(false) {
        text.exchanges(&mirror);
        queues = QueueSeries::copy(&api, &mirror);
    }
    let chunks = stream::once(text.0).chain(stream::iter(queues)).then(async |chunk| {
        tokio::task::yield_now().await;
        Ok::<_, !>(chunk)
    });
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], Body::from_stream(chunks)).into_response())
}

#[derive(Default)]
struct Text(String);

impl Text {
    fn head(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.line(format_args!("# HELP {name} {help}\n# TYPE {name} {kind}"));
    }

    fn line(&mut self, line: impl Display) {
        writeln!(self.0, "{line}").expect("a string takes any text");
    }

    /// Writes `{vhost="…",KIND="…"} `.
    fn labels(&mut self, vhost: &str, kind: &str, name: &str) {
        self.0.push_str("{vhost=\"");
        self.escaped(vhost);
        self.0.extend(["\",", kind, "=\""]);
        self.escaped(name);
        self.0.push_str("\"} ");
    }

    fn escaped(&mut self, mut text: &str) {
        while let Some(at) = text.bytes().position(|byte| matches!(byte, b'\\' | b'"' | b'\n')) {
            let special = if text.as_bytes()[at] == b'\n' { "n" } else { &text[at..=at] };
            self.0.extend([&text[..at], "\\", special]);
            text = &text[at + 1..];
        }
        self.0.push_str(text);
    }

    fn broker(&mut self, api: &Api, mirror: &Mirror, resources: &Resources) {
        self.head("leveret_build_info", "The broker's version");
        self.line(format_args!(
            "leveret_build_info{{version=\"{}\"}} 1",
            env!("CARGO_PKG_VERSION")
        ));
        let expiry = api.tls.as_ref().map(|tls| tls.credentials().expires);
        let expiry = expiry.and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
        #[rustfmt::skip]
        let gauges = [
            ("leveret_disk_free_bytes", "Room on the data's disk", resources.disk_free_bytes),
            ("leveret_disk_free_min_bytes", "With less room, publishers are blocked", Some(resources.disk_free_min_bytes)),
            ("leveret_disk_alarm", "Whether publishers are blocked", Some(mirror.is_disk_nearly_full.into())),
            ("leveret_memory_budget_bytes", "What messages may hold before they are paged out", Some(api.settings.memory_budget_bytes)),
            ("leveret_certificate_expiry_seconds", "When the TLS certificate expires, since 1970", expiry.map(|at| at.as_secs())),
            ("process_resident_memory_bytes", "Resident memory", resources.resident_bytes),
            ("process_open_fds", "Open files and sockets", resources.open_files),
            ("process_max_fds", "The limit on open files and sockets", resources.max_files),
            ("process_start_time_seconds", "When the broker began to serve, since 1970", Some(api.watch.started_ms / 1000)),
        ];
        for (name, help, value) in gauges {
            let Some(value) = value else { continue };
            self.head(name, help);
            self.line(format_args!("{name} {value}"));
        }
    }

    fn shards(&mut self, shards: &[ShardRow]) {
        OF_MACHINERY
            .iter()
            .for_each(|family| self.by_shard(family, shards, |it| it.machinery.value()));
        OF_TOTALS.iter().for_each(|family| self.by_shard(family, shards, |it| it.totals.value()));
        for (_, family) in &OF_QUEUES {
            self.by_shard(family, shards, |it| it.totals.value().queues);
        }
    }

    fn by_shard<T, V: Display>(
        &mut self,
        family: &Family<T, V>,
        shards: &[ShardRow],
        part: fn(&ShardRow) -> T,
    ) {
        let name = format!("leveret_{}", family.name);
        self.head(&name, family.help);
        for (id, shard) in shards.iter().enumerate() {
            self.line(format_args!("{name}{{shard=\"{id}\"}} {}", (family.value)(&part(shard))));
        }
    }

    fn exchanges(&mut self, mirror: &Mirror) {
        const NAME: &str = "leveret_exchange_messages_delayed";
        self.head(NAME, "Messages that a delayed exchange holds back");
        for row in mirror.holders() {
            if let QueueRole::Delay { exchange } = &row.definition.role {
                self.0.push_str(NAME);
                self.labels(row.definition.vhost_name(), "exchange", exchange);
                self.line(row.figures.value().levels.delayed);
            }
        }
    }
}

/// The series by queue as they were at one moment. It yields their text in chunks.
#[derive(Default)]
struct QueueSeries {
    labels: Text,
    /// The last one is written first.
    families: Vec<Column>,
}

struct Column {
    presence: Presence,
    family: &'static Family<QueueFigures>,
    /// Each with its place in the labels.
    values: Vec<(Range<u32>, u64)>,
    written: usize,
}

impl QueueSeries {
    fn copy(api: &Api, mirror: &Mirror) -> Self {
        let column = |(presence, family): &'static (_, _)| Column {
            presence: *presence,
            family,
            values: Vec::new(),
            written: 0,
        };
        let mut families: Vec<_> = OF_QUEUES.iter().chain([&STALLED]).map(column).collect();
        let always = families.iter().take_while(|it| it.presence == Presence::Always).count();
        let mut labels = Text::default();
        for vhost in api.topology.vhosts() {
            for (name, row) in mirror.queues(vhost.vhost) {
                let start = labels.0.len() as u32;
                labels.labels(&vhost.name, "queue", name);
                let span = start..labels.0.len() as u32;
                let Some(figures) = row.figures.peek() else {
                    families[..always].iter_mut().for_each(|it| it.values.push((span.clone(), 0)));
                    continue;
                };
                for column in &mut families {
                    let value = (column.family.value)(figures);
                    if value > 0 || column.presence != Presence::NonZero {
                        column.values.push((span.clone(), value));
                    }
                }
            }
        }
        families.retain(|column| !column.values.is_empty());
        families.reverse();
        Self { labels, families }
    }
}

impl Iterator for QueueSeries {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let column = self.families.last_mut()?;
        let name = format!("leveret_queue_{}", column.family.name);
        let (mut text, mut digits) = (Text(String::with_capacity(CHUNK_BYTES)), NumBuffer::new());
        if column.written == 0 {
            text.head(&name, column.family.help);
        }
        for (span, value) in &column.values[column.written..] {
            let labels = &self.labels.0[span.start as usize..span.end as usize];
            let value = value.format_into(&mut digits);
            if text.0.len() + name.len() + labels.len() + value.len() >= CHUNK_BYTES {
                return Some(text.0);
            }
            text.0.push_str(&name);
            text.0.push_str(labels);
            text.0.push_str(value);
            text.0.push('\n');
            column.written += 1;
        }
        self.families.pop();
        Some(text.0)
    }
}
