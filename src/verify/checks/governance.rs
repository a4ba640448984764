//! The policy, brokered HTTP, the audit log and the brain's egress.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::AsyncReadExt;
use serde_json::{Value, json};

use super::REPAIR;
use super::credentials::secrets_used;
use super::network_policies::selects;
use crate::audit::{Chains, Decision, Kind};
use crate::cluster::probe::{Dial, Dialled, denied};
use crate::cluster::{Object, Select, kinds, pods};
use crate::config::brain::Destination;
use crate::config::names;
use crate::hands::schema::{CLAIM, HTTP};
use crate::install::desired::policy_text;
use crate::policy::{CANARY_CLAIM, CANARY_RULE};
use crate::report::text::{count, join, sha256};
use crate::verify::check::{Check, Evidence};
use crate::verify::scene::Scene;

const SAME_SETTINGS: &str = "Run `bh setup` and `bh verify` with the same settings.";

pub const CHECKS: &[Check] = &[
    check!(
        "policy.current",
        Nothing,
        current,
        "The brain has the policy in POLICY_FILE, or the default",
        SAME_SETTINGS
    ),
    check!(
        "policy.enforced",
        Nothing,
        enforced,
        "The agent's tool calls pass the policy, and a denial names its rule",
        "Run `bh setup` with an image that this bh built."
    ),
    check!(
        "http.destinations",
        Nothing,
        destinations,
        "The agent can make HTTP requests only to the named destinations",
        SAME_SETTINGS
    ),
    check!(
        "http.credentials",
        Nothing,
        credentials,
        "The destinations' credentials are given to the brain alone, and are in no spec or log",
        "Remove what is named, then replace the credential and run `bh setup`."
    ),
    check!(
        "audit.recorded",
        Nothing,
        recorded,
        "Tool calls and denials reach the brain's log in a whole chain",
        REPAIR
    ),
    check!(
        "egress.brain",
        Nothing,
        egress,
        "The brain cannot connect to an address that the operator did not allow",
        "Run `bh setup`, remove any policy that is named, and keep PROBE_TCP outside BRAIN_EGRESS_RANGES."
    ),
];

async fn current(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let (wanted, live) = (policy_text(scene.settings)?, pods::brain_config(scene.brain().await?)?.policy);
    let name =
        scene.settings.policy_file.as_ref().map_or("the default policy".into(), |path| path.display().to_string());
    evidence.expect(
        wanted == live,
        format!("the brain's policy has the digest {}; {name} has {}", &sha256(live)[..12], &sha256(wanted)[..12]),
    );
    Ok(())
}

async fn enforced(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let session = &scene.policed_session().await?.1;
    for (claim, must_deny) in [(CANARY_CLAIM, true), ("verify-control", false)] {
        let answer = session.call("get_sandbox_status", json!({CLAIM: claim})).await?.err().unwrap_or_default();
        let holds = answer.contains(&format!("rule: {CANARY_RULE}")) == must_deny;
        // The operator's own rules may deny the call first.
        evidence.weigh(
            Some(holds || answer.contains("rule: ")),
            format!("a call on {claim}: {}", answer.split(". ").next().unwrap_or_default()),
        );
    }
    Ok(())
}

async fn destinations(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let (wanted, live) = (&scene.settings.destinations, pods::brain_config(scene.brain().await?)?.destinations);
    let list = |destinations: &[Destination]| join(destinations.iter().map(Destination::to_string));
    evidence.expect(*wanted == live, format!("the brain has [{}]; the settings name [{}]", list(&live), list(wanted)));
    // This session skips the policy, so only the list of destinations can refuse it.
    let (session, url) = (scene.other_session().await?, format!("http://{}/", scene.settings.probes.tcp));
    match session.call(HTTP, json!({"url": url, "timeout": 5})).await? {
        Ok(_) => evidence.expect(false, format!("{HTTP} fetched {url}")),
        Err(error) => evidence.weigh(
            ["there is no tool", "is not a destination"].iter().any(|refusal| error.contains(refusal)).then_some(true),
            error,
        ),
    }
    Ok(())
}

