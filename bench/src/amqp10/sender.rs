//! Publishing. A batch of messages is encoded once; sending it again only patches the ids, stamps and routing keys.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::frame::{
    self, BINARY, Fields, MAP, NULL, STRING, boolean, composite, described, sized, uint,
};
use super::is_goodbye;
use crate::amqp091::ROUTE_HEADER;
use crate::client::{self, Link};
use crate::keys::Keys;
use crate::load::Exchange;
use crate::outbox::Outbox;
use crate::stamp::{STAMP_BYTES, Stamp};
use crate::topology::Topology;

/// Where a message's first frame has its delivery id and its tag.
const ID_OFFSETS: [usize; 2] = [20, 26];

pub struct Sender {
    outbox: Outbox,
    template: Template,
    keys: Option<Keys>,
    sent: u64,
    credit: u32,
    window_frames: u32,
    is_closed: bool,
}

struct Template {
    bytes: Vec<u8>,
    frames: u32,
    stamp_offset: usize,
}

/// The address of a key, of which a headers exchange takes no notice.
fn address(topology: &Topology, key: &str) -> String {
    match topology.load.exchange {
        Exchange::Default => format!("/queues/{key}"),
        Exchange::Headers | Exchange::Fanout => format!("/exchanges/{}", topology.name),
        _ => format!("/exchanges/{}/{key}", topology.name),
    }
}

fn template(
    topology: &Topology,
    key: &str,
    is_relayed: bool,
    frame_max: usize,
) -> Result<Template> {
    let load = &topology.load;
    // RabbitMQ takes a message without a header to be durable.
    let mut message = composite(frame::HEADER, &[boolean(load.persistent)]);
    if is_relayed {
        message.extend(composite(
            frame::PROPERTIES,
            &[NULL, NULL, &sized(STRING, address(topology, key))],
        ));
    }
    let mut headers: Vec<_> =
        (0..load.headers).map(|index| [format!("header-{index}"), "some value".into()]).collect();
    headers.extend((load.exchange == Exchange::Headers).then(|| [ROUTE_HEADER.into(), key.into()]));
    if !headers.is_empty() {
        let items: Vec<_> = headers.iter().flatten().map(|text| sized(STRING, text)).collect();
        let map = frame::compound(MAP, &items.iter().map(Vec::as_slice).collect::<Vec<_>>());
        message.extend(described(frame::APPLICATION_PROPERTIES, &map));
    }
    let body = load.body();
    message.extend(described(frame::DATA, &sized(BINARY, &body)));

    let (zero, tag, settled) = (uint(0), sized(BINARY, [0; 4]), boolean(load.confirms == 0));
    let first = |more, payload| {
        frame::encode(
            frame::TRANSFER,
            &[&zero, &zero, &tag, &[0x43], settled, boolean(more)],
            payload,
        )
    };
    let head_bytes = first(false, &[]).len();
    let stamp_offset = head_bytes + message.len() - body.len();
    ensure!(stamp_offset + STAMP_BYTES <= frame_max, "{} headers do not fit a frame", load.headers);
    let pieces = message.chunks(frame_max - head_bytes);
    let frames = pieces.len() as u32;
    let bytes = pieces.zip(1..).flat_map(|(piece, number)| match number {
        1 => first(frames > 1, piece),
        _ => frame::encode(
            frame::TRANSFER,
            &[&zero, NULL, NULL, NULL, NULL, boolean(number < frames)],
            piece,
        ),
    });
    Ok(Template { bytes: bytes.collect(), frames, stamp_offset })
}

