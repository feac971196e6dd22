//! A client's mistake, or a refusal, as AMQP 0-9-1 reports it.

use std::fmt;

use leveret_shards::refusal::{Refusal, RefusalKind};

use super::codec::Malformed;
use super::codec::ids::MethodId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    NotAllowed = 530,
    NotImplemented = 540,
    InternalError = 541,
}

impl Code {
    pub fn because(self, cause: impl fmt::Display) -> Box<Exception> {
        Box::new(Exception { code: self, cause: cause.to_string(), method: MethodId::NONE })
    }

    /// Whether it closes only the channel that it happened on.
    pub fn is_soft(self) -> bool {
        (400..500).contains(&(self as u16))
    }

    fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
            Self::InternalError => "INTERNAL_ERROR",
        }
    }
}

#[derive(Debug)]
pub struct Exception {
    pub code: Code,
    cause: String,
    /// The method that it answers.
    pub method: MethodId,
}

/// Boxed, so that a result on the hot path fits in a register.
pub type Result<T = ()> = std::result::Result<T, Box<Exception>>;

impl Exception {
    pub fn during(mut self: Box<Self>, method: MethodId) -> Box<Self> {
        self.method = method;
        self
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} - {}", self.code.name(), self.cause)
    }
}

impl From<Refusal> for Box<Exception> {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.kind {
            RefusalKind::AccessRefused => Code::AccessRefused,
            RefusalKind::NotFound => Code::NotFound,
            RefusalKind::ResourceLocked => Code::ResourceLocked,
            RefusalKind::PreconditionFailed => Code::PreconditionFailed,
            RefusalKind::Internal => Code::InternalError,
        };
        code.because(refusal.text)
    }
}

impl From<Malformed> for Box<Exception> {
    #[cold]
    fn from(malformed: Malformed) -> Self {
        Code::FrameError.because(malformed)
    }
}
