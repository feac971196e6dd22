//! Passwords, and the mechanisms that need none.

use std::net::TcpStream;

use amq_protocol::protocol::connection;
use rustls::version::TLS13;

use super::site::*;
use crate::amqp10::raw::Raw;
use crate::support::encode::*;
use crate::support::*;
use crate::transport::secured::{Secured, tunnel};

#[test]
fn a_password_works_in_all_three_interfaces_until_it_is_changed() {
    let mut site = Site::start();
    let outcomes = |site: &Site, password: &str| {
        let response = format!("\0ann\0{password}");
        [
            is_let_in(&site.broker, "ann", password),
            Raw::connect(&site.broker).log_in("PLAIN", response.as_bytes()) == 0_u8.into(),
            Http::user(&site.broker, "ann", password).call("GET", "/api/whoami", Null).0 == 200,
        ]
    };
    assert_eq!(
        [PASSWORD, "new", ""].map(|it| outcomes(&site, it)),
        [[true; 3], [false; 3], [false; 3]]
    );
    let mut open = site.wire("ann");
    site.put("users/ann", json!({"password": "new", "tags": "management"}));
    open.sync();
    assert_eq!([PASSWORD, "new"].map(|it| outcomes(&site, it)), [[false; 3], [true; 3]]);
    site.restart(&[]);
    assert_eq!([PASSWORD, "new"].map(|it| outcomes(&site, it)), [[false; 3], [true; 3]]);
}

#[test]
fn hashes_from_rabbitmq_and_from_another_leveret_work() {
    let site = Site::start();
    let ours = site.admin.get("/api/users/ann");
    for (hashing, hash, password) in [
        // RabbitMQ 4.2.5 made the first, and Python's hashlib the next two.
        (
            "rabbit_password_hashing_sha256",
            "iZlxBhrP06Smu5Aswa0ldLoG55VbhAr3Mea4M5J7TOj1ksT7",
            "pw",
        ),
        (
            "rabbit_password_hashing_sha512",
            "c2FsdO9vb2oDE9U+Xe0lDChrbTioQLo3z/gJQ/kH1HNEG0nOKs8qZdWoM+4WzryKnTspKDuOnvIBKnPsoFTnoiGd+vc=",
            "pw",
        ),
        ("rabbit_password_hashing_md5", "c2FsdJY+IjL6lWZkQ/Hun/zc7aA=", "pw"),
        ("leveret_password_hashing_argon2id", ours["password_hash"].as_str().unwrap(), PASSWORD),
    ] {
        site.put(
            "users/bob",
            json!({"password_hash": hash, "hashing_algorithm": hashing, "tags": []}),
        );
        assert_eq!(
            [password, "other", hash].map(|it| is_let_in(&site.broker, "bob", it)),
            [true, false, false]
        );
    }
}

#[test]
fn frames_behind_a_login_wait_for_its_verdict() {
    let site = Site::start();
    for (password, is_right) in [("wrong", false), (PASSWORD, true)] {
        let (mut wire, _) = Wire::greet(site.broker.amqp);
        let tune_ok = connection::TuneOk { channel_max: 0, frame_max: 0, heartbeat: 0 };
        wire.write(
            &[method(0, as_user("ann", password)), method(0, tune_ok), method(0, open("v"))]
                .concat(),
        );
        if is_right {
            wire.expect::<connection::Tune>(0);
            wire.expect::<connection::OpenOk>(0);
        } else {
            assert_eq!(wire.expect_close().reply_code, 403);
        }
    }
}

#[test]
fn a_storm_of_logins_and_guesses_lets_the_user_in_and_takes_little_memory() {
    let site = Site::start();
    let mut open = site.wire("ann");
    let before = heap_bytes(&site.broker);
    let begin = |login| {
        let (mut wire, _) = Wire::greet(site.broker.amqp);
        wire.send(0, login);
        wire
    };
    let _guesses: Vec<_> = (0..100).map(|n| begin(as_user("ann", &format!("guess {n}")))).collect();
    let users: Vec<_> = (0..200).map(|_| begin(as_user("ann", PASSWORD))).collect();
    open.sync();
    // One hash for each login at once would take 1.9 GiB.
    assert!(heap_bytes(&site.broker) < before + (300 << 20));
    users.into_iter().for_each(|mut wire| answer(&mut wire).unwrap());
}

