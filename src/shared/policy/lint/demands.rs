//! Works out what a rule's condition still asks of a call, once the call's action is known.

use cedar_policy_core::ast::{BinaryOp, Expr, ExprKind, Literal, UnaryOp, Var};

/// Conditions that must all hold.
pub struct Demands(Vec<Expr>);

impl Demands {
    /// This is `None` if the condition cannot hold for the action.
    pub fn of(condition: &Expr, action: &str) -> Option<Self> {
        match (value(condition, action), condition.expr_kind()) {
            (Some(false), _) => None,
            (Some(true), _) => Some(Self(Vec::new())),
            (None, ExprKind::And { left, right }) => {
                let mut both = Self::of(left, action)?;
                both.0.extend(Self::of(right, action)?.0);
                Some(both)
            }
            (None, _) => Some(Self(vec![condition.clone()])),
        }
    }

    pub fn follow_from(&self, other: &Self) -> bool {
        self.0.iter().all(|ours| other.0.iter().any(|theirs| ours.eq_shape(theirs)))
    }
}

/// The value of a condition, if the action alone decides it.
fn value(condition: &Expr, action: &str) -> Option<bool> {
    match condition.expr_kind() {
        ExprKind::Lit(Literal::Bool(value)) => Some(*value),
        ExprKind::UnaryApp { op: UnaryOp::Not, arg } => value(arg, action).map(|value| !value),
        ExprKind::And { left, right } => either_decides(false, value(left, action), value(right, action)),
        ExprKind::Or { left, right } => either_decides(true, value(left, action), value(right, action)),
        ExprKind::BinaryApp { op: BinaryOp::Eq | BinaryOp::In, arg1, arg2 } if is_the_action(arg1) => {
            names(arg2, action)
        }
        ExprKind::BinaryApp { op: BinaryOp::Eq | BinaryOp::Contains, arg1, arg2 } if is_the_action(arg2) => {
            names(arg1, action)
        }
        _ => None,
    }
}

/// Joins two values with the operator that `decisive` on either side decides.
fn either_decides(decisive: bool, left: Option<bool>, right: Option<bool>) -> Option<bool> {
    if left == Some(decisive) || right == Some(decisive) { Some(decisive) } else { left.and(right) }
}

fn is_the_action(expression: &Expr) -> bool {
    matches!(expression.expr_kind(), ExprKind::Var(Var::Action))
}

/// Whether an action's name, or a set of them, has `action`.
fn names(expression: &Expr, action: &str) -> Option<bool> {
    match expression.expr_kind() {
        ExprKind::Lit(Literal::EntityUID(entity)) => Some(AsRef::<str>::as_ref(entity.eid()) == action),
        ExprKind::Set(members) => {
            let named: Option<Vec<bool>> = members.iter().map(|member| names(member, action)).collect();
            Some(named?.contains(&true))
        }
        _ => None,
    }
}
