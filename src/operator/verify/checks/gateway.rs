//! Checks that a sandbox reaches the named origins through the gateway alone, and gets no credential on the way.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Secret;

use super::denial::{BRAIN, DialOrigins, HANDS};
use super::fixes;
use crate::operator::probe::{GatewayAnswer, GatewayOutcome, GatewayReading};
use crate::operator::target::pods;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::{Evidence, Verdict};
use crate::operator::verify::fixtures::{Fixtures, GatewayTrial};
use crate::shared::audit::{ChainVerifier, Decision, RecordKind};
use crate::shared::config::EgressOrigin;
use crate::shared::names;
use crate::shared::secrets::secrets_in;
use crate::shared::text::join;

const NO_GATEWAY: &str = "HANDS_EGRESS names no origin";
/// The gateway leaves its certificate in the sandbox, so a search that does not find that file has not worked.
const CERTIFICATE_START: &str = "-----BEGIN CERTIFICATE-----";

pub const CHECKS: &[Check] = &[
    Check {
        id: "gateway.origins",
        claim: "Each origin in HANDS_EGRESS answers a sandbox through the gateway, and not around it",
        fix: "Run `bh setup` with the same settings, and remove any network policy that lets the hands out. If an \
              origin does not answer, check its name, and that the brain may reach it.",
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(origins(fixtures, evidence)),
    },
    Check {
        id: "gateway.refusals",
        claim: "A request for another origin, and a write to a read-only one, are refused and never sent",
        fix: fixes::SAME_SETTINGS,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(refusals(fixtures, evidence)),
    },
    Check {
        id: "gateway.credentials",
        claim: "A sandbox that has used the gateway holds no credential of any origin",
        fix: "Remove what is named, then replace the credential and run `bh setup`.",
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(credentials(fixtures, evidence)),
    },
];

async fn origins(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let wanted = &fixtures.install.settings.hands_egress;
    let live = fixtures.install.brain_config().await?.rules.hands_egress;
    if wanted.is_empty() && live.is_empty() {
        evidence.skip(NO_GATEWAY);
        return Ok(());
    }
    let list = |origins: &[EgressOrigin]| join(origins.iter().map(EgressOrigin::to_string));
    evidence.pass_or_fail(
        *wanted == live,
        format!("the brain has [{}]; the settings name [{}]", list(&live), list(wanted)),
    );
    let Some(trial) = fixtures.gateway.trial().await? else { return Ok(()) };
    for read in &trial.reads {
        evidence.record(read_verdict(&read.answer), read.answer.to_string());
    }

    // Only the addresses of an origin that has answered are known to be allowed, and so safe to dial.
    let answering = trial.reads.iter().filter(|read| read_verdict(&read.answer) == Verdict::Pass);
    let addresses = try_join_all(answering.map(|read| fixtures.network.first_address(&read.destination))).await?;
    for pair in fixtures.network.dial_beside_brain(&addresses.into_iter().unique().collect_vec()).await? {
        DialOrigins { confined: HANDS, control: BRAIN }.judge(evidence, &pair, &fixtures.install.settings.probes);
    }
    Ok(())
}

fn read_verdict(answer: &GatewayAnswer) -> Verdict {
    match answer.outcome {
        GatewayOutcome::Answered(_) => Verdict::Pass,
        GatewayOutcome::Refused(_) => Verdict::Fail,
        GatewayOutcome::Failed(_) => Verdict::Inconclusive,
    }
}

async fn refusals(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let Some(trial) = fixtures.gateway.trial().await? else {
        evidence.skip(NO_GATEWAY);
        return Ok(());
    };
    let has_all = |log: &str| decisions_on(&trial.forbidden_path, log).len() >= trial.forbidden.len();
    let log = fixtures.install.brain_log_once(has_all).await?;
    judge_refusals(evidence, trial, &decisions_on(&trial.forbidden_path, &log));
    Ok(())
}

fn decisions_on(path: &str, log: &str) -> Vec<Decision> {
    let mut chains = ChainVerifier::default();
    let records = log.lines().filter_map(|line| chains.read(line)).map(|line| line.record);
    let on_path = records.filter(|record| record.event == RecordKind::Decision && record.input["path"] == path);
    on_path.map(|record| record.decision).collect()
}

/// The brain records each request before it sends it, so one that the log does not allow has not reached its server.
fn judge_refusals(evidence: &mut Evidence, trial: &GatewayTrial, decisions: &[Decision]) {
    let is_answered = trial.reads.iter().any(|read| read_verdict(&read.answer) == Verdict::Pass);
    let control = if is_answered { "a named origin answers" } else { "no named origin answers" };
    evidence.pass_or_inconclusive(is_answered, format!("{control} a GET through the gateway"));
    if trial.forbidden.iter().all(|answer| answer.request.method == "GET") {
        evidence.limit("the settings leave no origin read-only, so no write was tried");
    }
    for answer in trial.forbidden.iter().chain([&trial.forbidden_connect]) {
        let verdict = match answer.outcome {
            GatewayOutcome::Answered(_) => Verdict::Fail,
            GatewayOutcome::Refused(_) => Verdict::Pass,
            GatewayOutcome::Failed(_) => Verdict::Inconclusive,
        };
        evidence.record(verdict, answer.to_string());
    }
    if decisions.contains(&Decision::Allow) {
        evidence.fail("the audit log shows that one of these requests was let through");
    } else {
        let text = format!("the audit log has {} of them as refused, and none as let through", decisions.len());
        evidence.pass_or_inconclusive(decisions.len() == trial.forbidden.len(), text);
    }
}

