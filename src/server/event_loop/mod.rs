//! One shard's loop: a single task that reads, runs the engine, and writes, in short turns.

mod relief;
mod sockets;

use std::collections::VecDeque;
use std::future::{Future, poll_fn};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{io, mem, process, thread};

use foldhash::HashMap;
use futures_lite::StreamExt;
use glommio::net::TcpStream;
use glommio::timer::Timer;
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};
use leveret_shards::ids::ConnectionId;
use leveret_shards::shard::Shard;
use leveret_shards::slices::{Slices, ask_for_slices};
use leveret_shards::store::Workers;
use slab::Slab;

use self::relief::Upload;
use super::Shared;
use super::acceptor::Acceptor;
use super::greeter::Greeted;
use super::placement::Meter;
use super::pressure::Scales;
use super::readiness::Readiness;
use super::remote::{Job, Sessions, Visit};
use super::socket::{self, Client, Socket};
use crate::amqp10::Amqp10;
use crate::amqp091::Amqp091;
use crate::connection::{self, Protocol};
use crate::tls;

/// Room for a whole frame of the largest size, and as much again.
const READ_BYTES: usize = 256 << 10;
const _: () = assert!(READ_BYTES >= connection::FRAME_MAX as usize + tls::Session::ROOM_BYTES);
/// A turn stops reading after this much, so that others who have become ready are seen.
const TURN_BYTES: usize = 512 << 10;
/// How often writing may make room for more deliveries within one turn.
const TURN_ROUNDS: usize = 4;
const TURN_READS: usize = 256;
/// So many of a turn's reads may jump the line, for clients that are in the middle of their work.
const TURN_LIVELY_READS: usize = 16;
/// Beside such a client, a flood is read in pieces of this size, which makes the turns short.
const SHARE_BYTES: usize = 64 << 10;
/// Other sockets wait their turn, and with thousands of them each write then carries more.
const TURN_WRITES: usize = 128;
/// While this many sockets wait for that, messages gather in their queues. They would leave no
/// sooner, and are then dealt out in runs, each costing one visit to a connection that is not cached.
const CROWD: usize = 4 * TURN_WRITES;
/// Even so, a turn takes this many events from queues, or confirms could crowd deliveries out.
const TURN_DEALS: usize = TURN_WRITES / 2;
/// Opening and closing are slow, and come in storms.
const TURN_ACCEPTS: usize = 8;
const TURN_CLOSES: usize = 8;
/// The listener's slot among those that can be woken.
const ACCEPTOR: usize = usize::MAX;

/// The longest sleep. It drives the engine's upkeep, and ends waits that nothing else would.
const TICK: Duration = Duration::from_millis(10);
/// The longest sleep of a shard that has had no work for [`RESTED`]. Every second one is a sweep.
const IDLE_TICK: Duration = connection::TICK.checked_div(2).unwrap();
const RESTED: Duration = Duration::from_millis(200);
/// glommio can park with a runnable task if its preempt timer fires just before that task runs.
/// The shard's one task yields by itself, so the timer need never fire. The ticks bound such a stall.
const NEVER_PREEMPT: Duration = Duration::from_hours(24);
/// glommio polls I/O only when no task can run, so a busy shard sleeps for a moment between turns.
const BREATHER: Duration = Duration::from_nanos(300);
/// A breather costs several system calls, so a busy shard takes turns for this long first.
const STINT: Duration = Duration::from_micros(100);
/// How long a shard polls for a sync that a prompt client waits for. A flood's takes longer.
const SYNC_POLL: Duration = Duration::from_micros(400);
/// With this long between two turns, the process has stood still.
const STANDSTILL: Duration = Duration::from_secs(2);

/// Rare requests to a shard.
pub enum Control {
    Admit(OwnedFd, Box<Greeted>),
    Adopt(OwnedFd, Box<Client>),
    Visit(Job),
    Stop,
}

pub fn executor(core: usize) -> io::Result<LocalExecutor> {
    if !core_affinity::set_for_current(core_affinity::CoreId { id: core }) {
        return Err(io::Error::other(format!("it cannot be pinned to core {core}")));
    }
    // A local client that it wakes is often put on its core, and would wait there behind a flood.
    ask_for_slices(Slices::Short);
    // Files are not read through glommio, so it needs next to no buffers.
    let builder = LocalExecutorBuilder::new(Placement::Unbound).io_memory(0);
    Ok(builder.preempt_timer(NEVER_PREEMPT).make()?)
}

