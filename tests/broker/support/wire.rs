//! A bare AMQP connection, for the bytes that a client library will not send and the order of
//! frames that it will not show. It checks the framing of all that it reads.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{any, io};

use amq_protocol::protocol::{
    AMQPClass, basic, channel, confirm, connection, exchange, parse_class, queue,
};
use amq_protocol::types::AMQPValue;

use super::encode::*;
use super::{Broker, PATIENCE, QUIET, poll};

/// A method, with its content if it has any.
#[derive(Debug)]
pub struct Incoming {
    pub channel: u16,
    pub method: AMQPClass,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

impl Incoming {
    pub fn find<M: Method>(&self) -> Option<M> {
        M::find(&self.method)
    }

    #[track_caller]
    pub fn method<M: Method>(&self) -> M {
        match self.find() {
            Some(method) => method,
            None => panic!("{:?} came where {} was due", self.method, any::type_name::<M>()),
        }
    }

    /// The number that the body starts with.
    pub fn number(&self) -> u64 {
        let digits = self.body.split(|&byte| byte == b' ').next().unwrap();
        str::from_utf8(digits).unwrap().parse().unwrap()
    }
}

/// Its helpers work on channel 1, and expect no other traffic meanwhile.
pub struct Wire {
    socket: BufReader<TcpStream>,
    frame_max: usize,
}

impl Wire {
    /// The channel that [`Wire::fill`] opens for a while.
    const SPARE_CHANNEL: u16 = 99;

    /// A socket on which nothing has been said.
    pub fn dial(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { socket: BufReader::new(socket), frame_max: 4096 }
    }

    /// Has read connection.start.
    pub fn greet(address: SocketAddr) -> (Self, connection::Start) {
        let mut wire = Self::dial(address);
        wire.write(PROTOCOL_HEADER);
        let start = wire.expect(0);
        (wire, start)
    }

    /// Greets until the kernel hands the connection to `shard`.
    pub fn greet_shard(broker: &Broker, shard: i32) -> (Self, connection::Start) {
        poll("a connection to the shard", || {
            let (wire, start) = Self::greet(broker.amqp);
            let landed = &start.server_properties.inner()["shard"];
            (*landed == AMQPValue::LongInt(shard)).then_some((wire, start))
        })
    }

    /// Logged in, with channel 1 open.
    pub fn open(broker: &Broker) -> Self {
        Self::tuned(broker, 131_072, 0)
    }

    pub fn tuned(broker: &Broker, frame_max: u32, heartbeat: u16) -> Self {
        Self::greet(broker.amqp).0.log_in(frame_max, heartbeat)
    }

    pub fn on_shard(broker: &Broker, shard: i32) -> Self {
        Self::greet_shard(broker, shard).0.log_in(131_072, 0)
    }

    pub fn log_in(mut self, frame_max: u32, heartbeat: u16) -> Self {
        self.tune(frame_max, heartbeat);
        self.call::<connection::OpenOk>(0, open("/"));
        self.open_channel(1);
        self
    }

    /// Goes from connection.start to just before connection.open.
    pub fn tune(&mut self, frame_max: u32, heartbeat: u16) {
        let connection::Tune { channel_max, .. } = self.call(0, guest());
        self.send(0, connection::TuneOk { channel_max, frame_max, heartbeat });
        self.frame_max = self.frame_max.max(frame_max as usize);
    }

    pub fn socket(&self) -> &TcpStream {
        self.socket.get_ref()
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.socket().write_all(bytes).expect("the broker takes what is sent");
    }

    #[track_caller]
    pub fn send(&mut self, channel: u16, request: impl Method) {
        self.write(&method(channel, request));
    }

    /// Returns the frame's type, channel and payload.
    #[track_caller]
    pub fn read_frame(&mut self) -> (u8, u16, Vec<u8>) {
        self.try_read_frame().expect("a frame from the broker")
    }

    #[track_caller]
    fn try_read_frame(&mut self) -> io::Result<(u8, u16, Vec<u8>)> {
        let mut head = [0; 7];
        self.socket.read_exact(&mut head)?;
        let [kind, high, low, size @ ..] = head;
        let size = u32::from_be_bytes(size) as usize;
        assert!(size + FRAME_OVERHEAD_BYTES <= self.frame_max, "a frame of {size} bytes");
        let mut payload = vec![0; size + 1];
        self.socket.read_exact(&mut payload)?;
        assert_eq!(payload.pop(), Some(FRAME_END));
        Ok((kind, u16::from_be_bytes([high, low]), payload))
    }

