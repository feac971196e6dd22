//! Opens the listening sockets, all non-blocking.
//!
//! The shards share the AMQP port through `SO_REUSEPORT`, which would also let a second broker
//! join in and take some of the clients. So the first socket claims the port without that option,
//! which the kernel refuses while anyone else listens there, and only then offers to share it.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use socket2::{Domain, SockRef, Socket, Type};

use crate::allowances::{Memory, Seats};
use crate::host;
use crate::settings::{Listen, Service, Transport};
use crate::tls::Tls;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// The kernel takes down a dead process's rings in the background, and until then they hold its
/// listeners open. A restart waits that out.
const RELEASE_PATIENCE: Duration = Duration::from_secs(1);
const RELEASE_POLL: Duration = Duration::from_millis(10);
/// One thread for TLS handshakes and PROXY headers serves this many shards.
const SHARDS_PER_GREETER: usize = 4;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; {} with --{service}-listen", self.advice())]
pub struct ListenError {
    address: SocketAddr,
    service: Service,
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

/// One address that the broker serves.
pub struct Listener {
    pub service: Service,
    /// With the port that was picked, if the setting left that open.
    pub address: SocketAddr,
    pub is_proxied: bool,
    pub tls: Option<Arc<Tls>>,
    /// One for each thread that accepts. The kernel spreads connections over them.
    pub sockets: Vec<TcpListener>,
}

impl Listener {
    /// Whether the shards accept its clients themselves, as nothing comes before AMQP.
    pub fn is_direct(&self) -> bool {
        self.service == Service::Amqp && !self.is_proxied
    }
}

/// How many sockets of each kind these listeners may have.
pub fn seats(transport: &Transport, memory: Memory, shards: usize) -> Seats {
    let (amqp, http): (Vec<&Listen>, _) =
        transport.listeners.iter().partition(|it| it.service.is_amqp());
    let greeted = amqp.iter().filter(|it| it.service.has_tls() || it.is_proxied).count();
    Seats::new(
        memory,
        host::max_files(),
        shards,
        http.len(),
        greeted * shards.div_ceil(SHARDS_PER_GREETER),
    )
}

pub fn bind_all(
    transport: &Transport,
    tls: Option<&Arc<Tls>>,
    memory: Memory,
    shards: usize,
) -> Result<Vec<Listener>, ListenError> {
    let bind = |&Listen { service, address, is_proxied }| {
        let tls = tls.filter(|_| service.has_tls()).cloned();
        let mut listener = Listener { service, address, is_proxied, tls, sockets: Vec::new() };
        let threads = match service.is_amqp() {
            true if listener.is_direct() => shards,
            true => shards.div_ceil(SHARDS_PER_GREETER),
            false => 1,
        };
        (listener.address, listener.sockets) = share(address, threads, memory)
            .map_err(|cause| ListenError { address, service, cause })?;
        Ok(listener)
    };
    transport.listeners.iter().map(bind).collect()
}

fn share(
    address: SocketAddr,
    count: usize,
    memory: Memory,
) -> io::Result<(SocketAddr, Vec<TcpListener>)> {
    let first = claim(address, memory)?;
    first.set_reuse_port(count > 1)?;
    let mut sockets = vec![TcpListener::from(first)];
    let bound = sockets[0].local_addr()?;
    for _ in 1..count {
        sockets.push(listen(bound, true, memory)?.into());
    }
    Ok((bound, sockets))
}

/// Listens on a port on which nobody else does.
fn claim(address: SocketAddr, memory: Memory) -> io::Result<Socket> {
    let deadline = Instant::now() + RELEASE_PATIENCE;
    loop {
        match listen(address, false, memory) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                thread::sleep(RELEASE_POLL);
            }
            outcome => return outcome,
        }
    }
}

/// Clients' sockets inherit its options, which spares each of them some system calls.
fn listen(address: SocketAddr, shared: bool, memory: Memory) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    // Connections of an earlier run that linger in TIME_WAIT must not hold the port.
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(shared)?;
    socket.set_tcp_nodelay(true)?;
    // The kernel would keep megabytes for each client that does not read, and a cgroup counts those.
    socket.set_tcp_notsent_lowat(memory.unsent_bytes() as u32)?;
    forgo_pacing(&socket, address.ip());
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// Loopback has no congestion, yet a host's default of BBR would pace it with costly timers.
pub fn forgo_pacing(socket: &impl AsFd, address: IpAddr) {
    if address.to_canonical().is_loopback() {
        // Every kernel has Reno. If it is not allowed, the default only costs some speed.
        let _ = SockRef::from(socket).set_tcp_congestion(b"reno");
    }
}
