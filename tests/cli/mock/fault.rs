//! Faults: which calls to strike, and what happens to them.

use std::sync::Arc;

use serde_json::Value;

use super::call::{Call, Refusal};
use super::world::World;

/// The message of a refusal that `Effect::status` injects.
pub const INJECTED: &str = "this fault was injected";

#[derive(Clone)]
pub enum Effect {
    Refuse(Refusal),
    /// Answers with this JSON document, and does nothing.
    Reply(Value),
    Hang,
    /// Breaks the connection, and does nothing.
    Disconnect,
    /// Somebody else changes the world just before the call arrives.
    Race(Arc<dyn Fn(&mut World) + Send + Sync>),
}

impl Effect {
    /// A refusal with the usual code for this HTTP status.
    pub fn status(status: u16) -> Self {
        let code = match status {
            401 => "Unauthorized",
            403 => "AccessDenied",
            404 => "NotFound",
            429 => "TooManyRequestsException",
            _ => "InternalFailure",
        };
        Self::error(status, code, INJECTED)
    }

    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self::Refuse(Refusal::new(status, code, message))
    }

    pub fn race(change: impl Fn(&mut World) + Send + Sync + 'static) -> Self {
        Self::Race(Arc::new(change))
    }
}

#[derive(Clone)]
pub struct Fault {
    pub(super) effect: Effect,
    selects: Arc<dyn Fn(&Call) -> bool + Send + Sync>,
    remaining: usize,
    once_each: bool,
    after_a_write: bool,
}

impl Fault {
    pub fn when(selects: impl Fn(&Call) -> bool + Send + Sync + 'static, effect: Effect) -> Self {
        Self { effect, selects: Arc::new(selects), remaining: usize::MAX, once_each: false, after_a_write: false }
    }

    pub fn at(operation: &str, effect: Effect) -> Self {
        let operation = operation.to_owned();
        Self::when(move |call| call.operation == operation, effect)
    }

    pub fn in_service(service: &'static str, effect: Effect) -> Self {
        Self::when(move |call| call.service == service, effect)
    }

    pub fn times(self, remaining: usize) -> Self {
        Self { remaining, ..self }
    }

    /// Strikes only the first call of each signature.
    pub fn once_each(self) -> Self {
        Self { once_each: true, ..self }
    }

    /// Spares every call until the run has written to the call's service.
    pub fn after_a_write(self) -> Self {
        Self { after_a_write: true, ..self }
    }

    /// Decides whether to strike `call`, and counts it if so.
    pub(super) fn strikes(&mut self, call: &Call, earlier: &[Call]) -> bool {
        let is_repeat = earlier.iter().any(|other| other.signature == call.signature);
        let has_written = earlier.iter().any(|other| other.is_write && other.service == call.service);
        let is_spared = (self.once_each && is_repeat) || (self.after_a_write && !has_written);
        if is_spared || self.remaining == 0 || !(self.selects)(call) {
            return false;
        }
        self.remaining -= 1;
        true
    }
}
