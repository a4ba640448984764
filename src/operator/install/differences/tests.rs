//! Compares settings with the objects that `setup` makes from other settings.

use k8s_openapi::ByteString;

use super::*;
use crate::operator::install::desired::Desired;
use crate::operator::install::fixtures::{desired, settings};
use crate::operator::install::resource::Resource;
use crate::operator::settings::ModelKey;
use crate::shared::policy;
use crate::shared::role::RoleName;

const ANTHROPIC: &str = "PLATFORM=kubernetes\nANTHROPIC_API_KEY=key";
const GVISOR: &str = "RUNTIME_CLASS=gvisor";
const RESTRICTED: &str = "BRAIN_EGRESS=restricted\nBRAIN_EGRESS_RANGES=10.1.0.0/16,10.2.0.0/16";

fn installed_with(lines: &str) -> LiveInstall {
    let settings = settings(lines);
    let mut desired = Desired { profiles: None, ..desired(&settings) };
    match &settings.image.source {
        ImageSource::Published(image) => desired.image.pinned = Reading::Present(image.to_string()),
        ImageSource::Registry(repository) => desired.image.pinned = Reading::Present(format!("{repository}@sha256:00")),
        ImageSource::Ecr | ImageSource::Unset => {}
    }
    let object = |resource| json!(desired.manifest(resource).unwrap().object().unwrap());
    LiveInstall {
        brain: serde_json::from_value(object(Resource::Brain)["spec"]["template"].clone()).unwrap(),
        rules: Some(desired.rules()),
        template: serde_json::from_value(object(Resource::Template(RoleName::DEFAULT))).unwrap(),
        pool: serde_json::from_value(object(Resource::Pool(RoleName::DEFAULT))).unwrap(),
        egress_policy: egress_policy(&settings),
        model_secret: settings.model.key.as_ref().map(model_secret),
    }
}

fn egress_policy(settings: &Settings) -> Reading<NetworkPolicy> {
    if settings.egress.is_open() {
        return Reading::Absent;
    }
    let mut cidrs = vec!["10.96.0.1/32".to_owned()];
    cidrs.extend(settings.egress.ranges().iter().map(|range| range.cidr.to_string()));
    let rules = cidrs.iter().map(|cidr| json!({"to": [{"ipBlock": {"cidr": cidr}}]})).collect_vec();
    Reading::Present(serde_json::from_value(json!({"spec": {"egress": rules}})).unwrap())
}

fn model_secret(key: &ModelKey) -> Secret {
    let entry = (key.provider.variable().to_owned(), ByteString(key.secret.expose_secret().into()));
    Secret { data: Some([entry].into()), ..Secret::default() }
}

fn differing_keys(lines: &str, live: &LiveInstall) -> Vec<&'static str> {
    differences(&settings(lines), Some(policy::DEFAULT), live).iter().map(|difference| difference.key.name).collect()
}

#[test]
fn a_setting_differs_until_setup_has_applied_it() {
    let changes = [
        ("", "HTTP_DESTINATIONS=https://a.example"),
        ("", "HANDS_EGRESS=https://a.example"),
        ("", "BRAIN_EGRESS=restricted"),
        (RESTRICTED, "BRAIN_EGRESS=open"),
        (RESTRICTED, "BRAIN_EGRESS_RANGES=10.1.0.0/16"),
        (RESTRICTED, "BRAIN_EGRESS_RANGES=10.1.0.0/16,10.2.0.0/16,10.3.0.1/32"),
        ("", "IMAGE_REPOSITORY=registry.test:5000/brain"),
        (ANTHROPIC, "ANTHROPIC_API_KEY=rotated"),
        ("", "MAX_COMMAND_TIME=1m"),
        ("", "MAX_SANDBOX_LIFETIME=1h"),
        ("", "SANDBOX_LEASE=1m"),
        ("", "NETWORK_SETTLE_TIME=0"),
        ("", "MAX_SANDBOXES_PER_SESSION=1"),
        ("", "MAX_SANDBOXES=1"),
        (GVISOR, "HANDS_MEMORY_LIMIT=3Gi"),
        ("", "BRAIN_IMAGE=brain:2"),
        ("", "NODE_ARCH=arm64"),
        ("", "BRAIN_MEMORY_LIMIT=1Gi"),
        ("", "BRAIN_LOG=debug"),
        ("", "BEDROCK_MODEL_ID=other"),
        ("", "BEDROCK_ENDPOINT=https://a.example"),
        (ANTHROPIC, "ANTHROPIC_MODEL_ID=other"),
        (ANTHROPIC, "ANTHROPIC_ENDPOINT=https://a.example"),
        (GVISOR, "RUNTIME_CLASS=kata"),
        (GVISOR, "SHARED_KERNEL=the-hands-may-share-the-nodes-kernel"),
        ("", "POOL_SIZE=2"),
        ("", "HANDS_IMAGE=hands:2"),
        ("", "SANDBOXD_IMAGE=sandboxd:2"),
        ("", "HANDS_CPU=2"),
        (GVISOR, "HANDS_MEMORY=1Gi"),
        ("", "HANDS_CPU_LIMIT=1"),
        ("", "HANDS_BANDWIDTH=1G"),
        ("", "HANDS_NODE_SELECTOR=pool=a"),
        ("", "HANDS_TOLERATIONS=pool=a:NoSchedule"),
        ("", "BRAIN_CPU=1"),
        ("", "BRAIN_CPU_LIMIT=1"),
        ("", "BRAIN_MEMORY=1Gi"),
        ("", "BRAIN_NODE_SELECTOR=pool=a"),
        ("", "BRAIN_TOLERATIONS=pool=a:NoSchedule"),
        ("HANDS_MEMORY_LIMIT=4Gi", "HANDS_WORKSPACE_SIZE=512Mi"),
        ("HANDS_MEMORY_LIMIT=4Gi", "HANDS_STORAGE=5Gi"),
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
                   HANDS_CPU=0.25\nHANDS_MEMORY=1024Mi\nMAX_COMMAND_TIME=600\nBRAIN_LOG=info";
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
    let live = LiveInstall {
        brain: Pod::default(),
        rules: None,
        template: None,
        pool: None,
        egress_policy: Reading::default(),
        model_secret: None,
    };
    assert!(differing_keys("POOL_SIZE=2\nHANDS_CPU=2\nBRAIN_EGRESS=restricted\nMAX_SANDBOXES=1", &live).is_empty());
}
