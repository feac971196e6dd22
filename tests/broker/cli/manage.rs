//! Each subcommand that manages the broker, with its effect.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use amq_protocol::protocol::basic;
use serde_json::json;

use super::*;
use crate::support::encode::{requeue, to_exchange, to_queue};

#[test]
fn status_health_and_whoami_describe_the_broker() {
    let mut broker = Broker::start();
    run(&broker, &["queues declare q", "publish -q q body"]);
    let status = rows(&broker, "status");
    let listener = format!("Listener amqp on 127.0.0.1, port {}", broker.amqp.port());
    for line in ["Queues 1", "Ready 1", &listener] {
        assert!(status.iter().any(|it| it == line), "no {line:?} in {status:?}");
    }
    assert_eq!(json(&broker, "node")["disk_free_alarm"], false);
    assert_eq!(rows(&broker, "whoami"), ["guest (administrator)"]);
    for check in ["health", "health alarms", "health aliveness"] {
        assert_eq!(rows(&broker, check), ["ok"]);
    }
    as_user(&mut cli(&broker, "health"), "nobody", "wrong").ok();

    broker.stop();
    broker.restart(&["--disk-free-min", "1000000GB"]);
    poll("the alarm", || {
        Outcome::of(&mut cli(&broker, "health alarms"), b"").status.filter(|it| *it == 7)
    });
    let failed = cli(&broker, "health alarms --json").exits(7, "the check failed");
    assert_eq!(failed.json()["status"], "failed");
}

#[test]
fn a_queue_is_declared_listed_purged_moved_and_deleted() {
    let broker = Broker::start();
    run(
        &broker,
        &["queues declare q --arg x-max-length=9", "queues declare t --transient --auto-delete"],
    );
    let queue = json(&broker, "queues show q");
    assert_eq!((&queue["durable"], &queue["arguments"]["x-max-length"]), (&json!(true), &json!(9)));
    assert!(rows(&broker, "queues show t").contains(&"auto_delete yes".to_owned()));
    cli(&broker, "queues declare q").exits(6, "x-max-length");

    let mut wire = Wire::open(&broker);
    wire.fill(to_queue("q"), 0..3);
    let table = rows(&broker, "queues");
    assert!(
        table[0].starts_with("VHOST NAME READY") && table[1].starts_with("/ q 3 0 0"),
        "{table:?}"
    );
    for shard in [3, 1] {
        run(&broker, &[&format!("queues set-shard q {shard}")]);
        assert_eq!(json(&broker, "queues show q")["shard"], shard);
    }
    assert_eq!(column(&broker, "shards", "messages"), json!([0, 3, 0, 0]));

    cli(&broker, "queues delete q --if-empty").exits(6, "not empty");
    run(&broker, &["queues purge q"]);
    assert_eq!(wire.depth("q"), 0);
    run(&broker, &["queues delete q --if-empty --if-unused"]);
    assert_eq!(column(&broker, "queues list", "name"), json!(["t"]));
    cli(&broker, "queues show q").exits(3, "no queue 'q' in vhost '/'");
    cli(&broker, "queues browse q").exits(3, "no queue 'q' in vhost '/'");
}

#[test]
fn a_long_list_comes_whole_and_can_be_narrowed() {
    let broker = Broker::start();
    let names: Vec<_> = (0..1203).map(|number| format!("q{number:04}")).collect();
    let queues: Vec<_> =
        names.iter().map(|it| json!({"vhost": "/", "name": it, "durable": true})).collect();
    Http::guest(&broker).ok("POST", "/api/definitions", json!({"queues": queues}));
    assert_eq!(column(&broker, "queues", "name"), json!(names));
    assert_eq!(rows(&broker, "queues --columns name --limit 502")[1..], names[..502]);
    let last = column(&broker, "queues list --filter Q110 --sort name --reverse --limit 2", "name");
    assert_eq!(last, json!(["q1109", "q1108"]));
    assert_eq!(column(&broker, "bindings --filter Q0007", "destination"), json!(["q0007"]));
    assert_eq!(cli(&broker, "queues --filter none").exits(0, "No queues.").text(), "");
    assert_eq!(json(&broker, "queues --filter none"), json!([]));

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let closed = cli(&broker, "queues").stdout(writer).output().unwrap();
    assert_eq!((closed.status.code(), closed.stderr), (Some(0), vec![]));
}

