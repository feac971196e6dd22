//! `migrate`, from one Leveret to another.

use amq_protocol::protocol::{basic, queue};
use serde_json::json;

use super::*;
use crate::support::encode::*;

struct Pair {
    old: Broker,
    new: Broker,
}

impl Pair {
    fn start() -> Self {
        Self::with(&[])
    }

    fn with(new_flags: &[&str]) -> Self {
        let flags = [&["--shards", "2"], new_flags].concat();
        Self { old: Broker::with(&flags[..2]), new: Broker::with(&flags) }
    }

    fn migrate(&self, flags: &str) -> Command {
        cli(&self.new, &format!("migrate http://{} {flags}", self.old.http))
    }

    /// Declares and fills a queue at the source.
    fn fill(&self, declaration: &str, count: u64) {
        run(&self.old, &[&format!("queues declare {declaration}")]);
        Wire::open(&self.old).fill(to_queue(declaration.split(' ').next().unwrap()), 0..count);
    }

    fn depths(&self, queue: &str) -> (u64, u64) {
        (Wire::open(&self.old).depth(queue), Wire::open(&self.new).depth(queue))
    }
}

fn short(text: &[u8]) -> Vec<u8> {
    [&[text.len() as u8], text].concat()
}

/// Every property, and headers that no client library would write back the same.
fn odd_properties() -> Vec<u8> {
    let mut fields: Vec<(&[u8], Vec<u8>)> = vec![
        (b"z", [&b"S"[..], &sized(b"\xff\xfe")].concat()),
        (b"\xc3\x28", b"V".to_vec()),
        (b"twice", b"t\x01".to_vec()),
        (b"twice", b"t\x07".to_vec()),
        (b"bytes", [&b"x"[..], &sized(b"\0\x01")].concat()),
        (b"CC", [&b"A"[..], &sized(&[&b"S"[..], &sized(b"copy")].concat())].concat()),
        (b"table", [&b"F"[..], &sized(b"\x01kb\x80")].concat()),
    ];
    let sizes = [1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 5, 8];
    let numbers = b"bBsuIilLfdDT".chunks(1).zip(sizes);
    fields.extend(numbers.map(|(letter, size)| (letter, [letter, &vec![0xff; size]].concat())));
    let headers: Vec<_> =
        fields.into_iter().flat_map(|(name, value)| [short(name), value]).collect();
    let texts = |texts: &[&[u8]]| texts.iter().flat_map(|text| short(text)).collect::<Vec<_>>();
    [
        vec![0xff, 0xfc],
        texts(&[b"a/b", b"\x80"]),
        sized(&headers.concat()),
        vec![2, 3],
        texts(&[b"\xff\x00", b"answers", b"86400000", b""]),
        u64::MAX.to_be_bytes().to_vec(),
        texts(&[b"kind", b"guest", b"app", b"cluster"]),
    ]
    .concat()
}

#[test]
fn definitions_are_copied_and_messages_move_only_on_request() {
    let pair = Pair::start();
    add_user(&pair.old, "ann", "secret", "management");
    pair.fill("q", 2500);
    run(
        &pair.old,
        &["vhosts add v", "permissions set ann --all --vhost v", "queues declare w --vhost v"],
    );
    run(
        &pair.old,
        &["policies set p ^w max-length=5 --vhost v", "bindings add amq.topic w -k # --vhost v"],
    );
    run(
        &pair.old,
        &["limits set max-queues 7 --vhost v", "publish -e amq.topic -k a body --vhost v"],
    );

    let planned = pair.migrate("--messages --dry-run --json").ok().json();
    assert_eq!(
        (&planned["messages"], &planned["definitions"]["queues"]),
        (&json!(2501), &json!(2))
    );
    assert_eq!(
        (json(&pair.new, "queues"), column(&pair.new, "users", "name")),
        (json!([]), json!(["guest"]))
    );

    pair.migrate("--vhost v").ok();
    assert_eq!(column(&pair.new, "queues", "name"), json!(["w"]));
    pair.migrate("--json").ok();
    assert_eq!(pair.depths("q"), (2500, 0));
    for list in ["users", "permissions", "policies", "limits", "bindings"] {
        assert_eq!(json(&pair.new, list), json(&pair.old, list), "{list}");
    }

    assert!(pair.migrate("--messages").ok().text().contains("Moved 2,501 messages"));
    assert_eq!(pair.migrate("--messages --json").ok().json()["messages"], 0);
    assert_eq!(pair.depths("q"), (0, 2500));
    assert_eq!(Wire::open(&pair.new).drain("q"), Vec::from_iter(0..2500));
    let mut consume = cli(&pair.new, "consume w -n 1 --vhost v");
    as_user(&mut consume, "ann", "secret").exits(5, "--amqp-url");
    let consumed = consume.env("LEVERET_AMQP_URL", format!("amqp://{}", pair.new.amqp)).ok();
    assert_eq!(consumed.text(), "body\n");
}

