//! Tests of whole images, which go from one registry in memory to another.

use std::io::{self, Read};

use flate2::read::GzDecoder;
use http::StatusCode;
use oci_client::manifest::*;
use serde_json::{Value, json};

use super::*;
use crate::operator::image::claude::PinnedLayer;
use crate::operator::image::claude::fake::{self, Downloads, GENUINE};
use crate::operator::image::registry::fake::{FakeRegistry, Fault};
use crate::operator::image::testing::{fake_executable, file_with, tar_gz};
use crate::operator::ui::Format;
use crate::shared::digest::sha256;

/// The media types of an index, a manifest, a configuration and a layer.
type Family = [&'static str; 4];
const OCI: Family =
    [OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, IMAGE_CONFIG_MEDIA_TYPE, IMAGE_LAYER_GZIP_MEDIA_TYPE];
const DOCKER: Family = [
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
    IMAGE_DOCKER_CONFIG_MEDIA_TYPE,
    IMAGE_DOCKER_LAYER_GZIP_MEDIA_TYPE,
];

struct World {
    bases: FakeRegistry,
    registry: FakeRegistry,
    downloads: Downloads,
    source: Source,
    package: Package,
    arch: Arch,
    base: String,
    stall_timeout: Duration,
}

impl World {
    async fn new(family: Family, platforms: &[&str]) -> Self {
        let bases = FakeRegistry::start().await;
        put_base(&bases, family, platforms);
        let downloads = Downloads::serving(GENUINE).await;
        Self {
            base: bases.image("base:all"),
            bases,
            registry: FakeRegistry::start().await,
            source: downloads.as_npm(),
            downloads,
            package: fake::package(),
            arch: Arch::Amd64,
            stall_timeout: Duration::from_secs(30),
        }
    }

    /// Pushes an image whose `bh` ends with `text` as `brain:TEXT`, from a machine with an empty cache.
    async fn push(&self, text: &str) -> Result<OciImageManifest> {
        let cache = tempfile::tempdir().unwrap();
        let image = self.registry.image(&format!("brain:{text}"));
        let assembler = Assembler {
            arch: self.arch,
            base: &self.base,
            base_login: None,
            image: &image,
            login: None,
            package: &self.package,
            source: &self.source,
            codex: None,
            cache: cache.path(),
            stall_timeout: self.stall_timeout,
        };
        let printer = Printer::new(Format::Json);
        let assembly = assembler.assemble(file_with(fake_executable(self.arch, text)).into_file(), &printer).await?;
        assembly.push(&image, None, &printer.spinner("pushing")).await?;
        Ok(serde_json::from_slice(&self.registry.get(&format!("brain/manifests/{text}")).unwrap())?)
    }

    async fn refusal(&self) -> Failure {
        let failure = Failure::of(&self.push("refused").await.unwrap_err());
        assert_eq!(self.registry.get("brain/manifests/refused"), None);
        failure
    }

    fn blob(&self, descriptor: &OciDescriptor) -> Vec<u8> {
        let blob = self.registry.get(&format!("brain/blobs/{}", descriptor.digest)).unwrap();
        assert_eq!(blob.len() as i64, descriptor.size);
        blob.into()
    }

    fn config(&self, manifest: &OciImageManifest) -> Value {
        serde_json::from_slice(&self.blob(&manifest.config)).unwrap()
    }

    fn unpacked(&self, layer: &OciDescriptor) -> Vec<u8> {
        let mut archive = Vec::new();
        GzDecoder::new(self.blob(layer).as_slice()).read_to_end(&mut archive).unwrap();
        archive
    }
}

/// Stores an image for each platform, such as `amd64` or `amd64/v3`, under its position as a tag, and their index.
fn put_base(registry: &FakeRegistry, family: Family, platforms: &[&str]) {
    let [index_type, manifest_type, config_type, layer_type] = family;
    let blob = |kind, content: &[u8]| json!({"mediaType": kind, "digest": registry.put_blob("base", content), "size": content.len()});
    let mut entries = Vec::new();
    for (position, name) in platforms.iter().enumerate() {
        let (arch, variant) = name.split_once('/').map_or((*name, None), |(arch, variant)| (arch, Some(variant)));
        let rootfs = json!({"type": "layers", "diff_ids": [name]});
        let config = json!({"architecture": arch, "os": "linux", "rootfs": rootfs}).to_string();
        let layers = [blob(layer_type, &tar_gz(&[(&fake::LOADER[1..], name.as_bytes())]))];
        let config = blob(config_type, config.as_bytes());
        let manifest = json!({"schemaVersion": 2, "mediaType": manifest_type, "config": config, "layers": layers});
        let digest = registry.put_manifest("base", &position.to_string(), &manifest.to_string());
        let platform = json!({"os": "linux", "architecture": arch, "variant": variant});
        entries.push(json!({"mediaType": manifest_type, "digest": digest, "size": 1, "platform": platform}));
    }
    let index = json!({"schemaVersion": 2, "mediaType": index_type, "manifests": entries});
    registry.put_manifest("base", "all", &index.to_string());
}

/// The mode, the owner and the name of each entry.
fn listing(archive: &[u8]) -> Vec<String> {
    let describe = |entry: io::Result<tar::Entry<_>>| {
        let header = entry.unwrap().header().clone();
        let owner = format!("{}:{}", header.uid().unwrap(), header.gid().unwrap());
        format!("{:o} {owner} {}", header.mode().unwrap(), header.path().unwrap().display())
    };
    tar::Archive::new(archive).entries().unwrap().map(describe).collect()
}

fn digests<'a>(blobs: impl IntoIterator<Item = &'a OciDescriptor>) -> Vec<&'a str> {
    blobs.into_iter().map(|blob| blob.digest.as_str()).collect()
}