#[test]
fn messages_are_browsed_searched_got_moved_and_replayed() {
    let broker = Broker::start();
    let dying = "--arg x-dead-letter-exchange= --arg x-dead-letter-routing-key=dead";
    run(
        &broker,
        &[&format!("queues declare q {dying}"), "queues declare dead", "queues declare other"],
    );
    let mut wire = Wire::open(&broker);
    wire.fill(to_queue("q"), 0..250);
    let bodies = |line: &str| column(&broker, line, "payload");
    assert_eq!(bodies("queues browse q --count 300").as_array().unwrap().len(), 250);
    assert_eq!(bodies("queues browse q --search 24 --count 3"), json!(["24", "124", "224"]));
    let ids = column(&broker, "queues browse q --count 2", "id");
    let second = ids[1].as_str().unwrap();
    assert_eq!(bodies(&format!("queues browse q --count 1 --after {second}")), json!(["2"]));

    assert_eq!(bodies("queues get q"), json!(["0"]));
    assert_eq!(rows(&broker, "queues get q --remove")[1], "\"\" q yes 1 B 0");
    assert_eq!(
        json(&broker, &format!("queues move q --to-queue other --ids {second}"))["moved"],
        1
    );
    run(&broker, &["queues move q --to-exchange '' --key other --search 24 --count 2"]);
    assert_eq!(wire.drain("other"), [1, 24, 124]);
    cli(&broker, "queues move q --to-exchange amq.direct --count 2")
        .exits(8, "2 messages had nowhere");

    run(&broker, &["queues purge q", "publish -q q 7"]);
    let got: basic::GetOk = wire.call(1, basic::Get { queue: "q".into(), no_ack: false });
    wire.send(1, basic::Reject { requeue: false, ..requeue(got.delivery_tag) });
    eventually(|| wire.depth("dead"), 1);
    assert_eq!(
        rows(&broker, "queues replay dead"),
        ["Moved 1 message from queue 'dead' in vhost '/'."]
    );
    assert_eq!((wire.drain("q"), wire.depth("dead")), (vec![7], 0));
}

#[test]
fn exchanges_and_bindings_route_as_the_tester_says() {
    let broker = Broker::start();
    run(
        &broker,
        &[
            "queues declare q",
            "exchanges declare events --type topic",
            "exchanges declare inner --type headers --internal",
            "bindings add events inner --to-exchange --key a/%.#",
            "bindings add inner q --arg size=1",
            "bindings add inner q --arg size=2",
        ],
    );
    assert_eq!(json(&broker, "exchanges show inner")["internal"], true);
    assert_eq!(json(&broker, "exchanges show ''")["name"], "");
    assert_eq!(column(&broker, "exchanges --filter events", "type"), json!(["topic"]));
    assert_eq!(rows(&broker, "route events a/%.b -H size=1")[0], "Reaches 'q'");
    let mut wire = Wire::open(&broker);
    run(
        &broker,
        &["publish -e events -k a/%.b -H size=1 5", "bindings delete inner q --arg size=1"],
    );
    assert_eq!(wire.drain("q"), [5]);

    let missed = cli(&broker, "route events a/%.b -H size=1").exits(6, "no queue").text();
    assert!(missed.contains("'inner' -> 'q'"), "{missed}");
    assert_eq!(json(&broker, "route events a/%.b -H size=2")["queues"][0]["name"], "q");
    cli(&broker, "bindings delete inner q --arg size=1").exits(3, "no binding");
    cli(&broker, "exchanges delete events --if-unused").exits(6, "in use");
    run(&broker, &["bindings delete events inner --to-exchange --key a/%.#"]);
    wire.fill(to_exchange("events", "a/%.b"), 0..1);
    assert_eq!(wire.depth("q"), 0);
    run(&broker, &["exchanges delete events --if-unused"]);
    cli(&broker, "exchanges show events").exits(3, "no exchange 'events'");
}

