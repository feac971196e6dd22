//! The frames that a client sends, with the fields that the broker acts on.

use super::Fields;
use super::descriptor::*;
use super::item::{Item, Malformed, Reader, Result};

/// The value of `snd-settle-mode` for deliveries that need no settling.
pub const SETTLED: u8 = 1;
const MIXED: u8 = 2;

#[derive(Clone, Copy, Debug)]
pub enum Performative<'a> {
    Open(Open<'a>),
    Begin(Begin),
    /// It is kept encoded while its link is set up. See [`Attach::parse`].
    Attach(&'a [u8]),
    Flow(Flow),
    Transfer(Transfer<'a>),
    Disposition(Disposition<'a>),
    Detach {
        handle: u32,
        closed: bool,
    },
    End,
    Close,
    SaslInit {
        mechanism: &'a str,
        response: Option<&'a [u8]>,
    },
    SaslResponse(&'a [u8]),
}

impl<'a> Performative<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self> {
        let mut reader = Reader(body);
        let (descriptor, list) = reader.described()?;
        let fields = &mut list.list()?;
        Ok(match descriptor {
            TRANSFER => Self::Transfer(Transfer::parse(fields, reader.0)?),
            DISPOSITION => Self::Disposition(Disposition::parse(fields)?),
            FLOW => Self::Flow(Flow::parse(fields)?),
            ATTACH => list.check().map(|()| Self::Attach(body))?,
            OPEN => Self::Open(Open::parse(fields)?),
            BEGIN => Self::Begin(Begin::parse(fields)?),
            DETACH => Self::Detach { handle: required(fields.uint())?, closed: fields.flag()? },
            END => Self::End,
            CLOSE => Self::Close,
            SASL_INIT => {
                Self::SaslInit { mechanism: required(fields.text())?, response: fields.binary()? }
            }
            SASL_RESPONSE => Self::SaslResponse(required(fields.binary())?),
            _ => return Err(Malformed::Descriptor),
        })
    }
}

#[inline(always)]
fn required<T>(field: Result<Option<T>>) -> Result<T> {
    field?.ok_or(Malformed::Missing)
}

#[derive(Clone, Copy, Debug)]
pub struct Open<'a> {
    pub container_id: &'a str,
    pub hostname: Option<&'a str>,
    pub max_frame_bytes: u32,
    pub channel_max: u16,
    /// Zero for none.
    pub idle_timeout_ms: u32,
    pub properties: Item<'a>,
}

impl<'a> Open<'a> {
    fn parse(fields: &mut Fields<'a>) -> Result<Self> {
        Ok(Self {
            container_id: fields.text()?.unwrap_or_default(),
            hostname: fields.text()?,
            max_frame_bytes: fields.uint()?.unwrap_or(u32::MAX),
            channel_max: fields.ushort()?.unwrap_or(u16::MAX),
            idle_timeout_ms: fields.uint()?.unwrap_or(0),
            properties: fields.pass(4)?.item()?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Begin {
    pub remote_channel: Option<u16>,
    pub next_outgoing_id: u32,
    pub incoming_window: u32,
}

impl Begin {
    fn parse(fields: &mut Fields) -> Result<Self> {
        Ok(Self {
            remote_channel: fields.ushort()?,
            next_outgoing_id: required(fields.uint())?,
            incoming_window: required(fields.uint())?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Attach<'a> {
    pub name: &'a str,
    pub handle: u32,
    /// Whether the client receives.
    pub is_receiver: bool,
    pub send_settle_mode: u8,
    /// Whether the receiver settles only after the sender has.
    pub settles_second: bool,
    pub source: Item<'a>,
    pub target: Item<'a>,
    pub unsettled: Item<'a>,
    pub initial_delivery_count: u32,
    /// Zero for no limit.
    pub max_message_bytes: u64,
    pub desired_capabilities: Item<'a>,
    pub properties: Item<'a>,
}

impl<'a> Attach<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self> {
        let mut fields = Reader(body).described()?.1.list()?;
        Ok(Self {
            name: required(fields.text())?,
            handle: required(fields.uint())?,
            is_receiver: required(fields.boolean())?,
            send_settle_mode: fields.ubyte()?.unwrap_or(MIXED),
            settles_second: fields.ubyte()?.is_some_and(|mode| mode > 0),
            source: fields.item()?,
            target: fields.item()?,
            unsettled: fields.item()?,
            initial_delivery_count: fields.pass(1)?.uint()?.unwrap_or(0),
            max_message_bytes: fields.ulong()?.unwrap_or(0),
            desired_capabilities: fields.pass(1)?.item()?,
            properties: fields.item()?,
        })
    }
}

/// A source or a target.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terminus<'a> {
    pub address: Option<&'a str>,
    pub durable: u32,
    pub expiry_policy: Item<'a>,
    pub dynamic: bool,
    pub distribution_mode: Option<&'a str>,
    pub filters: Item<'a>,
    pub capabilities: Item<'a>,
}

impl<'a> Terminus<'a> {
    /// `expected` is the descriptor of a source or of a target.
    pub fn parse(item: Item<'a>, expected: u64) -> Result<Option<Self>> {
        if item.is_null() {
            return Ok(None);
        }
        let (descriptor, list) = item.described()?;
        if descriptor != expected {
            return Err(Malformed::Descriptor);
        }
        let mut fields = list.list()?;
        let mut terminus = Self {
            address: fields.text()?,
            durable: fields.uint()?.unwrap_or(0),
            expiry_policy: fields.item()?,
            dynamic: fields.pass(1)?.flag()?,
            ..Self::default()
        };
        fields.pass(1)?;
        if descriptor == SOURCE {
            (terminus.distribution_mode, terminus.filters) = (fields.text()?, fields.item()?);
            fields.pass(2)?;
        }
        terminus.capabilities = fields.item()?;
        Ok(Some(terminus))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub next_incoming_id: Option<u32>,
    pub incoming_window: u32,
    pub handle: Option<u32>,
    pub delivery_count: Option<u32>,
    pub link_credit: Option<u32>,
    pub drain: bool,
    pub echo: bool,
}

impl Flow {
    fn parse(fields: &mut Fields) -> Result<Self> {
        Ok(Self {
            next_incoming_id: fields.uint()?,
            incoming_window: required(fields.uint())?,
            handle: fields.pass(2)?.uint()?,
            delivery_count: fields.uint()?,
            link_credit: fields.uint()?,
            drain: fields.pass(1)?.flag()?,
            echo: fields.flag()?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer<'a> {
    pub handle: u32,
    pub delivery_id: Option<u32>,
    pub message_format: u32,
    pub settled: bool,
    pub more: bool,
    pub has_state: bool,
    pub resume: bool,
    pub aborted: bool,
    pub payload: &'a [u8],
}

impl<'a> Transfer<'a> {
    /// `None` for any other body, and for a malformed one.
    #[inline(always)]
    pub fn in_body(body: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(body);
        let (_, list) = reader.described().ok().filter(|found| found.0 == TRANSFER)?;
        Self::parse(&mut list.list().ok()?, reader.0).ok()
    }

    #[inline(always)]
    fn parse(fields: &mut Fields, payload: &'a [u8]) -> Result<Self> {
        Ok(Self {
            handle: required(fields.uint())?,
            delivery_id: fields.uint()?,
            message_format: fields.pass(1)?.uint()?.unwrap_or(0),
            settled: fields.flag()?,
            more: fields.flag()?,
            has_state: !fields.pass(1)?.item()?.is_null(),
            resume: fields.flag()?,
            aborted: fields.flag()?,
            payload,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Disposition<'a> {
    /// Whether it is about deliveries that the client received.
    pub is_receiver: bool,
    pub first: u32,
    pub last: u32,
    pub settled: bool,
    pub state: State<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State<'a> {
    /// No outcome yet.
    Open,
    Accepted,
    Rejected,
    Released,
    Modified {
        delivery_failed: bool,
        undeliverable_here: bool,
        annotations: Item<'a>,
    },
    /// Such as that of a transaction.
    Unknown,
}

impl<'a> Disposition<'a> {
    #[inline]
    fn parse(fields: &mut Fields<'a>) -> Result<Self> {
        let (is_receiver, first) = (required(fields.boolean())?, required(fields.uint())?);
        let (last, settled) = (fields.uint()?.unwrap_or(first), fields.flag()?);
        let state = match fields.described()? {
            None | Some((RECEIVED, _)) => State::Open,
            Some((ACCEPTED, _)) => State::Accepted,
            Some((REJECTED, _)) => State::Rejected,
            Some((RELEASED, _)) => State::Released,
            Some((MODIFIED, list)) => {
                let mut fields = list.check().and(list.list())?;
                State::Modified {
                    delivery_failed: fields.flag()?,
                    undeliverable_here: fields.flag()?,
                    annotations: fields.item()?,
                }
            }
            Some(_) => State::Unknown,
        };
        Ok(Self { is_receiver, first, last, settled, state })
    }
}
