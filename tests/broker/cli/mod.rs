//! The client subcommands: the real binary against the real broker.

mod manage;
mod messages;
mod migrate;
mod usage;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::*;

/// A client of `broker`. `line` is split at spaces, and `''` in it is an empty argument.
fn cli(broker: &Broker, line: &str) -> Command {
    let mut command = leveret(broker.home());
    command.env("LEVERET_URL", format!("http://{}", broker.http));
    command.args(line.split(' ').map(|word| if word == "''" { "" } else { word }));
    command
}

struct Outcome {
    status: Option<i32>,
    output: Vec<u8>,
    errors: String,
}

impl Outcome {
    fn of(command: &mut Command, input: &[u8]) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        // One that fails early reads nothing.
        let _ = child.stdin.take().unwrap().write_all(input);
        let ended = child.wait_with_output().unwrap();
        let errors = String::from_utf8(ended.stderr).unwrap();
        Self { status: ended.status.code(), output: ended.stdout, errors }
    }

    fn text(&self) -> String {
        String::from_utf8(self.output.clone()).unwrap()
    }

    fn json(&self) -> Value {
        serde_json::from_slice(&self.output).unwrap()
    }

    /// It ended with `status`, and its errors hold `words`.
    #[track_caller]
    fn expect(self, status: i32, words: &str) -> Self {
        let output = String::from_utf8_lossy(&self.output);
        assert_eq!(self.status, Some(status), "{output}{}", self.errors);
        assert!(self.errors.contains(words), "no {words:?} in {}", self.errors);
        self
    }
}

trait Run {
    #[track_caller]
    fn exits(&mut self, status: i32, words: &str) -> Outcome;

    #[track_caller]
    fn ok(&mut self) -> Outcome {
        self.exits(0, "")
    }
}

impl Run for Command {
    fn exits(&mut self, status: i32, words: &str) -> Outcome {
        Outcome::of(self, b"").expect(status, words)
    }
}

#[track_caller]
fn run(broker: &Broker, lines: &[&str]) {
    for line in lines {
        cli(broker, line).ok();
    }
}

#[track_caller]
fn json(broker: &Broker, line: &str) -> Value {
    cli(broker, line).arg("--json").ok().json()
}

/// One field of each row of a list.
#[track_caller]
fn column(broker: &Broker, line: &str, field: &str) -> Value {
    json(broker, line).as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

/// A table's lines, with single spaces between the cells.
#[track_caller]
fn rows(broker: &Broker, line: &str) -> Vec<String> {
    let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    cli(broker, line).ok().text().lines().map(squeezed).collect()
}

fn as_user<'a>(command: &'a mut Command, user: &str, password: &str) -> &'a mut Command {
    command.env("LEVERET_USER", user).env("LEVERET_PASSWORD", password)
}

#[track_caller]
fn add_user(broker: &Broker, user: &str, password: &str, tags: &str) {
    let line = format!("users add {user} --tags {tags}");
    cli(broker, &line).env("LEVERET_NEW_PASSWORD", password).ok();
}
