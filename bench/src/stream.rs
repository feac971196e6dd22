//! A connection's socket, with or without TLS. It reads and writes alike whether it blocks or not.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

/// How much TLS reads from the socket, or encrypts, in one go.
const BATCH_BYTES: usize = 256 << 10;

pub enum Stream {
    Plain(TcpStream),
    Tls(Box<Secure>),
}

pub struct Secure {
    tls: ClientConnection,
    /// rustls would read only 4 KiB with each system call.
    socket: BufReader<TcpStream>,
}

/// Trusts the authorities in the PEM file `ca`, or else the system's.
pub fn tls_config(ca: Option<&Path>) -> Result<Arc<ClientConfig>> {
    let authorities = match ca {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read --ca {path:?}"))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    ensure!(!roots.is_empty(), "there is no authority to trust: give --ca a PEM certificate");
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, which a load needs not")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into());
    let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    Ok(builder.with_no_client_auth().into())
}

impl Stream {
    /// Shakes hands on a blocking socket.
    pub fn secure(mut socket: TcpStream, config: Arc<ClientConfig>, host: &str) -> Result<Self> {
        let mut tls = ClientConnection::new(config, host.to_owned().try_into()?)?;
        tls.set_buffer_limit(Some(BATCH_BYTES));
        while tls.is_handshaking() {
            tls.complete_io(&mut socket).map_err(crate::amqp091::explain)?;
        }
        let socket = BufReader::with_capacity(BATCH_BYTES, socket);
        Ok(Self::Tls(Box::new(Secure { tls, socket })))
    }

    pub fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(secure) => secure.socket.get_ref(),
        }
    }

    /// Whether there may be more to read even after a short read, or with no word from the kernel.
    pub fn is_buffered(&self) -> bool {
        matches!(self, Self::Tls(_))
    }

    /// Whether something that was written still waits for a flush.
    pub fn has_unsent(&self) -> bool {
        matches!(self, Self::Tls(secure) if secure.tls.wants_write())
    }
}

impl Read for Stream {
    #[inline]
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(room),
            Self::Tls(secure) => secure.read(room),
        }
    }
}

impl Write for Stream {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write(bytes),
            Self::Tls(secure) => secure.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(_) => Ok(()),
            Self::Tls(secure) => secure.flush(),
        }
    }
}

impl Secure {
    /// Asks the socket only while it has nothing to give.
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < room.len() {
            match self.tls.reader().read(&mut room[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(_) if filled > 0 && self.socket.buffer().is_empty() => break,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.tls.read_tls(&mut self.socket)?;
                    self.tls.process_new_packets().map_err(io::Error::other)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        let taken = self.tls.writer().write(bytes)?;
        match self.flush() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(taken),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.tls.wants_write() {
            self.tls.write_tls(self.socket.get_mut())?;
        }
        Ok(())
    }
}