#[test]
fn a_message_arrives_exactly_and_is_not_routed_again() {
    let mut pair = Pair::start();
    run(&pair.old, &["queues declare q --arg x-max-priority=5", "queues declare copy"]);
    run(&pair.old, &["bindings add amq.direct q -k key", "bindings add amq.direct copy -k copy"]);
    let bodies = [noise(9 << 20), vec![], noise(70)];
    let mut wire = Wire::open(&pair.old);
    wire.fill(to_queue("q"), 0..1);
    wire.select_confirms(1);
    for body in &bodies {
        wire.write(&message(1, to_exchange("amq.direct", "key"), &odd_properties(), body));
    }
    wire.expect_confirms(1, 1..4);
    let got: basic::GetOk = wire.call(1, basic::Get { queue: "q".into(), no_ack: false });
    wire.send(1, requeue(got.delivery_tag));
    wire.close();

    // The messages' user-id is another user's, and this one has no permission in the vhost.
    add_user(&pair.new, "boss", "secret", "administrator");
    as_user(&mut pair.migrate("--messages"), "boss", "secret").ok();
    pair.new.kill();
    pair.new.restart(&[]);
    assert_eq!((pair.depths("q"), pair.depths("copy")), ((0, 4), (0, 3)));
    let mut wire = Wire::open(&pair.new);
    for (number, body) in bodies.iter().enumerate() {
        let arrived = wire.get("q");
        let basic::GetOk { exchange, routing_key, redelivered, .. } = arrived.method();
        assert_eq!((exchange.as_str(), routing_key.as_str()), ("amq.direct", "key"));
        assert!(redelivered || number > 0);
        assert_eq!(arrived.properties, odd_properties());
        assert!(arrived.body == *body);
    }
    assert_eq!(wire.drain("q"), [0]);
}

#[test]
fn what_the_target_has_no_room_for_stays_in_order_and_nothing_is_dropped() {
    let pair = Pair::with(&["--max-message-size", "1KiB"]);
    let queues = [
        ("head", "--arg x-max-length=8"),
        ("reject", "--arg x-max-length=8 --arg x-overflow=reject-publish"),
        ("bytes", "--arg x-max-length-bytes=8"),
    ];
    for (name, arguments) in queues {
        pair.fill(&format!("{name} {arguments}"), 8);
        run(&pair.new, &[&format!("queues declare {name} {arguments}")]);
        Wire::open(&pair.new).fill(to_queue(name), 9..10);
    }
    // Its consumer's end would delete it, with the messages that are left.
    pair.fill("large --auto-delete", 2);
    let mut old = Wire::open(&pair.old);
    old.fill_with(to_queue("large"), 2..3, PERSISTENT, 2000);
    old.fill(to_queue("large"), 3..4);

    let report = pair.migrate("--messages").exits(8, "stays at the source").text();
    assert!(report.contains("length limit") && report.contains("larger than"), "{report}");
    let mut new = Wire::open(&pair.new);
    for (name, _) in queues {
        assert_eq!(
            (new.drain(name), old.drain(name)),
            (vec![9, 0, 1, 2, 3, 4, 5, 6], vec![7]),
            "{name}"
        );
    }
    assert_eq!((new.drain("large"), old.drain("large")), (vec![0, 1], vec![2, 3]));
}

#[test]
fn what_is_in_use_or_out_of_reach_stays_and_is_named() {
    let pair = Pair::start();
    for name in ["busy", "free", "secret"] {
        pair.fill(name, 3);
    }
    run(
        &pair.old,
        &["vhosts add v", "queues declare q --vhost v", "permissions clear guest --vhost v"],
    );
    let mut client = Wire::open(&pair.old);
    client.call::<queue::DeclareOk>(1, queue::Declare { exclusive: true, ..durable_queue("own") });
    client.prefetch(1);
    client.consume("busy");
    add_user(&pair.old, "mover", "secret", "administrator");
    run(&pair.old, &["permissions set mover --configure .* --read ^(busy|free)$"]);

    let mut command = pair.migrate("--messages --json --from-user mover");
    let report = command.env("LEVERET_FROM_PASSWORD", "secret").exits(8, "").json();
    let reason = |at: usize| report["queues"][at]["reason"].as_str().unwrap_or("none");
    assert!(reason(0).contains("1 consumer") && reason(2).contains("ACCESS_REFUSED"), "{report}");
    assert!(report["left_behind"][0].as_str().unwrap().contains("vhost 'v'"), "{report}");
    assert!(report["notes"][0].as_str().unwrap().contains("1 exclusive queue"), "{report}");
    assert_eq!(["busy", "free", "secret"].map(|it| pair.depths(it)), [(2, 0), (0, 3), (3, 0)]);
    cli(&pair.new, "queues show own").exits(3, "");
}

