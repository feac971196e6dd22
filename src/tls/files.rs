//! Turns PEM files into rustls's configurations. No error repeats what a file holds.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds as date;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, cipher_suite};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig};
use x509_parser::parse_x509_certificate;
use x509_parser::time::ASN1Time;

use super::facts::distinguished_name;
use crate::settings::{ClientDemand, TlsSettings};

const CERTIFICATE: &str = "--tls-cert";
const KEY: &str = "--tls-key";
const CLIENT_CA: &str = "--tls-client-ca";
/// A system's whole bundle of authorities takes about 200 KiB.
const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{flag} {path:?} {problem}")]
pub struct TlsError {
    flag: &'static str,
    path: PathBuf,
    problem: String,
}

fn fault(flag: &'static str, path: &Path, problem: impl Into<String>) -> TlsError {
    TlsError { flag, path: path.to_owned(), problem: problem.into() }
}

/// What the files held at one moment.
#[derive(PartialEq)]
pub struct Files {
    certificate: Vec<u8>,
    key: Vec<u8>,
    client_ca: Option<Vec<u8>>,
}

pub struct Credentials {
    pub amqp: Arc<ServerConfig>,
    /// Asks for no client certificate, which would make a browser prompt for one.
    pub http: Arc<ServerConfig>,
    pub expires: SystemTime,
    begins: SystemTime,
    subject: String,
    pub(super) files: Files,
}

impl Files {
    pub fn read(settings: &TlsSettings) -> Result<Self, TlsError> {
        Ok(Self {
            certificate: read(CERTIFICATE, &settings.certificate)?,
            key: read(KEY, &settings.key)?,
            client_ca: settings.client_ca.as_ref().map(|path| read(CLIENT_CA, path)).transpose()?,
        })
    }

    pub fn parse(self, settings: &TlsSettings) -> Result<Credentials, TlsError> {
        let provider = Arc::new(provider());
        let chain = certificates(CERTIFICATE, &settings.certificate, &self.certificate)?;
        let (_, own) = parse_x509_certificate(&chain[0]).expect("each one has been parsed");
        let subject = distinguished_name(own.subject());
        let [begins, expires] = [own.validity().not_before, own.validity().not_after].map(time);
        let identity = Arc::new(SingleCertAndKey::from(self.pair(chain, settings, &provider)?));
        let config = |verifier| {
            let mut config = ServerConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()
                .expect("there are suites for both versions")
                .with_client_cert_verifier(verifier)
                .with_cert_resolver(identity.clone());
            config.ignore_client_order = true;
            // Without resumption, each connection's certificate is checked anew.
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            Arc::new(config)
        };
        let amqp = config(self.verifier(settings, &provider)?);
        let http = config(WebPkiClientVerifier::no_client_auth());
        Ok(Credentials { amqp, http, expires, begins, subject, files: self })
    }

    fn pair(
        &self,
        chain: Vec<CertificateDer<'static>>,
        settings: &TlsSettings,
        provider: &CryptoProvider,
    ) -> Result<CertifiedKey, TlsError> {
        let bad_key = |problem: &str| fault(KEY, &settings.key, problem);
        if String::from_utf8_lossy(&self.key).lines().any(|line| {
            line.contains("BEGIN ENCRYPTED PRIVATE KEY") || line.starts_with("Proc-Type:")
        }) {
            return Err(bad_key("is encrypted; remove its passphrase with `openssl pkey`"));
        }
        let key = PrivateKeyDer::from_pem_slice(&self.key).map_err(|error| match error {
            pem::Error::NoItemsFound => bad_key("holds no private key in PEM form"),
            _ => bad_key(DAMAGED),
        })?;
        let key = provider.key_provider.load_private_key(key).map_err(|_| {
            bad_key("holds no usable key; use RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
        })?;
        let pair = CertifiedKey::new(chain, key);
        pair.keys_match().map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => bad_key(&format!(
                "is not the key of the first certificate in {:?}",
                settings.certificate
            )),
            _ => fault(
                CERTIFICATE,
                &settings.certificate,
                format!("does not begin with a usable X.509 version 3 certificate ({error})"),
            ),
        })?;
        Ok(pair)
    }

    fn verifier(
        &self,
        settings: &TlsSettings,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
        let Some((path, text)) = settings.client_ca.as_ref().zip(self.client_ca.as_ref()) else {
            return Ok(WebPkiClientVerifier::no_client_auth());
        };
        let mut roots = RootCertStore::empty();
        for authority in certificates(CLIENT_CA, path, text)? {
            let unusable = |error| fault(CLIENT_CA, path, format!("is not usable: {error}"));
            roots.add(authority).map_err(unusable)?;
        }
        let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let builder = match settings.client_demand {
            ClientDemand::Required => builder,
            ClientDemand::Optional => builder.allow_unauthenticated(),
        };
        Ok(builder.build().expect("there is an authority, and no revocation list"))
    }
}

impl Credentials {
    pub fn check_dates(&self, settings: &TlsSettings) -> Result<(), TlsError> {
        let problem = match SystemTime::now() {
            now if now < self.begins => format!("is not valid until {}", date(self.begins)),
            now if now > self.expires => format!("expired at {}", date(self.expires)),
            _ => return Ok(()),
        };
        Err(fault(CERTIFICATE, &settings.certificate, problem))
    }

    pub(super) fn announce(&self) {
        let (subject, expires) = (&self.subject, date(self.expires));
        tracing::info!(?subject, %expires, "loaded the TLS certificate");
    }
}

/// AES-128-GCM is the quickest. But rustls ends a TLS 1.2 connection that has sent 2^24 records
/// with AES, as that version cannot change its keys, and a consumer gets there within hours.
pub fn provider() -> CryptoProvider {
    let cipher_suites = vec![
        cipher_suite::TLS13_AES_128_GCM_SHA256,
        cipher_suite::TLS13_AES_256_GCM_SHA384,
        cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        cipher_suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
        cipher_suite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
        cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
        cipher_suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
        cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
        cipher_suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
    ];
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, as docs/tls.md says")]
    CryptoProvider { cipher_suites, ..ring::default_provider() }
}

const DAMAGED: &str = "is damaged or cut short: it is not valid PEM";

fn read(flag: &'static str, path: &Path) -> Result<Vec<u8>, TlsError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| fault(flag, path, format!("cannot be read: {cause}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(fault(flag, path, format!("is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(bytes)
}

/// At least one, and each is well formed.
fn certificates(
    flag: &'static str,
    path: &Path,
    text: &[u8],
) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text).collect();
    let all = all.map_err(|_| fault(flag, path, DAMAGED))?;
    if all.is_empty() {
        return Err(fault(flag, path, "holds no certificate in PEM form"));
    }
    match all.iter().position(|it| parse_x509_certificate(it).is_err()) {
        Some(at) => Err(fault(flag, path, format!("is damaged in certificate {}", at + 1))),
        None => Ok(all),
    }
}

fn time(time: ASN1Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(time.timestamp().try_into().unwrap_or(0))
}
