//! The event loop of one thread, which serves a number of publishers or a number of consumers in turn.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::Result;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::shared::{Control, NEVER};
use super::wire::Wire;

const WAKE: Token = Token(usize::MAX);
const TIMER: Token = Token(usize::MAX - 1);
/// How soon an idle thread sees the coordinator's orders.
const IDLE: Duration = Duration::from_millis(20);

/// When an endpoint wants its next turn.
pub enum Next {
    Now,
    AtNs(u64),
    /// Not before then, even if there is something to read.
    PausedUntilNs(u64),
    OnEvent,
    Closed,
}

pub trait Endpoint {
    /// What the endpoints of one thread write to together.
    type Notes;

    fn wire(&mut self) -> &mut Wire;
    fn close(&mut self);
    /// Does a bounded amount of work.
    fn turn(&mut self, notes: &mut Self::Notes, control: &Control) -> Result<Next>;
}

pub struct Worker<E: Endpoint> {
    poll: Poll,
    pub waker: Arc<Waker>,
    /// A timeout on the poll has only millisecond precision, which is too coarse for pacing.
    timer: OwnedFd,
    /// `None` once closed.
    endpoints: Vec<Option<E>>,
    pub notes: E::Notes,
}

impl<E: Endpoint> Worker<E> {
    pub fn new(notes: E::Notes) -> Result<Self> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKE)?);
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        poll.registry().register(&mut SourceFd(&timer.as_raw_fd()), TIMER, Interest::READABLE)?;
        Ok(Self { poll, waker, timer, endpoints: Vec::new(), notes })
    }

    pub fn add(&mut self, mut endpoint: E) -> Result<()> {
        endpoint.wire().register(self.poll.registry(), Token(self.endpoints.len()))?;
        self.endpoints.push(Some(endpoint));
        Ok(())
    }

    /// Runs until all endpoints are closed or the run is aborted.
    pub fn run(mut self, control: &Control) -> Result<E::Notes> {
        std::thread::sleep(control.start.saturating_duration_since(Instant::now()));
        self.serve(control)?;
        Ok(self.notes)
    }

    fn serve(&mut self, control: &Control) -> Result<()> {
        let mut events = Events::with_capacity(self.endpoints.len() + 2);
        let mut is_closing = false;
        while !control.aborted.load(SeqCst) {
            if !is_closing && control.closing.load(SeqCst) {
                is_closing = true;
                self.endpoints.iter_mut().flatten().for_each(E::close);
            }
            let Some(next_ns) = self.give_turns(control)? else { break };
            let timeout = self.arm_timer(next_ns, control)?;
            match self.poll.poll(&mut events, Some(timeout)) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
                result => result?,
            }
            for event in &events {
                if let Some(Some(endpoint)) = self.endpoints.get_mut(event.token().0) {
                    endpoint.wire().note(event);
                }
            }
        }
        Ok(())
    }

    /// Returns when the next turn is due, or `None` if all endpoints are closed.
    fn give_turns(&mut self, control: &Control) -> Result<Option<u64>> {
        let mut earliest_ns = None;
        for slot in &mut self.endpoints {
            let Some(endpoint) = slot else { continue };
            let next_ns = match endpoint.turn(&mut self.notes, control)? {
                Next::Closed => {
                    *slot = None;
                    continue;
                }
                Next::PausedUntilNs(time_ns) => time_ns,
                _ if endpoint.wire().is_readable() => 0,
                Next::Now => 0,
                Next::AtNs(time_ns) => time_ns,
                Next::OnEvent => NEVER,
            };
            earliest_ns = Some(next_ns.min(earliest_ns.unwrap_or(NEVER)));
        }
        Ok(earliest_ns)
    }

    /// Returns how long the poll may block.
    fn arm_timer(&self, next_ns: u64, control: &Control) -> Result<Duration> {
        let wait_ns = match next_ns {
            NEVER => return Ok(IDLE),
            0 => 0,
            _ => next_ns.saturating_sub(control.now_ns()),
        };
        if wait_ns == 0 {
            return Ok(Duration::ZERO);
        }
        let once = Itimerspec {
            it_interval: Timespec::default(),
            it_value: Duration::from_nanos(wait_ns).try_into()?,
        };
        rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        Ok(IDLE)
    }
}
