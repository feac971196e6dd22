//! The methods that a client may send.

use leveret_shards::command::Outcome;
use leveret_shards::topology::{Binding, Destination, QueueDeclaration};
use leveret_shards::value::Table;

use super::ids::{self, MethodId};
use super::reader::{Malformed, Reader, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub mandatory: bool,
    pub immediate: bool,
}

impl<'a> Publish<'a> {
    #[inline(always)]
    pub fn parse(payload: &'a [u8]) -> Result<Self> {
        let mut reader = Reader(payload);
        let _id_and_ticket = reader.array::<6>()?;
        let (exchange, routing_key) = (reader.short_string()?, reader.short_string()?);
        let [mandatory, immediate] = reader.bits()?;
        reader.finish()?;
        Ok(Self { exchange, routing_key, mandatory, immediate })
    }
}

/// `basic.ack`, `basic.nack` or `basic.reject`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settle {
    pub tag: u64,
    pub multiple: bool,
    pub outcome: Outcome,
}

impl Settle {
    #[inline(always)]
    pub fn parse(payload: &[u8]) -> Result<Self> {
        let mut reader = Reader(payload);
        let (id, tag) = (MethodId(reader.long()?), reader.long_long()?);
        let [first, second] = reader.bits()?;
        reader.finish()?;
        let refusal = |requeue| if requeue { Outcome::Requeue } else { Outcome::Reject };
        let (multiple, outcome) = match id {
            ids::BASIC_ACK => (first, Outcome::Ack),
            ids::BASIC_NACK => (first, refusal(second)),
            _ => (false, refusal(first)),
        };
        Ok(Self { tag, multiple, outcome })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Consume<'a> {
    pub queue: &'a str,
    pub tag: &'a str,
    pub no_ack: bool,
    pub exclusive: bool,
    pub no_wait: bool,
    pub arguments: Table<'a>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ExchangeDeclare<'a> {
    pub name: &'a str,
    pub kind: &'a str,
    pub passive: bool,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub no_wait: bool,
    pub arguments: Table<'a>,
}

/// All but [`Publish`] and [`Settle`], which the hot path parses by themselves.
#[derive(Clone, Debug, PartialEq)]
pub enum Method<'a> {
    StartOk {
        client_properties: Table<'a>,
        mechanism: &'a str,
        response: &'a [u8],
    },
    TuneOk {
        channel_max: u16,
        frame_max: u32,
        heartbeat: u16,
    },
    ConnectionOpen {
        vhost: &'a str,
    },
    ConnectionClose,
    ConnectionCloseOk,
    UpdateSecret,
    ChannelOpen,
    ChannelFlow {
        active: bool,
    },
    ChannelClose,
    ChannelCloseOk,
    AccessRequest,
    ExchangeDeclare(ExchangeDeclare<'a>),
    ExchangeDelete {
        name: &'a str,
        if_unused: bool,
        no_wait: bool,
    },
    /// Of a queue or of an exchange, like `Unbind`.
    Bind {
        binding: Binding,
        no_wait: bool,
    },
    Unbind {
        binding: Binding,
        no_wait: bool,
    },
    QueueDeclare {
        declaration: QueueDeclaration,
        passive: bool,
        no_wait: bool,
    },
    QueuePurge {
        queue: &'a str,
        no_wait: bool,
    },
    QueueDelete {
        queue: &'a str,
        if_unused: bool,
        if_empty: bool,
        no_wait: bool,
    },
    Qos {
        prefetch_size: u32,
        prefetch_count: u16,
        global: bool,
    },
    Consume(Consume<'a>),
    Cancel {
        tag: &'a str,
        no_wait: bool,
    },
    Get {
        queue: &'a str,
        no_ack: bool,
    },
    Recover {
        requeue: bool,
        no_wait: bool,
    },
    ConfirmSelect {
        no_wait: bool,
    },
    TxSelect,
    TxCommit,
    TxRollback,
    /// An answer that some clients give to our `basic.cancel` or `channel.flow`.
    Ignorable,
    /// Any other that AMQP has.
    Other,
}

impl<'a> Method<'a> {
    pub fn parse(payload: &'a [u8]) -> Result<Self> {
        let mut reader = Reader(payload);
        let id = MethodId(reader.long()?);
        let method = match id.class() {
            10 | 20 | 30 => control(id, &mut reader),
            40 | 50 => topology(id, &mut reader),
            _ => messaging(id, &mut reader),
        }?;
        match method {
            Self::Other if !ids::KNOWN.contains(&id) => {
                Err(Malformed::Method(id.class(), id.method()))
            }
            Self::Other | Self::Ignorable => Ok(method),
            _ => reader.finish().map(|()| method),
        }
    }
}

fn control<'a>(id: MethodId, r: &mut Reader<'a>) -> Result<Method<'a>> {
    Ok(match id {
        ids::CONNECTION_START_OK => {
            let (client_properties, mechanism, response) =
                (r.table()?, r.name()?, r.long_string()?);
            let _locale = r.short_string()?;
            Method::StartOk { client_properties, mechanism, response }
        }
        ids::CONNECTION_TUNE_OK => {
            Method::TuneOk { channel_max: r.short()?, frame_max: r.long()?, heartbeat: r.short()? }
        }
        ids::CONNECTION_OPEN => {
            let (vhost, _capabilities, _insist) = (r.name()?, r.short_string()?, r.octet()?);
            Method::ConnectionOpen { vhost }
        }
        ids::CONNECTION_CLOSE | ids::CHANNEL_CLOSE => {
            let (_code, _text, _method) = (r.short()?, r.short_string()?, r.long()?);
            if id == ids::CHANNEL_CLOSE { Method::ChannelClose } else { Method::ConnectionClose }
        }
        ids::CONNECTION_CLOSE_OK => Method::ConnectionCloseOk,
        ids::CONNECTION_UPDATE_SECRET => {
            let (_secret, _reason) = (r.long_string()?, r.short_string()?);
            Method::UpdateSecret
        }
        ids::CHANNEL_OPEN => r.short_string().map(|_out_of_band| Method::ChannelOpen)?,
        ids::CHANNEL_FLOW => Method::ChannelFlow { active: r.octet()? & 1 == 1 },
        ids::CHANNEL_FLOW_OK => Method::Ignorable,
        ids::CHANNEL_CLOSE_OK => Method::ChannelCloseOk,
        ids::ACCESS_REQUEST => {
            let (_realm, _flags) = (r.short_string()?, r.octet()?);
            Method::AccessRequest
        }
        _ => Method::Other,
    })
}

fn topology<'a>(id: MethodId, r: &mut Reader<'a>) -> Result<Method<'a>> {
    Ok(match id {
        ids::EXCHANGE_DECLARE => {
            let (name, kind) = (name_after_ticket(r)?, r.name()?);
            let [passive, durable, auto_delete, internal, no_wait] = r.bits()?;
            let arguments = r.table()?;
            Method::ExchangeDeclare(ExchangeDeclare {
                name,
                kind,
                passive,
                durable,
                auto_delete,
                internal,
                no_wait,
                arguments,
            })
        }
        ids::EXCHANGE_DELETE => {
            let (name, [if_unused, no_wait]) = (name_after_ticket(r)?, r.bits()?);
            Method::ExchangeDelete { name, if_unused, no_wait }
        }
        ids::EXCHANGE_BIND | ids::EXCHANGE_UNBIND | ids::QUEUE_BIND | ids::QUEUE_UNBIND => {
            binding(id, r)?
        }
        ids::QUEUE_DECLARE => {
            let name = name_after_ticket(r)?.to_owned();
            let [passive, durable, exclusive, auto_delete, no_wait] = r.bits()?;
            let arguments = r.table()?.into_owned();
            let declaration = QueueDeclaration { name, durable, exclusive, auto_delete, arguments };
            Method::QueueDeclare { declaration, passive, no_wait }
        }
        ids::QUEUE_PURGE => {
            let (queue, [no_wait]) = (name_after_ticket(r)?, r.bits()?);
            Method::QueuePurge { queue, no_wait }
        }
        ids::QUEUE_DELETE => {
            let (queue, [if_unused, if_empty, no_wait]) = (name_after_ticket(r)?, r.bits()?);
            Method::QueueDelete { queue, if_unused, if_empty, no_wait }
        }
        _ => Method::Other,
    })
}

