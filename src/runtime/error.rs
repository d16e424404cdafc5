use std::time::Duration;

use crate::audio::BadSample;

/// Why one call, or one subscription, was refused or ended.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    BadSample(#[from] BadSample),
    #[error("no config arrived within {0:?}")]
    NoConfig(Duration),
    #[error("the call id {0:?} is in use")]
    Duplicate(String),
    #[error("there is no live call {0:?}")]
    NoCall(String),
    #[error("this server was started without the built-in ASR")]
    NoAsr,
    #[error("a turn's transcript may be at most {0} bytes")]
    TooMuchText(usize),
    #[error("the server has its limit of {0} {1}")]
    Full(usize, &'static str),
    #[error("the server is shutting down")]
    Draining,
    #[error("the caller read no decision for {0:?}")]
    Unread(Duration),
    /// The input failed, for a reason that its transport understands.
    #[error("{0:#}")]
    Input(anyhow::Error),
    #[error("{0:#}")]
    Internal(#[from] anyhow::Error),
}

/// Reads an enum field, refusing a value from a newer or mistaken client.
pub(super) fn known<T: TryFrom<i32>>(value: i32, field: &str) -> Result<T, CallError> {
    T::try_from(value).map_err(|_| CallError::Invalid(format!("unknown {field} {value}")))
}
