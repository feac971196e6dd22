//! What holds for every subcommand: names, passwords, addresses and mistakes.

use std::fs;
use std::net::TcpListener;

use serde_json::json;

use super::*;
use crate::transport::secured::{Authority, Secured};

#[test]
fn names_stay_text_in_urls_and_on_the_terminal() {
    let broker = Broker::start();
    let mut names = [".", "..", "%2F", "a/b", "?x#y", "\x1b[2J\u{9b}", "contents", "é ü"];
    names.sort();
    run(&broker, &["vhosts add ../%"]);
    let queues =
        |verb: &str, name| cli(&broker, &format!("queues {verb} --vhost ../%")).arg(name).ok();
    for name in names {
        let said = queues("declare", name).text();
        assert!(!said.trim_end().contains(char::is_control), "{said:?}");
        queues("purge", name);
    }
    assert_eq!(column(&broker, "queues", "name"), json!(names));
    for line in ["queues", "queues --json", "definitions export"] {
        let output = cli(&broker, line).ok().text();
        assert!(!output.contains(['\x1b', '\u{9b}']), "{output:?}");
    }
    cli(&broker, "queues show \x1b[31m").exits(3, r"'\u{1b}[31m'");
    cli(&broker, "queues delete ''").exits(2, "not empty");
    cli(&broker, "queues --vhost ''").exits(2, "not empty");
    for name in names {
        queues("delete", name);
    }
    assert_eq!(json(&broker, "queues"), json!([]));
}

#[test]
fn a_password_comes_from_a_variable_a_file_or_standard_input_and_is_never_shown() {
    const SECRET: &str = "s3cret: é";
    let broker = Broker::start();
    add_user(&broker, "ann", SECRET, "management");
    fs::write(broker.home().join("password"), format!("{SECRET}\r\n")).unwrap();
    as_user(&mut cli(&broker, "whoami"), "ann", SECRET).ok();
    as_user(&mut cli(&broker, "whoami --password-file password"), "ann", "wrong").ok();
    let from_input =
        Outcome::of(&mut cli(&broker, "-u ann whoami --password-file -"), SECRET.as_bytes());
    assert_eq!(from_input.expect(0, "").text(), "ann (management)\n");
    cli(&broker, "whoami -u ann").exits(2, "LEVERET_PASSWORD");

    let in_url = format!("http://ann:s3cret@{}", broker.http);
    for (line, status) in [
        ("whoami --password s3cret", 2),
        ("whoami -ps3cret", 2),
        ("whoami --password-file s3cret", 2),
        ("users add bob s3cret", 2),
        ("users set-password ann s3cret", 2),
        (&format!("whoami --url {in_url}"), 2),
        (&format!("status {in_url}"), 2),
        (&format!("migrate {in_url}"), 2),
        ("whoami -u nobody", 4),
        ("publish -u nobody -q q body", 4),
        ("whoami --help", 0),
    ] {
        let password = if line.starts_with("users") { "guest" } else { "s3cret" };
        let outcome = cli(&broker, line).env("LEVERET_PASSWORD", password).exits(status, "");
        assert!(!(outcome.text() + &outcome.errors).contains("s3cret"), "{line}");
    }
    assert!(
        !cli(&broker, "whoami --help").env("LEVERET_URL", in_url).ok().text().contains("s3cret")
    );
    assert!(!broker.log().contains("s3cret"));
}

#[test]
fn neither_a_proxy_nor_the_brokers_settings_affect_a_client() {
    let broker = Broker::start();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let mut command = cli(&broker, "whoami");
    command.envs(["ALL_PROXY", "HTTP_PROXY", "http_proxy"].map(|name| (name, &url)));
    command.env("LEVERET_SHARDS", "many").env("LEVERET_CONFIG", "missing").env_remove("HOME").ok();
    proxy.set_nonblocking(true).unwrap();
    assert!(proxy.accept().is_err());

    cli(&broker, "--shards 2 whoami").exits(2, "none of the broker's settings");
    Broker::custom(|command, _| command.env("LEVERET_URL", "none").env("LEVERET_VHOST", ""));
}

#[test]
fn tls_needs_a_trusted_certificate() {
    let Secured { https, amqps, broker, .. } = Secured::with(&[]);
    fs::write(broker.home().join("other.pem"), Authority::new("other").pem()).unwrap();
    let secure = |line: &str| cli(&broker, &format!("{line} --url https://{https}"));
    secure("queues declare q --ca-file ca.pem").ok();
    secure("publish -q q body --ca-file ca.pem").ok();
    secure("status --ca-file other.pem").exits(5, "certificate");
    secure("status --ca-file key.pem").exits(2, "no PEM certificate");
    secure(&format!("consume q --ca-file other.pem --amqp-url amqps://{amqps}"))
        .exits(5, "certificate");

    let mut consume = secure("consume q");
    let _consumer = Process::spawn(consume.env("SSL_CERT_FILE", "ca.pem").stdout(Stdio::null()));
    eventually(|| column(&broker, "connections", "ssl"), json!([true]));
}

#[test]
fn a_broker_that_does_not_answer_is_named() {
    let mut broker = Broker::start();
    cli(&broker, &format!("status --url http://{}", broker.amqp)).exits(5, "cannot reach");
    cli(&broker, &format!("consume q --amqp-url amqp://{}", broker.http))
        .args(["--timeout", "1s"])
        .exits(5, "");
    cli(&broker, &format!("status --url {}", broker.http)).exits(2, "http://HOST:PORT");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    cli(&broker, &format!("status --url http://{address} --timeout 100ms")).exits(5, "timeout");
    cli(&broker, &format!("consume q --amqp-url amqp://{address} --timeout 100ms"))
        .exits(5, "in time");
    broker.stop();
}

#[test]
fn every_subcommand_is_in_the_manual_and_the_completions() {
    let (broker, manual) = (Broker::start(), include_str!("../../../docs/cli.md"));
    let subcommands = |line: &str| -> Vec<String> {
        let help = cli(&broker, line).ok().text();
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = listed.map_while(|line| line.split_whitespace().next());
        names.filter(|name| !["help", "list"].contains(name)).map(str::to_owned).collect()
    };
    let scripts = ["bash", "zsh", "fish"].map(|it| cli(&broker, "completions").arg(it).ok().text());
    let groups = subcommands("--help");
    assert!(groups.len() > 20, "{groups:?}");
    for group in groups {
        let verbs = subcommands(&format!("help {group}"));
        for name in verbs.iter().map(|verb| format!("`{group} {verb}")).chain([format!("`{group}")])
        {
            assert!(manual.contains(&name), "{name}");
        }
        assert!(
            scripts.iter().all(|it| verbs.iter().chain([&group]).all(|name| it.contains(name)))
        );
    }
    assert!(scripts.iter().all(|script| script.contains("password-file")));
}
