use anyhow::{Result, bail};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Context;
use crate::operator::install::Resource;
use crate::operator::install::Situation;
use crate::operator::install::survey::State;
use crate::operator::settings::ImageSource;
use crate::operator::ui::Failure;
use crate::operator::ui::table;
use crate::operator::untyped::pods;
use crate::shared::names;
use crate::shared::text::duration;
use crate::shared::untyped::Object;

fn describe_claim(claim: &Value, now: Timestamp) -> Value {
    let from_now = |pointer| claim.time(pointer).map(|time| time.duration_since(now).as_secs());
    json!({
        "name": claim.name(),
        "session": claim.label(names::SESSION_LABEL),
        "pod": claim["status"]["sandbox"]["name"],
        "state": if claim.is_ready() { "ready" } else { claim.condition("Ready")["reason"].as_str().unwrap_or("new") },
        "age_seconds": from_now("/metadata/creationTimestamp").map(|seconds| (-seconds).max(0)),
        "expires_in_seconds": from_now("/spec/lifecycle/shutdownTime").map(|seconds| seconds.max(0)),
    })
}

pub(super) async fn run(context: &Context) -> Result<()> {
    let mut target = context.target().await?;
    let image_is_unset = target.settings.image.source == ImageSource::Unset;
    if image_is_unset {
        target.settings.image.source = ImageSource::Published("unset".parse()?);
        target.settings.image.pull_secret = crate::operator::settings::PullSecretMode::Never;
    }
    let situation = Situation::read(&target).await?;
    let (observed, mut desired) = (&situation.observed, situation.desired(&target));
    if image_is_unset {
        desired.keep_image(observed);
    }
    let mut findings = situation.findings(&desired);
    findings.retain(|finding| finding.resource != Resource::Claims || !finding.state.is_ours());
    if target.account.is_some() && desired.profile.is_none() {
        let unjudged = findings
            .iter_mut()
            .filter(|finding| finding.resource == Resource::IamRole && finding.state == State::Present);
        unjudged.for_each(|finding| {
            finding.state = State::Undetermined("its policy cannot be judged without the inference profile".into())
        });
    }
    let claims: Vec<Value> =
        observed.claims.found().iter().map(|claim| describe_claim(claim, Timestamp::now())).collect();
    let pool = observed.object(Resource::Pool).map(|pool| {
        (pool["status"]["readyReplicas"].as_u64().unwrap_or(0), pool["spec"]["replicas"].as_u64().unwrap_or(0))
    });
    let brain = observed
        .pods
        .found()
        .iter()
        .filter(|pod| pods::is_brain(pod) && !pod.is_terminating())
        .max_by_key(|pod| pod.is_ready());
    let report = json!({
        "target": target.describe(),
        "resources": findings,
        "brain": brain.map(|pod| json!({"pod": pod.name(), "ready": pod.is_ready()})),
        "pool": pool.map(|(ready, size)| json!({"ready": ready, "size": size})),
        "claims": observed.claims.known().ok().map(|_| &claims),
    });
    context.printer.result(&report, || {
        let resources: Vec<Vec<String>> = findings
            .iter()
            .map(|finding| vec![finding.state.words().0.into(), finding.title(), finding.state.words().1.into()])
            .collect();
        let mut text = table(&resources) + "\n";
        text.extend(brain.map(|pod| {
            format!(
                "\nbrain: {} {}",
                pod.name(),
                if pod.is_ready() { "is ready".into() } else { pods::waiting_for(pod) }
            )
        }));
        text.extend(pool.map(|(ready, size)| format!("\npool: {ready} of {size} warm")));
        if !claims.is_empty() {
            let time = |seconds: &Value| seconds.as_i64().map_or("never".into(), duration);
            let row = |claim: &Value| {
                ["/name", "/state", "/pod", "/session"]
                    .map(|field| claim.text(field).to_owned())
                    .into_iter()
                    .chain([time(&claim["age_seconds"]), time(&claim["expires_in_seconds"])])
                    .collect()
            };
            let heading = ["CLAIM", "STATE", "POD", "SESSION", "AGE", "EXPIRES IN"].map(String::from).to_vec();
            text += &format!("\n\n{}", table(&[heading].into_iter().chain(claims.iter().map(row)).collect::<Vec<_>>()));
        }
        text.trim_end().to_owned()
    });
    let any = |test: fn(&State) -> bool| findings.iter().any(|finding| test(&finding.state));
    if any(|state| matches!(state, State::Undetermined(_))) {
        bail!(Failure::undetermined("some resources could not be read").hint("bh doctor"));
    }
    if target.cluster_is_deleted() {
        context
            .printer
            .warn(format!("there is no EKS cluster {}; check CLUSTER_NAME and AWS_REGION", target.eks()?.cluster_name));
    } else if any(|state| matches!(state, State::Absent | State::Drifted(_)))
        && !any(|state| matches!(state, State::Foreign(_)))
    {
        context.printer.note("next: bh setup");
    }
    Ok(())
}
