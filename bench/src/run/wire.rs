//! A non-blocking socket, its read buffer, and what is known of its readiness.

use std::io::{ErrorKind, Read, Write};

use anyhow::{Context, Result, bail};
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use crate::client::{Link, MAX_FRAME_BYTES};

const BUFFER_BYTES: usize = 2 * MAX_FRAME_BYTES;

pub struct Wire {
    stream: TcpStream,
    buffer: Vec<u8>,
    filled: usize,
    readable: bool,
    writable: bool,
    /// No further event will come, so a short read no longer means that there is nothing more to learn.
    hung_up: bool,
}

impl Wire {
    pub fn new(stream: std::net::TcpStream) -> Result<Self> {
        stream.set_nonblocking(true)?;
        let stream = TcpStream::from_std(stream);
        Ok(Self {
            stream,
            buffer: vec![0; BUFFER_BYTES],
            filled: 0,
            readable: false,
            writable: true,
            hung_up: false,
        })
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> Result<()> {
        Ok(registry.register(&mut self.stream, token, Interest::READABLE | Interest::WRITABLE)?)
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
        self.readable = self.filled == self.buffer.len() || self.hung_up;
        let used = decode(&self.buffer[..self.filled])?;
        self.buffer.copy_within(used..self.filled, 0);
        self.filled -= used;
        Ok(())
    }

    /// Writes as much of the link's output as fits, and returns whether that was all of it.
    pub fn flush(&mut self, link: &mut impl Link) -> Result<bool> {
        while self.writable && !link.output().is_empty() {
            match self.stream.write(link.output()) {
                Ok(count) => link.advance(count),
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                Err(error) => return Err(error).context("cannot write to the broker"),
            }
        }
        Ok(link.output().is_empty())
    }
}