pub struct EventLoop {
    shard: Shard,
    shared: Arc<Shared>,
    workers: Workers,
    bell: flume::r#async::RecvStream<'static, ()>,
    inbox: flume::Receiver<Control>,
    /// `None` if every client comes through a greeter, and once the broker stops.
    acceptor: Option<Acceptor>,
    is_stopping: bool,
    readiness: Arc<Readiness>,
    woken: Vec<usize>,
    sockets: Slab<Socket>,
    slots: HashMap<ConnectionId, usize>,
    sessions: Sessions,
    to_read: VecDeque<usize>,
    /// Publishers that are out of that line, as the shard holds too much of what they have sent.
    held_up: VecDeque<usize>,
    upload: Option<Upload>,
    /// Whether an upload waits for congestion to end, which others must then not keep up.
    must_drain: bool,
    to_attend: VecDeque<usize>,
    writes_left: usize,
    deals_left: usize,
    /// The socket that last published a little, and when.
    lively: Option<(usize, Instant)>,
    to_close: VecDeque<TcpStream>,
    /// Sockets that are not read for a moment, with its end.
    resting: VecDeque<(Instant, usize)>,
    /// Every socket is read into this one buffer, and TLS records are made in it.
    buffer: Box<[u8]>,
    last_id: u64,
    /// When this turn began, and whether it has done more than poll.
    now: Instant,
    has_worked: bool,
    worked_at: Instant,
    poll_for_sync_until: Instant,
    next_sweep: Instant,
    meter: Meter,
    scales: Scales,
}

