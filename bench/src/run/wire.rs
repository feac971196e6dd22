//! A non-blocking socket, its read buffer, and what is known of its readiness.

use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, bail};
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use crate::client::{Link, MAX_FRAME_BYTES};
use crate::stream::Stream;

/// A buffer doubles whenever a read fills it, so that thousands of slow connections take little memory.
const FIRST_BUFFER_BYTES: usize = 4 << 10;
const BUFFER_BYTES: usize = 2 * MAX_FRAME_BYTES;

pub struct Wire {
    stream: Stream,
    buffer: Vec<u8>,
    filled: usize,
    readable: bool,
    writable: bool,
    /// No further event will come, so a short read no longer means that there is nothing more to learn.
    hung_up: bool,
}

impl Wire {
    pub fn new(stream: Stream) -> Result<Self> {
        stream.socket().set_nonblocking(true)?;
        Ok(Self {
            readable: stream.is_buffered(),
            stream,
            buffer: vec![0; FIRST_BUFFER_BYTES],
            filled: 0,
            writable: true,
            hung_up: false,
        })
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> Result<()> {
        let fd = self.stream.socket().as_raw_fd();
        Ok(registry.register(&mut SourceFd(&fd), token, Interest::READABLE | Interest::WRITABLE)?)
    }

    pub fn note(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.writable |= event.is_writable();
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// Reads once if there is anything to read, and keeps what `decode` does not use for the next time.
    #[inline]
    pub fn read(&mut self, decode: impl FnOnce(&[u8]) -> Result<usize>) -> Result<()> {
        if !self.readable {
            return Ok(());
        }
        match self.stream.read(&mut self.buffer[self.filled..]) {
            Ok(0) => bail!("the broker hung up"),
            Ok(count) => self.filled += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.readable = false;
                return Ok(());
            }
            Err(error) => return Err(error).context("cannot read from the broker"),
        }
        // A short read emptied the socket, which saves a second call to find that out.
        self.readable =
            self.filled == self.buffer.len() || self.hung_up || self.stream.is_buffered();
        if self.filled == self.buffer.len() {
            self.buffer.resize(BUFFER_BYTES.min(2 * self.filled), 0);
        }
        let used = decode(&self.buffer[..self.filled])?;
        self.buffer.copy_within(used..self.filled, 0);
        self.filled -= used;
        Ok(())
    }

    /// Writes as much of the link's output as fits, and returns whether that was all of it.
    pub fn flush(&mut self, link: &mut impl Link) -> Result<bool> {
        let outbox = link.outbox();
        while !outbox.unwritten().is_empty() || self.stream.has_unsent() {
            if !self.writable {
                return Ok(false);
            }
            let written = match outbox.unwritten() {
                [] => self.stream.flush(),
                output => self.stream.write(output).map(|count| outbox.advance(count)),
            };
            match written {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                other => other.context("cannot write to the broker")?,
            }
        }
        Ok(true)
    }
}
