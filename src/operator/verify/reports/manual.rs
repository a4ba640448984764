//! Writes `docs/checks.md` from the catalogue.

use itertools::Itertools;

use crate::operator::verify::check::Needs;
use crate::operator::verify::checks::catalogue;

const PREFACE: &str = include_str!("../../../../templates/checks-preface.md");

pub fn manual() -> String {
    let mut text = PREFACE.to_owned();
    for (group, checks) in &catalogue().chunk_by(|check| check.group()) {
        text += &format!("\n## {group}\n\n| Check | Claim | When it does not pass |\n|---|---|---|\n");
        for check in checks {
            let needs = match check.needs {
                Needs::Nothing => "",
                Needs::Eks => " (EKS only)",
                Needs::Model => " (with `--with-model`)",
            };
            text += &format!("| `{}` | {}{needs} | {} |\n", check.id, check.claim, check.fix);
        }
    }
    text
}
