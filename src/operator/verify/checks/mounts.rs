//! Judges what is mounted in the hands, in their specs and as their kernel lists it.
//!
//! What belongs there is written out, and not taken from the manifest, so that a mistake in the manifest cannot pass.

use std::path::Path;

use k8s_openapi::api::core::v1::{Container, Volume};

use crate::operator::probe::Mount;
use crate::operator::target::pods;
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::HandsSpec;
use crate::shared::agents::Preset;
use crate::shared::names;
use crate::shared::text::{count, join};

const CONTAINERS: [&str; 3] = ["sandboxd", names::HANDS, names::INPUT];
const PRESET_CONTAINER: &str = "preset";
/// Each volume of `setup`, and where it is mounted.
const VOLUMES: [(&str, &str); 4] = [
    ("sandboxd", "/opt/sandboxd"),
    ("workspace", names::WORKSPACE),
    ("tmp", names::TMP),
    (names::INPUT, names::INPUT_FOLDER),
];
/// What the kubelet or a runtime mounts in any pod.
const RUNTIME_MOUNTS: [&str; 6] =
    ["/", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/run/.containerenv", "/run/secrets"];
/// CRI-O puts these in memory when the root is read-only. On a disk, they would come from a VOLUME of the image.
const RUNTIME_FOLDERS: [&str; 2] = ["/run", "/var/tmp"];
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];
const WRITABLE_FOLDERS: [&str; 2] = [names::WORKSPACE, names::TMP];
const TERMINATION_LOG: &str = "/dev/termination-log";

/// The specs of a preset have one more container, which brings its program.
pub fn judge_specs(evidence: &mut Evidence, specs: &[HandsSpec], preset: Option<Preset>) {
    let mut faults = Vec::new();
    for hands in specs {
        let volumes = hands.spec.volumes.iter().flatten().filter(|volume| !is_ours(volume, hands));
        faults.extend(
            volumes.map(|volume| format!("{} has the volume {}, which is not setup's", hands.owner, volume.name)),
        );
        for container in pods::containers(&hands.spec) {
            faults
                .extend(additions(&container, preset).iter().map(|addition| format!("{} has {addition}", hands.owner)));
        }
    }
    evidence.expect_none(faults, format!("only setup's volumes and containers are in {}", count(specs.len(), "spec")));
}

/// The controller names a sandbox's own disk after the volume and the pod.
fn is_ours(volume: &Volume, hands: &HandsSpec) -> bool {
    let is_own_disk = match (&volume.persistent_volume_claim, &hands.pod_name) {
        (Some(disk), Some(pod)) => disk.claim_name == format!("{}-{pod}", volume.name),
        _ => false,
    };
    VOLUMES.iter().any(|(name, _)| *name == volume.name) && (volume.empty_dir.is_some() || is_own_disk)
}

fn additions(container: &Container, preset: Option<Preset>) -> Vec<String> {
    let is_expected =
        CONTAINERS.contains(&container.name.as_str()) || (preset.is_some() && container.name == PRESET_CONTAINER);
    if !is_expected {
        return vec![format!("the container {}", container.name)];
    }
    let mut additions = Vec::new();
    for mount in container.volume_mounts.iter().flatten() {
        if !VOLUMES.contains(&(mount.name.as_str(), mount.mount_path.as_str())) {
            additions.push(format!("a mount at {}", mount.mount_path));
        } else if mount.name == names::INPUT && container.name != names::INPUT && mount.read_only != Some(true) {
            additions.push(format!("a writable mount at {}", mount.mount_path));
        }
    }
    additions
        .extend(container.volume_devices.iter().flatten().map(|device| format!("a device at {}", device.device_path)));
    let whole = container.env_from.iter().flatten().filter_map(|source| Some(&source.config_map_ref.as_ref()?.name));
    let sources = container.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref());
    let by_key = sources.filter_map(|source| Some(&source.config_map_key_ref.as_ref()?.name));
    additions.extend(whole.chain(by_key).map(|name| format!("variables from the ConfigMap {name}")));
    additions
}