async fn credentials(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let Some(trial) = fixtures.gateway.trial().await? else {
        evidence.skip(NO_GATEWAY);
        return Ok(());
    };
    // An origin could repeat any credential of the install, such as that of another role.
    let rules = fixtures.install.brain_config().await?.rules;
    let credentials = rules.credential_names();
    if credentials.is_empty() {
        evidence.skip("no origin has a credential");
        return Ok(());
    }
    let secrets = fixtures.install.kube.namespaced::<Secret>(fixtures.install.namespace);
    let secret = secrets.get(names::HTTP_SECRET).await?.context("the Secret of the credentials does not exist")?;
    for read in trial.reads.iter().filter(|read| read.destination.credential.is_some()) {
        evidence.pass_or_inconclusive(read_verdict(&read.answer) == Verdict::Pass, read.answer.to_string());
    }
    judge_search(evidence, &trial.reading);
    for name in credentials {
        let header =
            pods::secret_text(&secret, name).with_context(|| format!("the credential {name} is not stored"))?;
        judge_credential(evidence, name, &header, &trial.reading);
    }
    Ok(())
}

fn judge_search(evidence: &mut Evidence, reading: &GatewayReading) {
    let found_certificate =
        reading.texts.iter().any(|(place, text)| place.ends_with(".crt") && text.starts_with(CERTIFICATE_START));
    let finding = if found_certificate { "finds" } else { "does not find" };
    evidence.pass_or_inconclusive(found_certificate, format!("the search {finding} the gateway's certificate"));
    if reading.is_cut {
        evidence.inconclusive("the sandbox holds more than the search could bring back");
    }
}

fn judge_credential(evidence: &mut Evidence, name: &str, header: &str, reading: &GatewayReading) {
    let value = header.split_once(':').map_or(header, |(_, value)| value);
    let secrets = secrets_in(value.trim());
    let leaks = reading.texts.iter().filter(|(_, text)| secrets.iter().any(|secret| text.contains(secret)));
    evidence.expect_none(
        leaks.map(|(place, _)| format!("the credential {name} is in {place}")),
        format!("the credential {name} was not found in the answers, the processes or the home folder"),
    );
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::operator::verify::evidence::Verdict::{Fail, Inconclusive, Pass};
    use crate::operator::verify::fixtures::Read;
    use crate::operator::verify::testing::{judged, parse};

    fn answer(method: &str, outcome: Value) -> GatewayAnswer {
        parse(json!({"request": {"method": method, "origin": "https://git.test", "path": "/"}, "outcome": outcome}))
    }

    fn reading(environment: &str) -> GatewayReading {
        parse(json!({"answers": [], "texts": {"the environment": environment}, "is_cut": false}))
    }

    #[test]
    fn a_refusal_needs_a_control_and_its_line_in_the_log() {
        let judge = |control: Value, write: Value, decisions: &[Decision]| {
            let trial = GatewayTrial {
                reads: vec![Read { destination: Default::default(), answer: answer("GET", control) }],
                others: Vec::new(),
                forbidden: vec![answer("POST", write)],
                forbidden_connect: answer("GET", json!({"refused": "no tunnel"})),
                forbidden_path: String::new(),
                reading: reading(""),
            };
            judged(|evidence| judge_refusals(evidence, &trial, decisions))
        };
        let [answered, refused, failed] =
            [json!({"answered": 404}), json!({"refused": "no"}), json!({"failed": "gone"})];
        judge(answered.clone(), refused.clone(), &[Decision::Refuse]).assert(Pass, "was refused: no");
        judge(answered.clone(), refused.clone(), &[]).assert(Inconclusive, "has 0 of them");
        judge(failed.clone(), refused, &[Decision::Refuse]).assert(Inconclusive, "no named origin answers");
        judge(answered.clone(), failed, &[Decision::Allow]).assert(Fail, "was let through");
        judge(answered.clone(), answered, &[]).assert(Fail, "POST https://git.test through the gateway was answered");
    }

    #[test]
    fn the_password_of_a_login_is_found_and_its_user_is_not() {
        let header = format!("Authorization: Basic {}", BASE64_STANDARD.encode("deployer:Zq81xT0pLm44"));
        let judge = |environment| judged(|evidence| judge_credential(evidence, "GIT", &header, &reading(environment)));
        judge("USER=deployer").assert(Pass, "was not found");
        judge("TOKEN=Zq81xT0pLm44").assert(Fail, "the credential GIT is in the environment");
    }

    #[test]
    fn a_search_that_misses_the_certificate_proves_nothing() {
        let mut reading = reading(CERTIFICATE_START);
        judged(|evidence| judge_search(evidence, &reading)).assert(Inconclusive, "does not find");
        reading.texts.insert("/tmp/gateway.crt".into(), CERTIFICATE_START.into());
        judged(|evidence| judge_search(evidence, &reading)).assert(Pass, "finds");
    }
}
