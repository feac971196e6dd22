//! Moves bytes between a socket and a connection that has TLS.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use futures_lite::AsyncWrite;
use glommio::net::TcpStream;
use leveret_shards::shard::Shard;

use super::socket;
use crate::connection::Connection;
use crate::tls::Session;

/// The most that one socket encrypts in one go, so that a huge message does not stall the shard.
const WRITE_BYTES: usize = 512 << 10;

/// Reads as a plain socket does: it gives some bytes, or waits, or fails at the end.
pub fn receive(
    stream: &mut TcpStream,
    session: &mut Session,
    connection: &Connection,
    room: &mut [u8],
    waker: Option<&Waker>,
) -> Poll<io::Result<usize>> {
    loop {
        match ready!(session.receive(room, |room| socket::receive(stream, room, waker))) {
            Ok(0) => {}
            outcome => return Poll::Ready(outcome.inspect_err(|error| report(error, connection))),
        }
    }
}

/// Writes the backlog, and then the output for as long as the socket takes it all. So no more
/// than one `room` is ever taken out of the connection's flow control.
pub fn write(
    stream: &mut TcpStream,
    session: &mut Session,
    connection: &mut Connection,
    room: &mut [u8],
    waker: &Waker,
    shard: &mut Shard,
) -> Poll<io::Result<()>> {
    let mut send = |records: &[u8]| {
        Pin::new(&mut *stream).poll_write(&mut Context::from_waker(waker), records)
    };
    if !session.backlog().is_empty() {
        let sent = ready!(send(session.backlog()))?;
        session.sent(sent);
    }
    let mut total = 0;
    while total < WRITE_BYTES && session.backlog().is_empty() && !connection.output().is_empty() {
        let encrypted = session.encrypt(connection.output().slices(), room);
        let (taken, records) = encrypted.inspect_err(|error| report(error, connection))?;
        connection.advance(taken, shard);
        total += taken;
        let sent = if let Poll::Ready(sent) = send(records)? { sent } else { 0 };
        session.keep(&records[sent..]);
    }
    Poll::Ready(Ok(()))
}

fn report(error: &io::Error, connection: &Connection) {
    if error.kind() == ErrorKind::InvalidData {
        let (client, reason) = (connection.address(), error.to_string());
        tracing::warn!(%client, ?reason, "closing a connection: TLS failed");
    }
}
