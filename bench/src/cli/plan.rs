//! The runs that a command line asks for, or why they would stall or mislead.

use anyhow::{Context, Result, anyhow, ensure};

use super::Cli;
use crate::broker::Broker;
use crate::load::{FAR_OFF_MS, Vary};
use crate::process::Cpu;
use crate::run::Settings;
use crate::scenario::{Kind, Scenario};

pub struct Plan {
    /// Whether the first broker is set against the best of the others.
    pub compares: bool,
    pub brokers: Vec<Broker>,
    pub scenarios: Vec<Scenario>,
    pub settings: Settings,
    pub repeats: u16,
    pub backlog: Option<String>,
}

impl Cli {
    pub fn plan(&self) -> Result<Plan> {
        let settings = self.timing.settings(self.threads)?;
        let brokers = self.brokers()?;
        let mut scenarios: Vec<_> = self
            .scenarios
            .iter()
            .flat_map(|name| name.scenarios(self.changes.waiting, self.disturbance_size))
            .collect();
        let is_alone = scenarios.len() == 1;
        for scenario in &mut scenarios {
            scenario.load = self.changes.apply(&scenario.load);
            self.validate(scenario, &brokers, is_alone).with_context(|| scenario.name.clone())?;
        }
        let any = |test: fn(&Scenario) -> bool| scenarios.iter().any(test);
        ensure!(
            !self.changes.concern_messages() || any(|scenario| scenario.kind.sends_messages()),
            "only --count, --queue-type and --queue-argument change a scenario that sends no messages"
        );
        ensure!(
            self.plot.is_none() || any(|scenario| scenario.load.latency),
            "--plot needs a latency scenario, --rate or --latency"
        );
        ensure!(
            self.disturbance_size.is_none()
                || scenarios.iter().filter(|each| each.disturbance.is_some()).count() == 1,
            "--disturbance-size needs exactly one of the scenarios from quiet-100mib to quiet-reconnect"
        );
        let runs_once = self.backlog.is_some() || any(|scenario| scenario.kind.measures_memory());
        Ok(Plan {
            compares: brokers.len() > 1,
            brokers,
            repeats: self.timing.repeats.unwrap_or(if runs_once { 1 } else { 3 }),
            scenarios,
            settings,
            backlog: self.backlog.clone(),
        })
    }

    fn validate(&self, scenario: &Scenario, brokers: &[Broker], is_alone: bool) -> Result<()> {
        let (kind, load) = (scenario.kind, &scenario.load);
        load.validate()?;
        ensure!(
            scenario.disturbance.is_none() || load.count.is_none(),
            "a disturbance is timed, so it does not go with --count"
        );
        ensure!(load.waiting == 0 || kind == Kind::Flow, "--waiting is only for timed runs");
        ensure!(
            load.vary != Some(Vary::Delay) || load.due_ms != FAR_OFF_MS || load.consumers == 0,
            "these messages are delayed by an hour: add --consumers 0, or use a delay scenario"
        );
        ensure!(kind != Kind::Fill || load.consumers == 0, "a fill has no consumers");
        ensure!(
            kind != Kind::Drain || load.consumers > 0 && load.confirms > 0,
            "a drain needs consumers and confirms"
        );
        ensure!(
            self.backlog.is_none() || matches!(kind, Kind::Fill | Kind::Drain),
            "--backlog is only for the fill and drain scenarios"
        );
        ensure!(
            kind.sends_messages() || load.count <= Some(u16::MAX.into()),
            "--count is at most {}",
            u16::MAX
        );
        if kind.measures_memory() {
            ensure!(
                brokers.iter().all(|broker| broker.pid.is_some()),
                "give --pid for every broker"
            );
            ensure!(
                is_alone && self.timing.repeats.is_none_or(|repeats| repeats == 1),
                "run it alone and once, on a newly started broker, because memory freed by an earlier run hides growth"
            );
        }
        Ok(())
    }

    fn brokers(&self) -> Result<Vec<Broker>> {
        let mut brokers = Vec::<Broker>::new();
        for text in &self.brokers {
            let broker = Broker::parse(text, self.timing.timeout, self.ca.as_deref())?;
            let name = &broker.name;
            ensure!(
                brokers.iter().all(|other| other.name != *name),
                "two brokers are named {name:?}: use NAME=URI"
            );
            brokers.push(broker);
        }
        ensure!(
            self.ca.is_none() || brokers.iter().any(|broker| broker.tls.is_some()),
            "--ca needs a broker with amqps:// or amqp10s://"
        );
        for text in &self.pids {
            let (name, pid) = text
                .rsplit_once('=')
                .map_or((None, text.as_str()), |(name, pid)| (Some(name), pid));
            let pid = pid.parse().map_err(|_| anyhow!("--pid takes [NAME=]PID"))?;
            ensure!(
                name.is_some() || brokers.len() == 1,
                "with several brokers, use --pid NAME=PID"
            );
            let broker =
                brokers.iter_mut().find(|broker| name.is_none_or(|name| name == broker.name));
            broker
                .with_context(|| format!("--pid {pid} is given for a name that no --broker has"))?
                .pid = Some(pid);
            Cpu::of(pid)?;
        }
        Ok(brokers)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn plan(arguments: &str) -> Result<Plan> {
        Cli::try_parse_from(["leveret-bench"].into_iter().chain(arguments.split(' ')))?.plan()
    }

    #[test]
    fn flags_change_a_named_scenario() {
        let load = plan("synced --size 99 --acks auto --persistent=false")
            .unwrap()
            .scenarios
            .remove(0)
            .load;
        assert_eq!(
            (load.size_bytes, load.ack_every, load.prefetch, load.persistent),
            (99, 0, 0, false)
        );
        assert_eq!(load.confirms, 1_000);
        assert_eq!(plan("all").unwrap().scenarios.len(), 17);
        assert_eq!(plan("features wide").unwrap().scenarios.len(), 38);
        assert_eq!(plan("fairness").unwrap().scenarios.len(), 5);
    }

    #[test]
    fn refuses_what_would_stall_or_mislead() {
        for (arguments, reason) in [
            ("acked --acks 301", "would stall"),
            ("--waiting 5", "only a prefetch"),
            ("plain --count 5", "does not go with"),
            ("--prefetch 5", "no effect"),
            ("--consumers 0", "add --confirms"),
            ("small --backlog b", "only for the fill and drain"),
            ("empty-queues", "give --pid"),
            ("declares --size 99", "sends no messages"),
            ("quiet-purge --count 5", "is timed"),
            ("fairness --disturbance-size 99", "exactly one"),
            ("small --plot p.svg", "--plot needs"),
        ] {
            let error = format!("{:#}", plan(arguments).err().unwrap());
            assert!(error.contains(reason), "{arguments}: {error}");
        }
    }
}
