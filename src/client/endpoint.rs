//! Where a broker is, and whom to trust on the way there.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use ureq::http::Uri;

use super::failure::{Failure, Kind, Result};
use super::secrets::Login;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Amqp,
}

impl Protocol {
    /// The scheme and its port: without TLS, and with it.
    fn schemes(self) -> [(&'static str, u16); 2] {
        match self {
            Self::Http => [("http", 80), ("https", 443)],
            Self::Amqp => [("amqp", 5672), ("amqps", 5671)],
        }
    }
}

#[derive(Clone)]
pub struct Endpoint {
    pub protocol: Protocol,
    pub is_tls: bool,
    /// An IPv6 address has its brackets.
    pub host: String,
    pub port: u16,
    /// What a reverse proxy wants before `/api`.
    pub prefix: String,
}

impl Endpoint {
    /// No error repeats `url`, which may hold a password.
    pub fn parse(url: &str, protocol: Protocol, flag: &str) -> Result<Self> {
        if url.contains('@') {
            return Err(Kind::Usage
                .because(format_args!("{flag} must not hold a user or a password"))
                .with_advice("they have flags of their own; see --help"));
        }
        Self::read(url, protocol).ok_or_else(|| {
            let [(plain, _), (tls, _)] = protocol.schemes();
            let form = format!("{plain}://HOST:PORT or {tls}://HOST:PORT");
            Kind::Usage.because(format_args!("{flag} must have the form {form}"))
        })
    }

    fn read(url: &str, protocol: Protocol) -> Option<Self> {
        let uri = url.parse::<Uri>().ok().filter(|uri| uri.query().is_none())?;
        let schemes = protocol.schemes();
        let chosen = schemes.iter().position(|(name, _)| uri.scheme_str() == Some(name))?;
        let host = uri.host().filter(|host| !host.is_empty())?;
        let port = match uri.authority()?.as_str()[host.len()..].strip_prefix(':') {
            Some(digits) => digits.parse().ok()?,
            None => schemes[chosen].1,
        };
        let prefix = uri.path().trim_end_matches('/').to_owned();
        (protocol == Protocol::Http || prefix.is_empty()).then(|| Self {
            protocol,
            is_tls: chosen == 1,
            host: host.to_owned(),
            port,
            prefix,
        })
    }

    pub fn unreachable(&self, cause: impl fmt::Display) -> Failure {
        Kind::Unreachable.because(format_args!("cannot reach {self}: {cause}"))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (scheme, _) = self.protocol.schemes()[usize::from(self.is_tls)];
        write!(f, "{scheme}://{}:{}{}", self.host, self.port, self.prefix)
    }
}

/// All that it takes to talk to one broker.
#[derive(Clone)]
pub struct Broker {
    pub http: Endpoint,
    pub login: Option<Login>,
    pub ca_file: Option<PathBuf>,
    pub timeout: Option<Duration>,
}

impl Broker {
    pub fn connect_timeout(&self) -> Duration {
        self.timeout.unwrap_or(CONNECT_TIMEOUT)
    }

    pub fn answer_timeout(&self) -> Duration {
        self.timeout.unwrap_or(ANSWER_TIMEOUT)
    }

    /// The certificates to trust at `endpoint`: none without TLS.
    pub fn roots(&self, endpoint: &Endpoint) -> Result<Vec<CertificateDer<'static>>> {
        let path = match &self.ca_file {
            _ if !endpoint.is_tls => return Ok(Vec::new()),
            None => return Ok(rustls_native_certs::load_native_certs().certs),
            Some(path) => path,
        };
        let unusable = |cause: &dyn fmt::Display| {
            Kind::Usage.because(format_args!("cannot use the CA file {path:?}: {cause}"))
        };
        let roots = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
        let roots: Vec<_> = roots.map_err(|cause| unusable(&cause))?;
        if roots.is_empty() { Err(unusable(&"it holds no PEM certificate")) } else { Ok(roots) }
    }
}
