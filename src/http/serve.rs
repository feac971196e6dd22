//! Serves HTTP connections: the PROXY header, TLS, and the limits on time and numbers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio_rustls::TlsAcceptor;

use crate::listen::Listener;
use crate::lobby::{self, Lobby, Seat, Visitor};
use crate::settings::Settings;
use crate::tls::Tls;

const MAX_HEAD_BYTES: usize = 64 << 10;
/// A client that has vanished in the middle of a request is found out after about this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Where a request comes from. Every request has it as an extension.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// The client's own address, even behind a proxy that sends a PROXY header.
    pub address: SocketAddr,
    pub is_tls: bool,
}

#[derive(Clone)]
struct Site {
    routes: Router,
    tls: Option<Arc<Tls>>,
    head_timeout: Duration,
}

/// Serves `routes` on a thread of its own, until the process ends.
pub fn start(
    listeners: Vec<Listener>,
    routes: Router,
    settings: &Settings,
    background: impl Future<Output = ()> + Send + 'static,
) -> io::Result<Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for Listener { is_proxied, tls, sockets, .. } in listeners {
        let site = Site { routes: routes.clone(), tls, head_timeout: settings.handshake_timeout };
        for socket in sockets {
            let socket = runtime.block_on(async { TcpListener::from_std(socket) })?;
            let (lobby, site) =
                (Lobby::new(settings.seats.http, is_proxied, settings), site.clone());
            runtime.spawn(lobby.run(socket, move |visitor| site.clone().greet(visitor)));
        }
    }
    runtime.spawn(background);
    let handle = runtime.handle().clone();
    let run = move || runtime.block_on(std::future::pending::<()>());
    thread::Builder::new().name("http".into()).spawn(run).map(|_| handle)
}

impl Site {
    async fn greet(self, Visitor { stream, ends, deadline, seat }: Visitor) {
        // It fails only if the client has gone already.
        let _ = watch_for_vanishing(&stream);
        let origin = Origin { address: ends.client, is_tls: self.tls.is_some() };
        let Some(tls) = &self.tls else { return self.converse(stream, origin, seat).await };
        let handshake = TlsAcceptor::from(tls.credentials().http.clone()).accept(stream);
        if let Some(stream) = lobby::step("TLS handshake", ends, deadline, handshake).await {
            self.converse(stream, origin, seat).await;
        }
    }

    async fn converse(self, stream: impl AsyncRead + AsyncWrite + Unpin, from: Origin, seat: Seat) {
        let routes = TowerToHyperService::new(self.routes);
        let answer = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(from);
            request.extensions_mut().insert(seat.clone());
            seat.clone().release_after(routes.call(request))
        });
        let conversation = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.head_timeout)
            .max_header_size(MAX_HEAD_BYTES)
            .max_buf_size(2 * MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), answer);
        if let Err(error) = conversation.await {
            tracing::debug!(client = %from.address, "an HTTP connection ended: {error}");
        }
    }
}

fn watch_for_vanishing(stream: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(stream);
    let probes = TcpKeepalive::new().with_time(PATIENCE / 2).with_interval(PATIENCE / 6);
    socket.set_tcp_keepalive(&probes)?;
    socket.set_tcp_user_timeout(Some(PATIENCE))
}
