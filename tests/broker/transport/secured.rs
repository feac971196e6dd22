//! A certificate authority, a broker with TLS, and clients that trust it.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::version::TLS13;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use tokio_rustls::TlsConnector;

use crate::support::*;

pub const TLS_FLAGS: [&str; 8] = [
    "--amqps-listen",
    "127.0.0.1:0",
    "--https-listen",
    "127.0.0.1:0",
    "--tls-cert",
    "cert.pem",
    "--tls-key",
    "key.pem",
];

pub type TlsStream = StreamOwned<ClientConnection, TcpStream>;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// In PEM form.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Identity {
    pub fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(self.certificate.as_bytes()).unwrap()
    }

    pub fn install(&self, home: &Path) {
        fs::write(home.join("cert.pem"), &self.certificate).unwrap();
        fs::write(home.join("key.pem"), &self.key).unwrap();
    }
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self, name: &str) -> Identity {
        self.issue_until(name, 4000)
    }

    pub fn issue_until(&self, name: &str, year: i32) -> Identity {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.0).unwrap().pem();
        Identity { certificate, key: key.serialize_pem() }
    }

    pub fn client(
        &self,
        version: &'static SupportedProtocolVersion,
        identity: Option<&Identity>,
    ) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(leveret::tls::provider().into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots);
        let Some(identity) = identity else { return builder.with_no_client_auth() };
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
        builder.with_client_auth_cert(vec![identity.der()], key).unwrap()
    }
}

/// Its home holds `cert.pem`, `key.pem` and the authority's `ca.pem`.
pub struct Secured {
    pub amqps: SocketAddr,
    pub https: SocketAddr,
    pub authority: Authority,
    pub broker: Broker,
}

impl Secured {
    pub fn with(flags: &[&str]) -> Self {
        let authority = Authority::new("authority");
        let broker = Broker::custom(|command, home| {
            authority.issue("first").install(home);
            fs::write(home.join("ca.pem"), authority.pem()).unwrap();
            command.args(["--shards", "4"]).args(TLS_FLAGS).args(flags)
        });
        Self::on(broker, authority)
    }

    /// Starts it again, on the same data and certificate.
    pub fn again_with(mut self, flags: &[&str]) -> Self {
        self.broker.stop();
        self.broker.restart(&[&TLS_FLAGS, flags].concat());
        Self::on(self.broker, self.authority)
    }

    fn on(broker: Broker, authority: Authority) -> Self {
        let address = |name| broker.ready[name].as_str().unwrap().parse().unwrap();
        Self { amqps: address("amqps"), https: address("https"), authority, broker }
    }

    /// TLS 1.3, with no certificate.
    pub fn client(&self) -> ClientConfig {
        self.authority.client(&TLS13, None)
    }

    pub fn dial(&self, address: SocketAddr) -> TlsStream {
        secure(&Wire::dial(address), self.client())
    }

    /// Logged in, through a [`tunnel`].
    pub fn wire(&self) -> Wire {
        Wire::greet(tunnel(self.amqps, self.client())).0.log_in(131_072, 0)
    }
}

/// The handshake happens with the first read or write.
pub fn secure(wire: &Wire, config: ClientConfig) -> TlsStream {
    let connection = ClientConnection::new(config.into(), host()).unwrap();
    StreamOwned::new(connection, wire.socket().try_clone().unwrap())
}

pub async fn connect(
    address: SocketAddr,
    config: ClientConfig,
) -> tokio_rustls::client::TlsStream<tokio::net::TcpStream> {
    let socket = tokio::net::TcpStream::connect(address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    TlsConnector::from(Arc::new(config)).connect(host(), socket).await.unwrap()
}

/// An address for one plain client, whose bytes go on to `address` through TLS.
pub fn tunnel(address: SocketAddr, config: ClientConfig) -> SocketAddr {
    let entrance = TcpListener::bind("127.0.0.1:0").unwrap();
    entrance.set_nonblocking(true).unwrap();
    let entrance_address = entrance.local_addr().unwrap();
    wait(async {
        let entrance = tokio::net::TcpListener::from_std(entrance).unwrap();
        let mut outer = connect(address, config).await;
        tokio::spawn(async move {
            let (mut inner, _) = entrance.accept().await.unwrap();
            inner.set_nodelay(true).unwrap();
            let _ = tokio::io::copy_bidirectional(&mut inner, &mut outer).await;
        });
    });
    entrance_address
}

#[track_caller]
pub fn await_log(broker: &Broker, words: &str) {
    poll(words, || broker.log().contains(words).then_some(()));
}

fn host() -> ServerName<'static> {
    "127.0.0.1".try_into().unwrap()
}
