//! Frames over TCP or TLS, with a limit on every wait.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use socket2::{SockRef, TcpKeepalive};

use crate::amqp091::codec::frame::{self, Frame};
use crate::client::endpoint::{Broker, Endpoint};
use crate::client::failure::{Failure, Result};
use crate::output::Output;

const READ_BYTES: usize = 64 << 10;
const KEEPALIVE: Duration = Duration::from_secs(15);

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub struct Socket {
    endpoint: Endpoint,
    tcp: TcpStream,
    stream: Box<dyn Stream>,
    input: BytesMut,
    pub output: Output,
}

impl Socket {
    pub fn connect(broker: &Broker, endpoint: &Endpoint) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(broker.roots(endpoint)?);
        let host = endpoint.host.trim_matches(['[', ']']);
        let connected = dial(host, endpoint.port, broker).and_then(|tcp| {
            let plain = tcp.try_clone()?;
            Ok((tcp, if endpoint.is_tls { secure(plain, host, roots)? } else { Box::new(plain) }))
        });
        let (tcp, stream) = connected.map_err(|cause| endpoint.unreachable(cause))?;
        let (input, output) = Default::default();
        Ok(Self { endpoint: endpoint.clone(), tcp, stream, input, output })
    }

    pub fn flush(&mut self) -> Result {
        let output = std::mem::take(&mut self.output);
        let written = output.slices().try_for_each(|slice| self.stream.write_all(&slice));
        written.and_then(|()| self.stream.flush()).map_err(|cause| self.lost(cause))
    }

    /// Sends what waits. Then gives the next frame's payload, unless nothing comes for `patience`.
    pub fn read_frame(&mut self, patience: Duration, frame_max: u32) -> Result<Option<Bytes>> {
        if !self.output.is_empty() {
            self.flush()?;
        }
        loop {
            let Some((frame, _)) = Frame::parse(&self.input, frame_max)? else {
                match self.fill(patience) {
                    Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(None),
                    Err(cause) if cause.kind() != ErrorKind::Interrupted => {
                        return Err(self.lost(cause));
                    }
                    _ => continue,
                }
            };
            let (kind, size) = (frame.kind, frame.payload.len());
            let whole = self.input.split_to(size + frame::OVERHEAD_BYTES).freeze();
            if kind != frame::Kind::Heartbeat {
                return Ok(Some(whole.slice(frame::HEAD_BYTES..frame::HEAD_BYTES + size)));
            }
        }
    }

    pub fn timed_out(&self) -> Failure {
        self.endpoint.unreachable("it has not answered in time")
    }

    fn fill(&mut self, patience: Duration) -> io::Result<()> {
        self.tcp.set_read_timeout(Some(patience))?;
        let mut buffer = [0; READ_BYTES];
        match self.stream.read(&mut buffer)? {
            0 => return Err(io::Error::other("it has closed the connection")),
            count => self.input.extend_from_slice(&buffer[..count]),
        }
        Ok(())
    }

    fn lost(&self, cause: io::Error) -> Failure {
        match cause.kind() {
            ErrorKind::WouldBlock => self.timed_out(),
            _ => self.endpoint.unreachable(cause),
        }
    }
}

fn dial(host: &str, port: u16, broker: &Broker) -> io::Result<TcpStream> {
    let mut connected = Err(io::Error::other("the name has no address"));
    for address in (host, port).to_socket_addrs()? {
        connected =
            connected.or_else(|_| TcpStream::connect_timeout(&address, broker.connect_timeout()));
    }
    let tcp = connected?;
    tcp.set_nodelay(true)?;
    tcp.set_read_timeout(Some(broker.answer_timeout()))?;
    tcp.set_write_timeout(Some(broker.answer_timeout()))?;
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
    SockRef::from(&tcp).set_tcp_keepalive(&keepalive)?;
    Ok(tcp)
}

fn secure(tcp: TcpStream, host: &str, roots: RootCertStore) -> io::Result<Box<dyn Stream>> {
    let config = ClientConfig::builder_with_provider(crate::tls::provider().into())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    let name = host.to_owned().try_into().map_err(io::Error::other)?;
    let connection = ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?;
    Ok(Box::new(StreamOwned::new(connection, tcp)))
}
