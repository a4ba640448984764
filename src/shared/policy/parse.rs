//! Turns a policy's text into a validated policy, or into errors with a line and a column.

use std::io::ErrorKind;
use std::path::Path;

use cedar_policy_core::ast::{self, Effect};
use dogwood_language::{LoweredPolicySet, PolicySchema, ServiceSchema, UNPINNED_EVENT_SCHEMA, Validator};
use miette::Diagnostic;

use super::error::{PolicyError, Problem};
use super::shape::{self, TooComplex};
use super::stack::with_room;
use super::{approval, schema};
use crate::shared::input::{self, KIB};
use crate::shared::mcp_servers::McpServers;

/// The policy of an install that sets no `POLICY_FILE`.
pub const DEFAULT: &str = include_str!("../../../policies/default.dw");

/// The action under which the policy and the audit log see a request through the gateway.
pub const SANDBOX_REQUEST: &str = "sandbox_request";
/// The action under which they see a model call of an agent in a sandbox.
pub const MODEL_CALL: &str = "model_call";

/// A rule that is appended to every policy, so that `bh verify` has one call that is always denied.
const CANARY: &str = include_str!("../../../policies/canary.dw");
/// The `@id` of the canary.
pub const CANARY_RULE: &str = "verify_canary";
/// The claim whose status the canary forbids asking for.
pub const CANARY_CLAIM: &str = "verify-canary";

/// The text travels in an annotation, and a pod's annotations hold 256 KiB in all.
const MAX_KIB: usize = 64;

/// A policy that parses and fits the schema.
pub struct Policy {
    /// What the operator wrote, without the canary.
    pub text: String,
    pub warnings: Vec<Problem>,
    pub(super) rules: LoweredPolicySet,
}

impl Policy {
    /// Reads and validates a policy file.
    pub fn read(path: &Path, servers: &McpServers) -> Result<Self, PolicyError> {
        let text = input::read_text(path, MAX_KIB as u64 * KIB).map_err(|source| match source.kind() {
            ErrorKind::FileTooLarge => PolicyError::TooLarge { path: path.to_owned(), max_kib: MAX_KIB },
            _ => PolicyError::Read { path: path.to_owned(), source },
        })?;
        // An editor on Windows may have added a byte order mark and carriage returns.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        Self::parse(&path.display().to_string(), &text, servers)
    }

    /// Validates a policy's text. It may name the tools of `servers`. Errors and warnings call the text `name`.
    pub fn parse(name: &str, text: &str, servers: &McpServers) -> Result<Self, PolicyError> {
        let with_canary = format!("{text}\n{CANARY}");
        if let Err(TooComplex { offset, excess }) = shape::check(&with_canary) {
            return Err(PolicyError::Invalid(vec![Problem::at(name, text, offset, excess.to_string())]));
        }
        with_room(|| Self::validate(name, text, &with_canary, servers))
    }

    /// A rule that names the actions which it does not apply to can read a field that a later action lacks.
    fn validate(name: &str, text: &str, with_canary: &str, servers: &McpServers) -> Result<Self, PolicyError> {
        let mut policy = Self::lower(name, text, with_canary, &schema::current(servers))?;
        let errors = policy.check_types(name);
        if errors.is_empty() {
            return Ok(policy);
        }
        let earlier = Self::lower(name, text, with_canary, &schema::released(servers));
        if !earlier.is_ok_and(|mut earlier| earlier.check_types(name).is_empty()) {
            return Err(PolicyError::Invalid(errors));
        }
        let consequence =
            format!("this rule does not fit the action {SANDBOX_REQUEST} or {MODEL_CALL}, which it may therefore deny");
        policy.warnings.extend(errors.into_iter().map(|error| error.prefixed(&consequence)));
        Ok(policy)
    }

    fn lower(name: &str, text: &str, with_canary: &str, schema: &str) -> Result<Self, PolicyError> {
        let locate = |diagnostic: &dyn Diagnostic| Problem::locate(name, text, diagnostic);
        let (events, actions) = schemas(schema).map_err(PolicyError::Schema)?;
        let rules = LoweredPolicySet::from_str(with_canary, &events, &actions).map_err(|error| {
            let mut problems = vec![locate(&error)];
            problems.extend(error.related().into_iter().flatten().map(locate));
            PolicyError::Invalid(problems)
        })?;
        let policy = Self { text: text.to_owned(), warnings: Vec::new(), rules };
        let bad_marks = policy.check_marks(name);
        if bad_marks.is_empty() { Ok(policy) } else { Err(PolicyError::Invalid(bad_marks)) }
    }

    fn check_marks(&self, name: &str) -> Vec<Problem> {
        let mut problems = Vec::new();
        for rule in self.rules.as_cedar().policies() {
            let Some(mark) = rule.annotation(approval::MARK) else { continue };
            let rule: &ast::Policy = rule.as_ref();
            let fault = if rule.effect() == Effect::Permit {
                "@approval belongs on a forbid, which a person can then lift for one call"
            } else if approval::wait_of(mark).is_none() {
                r#"@approval takes the time that a call may wait, from "1s" to "24h", such as @approval("15m")"#
            } else {
                continue;
            };
            problems.push(Problem::at(name, &self.text, rule.loc().map_or(0, |place| place.start()), fault.into()));
        }
        problems
    }

    /// Keeps the validator's warnings, and returns its errors.
    fn check_types(&mut self, name: &str) -> Vec<Problem> {
        let locate = |diagnostic: &dyn Diagnostic| Problem::locate(name, &self.text, diagnostic);
        let validation = Validator::new().validate(&self.rules);
        self.warnings = validation.validation_warnings().map(|warning| locate(warning)).collect();
        validation.validation_errors().map(|error| locate(error)).collect()
    }

    /// The number of rules that the operator wrote, which leaves out the canary.
    pub fn rule_count(&self) -> usize {
        self.rules.rules().count() - 1
    }

    /// Whether any rule looks at the session's earlier calls.
    pub fn reads_history(&self) -> bool {
        self.rules.temporal_fields().next().is_some()
    }
}

/// The schema of the events in a history, and that of the tools.
fn schemas(actions: &str) -> Result<(ServiceSchema, PolicySchema), Box<dogwood_language::Error>> {
    // A session has one principal, so the history need not be partitioned ("pinned") by principal.
    let events = ServiceSchema::builder().event_schema_str(UNPINNED_EVENT_SCHEMA).build()?;
    let actions = PolicySchema::from_cedarschema_str(actions)?;
    Ok((events, actions))
}
