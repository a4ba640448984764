//! Finds which events of a history a temporal condition can tell from their absence.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use dogwood_language::temporal_ast::{AggExprKind, Condition, ConditionKind, Predicate, Term};
use dogwood_language::{Event, TemporalField, Value};

/// A digest of a pattern, and of the values that the pattern compares with the call that is being decided.
pub type Signature = u64;
/// Every event has this signature for a condition that any event can sway.
const ANY_EVENT: Signature = 0;

#[derive(Default)]
pub struct Interest {
    pub patterns: Vec<Pattern>,
    /// Whether even an event that fits no pattern matters, as it does to `previous`.
    needs_every_event: bool,
    /// How many seconds the condition looks back.
    pub reach: i64,
}

/// What an event must be to match one predicate. Fields that are bound to variables may hold anything.
pub struct Pattern {
    pub action: String,
    kind: String,
    pub literals: Vec<Literal>,
    links: Vec<Link>,
}

pub struct Literal {
    pub field: Vec<String>,
    pub value: Value,
}

/// A field of the event that must equal one of the call that is being decided.
struct Link {
    field: Vec<String>,
    context_field: Vec<String>,
}

impl Interest {
    pub fn of(leaf: &TemporalField) -> Self {
        let mut interest = Self::default();
        interest.read_condition(&leaf.condition.condition, 0);
        interest
    }

    /// An event that has no signature cannot sway the condition.
    pub fn signatures_of(&self, event: &Event) -> Vec<Signature> {
        self.signatures(|pattern| {
            if !pattern.fits(event) {
                return None;
            }
            pattern.links.iter().map(|link| event.field_path(&link.field)).collect()
        })
    }

    /// Only an event with one of these signatures can sway the decision on `request`.
    pub fn signatures_for(&self, request: &Event) -> Vec<Signature> {
        self.signatures(|pattern| {
            pattern.links.iter().map(|link| request.request_context_path(&link.context_field)).collect()
        })
    }

    pub fn covers_outcome_of(&self, request: &Event) -> bool {
        let covers = |pattern: &Pattern| {
            // The request has no output yet, so a field that it lacks may still match.
            let may_match =
                |literal: &Literal| request.field_path(&literal.field).is_none_or(|it| *it == literal.value);
            pattern.action == request.action()
                && pattern.kind != request.kind()
                && pattern.literals.iter().all(may_match)
        };
        self.needs_every_event || self.patterns.iter().any(covers)
    }

    fn signatures<'a>(&self, linked_values: impl Fn(&Pattern) -> Option<Vec<&'a Value>>) -> Vec<Signature> {
        if self.needs_every_event {
            return vec![ANY_EVENT];
        }
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let mut signatures = Vec::new();
        for (index, pattern) in self.patterns.iter().enumerate() {
            if let Some(values) = linked_values(pattern) {
                signatures.push(hasher.hash_one(format!("{index} {values:?}")));
            }
        }
        signatures
    }

    /// `age` is how many seconds ago the condition may be evaluated, by the windows around it.
    fn read_condition(&mut self, condition: &Condition, age: i64) {
        self.reach = self.reach.max(age);
        match &condition.kind {
            ConditionKind::Predicate(predicate) => self.patterns.push(Pattern::of(predicate)),
            ConditionKind::And { left, right } | ConditionKind::Or { left, right } => {
                self.read_condition(left, age);
                self.read_condition(right, age);
            }
            ConditionKind::Not { inner: body } | ConditionKind::Exists { body, .. } => self.read_condition(body, age),
            ConditionKind::Formerly { within, body } => {
                self.needs_every_event |= at_unnamed_event(body) != Some(false);
                self.read_condition(body, age.saturating_add(within.interval().seconds()));
            }
            ConditionKind::Since { left, within, right } => {
                self.needs_every_event |=
                    at_unnamed_event(left) != Some(true) || at_unnamed_event(right) != Some(false);
                let age = age.saturating_add(within.interval().seconds());
                self.read_condition(left, age);
                self.read_condition(right, age);
            }
            ConditionKind::Previous { within, body } => {
                self.needs_every_event = true;
                self.read_condition(body, age.saturating_add(within.interval().seconds()));
            }
            ConditionKind::Comparison { left, right, .. } => {
                self.read_term(left, age);
                self.read_term(right, age);
            }
            // Time points can only be compared with each other, and leaving events out keeps their order.
            ConditionKind::Tp { .. } => {}
            // Macros have been expanded by now.
            ConditionKind::Call(_) | ConditionKind::SigilRef { .. } | ConditionKind::Refine { .. } => {}
        }
    }

    fn read_term(&mut self, term: &Term, age: i64) {
        match term {
            Term::Agg(aggregate) => {
                if let AggExprKind::Sum { body, .. } | AggExprKind::Count { body, .. } = &aggregate.kind {
                    self.read_condition(body, age);
                }
            }
            Term::Arith { left, right, .. } => {
                self.read_term(left, age);
                self.read_term(right, age);
            }
            _ => {}
        }
    }
}

impl Pattern {
    fn of(predicate: &Predicate) -> Self {
        let mut literals = Vec::new();
        let mut links = Vec::new();
        for argument in &predicate.args {
            let field = argument.field_path();
            match &argument.value {
                Term::String(text) => literals.push(Literal { field, value: Value::String(text.clone()) }),
                Term::Integer(number) => literals.push(Literal { field, value: Value::Int(*number) }),
                Term::Bool(flag) => literals.push(Literal { field, value: Value::Bool(*flag) }),
                Term::ContextField(path) => links.push(Link { field, context_field: path.clone() }),
                _ => {}
            }
        }
        Self { action: predicate.action.clone(), kind: predicate.kind.clone(), literals, links }
    }

    fn fits(&self, event: &Event) -> bool {
        let has = |literal: &Literal| event.field_path(&literal.field) == Some(&literal.value);
        self.action == event.action() && self.kind == event.kind() && self.literals.iter().all(has)
    }
}

/// Whether a condition holds at an event that matches none of its predicates. This is `None` if that depends on more.
fn at_unnamed_event(condition: &Condition) -> Option<bool> {
    match &condition.kind {
        ConditionKind::Predicate(_) => Some(false),
        ConditionKind::Not { inner } => at_unnamed_event(inner).map(|holds| !holds),
        ConditionKind::And { left, right } => match (at_unnamed_event(left), at_unnamed_event(right)) {
            (Some(false), _) | (_, Some(false)) => Some(false),
            (Some(true), Some(true)) => Some(true),
            _ => None,
        },
        ConditionKind::Exists { body, .. } if at_unnamed_event(body) == Some(false) => Some(false),
        _ => None,
    }
}
