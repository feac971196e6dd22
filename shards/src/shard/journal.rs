//! A log, and the gathering of its records: a message that fans out is appended once for
//! all of its queues, and neighbouring keys are settled as one range.

use std::ops::Range;

use crate::ids::LogId;
use crate::message::Message;
use crate::store::{LaneId, Log, Outcome, Place, StoreError, Stored, Tally};

pub(crate) struct Journal {
    pub id: LogId,
    log: Log,
    message: Option<Message>,
    places: Vec<Place>,
    settled: Option<(LaneId, Range<u64>, Tally)>,
    /// Rises with every append, which shows whether some work has used the log.
    pub appends: u64,
}

impl Journal {
    pub fn new(id: LogId, log: Log) -> Self {
        Self { id, log, message: None, places: Vec::new(), settled: None, appends: 0 }
    }

    #[inline]
    pub fn append(&mut self, message: &Message, place: Place) {
        if !self.message.as_ref().is_some_and(|gathered| gathered.is_same(message)) {
            self.flush_append();
            self.message = Some(message.clone());
        }
        self.places.push(place);
        self.appends += 1;
    }

    #[inline]
    pub fn settle(&mut self, lane: LaneId, keys: Range<u64>, removed: Tally) {
        match &mut self.settled {
            Some((last_lane, last_keys, tally))
                if last_keys.end == keys.start && *last_lane == lane =>
            {
                last_keys.end = keys.end;
                *tally += removed;
            }
            _ if keys.is_empty() => {}
            _ => {
                self.flush();
                self.settled = Some((lane, keys, removed));
            }
        }
    }

    /// The log, with everything gathered so far in it.
    #[inline]
    pub fn log(&mut self) -> &mut Log {
        self.flush();
        &mut self.log
    }

    #[inline]
    pub fn unwritten_bytes(&self) -> usize {
        self.log.unwritten_bytes()
    }

    pub fn into_log(mut self) -> Log {
        self.flush();
        self.log
    }

    /// Reads a whole lane on this thread. Only for start-up.
    pub fn scan(&mut self, lane: LaneId, mut visit: impl FnMut(Stored)) -> Result<(), StoreError> {
        let mut from = 0;
        while from < u64::MAX {
            self.log().read(lane, from..u64::MAX, 1 << 20, 0);
            while let Some(job) = self.log.poll_job() {
                self.log.complete(job.run());
            }
            let run = match self.log.poll_outcome().expect("the read's jobs have run") {
                Outcome::Read { result, .. } => result?,
                Outcome::Failed(error) => return Err(error),
            };
            from = run.next_key;
            run.messages.into_iter().for_each(&mut visit);
        }
        Ok(())
    }

    /// A key may be settled in the turn that it is appended, so appends go first.
    #[inline]
    fn flush(&mut self) {
        self.flush_append();
        if let Some((lane, keys, removed)) = self.settled.take() {
            self.log.settle(lane, keys, removed);
        }
    }

    #[inline]
    fn flush_append(&mut self) {
        if let Some(message) = self.message.take() {
            self.log.append(&message, &self.places);
            self.places.clear();
        }
    }
}
