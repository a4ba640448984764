use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use serde_json::json;

use super::Context;
use crate::operator::ui::Exit;
use crate::operator::ui::table;
use crate::operator::verify::{Run, Selection, Verdict, reports};
use crate::shared::signals::Signals;

#[derive(clap::Args)]
pub struct Verify {
    /// Run only these checks or groups, separated by commas
    #[arg(long, value_delimiter = ',', value_name = "ID")]
    only: Vec<String>,
    /// Report these checks or groups as skipped
    #[arg(long, value_delimiter = ',', value_name = "ID")]
    skip: Vec<String>,
    /// List the checks and run none
    #[arg(long)]
    list: bool,
    /// Also run one real turn, which spends tokens
    #[arg(long)]
    with_model: bool,
    /// Show the evidence of checks that pass, too
    #[arg(long, short)]
    verbose: bool,
    /// Write a JUnit report, even if the run aborts
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write a self-contained page for a reviewer
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Verify {
    fn write_files(&self, run: &Run) -> Result<()> {
        for (path, text) in [
            self.junit.as_ref().map(|path| (path, reports::junit(run))),
            self.html.as_ref().map(|path| (path, reports::html(run))),
        ]
        .into_iter()
        .flatten()
        {
            std::fs::write(path, text).with_context(|| format!("write {}", path.display()))?;
        }
        Ok(())
    }

    pub(super) async fn run(self, context: &Context, signals: &mut Signals) -> Result<Exit> {
        let (printer, selection) = (
            &context.printer,
            Selection { only: self.only.clone(), skip: self.skip.clone(), with_model: self.with_model },
        );
        if self.list {
            let checks = selection.checks()?;
            let listed: Vec<_> = checks
                .iter()
                .map(|check| json!({"id": check.id, "group": check.group(), "claim": check.claim, "fix": check.fix}))
                .collect();
            printer.result(&listed, || {
                table(&checks.iter().map(|check| vec![check.id.into(), check.claim.into()]).collect::<Vec<_>>())
            });
            return Ok(Exit::Success);
        }
        // Written first, so that a kill leaves no older report to be taken for this one, and a bad path fails early.
        let mut killed = Run::new();
        killed.abort(&anyhow::anyhow!("bh verify was killed before it finished"));
        self.write_files(&killed)?;
        let mut run = Run::new();
        let checked = async {
            selection.checks()?;
            run.check(&signals.interrupt(context.target()).await?, &selection, signals, printer).await
        };
        if let Err(error) = checked.await {
            run.abort(&error);
        }
        if printer.is_json() {
            let mut report = json!(run);
            report["exit_code"] = run.exit().code().into();
            report["summary"] = [Verdict::Pass, Verdict::Fail, Verdict::Inconclusive, Verdict::Skipped]
                .map(|verdict| (verdict.word(), run.with(verdict)))
                .into_iter()
                .collect();
            printer.json(&report);
        } else if !run.checks.is_empty() {
            printer.styled_data(reports::terminal(&run, self.verbose));
        }
        self.write_files(&run)?;
        match run.failure.clone() {
            Some(failure) => bail!(crate::operator::ui::Failure { exit: run.exit(), ..failure }),
            None => Ok(run.exit()),
        }
    }
}