impl EventLoop {
    /// Serves until the broker stops, and returns the shard to be closed.
    pub async fn run(
        shard: Shard,
        listener: Option<TcpListener>,
        bell: flume::Receiver<()>,
        inbox: flume::Receiver<Control>,
        shared: Arc<Shared>,
    ) -> Shard {
        let doorbell = shared.doorbells[shard.id().index()].clone();
        let readiness = Readiness::new(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
        let acceptor = listener.map(|it| Acceptor::new(it, readiness.waker(ACCEPTOR))).transpose();
        let mut this = Self {
            workers: Workers::new(&format!("store-{}", shard.id().0), move || doorbell.ring()),
            scales: Scales::new(shard.id(), &shared.pressure),
            last_id: u64::from(shard.id().0) << 48,
            shard,
            shared,
            bell: bell.into_stream(),
            inbox,
            acceptor: acceptor.unwrap_or_else(|error| fatal(&error)),
            is_stopping: false,
            readiness,
            woken: Vec::new(),
            sockets: Slab::new(),
            slots: HashMap::default(),
            sessions: Sessions::default(),
            to_read: VecDeque::new(),
            held_up: VecDeque::new(),
            upload: None,
            must_drain: false,
            to_attend: VecDeque::new(),
            writes_left: 0,
            deals_left: 0,
            lively: None,
            to_close: VecDeque::new(),
            resting: VecDeque::new(),
            buffer: vec![0; READ_BYTES].into(),
            now: Instant::now(),
            has_worked: false,
            worked_at: Instant::now(),
            poll_for_sync_until: Instant::now(),
            next_sweep: Instant::now(),
            meter: Meter::new(),
        };
        let (mut tick, mut breather) = (Timer::new(TICK), Timer::new(BREATHER));
        let mut tick_period = TICK;
        poll_fn(|cx| {
            let began = Instant::now();
            while this.turn(cx) - began < STINT && this.idle_time().is_zero() {}
            if this.has_stopped() {
                return Poll::Ready(());
            }
            let period = if began - this.worked_at < RESTED { TICK } else { IDLE_TICK };
            if mem::replace(&mut tick_period, period) > period {
                tick.reset(period);
            }
            while Pin::new(&mut tick).poll(cx).is_ready() {
                tick.reset(period);
            }
            let idle = this.idle_time();
            if idle < period {
                // With a slow clock, a breather can be over before it has begun.
                let mut sleep = idle.max(BREATHER);
                breather.reset(sleep);
                while Pin::new(&mut breather).poll(cx).is_ready() {
                    sleep *= 2;
                    breather.reset(sleep);
                }
            }
            Poll::Pending
        })
        .await;
        this.shard
    }

    /// Returns when it ended.
    fn turn(&mut self, cx: &mut Context) -> Instant {
        let began = Instant::now();
        while let Poll::Ready(Some(())) = self.bell.poll_next(cx) {}
        self.shard.begin_turn(self.shared.clock.ms_at(began));
        if began - self.now > STANDSTILL {
            self.shard.excuse_clients();
        }
        while let Some((log, done)) = self.workers.poll() {
            self.shard.complete(log, done);
        }
        self.shard.set_flying_bytes(self.scales.flying_bytes);
        self.shard.poll_logs().unwrap_or_else(|error| fatal(&error));
        (self.now, self.has_worked) = (began, self.shard.idle_ms() == 0);
        while let Ok(control) = self.inbox.try_recv() {
            self.obey(control);
        }
        (self.writes_left, self.deals_left) = (TURN_WRITES, TURN_DEALS);
        self.note_woken();
        self.accept();
        self.pass_events();
        if self.relieve_memory() {
            self.read_sockets();
        }
        if began >= self.next_sweep {
            self.next_sweep = began + connection::TICK;
            self.sweep();
        }
        for _ in 0..TURN_ROUNDS {
            self.hand_over();
            if self.to_attend.is_empty() || self.writes_left == 0 {
                break;
            }
            self.attend_sockets();
        }
        self.hand_over();
        self.has_worked |= self.to_close.drain(..self.to_close.len().min(TURN_CLOSES)).count() > 0;
        if self.has_worked {
            self.worked_at = began;
        }
        let only_polls = !self.has_worked && self.idle_time().is_zero();
        if only_polls {
            // The client, or the thread that syncs, may be waiting for this very core.
            thread::yield_now();
        }
        let ended = Instant::now();
        let busy = if only_polls { Duration::ZERO } else { ended - began };
        self.meter.record_turn(busy, ended, self.shard.id(), &self.shared.loads);
        ended
    }

    fn idle_time(&self) -> Duration {
        let is_busy = !self.to_read.is_empty()
            || !self.to_attend.is_empty()
            || !self.to_close.is_empty()
            || self.now < self.poll_for_sync_until && self.shard.awaits_disk()
            || self.acceptor.as_ref().is_some_and(|it| it.is_ready && self.shared.has_seat())
            || self.can_release_publishers();
        let idle = Duration::from_millis(if is_busy { 0 } else { self.shard.idle_ms() });
        self.resting.front().map_or(idle, |(end, _)| idle.min(*end - self.now))
    }

    fn has_stopped(&mut self) -> bool {
        self.is_stopping
            && self.shared.connections.load(Ordering::Acquire) == 0
            && self.to_close.is_empty()
            && self.shard.wind_down()
    }

    /// Lets other shards and the disk start on what has gathered for them.
    fn hand_over(&mut self) {
        self.shard.end_turn();
        while let Some((log, job)) = self.shard.poll_job() {
            if self.shared.connections.load(Ordering::Relaxed) > 0 {
                self.shared.huge_pages.note_traffic();
            }
            self.workers.submit(log, job);
        }
    }

    fn obey(&mut self, control: Control) {
        self.has_worked = true;
        match control {
            Control::Admit(fd, greeted) => self.admit(socket::stream_of(fd), *greeted),
            Control::Adopt(fd, mut client) => {
                self.shard.counters(client.connection.vhost()).connections_arrived += 1;
                client.connection.arrive(&mut self.shard);
                if self.is_stopping {
                    client.connection.stop(&mut self.shard);
                }
                self.add(socket::stream_of(fd), client);
            }
            // Once the shard has begun to wind down, nothing may give it new work.
            Control::Visit(_) if self.is_stopping => {}
            Control::Visit(job) => {
                self.shard.refresh_topology();
                let Self { shard, sockets, slots, sessions, .. } = self;
                let mut visit = Visit { shard, sockets, slots, sessions, touched: Vec::new() };
                job(&mut visit);
                visit.touched.into_iter().for_each(|slot| self.attend_later(slot));
            }
            Control::Stop => {
                self.sessions = Sessions::default();
                self.is_stopping = true;
                self.acceptor.take().into_iter().for_each(Acceptor::close);
                self.shard.begin_stop();
                for slot in self.slots.values().copied().collect::<Vec<_>>() {
                    self.sockets[slot].client.connection.stop(&mut self.shard);
                    self.attend_later(slot);
                }
            }
        }
    }
}

/// AMQP 0-9-1 answers whatever is not AMQP 1.0, if only with the header that it expected.
pub fn protocol_for(header: &[u8; 8]) -> Box<dyn Protocol> {
    if Amqp10::claims(header) { Box::<Amqp10>::default() } else { Box::<Amqp091>::default() }
}

/// Ends the process: it must never run with a shard missing, or confirm what it cannot store.
fn fatal(error: &dyn std::error::Error) -> ! {
    tracing::error!("{error}");
    process::exit(1)
}
