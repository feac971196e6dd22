//! Why the engine turned a request down, in terms that every front end can translate.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    AccessRefused,
    NotFound,
    ResourceLocked,
    PreconditionFailed,
    /// The broker's own fault, such as damaged data.
    Internal,
}

/// `text` is worded as RabbitMQ words it, because client frameworks search it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub text: String,
}

impl Refusal {
    pub fn new(kind: RefusalKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into() }
    }

    pub fn access_refused(text: impl Into<String>) -> Self {
        Self::new(RefusalKind::AccessRefused, text)
    }

    pub fn not_found(text: impl Into<String>) -> Self {
        Self::new(RefusalKind::NotFound, text)
    }

    pub fn precondition_failed(text: impl Into<String>) -> Self {
        Self::new(RefusalKind::PreconditionFailed, text)
    }
}
