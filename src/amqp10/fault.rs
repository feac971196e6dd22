//! A client's mistake, or a refusal, as AMQP 1.0 reports it.

use std::fmt;

use leveret_shards::refusal::{Refusal, RefusalKind};

use super::codec::frame::BadFrame;
use super::codec::{Composite, Encode, Malformed, Symbol, descriptor};

/// With this much text, an error still fits the smallest frame that a client may ask for.
const MAX_DESCRIPTION_BYTES: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    InternalError,
    NotFound,
    UnauthorizedAccess,
    DecodeError,
    ResourceLimitExceeded,
    NotAllowed,
    InvalidField,
    NotImplemented,
    ResourceLocked,
    PreconditionFailed,
    ResourceDeleted,
    IllegalState,
    FrameSizeTooSmall,
    ConnectionForced,
    FramingError,
    HandleInUse,
    UnattachedHandle,
    TransferLimitExceeded,
    MessageSizeExceeded,
}

impl Condition {
    #[cold]
    pub fn because(self, cause: impl fmt::Display) -> Box<Fault> {
        Box::new(Fault { condition: self, cause: cause.to_string() })
    }

    fn name(self) -> &'static str {
        match self {
            Self::InternalError => "amqp:internal-error",
            Self::NotFound => "amqp:not-found",
            Self::UnauthorizedAccess => "amqp:unauthorized-access",
            Self::DecodeError => "amqp:decode-error",
            Self::ResourceLimitExceeded => "amqp:resource-limit-exceeded",
            Self::NotAllowed => "amqp:not-allowed",
            Self::InvalidField => "amqp:invalid-field",
            Self::NotImplemented => "amqp:not-implemented",
            Self::ResourceLocked => "amqp:resource-locked",
            Self::PreconditionFailed => "amqp:precondition-failed",
            Self::ResourceDeleted => "amqp:resource-deleted",
            Self::IllegalState => "amqp:illegal-state",
            Self::FrameSizeTooSmall => "amqp:frame-size-too-small",
            Self::ConnectionForced => "amqp:connection:forced",
            Self::FramingError => "amqp:connection:framing-error",
            Self::HandleInUse => "amqp:session:handle-in-use",
            Self::UnattachedHandle => "amqp:session:unattached-handle",
            Self::TransferLimitExceeded => "amqp:link:transfer-limit-exceeded",
            Self::MessageSizeExceeded => "amqp:link:message-size-exceeded",
        }
    }
}

#[derive(Debug)]
pub struct Fault {
    pub condition: Condition,
    pub cause: String,
}

/// Boxed, so that a result on the hot path fits in a register.
pub type Result<T = ()> = std::result::Result<T, Box<Fault>>;

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.condition.name(), self.cause)
    }
}

impl Encode for Fault {
    fn encode(&self, out: &mut Vec<u8>) {
        let description = &self.cause[..self.cause.floor_char_boundary(MAX_DESCRIPTION_BYTES)];
        Composite(descriptor::ERROR, &[&Symbol(self.condition.name()), &description]).encode(out);
    }
}

impl From<Refusal> for Box<Fault> {
    fn from(refusal: Refusal) -> Self {
        let condition = match refusal.kind {
            RefusalKind::AccessRefused => Condition::UnauthorizedAccess,
            RefusalKind::NotFound => Condition::NotFound,
            RefusalKind::ResourceLocked => Condition::ResourceLocked,
            RefusalKind::PreconditionFailed => Condition::PreconditionFailed,
            RefusalKind::Internal => Condition::InternalError,
        };
        condition.because(refusal.text)
    }
}

impl From<Malformed> for Box<Fault> {
    #[cold]
    fn from(malformed: Malformed) -> Self {
        Condition::DecodeError.because(malformed)
    }
}

impl From<BadFrame> for Box<Fault> {
    #[cold]
    fn from(bad: BadFrame) -> Self {
        Condition::FramingError.because(bad)
    }
}
