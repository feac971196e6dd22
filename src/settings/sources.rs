//! Gives every flag a `LEVERET_*` variable and a key in the settings file.
//!
//! clap ranks a flag above a variable and a variable above a default, so the file's values are
//! installed as defaults. Variables and keys are checked one by one beforehand, so that an error
//! names the place that holds the bad value.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;
use std::{env, fs};

use clap::{Arg, Args, Command};
use toml::{Spanned, Value};

use super::{Options, SettingsError};

/// Lets each flag of `command` be set by its variable.
pub fn with_variables(command: Command) -> Result<Command, SettingsError> {
    let variable = |flag: &Arg| format!("LEVERET_{}", flag.get_id().as_str().to_uppercase());
    for flag in command.get_arguments() {
        let name = variable(flag);
        if let Some(value) = env::var_os(&name) {
            check(flag, value).map_err(|problem| SettingsError::Variable { name, problem })?;
        }
    }
    Ok(command.mut_args(|flag| {
        let name = variable(&flag);
        flag.env(name)
    }))
}

/// Makes the values in the settings file at `path` the defaults of `command`.
pub fn with_file(mut command: Command, path: &Path) -> Result<Command, SettingsError> {
    let text = fs::read_to_string(path)
        .map_err(|cause| SettingsError::Unreadable { path: path.to_owned(), cause })?;
    let error_at = |span: Range<usize>, problem| SettingsError::File {
        path: path.to_owned(),
        line: 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count(),
        problem,
    };
    let entries: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
        error_at(error.span().unwrap_or_default(), format!("not valid TOML: {}", error.message()))
    })?;
    let options = Options::augment_args(Command::default());
    for (key, value) in entries {
        let value = checked_entry(&options, key.get_ref(), &value)
            .map_err(|problem| error_at(key.span(), problem))?;
        command = command.mut_arg(key.get_ref(), |flag| flag.default_value(value));
    }
    Ok(command)
}

/// Returns an entry's value as it would follow its flag.
fn checked_entry(options: &Command, key: &str, value: &Value) -> Result<String, String> {
    let Some(flag) = options.get_arguments().find(|flag| flag.get_id() == key) else {
        let keys: Vec<_> = options.get_arguments().map(|flag| flag.get_id().as_str()).collect();
        return Err(format!("unknown key {key:?}; the keys are {}", keys.join(", ")));
    };
    let text = match (value, flag.get_value_delimiter()) {
        (Value::Array(items), Some(delimiter)) => {
            let items: Result<Vec<_>, _> = items.iter().map(scalar_text).collect();
            items.map(|items| items.join(&delimiter.to_string()))
        }
        _ => scalar_text(value),
    };
    text.and_then(|text| check(flag, text.clone().into()).map(|()| text))
        .map_err(|problem| format!("{key}: {problem}"))
}

fn scalar_text(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(_) | Value::Boolean(_) => Ok(value.to_string()),
        _ => Err(format!("give a string, a whole number or a boolean, not {}", value.type_str())),
    }
}

/// Runs the parser of `flag` on `value`.
fn check(flag: &Arg, value: OsString) -> Result<(), String> {
    let mut argument = OsString::from(format!("--{}=", flag.get_long().unwrap_or_default()));
    argument.push(&value);
    let alone = Command::default().no_binary_name(true).arg(flag);
    alone.try_get_matches_from([argument]).map(drop).map_err(|error| match error.source() {
        Some(cause) => format!("invalid value {value:?}: {cause}"),
        None => one_line(&error),
    })
}

/// The cause and the tips of a clap error, without its usage text.
pub fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let paragraphs = text.trim_start_matches("error:").split("\n\n");
    let kept = paragraphs
        .take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more information"))
        .map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "));
    kept.collect::<Vec<_>>().join("; ")
}
