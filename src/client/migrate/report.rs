//! What a migration has done, and how far it is.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::{Value, json};

use crate::client::amqp::QueueStatus;
use crate::client::failure::{Kind, Result};
use crate::client::manage::definitions::{counts, summary};
use crate::client::print::{self, Column, Printer, counted, escape};

/// How often progress is told where there is no terminal to draw a bar on.
const PROGRESS_LINE_INTERVAL: Duration = Duration::from_secs(5);
const COLUMNS: &[Column] = &[
    ("vhost", "vhost"),
    ("queue", "queue"),
    ("waiting", "waiting"),
    ("moved", "moved"),
    ("left", "left"),
    ("why", "reason"),
];

#[derive(Default)]
pub struct Report {
    pub is_dry_run: bool,
    moves_messages: bool,
    /// What has been imported.
    pub definitions: Option<Value>,
    pub queues: Vec<QueueReport>,
    /// What cannot move, apart from the messages of single queues.
    pub left_behind: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct QueueReport {
    pub vhost: String,
    pub queue: String,
    /// At the start.
    pub waiting: u64,
    pub moved: u64,
    /// At the end, if the run got as far as counting again.
    left: Option<u64>,
    /// Why messages stay at the source.
    reason: Option<String>,
    #[serde(skip)]
    held_by_consumers: u64,
}

impl QueueReport {
    pub fn new(vhost: &str, queue: &str) -> Self {
        Self { vhost: vhost.to_owned(), queue: queue.to_owned(), ..Self::default() }
    }

    /// A queue with consumers is left to them: to share it would split its order.
    pub fn count(&mut self, status: QueueStatus, unacknowledged: u64) {
        self.held_by_consumers = if status.consumers > 0 { unacknowledged } else { 0 };
        self.waiting = status.ready + self.held_by_consumers;
        if status.consumers > 0 && self.waiting > 0 {
            let consumers = counted(status.consumers.into(), "consumer");
            self.reason = Some(format!("it has {consumers} at the source"));
        }
    }

    pub fn recount(&mut self, status: QueueStatus) {
        self.left = Some(status.ready + self.held_by_consumers);
        if status.ready > 0 && self.reason.is_none() {
            let is_new = self.moved == self.waiting;
            let reason = if is_new {
                "more have come since the start"
            } else {
                "the source stopped delivering"
            };
            self.reason = Some(reason.to_owned());
        }
    }

    /// Keeps a failure that concerns this queue alone, and passes on one that ends the run.
    pub fn absorb(&mut self, outcome: Result) -> Result {
        let Err(failure) = outcome else { return Ok(()) };
        self.reason = Some(failure.to_string());
        match failure.kind {
            Kind::NotFound | Kind::NotAllowed | Kind::Refused => Ok(()),
            _ => Err(failure),
        }
    }

    pub fn movable(&self) -> u64 {
        if self.reason.is_some() { 0 } else { self.waiting }
    }

    pub fn is_worth_telling(&self) -> bool {
        self.waiting > 0 || self.reason.is_some()
    }
}

impl Report {
    pub fn new(is_dry_run: bool, moves_messages: bool) -> Self {
        Self { is_dry_run, moves_messages, ..Self::default() }
    }

    pub fn verdict(&self) -> Result {
        if self.left_behind.is_empty() && self.queues.iter().all(|queue| queue.reason.is_none()) {
            return Ok(());
        }
        let stays = if self.is_dry_run { "would stay" } else { "stays" };
        Err(Kind::Partial.because(format_args!("something {stays} at the source; see the report")))
    }

    pub fn print(&self, printer: Printer, elapsed: Duration) -> Result {
        let count = |it: &QueueReport| if self.is_dry_run { it.movable() } else { it.moved };
        let moved = self.queues.iter().map(count).sum();
        let queues: Vec<_> = self.queues.iter().map(|queue| json!(queue)).collect();
        if printer.is_json {
            let report = json!({
                "dry_run": self.is_dry_run,
                "definitions": self.definitions.as_ref().map(counts),
                "messages": moved,
                "queues": queues,
                "left_behind": self.left_behind,
                "notes": self.notes,
                "seconds": elapsed.as_secs_f64(),
            });
            return printer.result(&report, "");
        }
        let mut table = printer.table("queues", COLUMNS);
        table.add(&queues)?;
        let imported = self.definitions.as_ref().map(summary);
        let (messages, seconds) = (counted(moved, "message"), elapsed.as_secs_f64());
        let lines = [
            imported.map(|it| {
                format!("{} {it}.", if self.is_dry_run { "Would copy" } else { "Copied" })
            }),
            Some(match (self.moves_messages, self.is_dry_run) {
                (false, _) => "Messages move only with --messages.".to_owned(),
                (true, true) => format!("Would move {messages}."),
                (true, false) => format!("Moved {messages} in {seconds:.1} s."),
            }),
        ];
        let left_behind = self.left_behind.iter().map(|it| format!("Left behind: {it}."));
        let lines =
            lines.into_iter().flatten().chain(left_behind).chain(self.notes.iter().cloned());
        print::write(lines.map(|line| escape(line) + "\n").collect::<String>())
    }
}

pub struct Progress {
    bar: ProgressBar,
    told: Instant,
}

impl Progress {
    pub fn new(total: u64) -> Self {
        let template = "{msg:24!} {wide_bar} {human_pos} of {human_len}, {eta}";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, told: Instant::now() }
    }

    pub fn begin(&self, queue: &str) {
        self.bar.set_message(escape(queue));
    }

    pub fn advance(&mut self, messages: u64) {
        self.bar.inc(messages);
        if self.bar.is_hidden() && self.told.elapsed() >= PROGRESS_LINE_INTERVAL {
            let total = counted(self.bar.length().unwrap_or(0), "message");
            print::note(format_args!(
                "Moved {} of {total}.",
                indicatif::HumanCount(self.bar.position())
            ));
            self.told = Instant::now();
        }
    }
}
