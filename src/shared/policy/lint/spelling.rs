//! Recognises a text that no field of a call can hold, since the brain gives each value one spelling.

use cedar_policy_core::ast::{BinaryOp, Expr, ExprKind, Literal};

use crate::shared::policy::SANDBOX_REQUEST;
use crate::shared::request_target::{has_escape, has_needless_escape};
use crate::shared::tools::ToolName;

/// A field of a call's input, and a text or a `like` pattern that it is compared with.
pub struct Comparison {
    pub field: String,
    pub text: String,
}

impl Comparison {
    /// The comparisons that an `==`, a `like` or a `contains` makes.
    pub fn in_expression(expression: &Expr) -> Option<Vec<Self>> {
        let (field, texts) = match expression.expr_kind() {
            ExprKind::Like { expr, pattern } => (input_field(expr)?, vec![pattern.to_string()]),
            ExprKind::BinaryApp { op: BinaryOp::Eq | BinaryOp::Contains, arg1, arg2 } => match input_field(arg1) {
                Some(field) => (field, texts(arg2)),
                None => (input_field(arg2)?, texts(arg1)),
            },
            _ => return None,
        };
        Some(texts.into_iter().map(|text| Self { field: field.to_owned(), text }).collect())
    }

    /// Says why the text matches in no call of these actions, if that is so.
    pub fn fault_for_all<'a>(&self, actions: impl IntoIterator<Item = &'a String>) -> Option<String> {
        let mut reason = None;
        for action in actions {
            let is_request = action == SANDBOX_REQUEST || action == ToolName::HttpRequest.as_str();
            // Of the fields that are judged here, the other actions have only a path.
            if is_request {
                reason = Some(self.fault_in_request()?);
            } else if self.field == "path" && has_file_path(action) {
                reason = Some(self.fault_in_file_path()?);
            }
        }
        Some(format!("the {} never matches {:?}: {}", self.field, self.text, reason?))
    }

    fn fault_in_request(&self) -> Option<&'static str> {
        let text = self.text.as_str();
        let fault = match self.field.as_str() {
            "method" if text != text.to_uppercase() => "a method is in capitals",
            "host" if text != text.to_lowercase() => "a host is in lower case",
            "host" if text.contains('/') || (text.contains('.') && text.contains(':')) => {
                "a host has no scheme, port or path"
            }
            "path" if !text.starts_with(['/', '*']) => "a request's path starts with a slash",
            "path" if text.contains('?') => "the query is a field of its own",
            "path" if text.contains([';', '#']) => "a request with such a path is refused",
            "query" if text.starts_with('?') => "a query comes without its question mark",
            "path" if text.contains("//") || (text.len() > 1 && text.ends_with('/') && text != "*/") => {
                "a request's path has no doubled or trailing slash"
            }
            "path" if has_escape(text) => "a request's path is decoded",
            "query" if has_needless_escape(text) => "a query is decoded",
            _ => return None,
        };
        Some(fault)
    }

    fn fault_in_file_path(&self) -> Option<&'static str> {
        let text = self.text.as_str();
        if text.starts_with('/') || text.starts_with("./") || text.ends_with('/') {
            return Some("a file's path is relative to /workspace, with no slash at either end");
        }
        None
    }
}

fn has_file_path(action: &str) -> bool {
    let file_tools = [ToolName::UploadFile, ToolName::DownloadFile, ToolName::ListFiles, ToolName::FileExists];
    file_tools.iter().any(|tool| tool.as_str() == action)
}

/// The `FIELD` of `context.input.FIELD`.
fn input_field(expression: &Expr) -> Option<&str> {
    let ExprKind::GetAttr { expr: record, attr: field } = expression.expr_kind() else { return None };
    let is_input = matches!(record.expr_kind(), ExprKind::GetAttr { attr, .. } if attr == "input");
    is_input.then_some(field.as_str())
}

/// A literal text, or those in a set.
fn texts(expression: &Expr) -> Vec<String> {
    match expression.expr_kind() {
        ExprKind::Lit(Literal::String(text)) => vec![text.to_string()],
        ExprKind::Set(members) => members.iter().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}
