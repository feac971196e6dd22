//! Accepts connections on a tokio thread, and bounds how many it holds.
//!
//! When it is full, the one that has been idle for longest makes room. So silent sockets can
//! neither use up the broker's files nor keep others out.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ipnet::IpNet;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{self, JoinHandle};
use tokio::time::{self, Instant};

use crate::proxy::{self, Ends};
use crate::settings::Settings;

/// A connection may be idle for this long before it can lose its seat.
const GRACE: Duration = Duration::from_secs(1);
/// How long to leave clients in the backlog while every seat is in use, or after a failure.
pub const PAUSE: Duration = Duration::from_millis(50);

pub struct Lobby {
    seats: usize,
    handshake_timeout: Duration,
    /// Who may connect, if each connection begins with a PROXY header.
    proxies: Option<Vec<IpNet>>,
}

/// A connection whose PROXY header, if it needs one, has been read.
pub struct Visitor {
    pub stream: TcpStream,
    pub ends: Ends,
    /// When its time for handshakes is up.
    pub deadline: Instant,
    pub seat: Seat,
}

/// Since when a connection has done nothing that needs a login, unless it is doing so now.
#[derive(Clone)]
pub struct Seat(Arc<Mutex<Option<Instant>>>);

impl Seat {
    /// Only a client that has logged in may, or anyone could keep every seat busy.
    pub fn hold(&self) {
        *self.idle_since() = None;
    }

    /// If `work` has held the seat, it is idle from the end of that.
    pub async fn release_after<T>(self, work: impl Future<Output = T>) -> T {
        let outcome = work.await;
        self.idle_since().get_or_insert_with(Instant::now);
        outcome
    }

    fn idle_since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().expect("a panic ends the process")
    }
}

impl Lobby {
    pub fn new(seats: usize, is_proxied: bool, settings: &Settings) -> Arc<Self> {
        let proxies = is_proxied.then(|| settings.transport.proxies.clone());
        Arc::new(Self { seats, handshake_timeout: settings.handshake_timeout, proxies })
    }

    /// Runs `serve` for each connection, and never returns.
    pub async fn run<F: Future<Output = ()> + Send>(
        self: Arc<Self>,
        listener: TcpListener,
        serve: impl Fn(Visitor) -> F + Clone + Send + 'static,
    ) {
        let mut seated = Vec::new();
        loop {
            let (stream, ends) = accept(&listener).await;
            self.make_room(&mut seated).await;
            let seat = Seat(Arc::new(Mutex::new(Some(Instant::now()))));
            let (lobby, serve, own_seat) = (self.clone(), serve.clone(), seat.clone());
            // In a box, it is freed when it ends and not with its handle.
            let visit = Box::pin(async move {
                if let Some(visitor) = lobby.identify(stream, ends, own_seat).await {
                    serve(visitor).await;
                }
            });
            seated.push((task::spawn(visit), seat));
            // In a rush, those who are in go first, and the rest wait in the kernel's backlog.
            task::yield_now().await;
        }
    }

    async fn identify(&self, mut stream: TcpStream, mut ends: Ends, seat: Seat) -> Option<Visitor> {
        let deadline = Instant::now() + self.handshake_timeout;
        if let Some(proxies) = &self.proxies {
            let header = proxy::read(&mut stream, ends, proxies);
            ends = step("PROXY header", ends, deadline, header).await?;
        }
        Some(Visitor { stream, ends, deadline, seat })
    }

    async fn make_room(&self, seated: &mut Vec<(JoinHandle<()>, Seat)>) {
        while seated.len() >= self.seats {
            seated.retain(|(task, _)| !task.is_finished());
            if seated.len() < self.seats {
                return;
            }
            let idle = |(at, (_, seat)): (usize, &(_, Seat))| Some(((*seat.idle_since())?, at));
            match seated.iter().enumerate().filter_map(idle).min() {
                Some((since, at)) if since.elapsed() >= GRACE => seated.swap_remove(at).0.abort(),
                _ => time::sleep(PAUSE).await,
            }
        }
    }
}

/// Awaits a step of a connection's opening, and logs why it failed.
pub async fn step<T>(
    name: &str,
    ends: Ends,
    deadline: Instant,
    step: impl Future<Output = io::Result<T>>,
) -> Option<T> {
    let client = ends.client;
    match time::timeout_at(deadline, step).await {
        Ok(Ok(outcome)) => return Some(outcome),
        Ok(Err(error)) if error.kind() == ErrorKind::InvalidData => {
            tracing::warn!(%client, reason = ?error.to_string(), "refusing a connection at its {name}");
        }
        // A load balancer's health check hangs up like this.
        Ok(Err(error)) => tracing::debug!(%client, "a client left during its {name}: {error}"),
        Err(_) => tracing::warn!(%client, "closing a connection: its {name} stalled"),
    }
    None
}

async fn accept(listener: &TcpListener) -> (TcpStream, Ends) {
    let mut is_reported = false;
    loop {
        match listener.accept().await {
            Ok((stream, client)) => {
                // It fails only if the client has gone already.
                if let Ok(local) = stream.local_addr() {
                    return (stream, Ends { client, local });
                }
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut is_reported, true) {
                    tracing::warn!("cannot accept connections for now: {error}");
                }
                time::sleep(PAUSE).await;
            }
        }
    }
}
