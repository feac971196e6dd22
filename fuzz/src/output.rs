//! Checks what the broker writes: whole, well-formed frames, within the agreed size.

use std::collections::BTreeMap;

use leveret::amqp10::codec::performative::Transfer;
use leveret::amqp10::codec::sections::{Sections, check_body};
use leveret::amqp10::codec::{Reader, descriptor, frame as frame10};
use leveret::amqp091::codec::content::Header;
use leveret::amqp091::codec::frame::{self, Frame, Kind};
use leveret::amqp091::codec::ids;
use leveret::amqp091::codec::properties::Summary;

use crate::connections::Protocol;

/// What one client has been sent.
pub struct Reading {
    pub protocol: Protocol,
    pub is_open: bool,
    pub bytes: usize,
    /// For each message, the size of its properties, or of its sections before the body.
    pub properties_bytes: Vec<usize>,
    frame_max: u32,
    missing_body_bytes: u64,
    /// By channel and delivery id.
    unfinished: BTreeMap<(u16, Option<u32>), Vec<u8>>,
}

impl Reading {
    pub fn new(protocol: Protocol, frame_max: u32) -> Self {
        let (is_open, bytes, properties_bytes, missing_body_bytes, unfinished) = Default::default();
        Self {
            protocol,
            is_open,
            bytes,
            properties_bytes,
            frame_max,
            missing_body_bytes,
            unfinished,
        }
    }

    pub fn check(&mut self, mut output: &[u8]) {
        self.bytes += output.len();
        while !output.is_empty() {
            // A client's first bytes decide its protocol, whichever its script is meant for.
            output = match (output.strip_prefix(b"AMQP"), self.protocol) {
                (Some(header), _) => {
                    self.protocol =
                        if header[1] == 1 { Protocol::Amqp10 } else { Protocol::Amqp091 };
                    &header[4..]
                }
                (None, Protocol::Amqp10) if output[0] == 0 => self.amqp10(output),
                (None, _) => self.amqp091(output),
            };
        }
    }

    fn amqp091<'a>(&mut self, output: &'a [u8]) -> &'a [u8] {
        // As in RabbitMQ, properties go out whole, even to a client with smaller frames.
        let is_header = output[0] == Kind::Header as u8;
        let max_bytes =
            if is_header { u32::MAX } else { self.frame_max - frame::OVERHEAD_BYTES as u32 };
        let (frame, rest) = Frame::parse(output, max_bytes).unwrap().expect("a whole frame");
        assert_eq!(frame.kind == Kind::Body, self.missing_body_bytes > 0, "a body is out of place");
        match (frame.kind, frame.method_id()) {
            (Kind::Body, _) => self.missing_body_bytes -= frame.payload.len() as u64,
            (Kind::Header, _) => {
                let header = Header::parse(frame.payload).unwrap();
                Summary::of(header.properties).unwrap();
                self.missing_body_bytes = header.body_size;
                self.properties_bytes.push(header.properties.len());
            }
            (_, ids::CONNECTION_OPEN_OK) => self.is_open = true,
            (_, ids::CONNECTION_CLOSE | ids::CONNECTION_CLOSE_OK) => self.is_open = false,
            _ => {}
        }
        rest
    }

    fn amqp10<'a>(&mut self, output: &'a [u8]) -> &'a [u8] {
        let kind = if output[5] == 0 { frame10::Kind::Amqp } else { frame10::Kind::Sasl };
        let parsed = frame10::Frame::parse(output, kind, self.frame_max);
        let (frame10::Frame { channel, body }, rest) = parsed.unwrap().expect("a whole frame");
        if body.is_empty() {
            return rest;
        }
        let (descriptor, fields) = Reader(body).described().unwrap();
        fields.check().unwrap();
        match descriptor {
            descriptor::OPEN => self.is_open = true,
            descriptor::CLOSE => self.is_open = false,
            descriptor::END => self.unfinished.retain(|key, _| key.0 != channel),
            descriptor::TRANSFER => {
                let Transfer { delivery_id, payload, more, .. } = Transfer::in_body(body).unwrap();
                let key = (channel, delivery_id);
                self.unfinished.entry(key).or_default().extend_from_slice(payload);
                if !more {
                    let message = self.unfinished.remove(&key).unwrap();
                    self.properties_bytes.push(check_sections(&message));
                }
            }
            _ => {}
        }
        rest
    }
}

/// Returns where the body begins.
pub fn check_sections(message: &[u8]) -> usize {
    let body_offset = Sections::parse(message).unwrap().body_offset;
    check_body(&message[body_offset..]).unwrap();
    body_offset
}