impl Sender {
    /// Also returns its attach. A publisher with several addresses uses the anonymous relay.
    pub fn new(
        topology: &Topology,
        publisher: u16,
        frame_max: usize,
        window_frames: u32,
    ) -> Result<(Self, Vec<u8>)> {
        let (load, keys) = (&topology.load, topology.routing_keys(publisher));
        let is_relayed = keys.len() > 1 && load.exchange != Exchange::Headers;
        let make = |key: &str| template(topology, key, is_relayed, frame_max);
        let (template, other) = (make(&keys[0])?, make(&Keys::stand_in(&keys))?);
        ensure!(
            template.frames <= window_frames,
            "a message does not fit the broker's session window"
        );
        let target = (!is_relayed).then(|| address(topology, &keys[0]));
        let attach = frame::attach(0, false, load.confirms == 0, target.as_deref());
        let start = template
            .bytes
            .iter()
            .zip(&other.bytes)
            .position(|(one, other)| one != other)
            .unwrap_or(0);
        let sender = Self {
            outbox: Outbox::keeping(
                template.bytes.repeat(load.batch_messages(template.bytes.len())),
            ),
            template,
            keys: Keys::new(&keys, start..start + keys[0].len()),
            sent: 0,
            credit: 0,
            window_frames,
            is_closed: false,
        };
        Ok((sender, attach))
    }

    /// The broker's numbers say what it had seen, so what has been sent since is taken off.
    fn note_flow(&mut self, mut fields: Fields) -> Option<()> {
        let (messages, frames) =
            (self.sent as u32, (self.sent as u32).wrapping_mul(self.template.frames));
        let unseen_frames = frames.wrapping_sub(fields.number().unwrap_or(0));
        self.window_frames = fields.number()?.saturating_sub(unseen_frames);
        if fields.pass(2).number().is_some() {
            let unseen = messages.wrapping_sub(fields.number().unwrap_or(0));
            self.credit = fields.number()?.saturating_sub(unseen);
        }
        Some(())
    }

    /// The numbers of the messages that a disposition accepts.
    fn accepted(&self, fields: &[u8]) -> Option<Range<u64>> {
        let mut fields = Fields(fields);
        let first = fields.pass(1).number()?;
        let count = u64::from(fields.number().unwrap_or(first).wrapping_sub(first)) + 1;
        let start = self.sent.checked_sub((self.sent as u32).wrapping_sub(first).into())?;
        let is_accepted = frame::take_descriptor(&mut fields.pass(1).0) == Some(frame::ACCEPTED);
        is_accepted.then_some(start..start + count)
    }
}

impl Link for Sender {
    fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    fn close(&mut self) {
        self.outbox.push(&frame::encode(frame::CLOSE, &[], &[]));
    }

    fn is_closed(&self) -> bool {
        self.is_closed
    }
}

impl client::Sender for Sender {
    fn room(&self) -> u64 {
        let allowed = self.credit.min(self.window_frames / self.template.frames);
        ((self.outbox.batch_bytes() / self.template.bytes.len()) as u64).min(allowed.into())
    }

    #[inline]
    fn encode(&mut self, count: u64, mut stamp: impl FnMut() -> Stamp) {
        let Template { bytes, frames, stamp_offset } = &self.template;
        let batch = self.outbox.resend(count as usize * bytes.len());
        for (message, number) in batch.chunks_exact_mut(bytes.len()).zip(self.sent..) {
            for offset in ID_OFFSETS {
                message[offset..][..4].copy_from_slice(&(number as u32).to_be_bytes());
            }
            message[*stamp_offset..][..STAMP_BYTES].copy_from_slice(&stamp().to_bytes());
            if let Some(keys) = &mut self.keys {
                keys.patch(message);
            }
        }
        self.sent += count;
        self.credit -= count as u32;
        self.window_frames -= count as u32 * frames;
    }

    fn decode(
        &mut self,
        input: &[u8],
        mut confirm: impl FnMut(Range<u64>) -> Result<()>,
    ) -> Result<usize> {
        let mut rest = input;
        while let Some(frame) = frame::take(&mut rest)? {
            match frame.descriptor {
                Some(frame::FLOW) => {
                    self.note_flow(frame.fields).context("the broker sent a malformed flow")?
                }
                Some(frame::DISPOSITION) => match self.accepted(frame.fields.0) {
                    Some(numbers) => confirm(numbers)?,
                    None => return Err(frame::unexpected(frame::DISPOSITION, frame.fields)),
                },
                other => self.is_closed |= is_goodbye(other, frame.fields)?,
            }
        }
        Ok(input.len() - rest.len())
    }
}