#[test]
fn a_guesser_is_cut_off_and_no_other_address_or_user_is() {
    let mut site = Site::start();
    site.add_user("bob", "");
    site.broker.stop();
    site.broker.restart(&["--proxy-protocol", "amqp", "--proxy-from", "127.0.0.1/32"]);
    let begin = |from: &str, login| {
        let mut wire = Wire::dial(site.broker.amqp);
        wire.write(format!("PROXY TCP4 {from} 192.0.2.1 4000 5000\r\n").as_bytes());
        wire.write(PROTOCOL_HEADER);
        wire.expect::<connection::Start>(0);
        wire.send(0, login);
        wire
    };
    let mut guesses = (0..).map(|n| begin("192.0.2.7", as_user("ann", &format!("guess {n}"))));
    poll("the cut-off", || guesses.next().filter(|_| site.broker.log().contains("too many wrong")));
    answer(&mut begin("192.0.2.8", as_user("ann", PASSWORD))).unwrap();
    answer(&mut begin("192.0.2.7", as_user("bob", PASSWORD))).unwrap();
}

#[test]
fn the_broker_stops_while_logins_wait() {
    let mut site = Site::start();
    let mut wires: Vec<_> = (0..30).map(|_| Wire::greet(site.broker.amqp).0).collect();
    (0..).zip(&mut wires).for_each(|(n, wire)| wire.send(0, as_user("ann", &format!("guess {n}"))));
    wires.truncate(15);
    site.broker.stop();
}

#[test]
fn anonymous_is_offered_only_with_a_user_for_it() {
    let mut site = Site::start();
    for (flags, offered) in
        [(&[][..], "PLAIN AMQPLAIN"), (&["--anonymous-user", "ann"], "PLAIN AMQPLAIN ANONYMOUS")]
    {
        site.restart(flags);
        assert_eq!(Wire::greet(site.broker.amqp).1.mechanisms.to_string(), offered);
        let outcomes = [
            log_in(site.broker.amqp, start_ok("ANONYMOUS", b"")).is_ok(),
            Raw::connect(&site.broker).log_in("ANONYMOUS", b"") == 0_u8.into(),
        ];
        assert_eq!(outcomes, [!flags.is_empty(); 2]);
    }
    site.delete("users/ann");
    assert_refused(log_in(site.broker.amqp, start_ok("ANONYMOUS", b"")), "ACCESS_REFUSED");
}

#[test]
fn external_is_the_user_that_the_certificate_names() {
    let secured = Secured::with(&[
        "--tls-client-ca",
        "ca.pem",
        "--tls-client-cert",
        "optional",
        "--tls-client-name",
        "common-name",
    ]);
    Http::guest(&secured.broker).ok(
        "PUT",
        "/api/users/app",
        json!({"password_hash": "", "tags": ""}),
    );
    assert!(!is_let_in(&secured.broker, "app", ""));
    for (name, is_in) in [(Some("app"), true), (Some("nobody"), false), (None, false)] {
        let identity = name.map(|name| secured.authority.issue(name));
        let entrance =
            || tunnel(secured.amqps, secured.authority.client(&TLS13, identity.as_ref()));
        let offered = Wire::greet(entrance()).1.mechanisms.to_string();
        assert_eq!(offered.contains("EXTERNAL"), name.is_some());
        let mut raw = Raw { socket: TcpStream::connect(entrance()).unwrap(), next_incoming_id: 0 };
        assert_eq!(raw.log_in("EXTERNAL", b"\0guest\0guest") == 0_u8.into(), is_in);
        let login = log_in(entrance(), start_ok("EXTERNAL", b"\0guest\0guest"));
        assert_eq!(login.is_ok(), is_in);
        if let Ok(mut wire) = login {
            wire.send(0, connection::TuneOk { channel_max: 0, frame_max: 0, heartbeat: 0 });
            wire.send(0, open("/"));
            assert_refused(answer(&mut wire), "access to vhost '/' refused for user 'app'");
        }
    }
}
