//! An AMQP 1.0 connection with one session. Its links keep the addresses that their queues had
//! when they attached.

use std::collections::BTreeMap;
use std::mem;

use fastrand::Rng;
use leveret::amqp10::codec::Reader;
use leveret::amqp10::codec::descriptor::*;
use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use crate::client::{Dialect, Parting};
use crate::fact::Look;
use crate::model::{Copy, Effect, HANGING, Kind, Model, QUEUES, Queue, Way, some_queue};

const NULL: Value = Value::Null;
const WINDOW: u32 = 1 << 30;

macro_rules! fields {
    ($($field:expr),* $(,)?) => { vec![$(Value::from($field)),*] };
}

#[derive(Debug)]
enum Role {
    Sender(Way),
    Receiver(Queue, Option<Look>),
}

#[derive(Debug)]
struct Link {
    party: usize,
    role: Role,
    is_attached: bool,
    is_detaching: bool,
    delivery_count: u32,
    /// Its credit ends at this count.
    credit_end: u32,
    /// By delivery id.
    unsettled: BTreeMap<u32, Copy>,
    /// The answer to its detach shows that these are done.
    settlements: Vec<Effect>,
}

#[derive(Debug, Default)]
pub struct Amqp10 {
    output: Vec<u8>,
    /// By handle. None is used twice.
    links: BTreeMap<u32, Link>,
    handles: u32,
    unconfirmed: BTreeMap<u32, Effect>,
    sent: u32,
    received: u32,
    is_closing: bool,
}

impl Amqp10 {
    pub fn new() -> Self {
        let mut this = Self { output: b"AMQP\x03\x01\0\0".into(), ..Self::default() };
        let init = fields![Value::Symbol("PLAIN".into()), binary(b"\0guest\0guest")];
        this.frame(1, SASL_INIT, init, &[]);
        this.output.extend(b"AMQP\0\x01\0\0");
        this.send(OPEN, fields!["model"]);
        this.send(BEGIN, fields![NULL, 0_u32, WINDOW, WINDOW]);
        this
    }

    fn attach(&mut self, model: &mut Model, rng: &mut Rng) {
        let address = |queue: Queue| fields![format!("/queues/{}", QUEUES[queue].0)];
        let lasting = some_queue(rng, |kind| kind == Kind::Lasting);
        let any = some_queue(rng, |kind| matches!(kind, Kind::Lasting | Kind::Changing));
        let (role, source, target) = match rng.u8(..5) {
            0 => (Role::Sender(Way::Fanout), NULL, list(TARGET, fields!["/exchanges/amq.fanout"])),
            1 | 2 => (Role::Sender(Way::Direct(lasting)), NULL, list(TARGET, address(lasting))),
            _ => (Role::Receiver(any, model.look(any)), list(SOURCE, address(any)), NULL),
        };
        let (handle, receives) = (self.handles, matches!(role, Role::Receiver(..)));
        self.handles += 1;
        let name = handle.to_string();
        self.send(
            ATTACH,
            fields![name, handle, receives, NULL, NULL, source, target, NULL, NULL, 0_u32],
        );
        let link = Link {
            party: model.new_party(),
            role,
            is_attached: false,
            is_detaching: false,
            delivery_count: 0,
            credit_end: 0,
            unsettled: BTreeMap::new(),
            settlements: Vec::new(),
        };
        self.links.insert(handle, link);
    }

    fn publish(&mut self, handle: u32, way: Way, model: &mut Model, rng: &mut Rng) {
        let link = self.links.get_mut(&handle).unwrap();
        if link.delivery_count == link.credit_end {
            return;
        }
        link.delivery_count += 1;
        let (number, body) = model.compose(link.party, way, rng);
        self.unconfirmed.insert(self.sent, model.publish(number));
        let sections = [list(HEADER, fields![rng.bool()]), described(DATA, binary(&body))];
        let transfer = fields![handle, self.sent, binary(&self.sent.to_be_bytes()), 0_u32];
        self.frame(0, TRANSFER, transfer, &sections.map(encoded).concat());
        self.sent += 1;
    }