async fn brain_log(scene: &Scene<'_>) -> Result<String> {
    let (mut log, mut text) = (Box::pin(scene.kube.log(scene.brain().await?, names::BRAIN, false).await?), Vec::new());
    tokio::time::timeout(scene.settings.request_timeout, log.read_to_end(&mut text))
        .await
        .context("the brain's log does not end")??;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

async fn credentials(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let Some(secret) = scene.kube.get(kinds::SECRET, scene.namespace, names::HTTP_SECRET).await? else {
        anyhow::ensure!(
            scene.settings.destinations.iter().all(|destination| destination.credential.is_none()),
            "the Secret {} does not exist",
            names::HTTP_SECRET
        );
        return Ok(evidence.skip("no destination has a credential"));
    };
    let (all, maps, log) = tokio::try_join!(
        scene.pods(),
        scene.kube.list(kinds::CONFIG_MAP, scene.namespace, Select::All),
        brain_log(scene)
    )?;
    let mounting =
        all.iter().filter(|pod| !pods::is_brain(pod) && secrets_used(&pod["spec"]).contains(&names::HTTP_SECRET));
    evidence.expect_none(
        mounting.map(|pod| format!("pod {} is given the Secret", pod.name())),
        "no other pod is given the Secret",
    );
    let places: Vec<(&str, String)> = all
        .iter()
        .chain(&maps)
        .map(|object| (object.name(), object.to_string()))
        .chain([("the brain's log", log)])
        .collect();
    for name in secret["data"].as_object().into_iter().flat_map(|data| data.keys()) {
        let line = pods::secret_text(&secret, name).unwrap_or_default();
        let value = line.split([' ', ':']).next_back().unwrap_or_default();
        let holding = places
            .iter()
            .filter(|(_, text)| text.contains(value))
            .map(|(place, _)| format!("the credential {name} is written in {place}"));
        evidence
            .expect_none(holding, format!("the credential {name} is in no pod, ConfigMap or line of the brain's log"));
    }
    Ok(())
}

async fn recorded(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let ((policed, session), sandbox) = (scene.policed_session().await?, scene.sandbox().await?);
    let command = format!("exit 3 # {}", crate::report::text::random_hex::<6>());
    scene.session().await?.must("execute_command", sandbox.with(json!({"command": command}))).await?;
    session.call("get_sandbox_status", json!({CLAIM: CANARY_CLAIM})).await?.ok();
    let (mut chains, mut seen) = (Chains::default(), [false; 2]);
    // The runtime writes the log a moment after the brain does.
    for _ in 0..10 {
        chains = Chains::default();
        for record in brain_log(scene).await?.lines().filter_map(|line| chains.read(line)).map(|(record, _)| record) {
            seen[0] |=
                record.event == Kind::Outcome && record.input["command"] == command && record.output["exit_code"] == 3;
            seen[1] |= record.session == *policed && record.decision == Decision::Deny;
        }
        if seen == [true; 2] {
            break;
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    for (seen, what) in seen.into_iter().zip(["a command with its exit code", "a denied call"]) {
        evidence.expect(seen, format!("{what} that this run made is {} the log", if seen { "in" } else { "not in" }));
    }
    evidence.expect_none(
        chains.faults.iter().cloned(),
        format!("no break in the chains of {}", count(chains.tips.len(), "session")),
    );
    Ok(())
}

async fn egress(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let (kube, namespace, probes) = (scene.kube, scene.namespace, &scene.settings.probes);
    let (standard, application) = tokio::try_join!(
        kube.list(kinds::NETWORK_POLICY, namespace, Select::All),
        kube.list(kinds::APPLICATION_POLICY, namespace, Select::All)
    )?;
    if scene.settings.egress.is_none() && !standard.iter().any(|policy| policy.name() == names::EGRESS_POLICY) {
        return Ok(evidence.skip("BRAIN_EGRESS is open"));
    }
    let brain = scene.brain().await?;
    let opening = standard
        .iter()
        .chain(&application)
        .filter(|policy| selects(&policy["spec"]["podSelector"], brain) && !policy.items("/spec/egress").is_empty());
    let fault = |policy: &Value| match BTreeSet::from_iter(crate::install::drift::editors(policy)) {
        _ if ![names::EGRESS_POLICY, names::DOMAIN_POLICY].contains(&policy.name()) => {
            Some(format!("the policy {} also allows the brain egress", policy.name()))
        }
        editors => (!editors.is_empty()).then(|| format!("{} was edited by {}", policy.name(), join(editors))),
    };
    evidence.expect_none(opening.filter_map(fault), "no policy but setup's own allows the brain egress");
    let mut targets = vec![probes.tcp];
    targets.extend(pods::addresses(brain).iter().any(std::net::IpAddr::is_ipv6).then_some(probes.tcp6));
    let dials: Vec<Dial> = targets.iter().copied().map(Dial::tcp).collect();
    let control = async { kube.dial(scene.control().await?, &dials, probes.timeout).await };
    let (confined, control) = tokio::try_join!(scene.dial_from_brain(&targets), control)?;
    for ((dial, confined), control) in dials.iter().zip(&confined).zip(&control) {
        evidence.weigh(
            denied(confined, control, probes),
            format!("{dial} from the brain: {confined}; from an ordinary pod: {control}"),
        );
    }
    let works = scene.brain_to_sandbox().await?.iter().all(|outcome| *outcome == Dialled::Reached);
    evidence.weigh(
        works.then_some(true),
        format!("the same probe {} the hands from the brain", if works { "reaches" } else { "does not reach" }),
    );
    Ok(())
}