fn binding<'a>(id: MethodId, r: &mut Reader<'a>) -> Result<Method<'a>> {
    let name = name_after_ticket(r)?.to_owned();
    let destination = match id {
        ids::QUEUE_BIND | ids::QUEUE_UNBIND => Destination::Queue(name),
        _ => Destination::Exchange(name),
    };
    let (source, key) = (r.name()?.to_owned(), r.name()?.to_owned());
    let [no_wait] = if id == ids::QUEUE_UNBIND { [false] } else { r.bits()? };
    let binding = Binding { source, destination, key, arguments: r.table()?.into_owned() };
    Ok(match id {
        ids::QUEUE_BIND | ids::EXCHANGE_BIND => Method::Bind { binding, no_wait },
        _ => Method::Unbind { binding, no_wait },
    })
}

fn messaging<'a>(id: MethodId, r: &mut Reader<'a>) -> Result<Method<'a>> {
    Ok(match id {
        ids::BASIC_QOS => {
            let (prefetch_size, prefetch_count, [global]) = (r.long()?, r.short()?, r.bits()?);
            Method::Qos { prefetch_size, prefetch_count, global }
        }
        ids::BASIC_CONSUME => {
            let (queue, tag) = (name_after_ticket(r)?, r.name()?);
            let [_no_local, no_ack, exclusive, no_wait] = r.bits()?;
            Method::Consume(Consume {
                queue,
                tag,
                no_ack,
                exclusive,
                no_wait,
                arguments: r.table()?,
            })
        }
        ids::BASIC_CANCEL => {
            let (tag, [no_wait]) = (r.name()?, r.bits()?);
            Method::Cancel { tag, no_wait }
        }
        ids::BASIC_CANCEL_OK => Method::Ignorable,
        ids::BASIC_GET => {
            let (queue, [no_ack]) = (name_after_ticket(r)?, r.bits()?);
            Method::Get { queue, no_ack }
        }
        ids::BASIC_RECOVER | ids::BASIC_RECOVER_ASYNC => {
            let [requeue] = r.bits()?;
            Method::Recover { requeue, no_wait: id == ids::BASIC_RECOVER_ASYNC }
        }
        ids::CONFIRM_SELECT => r.bits().map(|[no_wait]| Method::ConfirmSelect { no_wait })?,
        ids::TX_SELECT => Method::TxSelect,
        ids::TX_COMMIT => Method::TxCommit,
        ids::TX_ROLLBACK => Method::TxRollback,
        _ => Method::Other,
    })
}

fn name_after_ticket<'a>(reader: &mut Reader<'a>) -> Result<&'a str> {
    let _ticket = reader.short()?;
    reader.name()
}
