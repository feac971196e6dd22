//! One connection's sessions and links.

mod frames;
mod handshake;

use std::sync::Arc;

use foldhash::HashMap;
use leveret_shards::command::{ConsumerSlot, Notice};
use leveret_shards::topology::QueueEntry;
use slab::Slab;

use self::handshake::Step;
use super::codec::frame::{self, Kind};
use super::codec::{Composite, descriptor};
use super::fault::{Condition, Fault, Result};
use super::link::{Context, Link};
use super::session::{LinkKey, Session, State};
use crate::connection::view::{ConsumerView, ProtocolView, SessionView};
use crate::connection::{Peer, Protocol, Scope, weight};

#[derive(Debug, Default)]
pub struct Amqp10 {
    step: Step,
    container: Arc<str>,
    channel_max: u16,
    sessions: HashMap<u16, Box<Session>>,
    /// By their keys, less one.
    links: Slab<Link>,
    waiting_links: usize,
    /// Links with settlements that have not left yet.
    settled: Vec<LinkKey>,
}

impl Protocol for Amqp10 {
    fn can_receive(&self) -> bool {
        self.waiting_links == 0
    }

    fn receive(&mut self, input: &mut &[u8], scope: &mut Scope) {
        let result = match self.step {
            Step::Done => self.receive_frame(input, scope),
            _ => self.shake_hands(input, scope),
        };
        self.flush_settlements(scope);
        if let Err(fault) = result {
            let is_lost = fault.condition == Condition::FramingError || self.step < Step::Open;
            scope.peer.fail(&fault, is_lost, |peer| self.send_close(Some(&fault), peer));
        }
    }

    fn handle(&mut self, notice: Notice, scope: &mut Scope) {
        self.with_link(scope.channel, scope, |link, cx| link.handle(notice, cx));
    }

    fn refill(&mut self, _: ConsumerSlot, scope: &mut Scope) {
        self.with_link(scope.channel, scope, |link, cx| {
            link.refill(cx);
            Ok(())
        });
    }

    fn tick(&mut self, scope: &mut Scope) {
        let starved = self.sessions.values_mut().filter_map(|session| {
            std::mem::take(&mut session.has_starved_links).then(|| session.links.values().copied())
        });
        for key in starved.flatten().collect::<Vec<_>>() {
            self.with_link(key, scope, |_, _| Ok(()));
        }
    }

    fn end_login(&mut self, is_in: bool, peer: &mut Peer) {
        self.end_sasl(is_in, peer);
    }

    fn review(&mut self, scope: &mut Scope) -> bool {
        let is_complete = self.waiting_links == 0;
        for key in self.keys() {
            self.with_link(key, scope, |link, cx| link.review(cx));
        }
        is_complete
    }

    fn is_waiting(&self) -> bool {
        self.waiting_links > 0
    }

    fn has_channels(&self) -> bool {
        !self.links.is_empty()
    }

    fn suspend(&mut self, scope: &mut Scope) {
        self.for_links(self.keys(), scope, Link::suspend);
    }

    fn resume(&mut self, scope: &mut Scope) {
        self.for_links(self.keys(), scope, Link::resume);
    }

    fn abandon(&mut self, scope: &mut Scope) {
        self.for_links(self.keys(), scope, Link::abandon);
    }

    fn standing_bytes(&self) -> usize {
        let unacked: usize = self.sessions.values().map(|session| session.unacked.len()).sum();
        self.container.len()
            + self.sessions.len() * weight::CHANNEL_BYTES
            + unacked * weight::UNACKED_BYTES
            + self.links.iter().map(|(_, link)| link.standing_bytes()).sum::<usize>()
    }

    fn view(&self) -> ProtocolView {
        let (channels, container) = (self.sessions.len(), Some(self.container.clone()));
        ProtocolView { name: "AMQP 1-0", channels, channel_max: self.channel_max, container }
    }

    fn consumers(&self, wanted: &dyn Fn(&QueueEntry) -> bool) -> Vec<ConsumerView> {
        let links = self.links.iter();
        links.filter_map(|(index, link)| link.view_consumer(index as LinkKey + 1, wanted)).collect()
    }

    fn sessions(&self) -> Vec<SessionView> {
        let link = |&key| self.links[usize::from(key) - 1].view();
        let sessions = self.sessions.values().map(|session| SessionView {
            number: session.channel,
            unsettled: session.unacked.len(),
            links: session.links.values().filter_map(link).collect(),
        });
        sessions.collect()
    }

    fn send_heartbeat(&self, peer: &mut Peer) {
        peer.output.buffer.extend_from_slice(&frame::head(Kind::Amqp, 0, frame::HEAD_BYTES));
    }

