use super::escape;
use crate::operator::verify::{Outcome, Run, Verdict};

fn case(outcome: &Outcome) -> String {
    let evidence: String =
        outcome.evidence.iter().map(|seen| format!("{}: {}\n", seen.result.word(), escape(&seen.text))).collect();
    let problem = |element: &str| {
        format!(
            "<{element} message=\"{}: {}\">{evidence}{}</{element}>",
            outcome.result.word(),
            escape(outcome.claim),
            escape(&outcome.advice().unwrap_or_default())
        )
    };
    let body = match outcome.result {
        Verdict::Pass => format!("<system-out>{evidence}</system-out>"),
        Verdict::Fail => problem("failure"),
        Verdict::Inconclusive => problem("error"),
        Verdict::Skipped => format!("<skipped message=\"{}\"/>", evidence.trim_end()),
    };
    format!(
        "<testcase classname=\"bh.{}\" name=\"{}\" time=\"{:.3}\">{body}</testcase>\n",
        outcome.group, outcome.id, outcome.seconds
    )
}

/// An inconclusive check and an aborted run are errors, so that no CI system shows them green.
pub fn junit(run: &Run) -> String {
    let unproved = run.error.clone().or(run
        .checks
        .iter()
        .all(|outcome| outcome.result == Verdict::Skipped)
        .then(|| "no check ran".into()));
    let aborted = unproved.iter().map(|error| format!("<testcase classname=\"bh\" name=\"run\"><error message=\"the run did not complete\">{}</error></testcase>\n", escape(error)));
    let cases: Vec<String> = run.checks.iter().map(case).chain(aborted).collect();
    let errors = run.with(Verdict::Inconclusive) + usize::from(unproved.is_some());
    let counts = format!(
        "tests=\"{}\" failures=\"{}\" errors=\"{errors}\" skipped=\"{}\" time=\"{:.3}\"",
        cases.len(),
        run.with(Verdict::Fail),
        run.with(Verdict::Skipped),
        run.seconds
    );
    let suite = format!(
        "<testsuite name=\"bh verify\" {counts} timestamp=\"{:.0}\">\n{}</testsuite>",
        run.started,
        cases.concat()
    );
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n{suite}\n</testsuites>\n")
}
