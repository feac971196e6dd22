//! Moves bytes between one socket and its connection.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_lite::{AsyncRead, AsyncWrite};
use glommio::net::TcpStream;
use leveret_shards::shard::Shard;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use smallvec::SmallVec;
use socket2::SockRef;

use super::placement::Residence;
use super::pressure::{Burden, Scales};
use super::promptness::Promptness;
use super::receive_window::ReceiveWindow;
use super::secure;
use super::trickle::Trickle;
use crate::connection::{Connection, Disposition};
use crate::tls::Session;

/// The most that one socket writes in one go, so that a huge message does not stall the shard.
const WRITE_BYTES: usize = 1 << 20;
const WRITE_SLICES: usize = 128;
pub const LIGHT_BYTES: usize = 16 << 10;
pub const MOMENT: Duration = Duration::from_millis(50);

/// All of a client but its socket's ties to one shard.
#[derive(Debug)]
pub struct Client {
    pub connection: Connection,
    pub residence: Residence,
    tls: Option<Box<Session>>,
    window: ReceiveWindow,
    /// What was read and not taken yet. An idle client has none.
    leftover: Vec<u8>,
    /// Whether the leftover was refused, rather than being too short to act on.
    has_deferred: bool,
}

impl Client {
    /// `leftover` is what the client has sent already.
    pub fn new(connection: Connection, tls: Option<Box<Session>>, leftover: Vec<u8>) -> Box<Self> {
        let (residence, has_deferred) = (Residence::default(), !leftover.is_empty());
        let window = ReceiveWindow::default();
        Box::new(Self { connection, residence, tls, window, leftover, has_deferred })
    }

    fn has_output(&mut self) -> bool {
        !self.connection.output().is_empty()
            || self.tls.as_ref().is_some_and(|tls| !tls.backlog().is_empty())
    }
}

pub struct Socket {
    /// `None` once it is closed, while the connection waits for the engine.
    stream: Option<TcpStream>,
    pub client: Box<Client>,
    waker: Waker,
    /// Each is false only while its waker is registered.
    may_read: bool,
    may_write: bool,
    is_shut_down: bool,
    /// `None` if the shard never polls for answers.
    promptness: Option<Promptness>,
    trickle: Trickle,
    /// Whether it is not read until it is woken, though no waker is registered.
    pub is_resting: bool,
    published_at: Option<Instant>,
    /// Whether its last read was more than a little.
    pub is_flooding: bool,
    pub burden: Burden,
    /// Whether it is on each of the loop's lists.
    pub is_listed_to_read: bool,
    pub is_listed_to_attend: bool,
    pub is_held_up: bool,
}

impl Socket {
    pub fn new(stream: TcpStream, client: Box<Client>, waker: Waker, busy_poll: bool) -> Self {
        Self {
            stream: Some(stream),
            client,
            waker,
            may_read: true,
            may_write: true,
            is_shut_down: false,
            promptness: busy_poll.then(|| Promptness::new(Instant::now())),
            trickle: Trickle::default(),
            is_resting: false,
            published_at: None,
            is_flooding: false,
            burden: Burden::default(),
            is_listed_to_read: false,
            is_listed_to_attend: false,
            is_held_up: false,
        }
    }

    /// A handle for another shard to adopt. glommio has no way to give up its own.
    pub fn duplicate(&self) -> io::Result<OwnedFd> {
        borrow_fd(self.stream.as_ref().ok_or(io::ErrorKind::NotConnected)?).try_clone_to_owned()
    }

    pub fn wake(&mut self) {
        (self.may_read, self.may_write, self.is_resting) = (true, true, false);
    }

    /// Whether it published a little, a moment ago.
    pub fn is_lively(&self, now: Instant) -> bool {
        self.published_at.is_some_and(|at| now - at < MOMENT)
    }

    pub fn is_prompt(&self) -> bool {
        self.promptness.as_ref().is_some_and(Promptness::is_prompt)
    }

