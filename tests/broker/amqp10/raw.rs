//! A bare socket that sends any frame, right or wrong. `serde_amqp` encodes and decodes for it.

use std::io::{Read, Write};
use std::net::TcpStream;

use leveret::amqp10::codec::Reader;
pub use leveret::amqp10::codec::descriptor::*;
use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use crate::support::{Broker, PATIENCE, QUIET};

pub const NULL: Value = Value::Null;

/// A list of values of any types.
macro_rules! fields {
    ($($field:expr),* $(,)?) => { vec![$(serde_amqp::Value::from($field)),*] };
}
pub(crate) use fields;

pub fn described(descriptor: u64, value: Value) -> Value {
    Value::Described(Box::new(Described { descriptor: Descriptor::Code(descriptor), value }))
}

pub fn composite(descriptor: u64, fields: Vec<Value>) -> Value {
    described(descriptor, Value::List(fields))
}

pub fn binary(bytes: &[u8]) -> Value {
    Value::Binary(bytes.to_vec().into())
}

pub fn encoded(value: Value) -> Vec<u8> {
    serde_amqp::to_vec(&value).unwrap()
}

pub fn data_section(bytes: &[u8]) -> Vec<u8> {
    encoded(described(DATA, binary(bytes)))
}

pub fn frame(kind: u8, channel: u8, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 8).to_be_bytes()[..], &[2, kind, 0, channel], body].concat()
}

#[derive(Debug)]
pub struct Frame {
    pub descriptor: u64,
    pub fields: Vec<Value>,
    pub payload: Vec<u8>,
    pub size: usize,
}

impl Frame {
    pub fn get(&self, index: usize) -> Value {
        self.fields.get(index).cloned().unwrap_or(NULL)
    }

    #[track_caller]
    pub fn assert_says(&self, text: &str) {
        assert!(format!("{:?}", self.fields).contains(text), "{text} is not in {self:?}");
    }
}

pub struct Raw {
    pub socket: TcpStream,
    /// Of the transfer frames that it has read.
    pub next_incoming_id: u32,
}

impl Raw {
    pub fn connect(broker: &Broker) -> Self {
        let socket = TcpStream::connect(broker.amqp).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket, next_incoming_id: 0 }
    }

    /// Returns the code of the SASL outcome.
    pub fn log_in(&mut self, mechanism: &str, response: &[u8]) -> Value {
        self.exchange_header(b"AMQP\x03\x01\0\0");
        self.expect(SASL_MECHANISMS);
        let init = composite(SASL_INIT, fields![Value::Symbol(mechanism.into()), binary(response)]);
        self.write(&frame(1, 0, &encoded(init)));
        self.expect(SASL_OUTCOME).get(0)
    }

    /// Logs in, and sends an `open` with these fields.
    pub fn open(broker: &Broker, open: Vec<Value>) -> (Self, Frame) {
        let mut raw = Self::connect(broker);
        assert_eq!(raw.log_in("PLAIN", b"\0guest\0guest"), Value::Ubyte(0));
        raw.exchange_header(b"AMQP\0\x01\0\0");
        raw.send(OPEN, open);
        let answer = raw.expect(OPEN);
        (raw, answer)
    }

    pub fn session(broker: &Broker) -> Self {
        Self::open(broker, fields!["raw"]).0.begin(u32::MAX)
    }

    pub fn begin(mut self, window: u32) -> Self {
        self.send(BEGIN, fields![NULL, 0_u32, window, u32::MAX]);
        self.expect(BEGIN);
        self
    }

    pub fn send_attach(&mut self, name: &str, handle: u32, receives: bool, terminus: Value) {
        let (source, target) = if receives { (terminus, NULL) } else { (NULL, terminus) };
        self.send(
            ATTACH,
            fields![name, handle, receives, NULL, NULL, source, target, NULL, NULL, 0_u32],
        );
    }

    /// Returns the link's credit.
    pub fn sender(&mut self, handle: u32, address: &str) -> Value {
        self.send_attach("sender", handle, false, composite(TARGET, fields![address]));
        self.expect(ATTACH);
        self.expect(FLOW).get(6)
    }

    pub fn receiver(&mut self, handle: u32, address: &str) {
        self.send_attach("receiver", handle, true, composite(SOURCE, fields![address]));
        self.expect(ATTACH);
    }

    /// `link` is the handle and the fields after it.
    pub fn flow(&mut self, window: u32, link: Vec<Value>) {
        self.send(FLOW, [fields![self.next_incoming_id, window, 0_u32, u32::MAX], link].concat());
    }

    /// `rest` is the fields from `settled` on.
    pub fn transfer(&mut self, handle: u32, id: u32, rest: Vec<Value>, payload: &[u8]) {
        let fields = [fields![handle, id, binary(&id.to_be_bytes()), 0_u32], rest].concat();
        self.write(&frame(0, 0, &[&encoded(composite(TRANSFER, fields)), payload].concat()));
    }

    pub fn send(&mut self, descriptor: u64, fields: Vec<Value>) {
        self.write(&frame(0, 0, &encoded(composite(descriptor, fields))));
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    pub fn read(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.socket.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Passes over empty frames.
    pub fn next(&mut self) -> Frame {
        let size = u32::from_be_bytes(self.read(8)[..4].try_into().unwrap()) as usize;
        let body = self.read(size - 8);
        let mut reader = Reader(&body);
        let Ok((descriptor, _)) = reader.described() else { return self.next() };
        let (performative, payload) = body.split_at(body.len() - reader.0.len());
        let Ok(Value::List(fields)) = serde_amqp::from_slice(&performative[3..]) else {
            panic!("no list in {performative:?}");
        };
        self.next_incoming_id += u32::from(descriptor == TRANSFER);
        Frame { descriptor, fields, payload: payload.to_vec(), size }
    }

    #[track_caller]
    pub fn expect(&mut self, descriptor: u64) -> Frame {
        let frame = self.next();
        assert_eq!(frame.descriptor, descriptor, "{frame:?}");
        frame
    }

    #[track_caller]
    pub fn expect_nothing(&mut self) {
        self.socket.set_read_timeout(Some(QUIET)).unwrap();
        let is_quiet = self.socket.peek(&mut [0]).is_err();
        self.socket.set_read_timeout(Some(PATIENCE)).unwrap();
        assert!(is_quiet, "{:?}", self.next());
    }

    #[track_caller]
    pub fn expect_hang_up(&mut self) {
        assert_eq!(self.socket.read(&mut [0]).unwrap(), 0);
    }

    pub fn exchange_header(&mut self, header: &[u8]) {
        self.write(header);
        assert_eq!(self.read(8), header);
    }
}

pub fn nested_lists(depth: usize) -> Vec<u8> {
    let head = |level: usize| {
        [&[0xd0][..], &(9 * (depth - level) as u32 - 4).to_be_bytes(), &[0, 0, 0, 1]].concat()
    };
    (0..depth).flat_map(head).chain([0x40]).collect()
}
