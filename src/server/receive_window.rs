//! Narrows a local client's receive window for as long as its socket [rests](super::trickle).
//!
//! Writes join up only while the window is closing, so a rest does no good once the kernel has
//! grown the buffer to fit it. A client that is farther away may need that, and is left alone.

use std::io;
use std::os::fd::AsRawFd;

use glommio::net::TcpStream;
use socket2::SockRef;

use super::socket::borrow_fd;

/// Three of loopback's segments. With fewer, the client stalls.
const NARROW_BYTES: u32 = 200 << 10;
/// Rests often stop for a moment, so it is widened only once this much has been read without them.
const RESTLESS_BYTES: u32 = 32 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReceiveWindow {
    #[default]
    Wide,
    /// The client may still fill room that it was promised, which a smaller buffer would drop.
    Narrowing {
        wide_bytes: u32,
        promised_bytes: u32,
    },
    Narrow {
        wide_bytes: u32,
        restless_bytes: u32,
    },
    /// The client is not local, or has gone.
    Untouched,
}

impl ReceiveWindow {
    pub fn is_narrowing(self) -> bool {
        matches!(self, Self::Narrowing { .. })
    }

    /// Call it after each read.
    #[inline]
    pub fn adjust(&mut self, stream: &TcpStream, should_be_narrow: bool, read_bytes: usize) {
        let next = match *self {
            Self::Wide if should_be_narrow => begin_narrowing(stream),
            Self::Narrowing { wide_bytes, promised_bytes } => {
                match promised_bytes.checked_sub(read_bytes as u32) {
                    Some(promised_bytes) => Ok(Self::Narrowing { wide_bytes, promised_bytes }),
                    None => resize(stream, NARROW_BYTES)
                        .map(|()| Self::Narrow { wide_bytes, restless_bytes: 0 }),
                }
            }
            Self::Narrow { wide_bytes, restless_bytes: RESTLESS_BYTES.. } => {
                resize(stream, wide_bytes).map(|()| Self::Wide)
            }
            Self::Narrow { wide_bytes, restless_bytes } => {
                let restless_bytes =
                    if should_be_narrow { 0 } else { restless_bytes + read_bytes as u32 };
                Ok(Self::Narrow { wide_bytes, restless_bytes })
            }
            _ => return,
        };
        *self = next.unwrap_or(Self::Untouched);
    }
}

fn begin_narrowing(stream: &TcpStream) -> io::Result<ReceiveWindow> {
    if !stream.peer_addr()?.ip().to_canonical().is_loopback() {
        return Ok(ReceiveWindow::Untouched);
    }
    let size_bytes = SockRef::from(&borrow_fd(stream)).recv_buffer_size()? as u32;
    clamp(stream, NARROW_BYTES)?;
    let promised_bytes = if size_bytes > NARROW_BYTES { size_bytes } else { 0 };
    // Once a size is set, the kernel no longer grows it.
    Ok(ReceiveWindow::Narrowing { wide_bytes: size_bytes.max(4 * NARROW_BYTES), promised_bytes })
}

fn resize(stream: &TcpStream, bytes: u32) -> io::Result<()> {
    // The kernel doubles the number.
    SockRef::from(&borrow_fd(stream)).set_recv_buffer_size(bytes as usize / 2)?;
    clamp(stream, bytes)
}

/// Bounds the room that is promised from now on.
fn clamp(stream: &TcpStream, bytes: u32) -> io::Result<()> {
    let (fd, value) = (stream.as_raw_fd(), (&raw const bytes).cast());
    // SAFETY: the stream keeps `fd` open, and `value` points to four bytes that outlive the call.
    let status = unsafe { libc::setsockopt(fd, libc::SOL_TCP, libc::TCP_WINDOW_CLAMP, value, 4) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
