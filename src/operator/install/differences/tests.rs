//! Compares settings with the objects that `setup` makes from other settings.

use super::*;
use crate::operator::install::desired::Desired;
use crate::operator::install::fixtures::{desired, settings};
use crate::operator::install::resource::Resource;
use crate::operator::reading::Reading;
use crate::shared::policy;

const ANTHROPIC: &str = "PLATFORM=kubernetes\nANTHROPIC_API_KEY=key";

fn installed_with(lines: &str) -> LiveInstall {
    let settings = settings(lines);
    let mut desired = Desired { profile: None, ..desired(&settings) };
    if let ImageSource::Published(image) = &settings.image.source {
        desired.image.pinned = Reading::Present(image.to_string());
    }
    let object = |resource| json!(desired.manifest(resource).unwrap().object().unwrap());
    LiveInstall {
        brain: serde_json::from_value(object(Resource::Brain)["spec"]["template"].clone()).unwrap(),
        rules: Some(desired.rules()),
        template: serde_json::from_value(object(Resource::Template)).unwrap(),
        pool: serde_json::from_value(object(Resource::Pool)).unwrap(),
        has_egress_policy: Some(!settings.egress.is_open()),
    }
}

fn differing_keys(lines: &str, live: &LiveInstall) -> Vec<&'static str> {
    differences(&settings(lines), Some(policy::DEFAULT), live).iter().map(|difference| difference.key.name).collect()
}

#[test]
fn a_setting_differs_until_setup_has_applied_it() {
    let changes = [
        ("", "HTTP_DESTINATIONS=https://a.example"),
        ("", "BRAIN_EGRESS=restricted"),
        ("", "MAX_COMMAND_TIME=1m"),
        ("", "MAX_SANDBOX_LIFETIME=1h"),
        ("", "SANDBOX_LEASE=1m"),
        ("", "MAX_SANDBOXES_PER_SESSION=1"),
        ("", "MAX_SANDBOXES=1"),
        ("", "HANDS_MEMORY_LIMIT=3Gi"),
        ("", "BRAIN_IMAGE=brain:2"),
        ("", "NODE_ARCH=arm64"),
        ("", "BRAIN_MEMORY_LIMIT=1Gi"),
        ("", "BRAIN_LOG=debug"),
        ("", "BEDROCK_MODEL_ID=other"),
        ("", "BEDROCK_ENDPOINT=https://a.example"),
        (ANTHROPIC, "ANTHROPIC_MODEL_ID=other"),
        (ANTHROPIC, "ANTHROPIC_ENDPOINT=https://a.example"),
        ("", "RUNTIME_CLASS=kata"),
        ("", "SHARED_KERNEL=the-hands-may-share-the-nodes-kernel"),
        ("", "POOL_SIZE=2"),
        ("", "HANDS_IMAGE=hands:2"),
        ("", "SANDBOXD_IMAGE=sandboxd:2"),
        ("", "HANDS_CPU=2"),
        ("", "HANDS_MEMORY=1Gi"),
        ("HANDS_MEMORY_LIMIT=4Gi", "HANDS_WORKSPACE_SIZE=512Mi"),
        ("", "HANDS_STORAGE=5Gi"),
        ("HANDS_STORAGE=5Gi", "HANDS_STORAGE_CLASS=fast"),
    ];
    for (base, change) in changes {
        let (key, _) = change.split_once('=').unwrap();
        let changed = format!("{base}\n{change}");
        assert_eq!(differing_keys(&changed, &installed_with(base)), [key]);
        assert!(differing_keys(&changed, &installed_with(&changed)).is_empty(), "{change}");
    }
}

#[test]
fn another_spelling_is_no_difference() {
    let live = installed_with("HTTP_DESTINATIONS=https://a.example,https://b.example\nBEDROCK_MODEL_ID=arn:aws:p/id");
    let respelt = "HTTP_DESTINATIONS=https://b.example:443,https://a.example\nBEDROCK_MODEL_ID=id\n\
                   HANDS_CPU=1000m\nHANDS_MEMORY=2048Mi\nMAX_COMMAND_TIME=600\nBRAIN_LOG=info";
    assert!(differing_keys(respelt, &live).is_empty());
}

#[test]
fn a_policy_is_compared_by_its_text() {
    let found = differences(&settings(""), Some("forbid (principal, action, resource);"), &installed_with(""));
    let shown = found.iter().map(ToString::to_string).collect_vec();
    assert_eq!(shown, ["POLICY_FILE differs from the live install, which has another policy"]);
}

#[test]
fn what_could_not_be_read_is_not_called_different() {
    let live = LiveInstall { brain: Pod::default(), rules: None, template: None, pool: None, has_egress_policy: None };
    assert!(differing_keys("POOL_SIZE=2\nHANDS_CPU=2\nBRAIN_EGRESS=restricted\nMAX_SANDBOXES=1", &live).is_empty());
}
