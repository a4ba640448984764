//! Counts what a turn spends, and holds it to its limits.

use std::sync::{Mutex, MutexGuard};

use super::refusal::Stop;
use super::usage::{Progress, Usage};
use crate::shared::agents::Prices;
use crate::shared::link::agent::Tokens;

/// An agent should get over an overloaded provider, but must not spend without limit on calls that it makes break.
const MAX_BROKEN_CALLS: u32 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub calls: Option<u32>,
    pub tokens: Option<u64>,
    /// This holds only if there are prices.
    pub usd: Option<f64>,
}

pub struct Ledger {
    limits: Limits,
    prices: Option<Prices>,
    spent: Mutex<Spent>,
}

#[derive(Default)]
struct Spent {
    calls: u32,
    tokens: Tokens,
    has_uncounted_call: bool,
    /// The calls that the provider gave up on before it had counted them.
    broken_calls: u32,
}

/// One call's entry in the ledger, which is settled when this is dropped.
pub struct Charge<'a> {
    ledger: &'a Ledger,
    pub usage: Usage,
    pub end: CallEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallEnd {
    /// The provider did not take the call, so it is not one of the turn's.
    NotTaken,
    /// The agent or the turn ended the call. The provider may have charged for more than it has reported.
    Abandoned,
    /// The provider's answer broke off, or ended with an error.
    BrokeOff,
    Answered,
}

impl Ledger {
    pub fn new(limits: Limits, prices: Option<Prices>) -> Self {
        Self { limits, prices, spent: Mutex::default() }
    }

    pub fn has_budget(&self) -> bool {
        self.limits.tokens.is_some() || (self.limits.usd.is_some() && self.prices.is_some())
    }

    pub fn tokens(&self) -> Tokens {
        self.spent().tokens
    }

    pub fn cost_usd(&self) -> Option<f64> {
        self.prices.map(|prices| prices.cost_usd(self.tokens()))
    }

    /// Whether the tokens of some call are missing from the count.
    pub fn is_incomplete(&self) -> bool {
        let spent = self.spent();
        spent.has_uncounted_call || spent.broken_calls > 0
    }

    pub(super) fn begin_call(&self) -> Result<Charge<'_>, Stop> {
        let cost = self.cost_usd();
        let mut spent = self.spent();
        if self.limits.calls.is_some_and(|limit| spent.calls >= limit) {
            return Err(Stop::OutOfTurns);
        }
        if self.limits.tokens.is_some_and(|limit| spent.tokens.total() >= limit) {
            return Err(Stop::OutOfTokens);
        }
        if self.limits.usd.zip(cost).is_some_and(|(limit, cost)| cost >= limit) {
            return Err(Stop::OutOfBudget);
        }
        if self.has_budget() && (spent.has_uncounted_call || spent.broken_calls > MAX_BROKEN_CALLS) {
            return Err(Stop::Uncounted);
        }
        spent.calls += 1;
        Ok(Charge { ledger: self, usage: Usage::default(), end: CallEnd::NotTaken })
    }

    fn spent(&self) -> MutexGuard<'_, Spent> {
        self.spent.lock().expect("nothing panics while it counts")
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        let mut spent = self.ledger.spent();
        spent.tokens += self.usage.tokens;
        match self.end {
            CallEnd::NotTaken => spent.calls -= 1,
            _ if self.usage.progress == Progress::Final => {}
            CallEnd::Abandoned | CallEnd::Answered => spent.has_uncounted_call = true,
            CallEnd::BrokeOff => spent.broken_calls += 1,
        }
    }
}