#[test]
fn a_delayed_exchange_is_named_since_its_messages_stay() {
    let pair = Pair::start();
    run(
        &pair.old,
        &["exchanges declare later --type x-delayed-message --arg x-delayed-type=direct"],
    );
    assert!(pair.migrate("--messages").ok().text().contains("wait in exchange 'later'"));
}

#[test]
fn the_user_who_runs_it_is_replaced_last() {
    let pair = Pair::start();
    add_user(&pair.old, "boss", "old", "management");
    add_user(&pair.new, "boss", "new", "administrator");
    pair.fill("q", 3);
    let report = as_user(&mut pair.migrate("--messages"), "boss", "new").ok().text();
    assert!(report.contains("'boss', now has the source's password"), "{report}");
    assert_eq!(pair.depths("q"), (0, 3));
    assert_eq!(
        as_user(&mut cli(&pair.new, "whoami"), "boss", "old").ok().text(),
        "boss (management)\n"
    );
}

#[test]
fn nothing_moves_if_the_definitions_clash_or_the_brokers_are_one() {
    let pair = Pair::start();
    pair.fill("q", 3);
    run(&pair.old, &["queues declare other"]);
    run(&pair.new, &["queues declare q --arg x-max-priority=3"]);
    for flags in ["--messages", "--dry-run"] {
        pair.migrate(flags)
            .exits(6, "  - queue 'q' in vhost '/': inequivalent arg 'x-max-priority'");
    }
    cli(&pair.new, &format!("migrate http://{}/", pair.new.http)).exits(2, "the same broker");
    pair.migrate(&format!("--messages --from-amqp-url amqp://{}", pair.new.amqp))
        .exits(2, "is the target");
    assert_eq!(pair.depths("q"), (3, 0));
    pair.migrate("--messages --skip-definitions").ok();
    assert_eq!((pair.depths("q"), column(&pair.new, "queues", "name")), ((0, 3), json!(["q"])));
}

#[test]
fn a_run_that_is_cut_short_loses_nothing_and_the_next_goes_on() {
    const COUNT: u64 = 30_000;
    let mut pair = Pair::start();
    pair.fill("q", COUNT);
    run(&pair.new, &["queues declare q"]);
    let under_way = |pair: &Pair| {
        let mut wire = Wire::open(&pair.new);
        let before = wire.depth("q");
        let process = Process::spawn(pair.migrate("--messages").stdout(Stdio::null()));
        poll("messages to arrive", || (wire.depth("q") > before).then_some(()));
        process
    };
    let mut process = under_way(&pair);
    process.signal(libc::SIGINT);
    assert_eq!(process.wait().code(), Some(130));
    let (left, moved) = pair.depths("q");
    assert_eq!(left + moved, COUNT);

    let mut process = under_way(&pair);
    pair.new.kill();
    assert_eq!(process.wait().code(), Some(5));
    pair.new.restart(&[]);
    pair.migrate("--messages").ok();

    let (left, moved) = pair.depths("q");
    assert!(left == 0 && moved <= COUNT + 1000, "{left} left, and {moved} moved");
    let arrived = cli(&pair.new, &format!("consume q -n {moved}")).ok().text();
    let mut next = 0;
    for number in arrived.lines().map(|line| line.parse::<u64>().unwrap()) {
        assert!(number <= next, "{number} came before {next}");
        next += u64::from(number == next);
    }
    assert_eq!(next, COUNT);
}

#[test]
fn only_an_administrator_restores_and_only_whole_records() {
    let broker = Broker::start();
    add_user(&broker, "ann", "secret", "monitoring,policymaker");
    run(&broker, &["permissions set ann --all", "queues declare q"]);
    let (ann, guest) = (Http::user(&broker, "ann", "secret"), Http::guest(&broker));
    let restore = |http: &Http, body| http.call("POST", "/api/queues/%2F/q/restore", body).0;
    assert_eq!(ann.call("GET", "/api/instance", Value::Null).0, 401);
    assert_eq!((restore(&ann, Value::Null), restore(&guest, Value::Null)), (401, 200));
    assert_eq!(restore(&guest, json!("not a record")), 400);
    assert_eq!(Wire::open(&broker).depth("q"), 0);
}
