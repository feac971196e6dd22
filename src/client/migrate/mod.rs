//! `leveret migrate`: copies definitions from another broker, and moves its waiting messages.
//!
//! All is checked before anything changes. The source changes only by losing messages that the
//! target has confirmed, so a run may end anywhere and be run again.

mod definitions;
mod messages;
mod report;

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use serde_json::Value;

use self::definitions::Definitions;
use self::messages::Source;
use self::report::Report;
use super::api::{Api, Path};
use super::endpoint::{Broker, Endpoint, Protocol};
use super::failure::{Failure, Kind, Result};
use super::values::text;
use super::{Context, amqp, secrets};

#[derive(Args)]
#[command(after_help = "\
The target is the Leveret at --url. Both logins must be administrators.

Examples:
  leveret migrate http://rabbit:15672 --from-user admin --messages --dry-run
  leveret migrate http://rabbit:15672 --from-user admin --messages

Exit status: 0 if all has moved, 8 if something stays behind, 130 if interrupted.
It is safe to run it again.")]
pub struct Migrate {
    /// The HTTP address of RabbitMQ's management API, such as http://rabbit:15672
    #[arg(value_name = "FROM_URL")]
    from_url: String,
    /// Also move the waiting messages, which removes them from the source
    #[arg(long)]
    messages: bool,
    /// Move messages only, into queues that exist here
    #[arg(long, requires = "messages")]
    skip_definitions: bool,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Who to log in to the source as [default: guest]
    #[arg(long, value_name = "NAME")]
    from_user: Option<String>,
    /// A file with that user's password, or - [default: LEVERET_FROM_PASSWORD, or a prompt]
    #[arg(long, value_name = "FILE")]
    from_password_file: Option<PathBuf>,
    /// The source's AMQP address [default: what its overview names]
    #[arg(long, value_name = "URL", requires = "messages")]
    from_amqp_url: Option<String>,
    /// PEM certificates to trust for TLS to the source, in place of the system's
    #[arg(long, value_name = "FILE")]
    from_ca_file: Option<PathBuf>,
}

impl Migrate {
    pub fn run(self, context: &Context) -> Result {
        let source = Api::new(self.source(context)?)?;
        let target = Api::new(context.broker()?)?;
        let started = Instant::now();
        let instance = check_pair(&source, &target)?;
        let vhost = context.options.vhost.as_deref();
        let mut report = Report::new(self.dry_run, self.messages);
        let definitions = Definitions::fetch(&source, vhost, &mut report)?;
        let waiting = match self.messages {
            true => Some(self.messages(&source, &instance)?.survey(&definitions, &mut report)?),
            false => None,
        };
        let own_user = match self.skip_definitions {
            true => None,
            false => definitions.import(&target, &mut report)?,
        };
        let mut outcome = waiting.map_or(Ok(()), |waiting| waiting.move_to(&target, &mut report));
        if let (Some(user), Ok(())) = (own_user, &outcome) {
            outcome = user.import(&target, &mut report);
        }
        // What was done matters more than whether anything still reads the output.
        let _ = report.print(context.printer, started.elapsed());
        outcome.and(report.verdict())
    }

    fn source(&self, context: &Context) -> Result<Broker> {
        let http = Endpoint::parse(&self.from_url, Protocol::Http, "FROM_URL")?;
        let password = secrets::Source {
            file: self.from_password_file.as_deref(),
            flag: "--from-password-file",
            variable: "LEVERET_FROM_PASSWORD",
        };
        let login = Some(password.login(self.from_user.as_deref(), "--from-user", &http)?);
        let (ca_file, timeout) = (self.from_ca_file.clone(), context.options.timeout);
        Ok(Broker { http, login, ca_file, timeout })
    }

    /// Finds the source's AMQP listener. A port that it names may be another broker's when seen
    /// from here, so the broker behind it must say who it is before it gets a password.
    fn messages<'a>(&self, api: &'a Api, target_instance: &str) -> Result<Source<'a>> {
        let overview = api.get(&Path::new(&["overview"])).map_err(at_source)?;
        let advise =
            |it: Failure| it.with_advice("name the source's listener with --from-amqp-url");
        let endpoint = match &self.from_amqp_url {
            Some(url) => Endpoint::parse(url, Protocol::Amqp, "--from-amqp-url")?,
            None => amqp::find_listener(&api.broker.http, &overview).map_err(advise)?,
        };
        let greeted = amqp::Connection::greet(&api.broker, &endpoint).map_err(advise)?;
        let cluster = greeted.server_property("cluster_name");
        let mistake = if greeted.server_property("instance") == Some(target_instance) {
            "is the target"
        } else if cluster.is_some_and(|name| overview["cluster_name"] != name) {
            "is not the broker that FROM_URL names"
        } else {
            return Ok(Source { api, endpoint });
        };
        Err(advise(Kind::Usage.because(format_args!("{endpoint} {mistake}"))))
    }
}

/// Checks that the target is a Leveret that we may manage, and that the source is another
/// broker. Returns the id of the target's process.
fn check_pair(source: &Api, target: &Api) -> Result<String> {
    let instance = |api: &Api| api.find(&Path::new(&["instance"]));
    let here: Option<Value> = instance(target).map_err(|it| it.during("at the target"))?;
    let Some(here) = here else {
        return Err(Kind::Usage
            .because(format_args!("the target, {}, is not a Leveret", target.broker.http))
            .with_advice("FROM_URL is the old broker, and --url is the new one"));
    };
    if instance(source).map_err(at_source)?.as_ref() == Some(&here) {
        return Err(Kind::Usage
            .because("the source and the target are the same broker")
            .with_advice("FROM_URL is the old broker, and --url is the new one"));
    }
    Ok(text(&here["id"]).to_owned())
}

fn at_source(failure: Failure) -> Failure {
    failure.during("at the source")
}
