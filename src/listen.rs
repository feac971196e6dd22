//! Opens the listening sockets, all non-blocking.
//!
//! The shards share the AMQP port through `SO_REUSEPORT`, which would also let a second broker
//! join in and take some of the clients. So the first socket claims the port without that option,
//! which the kernel refuses while anyone else listens there, and only then offers to share it.

use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};
use std::{io, thread};

use socket2::{Domain, Socket, Type};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// The kernel takes down a dead process's rings in the background, and until then they hold its
/// listeners open. A restart waits that out.
const RELEASE_PATIENCE: Duration = Duration::from_secs(1);
const RELEASE_POLL: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; {} with {flag}", self.advice())]
pub struct ListenError {
    address: SocketAddr,
    flag: &'static str,
    cause: io::Error,
}

impl ListenError {
    fn advice(&self) -> &'static str {
        match self.cause.kind() {
            io::ErrorKind::AddrInUse => "stop the program that holds the port, or choose another",
            io::ErrorKind::PermissionDenied => "grant CAP_NET_BIND_SERVICE, or choose a high port",
            _ => "choose an address of this host",
        }
    }
}

/// One listener for each shard, all on one port. The kernel spreads connections over them.
pub fn bind_shards(address: SocketAddr, shards: usize) -> Result<Vec<TcpListener>, ListenError> {
    let bind = || {
        let first = claim(address)?;
        first.set_reuse_port(true)?;
        let mut listeners = vec![TcpListener::from(first)];
        let bound = listeners[0].local_addr()?;
        for _ in 1..shards {
            listeners.push(listen(bound, true)?.into());
        }
        Ok(listeners)
    };
    bind().map_err(|cause| ListenError { address, flag: "--amqp-listen", cause })
}

pub fn bind_http(address: SocketAddr) -> Result<TcpListener, ListenError> {
    let socket = claim(address);
    socket.map(Socket::into).map_err(|cause| ListenError { address, flag: "--http-listen", cause })
}

/// Listens on a port on which nobody else does.
fn claim(address: SocketAddr) -> io::Result<Socket> {
    let deadline = Instant::now() + RELEASE_PATIENCE;
    loop {
        match listen(address, false) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                thread::sleep(RELEASE_POLL);
            }
            outcome => return outcome,
        }
    }
}

fn listen(address: SocketAddr, shared: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    // Connections of an earlier run that linger in TIME_WAIT must not hold the port.
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(shared)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}
