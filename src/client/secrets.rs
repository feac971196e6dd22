//! Where passwords come from. None is taken from the command line, or written anywhere.

use std::io::{self, BufReader, IsTerminal};
use std::path::Path;
use std::{env, fs};

use console::Term;

use super::endpoint::Endpoint;
use super::failure::{Failure, Kind, Result};
use super::print::escape;
use crate::access::{GUEST, read_password};

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
    /// The flag that would name another user, if nothing was given and this is the guest.
    pub unused_flag: Option<&'static str>,
}

impl Login {
    /// Explains a refusal of this login.
    pub fn explain(&self, failure: Failure) -> Failure {
        match self.unused_flag {
            Some(flag) => failure.with_advice(format_args!("this was tried as guest; see {flag}")),
            None => failure,
        }
    }
}

/// The ways to give one password: the file wins over the variable, and that over a prompt.
pub struct Source<'a> {
    pub file: Option<&'a Path>,
    pub flag: &'static str,
    pub variable: &'static str,
}

impl Source<'_> {
    pub fn login(&self, user: Option<&str>, flag: &'static str, at: &Endpoint) -> Result<Login> {
        let (password, unused_flag) = match (self.given()?, user) {
            (Some(password), _) => (password, None),
            (None, Some(user)) => (self.ask(&format!("Password of {user} at {}", at.host))?, None),
            (None, None) => (GUEST.to_owned(), Some(flag)),
        };
        Ok(Login { user: user.unwrap_or(GUEST).to_owned(), password, unused_flag })
    }

    /// A password to set. One that is typed is typed twice.
    pub fn new_password(&self, user: &str) -> Result<String> {
        let password = match self.given()? {
            Some(password) => password,
            None => Some(self.ask(&format!("New password of {user}"))?)
                .filter(|typed| self.ask("Again").is_ok_and(|again| again == *typed))
                .ok_or_else(|| Kind::Usage.because("the two passwords differ"))?,
        };
        if password.is_empty() {
            return Err(Kind::Usage.because("the new password is empty"));
        }
        Ok(password)
    }

    fn given(&self) -> Result<Option<String>> {
        let Some(path) = self.file else {
            let not_text = |_| Kind::Usage.because(format_args!("{} is not UTF-8", self.variable));
            return env::var_os(self.variable)
                .map(|it| it.into_string().map_err(not_text))
                .transpose();
        };
        let line = match path.to_str() {
            Some("-") => read_password(io::stdin().lock()),
            _ => fs::File::open(path).and_then(|file| read_password(BufReader::new(file))),
        };
        // The path is left out, since it may be the password itself, given by mistake.
        line.map(Some).map_err(|cause| {
            Kind::Usage.because(format_args!("cannot read the file of {}: {cause}", self.flag))
        })
    }

    fn ask(&self, question: &str) -> Result<String> {
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            return Err(Kind::Usage
                .because("a password is needed, and there is no terminal to ask at")
                .with_advice(format_args!("set {} or use {}", self.variable, self.flag)));
        }
        let terminal = Term::stderr();
        let asked = terminal.write_str(&format!("{}: ", escape(question)));
        let answer = asked.and_then(|()| terminal.read_secure_line());
        answer.map_err(|cause| Kind::Other.because(cause).during("cannot read the password"))
    }
}

pub fn on_command_line(flag: &str, variable: &str) -> Failure {
    Kind::Usage
        .because("a password is not taken from the command line, where other users can read it")
        .with_advice(format_args!("leave it out to be asked, set {variable}, or use {flag}"))
}

/// Hides the user and password of each URL in a message that repeats the command line.
pub fn without_logins(message: &str) -> String {
    let hidden = |line: &str| {
        let (scheme, rest) = line.split_once("://")?;
        Some(format!("{scheme}://…@{}", rest.rsplit_once('@')?.1))
    };
    message.lines().map(|line| hidden(line).unwrap_or_else(|| line.to_owned()) + "\n").collect()
}