#[tokio::test]
async fn claude_code_has_a_layer_of_its_own_and_the_configuration_names_each_by_its_content() {
    let world = World::new(OCI, &["amd64"]).await;
    let manifest = world.push("one").await.unwrap();
    let [agent, own] = [1, 2].map(|position| world.unpacked(&manifest.layers[position]));
    let diff_ids = json!(["amd64", format!("sha256:{}", sha256(&agent)), format!("sha256:{}", sha256(&own))]);
    assert_eq!(world.config(&manifest)["rootfs"]["diff_ids"], diff_ids);

    let files = |archive| Vec::from_iter(listing(archive).into_iter().filter(|entry| !entry.ends_with('/')));
    assert_eq!(files(&agent), ["755 0:0 usr/local/bin/claude"]);
    let expected = [
        "644 0:0 etc/claude-code/CLAUDE.md",
        "644 0:0 etc/claude-code/managed-mcp.json",
        "644 0:0 etc/claude-code/managed-settings.json",
        "755 0:0 usr/local/bin/bh",
    ];
    assert_eq!(files(&own), expected);
}

#[tokio::test]
async fn the_nodes_platform_is_picked_from_either_kind_of_index_and_its_media_types_are_kept() {
    for family in [OCI, DOCKER] {
        let mut world = World::new(family, &["amd64/v3", "arm/v7", "arm64/v8", "amd64"]).await;
        for (arch, platform) in [(Arch::Amd64, "amd64"), (Arch::Arm64, "arm64/v8")] {
            world.arch = arch;
            let manifest = world.push(arch.as_str()).await.unwrap();
            assert_eq!(world.config(&manifest)["rootfs"]["diff_ids"][0], platform);
            let [_, manifest_type, config_type, layer_type] = family;
            assert_eq!(manifest.media_type.unwrap(), manifest_type);
            assert_eq!(manifest.config.media_type, config_type);
            assert!(manifest.layers.iter().all(|layer| layer.media_type == layer_type));
        }
    }
}

#[tokio::test]
async fn a_base_that_lacks_the_platform_is_refused_before_any_download_of_claude_code() {
    let mut world = World::new(OCI, &["arm64", "s390x"]).await;
    for (tag, cause) in [
        ("all", "it has no image for linux/amd64, only for linux/arm64, linux/s390x"),
        ("0", "it is for linux/arm64, not linux/amd64"),
        ("absent", "the registry does not have it"),
    ] {
        world.base = world.bases.image(&format!("base:{tag}"));
        let failure = world.refusal().await;
        assert_eq!(failure.message, format!("read the base image {}: {cause}", world.base));
        assert!(failure.hint.unwrap().contains("BRAIN_BASE_IMAGE exists for NODE_ARCH"));
    }
    assert_eq!(world.downloads.requests().len(), 0);
}

