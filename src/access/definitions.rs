//! Users and permissions as RabbitMQ's JSON has them, in requests and in definitions files.

use std::collections::BTreeSet;

use leveret_shards::ids::VhostId;
use leveret_shards::topology::Edit;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::documents::StoredUser;
use super::password::{Hashing, Password};
use super::pattern::{MAX_NAME_BYTES, Pattern};
use super::user::TopicPermission;
use super::{Access, Key, User, UserLimits};

#[derive(Deserialize)]
pub struct UserFields {
    /// Any JSON, so that no error about its type quotes it.
    password: Option<Value>,
    password_hash: Option<String>,
    hashing_algorithm: Option<String>,
    tags: Tags,
    limits: Option<Limits>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of tags, or tags with commas between")]
pub enum Tags {
    List(Vec<String>),
    Text(String),
}

impl Tags {
    pub fn into_words(self) -> Vec<String> {
        let words: Vec<&str> = match &self {
            Self::List(tags) => tags.iter().map(String::as_str).collect(),
            Self::Text(text) => text.split(',').collect(),
        };
        words.into_iter().map(str::trim).filter(|word| !word.is_empty()).map(String::from).collect()
    }
}

/// Some versions of RabbitMQ write no limits as `[]`.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected whole numbers for max-connections and max-channels only")]
enum Limits {
    None([(); 0]),
    Some(UserLimits),
}

impl UserFields {
    /// Blocks if it has a password to hash. `limits` hold unless it has its own.
    pub fn into_edit(self, name: &str, limits: UserLimits) -> Result<Edit, String> {
        check_name(name)?;
        let hashing = self.hashing_algorithm.as_deref().map(Hashing::from_name).transpose()?;
        let password = match (self.password, self.password_hash) {
            (Some(Value::String(password)), hash) if hash.as_ref().is_none_or(String::is_empty) => {
                Password::new(Hashing::Argon2, password.as_bytes())?
            }
            (Some(Value::String(password)), Some(_)) if !password.is_empty() => {
                return Err("both_password_and_password_hash_are_provided".into());
            }
            (None | Some(Value::String(_)), hash) => {
                Password::decode(hashing.unwrap_or(Hashing::Sha256), &hash.unwrap_or_default())?
            }
            (Some(_), _) => return Err("password must be a string".into()),
        };
        let limits = if let Some(Limits::Some(own)) = self.limits { own } else { limits };
        Ok(StoredUser::new(&password, self.tags.into_words(), limits).put(name))
    }
}

/// SASL PLAIN could not carry a zero byte.
pub(super) fn check_name(name: &str) -> Result<(), String> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains('\0') {
        return Err(format!(
            "a user's name must have 1 to {MAX_NAME_BYTES} bytes, none of them zero"
        ));
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub struct Patterns {
    configure: String,
    write: String,
    read: String,
}

impl Patterns {
    pub fn into_edit(self, user: &str, vhost: &str) -> Result<Edit, String> {
        self.compile()?;
        Ok(Key::Permission { user: user.into(), vhost: vhost.into() }.put(&self))
    }

    pub(super) fn compile(&self) -> Result<[Pattern; 3], String> {
        Ok([Pattern::new(&self.configure)?, Pattern::new(&self.write)?, Pattern::new(&self.read)?])
    }
}

#[derive(Serialize, Deserialize)]
pub struct TopicPatterns {
    exchange: String,
    write: String,
    read: String,
}

impl TopicPatterns {
    pub fn into_edit(self, user: &str, vhost: &str) -> Result<Edit, String> {
        self.compile(user, vhost)?;
        let exchange = self.exchange.clone();
        Ok(Key::Topic { user: user.into(), vhost: vhost.into(), exchange }.put(&self))
    }

    pub(super) fn compile(&self, user: &str, vhost: &str) -> Result<TopicPermission, String> {
        let compile = |text| Pattern::expanded(text, &[("{username}", user), ("{vhost}", vhost)]);
        let (write, read) = (compile(&self.write)?, compile(&self.read)?);
        Ok(TopicPermission { vhost_name: vhost.into(), write, read })
    }
}

impl User {
    pub fn describe(&self) -> Value {
        let mut user = json!(StoredUser::new(&self.password, self.tags.clone(), self.limits));
        user["name"] = (*self.name).into();
        user
    }

    /// In one virtual host, or in all.
    pub fn describe_permissions(&self, only: Option<VhostId>) -> Vec<Value> {
        let chosen =
            self.permissions.values().filter(|it| only.is_none_or(|only| only == it.vhost));
        let describe = |it: &std::sync::Arc<super::user::Permission>| {
            json!({
                "user": *self.name,
                "vhost": it.vhost_name,
                "configure": it.configure.text,
                "write": it.write.text,
                "read": it.read.text,
            })
        };
        chosen.map(describe).collect()
    }

    pub fn describe_topic_permissions(&self, only: Option<VhostId>) -> Vec<Value> {
        let chosen =
            self.topics.iter().filter(|(vhost, _)| only.is_none_or(|only| only == **vhost));
        let described = chosen.flat_map(|(_, topics)| topics).map(|(exchange, topic)| {
            json!({
                "user": *self.name,
                "vhost": topic.vhost_name,
                "exchange": String::from_utf8_lossy(exchange),
                "write": topic.write.text,
                "read": topic.read.text,
            })
        });
        described.collect()
    }

    pub fn edit_limits(&self, limits: UserLimits) -> Edit {
        StoredUser::new(&self.password, self.tags.clone(), limits).put(&self.name)
    }
}

impl Access {
    /// Lets the user do everything in the virtual host.
    pub fn grant_all(user: &str, vhost: &str) -> Edit {
        let [configure, write, read] = [".*"; 3].map(String::from);
        Patterns { configure, write, read }.into_edit(user, vhost).expect("the patterns are valid")
    }

    /// The parts of a definitions file that are about users.
    pub fn export(&self) -> Map<String, Value> {
        let users = self.users();
        let all = |describe: fn(&User) -> Vec<Value>| {
            users.iter().flat_map(|user| describe(user)).collect()
        };
        Map::from_iter([
            ("users".into(), all(|user| vec![user.describe()])),
            ("permissions".into(), all(|user| user.describe_permissions(None))),
            ("topic_permissions".into(), all(|user| user.describe_topic_permissions(None))),
        ])
    }

    /// The edits for those parts, each with a label, and what is wrong with the rest. It blocks.
    pub fn import(&self, file: &Value) -> (Vec<(String, Edit)>, Vec<String>) {
        let (mut edits, mut problems) = (Vec::new(), Vec::new());
        let imported = file["users"].as_array().into_iter().flatten();
        let imported: BTreeSet<_> = imported.filter_map(|user| user["name"].as_str()).collect();
        for part in ["users", "permissions", "topic_permissions"] {
            if !file[part].is_array() && !file[part].is_null() {
                problems.push(format!("{part} must be a list"));
            }
            for (index, item) in file[part].as_array().into_iter().flatten().enumerate() {
                let label = label(part, index, item);
                match self.import_one(part, item, &imported) {
                    Ok(edit) => edits.push((label, edit)),
                    Err(problem) => problems.push(format!("{label}: {problem}")),
                }
            }
        }
        (edits, problems)
    }

    fn import_one(
        &self,
        part: &str,
        item: &Value,
        imported: &BTreeSet<&str>,
    ) -> Result<Edit, String> {
        let text = |field: &str| item[field].as_str().ok_or_else(|| format!("it has no {field}"));
        if part == "users" {
            let name = text("name")?;
            let limits = self.user(name).map(|user| user.limits).unwrap_or_default();
            return parse::<UserFields>(item)?.into_edit(name, limits);
        }
        let (user, vhost) = (text("user")?, text("vhost")?);
        if !imported.contains(user) && self.user(user).is_none() {
            return Err("there is no such user".into());
        }
        match part {
            "permissions" => parse::<Patterns>(item)?.into_edit(user, vhost),
            _ => parse::<TopicPatterns>(item)?.into_edit(user, vhost),
        }
    }
}

fn label(part: &str, index: usize, item: &Value) -> String {
    match (part, [&item["name"], &item["user"], &item["vhost"]].map(Value::as_str)) {
        ("users", [Some(name), ..]) => format!("user '{name}'"),
        ("permissions", [_, Some(user), Some(vhost)]) => {
            format!("permission of user '{user}' in vhost '{vhost}'")
        }
        (_, [_, Some(user), Some(vhost)]) => {
            format!("topic permission of user '{user}' in vhost '{vhost}'")
        }
        _ => format!("{part}[{index}]"),
    }
}

fn parse<T: DeserializeOwned>(item: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(item).map_err(|error| error.to_string())
}
