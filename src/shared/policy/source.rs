//! From a policy's text to a validated policy, or to errors with a line and a column.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use dogwood_language::{LoweredPolicySet, PolicySchema, ServiceSchema, UNPINNED_EVENT_SCHEMA, Validator};
use miette::Diagnostic;

use crate::operator::ui::Failure;

pub const DEFAULT: &str = include_str!("../../../policies/default.dw");
pub const CANARY_RULE: &str = "verify_canary";
pub const CANARY_CLAIM: &str = "verify-canary";
const SCHEMA: &str = include_str!("../../../policies/tools.cedarschema");
/// The text travels in an annotation, and a pod's annotations hold 256 KiB in all.
const MAX_BYTES: usize = 64 << 10;

pub struct Policy {
    pub(super) rules: LoweredPolicySet,
    pub warnings: Vec<String>,
}

fn locate(name: &str, text: &str, problem: &dyn Diagnostic) -> String {
    let offset = problem.labels().and_then(|mut labels| labels.next()).map_or(0, |label| label.offset());
    let before = &text[..text.floor_char_boundary(offset)];
    let (line, column) =
        (before.matches('\n').count() + 1, before.rsplit('\n').next().unwrap_or_default().chars().count() + 1);
    let help = problem.help().map(|help| format!(" ({help})")).unwrap_or_default();
    format!("{name}:{line}:{column}: {problem}{help}")
}

impl Policy {
    /// `name` is what errors call the text.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let invalid = |problems: Vec<String>| {
            Failure::usage(problems.join("\n"))
                .hint("correct the policy; `bh policy schema` prints what it can refer to")
        };
        // One session has one principal, so history needs no partitioning by it.
        let service = ServiceSchema::builder()
            .event_schema_str(UNPINNED_EVENT_SCHEMA)
            .build()
            .map_err(|error| anyhow!("{error}"))?;
        let schema = PolicySchema::from_cedarschema_str(SCHEMA).map_err(|error| anyhow!("{error}"))?;
        let whole = format!("{text}\n{}", include_str!("../../../policies/canary.dw"));
        let rules = LoweredPolicySet::from_str(&whole, &service, &schema).map_err(|error| {
            invalid(
                std::iter::once(&error as &dyn Diagnostic)
                    .chain(error.related().into_iter().flatten())
                    .map(|problem| locate(name, text, problem))
                    .collect(),
            )
        })?;
        let checked = Validator::new().validate(&rules);
        if !checked.validation_passed() {
            bail!(invalid(checked.validation_errors().map(|problem| locate(name, text, problem)).collect()));
        }
        Ok(Self { warnings: checked.validation_warnings().map(|warning| locate(name, text, warning)).collect(), rules })
    }

    /// The file's text, and the policy in it.
    pub fn read(path: &Path) -> Result<(String, Self)> {
        let text =
            std::fs::read_to_string(path).context(Failure::usage(format!("read the policy {}", path.display())))?;
        if text.len() > MAX_BYTES {
            bail!(Failure::usage(format!("{} is larger than {} KiB", path.display(), MAX_BYTES >> 10)));
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        Self::parse(&path.display().to_string(), &text).map(|policy| (text, policy))
    }

    pub fn schema() -> &'static str {
        SCHEMA
    }

    /// Without the canary.
    pub fn rule_count(&self) -> usize {
        self.rules.rules().count() - 1
    }

    pub fn reads_history(&self) -> bool {
        self.rules.temporal_fields().next().is_some()
    }
}
