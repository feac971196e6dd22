//! The first user of a new broker, and the way back for an owner who has lost its password.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use clap::ArgAction;
use leveret_shards::topology::Edit;

use super::definitions::check_name;
use super::documents::StoredUser;
use super::password::{Hashing, Password};
use super::{Access, AccessError, GUEST, Key, Tag, random, read_password};
use crate::settings::Settings;

/// It is no flag, since any user of the host can read a command line.
const PASSWORD_VARIABLE: &str = "LEVERET_ADMIN_PASSWORD";
const PASSWORD_FILE: &str = "admin-password";
/// The document that holds the first user's name. With it, deleting every user brings no guest back.
const FIRST_USER: &str = "first user";
/// One for each virtual host of the settings that has been granted, so that a revocation lasts.
const GRANTED: &str = "granted vhost";

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct AccessSettings {
    /// The name of the first administrator
    #[arg(long, value_name = "NAME", default_value = "admin", value_parser = user_name)]
    admin_user: String,

    /// A file with the first administrator's password, which LEVERET_ADMIN_PASSWORD can give too.
    /// With either, there is no guest
    #[arg(long, value_name = "FILE")]
    admin_password_file: Option<PathBuf>,

    /// Make --admin-user an administrator again, with the given password or a new random one
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set)]
    reset_admin: bool,

    /// Let AMQP clients in as this user without a password, by SASL ANONYMOUS
    #[arg(long, value_name = "NAME", value_parser = user_name)]
    pub(super) anonymous_user: Option<String>,
}

fn user_name(text: &str) -> Result<String, String> {
    check_name(text).map(|()| text.into())
}

impl Access {
    /// Makes the first user if there is none, and grants it the virtual hosts of the settings.
    pub fn seed(&self, settings: &Settings) -> Result<(), AccessError> {
        let options = &settings.access;
        let stored = self.document(FIRST_USER, "");
        let first = self.choose_first_user(stored.as_deref(), settings)?;
        let (mut edits, name) = match &first {
            Some((name, password)) => (self.make_administrator(name, password), *name),
            None => (Vec::new(), stored.as_deref().unwrap_or_default()),
        };
        if stored.as_deref() != Some(name) {
            edits.push(document(FIRST_USER, "", None, name));
        }
        let is_administrator = self.user(name).is_some_and(|user| user.has(Tag::Administrator));
        for vhost in settings.vhosts.iter().filter(|vhost| self.topology.vhost(vhost).is_some()) {
            if first.is_some() || (is_administrator && self.document(GRANTED, vhost).is_none()) {
                edits.extend([
                    Self::grant_all(name, vhost),
                    document(GRANTED, vhost, Some(vhost), ""),
                ]);
            }
        }
        if !edits.is_empty() {
            self.apply(edits)
                .map_err(|refused| AccessError::FirstUser(refused[0].refusal.to_string()))?;
        }
        if let Some(user) = options.anonymous_user.as_ref().filter(|name| self.user(name).is_none())
        {
            tracing::warn!(?user, "anonymous logins fail until --anonymous-user exists");
        }
        Ok(())
    }