    fn grant(&mut self, handle: u32, more: u32) {
        let link = self.links.get_mut(&handle).unwrap();
        link.credit_end += more;
        let (count, credit) = (link.delivery_count, link.credit_end - link.delivery_count);
        self.send(FLOW, fields![self.received, WINDOW, self.sent, WINDOW, handle, count, credit]);
    }

    fn settle(&mut self, handle: u32, id: u32, outcome: u64, model: &mut Model) {
        let link = self.links.get_mut(&handle).unwrap();
        let copy = link.unsettled.remove(&id).unwrap();
        match outcome {
            ACCEPTED => link.settlements.push(model.take(copy)),
            REJECTED => link.settlements.push(model.reject(copy)),
            _ => {}
        }
        self.send(DISPOSITION, fields![true, id, id, true, list(outcome, Vec::new())]);
    }

    fn detach(&mut self, handle: u32) {
        if !mem::replace(&mut self.links.get_mut(&handle).unwrap().is_detaching, true) {
            self.send(DETACH, fields![handle, true]);
        }
    }

    fn handle(&mut self, descriptor: u64, fields: &[Value], payload: &[u8], model: &mut Model) {
        let number = |at: usize| match fields.get(at) {
            Some(&Value::Uint(number)) => Some(number),
            _ => None,
        };
        match (descriptor, number(0)) {
            (ATTACH, _) => self.links.get_mut(&number(1).unwrap()).unwrap().is_attached = true,
            (FLOW, _) => {
                let link = number(4).and_then(|handle| self.links.get_mut(&handle));
                if let Some(link) = link.filter(|link| matches!(link.role, Role::Sender(_))) {
                    link.credit_end = number(5).unwrap() + number(6).unwrap();
                }
            }
            (DISPOSITION, _) => {
                assert_eq!(fields[4], list(ACCEPTED, Vec::new()));
                for id in number(1).unwrap()..=number(2).or(number(1)).unwrap() {
                    model.conclude(self.unconfirmed.remove(&id).expect("a second outcome"), true);
                }
            }
            (TRANSFER, Some(handle)) => {
                assert_eq!(number(1), Some(self.received));
                self.links.get_mut(&handle).unwrap().receive(self.received, payload, model);
                self.received += 1;
            }
            (DETACH, Some(handle)) => {
                let has_failed = fields.get(2).is_some_and(|error| *error != NULL);
                self.detach(handle);
                let link = self.links.remove(&handle).unwrap();
                let has_cause = matches!(link.role, Role::Receiver(queue, look) if !model.has_existed_since(queue, look));
                assert!(!has_failed || has_cause, "{fields:?} had no cause");
                link.settlements.into_iter().for_each(|it| model.conclude(it, !has_failed));
            }
            (SASL_MECHANISMS | SASL_OUTCOME | OPEN | BEGIN, _) => {}
            _ => panic!("{descriptor} came, with {fields:?}"),
        }
    }

    fn send(&mut self, descriptor: u64, fields: Vec<Value>) {
        self.frame(0, descriptor, fields, &[]);
    }

    fn frame(&mut self, kind: u8, descriptor: u64, fields: Vec<Value>, payload: &[u8]) {
        let performative = encoded(list(descriptor, fields));
        let size = (8 + performative.len() + payload.len()) as u32;
        if !self.is_closing {
            self.output.extend(
                [&size.to_be_bytes(), &[2, kind, 0, 0][..], &performative, payload].concat(),
            );
        }
    }

    fn open_handles(&self) -> Vec<u32> {
        let open = self.links.iter().filter(|(_, link)| link.is_attached && !link.is_detaching);
        open.map(|(handle, _)| *handle).collect()
    }
}

impl Link {
    fn receive(&mut self, id: u32, payload: &[u8], model: &mut Model) {
        let Role::Receiver(queue, _) = self.role else { panic!("a sender got a transfer") };
        self.delivery_count += 1;
        assert!(self.delivery_count <= self.credit_end, "a transfer without credit");
        let (mut rest, mut is_first, mut body) = (payload, false, &[][..]);
        while !rest.is_empty() {
            let section = rest;
            let mut reader = Reader(section);
            let (descriptor, item) = reader.described().unwrap();
            rest = reader.0;
            match descriptor {
                HEADER => is_first = take_list(&mut &section[..]).1.get(3) == Some(&true.into()),
                DATA => body = item.binary().unwrap(),
                _ => {}
            }
        }
        let copy = model.identify(queue, b"", body);
        model.deliver(self.party, copy, !is_first);
        self.unsettled.insert(id, copy);
    }
}

