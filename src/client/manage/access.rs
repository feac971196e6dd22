//! Users, and what they may do.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use serde_json::json;

use super::{Action, Session};
use crate::client::failure::Result;
use crate::client::{secrets, values};

const USER_LIMITS: [&str; 2] = ["max-connections", "max-channels"];
/// The broker keeps any word, but a misspelt one would take an administrator's rights away.
const TAGS: [&str; 5] =
    ["administrator", "monitoring", "policymaker", "management", "impersonator"];
const NEW_PASSWORD_FLAG: &str = "--new-password-file";
const NEW_PASSWORD_VARIABLE: &str = "LEVERET_NEW_PASSWORD";

#[derive(Args)]
#[group(skip)]
pub struct User {
    /// The user's name
    #[arg(value_name = "USER", value_parser = values::name)]
    name: String,
}

#[derive(Args)]
#[group(skip)]
pub struct NewPassword {
    /// A file with the password to set, or - [default: LEVERET_NEW_PASSWORD, or a prompt]
    #[arg(long, value_name = "FILE")]
    new_password_file: Option<PathBuf>,

    /// Only here to be refused without being repeated.
    #[arg(hide = true)]
    typed: Vec<OsString>,
}

impl NewPassword {
    fn read(&self, user: &User) -> Result<String> {
        let (flag, variable) = (NEW_PASSWORD_FLAG, NEW_PASSWORD_VARIABLE);
        if !self.typed.is_empty() {
            return Err(secrets::on_command_line(flag, variable));
        }
        let file = self.new_password_file.as_deref();
        secrets::Source { file, flag, variable }.new_password(&user.name)
    }
}

#[derive(Subcommand)]
pub enum Users {
    /// Show one user
    Show(User),
    /// Create a user, who then needs `leveret permissions set`
    Add {
        #[command(flatten)]
        user: User,
        /// What the user may do over HTTP
        #[arg(long, value_delimiter = ',', value_parser = TAGS)]
        tags: Vec<String>,
        /// Set no password, for a user who logs in with a certificate
        #[arg(long, conflicts_with_all = ["new_password_file", "typed"])]
        no_password: bool,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Change a user's password
    SetPassword {
        #[command(flatten)]
        user: User,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Replace a user's tags
    SetTags {
        #[command(flatten)]
        user: User,
        /// Any of them, or none
        #[arg(value_delimiter = ',', value_parser = TAGS)]
        tags: Vec<String>,
    },
    /// Delete a user, and close the user's connections
    Delete(User),
}

impl Action for Users {
    fn run(self, session: &Session) -> Result {
        let find = |user: &User| session.thing("user", &user.name);
        match self {
            Self::Show(user) => find(&user).show(),
            Self::Add { user, tags, no_password: true, .. } => {
                find(&user).add(|| Ok(json!({"password_hash": "", "tags": tags})))
            }
            Self::Add { user, tags, password, .. } => {
                find(&user).add(|| Ok(json!({"password": password.read(&user)?, "tags": tags})))
            }
            Self::SetPassword { user, password } => {
                let tags = find(&user).get()?["tags"].take();
                let body = json!({"password": password.read(&user)?, "tags": tags});
                find(&user).put(body, "Changed the password of")
            }
            Self::SetTags { user, tags } => {
                // A user that is put without its hash loses its password.
                let mut whole = find(&user).get()?;
                whole["tags"] = tags.into();
                find(&user).put(whole, "Changed the tags of")
            }
            Self::Delete(user) => find(&user).delete(),
        }
    }
}

#[derive(Subcommand)]
pub enum UserLimits {
    /// Set a limit of a user
    Set {
        #[command(flatten)]
        user: User,
        #[arg(value_parser = USER_LIMITS)]
        limit: String,
        /// The most that the user may have
        value: u32,
    },
    /// Lift a limit of a user
    #[command(alias = "delete")]
    Clear {
        #[command(flatten)]
        user: User,
        #[arg(value_parser = USER_LIMITS)]
        limit: String,
    },
}

impl Action for UserLimits {
    fn run(self, session: &Session) -> Result {
        let find = |User { name }, limit: String| {
            session.thing_at(&[&name, &limit], format!("limit '{limit}' of '{name}'"))
        };
        match self {
            Self::Set { user, limit, value } => {
                find(user, limit).put(json!({"value": value}), "Set")
            }
            Self::Clear { user, limit } => find(user, limit).delete(),
        }
    }
}

#[derive(Subcommand)]
pub enum Permissions {
    /// Replace what a user may do in the virtual host
    #[command(
        after_help = "Each pattern is a regular expression for names. One that is left out allows nothing."
    )]
    #[command(group = clap::ArgGroup::new("grant").required(true).multiple(true))]
    Set {
        #[command(flatten)]
        user: User,
        /// Allow everything
        #[arg(long, group = "grant", conflicts_with_all = ["configure", "write", "read"])]
        all: bool,
        /// What the user may declare and delete
        #[arg(long, group = "grant", value_name = "PATTERN")]
        configure: Option<String>,
        /// What the user may publish to
        #[arg(long, group = "grant", value_name = "PATTERN")]
        write: Option<String>,
        /// What the user may consume from
        #[arg(long, group = "grant", value_name = "PATTERN")]
        read: Option<String>,
    },
    /// Shut a user out of the virtual host
    #[command(alias = "delete")]
    Clear(User),
}

impl Action for Permissions {
    fn run(self, session: &Session) -> Result {
        let find = |user: User| session.thing_in_vhost("permissions of", &user.name);
        match self {
            Self::Set { user, all, configure, write, read } => {
                let or_default =
                    |it: Option<String>| it.unwrap_or(if all { ".*" } else { "" }.into());
                let [configure, write, read] = [configure, write, read].map(or_default);
                find(user).put(json!({"configure": configure, "write": write, "read": read}), "Set")
            }
            Self::Clear(user) => find(user).delete(),
        }
    }
}

#[derive(Subcommand)]
pub enum TopicPermissions {
    /// Replace which routing keys a user may use on a topic exchange
    Set {
        #[command(flatten)]
        user: User,
        /// The topic exchange
        #[arg(value_parser = values::name)]
        exchange: String,
        /// A regular expression for the keys that the user may publish with
        #[arg(long, value_name = "PATTERN")]
        write: String,
        /// A regular expression for the keys that the user may bind with
        #[arg(long, value_name = "PATTERN")]
        read: String,
    },
    /// Lift all of a user's topic restrictions in the virtual host
    #[command(alias = "delete")]
    Clear(User),
}

impl Action for TopicPermissions {
    fn run(self, session: &Session) -> Result {
        let find = |user: User| session.thing_in_vhost("topic permissions of", &user.name);
        match self {
            Self::Set { user, exchange, write, read } => {
                find(user).put(json!({"exchange": exchange, "write": write, "read": read}), "Set")
            }
            Self::Clear(user) => find(user).delete(),
        }
    }
}
