//! The template that every sandbox is made from.

use k8s_openapi::api::core::v1::{LimitRange, LocalObjectReference};
use serde_json::{Value, json};

use super::hands_size::HandsSize;
use crate::operator::settings::{HandsSettings, Placement};
use crate::operator::template::{fill, unless_empty};
use crate::shared::agents::Preset;
use crate::shared::names;
use crate::shared::role::RoleName;

const TEMPLATE: &str = include_str!("../../../../manifests/hands-template.yaml");
const INPUT: &str = include_str!("../../../../manifests/hands-input.yaml");
const PRESET: &str = include_str!("../../../../manifests/hands-preset.yaml");
const VOLUME: &str = include_str!("../../../../manifests/hands-volume.yaml");

pub(super) struct HandsTemplate<'a> {
    pub role: RoleName,
    pub hands: &'a HandsSettings,
    pub placement: &'a Placement,
    pub ranges: &'a [LimitRange],
    pub token_flag: &'a str,
    pub pull_secrets: Option<[LocalObjectReference; 1]>,
    /// A preset's program is copied from the brain's image.
    pub preset: Option<Preset>,
    pub brain_image: &'a str,
}

impl HandsTemplate<'_> {
    /// The body of the SandboxTemplate.
    pub fn body(self) -> Value {
        let Self { role, hands, placement, ranges, token_flag, pull_secrets, preset, brain_image } = self;
        let mut volume_claims = None;
        let mut workspace_in_memory = None;
        if let Some(size) = &hands.storage {
            // A disk can be attached to only one Nitro sandbox. Elsewhere, not every kind of storage offers that mode.
            let access_mode = if hands.is_nitro { "ReadWriteOncePod" } else { "ReadWriteOnce" };
            let volume = json!({"size": size, "class": hands.storage_class, "access_mode": access_mode});
            volume_claims = Some(fill(VOLUME, &volume));
        } else {
            let in_memory = json!({"medium": "Memory", "sizeLimit": hands.memory.folder});
            workspace_in_memory = Some(json!({"name": "workspace", "emptyDir": in_memory}));
        }
        let size = HandsSize::new(hands, ranges);
        let input = match &size.input {
            Some(resources) => fill(INPUT, &json!({"sandboxd_image": hands.sandboxd_image, "resources": resources})),
            None => Value::Null,
        };
        let preset_container = preset.map(|preset| {
            let from = preset.path_in_image();
            fill(PRESET, &json!({"brain_image": brain_image, "from": from, "to": preset.path_in_sandbox(), "resources": size.pod}))
        });
        let values = json!({
            "preset_container": preset_container,
            "role": Some(role).filter(|role| !role.is_default()),
            "input_container": input["container"],
            "input_mount": input["mount"],
            "input_volume": input["volume"],
            "runtime_class": hands.runtime_class,
            "node_selector": unless_empty(&placement.node_selector),
            "tolerations": unless_empty(&placement.tolerations),
            "image": hands.image,
            "sandboxd_image": hands.sandboxd_image,
            "token_flag": token_flag,
            "pull_secrets": pull_secrets,
            "pod_resources": size.pod,
            "hands_resources": size.hands,
            "tmp_size": hands.memory.tmp,
            "bandwidth": hands.bandwidth,
            "packet_rate": hands.bandwidth.as_ref().map(|bandwidth| bandwidth.packets_per_second().to_string()),
            "hold_pipe": names::HOLD_PIPE,
            "volume_claims": volume_claims,
            "workspace_in_memory": workspace_in_memory,
        });
        fill(TEMPLATE, &values)
    }
}
