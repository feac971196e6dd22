//! The command line: what to do, and with which settings.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::client;
use crate::doctor::Doctor;
use crate::settings::{Options, Settings, SettingsError, sources};
use crate::store_command::StoreCommand;

/// A thread-per-core AMQP message broker for Linux.
#[derive(Parser)]
#[command(
    name = "leveret",
    version,
    args_override_self = true,
    after_help = "With no command, it runs the broker, and the options above are its settings. A flag\n\
        wins over its variable, which wins over its key in the settings file.\n\n\
        The commands that talk to a running broker have options of their own, such as --url and\n\
        --user: see `leveret help status`."
)]
struct Cli {
    /// A TOML file of settings, whose keys are the flags below with `_` for `-`
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,

    #[command(flatten)]
    options: Options,

    #[command(subcommand)]
    tool: Option<Tool>,
}

#[derive(Subcommand)]
enum Tool {
    /// Check or repair the data folder of a broker that is stopped
    #[command(subcommand, arg_required_else_help = false)]
    Store(StoreCommand),
    /// Check that this host suits a broker with these settings
    Doctor(Doctor),
}

/// What the command line asks for.
pub enum Invocation {
    Serve(Settings),
    Store(StoreCommand, Settings),
    Doctor(Doctor, Settings),
}

/// Reads `arguments`, the environment and the settings file. Prints and exits on `--help` and
/// `--version`.
pub fn parse(arguments: Vec<OsString>) -> Result<Invocation, SettingsError> {
    let command = sources::with_variables(command())?;
    let mut cli = parse_with(command.clone(), &arguments)?;
    if let Some(path) = &cli.config {
        cli = parse_with(sources::with_file(command, path)?, &arguments)?;
    }
    let settings = cli.options.resolve()?;
    Ok(match cli.tool {
        None => Invocation::Serve(settings),
        Some(Tool::Store(command)) => Invocation::Store(command, settings),
        Some(Tool::Doctor(doctor)) => Invocation::Doctor(doctor, settings),
    })
}

/// Every subcommand, for help and completions. The client's are parsed by [`client::run`].
pub(crate) fn command() -> clap::Command {
    Cli::command().subcommands(client::subcommands())
}

fn parse_with(command: clap::Command, arguments: &[OsString]) -> Result<Cli, SettingsError> {
    let matches = command.try_get_matches_from(arguments);
    let name = matches.as_ref().ok().and_then(|matches| matches.subcommand_name());
    if let Some(name) = name.filter(|name| !Tool::has_subcommand(name)) {
        let problem = format!("`leveret {name}` takes none of the broker's settings");
        return Err(SettingsError::Flag(problem));
    }
    matches.and_then(|matches| Cli::from_arg_matches(&matches)).map_err(|error| {
        if !error.use_stderr() {
            error.exit();
        }
        SettingsError::Flag(sources::one_line(&error))
    })
}
