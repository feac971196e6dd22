//! Why a subcommand failed, and the exit status that tells a script.

use std::fmt::{self, Display};
use std::process::ExitCode;

use super::print::{escape, note};

pub type Result<T = ()> = std::result::Result<T, Failure>;

pub const EXIT_STATUSES: &str = "\
Exit status: 0 done, 1 other failure, 2 bad usage, 3 not found, 4 not allowed, 5 unreachable,
6 refused, 7 unhealthy, 8 partly done, 130 interrupted.";

/// Each is its exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Whatever read our output has had enough, as `head` does.
    OutputClosed = 0,
    Other = 1,
    Usage = 2,
    NotFound = 3,
    NotAllowed = 4,
    Unreachable = 5,
    Refused = 6,
    Unhealthy = 7,
    Partial = 8,
    Interrupted = 130,
}

impl Kind {
    pub fn because(self, cause: impl Display) -> Failure {
        Failure { kind: self, cause: cause.to_string(), lines: Vec::new() }
    }
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: Kind,
    cause: String,
    /// Details and advice, to follow the cause.
    lines: Vec<String>,
}

impl Failure {
    pub fn with_lines(mut self, lines: impl IntoIterator<Item = impl Display>) -> Self {
        self.lines.extend(lines.into_iter().map(|line| line.to_string()));
        self
    }

    pub fn with_advice(self, advice: impl Display) -> Self {
        self.with_lines([format!("  tip: {advice}")])
    }

    /// Says what was being done.
    pub fn during(mut self, task: impl Display) -> Self {
        self.cause = format!("{task}: {}", self.cause);
        self
    }

    pub fn report(self) -> ExitCode {
        if self.kind != Kind::OutputClosed {
            note(format_args!("error: {}", escape(&self.cause)));
            self.lines.iter().for_each(|line| note(escape(line)));
        }
        ExitCode::from(self.kind as u8)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.cause)
    }
}
