//! The variables of `--env`. No error quotes a value, which may be a secret.

use std::collections::BTreeMap;

use crate::operator::ui::Failure;
use crate::shared::input::KIB;
use crate::shared::text::shell_quoted;

/// The variables reach the sandbox in one argument, beside the gateway's, and Linux takes none over 128 KiB.
const MAX_KIB: u64 = 64;

/// The environment that `assignments` build for `program`. With none, the command has the image's.
pub fn build(assignments: &[String], program: &str) -> Result<Option<BTreeMap<String, String>>, Failure> {
    if assignments.is_empty() {
        return Ok(None);
    }
    if program.contains('=') {
        let failure = Failure::usage("with --env, the name of the program cannot have a `=`");
        return Err(failure.hint("give each variable as --env KEY=VALUE, before the --"));
    }
    let bytes: usize = assignments.iter().map(|assignment| shell_quoted(assignment).len()).sum();
    if bytes as u64 > MAX_KIB * KIB {
        let failure = Failure::usage(format!("the variables of --env take more than {MAX_KIB} KiB"));
        return Err(failure.hint("put long values in a file, and send that with --input"));
    }
    let mut variables = BTreeMap::new();
    for (index, assignment) in assignments.iter().enumerate() {
        let Some((name, value)) = assignment.split_once('=').filter(|(name, _)| is_variable_name(name)) else {
            let failure = Failure::usage(format!("--env number {} is not of the form KEY=VALUE", index + 1));
            return Err(failure.hint("a KEY has letters, digits and _, and does not start with a digit"));
        };
        variables.insert(name.to_owned(), value.to_owned());
    }
    Ok(Some(variables))
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn built(assignments: &[&str], program: &str) -> Result<Option<BTreeMap<String, String>>, String> {
        let assignments: Vec<String> = assignments.iter().map(|text| text.to_string()).collect();
        build(&assignments, program).map_err(|failure| failure.message)
    }

    #[test]
    fn a_value_may_hold_anything_and_the_last_one_counts() {
        let expected = BTreeMap::from([("A".to_owned(), "x=y z".to_owned()), ("_b2".to_owned(), String::new())]);
        assert_eq!(built(&["A=1", "_b2=", "A=x=y z"], "env"), Ok(Some(expected)));
        assert_eq!(built(&[], "a=b"), Ok(None));
    }

    #[test]
    fn what_is_no_assignment_is_refused_without_being_quoted() {
        for wrong in ["hunter2", "=hunter2", "1A=hunter2", "A B=hunter2"] {
            assert_eq!(built(&["A=1", wrong], "env").unwrap_err(), "--env number 2 is not of the form KEY=VALUE");
        }
        assert!(built(&["A=1"], "B=2").unwrap_err().contains("cannot have a `=`"));
        assert!(built(&[&format!("A={}", "'".repeat(20_000))], "env").unwrap_err().contains("more than 64 KiB"));
    }
}
