//! Flags, variables and the settings file.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

fn help() -> String {
    let output = leveret(TempDir::new().unwrap().path()).arg("--help").output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_default_addresses_are_on_loopback() {
    let help = help();
    for (flag, default) in [("--amqp-listen", ":5672]"), ("--http-listen", ":15672]")] {
        let (_, rest) = help.split_once(flag).unwrap();
        let (_, rest) = rest.split_once("[default: 127.0.0.1").unwrap();
        assert!(rest.starts_with(default), "{help}");
    }
}

#[test]
fn every_flag_has_a_variable_and_is_in_the_manual() {
    let (help, manual) = (help(), include_str!("../../docs/settings.md"));
    let indented = help.lines().filter(|line| line.starts_with(' '));
    let flags: Vec<_> = indented.filter_map(|line| line.trim().strip_prefix("--")).collect();
    assert!(flags.len() > 10, "{help}");
    for flag in flags.iter().filter_map(|line| line.split(' ').next()) {
        let variable = format!("LEVERET_{}=", flag.replace('-', "_").to_uppercase());
        assert!(help.contains(&variable), "{flag}");
        assert!(manual.contains(&format!("--{flag} ")), "{flag}");
    }
}

#[test]
fn data_goes_to_the_users_data_folder_unless_told_otherwise() {
    let broker = Broker::start();
    let folder = broker.home().join(".local/share/leveret");
    assert_eq!(broker.ready["data_dir"], format!("{folder:?}"));
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);

    let broker = Broker::with(&["--data-dir", "some/where"]);
    assert!(broker.home().join("some/where").is_dir());
    assert!(!broker.home().join(".local").exists());
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let shards = |variables: &[(&str, &str)], flags: &[&str]| {
        let broker = Broker::custom(|command, home| {
            fs::write(home.join("leveret.toml"), "shards = 3").unwrap();
            command.envs(variables.iter().copied()).args(flags)
        });
        broker.ready["shards"].clone()
    };
    let variables = [("LEVERET_CONFIG", "leveret.toml"), ("LEVERET_SHARDS", "5")];
    assert_eq!(shards(&[], &["--config", "leveret.toml"]), json!(3));
    assert_eq!(shards(&variables[..1], &[]), json!(3));
    assert_eq!(shards(&variables, &[]), json!(5));
    assert_eq!(shards(&variables, &["--shards", "6"]), json!(6));
}

#[test]
fn the_file_takes_every_kind_of_value_as_windows_saves_it() {
    let core = core_affinity::get_core_ids().unwrap()[0].id;
    let file = format!(
        "\u{feff}# Settings\r\nshards = 2\r\ncores = [{core}]\r\ndata_dir = 'two words'\r\n\
         vhosts = ['/', 'b']\r\nmemory_budget = '1.5 GiB'\r\nmax_message_size = 1_000_000\r\n\
         heartbeat = 0\r\nhandshake_timeout = '1m 30s'\r\nmove_connections = false\r\n\
         log_level = 'INFO'\r\n"
    );
    let broker = Broker::custom(|command, home| {
        fs::write(home.join("leveret.toml"), file).unwrap();
        command.args(["--config", "leveret.toml"])
    });
    assert_eq!(broker.ready["cores"], format!("[{core}, {core}]"));
    assert!(broker.home().join("two words").is_dir());
}

#[test]
fn a_bad_flag_is_named_in_one_line() {
    let home = TempDir::new().unwrap();
    for (flag, value, advice) in [
        ("--shards", "0", "from 1 to 256"),
        ("--shards", "257", "from 1 to 256"),
        ("--shard", "2", "--shards"),
        ("--amqp-listen", "5672", "127.0.0.1:5672"),
        ("--cores", "3-1", "0-3,8"),
        ("--cores", "99999", "may only use"),
        ("--vhosts", "a,,b", "1 to 255 bytes"),
        ("--memory-budget", "lots", "512MiB"),
        ("--memory-budget", "512", "1MiB or more"),
        ("--max-message-size", "129MiB", "128MiB"),
        ("--heartbeat", "1500ms", "whole seconds"),
        ("--handshake-timeout", "10", "unit"),
        ("--handshake-timeout", "0", "above 0"),
        ("--move-connections", "maybe", "true, false"),
        ("--log-format", "xml", "text, json"),
    ] {
        failure(leveret(home.path()).args([flag, value]), 2, &[flag, advice]);
    }
}

#[test]
fn a_bad_variable_is_named_in_one_line() {
    let home = TempDir::new().unwrap();
    failure(leveret(home.path()).env("LEVERET_SHARDS", "a\nb"), 2, &["LEVERET_SHARDS", "1 to 256"]);
}

#[test]
fn a_bad_file_is_named_in_one_line() {
    let home = TempDir::new().unwrap();
    let mut command = leveret(home.path());
    command.args(["--config", "leveret.toml"]);
    failure(&mut command, 2, &["leveret.toml", "No such file"]);
    for (line, cause) in [
        ("shard = 2", "unknown key \"shard\""),
        ("[amqp]", "unknown key \"amqp\""),
        ("config = 'other.toml'", "unknown key \"config\""),
        ("shards = 0", "from 1 to 256"),
        ("shards = [1, 2]", "not array"),
        ("vhosts = []", "vhosts"),
        ("memory_budget = 2GiB", "not valid TOML"),
        ("heartbeat = '1s'", "duplicate key"),
    ] {
        fs::write(home.path().join("leveret.toml"), format!("heartbeat = '5s'\n{line}\n")).unwrap();
        failure(&mut command, 2, &["leveret.toml", "line 2", cause]);
    }
}