impl Dialect for Amqp10 {
    fn act(&mut self, model: &mut Model, rng: &mut Rng) {
        let Some(handle) = rng.choice(self.open_handles()).filter(|_| rng.u8(..8) > 0) else {
            return if self.links.len() < 4 {
                self.attach(model, rng)
            };
        };
        let link = &self.links[&handle];
        match (&link.role, rng.choice(link.unsettled.keys())) {
            _ if rng.u8(..24) == 0 => self.detach(handle),
            (&Role::Sender(way), _) => {
                (0..rng.u8(1..5)).for_each(|_| self.publish(handle, way, model, rng));
            }
            (_, Some(&id)) if rng.u8(..4) > 0 => {
                let outcome = rng.choice([ACCEPTED, ACCEPTED, RELEASED, REJECTED]).unwrap();
                self.settle(handle, id, outcome, model);
            }
            _ => self.grant(handle, rng.u32(1..6)),
        }
    }

    fn finish_work(&mut self, model: &mut Model) {
        for handle in self.open_handles() {
            while let Some(&id) = self.links[&handle].unsettled.keys().next() {
                self.settle(handle, id, ACCEPTED, model);
            }
            let link = &self.links[&handle];
            if matches!(link.role, Role::Receiver(..)) && link.delivery_count == link.credit_end {
                self.grant(handle, 50);
            }
        }
    }

    fn close(&mut self) {
        self.send(CLOSE, Vec::new());
        self.is_closing = true;
    }

    fn take_output(&mut self) -> Vec<u8> {
        mem::take(&mut self.output)
    }

    fn read(&mut self, input: &mut &[u8], model: &mut Model) -> Option<Parting> {
        loop {
            let head: &[u8; 8] = input.first_chunk()?;
            let is_protocol_header = head.starts_with(b"AMQP");
            let size =
                if is_protocol_header { 8 } else { u32::from_be_bytes(*head.first_chunk()?) };
            let mut body = &input.split_off(..size as usize)?[8..];
            if body.is_empty() {
                continue;
            }
            match take_list(&mut body) {
                (CLOSE, fields) if fields.iter().all(|it| *it == NULL) => {
                    return Some(Parting::Agreed);
                }
                (CLOSE, _) => {
                    self.close();
                    return Some(Parting::Forced);
                }
                (descriptor, fields) => self.handle(descriptor, &fields, body, model),
            }
        }
    }

    fn check_answered(&self) {
        let is_answered = self.open_handles().len() == self.links.len();
        assert!(is_answered && self.unconfirmed.is_empty(), "{HANGING}: {self:?}");
    }

    fn consumed_queues(&self) -> Vec<Queue> {
        let queue =
            |link: &Link| if let Role::Receiver(queue, _) = link.role { Some(queue) } else { None };
        self.links.values().filter_map(queue).collect()
    }

    fn end(&mut self, is_done: bool, model: &mut Model) {
        let settlements = self.links.values_mut().flat_map(|link| link.settlements.drain(..));
        settlements.for_each(|settlement| model.conclude(settlement, is_done));
    }
}

fn take_list(bytes: &mut &[u8]) -> (u64, Vec<Value>) {
    let mut reader = Reader(bytes);
    let (descriptor, _) = reader.described().unwrap();
    let taken = bytes.split_off(..bytes.len() - reader.0.len()).unwrap();
    let Ok(Value::List(fields)) = serde_amqp::from_slice(&taken[3..]) else { panic!("{taken:?}") };
    (descriptor, fields)
}

fn described(descriptor: u64, value: Value) -> Value {
    Value::Described(Box::new(Described { descriptor: Descriptor::Code(descriptor), value }))
}

fn list(descriptor: u64, fields: Vec<Value>) -> Value {
    described(descriptor, Value::List(fields))
}

fn binary(bytes: &[u8]) -> Value {
    Value::Binary(bytes.to_vec().into())
}

fn encoded(value: Value) -> Vec<u8> {
    serde_amqp::to_vec(&value).unwrap()
}