#[test]
fn connections_are_listed_with_their_channels_and_consumers_and_closed() {
    let broker = Broker::start();
    let mut wire = Wire::open(&broker);
    wire.declare("q");
    wire.prefetch(7);
    wire.consume("q");
    assert_eq!(column(&broker, "channels --vhost /", "consumer_count"), json!([1]));
    assert_eq!(column(&broker, "consumers", "prefetch_count"), json!([7]));
    let names = column(&broker, "connections --vhost /", "name");
    let name = names[0].as_str().unwrap();
    assert_eq!(cli(&broker, "connections show --json").arg(name).ok().json()["user"], "guest");
    cli(&broker, "connections close").arg(name).ok();
    assert_eq!(wire.expect_close().reply_code, 320);

    let mut wire = Wire::open(&broker);
    run(&broker, &["connections close-user guest"]);
    assert_eq!(wire.expect_close().reply_code, 320);
}

#[test]
fn a_protected_vhost_is_not_deleted() {
    let broker = Broker::start();
    run(&broker, &["vhosts add v", "vhosts protect v"]);
    cli(&broker, "vhosts delete v").exits(6, "protected");
    run(&broker, &["vhosts unprotect v", "vhosts delete v"]);
}

#[test]
fn a_vhost_has_limits_and_policies() {
    let broker = Broker::start();
    run(&broker, &["vhosts add v --description tests", "limits set max-queues 1 --vhost v"]);
    cli(&broker, "vhosts add v").exits(6, "already exists");
    assert_eq!(json(&broker, "vhosts show v")["description"], "tests");
    assert_eq!(rows(&broker, "limits")[1], "v - 1");
    run(&broker, &["--vhost v queues declare a"]);
    cli(&broker, "queues declare b --vhost v").exits(6, "limit");
    run(&broker, &["limits clear max-queues --vhost v", "queues declare b --vhost v"]);

    run(
        &broker,
        &["policies set p ^a max-length=0 overflow=reject-publish --priority -1 --vhost v"],
    );
    assert_eq!(rows(&broker, "policies")[1], "v p ^a all -1 max-length=0 overflow=reject-publish");
    assert_eq!(json(&broker, "policies show p --vhost v")["pattern"], "^a");
    cli(&broker, "publish -q a body --vhost v").exits(6, "full");
    run(&broker, &["operator-policies set cap ^b max-length=3 --apply-to queues --vhost v"]);
    assert_eq!(json(&broker, "queues show b --vhost v")["operator_policy"], "cap");
    assert_eq!(json(&broker, "operator-policies show cap --vhost v")["pattern"], "^b");
    run(&broker, &["operator-policies delete cap --vhost v"]);
    assert_eq!(json(&broker, "operator-policies"), json!([]));
    run(
        &broker,
        &["policies delete p --vhost v", "publish -q a body --vhost v", "vhosts delete v"],
    );
    assert_eq!(column(&broker, "vhosts", "name"), json!(["/"]));
    cli(&broker, "queues --vhost v").exits(3, "no vhost 'v'");
}

