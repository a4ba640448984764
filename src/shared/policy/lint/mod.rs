//! Finds the rules of a valid policy that can never match, or never change a decision.
//!
//! Each warning is certain. A rule that is useless for a subtler reason is not found.

mod demands;
mod spelling;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use cedar_policy_core::ast::{self, Effect, Expr, ExprKind, Literal};
use dogwood_language::Value;
use itertools::Itertools;

use self::demands::Demands;
use self::spelling::Comparison;
use super::approval;
use super::engine::RuleLabel;
use super::error::Problem;
use super::interest::Interest;
use super::parse::Policy;
use super::stack::with_room;
use crate::shared::role::RoleName;

struct Rule {
    index: usize,
    name: String,
    /// Where the rule starts in the policy's text.
    offset: usize,
    effect: Effect,
    /// A person can lift the rule.
    is_marked: bool,
    condition: Expr,
    /// What the rule still asks of a call, for each action that it can apply to.
    demands: BTreeMap<String, Demands>,
}

impl Policy {
    /// Warnings about the rules, which call the text `name`.
    pub fn lint(&self, name: &str) -> Vec<Problem> {
        with_room(|| {
            let rules = self.written_rules();
            let mut problems = Vec::new();
            for rule in &rules {
                let faults = self.impossible_comparisons(rule).into_iter().chain(rule.why_idle(&rules));
                problems.extend(faults.map(|fault| Problem::at(name, &self.text, rule.offset, fault)));
            }
            problems
        })
    }

    /// The principals that the rules name.
    pub fn principals(&self) -> BTreeSet<String> {
        with_room(|| {
            let rules = self.written_rules();
            let expressions = rules.iter().flat_map(|rule| rule.condition.subexpressions());
            expressions.filter_map(principal_id).map(String::from).collect()
        })
    }

    /// Whether some `permit` rule can apply to the action.
    pub fn may_permit(&self, action: &str) -> bool {
        with_room(|| {
            let rules = self.written_rules();
            rules.iter().any(|rule| rule.effect == Effect::Permit && rule.demands.contains_key(action))
        })
    }

    fn written_rules(&self) -> Vec<Rule> {
        let actions: Vec<String> =
            self.rules.cedar_schema().actions().map(|action| action.id().unescaped().to_owned()).collect();
        let mut rules = Vec::new();
        for lowered in self.rules.as_cedar().policies() {
            let reference = self.rules.rule_ref(lowered.id().as_ref()).expect("each Cedar policy comes from a rule");
            let is_marked = lowered.annotation(approval::MARK).is_some();
            let lowered: &ast::Policy = lowered.as_ref();
            let condition = lowered.condition();
            let for_action = |action: &String| Some((action.clone(), Demands::of(&condition, action)?));
            rules.push(Rule {
                index: reference.rule_index,
                name: RuleLabel::of(self, &reference).name,
                offset: lowered.loc().map_or(0, |place| place.start()),
                effect: lowered.effect(),
                is_marked,
                demands: actions.iter().filter_map(for_action).collect(),
                condition,
            });
        }
        rules.sort_by_key(|rule| rule.index);
        // The canary comes last.
        rules.truncate(self.rule_count());
        rules
    }

    fn impossible_comparisons(&self, rule: &Rule) -> Vec<String> {
        let mut faults = Vec::new();
        for expression in rule.condition.subexpressions() {
            if let Some(comparison) = Comparison::in_expression(expression) {
                faults.extend(comparison.iter().filter_map(|each| each.fault_for_all(rule.demands.keys())));
            }
            faults.extend(impossible_principal(expression));
            // Dogwood replaces a temporal condition with a field of the context.
            if let ExprKind::GetAttr { attr, .. } = expression.expr_kind()
                && let Some(leaf) = self.rules.temporal_fields().find(|leaf| leaf.id == attr.as_str())
            {
                faults.extend(impossible_patterns(&Interest::of(leaf)));
            }
        }
        let name = &rule.name;
        faults.into_iter().unique().map(|fault| format!("in {name}, {fault}")).collect()
    }
}

/// The id of the `Bh::Agent` that the expression is, if it is one.
fn principal_id(expression: &Expr) -> Option<&str> {
    let ExprKind::Lit(Literal::EntityUID(entity)) = expression.expr_kind() else { return None };
    (entity.entity_type().to_string() == "Bh::Agent").then(|| entity.eid().as_ref())
}

fn impossible_principal(expression: &Expr) -> Option<String> {
    let id = principal_id(expression)?;
    let default = RoleName::DEFAULT;
    let is_named_role = id.parse::<RoleName>().is_ok_and(|role| !role.is_default());
    if is_named_role || id == default.principal() {
        return None;
    }
    Some(format!(
        "no role is {id:?}: a role's name is in lower case, and the default role is {:?}",
        default.principal()
    ))
}

fn impossible_patterns(interest: &Interest) -> Vec<String> {
    let mut faults = Vec::new();
    for pattern in &interest.patterns {
        for literal in &pattern.literals {
            if let ([_input, field], Value::String(text)) = (literal.field.as_slice(), &literal.value) {
                let comparison = Comparison { field: field.clone(), text: text.clone() };
                faults.extend(comparison.fault_for_all([&pattern.action]));
            }
        }
    }
    faults
}

impl Rule {
    /// Why the policy would decide the same without this rule, if it would.
    fn why_idle(&self, rules: &[Self]) -> Option<String> {
        let name = &self.name;
        // The validator has warned of a rule that applies to no action.
        if self.demands.is_empty() {
            return None;
        }
        let with_effect = |effect| rules.iter().filter(move |rule| rule.effect == effect && rule.index != self.index);
        if self.effect == Effect::Forbid {
            let is_permitted = |action| with_effect(Effect::Permit).any(|permit| permit.demands.contains_key(action));
            if self.demands.keys().any(is_permitted) {
                return None;
            }
            return Some(format!("{name} never matters, since no rule permits what it forbids"));
        }
        if let Some(forbid) = with_effect(Effect::Forbid).find(|forbid| !forbid.is_marked && forbid.covers(self)) {
            return Some(format!("{name} never matters, since {} forbids all that it permits", forbid.name));
        }
        // Of two rules that say the same, the later is the idle one.
        let is_wider = |other: &&Self| other.covers(self) && (other.index < self.index || !self.covers(other));
        let wider = with_effect(Effect::Permit).find(is_wider)?;
        Some(format!(
            "{name} never matters, since {} permits all that it does; to set a limit, write a forbid",
            wider.name
        ))
    }

    /// Whether this rule matches every call that `other` does.
    fn covers(&self, other: &Self) -> bool {
        let covers_action = |(action, theirs)| self.demands.get(action).is_some_and(|ours| ours.follow_from(theirs));
        other.demands.iter().all(covers_action)
    }
}