    pub fn poll_login(&mut self, shard: &mut Shard) {
        self.client.connection.poll_login(&self.waker, shard);
    }

    pub fn can_read(&self) -> bool {
        (self.may_read && !self.is_resting || self.client.has_deferred)
            && self.client.connection.wants_input()
    }

    pub fn can_write(&mut self) -> bool {
        self.may_write && self.client.has_output()
    }

    #[inline]
    pub fn weigh(&mut self, scales: &mut Scales, is_exact: bool) {
        let Client { connection, tls, leftover, .. } = &mut *self.client;
        let mut weight = connection.weigh(is_exact);
        if self.stream.is_some() {
            weight.passing_bytes +=
                leftover.len() + tls.as_ref().map_or(0, |it| it.backlog().len());
        }
        scales.record(&mut self.burden, weight);
    }

    /// After a second call at the latest, it weighs nothing.
    pub fn shed(&mut self, shard: &mut Shard) {
        self.client.connection.shed(shard);
        if matches!(self.client.connection.disposition(), Disposition::HangUp | Disposition::Remove)
        {
            self.client.leftover = Vec::new();
            self.close();
        }
    }

    /// Reads about `most_bytes` at most into the shard's buffer, and feeds the connection. Returns
    /// how much it fed.
    pub fn read(
        &mut self,
        buffer: &mut [u8],
        most_bytes: usize,
        now: Instant,
        shard: &mut Shard,
    ) -> usize {
        let Some(stream) = self.stream.as_mut().filter(|_| self.client.connection.wants_input())
        else {
            return 0;
        };
        let old_bytes = self.client.leftover.len();
        let mut filled = old_bytes;
        buffer[..filled].copy_from_slice(&self.client.leftover);
        if !self.client.has_deferred {
            let Client { connection, tls, .. } = &mut *self.client;
            let room_bytes = most_bytes.max(if tls.is_some() { Session::ROOM_BYTES } else { 0 });
            let end = buffer.len().min(filled + room_bytes);
            let room = &mut buffer[filled..end];
            let polls = self.promptness.as_ref().is_some_and(|it| it.expects_input(now));
            let waker = (!polls).then_some(&self.waker);
            let received = match tls {
                None => receive(stream, room, waker),
                Some(tls) => secure::receive(stream, tls, connection, room, waker),
            };
            match received {
                Poll::Pending => {
                    self.may_read = polls;
                    return 0;
                }
                Poll::Ready(Ok(0) | Err(_)) => {
                    self.may_read = false;
                    self.client.connection.hang_up(shard);
                    return 0;
                }
                Poll::Ready(Ok(count)) => filled += count,
            }
            self.promptness.iter_mut().for_each(|it| it.note_read(now, filled >= LIGHT_BYTES));
        }
        shard.refresh_topology();
        let (mut input, before) = (&buffer[..filled], self.client.connection.published());
        self.client.has_deferred = !self.client.connection.receive(&mut input, shard);
        self.client.leftover = input.to_vec();
        let published = (self.client.connection.published() - before) as u32;
        self.is_flooding = filled >= LIGHT_BYTES;
        self.published_at = (published > 0 && !self.is_flooding).then_some(now);
        if self.client.window.is_narrowing() {
            self.trickle.begin_sample(now);
        }
        let would_rest = self.trickle.note_read(now, filled, published);
        self.client.window.adjust(stream, self.trickle.is_on(), filled - old_bytes);
        self.is_resting = would_rest && !self.client.window.is_narrowing();
        filled
    }

    /// Writes once. TLS works in the shard's buffer.
    pub fn write(&mut self, buffer: &mut [u8], shard: &mut Shard) {
        self.send(buffer, shard);
        // Not the turn's time: what the shard has done since must not count against the client.
        self.promptness.iter_mut().for_each(|it| it.note_write(Instant::now()));
        self.may_read |= self.is_prompt();
    }

