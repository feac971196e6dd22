//! Moves waiting messages, a queue at a time and in order.
//!
//! They are consumed over AMQP and restored over HTTP, which keeps what a publish would not:
//! the exchange and routing key, another user's `user-id`, and `CC` headers that must not
//! route again. The source hears of a message only after the target has confirmed it.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use serde::Deserialize;
use ureq::http::Method;

use super::at_source;
use super::definitions::Definitions;
use super::report::{Progress, QueueReport, Report};
use crate::client::amqp::{Connection, Interrupt, QueueStatus, Taker};
use crate::client::api::{Api, Path};
use crate::client::endpoint::Endpoint;
use crate::client::failure::{Failure, Kind, Result};
use crate::client::print::counted;
use crate::client::values::{items, text};
use crate::http::messages::restore::{BATCH_BYTES, Record, Restored};
use crate::settings::MAX_MESSAGE_BYTES;

const BATCH_MESSAGES: u64 = 500;
/// The source sends one batch while the target stores another. It is also the most messages
/// that a killed run can leave on both brokers.
const PREFETCH: u16 = 1000;
/// A queue that is silent for this long has given all it will, though it had counted more.
const SILENCE: Duration = Duration::from_secs(5);

pub struct Source<'a> {
    pub api: &'a Api,
    pub endpoint: Endpoint,
}

/// The source's queues by virtual host, with what each held at the start.
pub struct Waiting<'a> {
    source: Source<'a>,
    vhosts: BTreeMap<String, Vec<Queue>>,
}

struct Queue {
    is_auto_delete: bool,
    report: QueueReport,
}

impl<'a> Source<'a> {
    pub fn survey(self, definitions: &Definitions, report: &mut Report) -> Result<Waiting<'a>> {
        definitions.note_delays(report);
        let mut vhosts = BTreeMap::<_, Vec<_>>::new();
        for queue in definitions.queues() {
            let (vhost, name) = (text(&queue["vhost"]), text(&queue["name"]));
            let is_auto_delete = queue["auto_delete"] == true;
            let queue = Queue { is_auto_delete, report: QueueReport::new(vhost, name) };
            vhosts.entry(vhost.to_owned()).or_default().push(queue);
        }
        let unacknowledged = self.unacknowledged(report)?;
        let mut reachable = BTreeMap::new();
        for (vhost, mut queues) in vhosts {
            queues.sort_by(|one, other| one.report.queue.cmp(&other.report.queue));
            let counted = self.with_connection(&vhost, |connection| {
                queues.iter_mut().try_for_each(|Queue { report, .. }| {
                    let held = unacknowledged.get(&(vhost.clone(), report.queue.clone()));
                    let status = status(connection, report)?;
                    report.count(status, held.copied().unwrap_or(0));
                    Ok(())
                })
            });
            match counted {
                Ok(()) => drop(reachable.insert(vhost, queues)),
                Err(failure) if failure.kind == Kind::NotAllowed => {
                    report.left_behind.push(format!("any messages in vhost '{vhost}': {failure}"));
                }
                Err(failure) => return Err(at_source(failure)),
            }
        }
        Ok(Waiting { source: self, vhosts: reachable })
    }

    /// What consumers hold, which AMQP does not tell. Also notes the exclusive queues.
    fn unacknowledged(&self, report: &mut Report) -> Result<HashMap<(String, String), u64>> {
        let path = Path::new(&["queues"])
            .with("columns", Some("vhost,name,exclusive,messages_unacknowledged"))
            .with("disable_stats", Some(true))
            .with("enable_queue_totals", Some(true));
        let queues = self.api.get(&path).map_err(at_source)?;
        let exclusive = items(&queues).iter().filter(|it| it["exclusive"] == true).count();
        if exclusive > 0 {
            let queues = counted(exclusive as u64, "exclusive queue");
            report.notes.push(format!("Not copied: {queues}; each client declares its own."));
        }
        let held = items(&queues).iter().filter_map(|queue| {
            let name = (text(&queue["vhost"]).to_owned(), text(&queue["name"]).to_owned());
            Some((name, queue["messages_unacknowledged"].as_u64()?))
        });
        Ok(held.collect())
    }

    fn with_connection(&self, vhost: &str, work: impl FnOnce(&mut Connection) -> Result) -> Result {
        let mut connection = Connection::open(&self.api.broker, &self.endpoint, vhost)?;
        let outcome = work(&mut connection);
        connection.close();
        outcome
    }
}

