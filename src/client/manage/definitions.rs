//! Definitions to and from a file.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path as FilePath, PathBuf};

use clap::Subcommand;
use serde_json::Value;
use ureq::http::Method;

use super::{Session, missing};
use crate::client::api::Path;
use crate::client::failure::{Kind, Result};
use crate::client::print::{self, counted};
use crate::client::values::{items, parse_json};

const PRIVATE_MODE: u32 = 0o600;
/// Each list in a definitions file, and what one of its items is called.
pub const SECTIONS: [(&str, &str); 9] = [
    ("vhosts", "vhost"),
    ("users", "user"),
    ("permissions", "permission"),
    ("topic_permissions", "topic permission"),
    ("parameters", "parameter"),
    ("policies", "policy"),
    ("exchanges", "exchange"),
    ("queues", "queue"),
    ("bindings", "binding"),
];

#[derive(Subcommand)]
pub enum Definitions {
    /// Write the definitions as JSON. They hold password hashes, so the file is made private
    Export {
        /// Where to write them, or - for standard output
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Add all that a file from Leveret or RabbitMQ defines, or nothing if any of it is refused
    Import {
        /// The file, or - for standard input
        file: PathBuf,
    },
}

impl Definitions {
    pub fn run(self, session: &Session) -> Result {
        let Session { root, api, context } = session;
        let vhost = context.options.vhost.as_deref();
        let path = Path::new(&[*root].into_iter().chain(vhost).collect::<Vec<_>>());
        let no_vhost = |failure| missing(failure, format_args!("vhost '{}'", context.vhost()));
        let (done, definitions) = match self {
            Self::Export { file } => {
                let definitions = api.get(&path).map_err(no_vhost)?;
                let text = print::inert_json(&format!("{definitions:#}\n"));
                let unwritable =
                    |cause| Kind::Other.because(format!("cannot write {file:?}: {cause}"));
                if file == FilePath::new("-") {
                    let output = io::stdout().as_fd().try_clone_to_owned();
                    output.and_then(|it| make_private(&it.into())).map_err(unwritable)?;
                    return print::write(text);
                }
                write_privately(&file, &text).map_err(unwritable)?;
                ("Exported", definitions)
            }
            Self::Import { file } => {
                let unreadable =
                    |cause| Kind::Usage.because(format!("cannot read {file:?}: {cause}"));
                let bytes = read(&file).map_err(unreadable)?;
                let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
                let parsed = parse_json(text).map_err(|cause| unreadable(cause.into()))?;
                api.send_bytes(Method::POST, &path, "application/json", &bytes)
                    .map_err(no_vhost)?;
                ("Imported", parsed)
            }
        };
        context
            .printer
            .result(&counts(&definitions), format_args!("{done} {}.", summary(&definitions)))
    }
}

/// How many of each kind there are.
pub fn counts(definitions: &Value) -> Value {
    SECTIONS.iter().map(|(section, _)| (*section, items(&definitions[section]).len())).collect()
}

/// "2 users, 1 queue".
pub fn summary(definitions: &Value) -> String {
    let counts = SECTIONS.iter().map(|(section, noun)| (items(&definitions[section]).len(), noun));
    let parts =
        counts.filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count as u64, noun));
    parts.reduce(|all, part| format!("{all}, {part}")).unwrap_or_else(|| "nothing".to_owned())
}

fn read(path: &FilePath) -> io::Result<Vec<u8>> {
    if path != FilePath::new("-") {
        return fs::read(path);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}

fn write_privately(path: &FilePath, text: &str) -> io::Result<()> {
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(PRIVATE_MODE).open(path)?;
    make_private(&file)?;
    file.write_all(text.as_bytes())
}

/// For a file that was there before, or that the shell has made. Pipes and devices are left alone.
fn make_private(file: &File) -> io::Result<()> {
    match file.metadata()?.is_file() {
        true => file.set_permissions(Permissions::from_mode(PRIVATE_MODE)),
        false => Ok(()),
    }
}