    fn send(&mut self, buffer: &mut [u8], shard: &mut Shard) {
        let Some(stream) = &mut self.stream else { return };
        let Client { connection, tls, .. } = &mut *self.client;
        if let Some(tls) = tls {
            match secure::write(stream, tls, connection, buffer, &self.waker, shard) {
                Poll::Pending => return self.may_write = false,
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(_)) => {
                    tls.mute();
                    connection.mute();
                }
            }
            return connection.wrote(shard);
        }
        let mut budget = WRITE_BYTES as isize;
        let within_budget = |slice: &io::IoSlice| {
            budget -= slice.len() as isize;
            budget + slice.len() as isize > 0
        };
        let slices: SmallVec<_, WRITE_SLICES> =
            connection.output().slices().take(WRITE_SLICES).take_while(within_budget).collect();
        // glommio's vectored write sends only the first slice, but it can wait for room.
        let mut result = Err(io::ErrorKind::WouldBlock.into());
        if slices.len() > 1 {
            result = SockRef::from(&borrow_fd(stream))
                .send_vectored_with_flags(&slices, libc::MSG_DONTWAIT);
        }
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            match Pin::new(stream).poll_write(&mut Context::from_waker(&self.waker), &slices[0]) {
                Poll::Pending => return self.may_write = false,
                Poll::Ready(written) => result = written,
            }
        }
        drop(slices);
        match result {
            Ok(written) => connection.advance(written, shard),
            Err(_) => connection.mute(),
        }
        connection.wrote(shard);
    }

    /// Tells the client that nothing more will come, once the output is written.
    pub fn finish(&mut self) {
        if self.is_shut_down || self.client.has_output() {
            return;
        }
        // With TLS, that is more output.
        self.client.tls.iter_mut().for_each(|tls| tls.close());
        if !self.client.has_output() {
            self.is_shut_down = true;
            // It fails only if the client has gone already.
            let _ = self
                .stream
                .as_ref()
                .map(|s| SockRef::from(&borrow_fd(s)).shutdown(Shutdown::Write));
        }
    }

    /// Returns the stream, if it had one, for the caller to drop when it has the time.
    pub fn close(&mut self) -> Option<TcpStream> {
        let stream = self.stream.take()?;
        if let Some(tls) = &mut self.client.tls {
            // A client that has no room for its last records is not waited for.
            tls.close();
            let _ = rustix::net::send(borrow_fd(&stream), tls.backlog(), SendFlags::DONTWAIT);
            tls.mute();
        }
        Some(stream)
    }
}

/// Takes over a socket from another thread.
pub fn stream_of(fd: OwnedFd) -> TcpStream {
    // SAFETY: `fd` is a connected TCP socket, and its ownership passes to the stream.
    unsafe { TcpStream::from_raw_fd(fd.into_raw_fd()) }
}

/// glommio's own read starts to poll the socket after each short read. Then every write of a
/// busy client costs an interrupt, so it is asked only once the socket is dry, and only if there is
/// a `waker`.
pub fn receive(
    stream: &mut TcpStream,
    room: &mut [u8],
    waker: Option<&Waker>,
) -> Poll<io::Result<usize>> {
    match rustix::net::recv(borrow_fd(stream), &mut *room, RecvFlags::DONTWAIT) {
        Err(Errno::AGAIN) => waker.map_or(Poll::Pending, |waker| {
            Pin::new(stream).poll_read(&mut Context::from_waker(waker), room)
        }),
        result => Poll::Ready(result.map(|(count, _)| count).map_err(Into::into)),
    }
}

pub fn borrow_fd(stream: &TcpStream) -> BorrowedFd<'_> {
    // SAFETY: the stream keeps its descriptor open for as long as it is borrowed.
    unsafe { BorrowedFd::borrow_raw(stream.as_raw_fd()) }
}
