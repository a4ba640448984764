//! Keeps a session's events, and shows Dogwood only those that can sway a decision.
//!
//! Dogwood's own store keeps every event, and reads them all for each decision. An install makes thousands of requests.

use std::collections::VecDeque;
use std::slice;
use std::sync::{Arc, Mutex, MutexGuard};

use dogwood_language::cedar::Schema;
use dogwood_language::{
    DecisionLeafMap, Error, Event, EventSignature, InMemoryTemporalEngine, LoweredPolicySet, TemporalBindings,
    TemporalEngine, TemporalField,
};

use super::interest::{Interest, Signature};

/// This bounds the memory that a sandbox's requests can take in the brain.
pub const MAX_EVENTS: usize = 20_000;

/// Its clones share their events, since Dogwood's authorizer has to own one.
#[derive(Clone)]
pub struct History(Arc<Mutex<Timelines>>);

struct Timelines {
    timelines: Vec<Timeline>,
    /// Tells which conditions the rules about an action have.
    leaf_map: DecisionLeafMap,
    schema: Schema,
    latest: Option<Arc<Event>>,
}

/// One temporal condition, with the events in its reach that it names.
struct Timeline {
    leaf: TemporalField,
    interest: Interest,
    events: VecDeque<KeptEvent>,
    /// The time of the last event for which there was no room.
    last_dropped: Option<i64>,
}

struct KeptEvent {
    event: Arc<Event>,
    signatures: Vec<Signature>,
}

impl History {
    pub fn new(rules: &LoweredPolicySet) -> Self {
        let timeline = |leaf: &TemporalField| Timeline {
            leaf: leaf.clone(),
            interest: Interest::of(leaf),
            events: VecDeque::new(),
            last_dropped: None,
        };
        let timelines = Timelines {
            timelines: rules.temporal_fields().map(timeline).collect(),
            leaf_map: rules.leaf_map(),
            schema: rules.cedar_schema().clone(),
            latest: None,
        };
        Self(Arc::new(Mutex::new(timelines)))
    }

    pub fn covers_outcome_of(&self, request: &Event) -> bool {
        self.lock().timelines.iter().any(|timeline| timeline.interest.covers_outcome_of(request))
    }

    pub fn would_keep(&self, event: &Event) -> bool {
        self.lock().timelines.iter().any(|timeline| !timeline.interest.signatures_of(event).is_empty())
    }

    pub fn forget_latest(&self) {
        self.lock().latest = None;
    }

    fn lock(&self) -> MutexGuard<'_, Timelines> {
        self.0.lock().expect("an engine is not used after a panic")
    }
}

impl TemporalEngine for History {
    /// `new` has been given the same conditions.
    fn prepare(&mut self, _: &[TemporalField], _: &Schema, _: &[EventSignature]) -> Result<(), Error> {
        Ok(())
    }

    fn observe(&mut self, event: &Event) {
        let mut history = self.lock();
        if let Some(earlier) = history.latest.replace(Arc::new(event.clone())) {
            for timeline in &mut history.timelines {
                timeline.push(&earlier, event.timestamp());
            }
        }
    }

    fn evaluate(&mut self) -> Result<TemporalBindings, String> {
        let history = self.lock();
        let request = history.latest.as_deref().ok_or("there is no call to decide")?;
        let needed = history.leaf_map.needed_for(request);
        let mut bindings = TemporalBindings::new();
        for timeline in &history.timelines {
            let id = &timeline.leaf.id;
            if needed.as_ref().is_none_or(|needed| needed.contains(id)) {
                bindings.extend(timeline.evaluate(request, &history.schema)?);
            } else {
                bindings.insert(id.clone(), false);
            }
        }
        Ok(bindings)
    }
}

impl Timeline {
    fn push(&mut self, event: &Arc<Event>, now: i64) {
        let signatures = self.interest.signatures_of(event);
        if !signatures.is_empty() {
            self.events.push_back(KeptEvent { event: event.clone(), signatures });
        }
        let horizon = now.saturating_sub(self.interest.reach);
        while self.events.pop_front_if(|oldest| oldest.event.timestamp() < horizon).is_some() {}
        if self.events.len() > MAX_EVENTS {
            self.last_dropped = self.events.pop_front().map(|oldest| oldest.event.timestamp());
        }
        self.last_dropped.take_if(|dropped| *dropped < horizon);
    }

    fn evaluate(&self, request: &Event, schema: &Schema) -> Result<TemporalBindings, String> {
        if self.last_dropped.is_some() {
            return Err(format!("a rule looks back on more than the {MAX_EVENTS} events that are kept for it"));
        }
        let mut dogwood = InMemoryTemporalEngine::new();
        dogwood.prepare(slice::from_ref(&self.leaf), schema, &[]).map_err(|error| error.to_string())?;
        let wanted = self.interest.signatures_for(request);
        for kept in &self.events {
            if kept.signatures.iter().any(|signature| wanted.contains(signature)) {
                dogwood.observe(&kept.event);
            }
        }
        dogwood.observe(request);
        dogwood.evaluate()
    }
}

#[cfg(test)]
mod tests;