/// A runtime, a device plugin or an image can mount what no spec shows.
pub fn judge_live(evidence: &mut Evidence, mounts: &[Mount]) {
    if !has_root(mounts) {
        return evidence.inconclusive("the sandbox does not list its mounts");
    }
    let is_expected = |path: &str| {
        is_kernels(path) || RUNTIME_MOUNTS.contains(&path) || VOLUMES.iter().any(|(_, mounted_at)| *mounted_at == path)
    };
    let unexpected = mounts.iter().filter(|mount| !is_expected(&mount.path) && !is_runtimes_folder(mount));
    evidence.expect_none(
        unexpected.map(|mount| format!("something is mounted at {} in the sandbox", mount.path)),
        "the sandbox has only those mounts and the runtime's",
    );
}

pub fn judge_writable(evidence: &mut Evidence, mounts: &[Mount]) {
    if !has_root(mounts) {
        return evidence.inconclusive("the sandbox does not list its mounts");
    }
    let writable: Vec<&Mount> = mounts.iter().filter(|mount| mount.is_writable && !is_kernels(&mount.path)).collect();
    let is_expected = |mount: &Mount| WRITABLE_FOLDERS.contains(&mount.path.as_str()) || is_runtimes_folder(mount);
    evidence.expect_none(
        writable
            .iter()
            .filter(|mount| !is_expected(mount))
            .map(|mount| format!("{} is mounted for writing", mount.path)),
        format!(
            "beside the kernel's own folders, they can write to {}",
            join(writable.iter().map(|mount| &mount.path))
        ),
    );
    if mounts.iter().any(|mount| mount.is_writable && mount.path == TERMINATION_LOG) {
        evidence.limit(format!(
            "the hands can write any amount to {TERMINATION_LOG}, a file that every pod has on its node"
        ));
    }
}

fn has_root(mounts: &[Mount]) -> bool {
    mounts.iter().any(|mount| mount.path == "/")
}

fn is_runtimes_folder(mount: &Mount) -> bool {
    RUNTIME_FOLDERS.contains(&mount.path.as_str()) && mount.filesystem == "tmpfs"
}

fn is_kernels(path: &str) -> bool {
    KERNEL_FOLDERS.iter().any(|folder| Path::new(path).starts_with(folder))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::operator::verify::evidence::Verdict::{Fail, Inconclusive, Pass};
    use crate::operator::verify::testing::{edited, hands_spec, judged};

    fn mounts(read_only: &[&str], writable: &[&str]) -> Vec<Mount> {
        let mount =
            |is_writable| move |path: &&str| Mount { path: (*path).into(), filesystem: "ext4".into(), is_writable };
        read_only.iter().map(mount(false)).chain(writable.iter().map(mount(true))).collect()
    }

    #[test]
    fn a_disk_is_a_sandboxs_own_only_under_its_pods_name() {
        let with_disk = |claim: &str| {
            let volume = json!({"name": "workspace", "persistentVolumeClaim": {"claimName": claim}});
            let spec = edited(hands_spec(), "/volumes", json!([volume]));
            judged(|evidence| {
                judge_specs(evidence, &[HandsSpec { owner: "pod a".into(), pod_name: Some("a".into()), spec }], None)
            })
        };
        with_disk("workspace-a").assert(Pass, "only setup's volumes");
        with_disk("workspace-b").assert(Fail, "pod a has the volume workspace, which is not setup's");
    }

    #[test]
    fn a_mount_that_no_spec_shows_fails() {
        let live = |paths: &[&str]| judged(|evidence| judge_live(evidence, &mounts(paths, &[])));
        live(&["/", "/proc", "/dev/shm", "/etc/hosts", "/workspace"]).assert(Pass, "only those mounts");
        live(&["/", "/devtools"]).assert(Fail, "something is mounted at /devtools");
        live(&["/", "/workspace/shared"]).assert(Fail, "/workspace/shared");
        live(&[]).assert(Inconclusive, "does not list its mounts");
    }

    #[test]
    fn only_the_workspace_and_temporary_folders_may_be_writable() {
        let judge = |read_only, writable| judged(|evidence| judge_writable(evidence, &mounts(read_only, writable)));
        judge(&["/"], &["/workspace", "/tmp", "/dev/shm"]).assert_limits(&[]);
        judge(&[], &["/", "/workspace"]).assert(Fail, "/ is mounted for writing");
        judge(&["/"], &["/opt/sandboxd"]).assert(Fail, "/opt/sandboxd is mounted for writing");
        judge(&["/"], &["/var/tmp"]).assert(Fail, "/var/tmp is mounted for writing");
        judge(&[], &[]).assert(Inconclusive, "does not list its mounts");
        assert_eq!(judge(&["/"], &[TERMINATION_LOG]).limits().count(), 1);
    }
}