impl Waiting<'_> {
    pub fn move_to(mut self, target: &Api, report: &mut Report) -> Result {
        let outcome = if report.is_dry_run { Ok(()) } else { self.move_all(target) };
        let queues = self.vhosts.into_values().flatten().map(|queue| queue.report);
        report.queues.extend(queues.filter(QueueReport::is_worth_telling));
        outcome
    }

    fn move_all(&mut self, target: &Api) -> Result {
        let total = self.vhosts.values().flatten().map(|queue| queue.report.movable()).sum();
        let mut mover =
            Mover { target, interrupt: Interrupt::catch()?, progress: Progress::new(total) };
        for (vhost, queues) in &mut self.vhosts {
            self.source.with_connection(vhost, |connection| {
                for queue in queues.iter_mut().filter(|queue| queue.report.movable() > 0) {
                    let moved = mover.move_queue(connection, queue);
                    queue.report.absorb(moved)?;
                }
                // Publishers and dead-lettering may have added to any queue meanwhile.
                queues.iter_mut().try_for_each(|Queue { report, .. }| {
                    status(connection, report).map(|status| report.recount(status))
                })
            })?;
        }
        Ok(())
    }
}

/// A queue that has gone is empty, and one that we may not look at is reported.
fn status(connection: &mut Connection, report: &mut QueueReport) -> Result<QueueStatus> {
    match connection.queue_status(&report.queue) {
        Err(failure) if failure.kind == Kind::NotFound => Ok(QueueStatus::default()),
        Err(failure) => report.absorb(Err(at_source(failure))).map(|()| QueueStatus::default()),
        status => status,
    }
}

struct Mover<'a> {
    target: &'a Api,
    interrupt: Interrupt,
    progress: Progress,
}

impl Mover<'_> {
    /// Moves no more than the queue held at the start, so that publishers cannot keep it going.
    fn move_queue(&mut self, source: &mut Connection, queue: &mut Queue) -> Result {
        let Queue { is_auto_delete, report } = queue;
        let name = report.queue.clone();
        let path = Path::new(&["queues", &report.vhost, &name, "restore"]);
        self.progress.begin(&name);
        // What is taken and given back counts as a failed delivery, so ask for room first.
        let room = self.restore(&path, &[])?.room.unwrap_or(u64::MAX);
        let prefetch = if *is_auto_delete { 0 } else { PREFETCH };
        let mut taker =
            Taker::start(source, &name, report.waiting.min(room), prefetch).map_err(at_source)?;
        let moved = self.pump(&mut taker, &path, &mut report.moved);
        taker.finish().map_err(at_source).and(moved)?;
        if room < report.waiting { Err(at_target(Restored::FULL)) } else { Ok(()) }
    }

    fn pump(&mut self, taker: &mut Taker, path: &Path, moved: &mut u64) -> Result {
        let mut last_batch = Instant::now();
        while !taker.is_done() && last_batch.elapsed() < SILENCE {
            if self.interrupt.has_come() {
                return Err(Kind::Interrupted.because("interrupted; run it again to go on"));
            }
            let (batch, obstacle) = gather(taker)?;
            if !batch.is_empty() {
                let Restored { taken, reason, .. } = self.restore(path, &batch)?;
                taker.mark_safe(taken);
                *moved += taken;
                self.progress.advance(taken);
                reason.map_or(Ok(()), |reason| Err(at_target(&reason)))?;
                last_batch = Instant::now();
            }
            obstacle.map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    fn restore(&self, path: &Path, batch: &[u8]) -> Result<Restored> {
        let answer = self.target.send_bytes(Method::POST, path, "application/octet-stream", batch);
        let read = |answer| Restored::deserialize(answer).map_err(|it| Kind::Other.because(it));
        answer.and_then(read).map_err(|failure| failure.during("at the target"))
    }
}

/// The messages that come without a pause, and what keeps the next one from following them.
fn gather(taker: &mut Taker) -> Result<(BytesMut, Option<Failure>)> {
    let (mut batch, end) = (BytesMut::new(), taker.taken + BATCH_MESSAGES);
    while !taker.is_done() && taker.taken < end && batch.len() < BATCH_BYTES {
        let Some(delivery) = taker.next(Interrupt::POLL).map_err(at_source)? else { break };
        if delivery.body.len() as u64 > MAX_MESSAGE_BYTES {
            let cause = format!("a message has {} bytes, which is too large", delivery.body.len());
            return Ok((batch, Some(at_target(&cause))));
        }
        let record = Record {
            redelivered: delivery.redelivered,
            exchange: &delivery.exchange,
            routing_key: &delivery.routing_key,
            properties: &delivery.properties,
            body: &delivery.body,
        };
        record.write(&mut batch);
    }
    Ok((batch, None))
}

fn at_target(reason: &str) -> Failure {
    Kind::Refused.because(reason).during("at the target")
}
