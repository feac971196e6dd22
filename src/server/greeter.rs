//! Takes AMQP clients through the PROXY header and the TLS handshake, and then hands each to a
//! shard. It has threads of its own, since one signature would hold a shard up for a millisecond.

use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use leveret_shards::ids::ShardId;
use tokio::io::AsyncWriteExt;
use tokio::net::{self, TcpListener};
use tokio::time::{self, Instant};

use super::Shared;
use super::event_loop::Control;
use crate::listen::Listener;
use crate::lobby::{self, Lobby, Visitor};
use crate::proxy::Ends;
use crate::settings::Settings;
use crate::tls::{Session, Tls, TlsFacts};

/// A client whose next bytes are AMQP.
pub struct Greeted {
    pub ends: Ends,
    /// What is left of the handshake timeout.
    pub time_left: Duration,
    pub tls: Option<(Box<Session>, Box<TlsFacts>)>,
    /// What came with the end of the TLS handshake.
    pub plaintext: Vec<u8>,
}

/// Dropping it closes the listeners, and waits until no more clients can reach a shard.
pub struct Greeters {
    open: Option<flume::Sender<()>>,
    threads: Vec<JoinHandle<()>>,
}

struct Greeter {
    shared: Arc<Shared>,
    tls: Option<Arc<Tls>>,
    greeted: AtomicUsize,
}

impl Greeters {
    /// Starts a thread for each socket of each listener.
    pub fn start(
        listeners: Vec<Listener>,
        settings: &Settings,
        shared: &Arc<Shared>,
    ) -> io::Result<Self> {
        let (open, closed) = flume::bounded(0);
        let mut greeters = Self { open: Some(open), threads: Vec::new() };
        for Listener { is_proxied, tls, sockets, .. } in listeners {
            let greeter = Arc::new(Greeter { shared: shared.clone(), tls, greeted: 0.into() });
            for socket in sockets {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                let socket = runtime.block_on(async { TcpListener::from_std(socket) })?;
                let (greeter, closed) = (greeter.clone(), closed.clone());
                let lobby = Lobby::new(settings.seats.greeter, is_proxied, settings);
                runtime.spawn(lobby.run(socket, move |visitor| greeter.clone().greet(visitor)));
                let run = move || runtime.block_on(closed.recv_async()).unwrap_or_default();
                greeters.threads.push(thread::Builder::new().name("greeter".into()).spawn(run)?);
            }
        }
        Ok(greeters)
    }
}

impl Drop for Greeters {
    fn drop(&mut self) {
        self.open = None;
        self.threads.drain(..).for_each(|thread| thread.join().expect("a panic ends the process"));
    }
}

impl Greeter {
    async fn greet(self: Arc<Self>, Visitor { mut stream, ends, deadline, .. }: Visitor) {
        let (mut tls, mut plaintext) = (None, Vec::new());
        if let Some(source) = &self.tls {
            let mut session = Session::new(source.credentials().amqp.clone());
            let handshake = shake_hands(&mut stream, &mut session, &mut plaintext);
            if lobby::step("TLS handshake", ends, deadline, handshake).await.is_none() {
                let _ = time::timeout_at(deadline, send_alert(stream, &session)).await;
                return;
            }
            let facts = session.facts(source.settings.client_name);
            tls = Some((session, Box::new(facts)));
        }
        if lobby::step("wait for a seat", ends, deadline, self.await_seat()).await.is_none() {
            return;
        }
        let time_left = deadline.saturating_duration_since(Instant::now());
        // It fails only if the client has gone already.
        let _ = stream
            .into_std()
            .and_then(|stream| self.hand_over(stream, Greeted { ends, time_left, tls, plaintext }));
    }

    async fn await_seat(&self) -> io::Result<()> {
        while !self.shared.has_seat() {
            time::sleep(lobby::PAUSE).await;
        }
        Ok(())
    }

    fn hand_over(&self, stream: TcpStream, greeted: Greeted) -> io::Result<()> {
        // As a shard's own sockets are.
        stream.set_nonblocking(false)?;
        let shard = self.greeted.fetch_add(1, Ordering::Relaxed) % self.shared.controls.len();
        self.shared.take_seat();
        self.shared.send(ShardId(shard as u16), Control::Admit(stream.into(), Box::new(greeted)));
        Ok(())
    }
}

async fn shake_hands(
    stream: &mut net::TcpStream,
    session: &mut Session,
    plaintext: &mut Vec<u8>,
) -> io::Result<()> {
    while session.is_handshaking() {
        stream.readable().await?;
        plaintext.extend(receive(stream, session)?);
        stream.write_all(session.backlog()).await?;
        session.sent(session.backlog().len());
    }
    Ok(())
}

/// Holds a buffer only while it runs, so that a client that keeps us waiting costs little.
fn receive(stream: &net::TcpStream, session: &mut Session) -> io::Result<Vec<u8>> {
    let mut room = vec![0; Session::ROOM_BYTES];
    let read = |room: &mut [u8]| match stream.try_read(room) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        outcome => Poll::Ready(outcome),
    };
    match session.receive(&mut room, read) {
        Poll::Ready(count) => room.truncate(count?),
        Poll::Pending => room.clear(),
    }
    Ok(room)
}

/// Waits for the client to hang up, as closing a socket with unread bytes would lose the alert.
async fn send_alert(mut stream: net::TcpStream, session: &Session) -> io::Result<u64> {
    stream.write_all(session.backlog()).await?;
    stream.shutdown().await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}