    fn send_shutdown(&self, peer: &mut Peer) {
        self.send_forced_close("the broker is shutting down", peer);
    }

    fn send_forced_close(&self, reason: &str, peer: &mut Peer) {
        self.send_close(Some(&Condition::ConnectionForced.because(reason)), peer);
    }

    fn send_close_ok(&self, peer: &mut Peer) {
        self.send_close(None, peer);
    }

    fn time_out(&self, peer: &mut Peer) {
        let fault =
            Condition::ResourceLimitExceeded.because("nothing came within the idle time-out");
        peer.fail(&fault, false, |peer| self.send_close(Some(&fault), peer));
    }
}

impl Amqp10 {
    /// Before the SASL layer is done, there is no frame in which to say why.
    fn send_close(&self, fault: Option<&Fault>, peer: &mut Peer) {
        if self.step == Step::Open {
            self.send_open(0, peer);
        }
        if self.step >= Step::Open {
            let close = frame::encode(Kind::Amqp, 0, &Composite(descriptor::CLOSE, &[&fault]));
            peer.output.buffer.extend_from_slice(&close);
        }
    }

    /// Runs `act` on a link, and then does all that follows from it. An error ends the link.
    #[inline(always)]
    fn with_link(
        &mut self,
        key: LinkKey,
        scope: &mut Scope,
        act: impl FnOnce(&mut Link, &mut Context) -> Result,
    ) {
        let Some(link) = self.links.get_mut(usize::from(key) - 1) else { return };
        let session = self.sessions.get_mut(&link.channel).expect("a session outlasts its links");
        let cx = &mut Context { scope: scope.on(key), session };
        self.waiting_links -= usize::from(link.is_waiting());
        let result = act(link, cx);
        link.conclude(result, cx);
        self.waiting_links += usize::from(link.is_waiting());
        if link.is_closed() || session.response.is_some() {
            self.follow_up(key, scope);
        }
    }

    fn follow_up(&mut self, key: LinkKey, scope: &mut Scope) {
        let link = &self.links[usize::from(key) - 1];
        let (channel, session) =
            (link.channel, self.sessions.get_mut(&link.channel).expect("it was just used"));
        if let Some((name, response)) = session.response.take() {
            let is_paired = |link: &Link| link.carries_responses() && link.name == name;
            match session.links.values().find(|&&key| is_paired(&self.links[usize::from(key) - 1]))
            {
                Some(&paired) => {
                    self.with_link(paired, scope, |link, cx| link.respond(response, cx))
                }
                None => self.with_link(key, scope, |_, _| {
                    Err(Condition::PreconditionFailed
                        .because("no link of the same name takes the responses"))
                }),
            }
        } else {
            session.links.remove(&link.handle);
            self.links.remove(usize::from(key) - 1);
            self.finish_ending(channel, scope.peer);
        }
    }

    /// With a fault, the end is our idea.
    fn end_session(&mut self, channel: u16, fault: Option<Box<Fault>>, scope: &mut Scope) {
        if let Some(fault) = &fault {
            let (client, reason) = (scope.peer.address, fault.to_string());
            tracing::info!(%client, channel, ?reason, "ending a session");
        }
        let session = self.sessions.get_mut(&channel).expect("the caller found it");
        session.state = State::Ending(fault);
        let keys = session.links.values().copied().collect();
        self.for_links(keys, scope, Link::abandon);
        self.finish_ending(channel, scope.peer);
    }

    fn finish_ending(&mut self, channel: u16, peer: &mut Peer) {
        let Some(session) = self.sessions.get_mut(&channel).filter(|it| it.links.is_empty()) else {
            return;
        };
        let State::Ending(fault) = &session.state else { return };
        session.send(descriptor::END, &[&fault.as_deref()], peer);
        match fault {
            Some(_) => session.state = State::Ended,
            None => self.forget_session(channel, peer),
        }
    }

    fn forget_session(&mut self, channel: u16, peer: &mut Peer) {
        self.sessions.remove(&channel);
        peer.pass.close_channel();
    }

    fn keys(&self) -> Vec<LinkKey> {
        self.links.iter().map(|(index, _)| index as LinkKey + 1).collect()
    }

    fn for_links(
        &mut self,
        keys: Vec<LinkKey>,
        scope: &mut Scope,
        act: impl Fn(&mut Link, &mut Context),
    ) {
        for key in keys {
            self.with_link(key, scope, |link, cx| {
                act(link, cx);
                Ok(())
            });
        }
    }

    fn flush_settlements(&mut self, scope: &mut Scope) {
        while let Some(key) = self.settled.pop() {
            self.with_link(key, scope, |_, _| Ok(()));
        }
    }
}
