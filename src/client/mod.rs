//! The subcommands that are clients of a running broker.
//!
//! They read none of the broker's settings. Results go to standard output, and all else to
//! standard error. Whatever came from a broker is escaped before it reaches a terminal.

mod amqp;
mod api;
mod endpoint;
mod failure;
mod listing;
mod manage;
mod messages;
mod migrate;
mod print;
mod secrets;
mod values;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};

use self::endpoint::{Broker, Endpoint, Protocol};
use self::failure::{Failure, Kind, Result};
use self::print::Printer;

const DEFAULT_URL: &str = "http://127.0.0.1:15672";
const DEFAULT_AMQP_URL: &str = "amqp://127.0.0.1:5672";
const PASSWORD_VARIABLE: &str = "LEVERET_PASSWORD";

/// Manage a running broker
#[derive(Parser)]
#[command(name = "leveret", after_help = failure::EXIT_STATUSES)]
struct Client {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Broker and output")]
#[group(skip)]
struct Options {
    /// The broker's HTTP address [default: http://127.0.0.1:15672]
    #[arg(long, global = true, env = "LEVERET_URL", hide_env_values = true)]
    url: Option<String>,

    /// Who to log in as [default: guest]
    #[arg(long, short, global = true, value_name = "NAME", env = "LEVERET_USER")]
    #[arg(hide_env_values = true, id = "login_user")]
    user: Option<String>,

    /// A file with the password, or - for standard input [default: LEVERET_PASSWORD, or a prompt]
    #[arg(long, global = true, value_name = "FILE", env = "LEVERET_PASSWORD_FILE")]
    #[arg(hide_env_values = true)]
    password_file: Option<PathBuf>,

    /// Only here to be refused without being repeated.
    #[arg(long, short, global = true, hide = true, allow_hyphen_values = true)]
    password: Option<OsString>,

    /// The virtual host [default: all of them for lists, definitions and migrate, else /]
    #[arg(long, global = true, value_name = "NAME", env = "LEVERET_VHOST")]
    #[arg(hide_env_values = true, value_parser = values::name)]
    vhost: Option<String>,

    /// PEM certificates to trust for TLS, in place of the system's
    #[arg(long, global = true, value_name = "FILE", env = "LEVERET_CA_FILE")]
    #[arg(hide_env_values = true)]
    ca_file: Option<PathBuf>,

    /// How long to wait for an answer [default: 1m, and no limit for a change over HTTP]
    #[arg(long, global = true, value_name = "TIME", value_parser = values::timeout)]
    timeout: Option<Duration>,

    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Manage(manage::Command),
    /// Send a message over AMQP, and wait until a queue has it
    Publish(messages::Publish),
    /// Take messages from a queue over AMQP, and print them
    Consume(messages::Consume),
    /// Copy the definitions, and on request move the messages, from a running RabbitMQ
    Migrate(migrate::Migrate),
    /// Print a script that completes these commands in a shell
    #[command(after_help = "Example: source <(leveret completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// What every subcommand works with.
struct Context {
    options: Options,
    printer: Printer,
}

impl Context {
    /// The virtual host to act in.
    fn vhost(&self) -> &str {
        self.options.vhost.as_deref().unwrap_or("/")
    }

    fn endpoint(&self) -> Result<Endpoint> {
        let url = self.options.url.as_deref().unwrap_or(DEFAULT_URL);
        Endpoint::parse(url, Protocol::Http, "--url")
    }

    /// This may prompt for a password, so a subcommand calls it once.
    fn broker(&self) -> Result<Broker> {
        self.broker_at(None)
    }

    /// Like [`Self::broker`], for a password that goes to `amqp` if there is one.
    fn broker_at(&self, amqp: Option<&Endpoint>) -> Result<Broker> {
        let Options { user, password_file, ca_file, timeout, .. } = &self.options;
        let http = self.endpoint()?;
        let source = secrets::Source {
            file: password_file.as_deref(),
            flag: "--password-file",
            variable: PASSWORD_VARIABLE,
        };
        let login = source.login(user.as_deref(), "--user", amqp.unwrap_or(&http))?;
        Ok(Broker { http, login: Some(login), ca_file: ca_file.clone(), timeout: *timeout })
    }
}

/// Whether `arguments` start as those of a client subcommand do.
pub fn is_meant(arguments: &[OsString]) -> bool {
    let client = Client::command();
    let mut words = arguments.iter().skip(1).map(|word| word.to_string_lossy());
    let Some(first) = words.find(|word| word != "help") else { return false };
    let is_flag = |flag: &clap::Arg| match first.strip_prefix("--") {
        Some(long) => flag.get_long() == long.split('=').next(),
        None => flag.get_short().is_some_and(|short| first.starts_with(&format!("-{short}"))),
    };
    client.find_subcommand(&*first).is_some() || client.get_arguments().any(is_flag)
}

/// The subcommands with their flags, for the broker's help and for completions.
pub fn subcommands() -> Vec<clap::Command> {
    let client = Client::command();
    let with_flags = |command: &clap::Command| command.clone().args(client.get_arguments());
    client.get_subcommands().map(with_flags).collect()
}

pub fn run(arguments: &[OsString]) -> ExitCode {
    parse(arguments).and_then(Client::run).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

/// Prints and exits on `--help`.
fn parse(arguments: &[OsString]) -> Result<Client> {
    Client::try_parse_from(arguments).map_err(|error| {
        if !error.use_stderr() {
            error.exit();
        }
        let text = secrets::without_logins(&error.render().to_string());
        let mut lines = text.trim_start_matches("error: ").lines();
        Kind::Usage.because(lines.next().unwrap_or_default()).with_lines(lines)
    })
}

impl Client {
    fn run(self) -> Result {
        if self.options.password.is_some() {
            return Err(secrets::on_command_line("--password-file", PASSWORD_VARIABLE));
        }
        let printer = Printer { is_json: self.options.json };
        let context = Context { options: self.options, printer };
        match self.command {
            Command::Manage(command) => command.run(&context),
            Command::Publish(publish) => publish.run(&context),
            Command::Consume(consume) => consume.run(&context),
            Command::Migrate(migrate) => migrate.run(&context),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::cli::command(), "leveret", &mut script);
                print::write(script)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Args;

    use super::*;

    #[test]
    fn the_commands_are_well_formed() {
        Client::command().debug_assert();
    }

    #[test]
    fn no_flag_or_variable_is_also_the_brokers() {
        let broker = crate::settings::Options::augment_args(clap::Command::default());
        let client = Client::command();
        let others = ["password", "new-password", "from-password", "amqp-url"];
        for ours in client.get_arguments().filter_map(|flag| flag.get_long()).chain(others) {
            assert!(broker.get_arguments().all(|flag| flag.get_long() != Some(ours)), "{ours}");
        }
    }
}
