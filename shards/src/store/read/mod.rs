//! Planning reads on the shard, and keeping track of them until they are done.
//!
//! A plan is a bounded snapshot of the lane, so it may cover only the start of what was asked.
//! If that turns out to hold nothing, the rest is planned anew.

mod job;

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

pub use job::{ReadDone, ReadJob};

use super::catalog::{Catalog, Lane, overlap};
use super::commit::Commits;
use super::format::checkpoint::Address;
use super::format::index::Posting;
use super::{LaneId, Outcome};

const PLAN_RANGES: usize = 4096;
const PLAN_EXTENTS: usize = 64;

#[derive(Clone)]
pub struct Request {
    pub lane: LaneId,
    pub keys: Range<u64>,
    pub max_bytes: usize,
    pub ticket: u64,
}

#[derive(Default)]
pub struct Reads {
    ready: VecDeque<ReadJob>,
    /// By the position that must be written first.
    waiting: VecDeque<(u64, ReadJob)>,
    /// These lacked a file descriptor, and start again on the next tick.
    starved: Vec<Request>,
    /// The serial numbers of the plans that may still open files.
    unfinished: BTreeSet<u64>,
    pub next_serial: u64,
}

impl Reads {
    pub fn start(&mut self, request: Request, catalog: &Catalog, commits: &mut Commits) {
        let (job, needs_write) = plan(request, self.next_serial, catalog, commits);
        self.unfinished.insert(self.next_serial);
        self.next_serial += 1;
        if needs_write {
            self.waiting.push_back((commits.request_write(), job));
        } else {
            self.ready.push_back(job);
        }
    }

    pub fn tick(&mut self, catalog: &Catalog, commits: &mut Commits) {
        for request in std::mem::take(&mut self.starved) {
            self.start(request, catalog, commits);
        }
    }

    /// Every plan with a lower serial number is finished.
    pub fn oldest_serial(&self) -> u64 {
        self.unfinished.first().copied().unwrap_or(self.next_serial)
    }

    #[inline]
    pub fn poll_job(&mut self, written: u64) -> Option<ReadJob> {
        let unblocked = self.waiting.pop_front_if(|(needed, _)| *needed <= written);
        unblocked.map(|(_, job)| job).or_else(|| self.ready.pop_front())
    }

    pub fn complete(
        &mut self,
        ReadDone { mut request, serial, result }: ReadDone,
        catalog: &Catalog,
        commits: &mut Commits,
    ) -> Option<Outcome> {
        self.unfinished.remove(&serial);
        match result {
            Ok(run) if run.messages.is_empty() && run.next_key < request.keys.end => {
                request.keys.start = run.next_key;
                self.start(request, catalog, commits);
            }
            Err(error) if error.is_shortage() => self.starved.push(request),
            result => return Some(Outcome::Read { ticket: request.ticket, result }),
        }
        None
    }
}

/// Also says whether the plan holds messages that are not written yet.
pub fn plan(
    request: Request,
    serial: u64,
    catalog: &Catalog,
    commits: &Commits,
) -> (ReadJob, bool) {
    let lane = catalog.lane(request.lane).filter(|_| !request.keys.is_empty());
    let mut job = ReadJob::new(request, serial, commits.tail.segment);
    let Some(lane) = lane else { return (job, false) };
    let mut gaps = lane.settled.gaps(job.request.keys.clone());
    job.unsettled.extend(gaps.by_ref().take(PLAN_RANGES));
    job.end_at(gaps.next().map(|gap| gap.start));
    add_extents(&mut job, lane, catalog);
    add_recent(&mut job, |keys| lane.recent.ascending(keys));
    add_recent(&mut job, |keys| lane.recent.late(keys));

    // Keys that can be read now go first, so that consumers drain even while writes stall.
    let sealed = job
        .extents
        .iter()
        .map(|(segment, keys)| (keys.start, catalog.segments[&segment.id].size_bytes.is_some()));
    let recent = job.recent.iter().map(|posting| {
        let address = Address { segment: job.active, offset: posting.location().offset };
        (posting.key, address < commits.progress.end)
    });
    let starts = sealed.chain(recent);
    let first = |written| starts.clone().filter(|start| start.1 == written).min().map(|at| at.0);
    let (readable, unwritten) = (first(true), first(false));
    let needs_write = unwritten.is_some_and(|key| readable.is_none_or(|readable| key <= readable));
    if !needs_write {
        job.end_at(unwritten);
    }
    (job, needs_write)
}

fn add_extents(job: &mut ReadJob, lane: &Lane, catalog: &Catalog) {
    let Some(first) = job.unsettled.first() else { return };
    let keys = first.start..job.end;
    let clipped = lane.extents.iter().map(|extent| (extent.segment, overlap(&extent.keys, &keys)));
    let mut extents: Vec<_> = clipped.filter(|(_, keys)| !keys.is_empty()).collect();
    extents.sort_unstable_by_key(|(_, keys)| keys.start);
    // Extents that all overlap are all needed.
    if let Some((_, later)) = extents.get(PLAN_EXTENTS)
        && later.start >= extents[0].1.end
    {
        job.end = later.start;
    }
    let needed = extents.into_iter().take_while(|(_, keys)| keys.start < job.end);
    job.extents = needed.map(|(id, keys)| (catalog.segments[&id].sealed(id), keys)).collect();
}

fn add_recent<'a, I>(job: &mut ReadJob, within: impl FnMut(Range<u64>) -> I)
where
    I: Iterator<Item = &'a Posting>,
{
    let mut bytes = 0;
    let postings = job.unsettled.iter().cloned().flat_map(within);
    let mut postings = postings.take_while(|posting| posting.key < job.end);
    while bytes < job.request.max_bytes.max(1)
        && let Some(posting) = postings.next()
    {
        bytes += posting.location().bytes as usize;
        job.recent.push(*posting);
    }
    let left_out = postings.next().map(|posting| posting.key);
    drop(postings);
    job.end_at(left_out);
}
