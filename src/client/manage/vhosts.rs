//! Virtual hosts, with their limits and policies.

use clap::Subcommand;
use serde_json::json;
use ureq::http::Method;

use super::{Action, Session};
use crate::client::failure::Result;
use crate::client::values::{self, Field};

const LIMITS: [&str; 2] = ["max-connections", "max-queues"];

#[derive(Subcommand)]
pub enum Vhosts {
    /// Show all about one virtual host
    Show {
        #[arg(value_parser = values::name)]
        name: String,
    },
    /// Create a virtual host
    Add {
        #[arg(value_parser = values::name)]
        name: String,
        /// What it is for
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        description: String,
    },
    /// Refuse to delete a virtual host from now on
    Protect {
        #[arg(value_parser = values::name)]
        name: String,
    },
    /// Allow a virtual host to be deleted again
    Unprotect {
        #[arg(value_parser = values::name)]
        name: String,
    },
    /// Delete a virtual host with all its queues and messages, and close its connections
    Delete {
        #[arg(value_parser = values::name)]
        name: String,
    },
}

impl Action for Vhosts {
    fn run(self, session: &Session) -> Result {
        let vhost = |name: String| session.thing("vhost", &name);
        let protection = |name, method, done| {
            let vhost = vhost(name);
            vhost.change(method, &vhost.path(&["deletion", "protection"]), &json!({}), done)
        };
        match self {
            Self::Show { name } => vhost(name).show(),
            Self::Protect { name } => protection(name, Method::POST, "Protected"),
            Self::Unprotect { name } => protection(name, Method::DELETE, "Unprotected"),
            Self::Add { name, description } => {
                vhost(name).add(|| Ok(json!({"description": description})))
            }
            Self::Delete { name } => vhost(name).delete(),
        }
    }
}

#[derive(Subcommand)]
pub enum Limits {
    /// Set a limit of the virtual host
    Set {
        #[arg(value_parser = LIMITS)]
        limit: String,
        /// The most that it may have
        value: u32,
    },
    /// Lift a limit of the virtual host
    #[command(alias = "delete")]
    Clear {
        #[arg(value_parser = LIMITS)]
        limit: String,
    },
}

impl Action for Limits {
    fn run(self, session: &Session) -> Result {
        let find = |limit: String| session.thing_in_vhost("limit", &limit);
        match self {
            Self::Set { limit, value } => find(limit).put(json!({"value": value}), "Set"),
            Self::Clear { limit } => find(limit).delete(),
        }
    }
}

#[derive(Subcommand)]
pub enum Policies {
    /// Show one policy
    Show {
        #[arg(value_parser = values::name)]
        name: String,
    },
    /// Create or replace a policy
    #[command(
        after_help = "Example: leveret policies set short '^jobs\\.' max-length=1000 message-ttl=60000"
    )]
    Set {
        #[arg(value_parser = values::name)]
        name: String,
        /// A regular expression for the names that it applies to
        pattern: String,
        /// What it sets. A value is JSON, or else text
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = values::field)]
        definition: Vec<Field>,
        /// What it applies to
        #[arg(long, value_name = "KIND", default_value = "all")]
        #[arg(value_parser = ["all", "queues", "exchanges", "classic_queues", "quorum_queues"])]
        apply_to: String,
        /// Of the policies that match, only the one with the highest priority applies
        #[arg(long, value_name = "N", default_value = "0", allow_negative_numbers = true)]
        priority: i32,
    },
    /// Delete a policy
    Delete {
        #[arg(value_parser = values::name)]
        name: String,
    },
}

impl Action for Policies {
    fn run(self, session: &Session) -> Result {
        let policy = |name: String| session.thing_in_vhost("policy", &name);
        match self {
            Self::Show { name } => policy(name).show(),
            Self::Set { name, pattern, definition, apply_to, priority } => {
                let body = json!({
                    "pattern": pattern,
                    "definition": values::object(definition),
                    "apply-to": apply_to,
                    "priority": priority,
                });
                policy(name).put(body, "Set")
            }
            Self::Delete { name } => policy(name).delete(),
        }
    }
}
