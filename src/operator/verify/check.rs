use anyhow::Result;
use futures::future::LocalBoxFuture;
use serde::Serialize;

use super::scene::Scene;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    // In rising order of weight: the heaviest of several decides.
    Skipped,
    Pass,
    Inconclusive,
    Fail,
}

impl Verdict {
    pub fn word(self) -> &'static str {
        match self {
            Self::Skipped => "skipped",
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::Fail => "fail",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Observation {
    pub result: Verdict,
    pub text: String,
}

/// What a check saw. With nothing in it, it proves nothing.
#[derive(Debug, Default)]
pub struct Evidence(pub Vec<Observation>);

impl Evidence {
    /// `None` when the observation cannot decide.
    pub fn weigh(&mut self, holds: Option<bool>, text: impl Into<String>) {
        let result = holds.map_or(Verdict::Inconclusive, |holds| if holds { Verdict::Pass } else { Verdict::Fail });
        self.0.push(Observation { result, text: text.into() });
    }

    pub fn expect(&mut self, holds: bool, text: impl Into<String>) {
        self.weigh(Some(holds), text);
    }

    pub fn skip(&mut self, why: impl Into<String>) {
        self.0.push(Observation { result: Verdict::Skipped, text: why.into() });
    }

    /// Each fault is a failure; with none, `otherwise` is what was seen.
    pub fn expect_none(&mut self, faults: impl IntoIterator<Item = String>, otherwise: impl Into<String>) {
        let before = self.0.len();
        faults.into_iter().for_each(|fault| self.expect(false, fault));
        if self.0.len() == before {
            self.expect(true, otherwise);
        }
    }

    pub fn verdict(&self) -> Verdict {
        self.0.iter().map(|observation| observation.result).max().unwrap_or(Verdict::Inconclusive)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    Eks,
    Model,
}

/// An error adds an inconclusive observation, and keeps any failure seen before it.
pub type Probe = for<'a> fn(&'a Scene<'a>, &'a mut Evidence) -> LocalBoxFuture<'a, Result<()>>;

pub struct Check {
    /// `group.name`. Pipelines select by it, so it never changes.
    pub id: &'static str,
    pub claim: &'static str,
    pub fix: &'static str,
    pub needs: Needs,
    pub probe: Probe,
}

impl Check {
    pub fn group(&self) -> &'static str {
        self.id.split_once('.').map_or(self.id, |(group, _)| group)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub id: &'static str,
    pub group: &'static str,
    pub claim: &'static str,
    pub result: Verdict,
    pub evidence: Vec<Observation>,
    pub fix: &'static str,
    pub seconds: f64,
    /// Skipped by request, although it applies.
    #[serde(skip)]
    pub left_out: bool,
}

impl Outcome {
    /// What to do about it. An inconclusive check has not shown that its fix is needed.
    pub fn advice(&self) -> Option<String> {
        match self.result {
            Verdict::Fail => Some(format!("fix: {}", self.fix)),
            Verdict::Inconclusive => {
                Some(format!("mend what kept it from telling, and run it again. If it then fails: {}", self.fix))
            }
            Verdict::Pass | Verdict::Skipped => None,
        }
    }

    pub fn new(check: &Check, evidence: Evidence, seconds: f64) -> Self {
        Self {
            id: check.id,
            group: check.group(),
            claim: check.claim,
            result: evidence.verdict(),
            evidence: evidence.0,
            fix: check.fix,
            seconds,
            left_out: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_evidence_that_all_holds_is_a_pass() {
        let verdict = |observations: &[Option<bool>]| {
            let mut evidence = Evidence::default();
            observations.iter().for_each(|holds| evidence.weigh(*holds, ""));
            evidence.verdict()
        };
        assert_eq!(verdict(&[]), Verdict::Inconclusive);
        assert_eq!(verdict(&[Some(true), Some(true)]), Verdict::Pass);
        assert_eq!(verdict(&[Some(true), None]), Verdict::Inconclusive);
        assert_eq!(verdict(&[None, Some(false), Some(true)]), Verdict::Fail);
    }
}
