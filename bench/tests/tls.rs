//! The real binary against a broker behind TLS.

#[expect(dead_code, reason = "the relay's faults are for other tests")]
mod relay;

use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::{fs, thread};

use rcgen::{CertifiedKey, KeyPair};
use relay::{Fault, Relay};
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

fn identity() -> CertifiedKey<KeyPair> {
    rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap()
}

/// Returns a port whose connections reach `relay` once they are decrypted.
fn terminate_tls(relay: &Relay, identity: CertifiedKey<KeyPair>) -> u16 {
    #[expect(deprecated, reason = "it is the provider that the harness uses")]
    let provider = rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.into()], identity.signing_key.into());
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (port, relay_port) = (listener.local_addr().unwrap().port(), relay.port);
    let serve = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((outer, _)) = listener.accept().await {
            outer.set_nodelay(true).unwrap();
            let handshake = acceptor.accept(outer);
            tokio::spawn(async move {
                let mut outer = handshake.await?;
                let mut inner = TcpStream::connect(("127.0.0.1", relay_port)).await?;
                inner.set_nodelay(true)?;
                tokio::io::copy_bidirectional(&mut outer, &mut inner).await
            });
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    thread::spawn(move || runtime.block_on(serve));
    port
}

#[test]
fn only_a_broker_that_the_authority_vouches_for_is_measured() {
    let (own, folder) = (identity(), tempfile::tempdir().unwrap());
    fs::write(folder.path().join("own.pem"), own.cert.pem()).unwrap();
    fs::write(folder.path().join("other.pem"), identity().cert.pem()).unwrap();
    let port = terminate_tls(&Relay::start(Fault::None), own);
    for (arguments, code, words) in [
        ("--ca own.pem --count 5000", 0, "messages/s"),
        ("--ca own.pem --count 200 --size 100000", 0, "messages/s"),
        ("--ca other.pem", 1, "invalid peer certificate"),
        ("--ca absent.pem", 1, "cannot read --ca"),
    ] {
        let output = Command::new(env!("CARGO_BIN_EXE_leveret-bench"))
            .args(["--repeats", "1", "--broker", &format!("amqps://127.0.0.1:{port}")])
            .args(arguments.split(' '))
            .current_dir(folder.path())
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(code) && text.contains(words), "{arguments}: {text}");
    }
}