#[tokio::test]
async fn a_base_in_which_claude_code_cannot_start_is_refused() {
    let mut world = World::new(OCI, &["amd64"]).await;
    world.package.loader = "/lib64/glibc.so";
    let failure = world.refusal().await;
    assert!(failure.message.ends_with("which lacks /lib64/glibc.so; nothing was pushed"), "{failure}");
    assert_eq!(world.registry.take_uploads().len(), 0);
}

#[tokio::test]
async fn the_image_has_one_digest_whichever_source_claude_code_came_from() {
    let mut manifests = Vec::new();
    for source in [Downloads::as_npm, Downloads::as_anthropic] {
        let mut world = World::new(OCI, &["amd64"]).await;
        world.source = source(&world.downloads);
        world.push("one").await.unwrap();
        manifests.push(world.registry.get("brain/manifests/one").unwrap());
    }
    assert_eq!(manifests[0], manifests[1]);
}

#[tokio::test]
async fn a_new_bh_uploads_only_its_own_layer_and_needs_no_claude_code() {
    let mut world = World::new(OCI, &["amd64"]).await;
    let first = world.push("one").await.unwrap();
    assert_eq!(world.registry.take_uploads(), digests(first.layers.iter().chain([&first.config])));

    // With a stale pin, Claude Code is packed again, and turns out to be there.
    let second = world.push("two").await.unwrap();
    assert_eq!(world.registry.take_uploads(), digests([&second.layers[2], &second.config]));
    assert_eq!(world.downloads.requests().len(), 2);

    let agent = &first.layers[1];
    let diff_id = world.config(&first)["rootfs"]["diff_ids"][1].as_str().unwrap().to_owned();
    world.package.layer =
        PinnedLayer { digest: agent.digest.clone().leak(), size: agent.size as u64, diff_id: diff_id.leak() };
    let third = world.push("three").await.unwrap();
    assert_eq!(world.registry.take_uploads(), digests([&third.layers[2], &third.config]));
    assert_eq!(world.downloads.requests().len(), 2);
    assert_eq!(world.blob(&third.layers[1]), world.blob(agent));
}

#[tokio::test]
async fn a_base_in_the_same_registry_is_mounted_or_else_uploaded() {
    for (refuses_to_mount, uploads) in [(false, 3), (true, 4)] {
        let mut world = World::new(DOCKER, &[]).await;
        put_base(&world.registry, DOCKER, &["amd64"]);
        world.base = world.registry.image("base:all");
        if refuses_to_mount {
            world.registry.fail_once("POST", Fault::Status(StatusCode::ACCEPTED));
        }
        let manifest = world.push("one").await.unwrap();
        assert_eq!(world.registry.take_uploads().len(), uploads);
        assert_eq!(listing(&world.unpacked(&manifest.layers[0])), ["644 0:0 lib/ld.so"]);
    }
}

#[tokio::test]
async fn a_transfer_that_fails_once_is_made_again_from_its_start() {
    let world = World::new(OCI, &["amd64"]).await;
    world.bases.fail_once("GET /v2/base/blobs", Fault::Status(StatusCode::TOO_MANY_REQUESTS));
    world.registry.fail_once("PUT /v2/brain/blobs", Fault::Status(StatusCode::BAD_GATEWAY));
    world.push("one").await.unwrap();
    assert!(world.bases.has_failed() && world.registry.has_failed());
}

#[tokio::test]
async fn an_upload_that_stalls_ends_at_the_deadline_and_leaves_no_tag() {
    let mut world = World::new(OCI, &["amd64"]).await;
    world.stall_timeout = Duration::from_secs(2);
    world.registry.fail_once("PUT /v2/brain/blobs", Fault::Silence);
    let failure = world.refusal().await;
    assert!(failure.message.ends_with("it stalled: nothing moved for 2 s"), "{failure}");
}
