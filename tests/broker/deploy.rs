//! The files in deploy/ agree with the broker.

use std::collections::BTreeSet;

use crate::support::encode::to_queue;
use crate::support::*;

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("leveret_") || word.starts_with("process_")).collect()
}

#[test]
fn every_metric_that_the_alerts_and_the_dashboard_use_is_served() {
    let broker = Broker::start();
    let mut wire = Wire::open(&broker);
    wire.declare("q");
    wire.fill(to_queue("q"), 0..1);
    let page = Http::guest(&broker).get("/metrics");
    let samples = page.as_str().unwrap().lines().filter(|line| !line.starts_with('#'));
    let served: BTreeSet<_> = samples.filter_map(|line| line.split(['{', ' ']).next()).collect();
    for text in [
        include_str!("../../deploy/monitoring/alerts.yml"),
        include_str!("../../deploy/monitoring/grafana.json"),
    ] {
        let used = metric_names(text);
        assert!(used.len() > 10);
        assert_eq!(&used - &served, BTreeSet::new());
    }
}

#[test]
fn the_packaged_settings_are_valid_with_every_example_switched_on() {
    let examples = include_str!("../../deploy/leveret.toml").lines();
    let lines =
        examples.map(|line| if line.starts_with("# ") { "" } else { line.trim_matches('#') });
    let home = tempfile::TempDir::new().unwrap();
    std::fs::write(home.path().join("all.toml"), lines.collect::<Vec<_>>().join("\n")).unwrap();
    // It gets as far as reading the certificate, which is before it listens.
    let core = leveret::host::usable_cores().unwrap().allowed[0].to_string();
    let mut command = leveret(home.path());
    command.args(["--config", "all.toml", "--cores", &core, "--tls-cert", "absent.pem"]);
    failure(&mut command, 1, &["absent.pem", "cannot be read"]);
}
