//! A broker with the virtual hosts `v` and `other`, and ways to be one of its users.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use amq_protocol::protocol::{channel, connection};
use base64::prelude::{BASE64_STANDARD, Engine};
pub use serde_json::Value::Null;
pub use serde_json::json;

use crate::amqp10::raw::{self, Raw, fields};
use crate::support::encode::*;
use crate::support::*;

pub const PASSWORD: &str = "correct horse";
pub const ALL: [&str; 3] = [".*"; 3];

pub struct Site {
    pub admin: Http,
    pub broker: Broker,
}

impl Site {
    /// With the user `ann`, who may do anything in `v`.
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with(flags: &[&str]) -> Self {
        let broker = Broker::with(&[&["--vhosts", "/,v,other"], flags].concat());
        let site = Self { admin: Http::guest(&broker), broker };
        site.add_user("ann", "management");
        site.grant("ann", "v", ALL);
        site
    }

    pub fn restart(&mut self, flags: &[&str]) {
        self.broker.kill();
        self.broker.restart(flags);
        self.admin = Http::guest(&self.broker);
    }

    pub fn put(&self, path: &str, body: serde_json::Value) {
        self.admin.ok("PUT", &format!("/api/{path}"), body);
    }

    pub fn delete(&self, path: &str) {
        self.admin.ok("DELETE", &format!("/api/{path}"), Null);
    }

    pub fn add_user(&self, user: &str, tags: &str) {
        self.put(&format!("users/{user}"), json!({"password": PASSWORD, "tags": tags}));
    }

    pub fn grant(&self, user: &str, vhost: &str, [configure, write, read]: [&str; 3]) {
        let patterns = json!({"configure": configure, "write": write, "read": read});
        self.put(&format!("permissions/{vhost}/{user}"), patterns);
    }

    pub fn grant_topic(&self, user: &str, exchange: &str, [write, read]: [&str; 2]) {
        let patterns = json!({"exchange": exchange, "write": write, "read": read});
        self.put(&format!("topic-permissions/v/{user}"), patterns);
    }

    /// With channel 1 open, or else the text of the refusal.
    pub fn try_wire(&self, user: &str, vhost: &str) -> Result<Wire, String> {
        let password = if user == "guest" { user } else { PASSWORD };
        let mut wire = log_in(self.broker.amqp, as_user(user, password))?;
        wire.send(0, connection::TuneOk { channel_max: 0, frame_max: 0, heartbeat: 0 });
        wire.send(0, open(vhost));
        answer(&mut wire)?;
        wire.send(1, channel::Open {});
        answer(&mut wire).map(|()| wire)
    }

    /// In `v`.
    pub fn wire(&self, user: &str) -> Wire {
        self.try_wire(user, "v").unwrap()
    }

    /// With a session begun, or else the fields of the refusal.
    pub fn try_raw(&self, user: &str, vhost: &str) -> Result<Raw, String> {
        let mut raw = Raw::connect(&self.broker);
        assert_eq!(raw.log_in("PLAIN", format!("\0{user}\0{PASSWORD}").as_bytes()), 0_u8.into());
        raw.exchange_header(b"AMQP\0\x01\0\0");
        raw.send(raw::OPEN, fields!["raw", format!("vhost:{vhost}")]);
        raw.expect(raw::OPEN);
        raw.send(raw::BEGIN, fields![raw::NULL, 0_u32, u32::MAX, u32::MAX]);
        let frame = raw.next();
        (frame.descriptor == raw::BEGIN).then_some(raw).ok_or_else(|| format!("{frame:?}"))
    }

    pub fn raw(&self, user: &str) -> Raw {
        self.try_raw(user, "v").unwrap()
    }

    pub fn http(&self, user: &str) -> Http {
        Http::user(&self.broker, user, PASSWORD)
    }
}

pub fn as_user(user: &str, password: &str) -> connection::StartOk {
    start_ok("PLAIN", format!("\0{user}\0{password}").as_bytes())
}

/// Has read `connection.tune`.
pub fn log_in(address: SocketAddr, login: connection::StartOk) -> Result<Wire, String> {
    let (mut wire, _) = Wire::greet(address);
    wire.send(0, login);
    answer(&mut wire).map(|()| wire)
}

pub fn is_let_in(broker: &Broker, user: &str, password: &str) -> bool {
    log_in(broker.amqp, as_user(user, password)).is_ok()
}

/// Fails with the text of a close, if that is what comes next.
pub fn answer(wire: &mut Wire) -> Result<(), String> {
    let incoming = wire.next();
    let channel = incoming.find::<channel::Close>().map(|close| close.reply_text);
    let connection = incoming.find::<connection::Close>().map(|close| close.reply_text);
    channel.or(connection).map_or(Ok(()), |text| Err(text.to_string()))
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, String>, words: &str) {
    let text = result.err().unwrap_or_else(|| panic!("it was not refused with {words}"));
    assert!(text.contains(words), "{words} is not in {text}");
}

pub fn basic(user: &str, password: &str) -> String {
    format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// Sends exactly these headers. Returns the status, and all that came.
pub fn request(broker: &Broker, method_and_path: &str, headers: &[&str]) -> (u16, String) {
    let mut socket = TcpStream::connect(broker.http).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let head = format!("{method_and_path} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n");
    socket.write_all(head.as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response)
}
