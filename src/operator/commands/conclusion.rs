//! How a run has ended, on its way into the run's record.

use anyhow::Result;

use crate::operator::runs::RunRecord;
use crate::operator::turn::{Ending, LimitReached};
use crate::operator::ui::{Exit, Failure};

/// A run can succeed and still have an error, as when a sandbox was not released.
pub struct Conclusion {
    pub ending: Ending,
    pub outcome: Result<()>,
    /// Why the work was not collected whole. The record says this whatever else has gone wrong.
    pub uncollected: Option<String>,
}

impl Conclusion {
    pub fn new(ending: Ending, outcome: Result<()>) -> Self {
        Self { ending, outcome, uncollected: None }
    }

    /// The ending is `otherwise` unless the error is an interrupt or a limit.
    pub fn of_error(error: anyhow::Error, otherwise: Ending) -> Self {
        let ending = if Failure::of(&error).exit == Exit::Interrupted {
            Ending::Cancelled
        } else if error.is::<LimitReached>() {
            Ending::Limit
        } else {
            otherwise
        };
        Self::new(ending, Err(error))
    }

    pub fn write_to(&self, record: &mut RunRecord) {
        let reason = self.outcome.as_ref().err().map(|error| Failure::of(error).message);
        record.end(self.ending, reason.as_deref());
        if let Some(why) = &self.uncollected {
            record.add_to_reason(why);
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;
    use crate::operator::runs::RunId;

    fn reason(outcome: &'static str) -> String {
        let uncollected = Some("not collected".into());
        let mut record = RunRecord::new(RunId::random(), "on-call".into());
        Conclusion { ending: Ending::Failed, outcome: Err(anyhow!(outcome)), uncollected }.write_to(&mut record);
        record.reason.unwrap()
    }

    #[test]
    fn the_record_says_once_that_work_was_not_collected_whatever_has_ended_the_run() {
        assert_eq!(reason("its Job was deleted"), "its Job was deleted\nnot collected");
        assert_eq!(reason("not collected"), "not collected");
    }

    #[test]
    fn a_limit_is_no_failure() {
        let error = anyhow!("all are in use").context(LimitReached("no sandbox".into()));
        assert_eq!(Conclusion::of_error(error, Ending::Failed).ending, Ending::Limit);
    }
}
