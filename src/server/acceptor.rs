//! Accepts one shard's share of new connections.

use std::future::Future;
use std::io;
use std::net::Shutdown;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use glommio::net::{TcpListener, TcpStream};
use glommio::timer::sleep;
use socket2::SockRef;

/// How long to leave clients in the backlog after a failure, such as running out of files.
const PAUSE: Duration = Duration::from_millis(250);

pub struct Acceptor {
    listener: Rc<TcpListener>,
    /// The same socket, to shut it down by.
    handle: std::net::TcpListener,
    /// Kept until it ends: glommio loses the connection of an accept that is cancelled.
    accepting: Pin<Box<dyn Future<Output = TcpStream>>>,
    waker: Waker,
    /// glommio keeps another waker for each poll of a pending accept, so only a wake-up earns one.
    pub is_ready: bool,
}

impl Acceptor {
    pub fn new(handle: std::net::TcpListener, waker: Waker) -> io::Result<Self> {
        // Older kernels do not wait on an io_uring accept for a non-blocking listener.
        handle.set_nonblocking(false)?;
        let fd = handle.try_clone()?.into_raw_fd();
        // SAFETY: `fd` is a listening socket, and nothing else owns this duplicate.
        let listener = Rc::new(unsafe { TcpListener::from_raw_fd(fd) });
        Ok(Self {
            accepting: Box::pin(accept(listener.clone())),
            listener,
            handle,
            waker,
            is_ready: true,
        })
    }

    pub fn accept(&mut self) -> Option<TcpStream> {
        let cx = &mut Context::from_waker(&self.waker);
        let Some(Poll::Ready(stream)) = self.is_ready.then(|| self.accepting.as_mut().poll(cx))
        else {
            self.is_ready = false;
            return None;
        };
        self.accepting = Box::pin(accept(self.listener.clone()));
        Some(stream)
    }

    /// Refuses new clients from now on.
    pub fn close(self) {
        let _ = SockRef::from(&self.handle).shutdown(Shutdown::Both);
    }
}

async fn accept(listener: Rc<TcpListener>) -> TcpStream {
    let mut is_reported = false;
    loop {
        match listener.accept().await.map_err(io::Error::from) {
            Ok(stream) => return stream,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut is_reported, true) {
                    tracing::warn!("cannot accept connections for now: {error}");
                }
                sleep(PAUSE).await;
            }
        }
    }
}