    #[track_caller]
    fn read_kind(&mut self, wanted: u8) -> io::Result<(u16, Vec<u8>)> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let (kind, channel, payload) = self.try_read_frame()?;
            if kind != HEARTBEAT || Instant::now() > deadline {
                assert_eq!(kind, wanted, "the frame's type");
                return Ok((channel, payload));
            }
        }
    }

    #[track_caller]
    pub fn next(&mut self) -> Incoming {
        self.try_next().expect("a frame from the broker")
    }

    /// For a broker that may be killed at any moment.
    #[track_caller]
    pub fn try_next(&mut self) -> io::Result<Incoming> {
        use basic::AMQPMethod::{Deliver, GetOk, Return};
        let (channel, payload) = self.read_kind(METHOD)?;
        let (rest, method) = parse_class(&payload[..]).unwrap();
        assert!(rest.is_empty(), "bytes after {method:?}");
        let (mut properties, mut body) = (Vec::new(), Vec::new());
        if matches!(method, AMQPClass::Basic(Deliver(_) | GetOk(_) | Return(_))) {
            let (header_channel, header) = self.read_kind(HEADER)?;
            assert_eq!((header_channel, &header[..4]), (channel, &[0, 60, 0, 0][..]));
            let size = u64::from_be_bytes(header[4..12].try_into().unwrap()) as usize;
            properties = header[12..].to_vec();
            while body.len() < size {
                let (body_channel, part) = self.read_kind(BODY)?;
                assert_eq!(body_channel, channel);
                body.extend(part);
            }
            assert_eq!(body.len(), size);
        }
        Ok(Incoming { channel, method, properties, body })
    }

    /// The next method, if one starts to arrive within `limit`.
    #[track_caller]
    pub fn next_within(&mut self, limit: Duration) -> Option<Incoming> {
        if self.socket.buffer().is_empty() {
            self.socket().set_read_timeout(Some(limit)).unwrap();
            let silent = self.socket.fill_buf().is_err_and(|e| e.kind() == ErrorKind::WouldBlock);
            self.socket().set_read_timeout(Some(PATIENCE)).unwrap();
            if silent {
                return None;
            }
        }
        Some(self.next())
    }

    #[track_caller]
    pub fn expect<M: Method>(&mut self, channel: u16) -> M {
        let incoming = self.next();
        let method = incoming.method();
        assert_eq!(incoming.channel, channel, "the channel of {:?}", incoming.method);
        method
    }

    /// Like [`Wire::expect`], but passes over deliveries.
    #[track_caller]
    pub fn expect_among_deliveries<M: Method>(&mut self) -> M {
        loop {
            let incoming = self.next();
            if incoming.find::<basic::Deliver>().is_none() {
                return incoming.method();
            }
        }
    }

    #[track_caller]
    pub fn call<Reply: Method>(&mut self, channel: u16, request: impl Method) -> Reply {
        self.send(channel, request);
        self.expect(channel)
    }

    /// A round trip, during which nothing else may come.
    #[track_caller]
    pub fn sync(&mut self) {
        self.call::<exchange::DeclareOk>(1, passive_exchange("amq.direct"));
    }

    #[track_caller]
    pub fn expect_silence(&mut self) {
        assert_eq!(self.next_within(QUIET).map(|incoming| incoming.method), None);
        self.sync();
    }

    /// Waits for the broker to close the socket, and returns what came before that.
    #[track_caller]
    pub fn expect_hang_up(&mut self) -> Vec<u8> {
        let (mut bytes, deadline) = (Vec::new(), Instant::now() + PATIENCE);
        for byte in (&mut self.socket).bytes() {
            assert!(Instant::now() < deadline, "the broker kept the socket open");
            match byte.as_ref().map_err(io::Error::kind) {
                Err(ErrorKind::ConnectionReset) => break,
                _ => bytes.push(byte.expect("the broker closes the socket")),
            }
        }
        bytes
    }

    /// Awaits connection.close, answers it, and awaits the end of the socket.
    #[track_caller]
    pub fn expect_close(&mut self) -> connection::Close {
        let close = self.expect(0);
        // After a framing error the broker need not wait for the answer.
        let _ = self.socket().write_all(&method(0, connection::CloseOk {}));
        self.expect_hang_up();
        close
    }

    /// Awaits the end of the socket, with at most a connection.close before it.
    #[track_caller]
    pub fn expect_refusal(&mut self) {
        if self.socket.fill_buf().is_ok_and(|bytes| !bytes.is_empty()) {
            self.expect_close();
        }
        assert_eq!(self.expect_hang_up(), b"");
    }

    /// Awaits one basic.ack, alone or among several, for each of `numbers` and for nothing else.
    #[track_caller]
    pub fn expect_confirms(&mut self, channel: u16, numbers: Range<u64>) {
        let mut open: BTreeSet<u64> = numbers.collect();
        while !open.is_empty() {
            let basic::Ack { delivery_tag, multiple } = self.expect(channel);
            assert!(open.remove(&delivery_tag), "a confirm for {delivery_tag} was not due");
            if multiple {
                open = open.split_off(&delivery_tag);
            }
        }
    }

    #[track_caller]
    pub fn open_channel(&mut self, channel: u16) {
        self.call::<channel::OpenOk>(channel, channel::Open {});
    }

    #[track_caller]
    pub fn close_channel(&mut self, channel: u16) {
        self.send(channel, channel::Close { reply_code: 200, ..Default::default() });
        self.expect_among_deliveries::<channel::CloseOk>();
    }

    #[track_caller]
    pub fn close(mut self) {
        self.send(0, connection::Close { reply_code: 200, ..Default::default() });
        self.expect_among_deliveries::<connection::CloseOk>();
    }

    #[track_caller]
    pub fn select_confirms(&mut self, channel: u16) {
        self.call::<confirm::SelectOk>(channel, confirm::Select { nowait: false });
    }

    #[track_caller]
    pub fn declare(&mut self, queue: &str) {
        self.call::<queue::DeclareOk>(1, durable_queue(queue));
    }

    #[track_caller]
    pub fn bind(&mut self, queue: &str, exchange: &str) {
        self.call::<queue::BindOk>(1, bind(queue, exchange));
    }

    #[track_caller]
    pub fn prefetch(&mut self, prefetch_count: u16) {
        self.call::<basic::QosOk>(1, basic::Qos { prefetch_count, global: false });
    }

    #[track_caller]
    pub fn channel_prefetch(&mut self, prefetch_count: u16) {
        self.call::<basic::QosOk>(1, basic::Qos { prefetch_count, global: true });
    }

    #[track_caller]
    pub fn consume(&mut self, queue: &str) {
        self.call::<basic::ConsumeOk>(1, consume(queue));
    }

    /// The number of ready messages.
    #[track_caller]
    pub fn depth(&mut self, queue: &str) -> u64 {
        self.call::<queue::DeclareOk>(1, passive_queue(queue)).message_count.into()
    }

    /// Publishes numbered messages, and waits until they are confirmed.
    #[track_caller]
    pub fn fill(&mut self, to: basic::Publish, numbers: Range<u64>) {
        self.fill_with(to, numbers, PERSISTENT, 0);
    }

    /// As [`Wire::fill`], with bodies that are [`padded`].
    #[track_caller]
    pub fn fill_with(
        &mut self,
        to: basic::Publish,
        numbers: Range<u64>,
        properties: &[u8],
        body_bytes: usize,
    ) {
        self.open_channel(Self::SPARE_CHANNEL);
        self.select_confirms(Self::SPARE_CHANNEL);
        let one = |number| {
            message(Self::SPARE_CHANNEL, to.clone(), properties, &padded(number, body_bytes))
        };
        self.write(&numbers.clone().map(one).collect::<Vec<_>>().concat());
        self.expect_confirms(Self::SPARE_CHANNEL, 1..1 + numbers.end - numbers.start);
        self.close_channel(Self::SPARE_CHANNEL);
    }

    /// The next delivery of a numbered message.
    #[track_caller]
    pub fn delivery(&mut self) -> (basic::Deliver, u64) {
        let incoming = self.next();
        (incoming.method(), incoming.number())
    }

    /// Awaits these numbered messages, in order.
    #[track_caller]
    pub fn expect_numbers(&mut self, numbers: impl IntoIterator<Item = u64>) {
        for number in numbers {
            assert_eq!(self.delivery().1, number);
        }
    }

    /// Takes the message that must be at the head of `queue`.
    #[track_caller]
    pub fn get(&mut self, queue: &str) -> Incoming {
        self.send(1, get(queue));
        let incoming = self.next();
        incoming.method::<basic::GetOk>();
        incoming
    }

    /// Takes all the numbered messages that are ready.
    #[track_caller]
    pub fn drain(&mut self, queue: &str) -> Vec<u64> {
        (0..self.depth(queue)).map(|_| self.get(queue).number()).collect()
    }
}
