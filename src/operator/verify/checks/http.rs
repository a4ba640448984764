use anyhow::Result;
use serde_json::json;

use super::SAME_SETTINGS;
use super::credentials::expect_only_the_brain_gets;
use crate::operator::untyped::pods;
use crate::operator::verify::check::{Check, Evidence};
use crate::operator::verify::scene::Scene;
use crate::shared::config::Destination;
use crate::shared::kube::Select;
use crate::shared::names;
use crate::shared::text::join;
use crate::shared::tools::schema::HTTP;
use crate::shared::untyped::{Object, kinds};

pub const CHECKS: &[Check] = &[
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
];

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

async fn credentials(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let Some(secret) = scene.kube.get(kinds::SECRET, scene.namespace, names::HTTP_SECRET).await? else {
        anyhow::ensure!(
            scene.settings.destinations.iter().all(|destination| destination.credential.is_none()),
            "the Secret {} does not exist",
            names::HTTP_SECRET
        );
        evidence.skip("no destination has a credential");
        return Ok(());
    };
    let (all, maps, log) = tokio::try_join!(
        scene.pods(),
        scene.kube.list(kinds::CONFIG_MAP, scene.namespace, Select::All),
        scene.brain_log()
    )?;
    expect_only_the_brain_gets(names::HTTP_SECRET, all, evidence);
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
