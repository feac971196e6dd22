//! The broker's certificate, its renewal, and clients' certificates.

use std::fs;
use std::io::{self, Read, Write};
use std::net::SocketAddr;

use rustls::pki_types::CertificateDer;
use rustls::version::{TLS12, TLS13};
use tempfile::TempDir;

use super::secured::*;
use crate::support::encode::*;
use crate::support::*;

fn shown_at(secured: &Secured, address: SocketAddr) -> CertificateDer<'static> {
    let mut stream = secured.dial(address);
    stream.conn.complete_io(&mut stream.sock).unwrap();
    stream.conn.peer_certificates().unwrap()[0].clone()
}

/// For each version, whether AMQP answers a client with this certificate, or else the alert.
fn greetings(secured: &Secured, identity: Option<&Identity>) -> [Result<(), String>; 2] {
    [&TLS12, &TLS13].map(|version| {
        let mut config = secured.authority.client(version, identity);
        // The certificate then spans many records.
        config.max_fragment_size = Some(64);
        let mut stream = secure(&Wire::dial(secured.amqps), config);
        let greeted = stream.write_all(PROTOCOL_HEADER).and_then(|()| stream.read_exact(&mut [0]));
        greeted.map_err(|error: io::Error| error.to_string())
    })
}

#[track_caller]
fn expect_alert(secured: &Secured, identity: Option<&Identity>, alert: &str) {
    let refusal = Err(format!("received fatal alert: {alert}"));
    assert_eq!(greetings(secured, identity), [refusal.clone(), refusal]);
}

#[test]
fn a_client_certificate_is_required_once_there_is_an_authority() {
    let secured = Secured::with(&["--tls-client-ca", "ca.pem"]);
    assert_eq!(greetings(&secured, Some(&secured.authority.issue("app"))), [Ok(()), Ok(())]);
    expect_alert(&secured, None, "CertificateRequired");
    expect_alert(&secured, Some(&Authority::new("other").issue("app")), "UnknownCA");
    expect_alert(&secured, Some(&secured.authority.issue_until("app", 2001)), "CertificateExpired");
}

#[test]
fn an_optional_certificate_must_still_be_good() {
    let secured = Secured::with(&["--tls-client-ca", "ca.pem", "--tls-client-cert", "optional"]);
    assert_eq!(greetings(&secured, None), [Ok(()), Ok(())]);
    expect_alert(&secured, Some(&Authority::new("other").issue("app")), "UnknownCA");
}

#[test]
fn changed_files_reach_new_connections_and_leave_open_ones_alone() {
    let secured = Secured::with(&["--tls-client-ca", "ca.pem", "--tls-client-cert", "optional"]);
    let mut old = secured.wire();
    let renewed = secured.authority.issue("second");
    renewed.install(secured.broker.home());
    eventually(|| shown_at(&secured, secured.amqps), renewed.der());
    assert_eq!(shown_at(&secured, secured.https), renewed.der());

    let other = Authority::new("other");
    fs::write(secured.broker.home().join("ca.pem"), other.pem()).unwrap();
    eventually(|| greetings(&secured, Some(&other.issue("app"))), [Ok(()), Ok(())]);
    expect_alert(&secured, Some(&secured.authority.issue("app")), "UnknownCA");
    old.sync();
}

#[test]
fn a_bad_renewal_keeps_the_old_certificate_and_says_why() {
    let mut secured = Secured::with(&[]);
    let (first, home) = (shown_at(&secured, secured.amqps), secured.broker.home().to_owned());
    let renewed = secured.authority.issue("second");
    let expect_kept = |secured: &mut Secured, why| {
        secured.broker.process.signal(libc::SIGHUP);
        await_log(&secured.broker, why);
        assert_eq!(shown_at(secured, secured.amqps), first);
    };
    fs::write(home.join("cert.pem"), &renewed.certificate).unwrap();
    expect_kept(&mut secured, "is not the key of the first certificate");
    fs::remove_file(home.join("key.pem")).unwrap();
    expect_kept(&mut secured, "cannot be read");
    secured.authority.issue_until("stale", 2001).install(&home);
    expect_kept(&mut secured, "expired at 2001-01-01");

    renewed.install(&home);
    eventually(|| shown_at(&secured, secured.amqps), renewed.der());
}

#[test]
fn sighup_reloads_even_unchanged_files_and_never_stops_the_broker() {
    let Secured { broker, .. } = &mut Secured::with(&[]);
    broker.process.signal(libc::SIGHUP);
    eventually(|| broker.log().matches("loaded the TLS certificate").count(), 2);

    let mut plain = Broker::start();
    plain.process.signal(libc::SIGHUP);
    await_log(&plain, "SIGHUP");
    Wire::open(&plain).sync();
}

#[test]
fn a_wrong_file_stops_the_start_with_its_name_and_its_fault() {
    let (home, authority) = (TempDir::new().unwrap(), Authority::new("authority"));
    let own = authority.issue("broker");
    let section = |kind: &str| format!("-----BEGIN {kind}-----\nAAAA\n-----END {kind}-----\n");
    for (flag, text, fault) in [
        ("--tls-cert", own.key.clone(), "holds no certificate in PEM form"),
        ("--tls-cert", own.certificate[..200].into(), "cut short"),
        ("--tls-cert", own.certificate.clone() + &section("CERTIFICATE"), "in certificate 2"),
        ("--tls-key", own.certificate.clone(), "holds no private key"),
        ("--tls-key", authority.issue("other").key, "is not the key of the first certificate"),
        ("--tls-key", section("ENCRYPTED PRIVATE KEY"), "is encrypted"),
        ("--tls-key", section("PRIVATE KEY"), "holds no usable key"),
        ("--tls-client-ca", String::new(), "holds no certificate"),
    ] {
        own.install(home.path());
        fs::write(home.path().join("wrong.pem"), text).unwrap();
        let mut command = leveret(home.path());
        failure(command.args(TLS_FLAGS).args([flag, "wrong.pem"]), 1, &[flag, "wrong.pem", fault]);
    }
}

#[test]
fn a_setting_that_would_do_nothing_is_refused() {
    let home = TempDir::new().unwrap();
    for (flags, lack) in [
        ("--amqp-listen off", "--amqps-listen"),
        ("--amqps-listen 127.0.0.1:0 --tls-cert c", "--tls-cert and --tls-key"),
        ("--tls-cert c --tls-key k", "--amqps-listen or --https-listen"),
        ("--tls-client-ca c", "--amqps-listen"),
        ("--tls-client-cert required", "--tls-client-ca"),
        ("--tls-client-name dns", "--tls-client-ca"),
        ("--proxy-protocol amqp", "--proxy-from"),
        ("--proxy-protocol https --proxy-from 127.0.0.1", "--https-listen"),
        ("--proxy-from 127.0.0.1", "--proxy-protocol"),
    ] {
        failure(leveret(home.path()).args(flags.split(' ')), 2, &[&format!("needs {lack}")]);
    }
}