    /// The administrator to make in this start, if any. Only then is a slow hash paid for.
    fn choose_first_user<'a>(
        &self,
        stored: Option<&str>,
        settings: &'a Settings,
    ) -> Result<Option<(&'a str, Password)>, AccessError> {
        let AccessSettings { admin_user: user, reset_admin, .. } = &settings.access;
        let is_new = stored.is_none() && self.users().is_empty();
        let has_had_one = stored.is_some_and(|name| ![GUEST, ""].contains(&name));
        let is_wanted = *reset_admin || (!has_had_one && self.user(user).is_none());
        let given = if is_wanted { given_password(&settings.access)? } else { None };
        let is_given = settings.access.admin_password_file.is_some()
            || std::env::var_os(PASSWORD_VARIABLE).is_some();
        if is_given && !is_wanted {
            tracing::info!(
                "the first administrator has been made, so the given password counts only with --reset-admin"
            );
        }
        let password = match given {
            Some(password) => password,
            None if *reset_admin || (is_new && settings.transport.reaches_beyond_loopback()) => {
                random_password(&settings.data_dir.join(PASSWORD_FILE))?
            }
            // A password that everybody knows gains nothing from a slow hash.
            None if is_new => {
                return Ok(Password::new(Hashing::Sha256, GUEST.as_bytes())
                    .ok()
                    .map(|it| (GUEST, it)));
            }
            None => return Ok(None),
        };
        if *reset_admin {
            tracing::warn!(
                ?user,
                "resetting the administrator; leave --reset-admin out of the next start"
            );
        } else {
            tracing::info!(?user, "making the first administrator");
        }
        Ok(Some((user, Password::new(Hashing::Argon2, &password).map_err(AccessError::FirstUser)?)))
    }

    /// It takes the place of a guest whose password has not been changed.
    fn make_administrator(&self, name: &str, password: &Password) -> Vec<Edit> {
        let (mut tags, limits) =
            self.user(name).map(|user| (user.tags.clone(), user.limits)).unwrap_or_default();
        tags.retain(|tag| tag != "administrator");
        tags.push("administrator".into());
        let mut edits = vec![StoredUser::new(password, tags, limits).put(name)];
        let guest = self.user(GUEST).filter(|_| name != GUEST);
        if let Some(guest) = guest.filter(|guest| guest.password.matches(GUEST.as_bytes())) {
            tracing::info!("deleting guest, since there is an administrator with a password");
            edits.extend(Key::all_of(&guest).iter().map(Key::delete));
        }
        edits
    }

    fn document(&self, kind: &'static str, name: &str) -> Option<String> {
        let document = self.topology.read(|view| view.document(kind, name).cloned())?;
        Some(String::from_utf8_lossy(&document.bytes).into())
    }
}

fn document(kind: &'static str, name: &str, vhost: Option<&String>, text: &str) -> Edit {
    Edit::PutDocument { kind, name: name.into(), vhost: vhost.cloned(), bytes: text.into() }
}

fn given_password(options: &AccessSettings) -> Result<Option<Vec<u8>>, AccessError> {
    let password = match (&options.admin_password_file, std::env::var_os(PASSWORD_VARIABLE)) {
        (None, None) => return Ok(None),
        (None, Some(password)) => password.into_vec(),
        (Some(path), None) => {
            let failed =
                |cause| AccessError::PasswordFile { verb: "read", path: path.clone(), cause };
            File::open(path).map(BufReader::new).and_then(read_password).map_err(failed)?.into()
        }
        (Some(_), Some(_)) => {
            let problem = format!("give {PASSWORD_VARIABLE} or --admin-password-file, not both");
            return Err(AccessError::FirstUser(problem));
        }
    };
    if password.is_empty() {
        return Err(AccessError::FirstUser("the given password is empty".into()));
    }
    Ok(Some(password))
}

/// The file is on disk before the user is, so no crash leaves a password that nobody knows.
fn random_password(path: &Path) -> Result<Vec<u8>, AccessError> {
    let password = BASE64_URL_SAFE_NO_PAD.encode(random::<18>());
    write_private(path, &password).map_err(|cause| AccessError::PasswordFile {
        verb: "write",
        path: path.into(),
        cause,
    })?;
    tracing::warn!(file = ?path, "the administrator has a random password, which is in this file");
    Ok(password.into())
}

fn write_private(path: &Path, line: &str) -> io::Result<()> {
    // An old file would keep its mode. If it cannot be removed, the next step says so.
    let _ = fs::remove_file(path);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    writeln!(file, "{line}")?;
    file.sync_all()?;
    File::open(path.parent().expect("it is in the data folder"))?.sync_all()
}
