//! Counters under RabbitMQ's names, each with its rate beside it as `NAME_details`.

use std::time::{Duration, SystemTime};

use leveret_shards::counters::{
    ClientCounters, DeliveryCounters, PublishCounters, QueueCounters, QueueLevels,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::history::History;
use crate::metered::{Metered, PERIOD_MS};

pub type Fields<T> = &'static [(&'static str, fn(&T) -> u64)];

pub const PUBLISHES: Fields<PublishCounters> = &[
    ("publish", |it| it.published),
    ("confirm", |it| it.confirmed),
    ("drop_unroutable", |it| it.dropped),
    ("return_unroutable", |it| it.returned),
];

/// A queue's `publish` is what it has taken.
pub const ARRIVALS: Fields<QueueCounters> = &[("publish", |it| it.enqueued)];

pub const DELIVERIES: Fields<DeliveryCounters> = &[
    ("deliver", |it| it.delivered),
    ("deliver_no_ack", |it| it.delivered_no_ack),
    ("get", |it| it.got),
    ("get_no_ack", |it| it.got_no_ack),
    ("get_empty", |it| it.got_empty),
    ("deliver_get", DeliveryCounters::total),
    ("ack", |it| it.acked),
    ("redeliver", |it| it.redelivered),
];

/// RabbitMQ has none of these.
pub const MISHAPS: Fields<QueueCounters> = &[
    ("refuse", |it| it.refused),
    ("expire", |it| it.expired),
    ("overflow", |it| it.overflowed),
    ("reject", |it| it.rejected),
    ("dead_letter", |it| it.dead_lettered),
    ("drop_dead_letter", |it| it.unroutable),
];

pub const LENGTHS: Fields<QueueLevels> = &[
    ("messages", |it| it.ready + it.unacked),
    ("messages_ready", |it| it.ready),
    ("messages_unacknowledged", |it| it.unacked),
    ("messages_delayed", |it| it.delayed),
    ("messages_outgoing", |it| it.outgoing),
];

pub const CHURN: Fields<ClientCounters> = &[
    ("connection_created", |it| it.connections_opened),
    ("connection_closed", |it| it.connections_closed),
    ("channel_created", |it| it.channels_opened),
    ("channel_closed", |it| it.channels_closed),
    ("queue_created", |it| it.queues_created),
    ("queue_deleted", |it| it.queues_deleted),
];

pub const OCTETS: Fields<ClientCounters> =
    &[("recv_oct", |it| it.received_bytes), ("send_oct", |it| it.sent_bytes)];

/// How far back a request wants samples, and how far apart, in seconds.
#[derive(Clone, Copy, Deserialize)]
pub struct Ranges {
    pub lengths_age: Option<u64>,
    pub lengths_incr: Option<u64>,
    pub msg_rates_age: Option<u64>,
    pub msg_rates_incr: Option<u64>,
}

/// For what has no history: gives each figure in `object` its present value as its one sample.
pub fn write_present_samples(object: &mut Value, now_ms: u64) {
    let fields = object.as_object().into_iter().flat_map(|fields| fields.keys());
    let names: Vec<_> =
        fields.filter_map(|it| it.strip_suffix("_details").map(String::from)).collect();
    for name in names {
        let samples = json!([{"sample": object[&name], "timestamp": now_ms}]);
        object[format!("{name}_details")]["samples"] = samples;
    }
}

/// Which past values a request asks for.
#[derive(Clone, Copy)]
pub struct Sampling<'a, T> {
    pub history: &'a History<T>,
    pub age_ms: u64,
    pub step_ms: u64,
}

/// The sum of some counters, as of one moment.
pub struct Stats<'a, T> {
    pub sources: &'a [&'a Metered<T>],
    pub now_ms: u64,
    pub sampling: Option<Sampling<'a, T>>,
}

impl<'a, T: Copy + Default + PartialEq> Stats<'a, T> {
    pub fn new(sources: &'a [&'a Metered<T>], now_ms: u64) -> Self {
        Self { sources, now_ms, sampling: None }
    }

    pub fn sum(&self, figure: impl Fn(&T) -> u64) -> u64 {
        self.sources.iter().filter_map(|source| source.peek()).map(figure).sum()
    }

    /// Adds the `fields` of one `part` to an object.
    pub fn write<P>(&self, into: &mut Value, fields: Fields<P>, part: fn(&T) -> &P) {
        for (name, field) in fields {
            let figure = |all: &T| field(part(all));
            let rate = self.sources.iter().fold(0.0, |sum, it| sum + it.rate(self.now_ms, figure));
            let mut details = json!({"rate": (rate * 10.0).round() / 10.0});
            if let Some(sampling) = &self.sampling {
                sampling.write(&mut details, self.now_ms, figure);
            }
            into[name] = self.sum(figure).into();
            into[format!("{name}_details")] = details;
        }
    }
}

impl<T: PartialEq> Sampling<'_, T> {
    /// The newest comes first. Before the broker started, everything was zero.
    fn write(&self, details: &mut Value, now_ms: u64, figure: impl Fn(&T) -> u64) {
        let last_ms = now_ms - now_ms % self.step_ms.max(PERIOD_MS);
        let times = (0..=self.age_ms / self.step_ms).map(|step| last_ms - step * self.step_ms);
        let samples: Vec<_> =
            times.map(|at_ms| (at_ms, self.history.at(at_ms).map_or(0, &figure))).collect();
        if let [(last_ms, last), .., (first_ms, first)] = samples[..] {
            let sum: f64 = samples.iter().map(|(_, sample)| *sample as f64).sum();
            let seconds = (last_ms - first_ms) as f64 / 1000.0;
            details["avg"] = (sum / samples.len() as f64).into();
            details["avg_rate"] = ((last as f64 - first as f64) / seconds).into();
        }
        let sample = |(at_ms, sample)| json!({"sample": sample, "timestamp": at_ms});
        details["samples"] = samples.into_iter().map(sample).collect();
    }
}

/// Sets `idle_since`, unless it was active within the last period.
pub fn write_idle_since(into: &mut Value, active_ms: u64, now_ms: u64) {
    if active_ms > 0 && active_ms + PERIOD_MS <= now_ms {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(active_ms);
        let text = humantime::format_rfc3339_millis(time).to_string();
        into["idle_since"] = text.replace('Z', "+00:00").into();
    }
}
