//! Room for calls. Shadows have threads and places of their own, so they take none from a call.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::CallError;

/// What a lane is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    Decide,
    Shadow,
}

pub struct Places {
    /// For each duty.
    pub limit: usize,
    free: [Arc<Semaphore>; 2],
    /// What they are for, as a refusal says it.
    what: &'static str,
}

impl Places {
    pub fn new(limit: usize, what: &'static str) -> Self {
        Self { limit, free: [(); 2].map(|()| Semaphore::new(limit).into()), what }
    }

    pub fn take(&self, duty: Duty) -> Result<OwnedSemaphorePermit, CallError> {
        self.free[duty as usize].clone().try_acquire_owned().map_err(|_| CallError::Full(self.limit, self.what))
    }
}