#[test]
fn users_get_passwords_tags_and_permissions() {
    let broker = Broker::start();
    let ann = |password: &str, line: &str, status| {
        as_user(&mut cli(&broker, line), "ann", password).exits(status, "").text()
    };
    Outcome::of(
        &mut cli(&broker, "users add ann --tags management --new-password-file -"),
        b"one\n",
    )
    .expect(0, "");
    cli(&broker, "users add ann --no-password").exits(6, "already exists");
    assert_eq!(ann("one", "whoami", 0), "ann (management)\n");
    cli(&broker, "users set-password ann").env("LEVERET_NEW_PASSWORD", "two").ok();
    ann("one", "whoami", 4);
    assert_eq!(ann("two", "whoami", 0), "ann (management)\n");
    run(
        &broker,
        &["users set-tags ann monitoring,policymaker", "users add certified --no-password"],
    );
    assert_eq!(ann("two", "whoami", 0), "ann (monitoring,policymaker)\n");
    cli(&broker, "users set-tags nobody management").exits(3, "no user 'nobody'");
    assert!(!cli(&broker, "users --json").ok().text().contains("\"password_hash\""));
    assert_eq!(json(&broker, "users show ann").get("password_hash"), None);

    ann("two", "queues declare ann.q", 4);
    run(&broker, &["permissions set ann --configure ^ann"]);
    assert_eq!(rows(&broker, "permissions --filter ann")[1], "/ ann ^ann \"\" \"\"");
    ann("two", "queues declare ann.q", 0);
    ann("two", "publish -q ann.q body", 4);
    run(&broker, &["permissions set ann --all", "bindings add amq.topic ann.q -k #"]);
    run(&broker, &["topic-permissions set ann amq.topic --write ^a --read ^b"]);
    assert_eq!(rows(&broker, "topic-permissions --vhost /")[1], "/ ann amq.topic ^a ^b");
    ann("two", "publish -e amq.topic -k b body", 4);
    run(&broker, &["topic-permissions clear ann"]);
    ann("two", "publish -e amq.topic -k b body", 0);
    run(&broker, &["user-limits set ann max-connections 0"]);
    assert_eq!(rows(&broker, "user-limits")[1], "ann 0 -");
    ann("two", "publish -q ann.q body", 4);
    run(&broker, &["user-limits clear ann max-connections"]);
    ann("two", "publish -q ann.q body", 0);
    run(&broker, &["permissions clear ann"]);
    ann("two", "publish -q ann.q body", 4);
    run(&broker, &["users delete ann"]);
    assert_eq!(column(&broker, "users", "name"), json!(["certified", "guest"]));
}

#[test]
fn definitions_go_through_a_private_file() {
    let (first, second) = (Broker::start(), Broker::start());
    add_user(&first, "ann", "secret", "management");
    run(&first, &["queues declare q"]);
    let (named, redirected) = (first.home().join("named"), first.home().join("redirected"));
    for path in [&named, &redirected] {
        fs::write(path, "x".repeat(100_000)).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o644)).unwrap();
    }
    assert_eq!(json(&first, "definitions export named")["users"], 2);
    let output = fs::File::create(&redirected).unwrap();
    assert!(cli(&first, "definitions export").stdout(output).status().unwrap().success());
    for path in [&named, &redirected] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        cli(&second, "definitions import").arg(path).ok();
    }
    as_user(&mut cli(&second, "whoami"), "ann", "secret").ok();
    assert_eq!(column(&second, "queues", "name"), json!(["q"]));

    let bad =
        json!({"exchanges": [{"vhost": "/", "name": "odd", "type": "unheard-of"}]}).to_string();
    Outcome::of(&mut cli(&second, "definitions import -"), bad.as_bytes()).expect(6, "unheard-of");
    Outcome::of(&mut cli(&second, "definitions import -"), b"{").expect(2, "line 1");
}

#[test]
fn files_from_a_windows_editor_are_read() {
    let broker = Broker::start();
    fs::write(broker.home().join("password"), "\u{feff}guest\r\n").unwrap();
    let file = "\u{feff}{\"vhosts\": [{\"name\": \"new\"}]}\r\n";
    let mut import = cli(&broker, "definitions import - --password-file password");
    Outcome::of(&mut import, file.as_bytes()).expect(0, "");
    assert_eq!(column(&broker, "vhosts", "name"), json!(["/", "new"]));
}

#[test]
fn a_deeply_nested_argument_stops_no_list_and_no_export() {
    let broker = Broker::start();
    let nested = "[".repeat(124) + &"]".repeat(124);
    let declare = format!("queues declare q --arg a={nested}");
    run(&broker, &[&declare, "queues --json", "definitions export all", "definitions import all"]);
}

#[test]
fn a_misspelt_tag_or_user_is_named() {
    let broker = Broker::start();
    cli(&broker, "users set-tags guest adminstrator").exits(2, "administrator");
    cli(&broker, "permissions set nobody --all").exits(3, "no such vhost or user");
    cli(&broker, "user-limits set nobody max-channels 1").exits(3, "no such user 'nobody'");
}

#[test]
fn the_key_that_json_reserves_stops_no_export() {
    let mut trial = Trial::start();
    trial.queue("q", [("$serde_json::private::RawValue", 5.into())]);
    run(&trial.broker, &["queues --json", "definitions export all", "queues delete q"]);
    run(&trial.broker, &["definitions import all", "queues show q"]);
}
